"""Runs that misbehave, and one that does not."""

import asyncio
import contextlib
import ctypes
import os
import resource
import threading

import psutil

from handrail import ToolContext
from handrail.workers import supervisor
from tests.support import worker_app

app, ledger = worker_app.create_app_and_ledger()
supervisor.MAX_STALL_SECONDS = float(os.environ.get("STALL_SECONDS", supervisor.MAX_STALL_SECONDS))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def cause_segfault():
    ctypes.string_at(0)


def exhaust_memory():
    previous_limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28, previous_limits[1]))
    allocations = []
    try:
        while True:
            allocations.append(bytes(2**26))
    finally:
        allocations.clear()
        resource.setrlimit(resource.RLIMIT_AS, previous_limits)


def spin_forever():
    while True:
        pass


def swallow_interrupts():
    while True:
        with contextlib.suppress(BaseException):
            threading.Event().wait(0.5)


def wait_forever():
    threading.Event().wait()


def hold_the_gil(seconds=10):
    ctypes.PyDLL(None).sleep(seconds)


def hold_the_gil_forever():
    hold_the_gil(3600)


@app.tool(effect="read", timeout=2, retries=0)
def in_a_thread(behavior: str) -> None:
    globals()[behavior]()


@app.tool(effect="write", approval=False)
async def on_the_loop(behavior: str, ctx: ToolContext) -> None:
    ledger.add_entry(ctx.run_id, "began")
    globals()[behavior]()


@app.workflow
async def faulty_workflow(location: str, behavior: str) -> None:
    if location != "in_the_body":
        return await globals()[location](behavior)
    while behavior == "yield_forever":
        await asyncio.sleep(0)
    return globals()[behavior]()


@app.tool(effect="read", timeout=100)
async def wait_for_gate(ctx: ToolContext) -> None:
    ledger.add_entry(ctx.run_id, "waiting")
    # The timeout is longer than any crash takes to occur.
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(ledger.wait_at_gate("healthy_runs"), 3)


@app.workflow
async def healthy_workflow() -> None:
    await wait_for_gate()

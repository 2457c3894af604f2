"""The app that the guarantee suite's workers run. Its tools write what they really did to the ledger."""

import asyncio
import ctypes
import os
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

import handrail
from handrail import Approval, Rejected, ToolContext, ToolError
from handrail.testing import ScriptedModel, call
from tests.guarantees import random_programs
from tests.support import worker_app

app, ledger = worker_app.create_app_and_ledger()
random_programs.define_random_program(app, ledger)


class Receipt(BaseModel):
    order: str
    amount: Decimal


@app.tool(effect="read")
async def record_read(label: str, ctx: ToolContext) -> str:
    ledger.add_entry(ctx.run_id, label, tenant=ctx.tenant)
    return label


@app.tool(effect="read")
async def slow_read(ctx: ToolContext) -> str:
    ledger.add_entry(ctx.run_id, "slow_read")
    await ledger.wait_at_gate(ctx.run_id)
    return "read"


@app.tool(effect="write", approval=False)
def record_write(label: str, ctx: ToolContext) -> str:
    ledger.add_entry(ctx.run_id, label)
    return label


@app.tool(effect="write")
def refund(order: str, amount: Decimal, ctx: ToolContext) -> Receipt:
    ledger.add_entry(ctx.run_id, "refund", order=order, amount=str(amount))
    return Receipt(order=order, amount=amount)


@app.tool(effect="write", approval=Approval(expires="2d"))
def expiring_write(ctx: ToolContext) -> None:
    ledger.add_entry(ctx.run_id, "expiring")


def send_payment(failure_mode: str, ctx: ToolContext) -> int:
    """Pays. The first attempt then goes wrong, according to `failure_mode`."""
    if ctx.attempt == 1 and failure_mode == "hang before":
        ledger.add_entry(ctx.run_id, "began")
        ledger.block_at_gate(ctx.run_id)
    if ctx.attempt > 1 and failure_mode == "raise, then refuse":
        raise ToolError("duplicate")
    ledger.add_entry(ctx.run_id, "paid", idempotency_key=ctx.idempotency_key)
    if ctx.attempt == 1 and failure_mode == "hang":
        ledger.block_at_gate(ctx.run_id)
    if ctx.attempt == 1 and failure_mode.startswith("raise"):
        raise ConnectionError("reset by peer")
    return ctx.attempt


def find_payment(ctx):
    ledger.add_entry(ctx.run_id, "reconciled")
    return 99 if ledger.count_entries(ctx.run_id, "paid") else None


PAYMENTS = {
    name: app.tool(name=name, effect="write", approval=False, **options)(send_payment)
    for name, options in {
        "plain": {},
        "idempotent": {"idempotent": True},
        "reconciled": {"reconcile": find_payment},
        "plain_short_timeout": {"timeout": 0.2},
        "idempotent_short_timeout": {"idempotent": True, "timeout": 0.2},
    }.items()
}


@app.workflow
async def payment_workflow(tool: str, failure_mode: str) -> int:
    await record_read("before")
    try:
        attempt = await PAYMENTS[tool](failure_mode)
    except Exception:
        await record_read("except")
        raise
    await record_read("after")
    return attempt


@app.workflow
async def payment_with_timeout(tool: str) -> str:
    try:
        async with asyncio.timeout(3600):
            await (refund("A1", Decimal(5)) if tool == "refund" else PAYMENTS[tool]("hang"))
    except TimeoutError:
        return "timed out"
    return "paid"


@app.workflow
async def payment_beside_a_failure() -> None:
    async def fail_on_signal():
        await handrail.receive("fail")
        raise ValueError("sibling")

    await asyncio.gather(PAYMENTS["plain"]("hang"), fail_on_signal())


@app.workflow
async def one_refund(order: str = "A1") -> Receipt | str:
    try:
        return await refund(order, Decimal("20.00"))
    except Rejected as rejection:
        return str(rejection)


@app.workflow
async def expiring_request() -> None:
    await expiring_write()


@app.workflow
async def inner_workflow() -> Decimal:
    await record_write("message")
    return (await refund("A1", Decimal(3))).amount


@app.workflow
async def outer_workflow() -> Decimal:
    return await inner_workflow()


@app.workflow
async def refund_beside_a_slow_call() -> list[Any]:
    return list(await asyncio.gather(refund("A1", Decimal(1)), slow_read()))


@app.workflow
async def read_then_write() -> str:
    await record_read("first")
    await slow_read()
    return await record_write("write")


@app.workflow
async def sleep_workflow(duration: str) -> str:
    try:
        await handrail.sleep(duration)
    except BaseException:
        await record_write("except")
        raise
    finally:
        await record_write("finally")
    return await record_read("woke")


@app.workflow
async def receive_numbers(count: int) -> list[int]:
    await slow_read()
    return [await handrail.receive("number", type=int) for _ in range(count)]


@app.workflow
async def receive_with_timeout() -> list[Any]:
    try:
        first = await asyncio.wait_for(handrail.receive("word"), 3600)
    except TimeoutError:
        first = "timed out"
    return [first, await handrail.receive("word", timeout="30d")]


@app.workflow
async def record_time_and_uuid() -> list[Any]:
    seen = [await handrail.now(), await handrail.uuid()]
    await record_read(str(seen))
    await handrail.receive("go")
    return [str(seen)]


@app.tool(effect="read")
def evening_before_clocks_change() -> datetime:
    return datetime(2026, 3, 28, 18, tzinfo=ZoneInfo("Europe/Berlin"))


@app.workflow
async def next_evening(should_suspend: bool) -> str:
    evening = await evening_before_clocks_change()
    if should_suspend:
        await handrail.receive("go")
    return (evening + timedelta(days=1)).isoformat()


UNUSUAL_VALUES = {"nul": "a\0b", "nan": float("nan"), "object": object(), "surrogate": "\ud800"}


@app.tool(effect="write", approval=False)
def odd_result(kind: str, ctx: ToolContext):
    ledger.add_entry(ctx.run_id, "odd_result")
    if kind == "error":
        raise ToolError("bad\0byte \ud800")
    return {"value": UNUSUAL_VALUES[kind]}


@app.workflow
async def unusual_value_workflow(kind: str, text: str = "") -> list[Any]:
    return [await odd_result(kind), text]


@app.tool(effect="read", retries=0)
def flaky_read(ctx: ToolContext) -> str:
    if not ledger.is_open(ctx.run_id):
        raise OSError("down")
    return "up"


@app.workflow
async def fails_midway() -> str:
    await record_write("first")
    try:
        return await flaky_read()
    finally:
        await record_write("cleanup")


@app.tool(effect="read")
def hold_the_gil(seconds: int, ctx: ToolContext) -> None:
    ledger.add_entry(ctx.run_id, "holding")
    ctypes.PyDLL(None).sleep(seconds)


@app.workflow
async def gil_hog(seconds: int) -> None:
    await hold_the_gil(seconds)


@app.workflow
async def leak_payload(text: str) -> None:
    await record_read("seen")
    await refund(text, Decimal(1))
    raise RuntimeError(text)


@app.workflow
async def cannot_start(number: int, broken: bool) -> int:
    return number // (not broken) + len(await record_read("ran"))


def summarize_results(conversation):
    return " | ".join(f"{result.outcome}: {result.content}" for result in conversation.turns[-1])


three_refunds = [call("refund", order=order, amount=amount) for order, amount in (("A", 1), ("B", 2), ("C", 3))]
app.agent("three_refunds", model=ScriptedModel(three_refunds, summarize_results), tools=[refund])

mixed_turn = [
    call("record_read", label="free"),
    call("refund", order="X"),
    *three_refunds[:2],
    call("record_write", label="sneaky"),
]
app.agent("mixed_turn", model=ScriptedModel(mixed_turn, summarize_results), tools=[record_read, refund])


@app.tool(effect="read")
def five_kilobytes(page: int) -> str:
    return os.urandom(2500).hex()


app.agent(
    "long_reader",
    model=ScriptedModel(*(call("five_kilobytes", page=page) for page in range(100)), "read it all"),
    instructions=os.urandom(10_000).hex(),
    tools=[five_kilobytes],
    limits=handrail.Limits(turns=101),
)

"""Temporal with eager activities and no sandbox. Local activities are left out: they are not stored one by one."""

import asyncio
import uuid
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.engines.base import (
    MODEL_SECONDS,
    TOOL_SECONDS,
    EngineAdapter,
    make_text,
    map_concurrently,
    run_coroutine,
)


@activity.defn
async def trivial_step(index: int) -> dict[str, int]:
    return {"i": index}


@activity.defn
async def slow_model(history: list[Any]) -> str:
    await asyncio.sleep(MODEL_SECONDS)
    return make_text()


@activity.defn
async def slow_tool(index: int) -> dict[str, bool]:
    await asyncio.sleep(TOOL_SECONDS)
    return {"ok": True}


@activity.defn
async def kilobyte_step(index: int) -> str:
    return make_text(1024)


def _call_activity(step: Any, argument: Any) -> Any:
    return workflow.execute_activity(step, argument, start_to_close_timeout=timedelta(seconds=60))


@workflow.defn
class Workload:
    value: int | None = None

    @workflow.signal
    def receive_signal(self, value: int) -> None:
        self.value = value

    @workflow.run
    async def run(self, shape: str, size: int) -> Any:
        if shape == "wait":
            await workflow.wait_condition(lambda: self.value is not None)
            return self.value
        if shape != "agent":
            return len(
                [
                    await _call_activity(kilobyte_step if shape == "long" else trivial_step, index)
                    for index in range(size)
                ]
            )
        history: list[Any] = []
        for index in range(size):
            history.append(await _call_activity(slow_model, history))
            history.append(await _call_activity(slow_tool, index))
        return len(history)


class Engine(EngineAdapter):
    """Modes: "eager", then perhaps "32 at once" for enqueueing."""

    def start_serving(self) -> None:
        async def start_worker() -> None:
            worker = Worker(
                self._client,
                task_queue="work",
                workflows=[Workload],
                activities=[trivial_step, slow_model, slow_tool, kilobyte_step],
                workflow_runner=UnsandboxedWorkflowRunner(),
                max_cached_workflows=2000,
                max_concurrent_activities=1000,
            )
            self._working = asyncio.create_task(worker.run())

        self.connect_client()
        run_coroutine(start_worker())

    def connect_client(self) -> None:
        self._client = run_coroutine(Client.connect(self.urls.temporal_address))

    def run_one(self, shape: str, size: int) -> Any:
        return run_coroutine(run_coroutine(self._start_workflow(shape, size)).result())

    def run_many(self, shape: str, sizes: list[int], concurrency: int) -> list[Any]:
        handles = run_coroutine(map_concurrently(lambda size: self._start_workflow(shape, size), sizes, 32))
        return run_coroutine(map_concurrently(lambda handle: handle.result(), handles, 16))

    def enqueue_runs(self, count: int) -> None:
        run_coroutine(
            map_concurrently(
                lambda size: self._start_workflow("steps", size), range(count), 32 if "once" in self.config.mode else 1
            )
        )

    def start_suspended_runs(self, count: int) -> list[Any]:
        async def start_and_wait(size: int) -> Any:
            handle = await self._start_workflow("wait", size)
            while (await handle.describe()).history_length < 4:
                await asyncio.sleep(0.1)
            return handle

        return run_coroutine(map_concurrently(start_and_wait, range(count), 32))

    def signal_run(self, suspended_run: Any, value: int) -> Any:
        run_coroutine(suspended_run.signal(Workload.receive_signal, value))
        return run_coroutine(suspended_run.result())

    def _start_workflow(self, shape: str, size: int) -> Any:
        return self._client.start_workflow(Workload.run, args=[shape, size], id=uuid.uuid4().hex, task_queue="work")

"""DBOS, with short polling intervals so that they do not hide the engine's speed."""

import asyncio
import time
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, DBOSClient

from benchmarks.engines import airline
from benchmarks.engines.base import (
    MODEL_SECONDS,
    TOOL_SECONDS,
    EngineAdapter,
    make_text,
    map_concurrently,
    run_coroutine,
)

QUEUE_POLL_SECONDS, RESULT_POLL_SECONDS = 0.01, 0.002


@DBOS.step()
async def trivial_step(index: int) -> dict[str, int]:
    return {"i": index}


@DBOS.step()
async def slow_model(history: list[Any]) -> str:
    await asyncio.sleep(MODEL_SECONDS)
    return make_text()


@DBOS.step()
async def slow_tool() -> dict[str, bool]:
    await asyncio.sleep(TOOL_SECONDS)
    return {"ok": True}


@DBOS.step()
async def kilobyte_step() -> str:
    return make_text(1024)


if url := airline.replay_url():
    from pydantic_ai import Agent, Tool
    from pydantic_ai.durable_exec.dbos import DBOSDurability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(
        OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key="none")),
        name="airline",
        tools=[Tool.from_schema(call, name, "", airline.SCHEMA) for name, _, call in airline.build_tools()],
        capabilities=[DBOSDurability()],
    )


@DBOS.workflow(name="async")
async def run_workload(shape: str, size: int) -> Any:
    if shape == "turn":
        return (await agent.run(airline.get_prompt(size))).output
    if shape == "wait":
        return await DBOS.recv_async("go", timeout_seconds=3600)
    if shape == "long":
        return len([await kilobyte_step() for _ in range(size)])
    if shape == "steps":
        return len([await trivial_step(index) for index in range(size)])
    history: list[Any] = []
    for _ in range(size):
        history.append(await slow_model(history))
        history.append(await slow_tool())
    return len(history)


@DBOS.step()
def blocking_step(value: Any, seconds: float = 0) -> Any:
    if seconds:
        time.sleep(seconds)
    return value


@DBOS.workflow(name="sync")
def run_blocking_workload(shape: str, size: int) -> int:
    if shape == "long":
        return len([blocking_step(make_text(1024)) for _ in range(size)])
    if shape == "steps":
        return len([blocking_step({"i": index}) for index in range(size)])
    return 2 * len(
        [(blocking_step(make_text(), MODEL_SECONDS), blocking_step({"ok": True}, TOOL_SECONDS)) for _ in range(size)]
    )


class Engine(EngineAdapter):
    """Modes: "sync" or "async", then "direct", "queued" or "queued in one transaction"."""

    @property
    def _url(self) -> str:
        return self.urls.database_url.replace("postgresql:", "postgresql+psycopg:")

    @property
    def _style(self) -> str:
        return self.config.mode.split()[0]

    def start_serving(self) -> None:
        DBOS(config={"name": "bench", "system_database_url": self._url, "log_level": "ERROR", "enable_otlp": False})
        DBOS.launch()
        if not self.config.embedded:
            DBOS.register_queue("work", polling_interval_sec=QUEUE_POLL_SECONDS)
        self._engine = sa.create_engine(self._url)

    def connect_client(self) -> None:
        if not self.config.processes:  # no worker process exists to create the schema
            self.start_serving()
            DBOS.destroy()
        self._client = DBOSClient(system_database_url=self._url, application_name="bench")
        self._engine = sa.create_engine(self._url)
        self._options: Any = {"queue_name": "work", "workflow_name": self._style}

    def run_one(self, shape: str, size: int) -> int:
        if not self.config.embedded:
            return self._client.enqueue(self._options, shape, size).get_result(polling_interval_sec=RESULT_POLL_SECONDS)
        if self._style == "sync":
            return run_blocking_workload(shape, size)
        return run_coroutine(run_workload(shape, size))

    def run_many(self, shape: str, sizes: list[int], concurrency: int) -> list[Any]:
        if not self.config.embedded:
            handles = self._enqueue_all(shape, sizes)
            while self._count_rows("workflow_status WHERE status IN ('ENQUEUED', 'PENDING')"):
                time.sleep(0.05)
            return handles
        if self._style == "sync":
            handles = [DBOS.start_workflow(run_blocking_workload, shape, size) for size in sizes]
            return [handle.get_result() for handle in handles]

        async def start_sequentially() -> list[int]:
            handles = [await DBOS.start_workflow_async(run_workload, shape, size) for size in sizes]
            return [await handle.get_result() for handle in handles]

        is_unlimited = concurrency >= len(sizes)
        return run_coroutine(
            start_sequentially()
            if is_unlimited
            else map_concurrently(lambda size: run_workload(shape, size), sizes, concurrency)
        )

    def get_results(self, finished: list[Any]) -> list[int]:
        return finished if self.config.embedded else [handle.get_result() for handle in finished]

    def enqueue_runs(self, count: int) -> None:
        self._enqueue_all("steps", range(count))

    def start_suspended_runs(self, count: int) -> list[Any]:
        if self.config.embedded:
            handles = run_coroutine(
                map_concurrently(lambda size: DBOS.start_workflow_async(run_workload, "wait", size), range(count), 1)
            )
        else:
            handles = self._enqueue_all("wait", range(count))
        while self._count_rows("operation_outputs WHERE function_name = 'DBOS.sleep'") < count:
            time.sleep(0.2)
        return handles

    def signal_run(self, suspended_run: Any, value: int) -> int:
        if self.config.embedded:
            DBOS.send(suspended_run.get_workflow_id(), value, "go")
            return run_coroutine(suspended_run.get_result())
        self._client.send(suspended_run.get_workflow_id(), value, "go")
        return suspended_run.get_result(polling_interval_sec=RESULT_POLL_SECONDS)

    def _enqueue_all(self, shape: str, sizes: Any) -> list[Any]:
        if not self.config.mode.endswith("transaction"):
            return [self._client.enqueue(self._options, shape, size) for size in sizes]
        with self._engine.begin() as db:
            return [self._client.enqueue_in_transaction(db, self._options, shape, size) for size in sizes]

    def _count_rows(self, rows: str) -> int:
        with self._engine.connect() as db:
            return db.scalar(sa.text(f"SELECT count(*) FROM dbos.{rows}"))

"""Handrail as shipped. Queued workers are the `handrail worker` command, with task events on."""

import asyncio
import importlib
import os
from typing import Any

from benchmarks.cluster import start_worker, wait_for_workers, wait_until_suspended
from benchmarks.engines import airline
from benchmarks.engines.base import EngineAdapter, map_concurrently

APP = "benchmarks.engines.handrail_app"


class Engine(EngineAdapter):
    """Modes: "Celery" or "embedded", then perhaps "batch" or "unstreamed"."""

    def start_serving(self) -> None:
        self._load_app()

    def connect_client(self) -> None:
        self._load_app()
        self._workers = [start_worker(APP) for _ in range(self.config.processes)]
        wait_for_workers(self._app, self.config.processes)

    def run_one(self, shape: str, size: int) -> int:
        return self._workflow.run(shape, size)

    def run_many(self, shape: str, sizes: list[int], concurrency: int) -> Any:
        if shape == "turn":
            agent = self._app.workflows["unstreamed" if "unstreamed" in self.config.mode else "streamed"]
            return asyncio.run(map_concurrently(agent.arun, map(airline.get_prompt, sizes), concurrency))
        if "batch" in self.config.mode:
            batch = self._workflow.batch([{"shape": shape, "size": size} for size in sizes])
            batch.wait()
            return [result.output for result in batch.results()]
        return asyncio.run(map_concurrently(lambda size: self._workflow.arun(shape, size), sizes, concurrency))

    def enqueue_runs(self, count: int) -> None:
        if "batch" in self.config.mode:
            self._workflow.batch({"shape": "steps", "size": size} for size in range(count))
        else:
            for size in range(count):
                self._workflow.start("steps", size)

    def start_suspended_runs(self, count: int) -> list[Any]:
        if self.config.embedded:
            self._app.worker().__enter__()
        runs = asyncio.run(map_concurrently(lambda size: self._workflow.astart("wait", size), range(count), count))
        wait_until_suspended(self._app)
        return runs

    def signal_run(self, suspended_run: Any, value: int) -> int:
        suspended_run.signal("go", value)
        return suspended_run.result()

    def _load_app(self) -> None:
        os.environ["HANDRAIL_DATABASE_URL"] = self.urls.database_url
        os.environ["HANDRAIL_BROKER_URL"] = "" if self.config.embedded else self.urls.broker_url
        module = importlib.import_module(APP)
        self._app, self._workflow = module.app, module.run_workload

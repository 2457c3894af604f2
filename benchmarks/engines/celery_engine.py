"""Chains of plain Celery tasks on Redis. They are not durable, and are here for scale."""

import os
import subprocess
import sys
import time
from typing import Any

from celery import Celery, chain

from benchmarks.engines.base import MODEL_SECONDS, TOOL_SECONDS, EngineAdapter, make_text

app = Celery("bench")
app.conf.update(task_acks_late=True, worker_enable_remote_control=False, worker_prefetch_multiplier=0)


@app.task
def trivial_step(history: list[Any]) -> list[Any]:
    return [*history, len(history)]


@app.task
def slow_model(history: list[Any]) -> list[Any]:
    time.sleep(MODEL_SECONDS)
    return [*history, make_text()]


@app.task
def slow_tool(history: list[Any]) -> list[Any]:
    time.sleep(TOOL_SECONDS)
    return [*history, {"ok": True}]


class Engine(EngineAdapter):
    """Modes: "solo" or "threads", the pool."""

    def connect_client(self) -> None:
        os.environ.update(CELERY_BROKER_URL=self.urls.broker_url, CELERY_RESULT_BACKEND=self.urls.broker_url)
        command = [sys.executable, "-Wignore", "-m", "celery", "--quiet", f"--app={__name__}", "worker"]
        command += [f"--pool={self.config.mode}", "--concurrency=100", "--without-gossip", "--without-mingle"]
        self._workers = [
            subprocess.Popen([*command, f"--hostname={n}@bench"], stdout=subprocess.DEVNULL)
            for n in range(self.config.processes)
        ]

    def run_one(self, shape: str, size: int) -> int:
        return len(self._start_chain(shape, size).get())

    def run_many(self, shape: str, sizes: list[int], concurrency: int) -> list[Any]:
        # Only the ids, or the client would stay subscribed to every step.
        ids = [self._start_chain(shape, size).id for size in sizes]
        while app.backend.client.exists(*map(app.backend.get_key_for_task, ids)) < len(ids):
            time.sleep(0.05)
        return ids

    def get_results(self, finished: list[Any]) -> list[int]:
        return [len(app.AsyncResult(id).result) for id in finished]

    def _start_chain(self, shape: str, size: int) -> Any:
        tasks = [slow_model, slow_tool] if shape == "agent" else [trivial_step]
        return chain([task.s() for task in tasks * size]).apply_async(([],))

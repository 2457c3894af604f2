"""Takes one measurement of one engine configuration, in separate processes."""

import importlib
import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.engines.base import EngineAdapter, EngineConfig, ServiceUrls
from benchmarks.workloads import Figures, warm_up

Workload = Callable[[EngineAdapter, float], Figures]
TIMEOUT_SECONDS = 150


def measure_config(config: EngineConfig, workload: Workload, urls: ServiceUrls) -> Figures:
    servers = config.processes if config.embedded or config.engine not in ("Handrail", "Celery") else 0
    children: list[_ChildProcess] = []
    try:
        for serves in [True] * servers + [False] * (not config.embedded):
            children.append(_ChildProcess(config, urls, serves=serves))
        submitters = children if config.embedded else children[-1:]
        for child in submitters:
            child.pipe.send((workload, config.share / len(submitters)))
        reports = [child.receive_reply() for child in submitters]
    finally:
        for child in reversed(children):
            child.kill_process()
    if "steps" in reports[0]:
        return {"steps/s": sum(report["steps"] for report in reports) / max(report["s"] for report in reports)}
    return {unit: max(report[unit] for report in reports) for unit in reports[0]}


class _ChildProcess:
    def __init__(self, config: EngineConfig, urls: ServiceUrls, *, serves: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=_run_child, args=(config, urls, serves, child_pipe))
        self._process.start()
        child_pipe.close()
        self.receive_reply()

    def receive_reply(self) -> Any:
        if not self.pipe.poll(TIMEOUT_SECONDS):
            self.kill_process()
            raise TimeoutError(f"The engine's process sent no reply within {TIMEOUT_SECONDS} s.")
        return self.pipe.recv()

    def kill_process(self) -> None:
        self._process.kill()
        self._process.join()


def _run_child(config: EngineConfig, urls: ServiceUrls, serves: bool, pipe: Connection) -> None:
    engine = importlib.import_module(f"benchmarks.engines.{config.engine.lower()}_engine").Engine(config, urls)
    if serves:
        engine.start_serving()
    else:
        engine.connect_client()
    try:
        if config.embedded or not serves:
            warm_up(engine)
        pipe.send("ready")
        workload, share = pipe.recv()
        figures = workload(engine, share)
    finally:
        engine.close()
    pipe.send(figures)
    pipe.recv()

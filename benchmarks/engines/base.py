"""The interface through which the workloads drive each engine."""

import asyncio
import base64
import os
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

MODEL_SECONDS, TOOL_SECONDS = 0.2, 0.05


def make_text(chars: int = 2048) -> str:
    """Return incompressible text."""
    return base64.b64encode(os.urandom(chars * 3 // 4)).decode()


@dataclass(frozen=True)
class EngineConfig:
    engine: str
    mode: str
    processes: int = 1
    embedded: bool = False  # runs execute in the processes that start them
    share: float = 1  # the fraction of a workload's runs to execute, for an engine that would take minutes over all

    def __str__(self) -> str:
        return f"{self.engine} {self.mode} x{self.processes}"


class ServiceUrls(NamedTuple):
    database_url: str
    broker_url: str
    temporal_address: str = ""


class EngineAdapter(ABC):
    """A run has a shape and a size, and returns how many steps it made.

    "steps" makes that many trivial steps; "agent" that many pairs of a slow model call and a tool call; "long"
    that many steps of 1 KB. "wait" returns the value of a signal. "turn" is the recorded turn with that index, and
    returns its answer.
    """

    def __init__(self, config: EngineConfig, urls: ServiceUrls) -> None:
        self.config, self.urls = config, urls
        self._workers: list[subprocess.Popen[bytes]] = []  # for engines whose worker is a command

    def start_serving(self) -> None:
        """Start executing runs in the background. Called in a worker process."""
        raise NotImplementedError

    def connect_client(self) -> None:
        """Connect to the queue. Called in the process that submits runs."""
        raise NotImplementedError

    @abstractmethod
    def run_one(self, shape: str, size: int) -> Any: ...

    @abstractmethod
    def run_many(self, shape: str, sizes: list[int], concurrency: int) -> Any:
        """Return once all runs have finished. `concurrency` matters only to engines that execute runs in process."""

    def get_results(self, finished: Any) -> list[Any]:
        """Return the results of the runs from `run_many`. This is not timed."""
        return finished

    def enqueue_runs(self, count: int) -> None:
        """Store runs that no worker claims."""
        raise NotImplementedError

    def start_suspended_runs(self, count: int) -> list[Any]:
        """Start runs of the shape "wait", and return once they are all suspended."""
        raise NotImplementedError

    def signal_run(self, suspended_run: Any, value: int) -> Any:
        """Send `value` to a suspended run, and return the run's result."""
        raise NotImplementedError

    def close(self) -> None:
        for worker in self._workers:
            worker.terminate()
        for worker in self._workers:
            worker.wait()


@cache
def _get_loop() -> asyncio.AbstractEventLoop:
    import uvloop

    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run `coroutine` on one long-lived uvloop event loop, as Handrail does."""
    return asyncio.run_coroutine_threadsafe(coroutine, _get_loop()).result()


async def map_concurrently(
    function: Callable[[Any], Awaitable[Any]], items: Iterable[Any], concurrency: int
) -> list[Any]:
    semaphore = asyncio.Semaphore(concurrency)

    async def call_limited(item: Any) -> Any:
        async with semaphore:
            return await function(item)

    return await asyncio.gather(*map(call_limited, items))

"""Workers that execute in the user's own process."""

import asyncio
import contextlib
import os
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self

from handrail.calls.lifespan import Lifespan
from handrail.client.context import WaitTarget
from handrail.core.batcher import Batcher
from handrail.core.errors import HandrailError
from handrail.core.event_loop import run_on_process_loop, run_sync, spawn_task
from handrail.core.forking import register_fork_reset
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.commands.start import StartRequest
from handrail.workers.worker import Worker

IDLE_TIMEOUT_SECONDS = 2.0


class InProcessDriver:
    """Executes the runs that this process waits for.

    It uses an `app.worker()` if one is open. Otherwise it starts its own worker, for those runs only, until idle.
    """

    def __init__(self, executor: CommandExecutor, create_worker: Callable[[], Worker], lifespan: Lifespan) -> None:
        self._executor, self._create_worker, self._lifespan = executor, create_worker, lifespan
        self.reset_after_fork()
        register_fork_reset(self)

    async def __call__[T](self, target: WaitTarget, wait: Callable[[bool], Awaitable[T]]) -> T:
        worker = self._get_ready_worker()
        self._wait_targets[target] += 1
        try:
            worker = worker or await asyncio.shield(self._ensure_own_worker())
            await self._lifespan.add_user(self)  # The lifespan stays open while workers start and stop.
            if target.is_batch:
                await self._executor.retry_while_unavailable(partial(worker.wake_targets, [target]))
            elif worker.claimer.is_handling_run(target.pk):
                return await wait(True)
            else:
                worker.wake_runs([target.pk])
            return await wait(False)
        finally:
            self._wait_targets[target] -= 1
            if not self._wait_targets[target]:
                del self._wait_targets[target]

    async def store_and_claim(self, start: StartRequest, starts: Batcher[StartRequest, int]) -> int:
        if worker := self._get_ready_worker():
            return await worker.claimer.store_and_claim(start, starts)
        return await starts.submit_item(start, len(start.spec.input))

    async def attach_worker(self, worker: Worker) -> None:
        await worker.start()
        worker.wait_targets = self._wait_targets
        self._attached_workers.append(worker)

    async def detach_worker(self, worker: Worker) -> None:
        if worker in self._attached_workers:
            self._attached_workers.remove(worker)
        await worker.stop()
        if self._wait_targets and not self._attached_workers:
            self._ensure_own_worker()

    async def close(self) -> None:
        await self._stop_own_worker()
        await self._lifespan.remove_user(self)

    def reset_after_fork(self) -> None:
        self._wait_targets = Counter[WaitTarget]()
        self._attached_workers: list[Worker] = []
        self._own_worker: asyncio.Task[Worker] | None = None

    def _get_ready_worker(self) -> Worker | None:
        if self._attached_workers:
            return self._attached_workers[-1]
        return self._own_worker.result() if self._own_worker and self._own_worker.done() else None

    def _ensure_own_worker(self) -> asyncio.Task[Worker]:
        self._own_worker = self._own_worker or spawn_task(self._start_own_worker())
        return self._own_worker

    async def _start_own_worker(self) -> Worker:
        worker = self._create_worker()
        worker.wait_targets = self._wait_targets
        try:
            await self._executor.retry_while_unavailable(worker.start, while_=lambda: self._wait_targets)
        except Exception:
            self._own_worker = None
            await worker.stop()
            raise
        spawn_task(self._stop_when_idle(worker, asyncio.current_task()))
        return worker

    async def _stop_own_worker(self) -> None:
        if start_task := self._own_worker:
            self._own_worker = None
            with contextlib.suppress(HandrailError):  # The worker failed to start.
                await (await start_task).stop()

    async def _stop_when_idle(self, worker: Worker, start_task: object) -> None:
        while self._own_worker is start_task:
            await asyncio.sleep(IDLE_TIMEOUT_SECONDS)
            if self._own_worker is start_task and worker.is_idle:
                await self._stop_own_worker()


class LocalWorker:
    """Executes the app's runs in the background for the duration of a `with` or `async with` block."""

    def __init__(self, create_worker: Callable[[], Worker], driver: InProcessDriver) -> None:
        self._create_worker, self._driver = create_worker, driver

    async def __aenter__(self) -> Self:
        self._worker, self._pid = self._create_worker(), os.getpid()
        await run_on_process_loop(self._driver.attach_worker(self._worker))
        return self

    async def __aexit__(self, *_: object) -> None:
        if os.getpid() == self._pid:  # A child that was forked inside the block must not stop its parent's worker.
            await run_on_process_loop(self._driver.detach_worker(self._worker))

    def __enter__(self) -> Self:
        return run_sync(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        run_sync(self.__aexit__())

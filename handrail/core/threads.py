"""A pool of daemon threads for blocking work.

ThreadPoolExecutor joins its threads at exit, so one hung tool would hang the process. It also rejects work once exit
begins, which is when a script releases its runs.
"""

import asyncio
import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any

from handrail.core.event_loop import check_not_in_workflow
from handrail.core.forking import exit_child_process

IDLE_SECONDS = 30


class DaemonThreads:
    def __init__(self, name: str, limit: int, owner: object) -> None:
        self._name, self._limit, self._owner = name, limit, weakref.ref(owner)
        self._jobs: queue.SimpleQueue[tuple[asyncio.Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread_count = 0
        self._pending_count = 0
        self._pid = os.getpid()

    def submit_job[T](self, job: Callable[[], T]) -> asyncio.Future[T]:
        check_not_in_workflow()
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._lock:
            if self._pending_count >= self._thread_count and self._thread_count < self._limit:
                threading.Thread(target=self._process_jobs, name=self._name, daemon=True).start()
                self._thread_count += 1
            self._pending_count += 1
        self._jobs.put((future, job))
        return future

    def _process_jobs(self) -> None:
        while True:
            try:
                self._run_job(*self._jobs.get(timeout=IDLE_SECONDS))
            except queue.Empty:
                with self._lock:
                    # The last thread stays while its owner does, because none can be started during exit.
                    if self._thread_count > max(self._pending_count, self._owner() is not None):
                        self._thread_count -= 1
                        return

    def _run_job[T](self, future: asyncio.Future[T], job: Callable[[], T]) -> None:
        try:
            outcome: tuple[Any, Any] = future.set_result, None if future.cancelled() else job()
        except BaseException as error:
            outcome = future.set_exception, error
        if os.getpid() != self._pid:  # The job forked, and only the parent may report its outcome.
            exit_child_process(outcome[1] if outcome[0] == future.set_exception else None)
        with self._lock:
            self._pending_count -= 1
        with contextlib.suppress(RuntimeError):  # The caller's loop may have closed.
            future.get_loop().call_soon_threadsafe(_resolve_future, future, *outcome)


def _resolve_future(future: asyncio.Future[Any], set_outcome: Callable[[Any], None], value: object) -> None:
    if not future.done():
        set_outcome(value)

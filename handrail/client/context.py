"""The state that all handles of one client share."""

import getpass
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

from handrail.client.event_stream import EventReader
from handrail.client.watcher import Watcher
from handrail.core.batcher import Batcher
from handrail.core.event_loop import is_on_process_loop, run_on_process_loop, run_sync
from handrail.core.forking import register_fork_reset, release_after_fork
from handrail.core.principal import Principal
from handrail.core.values.codec import ANY_CODEC, Codec
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.commands.start import StartRequest, start_if_new


class WaitTarget(NamedTuple):
    """What a caller waits for: a top-level run with its children, or a batch."""

    pk: int
    is_batch: bool = False


class LocalDriver(Protocol):
    def __call__[T](self, target: WaitTarget, wait: Callable[[bool], Awaitable[T]], /) -> Coroutine[Any, Any, T]:
        """Execute `target` in this process until `wait` returns. `wait` receives whether it was already executing."""

    async def store_and_claim(self, start: StartRequest, starts: Batcher[StartRequest, int], /) -> int:
        """Insert and claim a run that the caller waits for immediately. Call this on the process loop."""


class ClientContext:
    def __init__(self, executor: CommandExecutor) -> None:
        self.executor = executor
        self.result_codecs: dict[str, Codec] = {}
        self.driver: LocalDriver | None = None  # An app that has no broker sets this.
        self.start_batcher: Batcher[StartRequest, int] = Batcher(
            lambda group: executor.execute("", start_if_new, group)
        )
        self._direct_start_lock = release_after_fork(threading.Lock())
        self.watcher, self.event_reader = Watcher(executor), EventReader(executor)
        self.is_schema_checked = False  # Whether the schema was checked for starts in a caller's transaction.
        register_fork_reset(self)

    def reset_after_fork(self) -> None:
        """Remove the listeners that are bound methods: workers and waiters, which exist only on the parent's loop.

        The publisher and the tracer are callable objects, and start their own threads in the child.
        """
        self.executor.listeners[:] = [
            listener for listener in self.executor.listeners if not inspect.ismethod(listener)
        ]

    def insert_run_sync(self, start: StartRequest) -> int:
        """Insert on the caller's thread, which saves two thread switches. Concurrent callers share a commit instead."""
        database = self.executor.database
        if (
            database.dialect.writer_count == 1
            or is_on_process_loop()
            or not self._direct_start_lock.acquire(blocking=False)
        ):
            return run_sync(self.insert_run(start))
        try:
            [result] = database.run_when_ready(lambda: self.executor.execute_sync("", start_if_new, [start]))
        finally:
            self._direct_start_lock.release()
        if isinstance(result, Exception):
            raise result
        return result

    async def insert_run(self, start: StartRequest) -> int:
        return await self.start_batcher.submit_item(start, len(start.spec.input))

    def get_driver(self, workflow: str) -> LocalDriver | None:
        return self.driver if workflow in self.result_codecs else None

    async def wait_and_execute[T](
        self, workflow: str, target: WaitTarget, wait: Callable[[bool, bool], Awaitable[T]]
    ) -> T:
        """Call `wait(is_local, was_executing)`, and meanwhile execute the runs in this process if it has their code."""
        if driver := self.get_driver(workflow):
            return await run_on_process_loop(driver(target, partial(wait, True)))
        return await wait(False, False)

    def decode_result(self, workflow: str, output: str | None) -> Any:
        return self.result_codecs.get(workflow, ANY_CODEC).decode(output or "null")


def resolve_actor(by: Principal | str | None) -> Principal:
    """Return the principal that `by` names, or by default the operating system account of this process."""
    return _get_process_account() if by is None else Principal.of(by)


@cache
def _get_process_account() -> Principal:
    try:
        return Principal(getpass.getuser())
    except KeyError, OSError:  # A container's uid may have no user name.
        return Principal(f"uid {os.getuid()}")

"""Group commit: the items that are submitted while one batch is being stored form the next batch."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from handrail.core.errors import DatabaseUnavailable, DefinitionError, SchemaMismatch
from handrail.core.event_loop import spawn_task

type Callback[Result] = Callable[[Result | Exception], None]

MAX_ITEMS = 500
MAX_CHARS = 8 * 2**20


class Batcher[Item, Result]:
    """`send` stores a whole batch or none of it, and returns a result or an exception for each item."""

    def __init__(self, send: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]]) -> None:
        self._send = send
        self._queues: dict[asyncio.AbstractEventLoop, deque[tuple[Item, Callback[Result], int]]] = {}

    def submit_item(self, item: Item, char_count: int) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self.submit_with_callback(loop, item, char_count, partial(_resolve_future, future))
        return future

    def submit_with_callback(
        self, loop: asyncio.AbstractEventLoop, item: Item, char_count: int, callback: Callback[Result]
    ) -> None:
        """This avoids the cost of a future on the hot path. `callback` must not raise."""
        if loop not in self._queues:
            self._queues[loop] = deque()
            spawn_task(self._drain_queue(loop))
        self._queues[loop].append((item, callback, char_count))

    async def _drain_queue(self, loop: asyncio.AbstractEventLoop) -> None:
        queue = self._queues[loop]
        try:
            while queue:
                items, callbacks, total_chars = list[Item](), [], 0
                while queue and len(items) < MAX_ITEMS and total_chars < MAX_CHARS:
                    item, callback, char_count = queue.popleft()
                    items.append(item)
                    callbacks.append(callback)
                    total_chars += char_count
                # The callbacks are deferred, so that the next batch is in flight while they run.
                loop.call_soon(_run_callbacks, callbacks, await self._send_or_bisect(items))
        finally:
            del self._queues[loop]

    async def _send_or_bisect(self, items: list[Item]) -> Sequence[Result | Exception]:
        try:
            return await self._send(items)
        except Exception as error:
            if len(items) == 1 or isinstance(error, DatabaseUnavailable | SchemaMismatch | DefinitionError):
                return [error] * len(items)
        half = len(items) // 2  # Bisection isolates the item that caused the error.
        return [*await self._send_or_bisect(items[:half]), *await self._send_or_bisect(items[half:])]


def _run_callbacks[Result](callbacks: list[Callback[Result]], results: Sequence[Result | Exception]) -> None:
    for callback, result in zip(callbacks, results, strict=True):
        callback(result)


def _resolve_future[Result](future: asyncio.Future[Result], result: Result | Exception) -> None:
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)

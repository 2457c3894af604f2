"""The process loop: the one event loop on which workers run, and through which sync wrappers call async methods."""

import asyncio
import contextvars
import functools
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any

import uvloop

from handrail.core.errors import DefinitionError, WorkflowError
from handrail.core.forking import exit_when_user_code_ends, retain_forever

IO_IN_WORKFLOW = (
    "A workflow is replayed, so its body cannot do I/O, use threads or start runs. "
    "Move this into an @app.tool, and await the tool."
)

_lock = threading.RLock()  # It is reentrant because signal handlers acquire it too.
_loop: asyncio.AbstractEventLoop | None = None
_thread: threading.Thread | None = None
_tasks: set[asyncio.Task[Any]] = set()


def get_process_loop() -> asyncio.AbstractEventLoop:
    global _loop, _thread
    with _lock:
        if _loop is None:
            if threading.get_ident.__module__ != "_thread":  # The loop would starve other green threads.
                raise DefinitionError("Handrail needs real threads. Use it in a process without gevent or eventlet.")
            _loop = uvloop.new_event_loop()
            _thread = threading.Thread(target=_loop.run_forever, name="handrail-loop", daemon=True)
            _thread.start()
        return _loop


def is_on_process_loop() -> bool:
    """This is also true in workflow code, whose replay loop runs on the same thread."""
    return threading.current_thread() is _thread


def spawn_task[T](coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Create a task that outlives its caller and inherits none of its context variables."""
    task = asyncio.get_running_loop().create_task(coroutine, context=contextvars.Context())
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def check_not_in_workflow() -> None:
    if is_on_process_loop() and asyncio.get_running_loop() is not _loop:
        raise WorkflowError(IO_IN_WORKFLOW)


def submit_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Schedule `coroutine` on the process loop, for a thread that will block on the result."""
    if is_on_process_loop():
        coroutine.close()
        check_not_in_workflow()
        raise RuntimeError("This call would block the loop of async tools. Await the async method, such as astart().")
    return asyncio.run_coroutine_threadsafe(coroutine, get_process_loop())


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    future = submit_coroutine(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, the coroutine must not continue in the background.


async def run_on_process_loop[T](coroutine: Coroutine[Any, Any, T]) -> T:
    if asyncio.get_running_loop() is _loop:
        return await coroutine
    if is_on_process_loop():
        coroutine.close()
        check_not_in_workflow()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, get_process_loop()))


def make_sync[**P, T](method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Return the sync wrapper of an async method."""

    @functools.wraps(method)
    def sync_wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(method(*args, **kwargs))

    sync_wrapper.__name__ = method.__name__.removeprefix("a")
    del sync_wrapper.__wrapped__
    return sync_wrapper


def iterate_sync[T](items: AsyncIterator[T]) -> Iterator[T]:
    """Iterate over an async generator. If iteration is abandoned, the loop's finalizer hook closes the generator."""

    async def read_next() -> list[T]:
        async for item in items:
            return [item]
        return []

    while next_items := run_sync(read_next()):
        yield next_items[0]


def _reset_after_fork() -> None:
    global _lock, _loop, _thread, _tasks
    if _loop is not None:
        # Finalizing the parent's tasks would run their `finally` blocks, such as the teardown of the app's lifespan.
        retain_forever((_loop, _tasks))
        if is_on_process_loop():
            exit_when_user_code_ends(sys._getframe(1))
    _lock, _loop, _thread, _tasks = threading.RLock(), None, None, set()


os.register_at_fork(after_in_child=_reset_after_fork)

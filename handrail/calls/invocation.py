"""Runs one attempt of a user's function within a timeout, and commits the intent of a write."""

import asyncio
import copy
import inspect
import os
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextvars import Context, copy_context
from functools import lru_cache, partial
from typing import Any

from handrail.core.errors import StepFailed, StepTimeout
from handrail.core.threads import DaemonThreads
from handrail.engine.steps import ActiveStep
from handrail.statemachine.states import StepStatus

MAX_THREADS = 512
COMMIT_MARGIN_SECONDS = 1.0  # The stored deadline of a write allows this long for the commit of its intent.


class Deadlines:
    """One timer for all calls with the same timeout, which expire in the order in which they began.

    asyncio.timeout() sets and clears a timer for each call, which costs an eighth of a step.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self._loop, self._seconds = loop, seconds
        self._watched: OrderedDict[object, tuple[float, asyncio.Task[Any]]] = OrderedDict()
        self._is_armed = False

    def start_timeout(self, call: object, task: asyncio.Task[Any]) -> None:
        self._watched[call] = self._loop.time() + self._seconds, task
        if not self._is_armed:
            self._is_armed = True
            self._loop.call_later(self._seconds, self._cancel_expired, context=Context())

    def restart_timeout(self, call: object) -> None:
        """Start the timeout of `call` again, unless it has expired."""
        if watched := self._watched.pop(call, None):
            self._watched[call] = self._loop.time() + self._seconds, watched[1]

    def stop_timeout(self, call: object, task: asyncio.Task[Any]) -> bool:
        """Return whether the timeout expired. If it did, the cancellation of `task` is withdrawn."""
        if self._watched.pop(call, None):
            return False
        task.uncancel()
        return True

    def _cancel_expired(self) -> None:
        while self._watched:
            deadline, task = next(iter(self._watched.values()))
            if deadline > self._loop.time():
                self._loop.call_at(deadline, self._cancel_expired)
                return
            self._watched.popitem(last=False)
            task.cancel()
        self._is_armed = False


_get_deadlines = lru_cache(maxsize=1000)(Deadlines)


async def commit_intent(step: ActiveStep, timeout: float, *, in_doubt: bool = True) -> bool:
    """Return whether the attempt may start. If so, it can use all of `timeout` and end by the stored deadline."""
    pending = step.row
    pending.status, pending.note, pending.wake_at = StepStatus.DELAYED, f"{pending.name} is ready to start", None
    margin = COMMIT_MARGIN_SECONDS
    while True:
        latest_start = step.now() + margin
        started = copy.copy(pending)
        started.status, started.note = StepStatus.STARTED, f"Calling {pending.name}"
        started.in_doubt, started.error = in_doubt, None
        started.attempts += 1
        started.deadline = started.alive_until = latest_start + timeout
        if not await step.host.commit_intent(step, started):
            return False
        if step.now() <= latest_start:
            return True
        # This process stalled. Other workers rely on the deadline, so commit a new one, which also checks the claim.
        step.row, margin = pending, margin * 2


class ThreadTimeout(StepTimeout):
    """A thread cannot be stopped, so the attempt is still running. `thread` is its future."""

    thread: asyncio.Future[Any]


class _ToolThreads:
    def __init__(self) -> None:
        self.pool = DaemonThreads("handrail-tool", MAX_THREADS, self)
        self.available = asyncio.Semaphore(MAX_THREADS)


_threads = _ToolThreads()
os.register_at_fork(after_in_child=partial(_ToolThreads.__init__, _threads))


class Attempt:
    """Entering it waits for a free thread, so that the wait precedes the timeout and a write's intent."""

    __slots__ = ("_deadlines", "_fn", "_has_thread", "_is_async", "_name")

    def __init__(self, name: str, fn: Callable[..., Any], *, is_async: bool) -> None:
        self._name, self._fn, self._is_async = name, fn, is_async
        self._has_thread = False

    async def __aenter__(self) -> Attempt:
        if not self._is_async:
            await _threads.available.acquire()
            self._has_thread = True
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._has_thread:
            _threads.available.release()

    async def call_function(self, arguments: Mapping[str, Any], timeout: float) -> Any:
        """Any BaseException of the function becomes an Exception, unless the calling task itself is cancelled."""
        thread, task = None, asyncio.current_task()
        assert task
        deadlines = self._deadlines = _get_deadlines(task.get_loop(), timeout)
        deadlines.start_timeout(self, task)
        try:
            if self._is_async:
                result = await self._fn(**arguments)
            else:
                thread = _threads.pool.submit_job(partial(copy_context().run, _call_function, self._fn, arguments))
                self._has_thread = False
                thread.add_done_callback(_free_thread)  # A timed-out thread counts against MAX_THREADS until it ends.
                result = await asyncio.shield(thread)
                result = await result if inspect.isawaitable(result) else result
        except BaseException as error:
            is_expired = deadlines.stop_timeout(self, task)
            if isinstance(error, Exception | GeneratorExit) or task.cancelling():
                raise
            if not is_expired:
                raise StepFailed(f"{self._name} raised {type(error).__name__}.") from error
            raise _build_timeout_error(f"{self._name} did not finish within {timeout:g} s.", thread) from None
        deadlines.stop_timeout(self, task)
        return result

    def restart_timeout(self) -> None:
        """Call this on the event loop during call_function(), to make its timeout an idle timeout."""
        self._deadlines.restart_timeout(self)


async def run_in_thread(name: str, fn: Callable[[], Any], timeout: float = 60.0) -> Any:
    """Call a blocking function without delaying the other runs on the event loop."""
    async with Attempt(name, fn, is_async=False) as attempt:
        return await attempt.call_function({}, timeout)


def _build_timeout_error(message: str, thread: asyncio.Future[Any] | None) -> StepTimeout:
    if thread is None or (thread.done() and not thread.exception() and inspect.isawaitable(thread.result())):
        return StepTimeout(message)
    error = ThreadTimeout(message)
    error.thread = thread
    return error


def _call_function(fn: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    try:
        return fn(**arguments)
    except StopIteration as error:  # A future rejects StopIteration, and would never complete.
        raise RuntimeError("The function raised StopIteration.") from error


def _free_thread(thread: asyncio.Future[Any]) -> None:
    _threads.available.release()
    if not thread.cancelled():
        thread.exception()  # Otherwise asyncio would log the exception, which may contain payloads.

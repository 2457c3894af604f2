"""Makes os.fork() safe in a process that has used Handrail.

Only the forking thread exists in the child, so whatever another thread had locked or half built stays that way.
Before a fork, Handrail's threads leave the code that cannot be reset. In the child, everything else is reset.
"""

import contextlib
import ctypes
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from types import FrameType
from typing import Any, NoReturn, Protocol

IMPORT_TIMEOUT_SECONDS = 15.0
THREAD_NAME_PREFIX = "handrail-"
_AWAIT_IN_CHILD = "A process forked from an async tool cannot await on its parent's event loop. Use multiprocessing."


class Resettable(Protocol):
    def reset_after_fork(self) -> None:
        """Drop the parent's threads, connections and futures without closing them. It runs in the child."""


_resettables: weakref.WeakValueDictionary[int, Resettable] = weakref.WeakValueDictionary()
_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def register_fork_reset(resettable: Resettable) -> None:
    """Call `resettable.reset_after_fork()` in every forked child, for as long as the object exists."""
    _resettables[id(resettable)] = resettable


def release_after_fork[LockType](lock: LockType) -> LockType:
    """Return `lock`, a Lock or an RLock, which every forked child now finds unlocked."""
    _locks.add(lock)
    return lock


class ForkBarrier:
    """Delays a fork, by at most `timeout` seconds, until no other thread is inside `with barrier.get_lock():`.

    Each thread has its own lock, so threads do not exclude each other. `on_idle` runs just before the fork, if every
    thread is outside.
    """

    def __init__(self, timeout: float, on_idle: Callable[[], None] = lambda: None) -> None:
        self.timeout, self._on_idle = timeout, on_idle
        self._reset_all()
        os.register_at_fork(before=self._acquire_all, after_in_parent=self._release_all, after_in_child=self._reset_all)

    def get_lock(self) -> threading.RLock:
        lock: threading.RLock | None = getattr(self._local, "lock", None)
        if lock is None:
            with self._registry_lock:
                lock = self._local.lock = threading.RLock()
                self._thread_locks.add(lock)
        return lock

    def _reset_all(self) -> None:
        self._local = threading.local()
        self._registry_lock = threading.RLock()
        self._thread_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()

    def _acquire_all(self) -> None:
        acquired = self._local.acquired = contextlib.ExitStack()
        acquired.enter_context(self._registry_lock)
        deadline, is_idle = time.monotonic() + self.timeout, True
        for lock in list(self._thread_locks):
            is_idle &= not lock._is_owned()  # type: ignore[attr-defined]
            if lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
                acquired.callback(lock.release)
            else:
                is_idle = False
        if is_idle:
            self._on_idle()

    def _release_all(self) -> None:
        if acquired := getattr(self._local, "acquired", None):
            acquired.close()


def retain_forever(inherited: object) -> None:
    """Keep a child from finalizing `inherited`, even at exit, which would close what its parent is still using."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def exit_when_user_code_ends(fork_frame: FrameType) -> None:
    """Exit a child that was forked on the event loop's thread, before control returns to Handrail or to that loop.

    The child shares the loop's epoll instance with its parent, so a single poll could consume the parent's events.
    """
    user_frames = list(takewhile(_is_user_frame, (frame for frame, _ in traceback.walk_stack(fork_frame))))
    if not user_frames:
        return
    entry_frame, monitoring = user_frames[-1], sys.monitoring
    events = monitoring.events

    def exit_if_entry_frame(event: int, _code: object, _offset: int, value: Any) -> None:
        if sys._getframe(1) is entry_frame:
            errors = {events.PY_UNWIND: value, events.PY_YIELD: RuntimeError(_AWAIT_IN_CHILD)}
            exit_child_process(errors.get(event))

    # Unlike a trace function, these events do not slow the child's other code.
    tool_id = next(tool_id for tool_id in (3, 4, 5, 2) if monitoring.get_tool(tool_id) in (None, "handrail"))
    if monitoring.get_tool(tool_id) is None:
        monitoring.use_tool_id(tool_id, "handrail")
    for event in (events.PY_RETURN, events.PY_YIELD, events.PY_UNWIND):
        monitoring.register_callback(tool_id, event, partial(exit_if_entry_frame, event))
    monitoring.set_local_events(tool_id, entry_frame.f_code, events.PY_RETURN | events.PY_YIELD)
    monitoring.set_events(tool_id, events.PY_UNWIND)


def _is_user_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in ("handrail", "threading")


def exit_child_process(error: BaseException | None = None) -> NoReturn:
    """Exit a forked child whose only thread has no caller to return to, as the interpreter would for `error`."""
    exit_code = 0
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            exit_code = error.code or 0
        elif error is not None:
            exit_code = 1
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(exit_code)


def _wait_for_imports() -> None:
    """A module that a thread is importing at the fork stays locked in the child, whose own import of it would hang."""
    deadline = time.monotonic() + IMPORT_TIMEOUT_SECONDS
    while _is_other_thread_importing() and time.monotonic() < deadline:
        time.sleep(0.005)


def _is_other_thread_importing() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(
        frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        for thread in threading.enumerate()
        if thread.name.startswith(THREAD_NAME_PREFIX) and thread.ident in frames
        for frame, _ in traceback.walk_stack(frames[thread.ident])
    )


def _reset_child() -> None:
    for lock in list(_locks):
        lock._at_fork_reinit()
    for resettable in list(_resettables.values()):
        retain_forever(dict(vars(resettable)))
        resettable.reset_after_fork()


# `before` hooks run in reverse order of registration, so this one follows those of the barriers.
os.register_at_fork(before=_wait_for_imports, after_in_child=_reset_child)

"""A thread that detects a run whose code blocks the event loop, pauses that run and interrupts its code."""

import asyncio
import contextlib
import ctypes
import logging
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType

from handrail.core.errors import DatabaseUnavailable
from handrail.engine.runtime.execution import Execution
from handrail.workers import supervisor

log = logging.getLogger("handrail")

POLLS_PER_STALL = 60
MAX_INTERRUPTS = 5  # Code that survives this many suppresses the exception or is blocked in C.
_LIBRARY_PATHS = f"{Path(__file__).parents[1]}/", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
_DEBUGGERS = ("bdb", "pydevd", "_pydevd")


class RunInterrupted(Exception):
    """Raised in blocking code after its run is paused and released, so nothing that the code does next is stored."""


class Watchdog:
    """Create it on the event loop. It calls `pause_run` and `report_responsive` on its own thread."""

    def __init__(self, pause_run: Callable[[Execution, str], None], report_responsive: Callable[[], None]) -> None:
        self._pause_run, self._report_responsive = pause_run, report_responsive
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._loop_responded, self._is_stopped = threading.Event(), threading.Event()
        self._loop_responded.set()
        threading.Thread(target=self._watch_loop, name="handrail-watchdog", daemon=True).start()

    def stop_thread(self) -> None:
        self._is_stopped.set()

    def _watch_loop(self) -> None:
        # Counting polls instead of seconds excludes the time that the process spent frozen or asleep.
        blocker, poll_count = None, 0
        while not self._is_stopped.wait(supervisor.MAX_STALL_SECONDS / POLLS_PER_STALL):
            if self._loop_responded.is_set():
                self._loop_responded.clear()
                self._loop.call_soon_threadsafe(self._loop_responded.set)
                blocker, poll_count = None, 0
            elif not any(frame.f_globals.get("__name__", "").startswith(_DEBUGGERS) for frame in self._get_stack()):
                current = self._find_execution()
                blocker, poll_count = current, poll_count + 1 if current is blocker else 1
            if poll_count >= POLLS_PER_STALL + MAX_INTERRUPTS:
                continue
            self._report_responsive()
            if blocker and poll_count >= POLLS_PER_STALL and not self._evict_run(blocker):
                poll_count -= 1

    def _evict_run(self, execution: Execution) -> bool:
        """Return False if the database is unavailable."""
        stack = self._get_stack()
        frame = next((frame for frame in stack if not frame.f_code.co_filename.startswith(_LIBRARY_PATHS)), stack[0])
        location = f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}:{frame.f_lineno})"
        reason = f"Its code blocked the worker for {supervisor.MAX_STALL_SECONDS:g} s, in {location}."
        with contextlib.suppress(DatabaseUnavailable):
            log.error("Run %s is paused. %s", execution.spec.id, reason, extra={"run_id": execution.spec.id})
            self._pause_run(execution, f"{reason} Move slow work into a tool that is a plain def.")
            if self._find_execution() is execution:
                thread = ctypes.c_ulong(self._loop_thread)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(RunInterrupted))
            return True
        return False

    def _get_stack(self) -> list[FrameType]:
        """Return the frames of the event loop's thread, innermost first."""
        return [frame for frame, _ in traceback.walk_stack(sys._current_frames()[self._loop_thread])]

    def _find_execution(self) -> Execution | None:
        frames = (frame for frame in self._get_stack() if frame.f_code.co_qualname.startswith(f"{Execution.__name__}."))
        return next((owner for frame in frames if isinstance(owner := frame.f_locals.get("self"), Execution)), None)

"""The processes that execute runs for a Celery worker, outside Celery's pool.

Celery kills a pool child when a task exceeds its time limit, and waits for one that it recycles or scales down. Runs in
that child would be harmed by the first, and would delay the user's tasks in the second.

The main process forks a pool supervisor before it opens any connection, and that forks the run processes.
So a replacement inherits none of the main process's sockets, and starts even while the broker is down.
"""

import asyncio
import contextlib
import logging
import os
import select
import signal
import sys
import threading
from array import array
from collections.abc import Callable
from typing import NoReturn

from handrail.core.forking import exit_child_process
from handrail.workers.process_pool import RESTART_DELAY_SECONDS, supervise_processes
from handrail.workers.worker import Worker

log = logging.getLogger("handrail")

# POSIX makes a pipe write of this size atomic, and it holds a whole number of run keys.
ATOMIC_WRITE_BYTES = 512


class RunProcesses:
    """Create it in the main process. Each of `process_count` processes calls `target`."""

    def __init__(self, target: Callable[[RunProcesses], None], process_count: int) -> None:
        self._target, self._process_count, self._main_pid = target, process_count, os.getpid()
        self._wake_reader, self._wake_writer = os.pipe()
        self._stop_reader, self._stop_writer = os.pipe()
        os.set_blocking(self._wake_reader, False)
        os.set_blocking(self._wake_writer, False)
        self._monitor = threading.Thread(target=self._monitor_supervisor, args=[self._fork_supervisor()], daemon=True)
        self._monitor.start()

    def wake_runs(self, run_pks: list[int]) -> None:
        packed = array("q", run_pks).tobytes()
        with contextlib.suppress(BlockingIOError):  # If the pipe is full, workers find the rest by polling.
            for offset in range(0, len(packed), ATOMIC_WRITE_BYTES):
                os.write(self._wake_writer, packed[offset : offset + ATOMIC_WRITE_BYTES])

    def request_stop(self) -> None:
        os.write(self._stop_writer, b".")  # The byte is never read, so every process sees it.

    def wait_for_exit(self) -> None:
        self._monitor.join()

    def receive_wake_ups(self, worker: Worker) -> None:
        """Call it in a run process, on its event loop."""

        def read_wake_ups() -> None:
            with contextlib.suppress(BlockingIOError):  # Another process has read the data.
                worker.wake_runs(array("q", os.read(self._wake_reader, ATOMIC_WRITE_BYTES)))

        asyncio.get_running_loop().add_reader(self._wake_reader, read_wake_ups)

    def wait_for_stop_request(self, timeout: float | None = None) -> bool:
        poller = select.poll()  # select() fails on a descriptor above 1023.
        poller.register(self._stop_reader, select.POLLIN)
        return bool(poller.poll(None if timeout is None else timeout * 1000))

    def _fork_supervisor(self) -> int:
        sys.stdout.flush()  # Otherwise each child would print the buffered text again.
        return os.fork() or self._run_supervisor()

    def _run_supervisor(self) -> NoReturn:
        try:
            # A signal to the whole process group must leave the supervisor to wait for its children.
            for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
                signal.signal(signal_number, lambda *_: None)
            supervise_processes(lambda: self._target(self), self._process_count, self._should_supervisor_stop)
        except BaseException as error:
            exit_child_process(error)
        exit_child_process()

    def _should_supervisor_stop(self) -> bool:
        if os.getppid() != self._main_pid:
            self.request_stop()
        return self.wait_for_stop_request(0)

    def _monitor_supervisor(self, pid: int) -> None:
        while True:
            with contextlib.suppress(ChildProcessError):  # The user's own SIGCHLD handler may have reaped it.
                os.waitpid(pid, 0)
            if self.wait_for_stop_request(RESTART_DELAY_SECONDS):
                return
            log.error("The supervisor of Handrail's run processes (pid %d) exited; restarting it.", pid)
            pid = self._fork_supervisor()

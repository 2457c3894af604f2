"""A side process that monitors one worker. It defers its imports, because every short script starts one.

While a tool holds the GIL, the supervisor sends the worker's heartbeats, for about MAX_STALL_SECONDS. It reports the
worker's exit at once, which frees the runs without the 5 s timeout and proves that no call is still executing.
It kills a worker that owns its process if the watchdog cannot unblock it.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

MAX_STALL_SECONDS = 60.0
HEARTBEAT_MESSAGE, RESPONSIVE_MESSAGE = b".", b","
_EVICTION_SECONDS = 5.0  # The watchdog has this long to act before the supervisor stops sending heartbeats.
_OVERDUE_SECONDS = 1.5  # The supervisor sends heartbeats once the worker's last one is this old.
_POLL_SECONDS = 0.25


class WorkerSupervisor:
    """The worker's handle on its supervisor process."""

    def __init__(self, database_url: str, worker: tuple[str, list[str], list[str], int], *, may_kill: bool) -> None:
        package_root = str(Path(__file__).parents[2])
        program = f"import sys; sys.path.append({package_root!r}); import {__name__} as main; main.supervise_worker()"
        command, stdin, stdout = [sys.executable, "-P", "-c", program], subprocess.PIPE, subprocess.DEVNULL
        # In its own session, it survives a signal to the worker's process group and can report the exit.
        self._process = subprocess.Popen(command, stdin=stdin, stdout=stdout, bufsize=0, start_new_session=True)
        # The URL may contain a password, and command-line arguments are visible to every user.
        self.send_message(json.dumps([database_url, worker, os.getpid(), MAX_STALL_SECONDS, may_kill]).encode() + b"\n")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def stop_process(self) -> None:
        self._process.kill()
        self._process.communicate()

    def send_message(self, message: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # The process has died or was just stopped.
            self._process.stdin.write(message)


def supervise_worker() -> None:
    with open(0, "rb", buffering=0) as pipe:
        database_url, worker_fields, pid, max_stall_seconds, may_kill = json.loads(pipe.readline())
        heartbeat_at, silent_polls = time.monotonic(), 0
        select.select([pipe], [], [], _OVERDUE_SECONDS / 2)
        import psutil

        from handrail.core.errors import HandrailError
        from handrail.store import workers
        from handrail.store.sql.database import Database

        database, worker = Database(database_url), workers.WorkerRow(*worker_fields)

        def send_heartbeat(*, exited: bool) -> None:
            with contextlib.suppress(HandrailError):
                database.write_now(
                    lambda db: workers.save_heartbeat(db, worker, database.clock.get_real_time(), exited=exited)
                )

        def is_worker_frozen() -> bool:
            try:
                return psutil.Process(pid).status() == psutil.STATUS_STOPPED
            except psutil.Error:
                return True

        while os.getppid() == pid:
            if select.select([pipe], [], [], _POLL_SECONDS)[0]:
                if not (messages := pipe.read(4096)):
                    time.sleep(0.02)  # The pipe closes shortly before the parent's pid changes.
                    continue
                heartbeat_at, silent_polls = time.monotonic() if HEARTBEAT_MESSAGE in messages else heartbeat_at, 0
            elif not is_worker_frozen():
                silent_polls += 1
                if may_kill and silent_polls * _POLL_SECONDS > max_stall_seconds:
                    print(f"Worker {worker.id} is permanently blocked, so its supervisor kills it.", file=sys.stderr)
                    os.kill(pid, signal.SIGKILL)
                elif _OVERDUE_SECONDS < time.monotonic() - heartbeat_at < max_stall_seconds + _EVICTION_SECONDS:
                    send_heartbeat(exited=False)
    # Connecting would recreate a SQLite file that has been deleted.
    if database.url.get_backend_name() != "sqlite" or Path(database.url.database or "").exists():
        send_heartbeat(exited=True)

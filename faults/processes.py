"""Handrail's command line in processes that are replaced when they die."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

# Forked from a process that has done the imports, which would otherwise be most of a campaign's cost.
FORK_CONTEXT = multiprocessing.get_context("forkserver")
FORK_CONTEXT.set_forkserver_preload(["faults.preload"])

Injection = tuple[Callable[..., None], Any]  # A function of `injection`, and its argument.


def _run_command(
    arguments: Sequence[str],
    environment: Mapping[str, str],
    startup_injections: Sequence[Injection],
    receiver: Connection,
) -> None:
    from handrail.cli.main import main

    def apply_injections() -> None:
        with contextlib.suppress(EOFError):
            while True:
                function, argument = receiver.recv()
                function(argument)
        os.kill(os.getpid(), signal.SIGKILL)  # The campaign has exited.

    os.environ.update(environment)
    log = os.open(Path(environment["FAULTS_DIRECTORY"]) / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    for function, argument in startup_injections:
        function(argument)
    threading.Thread(target=apply_injections, daemon=True).start()
    sys.argv = ["handrail", *arguments]
    main()


class Service:
    """One restartable process of the deployment. A fault holds `fault_lock` while it acts on the process."""

    def __init__(
        self, arguments: Sequence[str], environment: Mapping[str, str], injections: Sequence[Injection] = ()
    ) -> None:
        self._arguments, self._environment = arguments, environment
        self.startup_injections = list(injections)
        self.fault_lock = threading.Lock()
        self._restart_lock = threading.Lock()
        self._start_process()

    @property
    def pid(self) -> int:
        return self._process.pid or 0

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def restart_if_dead(self) -> None:
        with self._restart_lock:
            if not self.is_alive:
                self._injection_pipe.close()
                self._start_process()

    def inject(self, function: Callable[..., None], argument: object) -> None:
        with contextlib.suppress(OSError):
            self._injection_pipe.send((function, argument))

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.is_alive:
                os.kill(self.pid, number)

    def list_processes(self) -> list[psutil.Process]:
        """Return the worker's supervisor, if any, followed by the process itself."""
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            return [*process.children(), process] if self.is_alive else []
        return []

    def kill_with_machine(self) -> None:
        """Kill the supervisor too, so that nothing reports the exit."""
        self.send_signal(signal.SIGSTOP)
        for process in self.list_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def wait_for_exit(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.is_alive and time.monotonic() < deadline:
            time.sleep(0.02)
        return not self.is_alive

    def _start_process(self) -> None:
        receiver, self._injection_pipe = FORK_CONTEXT.Pipe(duplex=False)
        process = FORK_CONTEXT.Process(
            target=_run_command, args=(self._arguments, self._environment, self.startup_injections, receiver)
        )
        process.start()
        receiver.close()
        self._process = process

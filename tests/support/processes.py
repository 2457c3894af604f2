"""Commands that stay running, as a user would start them."""

import contextlib
import os
import signal
import subprocess
import sys

import httpx

from tests.support.waiting import wait_until


class Processes(contextlib.ExitStack):
    def __init__(self, directory, log, **environment):
        super().__init__()
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        self._options = {"cwd": directory, "text": True}
        self._environment, self._log = {**os.environ, "PATH": path, **environment}, log

    @property
    def log(self):
        return self._log.read_text()

    def run(self, *command, **environment):
        return subprocess.run(command, env=self._environment | environment, capture_output=True, **self._options)

    def start(self, *command, **environment):
        with self._log.open("a") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True, **self._options}
            process = subprocess.Popen(command, env=self._environment | environment, **options)
        self.callback(_stop_process, process)
        return process

    def await_url(self, url):
        def is_ready():
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(url, verify=False).is_success

        wait_until(is_ready, timeout=90, every=0.3)


def _stop_process(process):
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(20)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()

"""Real worker processes on a real database, and a client that has none of their code."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from handrail import Client
from handrail.store import runs, workers
from tests.support.ledger import Ledger
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


class Deployment:
    def __init__(self, module, directory, database_url=None, broker_url="", **environment):
        self.module, self.directory, self.broker_url = module, directory, broker_url
        self.database_url = database_url or f"sqlite:///{directory}/handrail.db"
        self.ledger = Ledger(directory)
        self.client = Client(self.database_url, broker_url)
        self.ledger.attach_clock(self.client)
        self.environment = {
            "HANDRAIL_APP": f"{module}:app",
            "HANDRAIL_DATABASE_URL": self.database_url,
            "HANDRAIL_BROKER_URL": broker_url,
            "TEST_DIRECTORY": str(directory),
            **environment,
        }
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        self.client.close()

    def launch_module(self, *arguments, **environment):
        with open(self.directory / "log", "ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                cwd=ROOT,
                env={**os.environ, **self.environment, **environment},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def scale_to(self, count, *options, **environment):
        for _ in range(count - len(self.list_running_processes())):
            self.launch_module("handrail", "worker", *options, **environment)
        for process in self.list_running_processes():
            self.await_worker(process)

    def await_worker(self, process, count=1):
        def is_ready():
            assert process.poll() is None, self.log
            pids = {process.pid, *(child.pid for child in psutil.Process(process.pid).children(recursive=True))}
            return len(pids & self.live_pids()) >= count

        wait_until(is_ready, timeout=60, every=0.1)

    def live_pids(self):
        self.client.runs(limit=1)
        alive = self.client._executor.database.read_now(lambda db: workers.list_live_workers(db, time.time()))
        return {int(worker.id.split(":")[-2]) for worker in alive}

    def list_running_processes(self):
        return [process for process in self.processes if process.poll() is None]

    def get_process(self, pid):
        [process] = [process for process in self.list_running_processes() if process.pid == pid]
        return process

    def kill_worker(self, pid):
        process = self.get_process(pid)
        os.killpg(pid, signal.SIGKILL)
        process.wait()

    def freeze_process(self, process):
        """Send SIGSTOP between transactions, since a process frozen inside one would keep the SQLite file locked."""
        stopped = psutil.Process(process.pid)

        def stop_process(_):
            process.send_signal(signal.SIGSTOP)
            wait_until(lambda: stopped.status() == psutil.STATUS_STOPPED)

        self.client._executor.database.write_now(stop_process)

    def kill_with_machine(self, pid):
        """Kill the worker's supervisor too, so that nothing reports the exit."""
        supervisors = psutil.Process(pid).children()
        self.get_process(pid).send_signal(signal.SIGSTOP)
        for supervisor in supervisors:
            supervisor.kill()
        self.kill_worker(pid)

    def stop_all(self):
        running = self.list_running_processes()
        for process in running:
            process.terminate()
        assert [process.wait(60) for process in running] == [0] * len(running), self.log

    def start_run(self, workflow, /, *args, options=None, **kwargs):
        return self.client.get_workflow(workflow).options(**options or {}).start(*args, **kwargs)

    def run_cli(self, *arguments):
        command = [sys.executable, "-m", "handrail", *arguments]
        environment = {**os.environ, **self.environment, "HANDRAIL_APP": ""}
        return subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )

    def get_worker_id(self, run):
        return self.client._executor.database.read_now(lambda db: runs.get_run(db, run._pk)).worker_id

    def wait_until_suspended(self, run, state):
        wait_until(lambda: run.state == state and self.get_worker_id(run) is None and run.state == state)

    @property
    def log(self):
        return (self.directory / "log").read_text()

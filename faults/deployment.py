"""Everything that a campaign runs on: database, proxy, broker, ledger, workers, server and a client."""

import contextlib
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from faults import injection, ledger, proxy
from faults.processes import FORK_CONTEXT, Injection, Service
from handrail import Client
from scripts.servers import PgBouncer, Postgres, Redis, free_port


class Deployment:
    def __init__(
        self, directory: Path, database: str, *, workers: int = 3, removed_safeguard: str | None = None
    ) -> None:
        self.directory, self.is_cluster = directory, database != "sqlite"
        self._database, self._worker_count, self._removed_safeguard = database, workers, removed_safeguard
        self._stack = contextlib.ExitStack()
        self._closing = threading.Event()
        self.database_fault_lock, self.broker_fault_lock = threading.Lock(), threading.Lock()
        self.workers: list[Service] = []
        self.server: Service | None = None

    def __enter__(self) -> Self:
        with self._stack:
            self._start_services()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def services(self) -> list[Service]:
        return [*self.workers, *filter(None, [self.server])]

    def add_worker(self, *injections: Injection) -> Service:
        removal = [(injection.remove_safeguard, self._removed_safeguard)] if self._removed_safeguard else []
        self.workers.append(Service(["worker"], self.environment, [*removal, *injections]))
        return self.workers[-1]

    def add_server(self) -> None:
        """Start a server without the app, so that it executes no runs."""
        port = free_port()
        self.server_url, self.key = f"http://127.0.0.1:{port}", self.client.keys.create("customers", ["submit"])
        self.server = Service(["serve", "--port", str(port)], {**self.environment, "HANDRAIL_APP": ""})

    def _start_services(self) -> None:
        with socket.create_server(
            str(self.directory / "ledger.socket"), family=socket.AF_UNIX, backlog=1024
        ) as listener:
            self._fork_process(ledger.serve_ledger, self.directory, listener)
        database_url, broker_url = f"sqlite:///{self.directory}/handrail.db", ""
        if self.is_cluster:
            self.postgres, self.redis = self._stack.enter_context(Postgres()), self._stack.enter_context(Redis())
            port = self.postgres.port
            if self._database == "pgbouncer":
                self.postgres.execute("ALTER DATABASE postgres SET default_transaction_isolation = 'repeatable read'")
                port = self._stack.enter_context(PgBouncer(self.postgres)).port
            proxy_commands, self.proxy = FORK_CONTEXT.Pipe(duplex=False)
            with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
                self._fork_process(proxy.serve_proxy, listener, port, proxy_commands)
                database_url = f"postgresql://postgres@127.0.0.1:{listener.getsockname()[1]}/postgres"
            broker_url = self.redis.url
        self.environment = {
            "HANDRAIL_APP": "faults.app:app",
            "HANDRAIL_DATABASE_URL": database_url,
            "HANDRAIL_BROKER_URL": broker_url,
            "FAULTS_DIRECTORY": str(self.directory),
            "FAULTS_BUILD": "0",
        }
        self.client = Client(database_url, broker_url)
        self._stack.callback(self.client.close)
        self.client.runs(limit=1)
        self._stack.callback(self._kill_services)
        for _ in range(self._worker_count):
            self.add_worker()
        supervisor = threading.Thread(target=self._restart_dead_services, daemon=True)
        supervisor.start()
        self._stack.callback(supervisor.join)
        self._stack.callback(self._closing.set)

    def _fork_process(self, target: Callable[..., None], *arguments: object) -> None:
        process = FORK_CONTEXT.Process(target=target, args=arguments, daemon=True)
        process.start()
        self._stack.callback(process.join)
        self._stack.callback(process.kill)

    def _restart_dead_services(self) -> None:
        while not self._closing.wait(0.5):
            for service in self.services:
                if service.fault_lock.acquire(blocking=False):
                    service.restart_if_dead()
                    service.fault_lock.release()

    def _kill_services(self) -> None:
        for service in self.services:
            service.kill_with_machine()
            service.wait_for_exit(10)

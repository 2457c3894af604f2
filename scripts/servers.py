"""PostgreSQL, PgBouncer and Redis servers on free loopback ports, for tests, benchmarks and the local cluster."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import psycopg
import redis

INSTALL_ADVICE = "Install them with: sudo apt-get install postgresql redis-server (or: brew install postgresql redis)"


class NotInstalled(Exception):
    pass


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Server(ABC):
    stop_signal = signal.SIGKILL
    process_group: int | None = None

    def __init__(self, directory: Path | None = None) -> None:
        """Without `directory`, the data is kept in a temporary directory that is deleted on exit."""
        self.port, self._keeps_data = free_port(), directory is not None
        self.directory = directory or Path(tempfile.mkdtemp(prefix="handrail-server-"))
        self.directory.mkdir(mode=0o700, exist_ok=True)
        self._process: subprocess.Popen[bytes] | None = None
        self.account: dict[str, Any] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if not self._keeps_data:
            shutil.rmtree(self.directory, ignore_errors=True)

    @abstractmethod
    def start(self) -> None: ...

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def stop(self, signal_number: int | None = None) -> None:
        if self._process:
            self._process.send_signal(signal_number or self.stop_signal)
            self._process.wait()

    def _use_unprivileged_account(self) -> None:
        """PostgreSQL and PgBouncer refuse to run as root."""
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _launch_process(self, command: list[Any], probe: Callable[[], object]) -> None:
        log = self.directory / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                stdout=output,
                stderr=output,
                cwd=self.directory,
                process_group=self.process_group,
                **self.account,
            )
        deadline = time.monotonic() + 60
        while True:
            try:
                probe()
                return
            except psycopg.OperationalError, redis.RedisError, ConnectionError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}") from None
                time.sleep(0.02)


class Postgres(Server):
    """Uses the default durability: fsync and synchronous commits are on."""

    stop_signal = signal.SIGQUIT

    def __init__(self, directory: Path | None = None, password: str = "") -> None:
        debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
        initdb = debian_paths[-1] if debian_paths else shutil.which("initdb")
        if not initdb:
            raise NotInstalled(f"This needs PostgreSQL and Redis. {INSTALL_ADVICE}")
        super().__init__(directory)
        self.programs, self._login = Path(initdb).resolve().parent, f"postgres:{password}" if password else "postgres"
        self._use_unprivileged_account()
        if not (self.directory / "data").exists():
            options = ["--pgdata=data", "--username=postgres", "--encoding=UTF8", "--no-locale"]
            options += ["--auth=trust", "--no-sync"] if not password else ["--auth=scram-sha-256", "--pwfile=password"]
            (self.directory / "password").write_text(password)
            command = [self.programs / "initdb", *options]
            subprocess.run(command, cwd=self.directory, check=True, capture_output=True, **self.account)
            (self.directory / "password").unlink()

    def start(self) -> None:
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "300"]
        self._launch_process([self.programs / "postgres", *options], lambda: self.execute("SELECT 1"))

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{self._login}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql: str) -> None:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql.encode())

    def new_database(self, template_url: str = "/template1") -> str:
        """Copy the database at `template_url`, and return the URL of the copy."""
        name = f"db_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template_url.rpartition('/')[2]}")
        return self.url(name)


class PgBouncer(Server):
    """Uses transaction mode, with a small pool of server connections that it assigns round-robin."""

    def __init__(self, postgres: Postgres) -> None:
        self._program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if not self._program:
            raise NotInstalled("This needs PgBouncer: sudo apt-get install pgbouncer (or: brew install pgbouncer)")
        super().__init__()
        self._use_unprivileged_account()
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 6\nmax_client_conn = 300\nserver_round_robin = 1\n"
            "server_login_retry = 1\n"
        )

    def start(self) -> None:
        url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._launch_process([self._program, "pgbouncer.ini"], lambda: psycopg.connect(url).close())


class Redis(Server):
    def __init__(self, password: str = "") -> None:
        if not shutil.which("redis-server"):
            raise NotInstalled(f"This needs PostgreSQL and Redis. {INSTALL_ADVICE}")
        super().__init__()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        (self.directory / "redis.conf").write_text(f'requirepass "{password}"\n')

    def start(self) -> None:
        command = ["redis-server", "redis.conf", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._launch_process(command, redis.Redis.from_url(self.url).ping)

    def restart(self, *, keep_data: bool, outage: float = 0) -> None:
        (self.directory / "dump.rdb").unlink(missing_ok=True)
        if keep_data:
            with redis.Redis.from_url(self.url) as connection:
                connection.save()
        self.stop()
        time.sleep(outage)
        self.start()

"""Connections and transactions. A transaction is one synchronous function, which runs entirely on one thread."""

import asyncio
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from handrail.core.clock import Clock
from handrail.core.errors import DatabaseUnavailable, HandrailError
from handrail.core.forking import ForkBarrier, register_fork_reset
from handrail.core.text import to_single_line
from handrail.core.threads import DaemonThreads
from handrail.store.sql.dialects import DIALECTS
from handrail.store.sql.driver import open_sqlite_connections, restore_inherited_locks, send
from handrail.store.sql.statements import Connection
from handrail.store.sql.urls import describe_url, parse_url

READER_COUNT = 4
IDLE_CONNECTION_SECONDS = 60.0
RETRY_DELAYS = (0.0, 0.05, 0.25)
LOCK_TIMEOUT_SECONDS = 120.0
FORK_TIMEOUT_SECONDS = 30.0

_open_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_inherited_sqlite_connections: list[object] = []  # empty unless a fork could not wait for their transactions
_NO_BARRIER = contextlib.nullcontext()


class Database:
    """If a connection drops, `work` is called again, even after its commit, so it must be idempotent."""

    _engine: sa.Engine | None
    _prepare_lock: threading.RLock
    _engine_lock: threading.RLock
    _peak_reset_at: float
    _peak_in_use: int

    def __init__(self, url: str, prepare: Callable[[Database], None] | None = None) -> None:
        self.url = parse_url(url)
        self.dialect = DIALECTS[self.url.get_backend_name()]
        self.clock = Clock()
        self._prepare = prepare
        self._reset_state()
        _open_databases.add(self)
        register_fork_reset(self)

    def __str__(self) -> str:
        return describe_url(self.url)

    async def read[T](self, work: Callable[[Connection], T]) -> T:
        return await self._readers.submit_job(partial(self.run_when_ready, partial(self.read_now, work)))

    async def write[T](self, work: Callable[[Connection], T]) -> T:
        return await self.run_on_writer(partial(self.write_now, work))

    def run_on_writer[T](self, job: Callable[[], T]) -> asyncio.Future[T]:
        """Run `job` on a writer thread. Once it has begun, it runs to completion even if the caller is cancelled."""
        return self._writers.submit_job(partial(self.run_when_ready, job))

    def run_when_ready[T](self, job: Callable[[], T]) -> T:
        """Run `job`, after creating or checking the schema on first use."""
        if self._prepare is not None:
            with self._prepare_lock:
                if (prepare := self._prepare) is not None:
                    prepare(self)
                    self._prepare = None
        return job()

    def read_now[T](self, work: Callable[[Connection], T]) -> T:
        delays, started_at = iter(RETRY_DELAYS), time.monotonic()
        while True:
            try:
                with self._delay_forks(), self._connect() as db:
                    return _run_or_invalidate(db, work)
            except DBAPIError as error:
                if self.dialect.is_lock_timeout(error) and time.monotonic() - started_at < LOCK_TIMEOUT_SECONDS:
                    time.sleep(0.001)  # SQLite reports some conflicts without waiting
                    continue
                if not self.dialect.is_outage(error):
                    raise
                if error.connection_invalidated or getattr(error.orig, "sqlstate", None):
                    self.close()  # the other pooled connections use the same server
                if (delay := next(delays, None)) is None:
                    cause = to_single_line(str(error.orig).partition("\n")[0], 300)
                    raise DatabaseUnavailable(f"Cannot use the database at {self}: {cause}") from None
                time.sleep(delay)

    def write_now[T](self, work: Callable[[Connection], T], *, is_one_statement: bool = False) -> T:
        def run_transaction(db: Connection) -> T:
            if is_one_statement and self.dialect.may_skip_begin(db, self.clock):
                return work(db)
            self.dialect.begin(db, self.clock)
            try:
                result = work(db)
                send(db, "COMMIT")
            except BaseException:
                _roll_back(db)
                raise
            return result

        return self.read_now(run_transaction)

    def close(self) -> None:
        """Close idle connections. The next use opens new ones."""
        if self._engine:
            with self._delay_forks():
                self._engine.dispose()

    def reset_after_fork(self) -> None:
        self._reset_state()
        if self.dialect.is_embedded:
            restore_inherited_locks(self.url.database or "")

    def _delay_forks(self) -> contextlib.AbstractContextManager[object]:
        return _sqlite_barrier.get_lock() if self.dialect.is_embedded else _NO_BARRIER

    def _connect(self) -> Connection:
        if self.dialect.is_embedded and _inherited_sqlite_connections:
            raise DatabaseUnavailable(
                f"Cannot use the database at {self}: this process was forked during a SQLite transaction, so it could "
                'corrupt the file. Start it with multiprocessing\'s "spawn" or "forkserver" method instead.'
            )
        with self._engine_lock:
            self._engine = self._engine or self.dialect.create_engine(self.url)
            self._shrink_pool(self._engine.pool)
        return self._engine.connect()

    def _shrink_pool(self, pool: Any) -> None:
        """Close the pool if it has more connections than recent use needed, since SQLAlchemy never shrinks it."""
        self._peak_in_use = max(self._peak_in_use, pool.checkedout() + 1)
        if (now := time.monotonic()) > self._peak_reset_at + IDLE_CONNECTION_SECONDS:
            if pool.checkedin() + pool.checkedout() > self._peak_in_use:
                self.close()
            self._peak_reset_at, self._peak_in_use = now, 0

    def _reset_state(self) -> None:
        self._engine = None
        self._peak_reset_at, self._peak_in_use = time.monotonic(), 0
        self._prepare_lock, self._engine_lock = threading.RLock(), threading.RLock()
        self._readers = DaemonThreads("handrail-read", READER_COUNT, self)
        self._writers = DaemonThreads("handrail-write", self.dialect.writer_count, self)


def _run_or_invalidate[T](db: Connection, work: Callable[[Connection], T]) -> T:
    """Discard the connection if a signal handler raises: left in a transaction, it would never commit again."""
    try:
        return work(db)
    except BaseException as error:
        if not isinstance(error, DBAPIError | HandrailError):
            db.invalidate()
        raise


def _roll_back(db: Connection) -> None:
    try:
        send(db, "ROLLBACK")
    except sa.exc.SQLAlchemyError:
        db.invalidate()


def _close_sqlite_connections() -> None:
    for database in list(_open_databases):
        if database.dialect.is_embedded:
            database.close()
    for connection in list(open_sqlite_connections):  # those that were in use when their pool was disposed
        connection.close()


def _close_idle_server_connections() -> None:
    """Close them before a fork, since a child that outlived its parent would keep their sockets open."""
    for database in list(_open_databases):
        if not database.dialect.is_embedded:
            database.close()


# SQLite tracks a file's locks per process, in memory. A child that inherits an open connection believes that it holds
# its parent's locks, and so hangs or corrupts the file, even through new connections.
_sqlite_barrier = ForkBarrier(FORK_TIMEOUT_SECONDS, on_idle=_close_sqlite_connections)
os.register_at_fork(
    before=_close_idle_server_connections,
    after_in_child=lambda: _inherited_sqlite_connections.extend(open_sqlite_connections),
)

"""Direct access to the DB-API connections that Handrail opens, without SQLAlchemy's overhead."""

import contextlib
import fcntl
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

DRIVER_KEY = "handrail_driver"  # the key of the DatabaseDriver in a pooled connection's `info`
# The length and offset of the read locks that each connection to a database in WAL mode holds until it closes.
_SHARED_LOCK, _WAL_INDEX_LOCK = (510, 0x40000002), (1, 128)


class DatabaseDriver(ABC):
    paramstyle: str  # the database's native style, so that the driver need not rewrite statements
    keeps_plans = False
    plans_discarded_at = 0.0  # monotonic time at which the cached plans were last discarded

    @abstractmethod
    def execute(self, sql: str, parameters: list[Any] | None) -> Sequence[Sequence[Any]]: ...


open_sqlite_connections: weakref.WeakSet[SQLiteDriver] = weakref.WeakSet()


class SQLiteDriver(DatabaseDriver):
    paramstyle = "qmark"

    def __init__(self, connection: Any) -> None:
        self._cursor = connection.cursor()
        open_sqlite_connections.add(self)
        # On macOS, a plain fsync does not flush the drive's cache.
        for setting in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON"):
            self.execute(f"PRAGMA {setting}", None)

    def execute(self, sql: str, parameters: list[Any] | None) -> Sequence[Sequence[Any]]:
        rows: list[Any] = self._cursor.execute(sql, parameters or ()).fetchall()
        return rows

    def close(self) -> None:
        open_sqlite_connections.discard(self)
        self._cursor.connection.close()


class PostgresDriver(DatabaseDriver):
    """Behind a pooler the server session is shared, so nothing is prepared and each transaction applies SETTINGS."""

    # The timeouts release a frozen client's locks, whether the server is waiting to receive or to send.
    # Commits must be synchronous: if a crash lost the record that a write had begun, the write could run twice.
    SETTINGS = (
        "set_config('idle_in_transaction_session_timeout', '5s', {local}), "
        "set_config('tcp_user_timeout', '5s', {local}), "
        "set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), {local})"
    )
    # A cached sequential scan gets slower as its table grows. Disabling such scans inflates the cost estimates of the
    # unavoidable ones enough to trigger JIT compilation, so that is disabled too.
    _SESSION_SETTINGS = "SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET jit = off;"
    paramstyle = "numeric_dollar"

    def __init__(self, connection: Any) -> None:
        from psycopg import RawCursor

        self._cursor: Any = RawCursor(connection)
        connection.autocommit = True
        # A pooler reports a made-up process id to its clients.
        self.keeps_plans = self.execute("SELECT pg_backend_pid()", None)[0][0] == connection.info.backend_pid
        if self.keeps_plans:
            self.execute(f"{self._SESSION_SETTINGS} SELECT {self.SETTINGS.format(local='false')}", None)
            connection.prepare_threshold = 2**31  # prepare only statements that ask for it

    def execute(self, sql: str, parameters: list[Any] | None) -> Sequence[Sequence[Any]]:
        cursor = self._cursor.execute(sql, parameters, prepare=parameters is not None)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.pgresult.nfields else []


def execute_scan(db: sa.Connection, query: sa.Executable) -> Sequence[Sequence[Any]]:
    """Execute `query` with sequential scans enabled, because it may read a whole table."""
    if not db.connection.info[DRIVER_KEY].keeps_plans:
        return db.execute(query).all()
    send(db, "SET enable_seqscan = on")
    try:
        return db.execute(query).all()
    finally:
        if not db.invalidated:
            send(db, "SET enable_seqscan = off")


def send(db: sa.Connection, sql: str, parameters: list[Any] | None = None) -> Sequence[Sequence[Any]]:
    """Execute `sql` on the driver, and raise the errors that SQLAlchemy would."""
    driver: DatabaseDriver = db.connection.info[DRIVER_KEY]
    try:
        return driver.execute(sql, parameters)
    except db.dialect.loaded_dbapi.Error as error:
        if is_disconnected := db.dialect.is_disconnect(error, db.connection, None):
            db.invalidate()
        base = db.dialect.loaded_dbapi.Error
        raise DBAPIError.instance(sql, None, error, base, connection_invalidated=is_disconnected) from None


def restore_inherited_locks(database_path: str) -> None:
    """Give a forked child the file locks of the SQLite connections that it inherited from the user's own code.

    A child inherits SQLite's record of its parent's locks, but not the locks. Its new connections trust that record and
    lock nothing, so the parent would delete the write-ahead log, with the child's commits, when it disconnects.
    """
    wal_index_path = f"{os.path.realpath(database_path)}-shm"
    with contextlib.suppress(OSError):  # no connection is open, so there is no WAL index
        if wal_index_descriptors := _find_descriptors(wal_index_path):
            fcntl.lockf(wal_index_descriptors[0], fcntl.LOCK_SH | fcntl.LOCK_NB, *_WAL_INDEX_LOCK)
            for descriptor in _find_descriptors(database_path):
                fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, *_SHARED_LOCK)


def _find_descriptors(path: str) -> list[int]:
    """Find open descriptors. `path` cannot be reopened, since closing any descriptor releases the process's locks."""
    file_status, descriptors = os.stat(path), []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # the listing's own descriptor is closed by now
            if os.path.samestat(os.fstat(descriptor), file_status):
                descriptors.append(descriptor)
    return descriptors

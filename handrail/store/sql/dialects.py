"""Everything that differs between SQLite and PostgreSQL."""

import contextlib
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from handrail.core.clock import Clock, get_monotonic_time
from handrail.store.sql.driver import DRIVER_KEY, DatabaseDriver, PostgresDriver, SQLiteDriver, send

Columns = Iterable[sa.ColumnClause[Any]]
Expression = sa.ColumnElement[Any]
# Takes the expression for a run's pk, and returns the condition under which that run's rows are written.
WriteGuard = Callable[[Expression], sa.ColumnElement[bool]]


class Dialect(ABC):
    writer_count: int  # the number of threads that may write concurrently
    chains_writes = False  # one statement can write to several tables
    is_embedded = False  # its locks and caches are in this process's memory, which a fork copies

    @abstractmethod
    def create_engine(self, url: sa.URL) -> sa.Engine: ...

    @abstractmethod
    def begin(self, db: sa.Connection, clock: Clock) -> None: ...

    def may_skip_begin(self, db: sa.Connection, clock: Clock) -> bool:
        """Return whether a single statement is as safe in autocommit mode as after `begin`."""
        return False

    def lock_schema(self, db: sa.Connection) -> None:  # noqa: B027 - SQLite's `begin` has locked the whole file
        """Block other migrations until the transaction ends."""

    @abstractmethod
    def is_same_database(self, db: sa.Connection, url: sa.URL, write: Callable[..., object]) -> bool:
        """Return whether the external connection `db` is connected to `url`, on which `write` runs a transaction."""

    def blocks_other_writers(self, db: sa.Connection) -> bool:
        """Return whether the open transaction of the external connection `db` would block Handrail's own writes."""
        return False

    def prevent_run_pk_reuse(self, db: sa.Connection) -> None:  # noqa: B027 - PostgreSQL never rolls a sequence back
        """Keep later runs from reusing the next run pk, which a handle still refers to if its insert is rolled back."""

    @abstractmethod
    def is_outage(self, error: DBAPIError) -> bool:
        """Return whether the same transaction may succeed later."""

    def is_lock_timeout(self, error: DBAPIError) -> bool:
        """Return whether the transaction failed only because another connection held a lock."""
        return False

    @abstractmethod
    def build_insert(self, table: sa.Table) -> Any:
        """Build an INSERT that supports ON CONFLICT."""

    @abstractmethod
    def unpack_rows(self, columns: Columns, parameter: str = "rows") -> dict[str, Expression]:
        """Read `columns` from `parameter`, a JSON array of rows, so that one statement handles any number of rows."""

    @abstractmethod
    def is_in_array(self, column: Expression, parameter: str) -> sa.ColumnElement[bool]:
        """Test whether `column` is in `parameter`, a JSON array."""

    def insert_rows(self, table: sa.Table, names: Sequence[str], parameter: str = "rows", guard: Any = None) -> Any:
        """Insert the rows in `parameter`. `guard` is a WriteGuard that receives each row's first value."""
        values = list(self.unpack_rows((table.c[name] for name in names), parameter).values())
        # Without a WHERE clause, SQLite parses ON CONFLICT as part of a join.
        rows = sa.select(*values).where(guard(values[0]) if guard else sa.true())
        return self.build_insert(table).from_select(names, rows)

    def upsert_rows(self, table: sa.Table, names: Sequence[str], parameter: str = "rows", guard: Any = None) -> Any:
        insert = self.insert_rows(table, names, parameter, guard)
        changes = {name: insert.excluded[name] for name in names if name not in table.primary_key.columns}
        return insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)

    def update_rows(self, table: sa.Table, names: Sequence[str]) -> Any:
        """Update by pk from the parameters "rows" and "pks". `names` must include "pk"."""
        values = self.unpack_rows(table.c[name] for name in names)
        return sa.update(table).where(self.join_on_pk(table.c.pk, values.pop("pk"))).values(values)

    def join_on_pk(self, pk: Expression, unpacked: Expression) -> sa.ColumnElement[bool]:
        """Build `pk == unpacked` so that neither side is scanned. The parameter "pks" must list the same values."""
        return pk == unpacked

    def is_in_query(self, value: Expression, query: sa.Select[Any]) -> sa.ColumnElement[bool]:
        """Test whether `value` is in the result of `query`, which is executed once and to completion."""
        return value.in_(query)

    @abstractmethod
    def match_before_cursor(self, column: Expression, value: Any, pk: Expression, bound: Any) -> sa.ColumnElement[bool]:
        """Build `column = value AND pk < bound` so that a query ordered by (column, pk) uses the index on them."""

    def find_unsafe_setting(self, db: sa.Connection) -> str | None:
        """Return the name of a disabled server setting that durability needs and a connection cannot enable."""
        return None

    def mark_likely(self, condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        """Hint to a planner without statistics that many rows satisfy `condition`."""
        return condition


def _create_engine(url: sa.URL, driver_type: Callable[[Any], DatabaseDriver], **connect_args: Any) -> sa.Engine:
    # Autocommit with an explicit BEGIN lets a single statement take one round trip.
    engine = sa.create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        hide_parameters=True,
        pool_size=16,
        pool_use_lifo=True,
        connect_args=connect_args,
    )
    sa.event.listen(engine, "connect", lambda dbapi, pooled: pooled.info.update({DRIVER_KEY: driver_type(dbapi)}))
    return engine


class SQLite(Dialect):
    writer_count, is_embedded = 1, True

    def create_engine(self, url: sa.URL) -> sa.Engine:
        # The file holds payloads and the secret that signs approvals. SQLite gives its other files the same mode.
        with contextlib.suppress(OSError):
            Path(url.database or "").touch(0o600, exist_ok=False)
        # A fork waits for every open transaction, so the busy timeout is short and Database retries instead.
        return _create_engine(url, SQLiteDriver, timeout=0.25)

    def is_lock_timeout(self, error: DBAPIError) -> bool:
        return getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY")

    def begin(self, db: sa.Connection, clock: Clock) -> None:
        send(db, "BEGIN IMMEDIATE")

    def is_same_database(self, db: sa.Connection, url: sa.URL, write: Callable[..., object]) -> bool:
        external_path = db.exec_driver_sql("SELECT file FROM pragma_database_list WHERE name = 'main'").scalar_one()
        return bool(external_path) and Path(external_path).resolve() == Path(url.database or "").resolve()

    def blocks_other_writers(self, db: sa.Connection) -> bool:
        return bool(getattr(db.connection.driver_connection, "in_transaction", True))

    def prevent_run_pk_reuse(self, db: sa.Connection) -> None:
        # A rollback also restores the sequence. After a random jump, a later run is very unlikely to get the same pk.
        jump = secrets.randbelow(2**26) + 2**20
        db.exec_driver_sql(
            "INSERT INTO sqlite_sequence SELECT 'handrail_runs', 0 "
            "WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'handrail_runs')"
        )
        db.exec_driver_sql(f"UPDATE sqlite_sequence SET seq = seq + {jump} WHERE name = 'handrail_runs'")

    def is_outage(self, error: DBAPIError) -> bool:
        causes = ("BUSY", "LOCKED", "FULL", "IOERR", "CANTOPEN", "READONLY", "NOTADB", "PROTOCOL")
        return getattr(error.orig, "sqlite_errorname", "").removeprefix("SQLITE_").startswith(causes)

    def build_insert(self, table: sa.Table) -> Any:
        from sqlalchemy.dialects.sqlite import insert

        return insert(table)

    def unpack_rows(self, columns: Columns, parameter: str = "rows") -> dict[str, Expression]:
        row = sa.func.json_each(sa.bindparam(parameter)).table_valued("value").c.value
        return {c.name: sa.func.json_extract(row, sa.literal_column(f"'$[{i}]'")) for i, c in enumerate(columns)}

    def is_in_array(self, column: Expression, parameter: str) -> sa.ColumnElement[bool]:
        return column.in_(sa.select(sa.func.json_each(sa.bindparam(parameter)).table_valued("value")))

    def match_before_cursor(self, column: Expression, value: Any, pk: Expression, bound: Any) -> sa.ColumnElement[bool]:
        return sa.and_(column == value, pk < bound)

    def mark_likely(self, condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        return sa.func.likely(condition)


class PostgreSQL(Dialect):
    writer_count, chains_writes = 6, True
    _BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT extract(epoch FROM clock_timestamp())::float8"
    _BEGIN_POOLED = f"{_BEGIN}, {PostgresDriver.SETTINGS.format(local='true')}"

    def create_engine(self, url: sa.URL) -> sa.Engine:
        timeouts = {"connect_timeout": 5, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 15_000}
        defaults = {name: value for name, value in timeouts.items() if name not in url.query}
        return _create_engine(url, PostgresDriver, prepare_threshold=None, client_encoding="utf8", **defaults)

    def begin(self, db: sa.Connection, clock: Clock) -> None:
        before = get_monotonic_time()
        [[now, *_]] = send(db, self._BEGIN if db.connection.info[DRIVER_KEY].keeps_plans else self._BEGIN_POOLED)
        clock.record_database_time(now, before, get_monotonic_time())

    def may_skip_begin(self, db: sa.Connection, clock: Clock) -> bool:
        return clock.is_fresh and db.connection.info[DRIVER_KEY].keeps_plans

    def lock_schema(self, db: sa.Connection) -> None:
        db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        db.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('handrail_schema'))")

    def is_same_database(self, db: sa.Connection, url: sa.URL, write: Callable[..., object]) -> bool:
        def read_identity(db: sa.Connection) -> object:
            columns = "current_database(), current_schema(), extract(epoch FROM pg_postmaster_start_time())::text"
            return tuple(db.exec_driver_sql(f"SELECT {columns}").one())

        # A write transaction also synchronizes the clock, which the caller's transaction is about to read.
        return read_identity(db) == write(read_identity)

    def is_outage(self, error: DBAPIError) -> bool:
        if error.connection_invalidated:  # regardless of the SQLSTATE
            return True
        sqlstate = getattr(error.orig, "sqlstate", None) or ""
        if sqlstate.startswith("54"):  # program limit exceeded: a retry would fail again
            return False
        if sqlstate == "XX000":  # internal error, which is also reported when a file reaches a quota or size limit
            return cast(Any, error.orig).diag.source_file in ("md.c", "fd.c", "slru.c", "buffile.c")
        is_read_only = sqlstate == "25006"  # a primary that was demoted
        return is_read_only or isinstance(error, OperationalError | InterfaceError)

    def build_insert(self, table: sa.Table) -> Any:
        from sqlalchemy.dialects.postgresql import insert

        return insert(table)

    def unpack_rows(self, columns: Columns, parameter: str = "rows") -> dict[str, Expression]:
        row = sa.func.jsonb_array_elements(self._bind_json(parameter)).table_valued("value").c.value
        return {c.name: sa.cast(row.op("->>")(sa.literal_column(str(i))), c.type) for i, c in enumerate(columns)}

    def is_in_array(self, column: Expression, parameter: str) -> sa.ColumnElement[bool]:
        item = sa.func.jsonb_array_elements_text(self._bind_json(parameter)).table_valued("value").c.value
        return self.is_in_query(column, sa.select(sa.cast(item, column.type)))

    def join_on_pk(self, pk: Expression, unpacked: Expression) -> sa.ColumnElement[bool]:
        # Without the redundant second condition, the planner scans a table that it estimates to be small.
        return (pk == unpacked) & self.is_in_array(pk, "pks")

    def is_in_query(self, value: Expression, query: sa.Select[Any]) -> sa.ColumnElement[bool]:
        return value == sa.any_(sa.func.array(query.scalar_subquery()))

    def match_before_cursor(self, column: Expression, value: Any, pk: Expression, bound: Any) -> sa.ColumnElement[bool]:
        # With an equality, the planner assumes evenly spread matches and may scan the primary key instead.
        return sa.and_(column >= value, sa.tuple_(column, pk) < sa.tuple_(value, bound))

    def find_unsafe_setting(self, db: sa.Connection) -> str | None:
        return "fsync" if db.exec_driver_sql("SHOW fsync").scalar() == "off" else None

    def _bind_json(self, parameter: str) -> Expression:
        from sqlalchemy.dialects.postgresql import JSONB

        return sa.cast(sa.bindparam(parameter, type_=sa.Text), JSONB)


DIALECTS: dict[str, Dialect] = {"sqlite": SQLite(), "postgresql": PostgreSQL()}

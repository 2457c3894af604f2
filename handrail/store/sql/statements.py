"""Wrappers that build or compile a statement once per dialect, and the statements that a row type defines."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from handrail.store.sql.dialects import DIALECTS, Dialect
from handrail.store.sql.driver import DRIVER_KEY, DatabaseDriver, send

Connection = sa.Connection
Rows = Sequence[Sequence[Any]]
Query = sa.Select[*tuple[Any, ...]]

# A plan that was made for a small table may scan it once it is large, so a slow execution discards the cached plans.
SLOW_STATEMENT_SECONDS, MIN_PLAN_LIFETIME_SECONDS = 0.005, 1.0


class Statement:
    """A statement that is built on first use and executed by SQLAlchemy. List parameters are sent as JSON."""

    def __init__(self, build: Callable[[Dialect], sa.Executable]) -> None:
        self._build = cache(build)

    def __call__(self, db: Connection, **parameters: object) -> sa.CursorResult[*tuple[Any, ...]]:
        return db.execute(self._build(DIALECTS[db.dialect.name]), _encode_lists(parameters))


def _encode_lists(parameters: dict[str, object]) -> dict[str, object]:
    return {key: to_json(value).decode() if type(value) is list else value for key, value in parameters.items()}


def get_column_names(row_type: Any) -> list[str]:
    """Return the column names of a row type, which is a NamedTuple or a dataclass."""
    if dataclasses.is_dataclass(row_type):
        return [field.name for field in dataclasses.fields(row_type) if field.init]
    return list(row_type._fields)


def select_row(table: sa.Table, row_type: Any) -> Query:
    return sa.select(*(table.c[name] for name in get_column_names(row_type)))


def insert_into(db: Connection, table: sa.Table) -> Any:
    return DIALECTS[db.dialect.name].build_insert(table)


class _CompiledStatement:
    def __init__(self, statement: Any, dialect: sa.Dialect) -> None:
        compiled = statement.compile(dialect=dialect)
        self.constants = {name: bind.effective_value for bind, name in compiled.bind_names.items() if not bind.required}
        self.sql: str = compiled.string
        self.parameter_names: list[str] = compiled.positiontup
        columns = getattr(statement, "exported_columns", ())
        # SQLite returns booleans as 0 or 1.
        self.boolean_indexes = [index for index, column in enumerate(columns) if isinstance(column.type, sa.Boolean)]
        if dialect.supports_native_boolean:
            self.boolean_indexes = []


class Prepared:
    """A statement for the hot path, which is compiled once, planned once and sent directly to the driver.

    Planning and SQLAlchemy's overhead would otherwise take five times as long as the execution. Use it only if the best
    plan does not depend on the parameters.
    """

    def __init__(self, build: Callable[[Dialect], sa.Executable]) -> None:
        self._build, self._portable = build, Statement(build)
        self._compiled: dict[str, _CompiledStatement] = {}

    def __call__(self, db: Connection, **parameters: object) -> Rows:
        driver: DatabaseDriver | None = db.connection.info.get(DRIVER_KEY)
        if driver is None:  # an external connection, which may use any driver
            result = self._portable(db, **parameters)
            return result.all() if result.returns_rows else []
        if (compiled := self._compiled.get(name := db.dialect.name)) is None:
            native = type(db.dialect)(paramstyle=driver.paramstyle, dbapi=db.dialect.dbapi)  # type: ignore[call-arg]
            compiled = self._compiled[name] = _CompiledStatement(self._build(DIALECTS[name]), native)
        started_at, values = time.monotonic(), compiled.constants | _encode_lists(parameters)
        rows = send(db, compiled.sql, [values[parameter] for parameter in compiled.parameter_names])
        is_slow = driver.keeps_plans and time.monotonic() - started_at > SLOW_STATEMENT_SECONDS
        if is_slow and started_at - driver.plans_discarded_at > MIN_PLAN_LIFETIME_SECONDS:
            driver.plans_discarded_at = started_at
            send(db, "DISCARD PLANS")
        for index in compiled.boolean_indexes:
            rows = [(*row[:index], None if row[index] is None else row[index] == 1, *row[index + 1 :]) for row in rows]
        return rows

    def fetch_column(self, db: Connection, **parameters: object) -> list[Any]:
        return [value for [value] in self(db, **parameters)]

    def fetch_value(self, db: Connection, **parameters: object) -> Any:
        return self(db, **parameters)[0][0]


@cache
def _prepare_update(table: sa.Table, row_type: Any) -> Prepared:
    values: dict[str, Any] = {name: sa.bindparam(f"new_{name}") for name in get_column_names(row_type)}
    update = sa.update(table).where(table.c.pk == values.pop("pk")).values(values)
    return Prepared(lambda _: update)


def update_row(db: Connection, table: sa.Table, row: Any) -> None:
    """Write every column of `row` to the row of `table` that has its pk."""
    _prepare_update(table, row.__class__)(db, **{f"new_{name}": getattr(row, name) for name in get_column_names(row)})

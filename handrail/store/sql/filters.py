"""WHERE conditions, and the bounded listing, count and deletion that several tables share."""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from handrail.store.sql.statements import Connection, Query

Condition = sa.ColumnElement[bool]


def equals_literal(column: sa.ColumnElement[Any], constant: str) -> Condition:
    """Compare with an SQL literal, because a bound parameter cannot match the predicate of a partial index."""
    return column == sa.literal_column(f"'{constant}'")


def is_in_literals(column: sa.Column[Any], constants: Iterable[str]) -> Condition:
    return column.in_([sa.literal_column(f"'{constant}'") for constant in sorted(constants)])


def starts_with(column: sa.Column[str], prefix: str) -> Condition:
    return sa.and_(column >= prefix, column < prefix + "\U0010ffff")


def match_filters(table: sa.Table, filters: Mapping[str, object]) -> list[Condition]:
    """Return an equality condition for each column name in `filters` whose value is not None."""
    return [table.c[name] == value for name, value in filters.items() if value is not None]


def select_newest(
    table: sa.Table, query: Query, limit: int | None, before: int | None, id_prefix: str | None, /, **filters: object
) -> Query:
    """Restrict `query` to one page of `table` in descending pk order. `before` is the last pk of the previous page."""
    if before is not None:
        query = query.where(table.c.pk < before)
    if id_prefix is not None:
        query = query.where(starts_with(table.c.id, id_prefix))
    return query.where(*match_filters(table, filters)).order_by(table.c.pk.desc()).limit(limit)


def count_up_to(db: Connection, query: sa.Select[Any], at_most: int) -> int:
    """Count at most `at_most` rows, because an exact count takes time proportional to the table's size."""
    return db.scalar(sa.select(sa.func.count()).select_from(query.limit(at_most).subquery())) or 0


def delete_up_to(db: Connection, key: sa.Column[Any], limit: int, *conditions: Any) -> int:
    """Delete at most `limit` matching rows from the table of `key`, skipping locked ones, and return the row count."""
    keys = sa.select(key).where(*conditions).limit(limit).with_for_update(skip_locked=True)
    return db.execute(sa.delete(key.table).where(key.in_(keys))).rowcount

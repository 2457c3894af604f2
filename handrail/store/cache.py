"""Statements on the cached results of read tools."""

from typing import Any

import sqlalchemy as sa

from handrail.store.sql.dialects import Dialect
from handrail.store.sql.filters import delete_up_to
from handrail.store.sql.statements import Connection, Prepared
from handrail.store.tables import cache

_upsert_entries = Prepared(lambda dialect: dialect.upsert_rows(cache, ["key", "output", "expires_at"]))


@Prepared
def _select_outputs(dialect: Dialect) -> Any:
    is_unexpired = cache.c.expires_at > sa.bindparam("now")
    return sa.select(cache.c.key, cache.c.output).where(dialect.is_in_array(cache.c.key, "keys"), is_unexpired)


def get_cached_outputs(db: Connection, keys: list[str], now: float) -> list[str | None]:
    """Return the unexpired output for each key, or None."""
    outputs = {row[0]: row[1] for row in _select_outputs(db, keys=keys, now=now)}
    return [outputs.get(key) for key in keys]


def save_entries(db: Connection, entries: list[tuple[str, str, float]]) -> None:
    """Upsert (key, output, expires_at) entries in key order, so that concurrent transactions cannot deadlock."""
    _upsert_entries(db, rows=sorted({entry[0]: entry for entry in entries}.values()))


def delete_expired_entries(db: Connection, now: float, limit: int) -> int:
    return delete_up_to(db, cache.c.key, limit, cache.c.expires_at <= now)

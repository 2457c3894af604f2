"""Statements on the events table, which holds each run's audit trail and its stream events in one order."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.store.sql.dialects import Dialect, WriteGuard
from handrail.store.sql.statements import Connection, Query
from handrail.store.tables import events

STREAM_KIND_PREFIX = "stream."  # the prefix of the event kinds that are not part of the audit trail


class EventRow(NamedTuple):
    run_pk: int
    at: float
    kind: str
    state: str | None
    actor: str
    detail: str | None


_ROW = sa.select(events.c.id, *(events.c[name] for name in EventRow._fields))
IS_AUDIT_EVENT = ~events.c.kind.startswith(STREAM_KIND_PREFIX)


def build_event_insert(dialect: Dialect, guard: WriteGuard) -> Any:
    return dialect.insert_rows(events, EventRow._fields, "events", guard)


def _fetch_events(db: Connection, query: Query) -> list[tuple[int, EventRow]]:
    return [(row[0], EventRow(*row[1:])) for row in db.execute(query)]


def list_audit_events(db: Connection, run_pk: int) -> list[tuple[int, EventRow]]:
    return _fetch_events(db, _ROW.where(events.c.run_pk == run_pk, IS_AUDIT_EVENT).order_by(events.c.id))


def list_events_after(db: Connection, run_pk: int, id: int, limit: int) -> list[tuple[int, EventRow]]:
    """A run's events are written under its row lock, so none can appear later with a smaller id."""
    return _fetch_events(db, _ROW.where(events.c.run_pk == run_pk, events.c.id > id).order_by(events.c.id).limit(limit))


def list_latest_audit_events(db: Connection, run_pk: int, limit: int) -> list[tuple[int, EventRow]]:
    """Return the last `limit` audit events, oldest first."""
    query = _ROW.where(events.c.run_pk == run_pk, IS_AUDIT_EVENT).order_by(events.c.id.desc())
    return _fetch_events(db, query.limit(limit))[::-1]

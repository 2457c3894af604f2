"""Statements on the outbox: subscriptions, and one delivery row per notice and subscriber."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from handrail.store.sql.dialects import Dialect
from handrail.store.sql.filters import delete_up_to, equals_literal, select_newest, starts_with
from handrail.store.sql.statements import Connection, Prepared, get_column_names, select_row
from handrail.store.tables import deliveries, subscriptions

REQUESTED, ESCALATED, CLOSED = "approval.requested", "approval.escalated", "approval.closed"
RUN_ENDED, BATCH_ENDED = "run.ended", "batch.ended"
SCHEDULE_SKIPPED = "schedule.skipped"
EVENTS = (REQUESTED, ESCALATED, CLOSED, RUN_ENDED, BATCH_ENDED, SCHEDULE_SKIPPED)
PENDING, DELIVERED, FAILED = STATUSES = "pending", "delivered", "failed"


@dataclass(slots=True)
class DeliveryRow:
    id: str
    subscriber: str
    event: str
    subject: str
    run_pk: int | None
    created_at: float
    due_at: float
    status: str = PENDING
    attempts: int = 0
    failures: int = 0
    log: str = "[]"
    pk: int = 0


_ROW = select_row(deliveries, DeliveryRow)
_INSERTED_COLUMNS = [name for name in get_column_names(DeliveryRow) if name != "pk"]
_MUTABLE_COLUMNS = ("pk", "due_at", "status", "attempts", "failures", "log")
_IS_PENDING = equals_literal(deliveries.c.status, PENDING)
_select_subscriptions = Prepared(lambda _: sa.select(subscriptions.c.subscriber, subscriptions.c.event))
_insert_deliveries = Prepared(lambda dialect: dialect.insert_rows(deliveries, [*_INSERTED_COLUMNS, "data"]))
_upsert_subscriptions = Prepared(lambda dialect: dialect.upsert_rows(subscriptions, ["subscriber", "event", "seen_at"]))
_update_deliveries = Prepared(lambda dialect: dialect.update_rows(deliveries, _MUTABLE_COLUMNS))


def get_subscriptions(db: Connection) -> dict[str, list[str]]:
    """Return the events of each subscriber."""
    events_by_subscriber: dict[str, list[str]] = {}
    for subscriber, event in _select_subscriptions(db):
        events_by_subscriber.setdefault(subscriber, []).append(event)
    return events_by_subscriber


def set_subscriptions(db: Connection, events_by_subscriber: Mapping[str, Collection[str]], now: float) -> None:
    """Replace the subscriptions of the subscribers in `events_by_subscriber`."""
    pairs = sorted((name, event) for name, events in events_by_subscriber.items() for event in events)
    _upsert_subscriptions(db, rows=[(*pair, now) for pair in pairs])
    is_dropped = sa.tuple_(subscriptions.c.subscriber, subscriptions.c.event).not_in(pairs)
    db.execute(sa.delete(subscriptions).where(subscriptions.c.subscriber.in_(list(events_by_subscriber)), is_dropped))


def renew_subscriptions(db: Connection, subscribers: Collection[str], now: float) -> None:
    db.execute(sa.update(subscriptions).where(subscriptions.c.subscriber.in_(list(subscribers))).values(seen_at=now))


def delete_stale_subscriptions(db: Connection, before: float) -> None:
    """Delete the subscriptions last renewed before `before`, and fail the deliveries that were due before then."""
    db.execute(sa.delete(subscriptions).where(subscriptions.c.seen_at < before))
    db.execute(sa.update(deliveries).where(_IS_PENDING, deliveries.c.due_at < before).values(status=FAILED))


def insert_deliveries(db: Connection, pairs: Sequence[tuple[DeliveryRow, str]]) -> None:
    """Insert (delivery, JSON payload) pairs."""
    if pairs:
        _insert_deliveries(db, rows=[(*attrgetter(*_INSERTED_COLUMNS)(row), data) for row, data in pairs])


@Prepared
def _select_due_subscribers(dialect: Dialect) -> Any:
    name = dialect.unpack_rows([deliveries.c.subscriber])["subscriber"]
    is_due = sa.exists().where(_IS_PENDING, deliveries.c.subscriber == name, deliveries.c.due_at <= sa.bindparam("now"))
    return sa.select(name).where(is_due.correlate_except(deliveries))


def find_subscribers_with_due_deliveries(db: Connection, subscribers: Collection[str], now: float) -> Sequence[str]:
    return _select_due_subscribers.fetch_column(db, rows=[(name,) for name in subscribers], now=now)


def lock_due_deliveries(db: Connection, subscriber: str, now: float, limit: int) -> list[tuple[DeliveryRow, str]]:
    """Lock the due deliveries of `subscriber`, and return each with its JSON payload."""
    is_due = _IS_PENDING, deliveries.c.subscriber == subscriber, deliveries.c.due_at <= now
    query = _ROW.add_columns(deliveries.c.data).where(*is_due).order_by(deliveries.c.due_at).limit(limit)
    return [(DeliveryRow(*row[:-1]), row[-1]) for row in db.execute(query.with_for_update(skip_locked=True))]


def lock_deliveries(db: Connection, pks: list[int]) -> list[DeliveryRow]:
    query = _ROW.where(deliveries.c.pk.in_(pks)).order_by(deliveries.c.pk).with_for_update()
    return [DeliveryRow(*row) for row in db.execute(query)]


def save_deliveries(db: Connection, rows: Sequence[DeliveryRow]) -> None:
    if rows:
        _update_deliveries(db, rows=list(map(attrgetter(*_MUTABLE_COLUMNS), rows)), pks=[row.pk for row in rows])


def list_deliveries(
    db: Connection, *, limit: int, status: str | None = None, before: int | None = None
) -> list[DeliveryRow]:
    query = select_newest(deliveries, _ROW, limit, before, None, status=status)
    return [DeliveryRow(*row) for row in db.execute(query)]


def find_deliveries_by_prefix(db: Connection, prefix: str) -> list[DeliveryRow]:
    """Return at most two matches, which is enough to detect an ambiguous prefix."""
    return [DeliveryRow(*row) for row in db.execute(_ROW.where(starts_with(deliveries.c.id, prefix)).limit(2))]


def delete_finished_deliveries(db: Connection, before: float, limit: int) -> int:
    return delete_up_to(db, deliveries.c.pk, limit, sa.text("status != 'pending'"), deliveries.c.due_at < before)

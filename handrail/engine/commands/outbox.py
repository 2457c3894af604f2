"""The transactional outbox: each notice is stored in the commit that causes it, once per subscriber.

A delivery attempt holds a lease, so an attempt that is lost with its worker is repeated.
"""

import json
import random
import uuid
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from handrail.core.errors import NotFound
from handrail.core.text import format_iso_timestamp
from handrail.engine.commands.approvals import build_request_record
from handrail.engine.commands.transaction import Transaction
from handrail.statemachine.states import State
from handrail.store import deliveries
from handrail.store.deliveries import BATCH_ENDED, DELIVERED, FAILED, PENDING, RUN_ENDED, SCHEDULE_SKIPPED, DeliveryRow
from handrail.store.runs import RunRow
from handrail.store.schedules import SkippedTicksRow

LEASE_SECONDS = 60.0
BACKOFF_SECONDS = (5, 30, 120, 600, 1800, 3600, 7200, 18_000, 36_000)
MAX_RETRY_AFTER = 3600.0
MAX_LOG_ENTRIES = 30


class Outbox:
    def __init__(self) -> None:
        # This process's own subscribers count before any worker has stored them.
        self.local_subscribers: Mapping[str, Collection[str]] = {}
        # A worker updates this from its regular poll. While it is false, commits skip the query for subscribers.
        self.is_run_end_subscribed = True

    @property
    def has_run_end_subscribers(self) -> bool:
        return self.is_run_end_subscribed or any(RUN_ENDED in events for events in self.local_subscribers.values())

    def store_notices(self, transaction: Transaction) -> None:
        ended = [run for run in transaction.ended.values() if run.parent_pk is None and run.batch_pk is None]
        if ended and not self.has_run_end_subscribers:
            ended = [run for run in ended if run.state == State.CANCELLED]  # Clients cancel runs too, and do not poll.
        if not (ended or transaction.request_notices or transaction.ended_batches or transaction.skipped_ticks):
            return
        subscribers = {**deliveries.get_subscriptions(transaction.db), **self.local_subscribers}
        subscribed_events = {event for events in subscribers.values() for event in events}
        now, new_deliveries = transaction.now, []
        for event, run_pk, data in _build_notices(transaction, ended, subscribed_events):
            text = json.dumps(data)
            for name in (name for name, events in subscribers.items() if event in events):
                row = DeliveryRow(uuid.uuid4().hex, name, event, data["id"], run_pk=run_pk, created_at=now, due_at=now)
                new_deliveries.append((row, text))
        deliveries.insert_deliveries(transaction.db, new_deliveries)


def _build_notices(transaction: Transaction, ended: list[RunRow], events: set[str]) -> Iterator[tuple[str, Any, Any]]:
    """Yield each notice's event name, run pk (or None) and data."""
    for event, request in transaction.request_notices:
        if event in events:
            run = transaction.lock_run(request.run_pk)
            yield event, run.pk, build_request_record(request, run.id, run.workflow, transaction.now)
    for run in ended if RUN_ENDED in events else ():
        yield RUN_ENDED, run.pk, _describe_ending(run)
    for batch in transaction.ended_batches:
        counts = {"total": batch.total, "done": batch.done, "failed": batch.failed + batch.invalid}
        yield BATCH_ENDED, None, {**_describe_ending(batch), **counts}
    for skipped in transaction.skipped_ticks:
        yield SCHEDULE_SKIPPED, None, _describe_skipped_ticks(skipped)


def _describe_skipped_ticks(row: SkippedTicksRow) -> dict[str, Any]:
    return {
        "id": row.schedule,
        "workflow": row.workflow,
        "tenant": row.tenant or None,
        "first_tick": format_iso_timestamp(row.first_tick),
        "last_tick": format_iso_timestamp(row.last_tick),
        "tick_count": row.tick_count,
        "reason": row.reason,
        "message": row.message,
        "run_id": row.run_id,
    }


def _describe_ending(row: Any) -> dict[str, Any]:
    return {"id": row.id, "workflow": row.workflow, "tenant": row.tenant or None, "state": row.state}


class DeliveryResult(NamedTuple):
    ok: bool
    result: str
    retry_after: float = 0.0


def lease_due(transaction: Transaction, subscriber: str, limit: int) -> list[tuple[DeliveryRow, str]]:
    due = deliveries.lock_due_deliveries(transaction.db, subscriber, transaction.now, limit)
    for row, _ in due:
        row.attempts, row.due_at = row.attempts + 1, transaction.now + LEASE_SECONDS
    deliveries.save_deliveries(transaction.db, [row for row, _ in due])
    return due


def record_attempts(transaction: Transaction, attempts: list[tuple[DeliveryRow, DeliveryResult]]) -> None:
    now, results = transaction.now, {(row.pk, row.attempts, row.due_at): result for row, result in attempts}
    rows = deliveries.lock_deliveries(transaction.db, [row.pk for row, _ in attempts])
    for row in rows:
        if (attempt := results.get((row.pk, row.attempts, row.due_at))) is None:
            continue
        _append_log_entry(row, now, attempt.result)
        if attempt.ok or row.failures >= len(BACKOFF_SECONDS):
            row.status, row.due_at = DELIVERED if attempt.ok else FAILED, now
        else:
            delay = BACKOFF_SECONDS[row.failures] * random.uniform(0.8, 1.2)
            row.failures, row.due_at = row.failures + 1, now + max(delay, min(attempt.retry_after, MAX_RETRY_AFTER))
    deliveries.save_deliveries(transaction.db, rows)


def requeue_delivery(transaction: Transaction, pk: int) -> DeliveryRow:
    for row in deliveries.lock_deliveries(transaction.db, [pk]):
        row.status, row.failures, row.due_at = PENDING, 0, transaction.now
        _append_log_entry(row, transaction.now, f"Queued again by {transaction.actor}")
        deliveries.save_deliveries(transaction.db, [row])
        return row
    raise NotFound("This delivery has been pruned.")


def _append_log_entry(row: DeliveryRow, now: float, result: str) -> None:
    row.log = json.dumps([*json.loads(row.log), [now, result]][-MAX_LOG_ENTRIES:])

"""Statements on workers, their heartbeats, and the workflows that they publish."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.store.deliveries import RUN_ENDED
from handrail.store.sql.dialects import Dialect
from handrail.store.sql.filters import equals_literal
from handrail.store.sql.statements import Connection, Prepared, Statement
from handrail.store.tables import DEADLINE_APPLIES, batches, limits, requests, runs, subscriptions, workers, workflows

DEAD_AFTER_SECONDS = 5.0
# A longer interval between heartbeats may be a database outage.
MAX_GAP_SECONDS = 3.0


class WorkerRow(NamedTuple):
    id: str
    queues: list[str]
    workflows: list[str]
    capacity: int = 0


class PollResult(NamedTuple):
    """The work that is waiting for a worker, and when timed work is due. Idle workers read it at every poll."""

    backlog: bool
    notified: bool
    next_timer: float | None
    next_expiry: float | None
    next_deadline: float | None
    next_limit_poll: float | None
    degraded_until: float | None
    batch_to_sweep: int | None
    next_escalation: float | None
    has_run_ended_subscriber: bool


class WorkflowRow(NamedTuple):
    """A published signature, with which a client that lacks the app's code validates a run's input."""

    name: str
    schema: str
    positional: str


_sum_capacity = Prepared(lambda _: sa.select(sa.func.sum(workers.c.capacity)))
_upsert_workflows = Statement(lambda dialect: dialect.upsert_rows(workflows, WorkflowRow._fields))


def encode_queues(worker: WorkerRow) -> str:
    return json.dumps(worker.queues)


def select_available_since() -> sa.Select[Any]:
    """Select since when the database has accepted heartbeats without a gap, as of the parameter "now".

    The heartbeats of all workers and supervisors count, so one worker's stall is no gap. An outage or a change of the
    database's clock is one, and the result is then NULL.
    """
    recent = workers.alias("recent")
    age = sa.func.abs(recent.c.beat_at - sa.bindparam("now", type_=sa.Double))
    return sa.select(sa.func.min(recent.c.available_since)).where(age < sa.literal_column(str(MAX_GAP_SECONDS)))


@Prepared
def _upsert_heartbeat(dialect: Dialect) -> Any:
    values = dialect.unpack_rows(workers.c[name] for name in (*WorkerRow._fields, "beat_at", "exited"))
    values["available_since"] = sa.func.coalesce(select_available_since().scalar_subquery(), values["beat_at"])
    insert = dialect.build_insert(workers).from_select(list(values), sa.select(*values.values()).where(sa.true()))
    changed = {name: insert.excluded[name] for name in values if name != "id"}
    return insert.on_conflict_do_update(index_elements=["id"], set_=changed)


def save_heartbeat(db: Connection, worker: WorkerRow, now: float, *, exited: bool = False) -> None:
    row = worker.id, encode_queues(worker), json.dumps(worker.workflows), worker.capacity, now, exited
    _upsert_heartbeat(db, rows=[row], now=now)


def reset_future_heartbeats(db: Connection, now: float) -> None:
    """After the database's clock was set back, a dead worker's last heartbeat would otherwise stay recent."""
    future_ids = sa.select(workers.c.id).where(workers.c.beat_at > now + MAX_GAP_SECONDS)
    is_future = workers.c.id.in_(future_ids.with_for_update(skip_locked=True))
    db.execute(sa.update(workers).where(is_future).values(beat_at=now, available_since=now))


def delete_worker(db: Connection, worker_id: str) -> None:
    db.execute(sa.delete(workers).where(workers.c.id == worker_id))


def delete_dead_workers(db: Connection, silent_since: float) -> None:
    has_claimed_runs = sa.exists().where(runs.c.worker_id == workers.c.id)
    db.execute(sa.delete(workers).where(workers.c.exited | (workers.c.beat_at < silent_since), ~has_claimed_runs))


def list_exited_worker_ids(db: Connection) -> Sequence[str]:
    return db.scalars(sa.select(workers.c.id).where(workers.c.exited)).all()


def list_registered_worker_ids(db: Connection) -> set[str]:
    """Return the ids of the workers that have not been declared dead."""
    return set(db.scalars(sa.select(workers.c.id).where(~workers.c.exited)))


def get_total_capacity(db: Connection) -> int:
    return int(_sum_capacity.fetch_value(db) or 0)


def list_live_workers(db: Connection, now: float) -> list[WorkerRow]:
    query = sa.select(workers.c.id, workers.c.queues, workers.c.workflows)
    rows = db.execute(query.where(workers.c.beat_at >= now - DEAD_AFTER_SECONDS, ~workers.c.exited))
    return [WorkerRow(id, json.loads(queues), json.loads(workflows)) for id, queues, workflows in rows]


@Prepared
def _select_poll_result(dialect: Dialect) -> Any:
    is_eligible = dialect.is_in_array(runs.c.queue, "queues"), dialect.is_in_array(runs.c.workflow, "workflows")
    return sa.select(
        sa.exists().where(dialect.mark_likely(equals_literal(runs.c.state, "pending")), *is_eligible),
        sa.exists().where(runs.c.worker_id == sa.bindparam("worker_id"), runs.c.notified == sa.true()),
        _select_aggregate(sa.func.min, runs.c.wake_at),
        sa.select(sa.func.min(requests.c.expires_at))
        .where(equals_literal(requests.c.status, "open"))
        .scalar_subquery(),
        sa.select(sa.func.min(runs.c.deadline)).where(sa.text(DEADLINE_APPLIES)).scalar_subquery(),
        _select_aggregate(sa.func.min, limits.c.poll_at),
        _select_aggregate(sa.func.max, limits.c.degraded_until),
        sa.select(sa.func.min(batches.c.pk)).where(batches.c.sweep.is_not(None)).scalar_subquery(),
        _select_aggregate(sa.func.min, requests.c.escalate_at),
        sa.exists().where(equals_literal(subscriptions.c.event, RUN_ENDED)),
    )


def _select_aggregate(aggregate: Any, column: sa.Column[Any]) -> Any:
    return sa.select(aggregate(column)).where(column.is_not(None)).scalar_subquery()


def poll_for_work(db: Connection, worker: WorkerRow) -> PollResult:
    return PollResult(
        *_select_poll_result(db, worker_id=worker.id, queues=worker.queues, workflows=worker.workflows)[0]
    )


def publish_workflows(db: Connection, rows: list[WorkflowRow]) -> None:
    _upsert_workflows(db, rows=sorted(rows))


def get_published_workflows(db: Connection) -> dict[str, WorkflowRow]:
    return {row.name: WorkflowRow(*row) for row in db.execute(sa.select(workflows))}

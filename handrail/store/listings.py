"""Queries for the lists and pages of the API and the console. Their cost does not grow with the number of runs."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.statemachine.states import State
from handrail.store.runs import RunRow, list_runs
from handrail.store.sql.dialects import DIALECTS, Dialect
from handrail.store.sql.filters import count_up_to, equals_literal, starts_with
from handrail.store.sql.statements import Connection, Statement, select_row
from handrail.store.steps import StepRow
from handrail.store.tables import events, runs, steps, workers

_RUN, _STEP = select_row(runs, RunRow), select_row(steps, StepRow)


class RunProgressMarker(NamedTuple):
    """A run's state, last event id and last step position, which a poller compares to detect progress."""

    state: str
    event: int
    position: int


class WorkerLoad(NamedTuple):
    id: str
    queues: list[str]
    workflows: list[str]
    capacity: int
    run_count: int
    beat_at: float


class QueueBacklog(NamedTuple):
    queue: str
    pending: int
    since: float | None  # when the first run in the queue became pending


_select_stored_pks = Statement(lambda dialect: sa.select(runs.c.pk).where(dialect.is_in_array(runs.c.pk, "pks")))


def list_workflow_runs(db: Connection, /, *, limit: int, before: int | None, **filters: str | None) -> list[RunRow]:
    """Like runs.list_runs(), but without the runs that only execute a queued tool call."""
    return list_runs(db, limit=limit, before=before, include_tool_calls=False, **filters)


def list_runs_by_prefix(
    db: Connection, prefix: str, *, limit: int, after: int | None, tenant: str | None
) -> list[RunRow]:
    """Return runs in id order. `after` is the pk of the last run on the previous page."""
    query = _RUN.where(starts_with(runs.c.id, prefix))
    if tenant is not None:
        query = query.where(runs.c.tenant == tenant)
    if after is not None:
        last = query.with_only_columns(runs.c.id, runs.c.tenant).where(runs.c.pk == after)
        if not (cursor := db.execute(last).first()):
            return []
        query = query.where(sa.tuple_(runs.c.id, runs.c.tenant) > tuple(cursor))
    return [RunRow(*row) for row in db.execute(query.order_by(runs.c.id, runs.c.tenant).limit(limit))]


def list_steps(db: Connection, run_pk: int, after: int, limit: int) -> list[StepRow]:
    query = _STEP.where(steps.c.run_pk == run_pk, steps.c.number > after).order_by(steps.c.number)
    return [StepRow(*row) for row in db.execute(query.limit(limit))]


def list_outcomes_after(db: Connection, run_pk: int, position: int, limit: int) -> list[StepRow]:
    query = _STEP.where(steps.c.run_pk == run_pk, steps.c.position > position).order_by(steps.c.position)
    return [StepRow(*row) for row in db.execute(query.limit(limit))]


@Statement
def _select_markers(dialect: Dialect) -> Any:
    event = sa.select(sa.func.max(events.c.id)).where(events.c.run_pk == runs.c.pk).scalar_subquery()
    position = sa.select(sa.func.max(steps.c.position)).where(steps.c.run_pk == runs.c.pk).scalar_subquery()
    return sa.select(runs.c.pk, runs.c.state, event, position).where(dialect.is_in_array(runs.c.pk, "pks"))


def get_progress_markers(db: Connection, pks: list[int]) -> Sequence[RunProgressMarker | None]:
    """Return the marker of each run, or None if it has been pruned."""
    rows = _select_markers(db, pks=pks).all()
    markers = {pk: RunProgressMarker(state, event or 0, position or 0) for pk, state, event, position in rows}
    return [markers.get(pk) for pk in pks]


def find_missing_runs(db: Connection, pks: list[int]) -> set[int]:
    """Return those of `pks` that no stored run has."""
    return set(pks).difference(pk for (pk,) in _select_stored_pks(db, pks=pks).all())


def list_worker_loads(db: Connection, limit: int) -> list[WorkerLoad]:
    run_count = sa.select(sa.func.count()).where(runs.c.worker_id == workers.c.id).scalar_subquery()
    columns = workers.c.id, workers.c.queues, workers.c.workflows, workers.c.capacity, run_count, workers.c.beat_at
    query = sa.select(*columns).where(~workers.c.exited).order_by(workers.c.id).limit(limit)
    rows = db.execute(query)
    return [WorkerLoad(id, json.loads(queues), json.loads(workflows), *rest) for id, queues, workflows, *rest in rows]


def list_queue_backlogs(db: Connection, limit: int, count_at_most: int) -> list[QueueBacklog]:
    """Skip from queue to queue in the backlog index, because GROUP BY would read the whole index."""
    results: list[QueueBacklog] = []
    is_pending = DIALECTS[db.dialect.name].mark_likely(equals_literal(runs.c.state, State.PENDING))
    while len(results) < limit:
        is_later = runs.c.queue > (results[-1].queue if results else "")
        queue = db.scalar(sa.select(runs.c.queue).where(is_pending, is_later).order_by(runs.c.queue).limit(1))
        if queue is None:
            break
        ranks = sa.select(runs.c.rank).where(is_pending, runs.c.queue == queue).order_by(runs.c.rank, runs.c.pk)
        since = db.scalar(ranks.with_only_columns(runs.c.updated_at).limit(1))
        results.append(QueueBacklog(queue, count_up_to(db, ranks, count_at_most), since))
    return results


def list_pending_queues_and_workflows(db: Connection) -> list[tuple[str, str]]:
    """Return the distinct (queue, workflow) pairs of the pending runs."""
    query = sa.select(runs.c.queue, runs.c.workflow).where(runs.c.state == State.PENDING).distinct()
    return [(queue, workflow) for queue, workflow in db.execute(query)]

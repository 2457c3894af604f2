"""Statements that detect dead workers and prepare the takeover of their runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.statemachine.states import State, StepStatus
from handrail.store.sql.dialects import Dialect
from handrail.store.sql.filters import equals_literal
from handrail.store.sql.statements import Connection, Prepared
from handrail.store.tables import runs, steps, workers
from handrail.store.workers import WorkerRow, encode_queues, select_available_since

# A supervisor sends a heartbeat for a stalled worker within this time, so a longer silence usually ends in a takeover.
LATE_AFTER_SECONDS = 2.5


class Liveness(NamedTuple):
    available_since: float | None  # None if no worker has a recent heartbeat
    oldest_beat_at: float | None
    exited_count: int
    peer_count: int  # workers with this worker's queues whose heartbeat is not late
    at_risk_count: int  # runs that this worker could execute, claimed by workers whose heartbeat is late
    at_risk_priority: int | None  # the highest among those
    recovered_count: int  # pending runs of dead workers that this worker could execute
    recovered_priority: int | None  # the highest among those

    def has_silent_worker(self, since: float) -> bool:
        """Return whether a worker has sent no heartbeat since then, while the database accepted those of others."""
        if self.available_since is None or self.oldest_beat_at is None:
            return False
        return self.oldest_beat_at < since and self.available_since <= since


@Prepared
def _select_liveness(dialect: Dialect) -> Any:
    is_late = workers.c.beat_at < sa.bindparam("late_before")
    is_eligible = dialect.is_in_array(runs.c.queue, "queues"), dialect.is_in_array(runs.c.workflow, "workflows")
    late_ids = sa.select(workers.c.id).where(is_late, workers.c.id != sa.bindparam("worker_id"))
    # The concatenations keep the planner on the index of claimed runs.
    is_at_risk = (
        dialect.is_in_query(runs.c.worker_id, late_ids),
        dialect.is_in_array(runs.c.queue.concat(""), "queues"),
        dialect.is_in_array(runs.c.workflow.concat(""), "workflows"),
    )
    is_pending = dialect.mark_likely(equals_literal(runs.c.state, State.PENDING))
    is_recovered = is_pending, runs.c.rank < sa.bindparam("recovered_below"), *is_eligible
    is_peer = workers.c.queues == sa.bindparam("encoded_queues"), ~is_late, ~workers.c.exited
    queries: list[sa.Select[Any]] = [
        select_available_since(),
        sa.select(sa.func.min(workers.c.beat_at)),
        sa.select(sa.func.count()).where(workers.c.exited),
        sa.select(sa.func.count()).where(*is_peer),
        sa.select(sa.func.count()).where(*is_at_risk),
        sa.select(sa.func.max(runs.c.priority)).where(*is_at_risk),
        sa.select(sa.func.count()).where(*is_recovered),
        sa.select(sa.func.max(runs.c.priority)).where(*is_recovered),
    ]
    return sa.select(*(query.scalar_subquery() for query in queries))


def read_liveness(db: Connection, worker: WorkerRow, now: float, recovered_below: float) -> Liveness:
    """Read the snapshot in one statement. Pending runs with a rank under `recovered_below` count as recovered."""
    bounds = {"now": now, "late_before": now - LATE_AFTER_SECONDS, "recovered_below": recovered_below}
    filters = {"queues": worker.queues, "encoded_queues": encode_queues(worker), "workflows": worker.workflows}
    return Liveness(*_select_liveness(db, worker_id=worker.id, **bounds, **filters)[0])


@Prepared
def _select_has_unlisted_worker(_: Dialect) -> Any:
    return sa.select(sa.exists().where(runs.c.worker_id.is_not(None), runs.c.worker_id.not_in(sa.select(workers.c.id))))


def has_run_of_unlisted_worker(db: Connection) -> bool:
    """Return whether some run is claimed by a worker whose row was deleted."""
    return bool(_select_has_unlisted_worker.fetch_value(db))


@Prepared
def _end_attempts(dialect: Dialect) -> Any:
    is_in_flight = equals_literal(steps.c.status, StepStatus.STARTED), steps.c.alive_until.is_not(None)
    update = sa.update(steps).values(alive_until=sa.null())
    return update.where(dialect.is_in_array(steps.c.run_pk, "pks"), *is_in_flight)


def end_attempts(db: Connection, run_pks: Sequence[int]) -> None:
    """Record that no attempt of these locked runs is still executing, because their process has exited."""
    if run_pks:
        _end_attempts(db, pks=list(run_pks))

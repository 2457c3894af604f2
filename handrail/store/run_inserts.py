"""The statement that inserts runs, with their ranks in the backlog and their first audit events."""

from collections.abc import Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.statemachine.states import State
from handrail.store import run_updates
from handrail.store.events import EventRow
from handrail.store.runs import RunRow, RunSpec
from handrail.store.sql.dialects import DIALECTS, Dialect
from handrail.store.sql.filters import Condition, equals_literal
from handrail.store.sql.statements import Connection, Prepared, get_column_names
from handrail.store.tables import events, runs


class InitialRunState(NamedTuple):
    """The scheduling columns of a new run."""

    rank: float
    state: str = State.PENDING
    reason: str | None = None
    wake_at: float | None = None
    begins_at: float | None = None
    deadline: float | None = None
    claim: int = 0
    worker_id: str | None = None


class Lane(NamedTuple):
    """One tenant's non-batch runs of one priority in one queue. Their ranks are in [low, high)."""

    queue: str
    tenant: str
    priority: int
    low: float
    high: float


_DEFAULTS = {"inbox": 0, "notified": False, "crashes": 0}
_COLUMNS = [*get_column_names(RunSpec), *InitialRunState._fields, "updated_at", *_DEFAULTS]
_get_spec_values = attrgetter(*get_column_names(RunSpec))


def insert_new_runs(
    db: Connection,
    new_runs: Sequence[tuple[RunSpec, InitialRunState]],
    lanes: list[Lane],
    records: list[tuple[str, EventRow]],
) -> dict[str, RunRow]:
    """Insert the runs whose ids are unused, and return them by uid. `records` are (run uid, audit event) pairs.

    With `lanes`, each rank is relative to the tail of its lane, or to the head of the queue if the lane is empty.
    """
    parameters: dict[str, Any] = {"lanes": lanes} if lanes else {}
    defaults = _DEFAULTS.values()
    parameters["rows"] = [(*_get_spec_values(spec), *state, spec.created_at, *defaults) for spec, state in new_runs]
    if is_chained := DIALECTS[db.dialect.name].chains_writes:
        parameters["records"] = [(order, uid, *record[1:]) for order, (uid, record) in enumerate(records)]
    inserted = {row[-1]: RunRow(*row[:-1]) for row in _get_prepared_insert(bool(lanes))(db, **parameters)}
    if not is_chained:
        rows = [(inserted[uid].pk, *record[1:]) for uid, record in records if uid in inserted]
        run_updates.save_locked_runs(db, run_updates.RunChanges(events=rows))
    return inserted


def _match_rank_range(queue: Any, low: Any, high: Any) -> tuple[Condition, ...]:
    return equals_literal(runs.c.state, State.PENDING), runs.c.queue == queue, runs.c.rank >= low, runs.c.rank < high


@Prepared
def _select_head_rank(_: Dialect) -> Any:
    return sa.select(sa.func.min(runs.c.rank)).where(*_match_rank_range(*map(sa.bindparam, ("queue", "low", "high"))))


def get_queue_head_rank(db: Connection, lane: Lane) -> float | None:
    """Return the lowest pending rank at the lane's priority, across all tenants."""
    rank: float | None = _select_head_rank.fetch_value(db, queue=lane.queue, low=lane.low, high=lane.high)
    return rank


@cache
def _get_prepared_insert(in_lanes: bool) -> Prepared:
    return Prepared(partial(_build_insert, in_lanes))


def _build_insert(in_lanes: bool, dialect: Dialect) -> Any:
    values = dialect.unpack_rows(runs.c[name] for name in _COLUMNS)
    if in_lanes:
        tails = _select_lane_tails(dialect)
        is_own_lane = (tails.c[name] == values[name] for name in ("queue", "tenant", "priority"))
        values["rank"] += sa.select(tails.c.rank).where(*is_own_lane).correlate_except(tails).scalar_subquery()
    insert = dialect.build_insert(runs).from_select(_COLUMNS, sa.select(*values.values()).where(sa.true()))
    returned = (runs.c[name] for name in (*get_column_names(RunRow), "uid"))
    insert = insert.on_conflict_do_nothing(index_elements=["id", "tenant"]).returning(*returned)
    return _chain_event_insert(dialect, insert.cte("inserted")) if dialect.chains_writes else insert


def _select_lane_tails(dialect: Dialect) -> sa.CTE:
    bounds = sa.column("low", sa.Double), sa.column("high", sa.Double)
    lane = dialect.unpack_rows([runs.c.queue, runs.c.tenant, runs.c.priority, *bounds], "lanes")
    in_range = _match_rank_range(lane["queue"], lane["low"], lane["high"])
    tail = sa.select(sa.func.max(runs.c.rank)).where(runs.c.tenant == lane["tenant"], runs.c.batch_index.is_(None))
    head = sa.select(sa.func.min(runs.c.rank))
    ranks = (query.where(*in_range).correlate_except(runs).scalar_subquery() for query in (tail, head))
    keys = (lane[name].label(name) for name in ("queue", "tenant", "priority"))
    tails = sa.select(*keys, sa.func.coalesce(*ranks, lane["low"]).label("rank"))
    return tails.cte("ends").prefix_with("MATERIALIZED")  # evaluated once per lane, not per run


def _chain_event_insert(dialect: Dialect, inserted: sa.CTE) -> Any:
    event_columns = (events.c[name] for name in EventRow._fields[1:])
    order, uid, *values = dialect.unpack_rows([events.c.id, runs.c.uid, *event_columns], "records").values()
    rows = sa.select(inserted.c.pk, *values).where(inserted.c.uid == uid).order_by(order)
    return sa.select(inserted).add_cte(sa.insert(events).from_select(EventRow._fields, rows).cte())

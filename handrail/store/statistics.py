"""Aggregates for service levels and metrics. The database groups the rows, so results stay small."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.statemachine.states import TERMINAL_STATES, State, StepStatus
from handrail.store.requests import is_open_at
from handrail.store.runs import IS_WORKFLOW_RUN
from handrail.store.sql.dialects import Dialect
from handrail.store.sql.driver import execute_scan
from handrail.store.sql.filters import Condition
from handrail.store.sql.statements import Connection, Query, Rows, Statement
from handrail.store.tables import events, feedback, limits, requests, runs, steps, waiters

DAY = 86400
_CALL_KINDS = "read", "write", "admin", "model"
_DIMENSIONS: dict[str, sa.ColumnElement[Any]] = {
    "workflow": runs.c.workflow,
    "model": runs.c.model,
    # This rounds down. A cast rounds to nearest on PostgreSQL, and SQLite may lack floor().
    "day": sa.func.round(runs.c.created_at / float(DAY) - 0.499999999),
}
DIMENSIONS = tuple(_DIMENSIONS)


class StatisticsFilter(NamedTuple):
    since: float
    tenant: str | None = None
    workflow: str | None = None
    model: str | None = None

    def build_conditions(self) -> list[Condition]:
        matches = (runs.c[name] == value for name, value in self._asdict().items() if isinstance(value, str))
        return [runs.c.created_at >= self.since, *matches]


class StepGroup(NamedTuple):
    """Finished calls with equal values in the fields before `size`. The fields after it are sums."""

    kind: str
    name: str
    status: str
    seconds: float  # since the call started or was approved
    attempts: int
    metadata: str | None
    error: str | None  # truncated; the prefix contains the error code
    size: int
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None


class MetricEvent(NamedTuple):
    id: int
    at: float
    kind: str
    state: str | None
    detail: str | None  # truncated
    workflow: str
    age: float


def _round_duration(seconds: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """Round to two significant digits, so that durations fall into few groups."""
    units = (((seconds < 10.0**power), 10.0 ** (power - 2)) for power in range(-1, 6))
    unit = sa.case(*units, else_=10_000.0)
    return sa.func.round(seconds / unit) * unit


def _group_rows(source: Query, key_count: int, *sums: str) -> Query:
    """Group `source` by its first `key_count` columns, and select those, the row count and the sums of `sums`."""
    rows = source.subquery()
    by = list(rows.c)[:key_count]
    return sa.select(*by, sa.func.count(), *(sa.func.sum(rows.c[name]) for name in sums)).group_by(*by)


def aggregate_runs(db: Connection, selection: StatisticsFilter, by: str) -> Rows:
    """Return rows of (key, state, seconds to first response, is cost unknown, run count, cost)."""
    unpriced = runs.c.cost.is_(None) & runs.c.model_calls.is_not(None)
    columns = _DIMENSIONS[by].label("key"), runs.c.state, runs.c.responded_in, unpriced.label("unpriced"), runs.c.cost
    query = sa.select(*columns).where(*selection.build_conditions(), IS_WORKFLOW_RUN)
    return execute_scan(db, _group_rows(query, 4, "cost"))


def _join_runs(table: sa.Table, selection: StatisticsFilter, by: str, *columns: Any) -> Query:
    query = sa.select(_DIMENSIONS[by].label("key"), *columns).select_from(table)
    return query.join(runs, runs.c.pk == table.c.run_pk).where(*selection.build_conditions(), IS_WORKFLOW_RUN)


def aggregate_approvals(db: Connection, selection: StatisticsFilter, by: str, now: float) -> Rows:
    """Return rows of (key, seconds waited, request count). An open request counts with its wait so far."""
    wait = _round_duration(sa.func.coalesce(requests.c.closed_at, now) - requests.c.created_at).label("wait")
    query = _join_runs(requests, selection, by, wait).where(requests.c.kind == "tool", requests.c.status != "withdrawn")
    return execute_scan(db, _group_rows(query, 2))


def aggregate_hand_overs(db: Connection, selection: StatisticsFilter, by: str) -> Rows:
    """Return rows of (key, number of runs that handed over to a person)."""
    query = _join_runs(requests, selection, by, requests.c.run_pk).where(requests.c.kind == "question")
    return execute_scan(db, _group_rows(query.where(requests.c.tool.endswith(".hand_over")).distinct(), 1))


def aggregate_feedback(db: Connection, selection: StatisticsFilter, by: str) -> Rows:
    """Return rows of (key, verdict, count)."""
    return execute_scan(db, _group_rows(_join_runs(feedback, selection, by, feedback.c.verdict), 2))


def _select_step_groups(*build_conditions: Condition, transitions: Any = None) -> Query:
    is_own_request = requests.c.run_pk == steps.c.run_pk, requests.c.step == steps.c.number
    decided_at = sa.select(sa.func.max(requests.c.closed_at)).where(*is_own_request).scalar_subquery()
    started_at = sa.func.coalesce(sa.case((steps.c.authorized, decided_at)), steps.c.started_at)
    keys = steps.c.kind, steps.c.name, steps.c.status
    error = sa.func.substr(steps.c.error, 1, 60).label("error")
    sums = steps.c.input_tokens, steps.c.output_tokens, steps.c.cost
    duration = (steps.c.finished_at - started_at).label("duration")
    calls = sa.select(*keys, duration, steps.c.attempts, steps.c.metadata, error, *sums)
    if transitions is not None:
        calls = calls.select_from(transitions).join(steps, steps.c.run_pk == transitions.c.run_pk)
    # Without statistics, a planner expects few rows to match an IN list and scans them per event. CASE hides the list.
    is_finished_call = steps.c.kind.in_(_CALL_KINDS) & steps.c.status.in_(sorted(StepStatus.FINISHED))
    # The limit keeps the planners from inlining `duration` into every branch of the rounding.
    rows = calls.where(sa.case((is_finished_call, 1), else_=0) != 0, *build_conditions).limit(2**31 - 1).subquery()
    rounded = (_round_duration(column).label("seconds") if column.name == "duration" else column for column in rows.c)
    return _group_rows(sa.select(*rounded), 7, *(column.name for column in sums))


def aggregate_latest_steps(db: Connection, selection: StatisticsFilter, run_limit: int) -> list[StepGroup]:
    latest = sa.select(runs.c.pk).where(*selection.build_conditions()).order_by(runs.c.pk.desc()).limit(run_limit)
    query = _select_step_groups(steps.c.run_pk.in_(latest), steps.c.kind != "model")
    return [StepGroup(*row) for row in db.execute(query)]


def _is_not_running(table: sa.FromClause) -> Condition:
    return table.c.state != State.RUNNING.value


def get_last_event_id(db: Connection) -> int:
    return db.scalar(sa.select(sa.func.max(events.c.id))) or 0


def list_metric_events(db: Connection, after: int, limit: int) -> list[MetricEvent]:
    """Return the transitions to any state but running, and the new requests, after the event id `after`."""
    age, detail = events.c.at - runs.c.created_at, sa.func.substr(events.c.detail, 1, 80)
    query = sa.select(events.c.id, events.c.at, events.c.kind, events.c.state, detail, runs.c.workflow, age)
    is_counted = (_is_not_running(events) & (events.c.kind != "start")) | (events.c.kind == "approval.requested")
    query = query.join(runs, runs.c.pk == events.c.run_pk).where(events.c.id > after, is_counted)
    return [MetricEvent(*row) for row in db.execute(query.order_by(events.c.id).limit(limit))]


@Statement
def _select_steps_before(dialect: Dialect) -> Any:
    earlier = events.alias("earlier")
    before = earlier.c.run_pk == events.c.run_pk, earlier.c.id < events.c.id, _is_not_running(earlier)
    since = sa.select(sa.func.max(earlier.c.at)).where(*before).scalar_subquery().label("since")
    transitions = sa.select(events.c.run_pk, events.c.at, since).where(dialect.is_in_array(events.c.id, "ids"))
    stops = transitions.limit(sa.bindparam("count", type_=sa.Integer)).subquery()
    is_between = steps.c.finished_at > stops.c.since, steps.c.finished_at <= stops.c.at
    return _select_step_groups(*is_between, transitions=stops)


def aggregate_steps_before(db: Connection, event_ids: list[int]) -> list[StepGroup]:
    """Return the calls that finished between each transition and its run's previous one, so each call counts once."""
    rows = _select_steps_before(db, ids=event_ids, count=len(event_ids)) if event_ids else ()
    return [StepGroup(*row) for row in rows]


def aggregate_open_runs(db: Connection) -> Rows:
    """Return rows of (workflow, state, queue, run count, earliest time of entering that state)."""
    by = runs.c.workflow, runs.c.state, runs.c.queue
    is_open = runs.c.state.in_([state.value for state in State if state not in TERMINAL_STATES])
    query = sa.select(*by, sa.func.count(), sa.func.min(runs.c.updated_at))
    return db.execute(query.where(is_open).group_by(*by)).all()


def aggregate_open_requests(db: Connection, now: float) -> Rows:
    """Return rows of (kind, request count, earliest creation time)."""
    query = sa.select(requests.c.kind, sa.func.count(), sa.func.min(requests.c.created_at))
    return db.execute(query.where(is_open_at(now)).group_by(requests.c.kind)).all()


def list_busy_limits(db: Connection, now: float, limit: int) -> Rows:
    """Return rows of (state, waiter count) for the limits that have waiters or are degraded."""
    waiter_count = sa.select(sa.func.count()).where(waiters.c.key == limits.c.key).scalar_subquery()
    is_busy = limits.c.poll_at.is_not(None) | (limits.c.degraded_until > now)
    query = sa.select(limits.c.state, waiter_count).where(is_busy, limits.c.state.is_not(None))
    return db.execute(query.limit(limit)).all()

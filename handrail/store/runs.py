"""Statements on runs."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import sqlalchemy as sa

from handrail.core.errors import NotFound
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store.sql.dialects import DIALECTS, Dialect, WriteGuard
from handrail.store.sql.filters import equals_literal, select_newest
from handrail.store.sql.statements import Connection, Prepared, Query, get_column_names, select_row
from handrail.store.tables import DEADLINE_APPLIES, HAS_TENANT, RUN_IS_OPEN, RUN_IS_TERMINAL, runs, workers

RUN_NOT_STORED_MESSAGE = "This run is not stored: it was pruned, or the transaction that started it has not committed."


@dataclass(slots=True)
class RunRow:
    """The columns that state transitions need. The input and other large values are in RunSpec."""

    pk: int
    id: str
    tenant: str
    workflow: str
    queue: str
    priority: int
    state: str
    reason: str | None
    rank: float
    claim: int
    worker_id: str | None
    inbox: int
    notified: bool
    wake_at: float | None
    crashes: int
    created_at: float
    updated_at: float
    begins_at: float | None
    deadline: float | None
    cancelling: str | None
    refused_by: str | None
    parent_pk: int | None
    parent_step: int | None
    root_pk: int | None
    batch_pk: int | None
    batch_index: int | None
    session: str | None
    isolation: str | None
    # These two are write-only: they are set only in the transaction that finishes the run.
    output: str | None = field(default=None, init=False)
    error: str | None = field(default=None, init=False)

    def copy(self) -> RunRow:
        return RunRow(*_get_row_values(self))


class RunContext(TypedDict, total=False):
    """The stored keys of a run's `context`. RunContextKey lists the same keys."""

    budgeted: bool  # its batch has a `max_cost`; added at claim time
    call: list[str]  # for a queued tool call: the caller's idempotency key and run id
    forgets: bool  # it adds no session turn and no long-term memory
    fork_history: dict[str, Any]  # for a fork: the range of session turns that the original run began with
    needs_result: bool  # for a queued tool call: the caller needs the tool's result
    reads_session: str | None  # the id of a session that it reads without joining
    rejected_tools: list[str]  # for a fork: the tools that had a call rejected in the original run
    shares_session: bool  # its session has no owner
    traceparent: str  # the caller's W3C trace context


RunContextKey = Literal[
    "budgeted", "call", "forgets", "fork_history", "needs_result", "reads_session", "rejected_tools", "shares_session",
    "traceparent",
]  # fmt: skip


@dataclass(slots=True)
class RunSpec:
    """The values that a run was started with."""

    id: str
    tenant: str
    uid: str
    workflow: str
    queue: str
    priority: int
    principal: str | None
    tags: str | None
    digest: str
    input: str
    created_at: float = 0.0
    context: str | None = None  # RunContext as JSON
    parent_pk: int | None = None
    parent_step: int | None = None
    root_pk: int | None = None
    batch_pk: int | None = None
    batch_index: int | None = None
    session: str | None = None

    def get_context_value(self, name: RunContextKey) -> Any:
        return json.loads(self.context).get(name) if self.context else None

    def merge_context(self, **entries: Unpack[RunContext]) -> str:
        """Return `context` as JSON with `entries` added, without changing this object."""
        return json.dumps({**json.loads(self.context or "{}"), **entries})


class RunUsageRow(NamedTuple):
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    model: str | None = None
    responded_in: float | None = None

    def subtract(self, earlier: RunUsageRow) -> RunUsageRow:
        return RunUsageRow(
            self.model_calls - earlier.model_calls,
            self.input_tokens - earlier.input_tokens,
            self.output_tokens - earlier.output_tokens,
            None if self.cost is None else self.cost - (earlier.cost or 0),
        )


@dataclass(slots=True)
class RunResultRow:
    pk: int
    state: str
    reason: str | None
    output: str | None
    error: str | None


_PENDING = equals_literal(runs.c.state, State.PENDING)
_ROW, _RESULT = select_row(runs, RunRow), select_row(runs, RunResultRow)
_ROW_WIDTH = len(get_column_names(RunRow))
_WITH_SPEC = _ROW.add_columns(*(runs.c[name].label(f"spec_{name}") for name in get_column_names(RunSpec)))
IS_WORKFLOW_RUN = sa.func.substr(runs.c.workflow, 1, 5) != "tool:"  # other runs only execute a queued tool call
IS_OPEN_IN_BATCH = runs.c.batch_pk.is_not(None), sa.text(RUN_IS_OPEN)
IS_OPEN_IN_SESSION = runs.c.session.is_not(None), sa.text(f"{runs.name}.{RUN_IS_OPEN}")
_MUTABLE_COLUMNS = (
    "pk", "state", "reason", "rank", "claim", "worker_id", "inbox", "notified", "wake_at", "crashes", "updated_at",
    "cancelling", "refused_by", "isolation", "output", "error",
)  # fmt: skip
get_mutable_values = attrgetter(*_MUTABLE_COLUMNS)
_LIMIT, _BEFORE = sa.bindparam("limit", type_=sa.Integer), sa.bindparam("before", type_=sa.BigInteger)
_NO_CURSOR = 2**63 - 1
_get_row_values = attrgetter(*get_column_names(RunRow))
_select_run = Prepared(lambda _: _ROW.where(runs.c.pk == sa.bindparam("pk")))
_select_by_ids = Prepared(lambda dialect: _WITH_SPEC.where(dialect.is_in_array(runs.c.id, "ids")))
_lock_runs = Prepared(
    lambda dialect: _ROW.where(dialect.is_in_array(runs.c.pk, "pks")).order_by(runs.c.pk).with_for_update()
)
_select_notified = Prepared(
    lambda _: sa.select(runs.c.pk).where(runs.c.worker_id == sa.bindparam("worker_id"), runs.c.notified == sa.true())
)
_select_results = Prepared(
    lambda dialect: _RESULT.where(dialect.is_in_array(runs.c.pk, "pks"), dialect.is_in_array(runs.c.state, "states"))
)
_select_usage = Prepared(
    lambda dialect: select_row(runs, RunUsageRow).add_columns(runs.c.pk).where(dialect.is_in_array(runs.c.pk, "pks"))
)
_update_usage = Prepared(lambda dialect: dialect.update_rows(runs, ["pk", *RunUsageRow._fields]))


def _parse_rows(result: Iterable[Sequence[Any]]) -> list[RunRow]:
    return [RunRow(*row) for row in result]


def _parse_rows_with_specs(result: Iterable[Sequence[Any]]) -> list[tuple[RunRow, RunSpec]]:
    return [(RunRow(*row[:_ROW_WIDTH]), RunSpec(*row[_ROW_WIDTH:])) for row in result]


def build_run_update(dialect: Dialect, guard: WriteGuard) -> Any:
    values = dialect.unpack_rows((runs.c[name] for name in _MUTABLE_COLUMNS), "runs")
    results = {name: sa.func.coalesce(values[name], runs.c[name]) for name in ("output", "error")}
    pk = values.pop("pk")
    return sa.update(runs).where(dialect.join_on_pk(runs.c.pk, pk), guard(pk)).values({**values, **results})


def lock_runs(db: Connection, pks: list[int]) -> list[RunRow]:
    """Lock the runs in pk order, so that concurrent transactions cannot deadlock."""
    return _parse_rows(_lock_runs(db, pks=pks))


@Prepared
def _select_required_pending(dialect: Dialect) -> Any:
    pending = sa.select(runs.c.pk).where(runs.c.state.concat("") == State.PENDING.value)
    root = runs.alias("root")
    # A turn cannot begin before the earlier turns of its session have finished, so those count too.
    same_session = root.c.tenant == runs.c.tenant, root.c.session == runs.c.session, root.c.session.is_not(None)
    return sa.union_all(
        pending.where(dialect.is_in_array(runs.c.pk, "roots")),
        pending.where(dialect.is_in_array(root.c.pk, "roots"), *same_session, *IS_OPEN_IN_SESSION),
        pending.where(dialect.is_in_array(runs.c.root_pk, "roots"), runs.c.root_pk.is_not(None)),
        sa.select(runs.c.pk).where(dialect.is_in_array(runs.c.batch_pk, "batches"), *IS_OPEN_IN_BATCH, _PENDING),
    )


def find_required_pending_runs(db: Connection, roots: list[int], batches: list[int]) -> Sequence[int]:
    """Return the pending runs that must execute for the runs in `roots`, or for `batches`, to finish."""
    return _select_required_pending.fetch_column(db, roots=roots, batches=batches)


def lock_claimed_runs(db: Connection, worker_id: str, claims: list[int]) -> list[tuple[RunRow, RunSpec]]:
    query = _WITH_SPEC.where(runs.c.worker_id == worker_id, runs.c.claim.in_(claims))
    return _parse_rows_with_specs(db.execute(query.order_by(runs.c.pk).with_for_update()))


def lock_due_runs(db: Connection, now: float, limit: int) -> list[RunRow]:
    due = _ROW.where(runs.c.wake_at <= now).order_by(runs.c.wake_at)
    return _parse_rows(db.execute(due.limit(limit).with_for_update(skip_locked=True)))


def has_claimed_runs(db: Connection) -> bool:
    return bool(db.scalar(sa.select(sa.exists().where(runs.c.worker_id.is_not(None)))))


def count_claimed_runs(db: Connection, worker_ids: set[str | None]) -> dict[str | None, int]:
    query = sa.select(runs.c.worker_id, sa.func.count()).where(runs.c.worker_id.in_(worker_ids))
    return dict(db.execute(query.group_by(runs.c.worker_id)).all())


def find_runs_past_deadline(db: Connection, now: float, limit: int) -> list[int]:
    query = sa.select(runs.c.pk).where(sa.text(DEADLINE_APPLIES), runs.c.deadline <= now)
    return list(db.scalars(query.order_by(runs.c.deadline).limit(limit)))


def lock_orphaned_runs(db: Connection, silent_since: float, limit: int) -> list[RunRow]:
    """Lock the runs whose worker has exited, or has sent no heartbeat since `silent_since`."""
    live_ids = sa.select(workers.c.id).where(workers.c.beat_at >= silent_since, sa.not_(workers.c.exited))
    orphans = _ROW.where(runs.c.worker_id.is_not(None), runs.c.worker_id.not_in(live_ids))
    return _parse_rows(db.execute(orphans.limit(limit).with_for_update(skip_locked=True)))


def find_notified_runs(db: Connection, worker_id: str) -> Sequence[int]:
    return _select_notified.fetch_column(db, worker_id=worker_id)


def get_run_results(db: Connection, pks: list[int], states: Sequence[str]) -> list[RunResultRow]:
    """Return the results of those runs in `pks` that are in one of `states`."""
    return [RunResultRow(*row) for row in _select_results(db, pks=pks, states=list(states))] if pks else []


def get_run(db: Connection, pk: int) -> RunRow:
    for row in _select_run(db, pk=pk):
        return RunRow(*row)
    raise NotFound(RUN_NOT_STORED_MESSAGE)


def get_run_spec(db: Connection, pk: int) -> RunSpec:
    return RunSpec(*db.execute(select_row(runs, RunSpec).where(runs.c.pk == pk)).one())


def get_run_usage(db: Connection, pks: list[int]) -> dict[int, RunUsageRow]:
    rows = _select_usage(db, pks=pks) if pks else ()
    return {row[-1]: RunUsageRow(row[0] or 0, row[1] or 0, row[2] or 0, row[3] or 0) for row in rows}


def set_run_usage(db: Connection, usage_by_run: dict[int, RunUsageRow]) -> None:
    _update_usage(db, rows=[(pk, *usage) for pk, usage in usage_by_run.items()], pks=list(usage_by_run))


def get_principal(db: Connection, pk: int) -> str | None:
    value: str | None = db.scalar(sa.select(runs.c.principal).where(runs.c.pk == pk))
    return value


def get_runs_by_id(db: Connection, ids: list[str]) -> list[tuple[RunRow, RunSpec]]:
    return _parse_rows_with_specs(_select_by_ids(db, ids=ids))


def get_runs_by_pk(db: Connection, pks: list[int]) -> list[tuple[RunRow, RunSpec]]:
    return _parse_rows_with_specs(db.execute(_WITH_SPEC.where(runs.c.pk.in_(pks))))


def list_runs(
    db: Connection, /, *, limit: int | None, id_prefix: str | None = None, before: int | None = None, **filters: Any
) -> list[RunRow]:
    """Return the runs whose columns equal `filters`, newest first, or in id order if `id_prefix` is given.

    The filter `include_tool_calls=False` omits the runs that only execute a queued tool call.
    """
    include_tool_calls = filters.pop("include_tool_calls", True)
    filters = {name: value for name, value in filters.items() if value is not None}
    is_indexed = filters.keys() <= {"state", "workflow", "tenant"} and filters.get("state", State.DONE) in State
    if is_indexed and id_prefix is None and limit is not None:
        state, has_tenant = filters.pop("state", None), bool(filters.get("tenant"))
        page = _select_page(DIALECTS[db.dialect.name], state, tuple(sorted(filters)), has_tenant, include_tool_calls)
        filters |= {"limit": limit, "before": _NO_CURSOR if before is None else before}
        return _parse_rows(db.execute(page, filters))
    query = _ROW if include_tool_calls else _ROW.where(IS_WORKFLOW_RUN)
    query = select_newest(runs, query, limit, before, id_prefix, **filters)
    return _parse_rows(db.execute(query if id_prefix is None else query.order_by(None).order_by(runs.c.id)))


@cache
def _select_page(
    dialect: Dialect, state: str | None, filter_names: tuple[str, ...], has_tenant: bool, include_tool_calls: bool
) -> Query:
    """Merge the newest runs of each state. Terminal states have an index per filter, and other states have few runs."""
    parameters: dict[str, Any] = {name: sa.bindparam(name, type_=sa.Text) for name in filter_names}

    def select_in_state(state: str) -> sa.Select[Any]:
        indexed = [name for name in filter_names if state in TERMINAL_STATES and (has_tenant or name != "tenant")]
        values = {"state": sa.literal_column(f"'{state}'"), **parameters}
        *leading, last = "state", *indexed
        conditions: list[Any] = [runs.c[name] == values[name] for name in leading]
        conditions += [sa.text(RUN_IS_TERMINAL)] * bool(indexed) + [sa.text(HAS_TENANT)] * ("tenant" in indexed)
        # `column || ''` keeps the planner from choosing an index on a filter that is not in `indexed`.
        conditions += [runs.c[name].concat("") == values[name] for name in filter_names if name not in indexed]
        conditions += [] if include_tool_calls else [IS_WORKFLOW_RUN]
        is_on_page = dialect.match_before_cursor(runs.c[last], values[last], runs.c.pk, _BEFORE)
        query = sa.select(runs.c.pk).where(is_on_page, *conditions).order_by(runs.c[last].desc(), runs.c.pk.desc())
        return sa.select(query.limit(_LIMIT).subquery())

    pks = sa.union_all(*map(select_in_state, [state] if state else State))
    return _ROW.where(runs.c.pk.in_(pks)).order_by(runs.c.pk.desc()).limit(_LIMIT)

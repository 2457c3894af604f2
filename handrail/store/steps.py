"""Statements on the journal, which has one row per step."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, TypedDict, Unpack

import sqlalchemy as sa

from handrail.statemachine.states import StepStatus
from handrail.store import run_relations
from handrail.store.sql.dialects import Dialect, WriteGuard
from handrail.store.sql.filters import is_in_literals
from handrail.store.sql.statements import Connection, Prepared, Rows, get_column_names, select_row
from handrail.store.tables import runs, steps


class StepMetadata(TypedDict, total=False):
    """The stored keys of a step's `metadata`. StepMetadataKey lists the same keys. None is never stored."""

    # Model calls and agents
    duplicates: list[tuple[int, int]] | None  # the reply's tool calls that repeat an earlier write
    exceeded: tuple[int, str] | None  # the index and kind of the budget that rejected the call
    fallbacks: int  # how many fallback models have been tried
    model: str  # the model that answered
    output_limit: int | None  # an output token limit, lowered after the provider rejected a higher one
    spent: Sequence[float]  # tokens and cost for budgets; a fork keeps these and drops the usage columns
    spoke_at: float  # when the first text was streamed
    stop_reason: str  # why the model stopped generating
    streamed: bool | None  # the current attempt has streamed text
    unstreamed: bool  # later attempts must not stream
    worked: float | None  # seconds spent executing attempts
    # Tool calls and limits
    cached: bool  # the output came from the cache
    deciders: str  # JSON: the policy for who may resolve the write if it is in doubt
    expects: dict[str, Any] | None  # the schema of a deferred result
    fallback: str  # the name of the fallback tool or model in use
    first_attempt_at: float  # when the first attempt of a write started
    throttled: float  # total seconds spent waiting for limits
    throttled_since: float | None  # when the current wait for a limit began
    # Child runs, forks and retries
    cause: int | None  # its number minus that of the step whose outcome led to it, unless that is 1
    child: str | None  # the id of its child run
    child_writes: list[str] | None  # the names of the writes that its child run had made at the last retry
    edited: bool | None  # an approver edited its arguments before a retry reopened it
    generation: int  # how many times a retry has replaced its child run
    inherited: bool  # a fork copied it from the original run
    order: int | None  # the position that it had before a retry detached it
    ordinal: int | None  # how many identical calls the code has made, if that differs from `occurrence`
    read_only: bool | None  # its child run made no write
    reopened: bool | None  # it caused the failure, and executes again when the code reaches it
    site: int | None  # identifies the call site of uuid(), now(), set_state() or a timer
    superseded: bool  # a person has allowed new writes although the code no longer makes this one
    task: int | None  # identifies the asyncio task that made the call, unless that is the main one
    unreachable: bool | None  # the run has paused because the code no longer makes this write


StepMetadataKey = Literal[
    "cached", "cause", "child", "child_writes", "deciders", "duplicates", "edited", "exceeded", "expects", "fallback",
    "fallbacks", "first_attempt_at", "generation", "inherited", "model", "order", "ordinal", "output_limit",
    "read_only", "reopened", "site", "spent", "spoke_at", "stop_reason", "streamed", "superseded", "task",
    "throttled", "throttled_since", "unreachable", "unstreamed", "worked",
]  # fmt: skip


@dataclass(slots=True)
class StepRow:
    run_pk: int
    number: int
    kind: str
    name: str
    digest: str
    occurrence: int
    status: str = StepStatus.NEW
    position: int | None = None
    note: str | None = None
    remark: str | None = None
    attempts: int = 0
    failures: int = 0
    authorized: bool = False
    in_doubt: bool = False
    deadline: float | None = None
    alive_until: float | None = None
    wake_at: float | None = None
    started_at: float = 0.0
    finished_at: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    metadata: str | None = None
    input: str | None = None
    output: str | None = None
    error: str | None = None

    def get_metadata(self, name: StepMetadataKey, default: Any = None) -> Any:
        return json.loads(self.metadata).get(name, default) if self.metadata else default

    def select_metadata(self, names: tuple[str, ...]) -> str | None:
        """Return `metadata` with only the keys in `names`."""
        selected = {name: value for name, value in json.loads(self.metadata or "{}").items() if name in names}
        return json.dumps(selected) if selected else None

    def update_metadata(self, **entries: Unpack[StepMetadata]) -> None:
        """Merge `entries` into `metadata`. A value of None deletes its key."""
        merged = {**json.loads(self.metadata or "{}"), **entries}
        kept = {name: value for name, value in merged.items() if value is not None}
        self.metadata = json.dumps(kept) if kept else None


StepSnapshot = tuple[Any, ...]
snapshot_step: attrgetter[StepSnapshot] = attrgetter(*get_column_names(StepRow))
_ROW = select_row(steps, StepRow).order_by(steps.c.run_pk, steps.c.number)
_upsert_steps = Prepared(lambda dialect: build_step_upsert(dialect, None))
_select_steps = Prepared(lambda dialect: _ROW.where(dialect.is_in_array(steps.c.run_pk, "pks")))


def build_step_upsert(dialect: Dialect, guard: WriteGuard | None) -> Any:
    return dialect.upsert_rows(steps, get_column_names(StepRow), "steps", guard)


def save_steps(db: Connection, snapshots: list[StepSnapshot]) -> None:
    if snapshots:
        _upsert_steps(db, steps=snapshots)


def get_journals(db: Connection, pks: list[int]) -> list[StepRow]:
    return [StepRow(*row) for row in _select_steps(db, pks=pks)] if pks else []


@Prepared
def _select_unfinished(dialect: Dialect) -> Any:
    is_unfinished = is_in_literals(steps.c.status, StepStatus.OPEN) | steps.c.in_doubt
    return _ROW.where(dialect.is_in_array(steps.c.run_pk, "pks"), is_unfinished)


def list_unfinished_steps(db: Connection, pks: list[int]) -> list[StepRow]:
    return [StepRow(*row) for row in _select_unfinished(db, pks=pks)] if pks else []


def list_child_steps(db: Connection, parent_pk: int, kinds: Collection[str]) -> list[tuple[int, StepRow]]:
    """Return the steps of `kinds` in the run's children, each with the number of the step that started its run."""
    query = _ROW.add_columns(runs.c.parent_step).join(runs, runs.c.pk == steps.c.run_pk)
    query = query.where(runs.c.parent_pk == parent_pk, runs.c.parent_pk.is_not(None), steps.c.kind.in_(sorted(kinds)))
    return [(parent_step, StepRow(*columns)) for *columns, parent_step in db.execute(query)]


def list_unreachable_writes(db: Connection, run_pk: int) -> list[StepRow]:
    query = _ROW.where(steps.c.run_pk == run_pk, steps.c.position.is_(None), steps.c.metadata.contains('"unreachable"'))
    return [row for row in (StepRow(*columns) for columns in db.execute(query)) if row.get_metadata("unreachable")]


def list_steps_finished_after(db: Connection, run_pk: int, position: int) -> list[StepRow]:
    query = _ROW.where(steps.c.run_pk == run_pk, steps.c.position > position).order_by(None).order_by(steps.c.position)
    return [StepRow(*row) for row in db.execute(query)]


def get_step(db: Connection, run_pk: int, number: int) -> StepRow | None:
    row = db.execute(_ROW.where(steps.c.run_pk == run_pk, steps.c.number == number)).first()
    return StepRow(*row) if row else None


def get_latest_output(db: Connection, run_pk: int, kind: str) -> str | None:
    query = sa.select(steps.c.output).where(steps.c.run_pk == run_pk, steps.c.kind == kind, steps.c.position > 0)
    value: str | None = db.scalar(query.order_by(steps.c.position.desc()).limit(1))
    return value


def list_outputs(db: Connection, run_pk: int, kind: str) -> list[str]:
    query = sa.select(steps.c.output).where(steps.c.run_pk == run_pk, steps.c.kind == kind, steps.c.position > 0)
    return list(db.scalars(query.where(steps.c.output.is_not(None)).order_by(steps.c.position)))


def sum_usage(db: Connection, run_pk: int) -> tuple[int, int, int, float | None]:
    """Return the model calls, input tokens, output tokens and cost of a run tree. One unknown cost makes it None."""
    sums = map(sa.func.sum, (steps.c.input_tokens, steps.c.output_tokens, steps.c.cost))
    query = sa.select(sa.func.count(), sa.func.count(steps.c.cost), *sums).where(steps.c.input_tokens.is_not(None))
    query = query.where(steps.c.run_pk.in_(run_relations.select_run_tree(run_pk)))
    calls, priced_calls, input_tokens, output_tokens, cost = db.execute(query).one()
    return calls, int(input_tokens or 0), int(output_tokens or 0), (cost or 0.0) if priced_calls == calls else None


@Prepared
def _select_arguments(_: Dialect) -> Any:
    of_tool = steps.c.run_pk == sa.bindparam("run_pk"), steps.c.name == sa.bindparam("tool")
    return sa.select(steps.c.number, steps.c.input).where(*of_tool, steps.c.input.is_not(None))


def list_tool_arguments(db: Connection, run_pk: int, tool: str) -> Rows:
    """Return the step number and the stored arguments of each call of `tool` in the run."""
    return _select_arguments(db, run_pk=run_pk, tool=tool)

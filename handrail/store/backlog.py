"""Statements that lock pending runs for a claim. They report each run's size, and load no large payload."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.statemachine.states import State
from handrail.store.runs import RunRow, RunSpec
from handrail.store.sizes import count_bytes, select_journal_bytes
from handrail.store.sql.dialects import Dialect
from handrail.store.sql.filters import equals_literal
from handrail.store.sql.statements import Connection, Prepared, Query, get_column_names, select_row
from handrail.store.tables import messages, runs, steps
from handrail.store.workers import WorkerRow

# What a loaded step occupies in memory in addition to its payloads.
STEP_OVERHEAD_BYTES = 500
# A larger input is loaded by load_inputs(), once its run is selected.
_MAX_INLINE_INPUT_BYTES = 8 * 2**10
# A longer journal is measured by measure_journal(), and only if its run may be selected.
_MAX_INLINE_STEPS = 100
_ROW_WIDTH = len(get_column_names(RunRow))


class RankRange(NamedTuple):
    low: float
    high: float  # exclusive


ALL_RANKS = RankRange(-1e18, 1e18)


@dataclass(slots=True)
class Candidate:
    """A locked pending run. Until `is_measured`, `byte_count` omits the payloads of its journal."""

    run: RunRow
    spec: RunSpec
    byte_count: int
    is_measured: bool


_sum_journal_bytes = Prepared(lambda _: select_journal_bytes(sa.bindparam("run_pk")))
_select_inputs = Prepared(
    lambda dialect: sa.select(runs.c.pk, runs.c.input).where(dialect.is_in_array(runs.c.pk, "pks"))
)


def _select_candidates(dialect: Dialect) -> Query:
    input_bytes = count_bytes(runs.c.input)
    small_input = sa.case((input_bytes <= sa.literal_column(str(_MAX_INLINE_INPUT_BYTES)), runs.c.input))
    columns = {name: runs.c[name] for name in get_column_names(RunSpec)} | {"input": small_input}
    spec_columns = [column.label(f"spec_{name}") for name, column in columns.items()]
    last_step = sa.select(sa.func.max(steps.c.number)).where(steps.c.run_pk == runs.c.pk).scalar_subquery()
    is_short = last_step <= sa.literal_column(str(_MAX_INLINE_STEPS))
    journal_bytes = sa.case((is_short, select_journal_bytes(runs.c.pk).scalar_subquery()))
    is_unread = messages.c.run_pk == runs.c.pk, ~messages.c.consumed
    inbox_bytes = sa.select(sa.func.sum(count_bytes(messages.c.body))).where(*is_unread).scalar_subquery()
    is_refused = sa.func.coalesce(runs.c.refused_by, "").contains(sa.bindparam("worker_id", type_=sa.Text))
    return (
        select_row(runs, RunRow)
        .add_columns(*spec_columns, input_bytes, inbox_bytes, journal_bytes, last_step)
        .where(dialect.is_in_array(runs.c.workflow, "workflows"), ~is_refused)
        .limit(sa.bindparam("limit"))
        .with_for_update(skip_locked=True)
    )


def _parse_candidates(rows: Iterable[Sequence[Any]]) -> list[Candidate]:
    candidates = []
    for row in rows:
        input_bytes, inbox_bytes, journal_bytes, last_step = row[-4:]
        byte_count = input_bytes + (inbox_bytes or 0) + (journal_bytes or 0) + (last_step or 0) * STEP_OVERHEAD_BYTES
        is_measured = last_step is None or journal_bytes is not None
        candidates.append(Candidate(RunRow(*row[:_ROW_WIDTH]), RunSpec(*row[_ROW_WIDTH:-4]), byte_count, is_measured))
    return candidates


@Prepared
def _lock_head(dialect: Dialect) -> Any:
    in_queue = dialect.mark_likely(equals_literal(runs.c.state, State.PENDING)), runs.c.queue == sa.bindparam("queue")
    in_range = runs.c.rank >= sa.bindparam("low"), runs.c.rank < sa.bindparam("high")
    is_eligible = runs.c.batch_pk.is_(None) | sa.bindparam("include_batches", type_=sa.Boolean)
    return _select_candidates(dialect).where(*in_queue, *in_range, is_eligible).order_by(runs.c.rank, runs.c.pk)


def lock_queue_head(
    db: Connection, worker: WorkerRow, queue: str, ranks: RankRange, limit: int, *, include_batches: bool
) -> list[Candidate]:
    """Lock the first `limit` pending runs of `queue` that `worker` can execute, in rank order."""
    filters = {"queue": queue, "low": ranks.low, "high": ranks.high, "include_batches": include_batches}
    return _parse_candidates(_lock_head(db, limit=limit, worker_id=worker.id, workflows=worker.workflows, **filters))


@Prepared
def _lock_by_pks(dialect: Dialect) -> Any:
    # `state || ''` cannot use the state indexes, so the planner uses the primary key.
    is_pending = runs.c.state.concat("") == State.PENDING.value
    return _select_candidates(dialect).where(dialect.is_in_array(runs.c.pk, "pks"), is_pending)


def lock_pending_runs(db: Connection, worker: WorkerRow, pks: list[int], limit: int) -> list[Candidate]:
    """Lock those of the runs that are pending and that `worker` can execute, and return them in rank order."""
    rows = _lock_by_pks(db, pks=pks, limit=limit, worker_id=worker.id, workflows=worker.workflows)
    return sorted(_parse_candidates(rows), key=lambda candidate: (candidate.run.rank, candidate.run.pk))


def measure_journal(db: Connection, candidate: Candidate) -> None:
    candidate.byte_count += _sum_journal_bytes.fetch_value(db, run_pk=candidate.run.pk)
    candidate.is_measured = True


def load_inputs(db: Connection, candidates: Iterable[Candidate]) -> None:
    """Load each `spec.input` that the locking statement left as None."""
    if specs := {candidate.run.pk: candidate.spec for candidate in candidates if not candidate.spec.input}:
        for pk, stored_input in _select_inputs(db, pks=list(specs)):
            specs[pk].input = stored_input

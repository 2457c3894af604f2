"""Statements on runs by their parent or their batch."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store.runs import IS_OPEN_IN_BATCH
from handrail.store.sql.dialects import Dialect
from handrail.store.sql.statements import Connection, Prepared
from handrail.store.tables import RUN_IS_OPEN, runs


@Prepared
def _select_open_children(dialect: Dialect) -> Any:
    children = dialect.is_in_array(runs.c.parent_pk, "pks"), runs.c.parent_pk.is_not(None)
    return sa.select(runs.c.pk).where(*children, sa.text(RUN_IS_OPEN))


def list_open_children(db: Connection, pks: list[int]) -> list[int]:
    return _select_open_children.fetch_column(db, pks=pks) if pks else []


@Prepared
def _select_children_of_steps(dialect: Dialect) -> Any:
    step = dialect.unpack_rows([runs.c.parent_pk, runs.c.parent_step])
    is_match = dialect.join_on_pk(runs.c.parent_pk, step["parent_pk"]), runs.c.parent_step == step["parent_step"]
    return sa.select(runs.c.pk).where(*is_match, runs.c.parent_pk.is_not(None))


def list_children_of_steps(db: Connection, steps: list[tuple[int, int]]) -> list[int]:
    """Return the pks of the child runs that the (run pk, step number) pairs started."""
    return _select_children_of_steps.fetch_column(db, rows=steps, pks=list({pk for pk, _ in steps})) if steps else []


def select_run_tree(pk: int) -> sa.Select[Any]:
    """Select the pks of the run and all its descendants."""
    tree = sa.select(runs.c.pk).where(runs.c.pk == pk).cte("tree", recursive=True)
    children = sa.select(runs.c.pk).join(tree, runs.c.parent_pk == tree.c.pk).where(runs.c.parent_pk.is_not(None))
    return sa.select(tree.union_all(children).c.pk)


def count_open_runs_in_batch(db: Connection, batch_pk: int) -> dict[str, int]:
    """Count the batch's top-level runs in each non-terminal state."""
    query = sa.select(runs.c.state, sa.func.count()).where(runs.c.batch_pk == batch_pk, *IS_OPEN_IN_BATCH)
    return {row[0]: row[1] for row in db.execute(query.where(runs.c.parent_pk.is_(None)).group_by(runs.c.state))}


def is_batch_waiting_for_people(db: Connection, batch_pk: int) -> bool:
    """Return whether the batch has open runs, and each awaits a decision, is paused, or waits for open children."""
    child = runs.alias("child")
    has_open_child = sa.exists().where(child.c.parent_pk == runs.c.pk, child.c.state.not_in(TERMINAL_STATES))
    is_open = runs.c.batch_pk == batch_pk, *IS_OPEN_IN_BATCH
    is_stopped = runs.c.state.in_([State.WAITING_FOR_APPROVAL, State.PAUSED])
    can_progress = sa.exists().where(*is_open, ~is_stopped, (runs.c.state != State.WAITING) | ~has_open_child)
    return bool(db.scalar(sa.select(sa.exists().where(*is_open) & ~can_progress)))


def list_runs_in_batch(
    db: Connection, batch_pk: int, states: Sequence[str], limit: int, reason: str | None = None
) -> list[int]:
    """Return the batch's top-level runs in `states` that have `reason`, or by default are not being cancelled."""
    query = sa.select(runs.c.pk).where(runs.c.batch_pk == batch_pk, *IS_OPEN_IN_BATCH, runs.c.state.in_(states))
    query = query.where(runs.c.parent_pk.is_(None))
    query = query.where(runs.c.cancelling.is_(None) if reason is None else runs.c.reason == reason)
    return list(db.scalars(query.limit(limit)))


def lock_failed_runs_in_batch(db: Connection, batch_pk: int, start: int, limit: int) -> list[int]:
    """Skip locked runs: the caller has locked the batch, so waiting for a run could deadlock."""
    is_failed = runs.c.batch_pk == batch_pk, runs.c.batch_index >= start, runs.c.state.concat("") == "failed"
    query = sa.select(runs.c.pk).where(*is_failed).order_by(runs.c.batch_index).limit(limit)
    return list(db.scalars(query.with_for_update(skip_locked=True)))

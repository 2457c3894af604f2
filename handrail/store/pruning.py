"""Statements that delete old runs and batches. A run is deleted together with all its descendants, or not at all."""

import sqlalchemy as sa

from handrail.statemachine.states import TERMINAL_STATES
from handrail.store.sql.filters import Condition, equals_literal
from handrail.store.sql.statements import Connection
from handrail.store.tables import batches, deliveries, events, feedback, items, messages, requests, runs, steps, waiters

_PER_RUN_TABLES = (steps, messages, requests, events, waiters, deliveries, feedback)


def _is_old_run(table: sa.FromClause, before: float) -> Condition:
    """Match runs that finished before `before` and have no pending delivery, call in flight or open request.

    A run with an in-doubt write always has a call in flight or an open request.
    """
    has_open_request = sa.exists().where(requests.c.run_pk == table.c.pk, equals_literal(requests.c.status, "open"))
    is_pending = deliveries.c.status.concat("") == "pending"
    is_busy = has_open_request, sa.exists().where(deliveries.c.run_pk == table.c.pk, is_pending)
    is_finished = table.c.state.concat("").in_([state.value for state in TERMINAL_STATES])
    return sa.and_(is_finished, table.c.updated_at < before, table.c.worker_id.is_(None), *map(sa.not_, is_busy))


def _select_prunable_runs(before: float) -> sa.Select[int]:
    child = runs.alias("child")
    is_descendant = child.c.root_pk == runs.c.pk, child.c.root_pk.is_not(None)
    is_needed = sa.exists().where(*is_descendant, ~_is_old_run(child, before))
    in_kept_batch = sa.exists().where(batches.c.pk == runs.c.batch_pk, ~_is_old_batch(before))
    return sa.select(runs.c.pk).where(runs.c.parent_pk.is_(None), _is_old_run(runs, before), ~is_needed, ~in_kept_batch)


def _is_old_batch(before: float) -> Condition:
    is_finished = batches.c.state.in_(["done", "cancelled"]), batches.c.active + batches.c.open == 0
    return sa.and_(*is_finished, batches.c.updated_at < before)


def count_prunable(db: Connection, before: float) -> tuple[int, int]:
    """Return the numbers of top-level runs and of batches that can be pruned."""
    run_count = db.scalar(sa.select(sa.func.count()).select_from(_select_prunable_runs(before).subquery()))
    batch_count = db.scalar(sa.select(sa.func.count()).select_from(batches).where(_is_old_batch(before)))
    return run_count or 0, batch_count or 0


def delete_batch_items(db: Connection, before: float, limit: int) -> int | None:
    """Delete the last `limit` items of one old batch. Return 1 if the batch is gone, 0 if not, or None if none is old.

    A batch is deleted before its runs, so that nobody can export it or submit to it while they are missing.
    """
    query = sa.select(batches.c.pk).where(_is_old_batch(before) | (batches.c.state == "pruning"))
    pk = db.scalar(query.limit(1).with_for_update())
    if pk is None:
        return None
    last_number = db.scalar(sa.select(sa.func.max(items.c.number)).where(items.c.batch_pk == pk)) or 0
    db.execute(sa.delete(items).where(items.c.batch_pk == pk, items.c.number > last_number - limit))
    if last_number < limit:
        return db.execute(sa.delete(batches).where(batches.c.pk == pk)).rowcount
    tombstone = {"state": "pruning", "id": f"(pruning {pk})"}
    db.execute(sa.update(batches).where(batches.c.pk == pk).values(tombstone))
    return 0


def delete_runs(db: Connection, before: float, after_pk: int, limit: int) -> list[int]:
    """Delete up to `limit` top-level runs with their descendants, and return their pks in ascending order."""
    query = _select_prunable_runs(before).where(runs.c.pk > after_pk).order_by(runs.c.pk).limit(limit)
    roots = list(db.scalars(query.with_for_update(of=runs, skip_locked=True)))
    if not roots:
        return []
    children = sa.select(runs.c.pk).where(runs.c.root_pk.in_(roots), runs.c.root_pk.is_not(None))
    db.execute(children.order_by(runs.c.pk).with_for_update())
    # Check again under the locks, because a child may have been retried since the first query.
    roots = list(db.scalars(_select_prunable_runs(before).where(runs.c.pk.in_(roots)).order_by(runs.c.pk)))
    for run_pks in (sa.select(runs.c.pk).where(runs.c.root_pk.in_(roots), runs.c.root_pk.is_not(None)), roots):
        for table in _PER_RUN_TABLES:
            db.execute(sa.delete(table).where(table.c.run_pk.in_(run_pks)))
        db.execute(sa.delete(runs).where(runs.c.pk.in_(run_pks)))
    return roots

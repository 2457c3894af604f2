"""Statements on shared limits and their wait queues."""

from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.store.sql.dialects import Dialect
from handrail.store.sql.filters import delete_up_to
from handrail.store.sql.statements import Connection, Prepared
from handrail.store.tables import limits, runs, waiters


class LimitRow(NamedTuple):
    key: str
    state: str
    poll_at: float | None
    degraded_until: float | None
    idle_after: float | None


class WaiterRow(NamedTuple):
    run_pk: int
    step: int
    key: str
    rank: float
    tokens: int
    cost: float


_upsert_limits = Prepared(lambda dialect: dialect.upsert_rows(limits, LimitRow._fields))
_upsert_waiters = Prepared(lambda dialect: dialect.upsert_rows(waiters, WaiterRow._fields))


@Prepared
def _lock_limits(dialect: Dialect) -> Any:
    insert = dialect.insert_rows(limits, ["key"])
    upsert = insert.on_conflict_do_update(index_elements=["key"], set_={"idle_after": None})
    return upsert.returning(limits.c.key, limits.c.state, limits.c.poll_at)


def lock_limits(db: Connection, keys: Collection[str]) -> dict[str, tuple[str | None, float | None]]:
    """Lock or create the rows, and return each key's state and `poll_at`. Lock order: by key, and before any run."""
    return {key: (state, poll_at) for key, state, poll_at in _lock_limits(db, rows=[(key,) for key in sorted(keys)])}


def lock_due_limits(db: Connection, now: float, limit: int) -> dict[str, str]:
    due = sa.select(limits.c.key, limits.c.state).where(limits.c.poll_at <= now).order_by(limits.c.poll_at)
    return {row.key: row.state for row in db.execute(due.limit(limit).with_for_update(skip_locked=True))}


def save_limits(db: Connection, rows: list[LimitRow]) -> None:
    _upsert_limits(db, rows=rows)


def mark_all_limits_due(db: Connection, now: float) -> None:
    later_keys = sa.select(limits.c.key).where(limits.c.poll_at > now).order_by(limits.c.key).with_for_update()
    db.execute(sa.update(limits).where(limits.c.key.in_(later_keys)).values(poll_at=now))


def get_degraded_keys(db: Connection, now: float) -> set[str]:
    return set(db.scalars(sa.select(limits.c.key).where(limits.c.degraded_until > now)))


def list_limits(db: Connection, limit: int) -> list[tuple[str, str, int]]:
    """Return each limit's key, state and waiter count, beginning with the contended and degraded ones."""
    waiter_count = sa.select(sa.func.count()).where(waiters.c.key == limits.c.key).scalar_subquery()
    order = limits.c.poll_at.is_(None), limits.c.degraded_until.is_(None), limits.c.key
    query = sa.select(limits.c.key, limits.c.state, waiter_count).order_by(*order).limit(limit)
    return [(key, state, count) for key, state, count in db.execute(query)]


def delete_idle_limits(db: Connection, now: float, limit: int) -> int:
    return delete_up_to(db, limits.c.key, limit, limits.c.idle_after < now)


def enqueue_waiters(db: Connection, rows: list[WaiterRow]) -> None:
    if rows:
        _upsert_waiters(db, rows=rows)


@Prepared
def _delete_waiters(dialect: Dialect) -> Any:
    waiter_keys = sa.select(*dialect.unpack_rows([waiters.c.run_pk, waiters.c.step]).values())
    is_listed = dialect.is_in_array(waiters.c.run_pk, "pks")
    return sa.delete(waiters).where(is_listed, sa.tuple_(waiters.c.run_pk, waiters.c.step).in_(waiter_keys))


def dequeue_waiters(db: Connection, steps: list[tuple[int, int]]) -> None:
    if steps:
        _delete_waiters(db, rows=steps, pks=list({run_pk for run_pk, _ in steps}))


@Prepared
def _select_first_waiters(_: Dialect) -> Any:
    state = sa.select(runs.c.state).where(runs.c.pk == waiters.c.run_pk).scalar_subquery()
    query = sa.select(*(waiters.c[name] for name in WaiterRow._fields), state).where(
        waiters.c.key == sa.bindparam("key")
    )
    return query.order_by(waiters.c.rank).limit(sa.bindparam("limit"))


def list_first_waiters(db: Connection, key: str, limit: int) -> list[tuple[WaiterRow, str | None]]:
    """Return the head of the wait queue of `key`, each waiter with the state of its run."""
    return [(WaiterRow(*row[:-1]), row[-1]) for row in _select_first_waiters(db, key=key, limit=limit)]

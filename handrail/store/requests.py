"""Statements on requests for a person's decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.store import run_relations
from handrail.store.sql.dialects import Dialect
from handrail.store.sql.filters import count_up_to, equals_literal, is_in_literals, match_filters, starts_with
from handrail.store.sql.statements import Connection, Prepared, get_column_names, select_row
from handrail.store.tables import requests, runs

OPEN, EXPIRED = "open", "expired"


@dataclass(slots=True)
class RequestRow:
    id: str
    run_pk: int
    step: int
    kind: str
    tool: str
    note: str
    arguments: str
    schema: str
    created_at: float
    policy: str = "{}"
    expires_at: float | None = None
    status: str = OPEN
    decisions: str = "[]"
    closed_at: float | None = None
    root_pk: int | None = None
    escalate_at: float | None = None
    tenant: str = ""


class RequestWithRun(NamedTuple):
    row: RequestRow
    run_id: str
    workflow: str
    principal: str | None


_IS_OPEN = equals_literal(requests.c.status, OPEN)
# An expired request counts as rejected.
_IS_REJECTED = is_in_literals(requests.c.status, ("rejected", EXPIRED))
_ROW = select_row(requests, RequestRow)
_COLUMNS = get_column_names(RequestRow)
_get_values = attrgetter(*_COLUMNS)
_upsert_requests = Prepared(lambda dialect: dialect.upsert_rows(requests, _COLUMNS))
_select_request = Prepared(lambda _: _ROW.where(requests.c.id == sa.bindparam("id")))
_select_open = Prepared(lambda dialect: _ROW.where(_IS_OPEN, dialect.is_in_array(requests.c.run_pk, "pks")))
_insert_requests = Prepared(
    lambda dialect: dialect.insert_rows(requests, _COLUMNS).on_conflict_do_nothing().returning(requests.c.id)
)


def is_open_at(now: float | None) -> sa.ColumnElement[bool]:
    """A request expires at `expires_at`, whether or not a worker has stored that status yet."""
    if now is None:
        return _IS_OPEN
    return _IS_OPEN & (requests.c.expires_at.is_(None) | (requests.c.expires_at > now))


def insert_new_requests(db: Connection, rows: Sequence[RequestRow]) -> list[RequestRow]:
    inserted_ids = set(_insert_requests.fetch_column(db, rows=list(map(_get_values, rows)))) if rows else set()
    return [request for request in rows if request.id in inserted_ids]


def save_requests(db: Connection, changed: Sequence[RequestRow]) -> None:
    if changed:
        _upsert_requests(db, rows=[_get_values(request) for request in changed])


def get_request(db: Connection, id: str) -> RequestRow:
    return RequestRow(*_select_request(db, id=id)[0])


def list_open_requests(db: Connection, pks: list[int]) -> list[RequestRow]:
    return [RequestRow(*row) for row in _select_open(db, pks=pks)] if pks else []


@Prepared
def _select_roots(dialect: Dialect) -> Any:
    return sa.select(requests.c.root_pk).where(_IS_OPEN, dialect.is_in_array(requests.c.root_pk, "pks")).distinct()


def find_roots_with_open_requests(db: Connection, pks: list[int]) -> Sequence[int]:
    """Return those of `pks` that have a descendant with an open request."""
    return _select_roots.fetch_column(db, pks=pks) if pks else ()


@Prepared
def _select_rejected_tools(_: Dialect) -> Any:
    rejected = sa.select(requests.c.tool).where(_IS_REJECTED, requests.c.kind == "tool")
    rejected = rejected.where(requests.c.closed_at <= sa.bindparam("until"))
    root_pk = sa.bindparam("root_pk", type_=sa.BigInteger)
    return sa.union(rejected.where(requests.c.run_pk == root_pk), rejected.where(requests.c.root_pk == root_pk))


def get_rejected_tools(db: Connection, root_pk: int, until: float) -> Sequence[str]:
    """Return the tools that had a call rejected by `until`, in a top-level run or any of its descendants."""
    return _select_rejected_tools.fetch_column(db, root_pk=root_pk, until=until)


def find_runs_with_expired_requests(db: Connection, now: float, limit: int) -> list[int]:
    return list(db.scalars(sa.select(requests.c.run_pk).where(_IS_OPEN, requests.c.expires_at <= now).limit(limit)))


def find_runs_to_escalate(db: Connection, now: float, limit: int) -> list[int]:
    return list(db.scalars(sa.select(requests.c.run_pk).where(requests.c.escalate_at <= now).limit(limit)))


def list_requests(
    db: Connection,
    *,
    limit: int | None,
    only_open: bool = True,
    now: float | None = None,
    id_prefix: str | None = None,
    run_pk: int | None = None,
    tenant: str | None = None,
    after: tuple[float, int, str] | None = None,
) -> list[RequestWithRun]:
    """Return requests, oldest first. `run_pk` selects those of that run and its descendants.

    `after` is the (created_at, step, id) of the last request on the previous page. With `now`, requests that have
    expired by then do not count as open.
    """
    query = _ROW.add_columns(runs.c.id, runs.c.workflow, runs.c.principal).join(runs, runs.c.pk == requests.c.run_pk)
    if only_open:
        query = query.where(is_open_at(now))
    if id_prefix is not None:
        query = query.where(starts_with(requests.c.id, id_prefix)).order_by(requests.c.id)
    if run_pk is not None:
        query = query.where(requests.c.run_pk.in_(run_relations.select_run_tree(run_pk)))
        query = query.order_by(requests.c.run_pk, requests.c.step)
    order = requests.c.created_at, requests.c.step, requests.c.id
    if after is not None:
        query = query.where(sa.tuple_(*order) > after)
    query = query.where(*match_filters(requests, {"tenant": tenant})).order_by(*order).limit(limit)
    return [RequestWithRun(RequestRow(*row[:-3]), *row[-3:]) for row in db.execute(query)]


def count_open_requests(db: Connection, tenant: str | None, at_most: int, now: float) -> int:
    query = sa.select(requests.c.created_at).where(is_open_at(now), *match_filters(requests, {"tenant": tenant}))
    return count_up_to(db, query, at_most)

"""Statements on sessions and their turns. Lock order: runs, then sessions."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.store import memories
from handrail.store.runs import IS_OPEN_IN_SESSION
from handrail.store.sql.dialects import Dialect
from handrail.store.sql.filters import Condition, select_newest
from handrail.store.sql.statements import Connection, Prepared, get_column_names, select_row, update_row
from handrail.store.tables import runs, sessions, turns

DEFAULT_LIFETIME = 30 * 86400.0
SessionKey = tuple[str, str]  # tenant and id


@dataclass(slots=True)
class SessionRow:
    pk: int
    tenant: str
    id: str
    owner: str | None
    holder: int | None
    turns: int
    summarised: int
    lifetime: float
    expires_at: float


@dataclass(slots=True)
class TurnRow:
    """The fields from `prompt` on are JSON."""

    session_pk: int
    number: int
    key: str
    run_id: str
    agent: str
    status: str
    at: float
    tokens: int
    prompt: str
    calls: str
    answer: str
    summary: str | None = None
    writes: str | None = None


class TurnWritesRow(NamedTuple):
    """`calls` and `answer` are empty unless `writes` is None."""

    number: int
    run_id: str
    status: str
    writes: str | None
    calls: str
    answer: str


_ROW = select_row(sessions, SessionRow)
_lock_session = Prepared(lambda _: _ROW.where(sessions.c.pk == sa.bindparam("pk")).with_for_update())


@Prepared
def _upsert_sessions(dialect: Dialect) -> Any:
    insert = dialect.insert_rows(sessions, get_column_names(SessionRow)[1:])
    upsert = insert.on_conflict_do_update(index_elements=["id", "tenant"], set_={"turns": sessions.c.turns})
    return upsert.returning(*_ROW.selected_columns)


def lock_or_insert_sessions(db: Connection, keys: Iterable[SessionKey], now: float) -> dict[SessionKey, SessionRow]:
    """Lock or create the sessions in key order, so that concurrent transactions cannot deadlock."""
    rows = [(*key, None, None, 0, 0, DEFAULT_LIFETIME, now + DEFAULT_LIFETIME) for key in sorted(set(keys))]
    locked = (SessionRow(*row) for row in _upsert_sessions(db, rows=rows))
    return {(row.tenant, row.id): row for row in locked}


def lock_session(db: Connection, pk: int) -> SessionRow | None:
    return next((SessionRow(*row) for row in _lock_session(db, pk=pk)), None)


def save_session(db: Connection, session: SessionRow) -> None:
    update_row(db, sessions, session)


@Prepared
def _select_next_run(dialect: Dialect) -> Any:
    in_session = runs.c.tenant == sa.bindparam("tenant"), runs.c.session == sa.bindparam("session")
    is_queued = *IS_OPEN_IN_SESSION, runs.c.parent_pk.is_(None), runs.c.wake_at.is_(None)
    is_included = dialect.is_in_array(runs.c.pk, "excluded_pks").is_(sa.false())
    return sa.select(runs.c.pk, runs.c.state).where(*in_session, *is_queued, is_included).order_by(runs.c.pk).limit(1)


def find_next_run(db: Connection, session: SessionRow, excluded_pks: Collection[int] = ()) -> tuple[int, str] | None:
    """Return the pk and state of the session's oldest open run. A delayed run counts once its delay has passed."""
    rows = _select_next_run(db, tenant=session.tenant, session=session.id, excluded_pks=list(excluded_pks))
    return next(((pk, state) for pk, state in rows), None)


def list_sessions(
    db: Connection, /, *, now: float, limit: int | None, before: int | None = None, **filters: Any
) -> list[SessionRow]:
    """Return unexpired sessions, newest first. `filters` are column values and `id_prefix`."""
    query = _ROW.where((sessions.c.expires_at > now) | sessions.c.holder.is_not(None))
    query = select_newest(sessions, query, limit, before, filters.pop("id_prefix", None), **filters)
    return [SessionRow(*row) for row in db.execute(query)]


def append_turn_if_new(db: Connection, session: SessionRow, turn: TurnRow) -> None:
    """Number and insert `turn`, unless its key is already stored. The caller must have locked the session."""
    if not db.scalar(sa.select(sa.exists().where(turns.c.session_pk == session.pk, turns.c.key == turn.key))):
        turn.number = session.turns = session.turns + 1
        db.execute(sa.insert(turns), asdict(turn))
        save_session(db, session)


def _match_turn_range(pk: int, after: int, through: int | None) -> Condition:
    within = sa.true() if through is None else turns.c.number <= through
    return sa.and_(turns.c.session_pk == pk, turns.c.number > after, within)


def list_turns(db: Connection, pk: int, after: int, through: int | None, limit: int | None = None) -> list[TurnRow]:
    query = select_row(turns, TurnRow).where(_match_turn_range(pk, after, through)).order_by(turns.c.number)
    return [TurnRow(*row) for row in db.execute(query.limit(limit))]


def list_turn_writes(db: Connection, pk: int, through: int) -> list[TurnWritesRow]:
    """Return the turns up to `through` that have writes or predate the `writes` column, oldest first."""
    is_unrecorded = turns.c.writes.is_(None)
    texts = (sa.case((is_unrecorded, column), else_="") for column in (turns.c.calls, turns.c.answer))
    query = sa.select(turns.c.number, turns.c.run_id, turns.c.status, turns.c.writes, *texts)
    query = query.where(_match_turn_range(pk, 0, through), is_unrecorded | (turns.c.writes != "[]"))
    return [TurnWritesRow(*row) for row in db.execute(query.order_by(turns.c.number))]


def get_turn_token_counts(db: Connection, pk: int, after: int, through: int) -> dict[int, int]:
    """Return the token count of each turn by its number, oldest first."""
    query = sa.select(turns.c.number, turns.c.tokens).where(_match_turn_range(pk, after, through))
    return {row.number: row.tokens for row in db.execute(query.order_by(turns.c.number))}


def get_summary(db: Connection, pk: int, number: int) -> str | None:
    value: str | None = db.scalar(sa.select(turns.c.summary).where(_match_turn_range(pk, number - 1, number)))
    return value


def save_summary(db: Connection, session: SessionRow, number: int, text: str) -> None:
    """Store a summary in the locked session. Earlier summaries are kept, because a suspended run may use one."""
    if number > session.summarised:
        db.execute(sa.update(turns).where(_match_turn_range(session.pk, number - 1, number)).values(summary=text))
        session.summarised = number
        save_session(db, session)


def clear_contents(db: Connection, pks: list[int]) -> None:
    """Delete the sessions' turns and memories, which the next user of the same session id must not see."""
    keys = db.execute(sa.select(sessions.c.tenant, sessions.c.id).where(sessions.c.pk.in_(pks))).all()
    memories.delete_namespaces(db, [(tenant, memories.get_session_owner(id)) for tenant, id in keys])
    db.execute(sa.delete(turns).where(turns.c.session_pk.in_(pks)))


def delete_sessions(db: Connection, pks: list[int]) -> None:
    clear_contents(db, pks)
    db.execute(sa.delete(sessions).where(sessions.c.pk.in_(pks)))


def delete_expired_sessions(db: Connection, now: float, limit: int) -> int:
    expired = sa.select(sessions.c.pk).where(sessions.c.expires_at <= now, sessions.c.holder.is_(None))
    if pks := list(db.scalars(expired.limit(limit).with_for_update(skip_locked=True))):
        delete_sessions(db, pks)
    return len(pks)

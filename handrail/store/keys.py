"""Statements on API keys and their tickets (login links and console sessions). Only digests are stored."""

from typing import NamedTuple

import sqlalchemy as sa

from handrail.store.sql.filters import Condition
from handrail.store.sql.statements import Connection, Prepared, insert_into, select_row
from handrail.store.tables import keys, tickets

LOGIN, SESSION = "login", "session"


class KeyRow(NamedTuple):
    digest: str
    name: str
    tenant: str | None
    scopes: str
    roles: str
    created_at: float
    revoked_at: float | None = None


_ROW = select_row(keys, KeyRow)
_IS_ACTIVE = keys.c.revoked_at.is_(None)
_select_active = Prepared(lambda dialect: _ROW.where(dialect.is_in_array(keys.c.digest, "digests"), _IS_ACTIVE))


def insert_key_if_name_is_free(db: Connection, key: KeyRow) -> bool:
    """Insert `key` unless an active key has its name, and return whether it is stored."""
    db.execute(insert_into(db, keys).values(key._asdict()).on_conflict_do_nothing())
    return bool(get_active_keys(db, [key.digest]))


def get_active_keys(db: Connection, digests: list[str]) -> list[KeyRow]:
    return [KeyRow(*row) for row in _select_active(db, digests=digests)]


def find_key_by_name(db: Connection, name: str) -> KeyRow | None:
    row = db.execute(_ROW.where(keys.c.name == name, _IS_ACTIVE)).first()
    return KeyRow(*row) if row else None


def list_keys(db: Connection) -> list[KeyRow]:
    return [KeyRow(*row) for row in db.execute(_ROW.order_by(keys.c.name, keys.c.created_at))]


def revoke_key(db: Connection, name: str, now: float) -> bool:
    """Revoke the key called `name`, and return whether any key has ever had that name."""
    revoked_at = sa.func.coalesce(keys.c.revoked_at, now)
    return db.execute(sa.update(keys).where(keys.c.name == name).values(revoked_at=revoked_at)).rowcount > 0


def insert_ticket(db: Connection, digest: str, kind: str, key_digest: str, expires_at: float) -> None:
    values = {"digest": digest, "kind": kind, "key_digest": key_digest, "expires_at": expires_at}
    db.execute(insert_into(db, tickets).values(values).on_conflict_do_nothing())


def find_key_by_ticket(db: Connection, digest: str, kind: str, now: float) -> KeyRow | None:
    query = _ROW.join(tickets, tickets.c.key_digest == keys.c.digest)
    row = db.execute(query.where(_IS_ACTIVE, *_match_valid_ticket(digest, kind, now))).first()
    return KeyRow(*row) if row else None


def redeem_login_ticket(db: Connection, login_digest: str, session_digest: str, now: float, expires_at: float) -> bool:
    """Convert a login ticket into a session ticket. Of two concurrent calls, only one finds the login ticket."""
    values = {"digest": session_digest, "kind": SESSION, "expires_at": expires_at}
    db.execute(sa.update(tickets).where(*_match_valid_ticket(login_digest, LOGIN, now)).values(values))
    return find_key_by_ticket(db, session_digest, SESSION, now) is not None


def delete_ticket(db: Connection, digest: str) -> None:
    db.execute(sa.delete(tickets).where(tickets.c.digest == digest))


def delete_expired_tickets(db: Connection, now: float) -> None:
    db.execute(sa.delete(tickets).where(tickets.c.expires_at <= now))


def _match_valid_ticket(digest: str, kind: str, now: float) -> tuple[Condition, ...]:
    return tickets.c.digest == digest, tickets.c.kind == kind, tickets.c.expires_at > now

"""A transaction that belongs to the caller: a SQLAlchemy session or connection."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from handrail.core.errors import InvalidInput
from handrail.store.sql.database import Database
from handrail.store.sql.statements import Connection


def get_connection(transaction: Any, database: Database) -> Connection:
    """Return the connection of `transaction`, which must be on `database`, or no worker would find the run."""
    from sqlalchemy.orm import Session, scoped_session

    if not isinstance(transaction, Session | scoped_session | sa.Connection):
        type_name = type(transaction).__name__
        advice = " With an async one, use astart()." if hasattr(transaction, "run_sync") else ""
        raise InvalidInput(f"transaction= takes a SQLAlchemy session or connection, got {type_name}.{advice}")
    db = transaction if isinstance(transaction, sa.Connection) else transaction.connection()
    is_same_dialect = db.dialect.name == database.url.get_backend_name()
    if not is_same_dialect or not database.dialect.is_same_database(db, database.url, database.write_now):
        raise InvalidInput(f"transaction= must be on Handrail's own database, {database}.")
    return db


def call_after_commit(transaction: Any, action: Callable[[], None]) -> None:
    """Call `action` when a session commits. A plain connection has no such event, so workers must poll."""
    if not isinstance(transaction, sa.Connection):
        session = transaction() if callable(transaction) else transaction
        if "handrail" not in session.info:
            sa.event.listen(session, "after_commit", _run_actions)
        session.info.setdefault("handrail", []).append(action)


def _run_actions(session: Any) -> None:
    actions, session.info["handrail"] = session.info["handrail"], []
    for action in actions:
        action()

"""Statements on a run's inbox: signals, decisions and late results."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from handrail.store.sql.dialects import Dialect, WriteGuard
from handrail.store.sql.statements import Connection, Prepared, get_column_names, select_row
from handrail.store.tables import messages


@dataclass(slots=True)
class MessageRow:
    run_pk: int
    number: int
    kind: str
    step: int | None
    name: str | None
    sender_id: str | None
    body: str
    created_at: float


_get_values = attrgetter(*get_column_names(MessageRow))
_select_was_sent = Prepared(lambda _: _select_exists(messages.c.sender_id == sa.bindparam("sender_id")))
_select_has_unread = Prepared(lambda _: _select_exists(messages.c.name == sa.bindparam("name"), ~messages.c.consumed))


def to_unread_row(message: MessageRow) -> tuple[Any, ...]:
    return *_get_values(message), False


def build_message_insert(dialect: Dialect, guard: WriteGuard) -> Any:
    return dialect.insert_rows(messages, [*get_column_names(MessageRow), "consumed"], "messages", guard)


def _select_exists(*conditions: Any) -> Any:
    return sa.select(sa.exists().where(messages.c.run_pk == sa.bindparam("run_pk"), *conditions))


def has_message_from(db: Connection, run_pk: int, sender_id: str) -> bool:
    return bool(_select_was_sent.fetch_value(db, run_pk=run_pk, sender_id=sender_id))


def has_unread_signal(db: Connection, run_pk: int, name: str) -> bool:
    return bool(_select_has_unread.fetch_value(db, run_pk=run_pk, name=name))


@Prepared
def _select_unread(dialect: Dialect) -> Any:
    cursor = dialect.unpack_rows([messages.c.run_pk, messages.c.number])
    is_newer = dialect.join_on_pk(messages.c.run_pk, cursor["run_pk"]), messages.c.number > cursor["number"]
    return select_row(messages, MessageRow).where(*is_newer, ~messages.c.consumed).order_by(messages.c.number)


def get_unread_messages(db: Connection, last_numbers: dict[int, int]) -> dict[int, list[MessageRow]]:
    """Return each run's unconsumed messages after its inbox number in `last_numbers`, oldest first."""
    messages_by_run: dict[int, list[MessageRow]] = {}
    if last_numbers:
        for row in _select_unread(db, rows=list(last_numbers.items()), pks=list(last_numbers)):
            messages_by_run.setdefault(row[0], []).append(MessageRow(*row))
    return messages_by_run


def build_consumed_update(dialect: Dialect, guard: WriteGuard) -> Any:
    run_pk, number = dialect.unpack_rows([messages.c.run_pk, messages.c.number], "consumed_keys").values()
    is_match = dialect.join_on_pk(messages.c.run_pk, run_pk), messages.c.number == number
    return sa.update(messages).where(*is_match, guard(run_pk)).values(consumed=True)

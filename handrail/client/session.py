"""The handle on a session: a conversation that continues across runs."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handrail.client.records import parse_optional_json, to_datetime
from handrail.core.errors import WrongState
from handrail.core.event_loop import make_sync
from handrail.engine.commands.executor import CommandExecutor
from handrail.store import runs, sessions
from handrail.store.sessions import SessionRow, TurnRow
from handrail.store.sql.statements import Connection


@dataclass(frozen=True)
class Turn:
    """One turn of a session: a prompt, the tool calls that it caused, and the answer."""

    number: int
    run_id: str
    agent: str
    status: str  # One of success, partial, failed and cancelled.
    at: datetime
    prompt: str
    calls: list[dict[str, Any]]  # Each call has the keys name, arguments, outcome and result.
    answer: str
    summary: str | None  # A summary of this turn and all earlier ones, if one was made at this turn.

    @classmethod
    def from_row(cls, row: TurnRow) -> Turn:
        keys = ("name", "arguments", "outcome", "result")
        calls = [{key: call[key] for key in keys} for reply in json.loads(row.calls) for call in reply["calls"]]
        texts = json.loads(row.prompt), calls, json.loads(row.answer), parse_optional_json(row.summary)
        return cls(row.number, row.run_id, row.agent, row.status, to_datetime(row.at), *texts)


class Session:
    """A conversation that continues across runs. The attributes are a snapshot from when it was read."""

    def __init__(self, executor: CommandExecutor, row: SessionRow) -> None:
        self._executor, self._pk = executor, row.pk
        self.id, self.tenant, self.last_turn, self.busy = row.id, row.tenant or None, row.turns, row.holder is not None
        self.principal = row.owner  # None if the session is shared.
        self.expires_at = to_datetime(row.expires_at)

    def __repr__(self) -> str:
        return f"<Session {self.id}>"

    async def ahistory(self, *, after: int = 0, limit: int | None = None) -> list[Turn]:
        """Return the full turns after the number `after`, oldest first, including those that have been summarized."""
        rows = await self._executor.read(sessions.list_turns, self._pk, after, None, limit)
        return [Turn.from_row(row) for row in rows]

    async def adelete(self) -> None:
        """Delete the session, so that its id starts a new conversation. Its runs remain until they are pruned."""

        def delete_if_idle(db: Connection) -> None:
            if (row := sessions.lock_session(db, self._pk)) and row.holder is not None:
                run = runs.get_run(db, row.holder).id
                raise WrongState(f"Session {self.id} is in a turn. Wait for it, or run: handrail cancel {run}")
            sessions.delete_sessions(db, [self._pk])

        await self._executor.database.write(delete_if_idle)

    history = make_sync(ahistory)
    delete = make_sync(adelete)

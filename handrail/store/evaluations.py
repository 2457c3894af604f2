"""Statements that select runs for an evaluation, prepare its temporary database, and store its reports."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store.feedback import has_feedback
from handrail.store.sql.filters import select_newest
from handrail.store.sql.statements import Connection, select_row
from handrail.store.tables import evaluations, messages, runs, sessions, turns

_NEVER = 1e15


class OpenRunRow(NamedTuple):
    pk: int
    state: str
    worker_id: str | None
    wake_at: float | None


def list_finished_run_pks(
    db: Connection, /, *, verdict: str | None, since: float, limit: int, **filters: str | None
) -> list[int]:
    """Return the pks of done and failed top-level runs, newest first. `verdict="any"` selects all rated runs."""
    is_finished = runs.c.state.in_([State.DONE.value, State.FAILED.value])
    query = sa.select(runs.c.pk).where(is_finished, runs.c.parent_pk.is_(None), runs.c.created_at >= since)
    if verdict:
        query = query.where(has_feedback(None if verdict == "any" else verdict))
    return list(db.scalars(select_newest(runs, query, limit, None, None, **filters)))


def list_signals(db: Connection, run_pk: int) -> Sequence[Sequence[Any]]:
    """Return the name and body of each signal, oldest first."""
    query = sa.select(messages.c.name, messages.c.body).where(messages.c.run_pk == run_pk, messages.c.kind == "signal")
    return db.execute(query.order_by(messages.c.number)).all()


def list_session_turns(db: Connection, pk: int, after: int, through: int) -> Sequence[Any]:
    """Return the turns from `after` to `through` inclusive. The summary of turn `after` covers all earlier turns."""
    query = sa.select(turns.c.number, turns.c.prompt, turns.c.calls, turns.c.answer, turns.c.summary)
    query = query.where(turns.c.session_pk == pk, turns.c.number.between(after, through))
    return db.execute(query.order_by("number")).all()


def insert_session(
    db: Connection, id: str, tenant: str, earlier: Sequence[Mapping[str, Any]], *, summarised: int
) -> None:
    """Insert a session that never expires. Each turn in `earlier` has a prompt, calls, answer, summary and tokens."""
    values = {"id": id, "tenant": tenant, "turns": len(earlier), "summarised": summarised}
    pk = db.scalar(sa.insert(sessions).values(**values, lifetime=_NEVER, expires_at=_NEVER).returning(sessions.c.pk))
    shared = {"session_pk": pk, "run_id": "", "agent": "", "status": "success", "at": 0.0}
    db.execute(sa.insert(turns), [{**shared, **turn, "number": n, "key": str(n)} for n, turn in enumerate(earlier, 1)])


def list_open_runs(db: Connection) -> list[OpenRunRow]:
    """Return up to 200 non-terminal runs from one snapshot, beginning with those that can make progress."""
    is_open = runs.c.state.in_([state.value for state in State if state not in TERMINAL_STATES])
    query = select_row(runs, OpenRunRow).where(is_open)
    is_suspended = runs.c.state.in_([State.WAITING.value, State.PAUSED.value]) & runs.c.worker_id.is_(None)
    return [
        OpenRunRow(*row) for row in db.execute(query.order_by(is_suspended, runs.c.wake_at.nulls_last()).limit(200))
    ]


def save_report(db: Connection, id: str, at: float, summary: str, report: str) -> None:
    db.execute(sa.delete(evaluations).where(evaluations.c.id == id))  # the transaction may be retried after its commit
    db.execute(sa.insert(evaluations).values(id=id, created_at=at, summary=summary, report=report))


def list_report_summaries(db: Connection, limit: int) -> Sequence[str]:
    return db.scalars(sa.select(evaluations.c.summary).order_by(evaluations.c.created_at.desc()).limit(limit)).all()


def get_report(db: Connection, id: str) -> str | None:
    value: str | None = db.scalar(sa.select(evaluations.c.report).where(evaluations.c.id == id))
    return value


def delete_reports(db: Connection, before: float) -> None:
    db.execute(sa.delete(evaluations).where(evaluations.c.created_at < before))

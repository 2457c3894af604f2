"""Ratings of runs as right or wrong."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handrail.client.records import Step, parse_optional_json, to_datetime
from handrail.core.errors import InvalidInput
from handrail.core.principal import Principal
from handrail.core.text import format_value
from handrail.engine.commands.transaction import Transaction
from handrail.engine.trace_ids import get_trace_id
from handrail.statemachine.states import State
from handrail.store import feedback, run_history, runs
from handrail.store.feedback import FeedbackRow
from handrail.store.sql.statements import Connection

RIGHT, WRONG = "right", "wrong"
MAX_COMMENT_CHARS = 10_000


@dataclass(frozen=True)
class Feedback:
    """One person's rating of a run. `verdict` is "right" or "wrong"."""

    verdict: str
    comment: str | None
    by: str
    at: datetime

    @classmethod
    def from_row(cls, row: FeedbackRow) -> Feedback:
        return cls(row.verdict, json.loads(row.comment), row.author, to_datetime(row.at))


@dataclass(frozen=True)
class RatedRun:
    """A run that has feedback, with its input, result and steps."""

    id: str
    workflow: str
    tenant: str | None
    state: State
    trace_id: str
    feedback: list[Feedback]
    input: Any
    output: Any
    error: dict[str, Any] | None
    steps: list[Step]
    children: dict[str, list[Step]]  # The steps of every descendant run, by run id.


def validate_verdict(verdict: object) -> str:
    if verdict not in (RIGHT, WRONG):
        raise InvalidInput(f'A verdict is "{RIGHT}" or "{WRONG}", got {format_value(verdict)}.')
    return str(verdict)


def save_feedback(transaction: Transaction, pk: int, by: Principal, verdict: str, comment: str | None) -> Feedback:
    """Replace the rating by the same person, if any. The audit trail keeps both verdicts."""
    if not isinstance(comment, str | None) or len(comment or "") > MAX_COMMENT_CHARS:
        raise InvalidInput(f"A comment is text of at most {MAX_COMMENT_CHARS:,} characters.")
    row = FeedbackRow(pk, by.id, validate_verdict(verdict), json.dumps(comment or None), transaction.now)
    transaction.lock_run(pk, by)  # Without the lock, concurrent pruning would leave the row orphaned.
    feedback.save_feedback(transaction.db, row)
    transaction.record_event(pk, "feedback", {"verdict": verdict})
    return Feedback.from_row(row)


def list_feedback(db: Connection, pk: int) -> list[Feedback]:
    return [Feedback.from_row(row) for row in feedback.list_feedback(db, pk)]


def list_rated_runs(
    db: Connection, verdict: str | None, workflow: str | None, tenant: str | None, limit: int, before: int | None
) -> tuple[list[RatedRun], int | None]:
    """Return rated runs, newest first, and the `before` value of the next page."""
    verdict = None if verdict is None else validate_verdict(verdict)
    pks = feedback.list_rated_run_pks(db, verdict, before=before, limit=limit + 1, workflow=workflow, tenant=tenant)
    families = (run_history.list_run_tree_histories(db, pk) for pk in pks[:limit])
    return [_build_rated_run(db, *family) for family in families if family], pks[limit - 1] if pks[limit:] else None


def _build_rated_run(db: Connection, history: run_history.RunHistory, *descendants: run_history.RunHistory) -> RatedRun:
    run = history.run
    return RatedRun(
        id=run.id,
        workflow=run.workflow,
        tenant=run.tenant or None,
        state=State(run.state),
        trace_id=f"{get_trace_id(runs.get_run_spec(db, run.root_pk) if run.root_pk else history.spec):032x}",
        feedback=list_feedback(db, run.pk),
        input=parse_optional_json(history.spec.input),
        output=parse_optional_json(history.output),
        error=parse_optional_json(history.error) if run.state == State.FAILED else None,
        steps=list(map(Step.from_row, history.steps)),
        children={child.run.id: list(map(Step.from_row, child.steps)) for child in descendants},
    )

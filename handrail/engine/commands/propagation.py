"""Pauses, resumes and cancels locked runs together with their descendants."""

from collections.abc import Iterable

from handrail.core.text import format_timestamp
from handrail.engine.commands import approvals
from handrail.engine.commands.transaction import Transaction
from handrail.engine.steps import (
    QUEUED_TOOL_PREFIX,
    UNDO_SUFFIX,
    DecisionRequired,
    Done,
    RequestKind,
    StepKind,
    resolve_in_doubt,
)
from handrail.statemachine.states import TERMINAL_STATES, State, StepStatus
from handrail.store import limits, requests, run_relations, steps
from handrail.store.runs import RunRow

PAUSED_WITH_PARENT = "Paused with its parent"  # resume_runs() compares stored reasons with this text.
PAST_DEADLINE = "Cancelled at its deadline"


def pause_runs(transaction: Transaction, targets: list[RunRow], reason: str) -> None:
    while targets:
        for run in targets:
            if run.state != State.PAUSED:
                transaction.change_state(run, "pause", State.PAUSED, reason)
                transaction.notify_run(run)
        targets, reason = _lock_open_children(transaction, targets), PAUSED_WITH_PARENT


def resume_runs(transaction: Transaction, targets: list[RunRow]) -> None:
    """A child that was paused independently of its parent stays paused."""
    while targets:
        for run in targets:
            _resume_run(transaction, run)
        targets = [child for child in _lock_open_children(transaction, targets) if child.reason == PAUSED_WITH_PARENT]


def cancel_runs(transaction: Transaction, targets: Iterable[RunRow], reason: str, *, undo: bool = True) -> list[RunRow]:
    """Return the affected runs. One that must undo writes or report a tool's outcome ends after a worker does so."""
    affected = []
    while level := [run for run in targets if run.state not in TERMINAL_STATES and not (run.cancelling and undo)]:
        begun_pks = [run.pk for run in level if run.claim]
        unfinished = steps.list_unfinished_steps(transaction.db, begun_pks) if undo else []
        in_saga = {row.run_pk for row in unfinished if row.kind == StepKind.SAGA}
        for run in level:
            if run.pk in in_saga or (run.claim and run.workflow.startswith(QUEUED_TOOL_PREFIX)):
                run.cancelling = reason
                transaction.record_event(run.pk, "cancel.requested", {"reason": reason})
                _resume_run(transaction, run)
                transaction.wake_run(run)
            else:
                transaction.change_state(run, "cancel", State.CANCELLED, reason)
            transaction.notify_run(run)
        open_rows = requests.list_open_requests(transaction.db, begun_pks)
        withdrawn = [row for row in open_rows if row.kind != RequestKind.IN_DOUBT]
        approvals.close_requests(transaction, withdrawn, "withdrawn", why=reason)
        finalize_cancelled_runs(transaction, *level)
        affected += level
        children = _lock_open_children(transaction, level)
        targets = [run for run in children if not (undo and run.workflow.endswith(UNDO_SUFFIX))]
        reason = "Cancelled with its parent"
    return affected


def finalize_cancelled_runs(transaction: Transaction, *candidates: RunRow) -> None:
    """Close the open steps of cancelled runs, which are never replayed. An in-doubt write gets a request instead."""
    cancelled = {run.pk: run for run in candidates if run.state == State.CANCELLED and run.claim and not run.worker_id}
    if not cancelled:
        return
    db, now = transaction.db, transaction.now
    unfinished = steps.list_unfinished_steps(db, list(cancelled))
    unread = transaction.get_unread(dict.fromkeys(cancelled, 0))
    limits.dequeue_waiters(db, [(row.run_pk, row.number) for row in unfinished if row.status == StepStatus.THROTTLED])
    new_requests = []
    settled: dict[int, list[int]] = {}
    for row in unfinished:
        step_messages = [message for message in unread.get(row.run_pk, ()) if message.step == row.number]
        outcome = resolve_in_doubt(row.name, step_messages) if row.in_doubt else None
        row.wake_at = None
        if row.in_doubt and outcome is None:
            row.status, row.note = StepStatus.IN_DOUBT, f"{row.name} may have happened before the run was cancelled"
            required = DecisionRequired(RequestKind.IN_DOUBT, row.note, policy=row.get_metadata("deciders", "{}"))
            new_requests.append(approvals.build_request(row, required, row.note, now, cancelled[row.run_pk].root_pk))
            continue
        if row.status == StepStatus.QUEUED:
            row.remark = f"Its outcome is in the run {row.get_metadata('child')}."
        row.status, row.in_doubt, row.note, row.finished_at = StepStatus.WITHDRAWN, False, None, now
        if isinstance(outcome, Done):
            row.status, row.output, row.error = StepStatus.DONE, outcome.output, None
        elif outcome:
            row.status, row.error = outcome.status, outcome.error
        settled.setdefault(row.run_pk, []).append(row.number)
    steps.save_steps(db, [steps.snapshot_step(row) for row in unfinished])
    approvals.withdraw_requests(transaction, settled)
    approvals.open_requests(transaction, new_requests)


def describe_start_delay(begins_at: float) -> str:
    return f"Starts at {format_timestamp(begins_at)}"


def _resume_run(transaction: Transaction, run: RunRow) -> None:
    if run.state != State.PAUSED:
        return
    run.crashes, run.refused_by = 0, None
    if run.begins_at is not None and run.begins_at > transaction.now:
        transaction.change_state(run, "resume", State.WAITING, describe_start_delay(run.begins_at))
        run.wake_at = run.begins_at
    else:
        transaction.change_state(run, "resume", State.RUNNING if run.worker_id else State.PENDING)
    transaction.notify_run(run)


def _lock_open_children(transaction: Transaction, parents: list[RunRow]) -> list[RunRow]:
    pks = run_relations.list_open_children(transaction.db, [run.pk for run in parents if run.claim])
    return [child for child in transaction.lock_runs(pks).values() if child.state not in TERMINAL_STATES]

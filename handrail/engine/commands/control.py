"""Commands on one run, including callbacks. Each does its own authorization, transition, audit record and wake-up."""

import hmac
import json
import re

from handrail.core.errors import NotFound, WrongState
from handrail.core.principal import Principal
from handrail.core.text import format_advice
from handrail.engine.commands import approvals, propagation
from handrail.engine.commands.retry_fork import supersede_unreachable_writes
from handrail.engine.commands.transaction import Transaction
from handrail.engine.input_schemas import check_value
from handrail.engine.steps import RESULT, SIGNAL_MESSAGE, ActiveStep, find_reported_result
from handrail.statemachine.states import TERMINAL_STATES, State, StepStatus
from handrail.store import messages, runs, steps
from handrail.store.runs import RunRow
from handrail.store.steps import StepRow


def pause_run(transaction: Transaction, pk: int, by: Principal) -> None:
    run = transaction.lock_run(pk, by)
    _require_open(run, "paused")
    advice = format_advice("To go on,", f"resume {run.id}")
    propagation.pause_runs(transaction, [run], f"Paused by {by.id}. {advice}")


def resume_run(transaction: Transaction, pk: int, by: Principal, repeat_writes: bool = False) -> None:
    run = transaction.lock_run(pk, by)
    _require_open(run, "resumed")
    if repeat_writes:
        supersede_unreachable_writes(transaction, run)
    propagation.resume_runs(transaction, [run])


def cancel_run(transaction: Transaction, pk: int, by: Principal, undo: bool = True) -> tuple[str, list[StepRow]]:
    """Return the run's state, and the in-doubt writes of the run and its descendants."""
    transaction.lock_runs(filter(None, [pk, runs.get_run(transaction.db, pk).parent_pk]))  # Parents are locked first.
    run = transaction.lock_run(pk, by)
    affected = propagation.cancel_runs(transaction, [run], f"Cancelled by {by.id}", undo=undo)
    unfinished = steps.list_unfinished_steps(transaction.db, list({pk, *(member.pk for member in affected)}))
    return run.state, [row for row in unfinished if row.in_doubt]


def send_signal(transaction: Transaction, pk: int, by: Principal, name: str, value: str, sender_id: str) -> None:
    run = transaction.lock_run(pk, by)
    sender_id = json.dumps([name, sender_id])
    if run.inbox and messages.has_message_from(transaction.db, pk, sender_id):
        return
    _require_open(run, "signalled")
    receives = (
        json.loads(row.input or "") for row in steps.list_unfinished_steps(transaction.db, [pk]) if row.kind == "signal"
    )
    awaited = next((receive for receive in receives if receive["name"] == name), None)
    # The type of a signal that is early, or queued behind another, is not known yet. The worker validates those.
    if awaited and awaited["schema"] and not (run.inbox and messages.has_unread_signal(transaction.db, pk, name)):
        check_value(json.dumps(awaited["schema"]), value, f'Run {run.id} expects another value for the signal "{name}"')
    transaction.post_message(run, SIGNAL_MESSAGE, value, name=name, sender_id=sender_id)
    transaction.record_event(pk, "signal.sent", {"name": name})
    if awaited:
        transaction.wake_run(run)


def report_late_result(transaction: Transaction, pk: int, step: int, output: str) -> None:
    """Record a write that succeeded on a worker that has lost its claim."""
    run = transaction.lock_run(pk)
    in_doubt = any(row.number == step and row.in_doubt for row in steps.list_unfinished_steps(transaction.db, [pk]))
    transaction.record_event(pk, "write.finished_late", {"step": step, "settled_doubt": in_doubt})
    if in_doubt:
        deliver_outcome(transaction, run, step, RESULT, output, tag=None)


def deliver_outcome(transaction: Transaction, run: RunRow, step: int, kind: str, body: str, tag: str | None) -> None:
    """Post an external outcome to `step`, and withdraw its in-doubt request if it has one."""
    transaction.post_message(run, kind, body, step=step, name=tag)
    approvals.withdraw_requests(transaction, {run.pk: [step]})
    transaction.wake_run(run)
    propagation.finalize_cancelled_runs(transaction, run)


def _require_open(run: RunRow, action: str) -> None:
    if run.state in TERMINAL_STATES:
        advice = f" To reopen it, run: handrail retry {run.id}" if run.state == State.FAILED else ""
        raise WrongState(f"Run {run.id} is {run.state}, so it cannot be {action}.{advice}")


# A callback token identifies a deferred step, and its signature proves that the step's tool issued it.
_TOKEN = re.compile(r"([0-9]{1,18})-([0-9]{1,9})-([0-9a-f]{8})-([0-9a-f]{32})")
_INVALID_TOKEN_MESSAGE = "This callback token is not valid, or its run has been pruned."


def build_callback_token(step: ActiveStep) -> str:
    signed = f"{step.row.run_pk}-{step.row.number}-{get_step_tag(step)}"
    return f"{signed}-{_compute_signature(step.host.spec.uid, signed)}"


def get_step_tag(step: ActiveStep) -> str:
    """A read is not stored before it starts, so after a crash another step may get its number. The tag detects that."""
    return step.key[:8]


def complete_call(transaction: Transaction, token: str, kind: str, body: str) -> bool:
    """Return whether this gave the call its outcome. If not, the call already had one or is no longer awaited."""
    parts = _TOKEN.fullmatch(token) if isinstance(token, str) else None
    run = transaction.lock_runs([int(parts[1])]).get(int(parts[1])) if parts else None
    if not (parts and run):
        raise NotFound(_INVALID_TOKEN_MESSAGE)
    if not hmac.compare_digest(
        parts[4], _compute_signature(runs.get_run_spec(transaction.db, run.pk).uid, token[: parts.end(3)])
    ):
        raise NotFound(_INVALID_TOKEN_MESSAGE)
    number = int(parts[2])
    row = steps.get_step(
        transaction.db, run.pk, number
    )  # This is None if the callback arrived before the tool returned.
    step_messages = [
        message for message in transaction.get_unread({run.pk: 0}).get(run.pk, []) if message.step == number
    ]
    if (row.status not in StepStatus.OPEN if row else run.state in TERMINAL_STATES) or find_reported_result(
        step_messages
    ):
        return False
    if kind == RESULT and row and (schema := row.get_metadata("expects")):
        check_value(json.dumps(schema), body, f"The result does not fit {row.name}")
    transaction.record_event(run.pk, "call.completed", {"step": number})
    deliver_outcome(transaction, run, number, kind, body, parts[3])
    return True


def _compute_signature(uid: str, text: str) -> str:
    return hmac.new(uid.encode(), text.encode(), "sha256").hexdigest()[:32]

"""Child runs start in a commit of their parent, and report their result to it in their own last commit."""

import json

from handrail.core.error_codec import encode_failure
from handrail.core.errors import RunCancelled, RunFailed
from handrail.engine.commands.retry_fork import reopen_run
from handrail.engine.commands.start import StartRequest, TimeSpec, start_if_new
from handrail.engine.commands.transaction import Transaction
from handrail.engine.steps import FAILURE, QUEUED_TOOL_PREFIX, RESULT, UNDO_SUFFIX, StepKind
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import runs
from handrail.store.runs import RunRow, RunSpec


def start_children(transaction: Transaction, children: list[RunSpec]) -> None:
    """A retried step requests the same child again. That child is reopened, so none of its writes repeats."""
    if not children:
        return
    starts = [StartRequest(child, transaction.actor) for child in children]
    for start in (start for start in starts if not start.spec.workflow.endswith(UNDO_SUFFIX)):
        # A child inherits its parent's deadline, so that its own commits deny the intent of a late write.
        deadline = transaction.lock_run(start.spec.parent_pk or 0).deadline
        start.deadline = None if deadline is None else TimeSpec(deadline, is_relative=False)
    results = start_if_new(transaction, starts)
    created = {run.pk for run in transaction.created}
    for child in transaction.lock_runs(pk for pk in results if isinstance(pk, int) and pk not in created).values():
        retried = child.state == State.FAILED and not _is_tool_run(child) and reopen_run(transaction, child) is None
        if child.state in TERMINAL_STATES and not retried:
            transaction.ended[child.pk] = child


def report_to_parents(transaction: Transaction) -> None:
    children = [run for run in transaction.ended.values() if run.parent_pk is not None]
    if not children:
        return
    parents = transaction.lock_runs(child.parent_pk or 0 for child in children)
    previously_ended_pks = [child.pk for child in children if not (child.output or child.error)]
    results_by_pk = {row.pk: row for row in runs.get_run_results(transaction.db, previously_ended_pks, TERMINAL_STATES)}
    for child in children:
        parent = parents[child.parent_pk or 0]
        if parent.state not in TERMINAL_STATES:
            result = results_by_pk.get(child.pk) or child
            kind, body = _build_result_message(child, result.output, result.error)
            transaction.post_message(parent, kind, body, step=child.parent_step, name=StepKind.CHILD)
            transaction.wake_run(parent)


def _build_result_message(child: RunRow, output: str | None, error: str | None) -> tuple[str, str]:
    """Return a message kind and body. A tool call that started reports its real outcome, even after a cancel."""
    if output and (child.state == State.DONE or _is_tool_run(child)):
        return RESULT, output
    failure = json.loads(error or "{}")
    if error and _is_tool_run(child) and failure["type"] != "CancelledError":
        return FAILURE, error
    if child.state == State.FAILED:
        return FAILURE, encode_failure(RunFailed(f"Child run {child.id} failed: {failure['message']}"))
    return FAILURE, encode_failure(RunCancelled(f"Child run {child.id} has no result. {child.reason}."))


def _is_tool_run(child: RunRow) -> bool:
    return child.workflow.startswith(QUEUED_TOOL_PREFIX)

"""Continues from a point in a journal: a retry in the same run, and a fork in a new run."""

import json
import math
from dataclasses import replace
from itertools import takewhile

from handrail.core.errors import InvalidInput, NotAllowed, WrongState
from handrail.core.principal import Principal
from handrail.engine.commands.approvals import get_rejected_tools
from handrail.engine.commands.sessions import build_fork_context
from handrail.engine.commands.start import StartRequest, start_if_new
from handrail.engine.commands.transaction import Transaction
from handrail.engine.steps import (
    CANCEL_REMARK,
    QUEUED_TOOL_PREFIX,
    UNDO_SUFFIX,
    WRITE_KINDS,
    StepKind,
    has_taken_effect,
)
from handrail.statemachine.states import TERMINAL_STATES, State, StepStatus
from handrail.store import runs, steps
from handrail.store.runs import RunRow
from handrail.store.steps import StepRow

EFFECT_KINDS = WRITE_KINDS | {StepKind.CHILD}


def may_have_written(row: StepRow) -> bool:
    if row.kind not in WRITE_KINDS:
        return row.kind == StepKind.CHILD and bool(row.get_metadata("child")) and not row.get_metadata("read_only")
    has_open_child = row.status not in StepStatus.FINISHED and bool(row.get_metadata("child"))
    return has_taken_effect(row) or row.in_doubt or has_open_child


def get_order(row: StepRow) -> int:
    """Return the position that `row` had before a retry detached it."""
    return int(row.get_metadata("order", row.number))


def retry_run(transaction: Transaction, pk: int, by: Principal) -> None:
    run = transaction.lock_run(pk, by)
    if run.state != State.FAILED:
        raise WrongState(f"Run {run.id} is {run.state}; only a failed run can be retried.")
    if run.workflow.startswith(QUEUED_TOOL_PREFIX):
        raise WrongState(f"Run {run.id} is one tool call. Retry its parent, so that the call is approved again.")
    if reason := reopen_run(transaction, run):
        raise WrongState(f"Run {run.id} {reason}. Start a new run, or fork it.")


def reopen_run(transaction: Transaction, run: RunRow) -> str | None:
    """Make a failed run pending again and return None, or return the reason why it cannot be reopened."""
    if run.deadline is not None and run.deadline <= transaction.now:
        return "is past its deadline"
    [result] = runs.get_run_results(transaction.db, [run.pk], [State.FAILED])
    failure = json.loads(result.error or "{}")
    failed_numbers = set(failure.get("steps", ()))
    journal = steps.get_journals(transaction.db, [run.pk])
    outcomes = _sort_outcomes(journal)
    last_position = failure.get("position", math.inf)
    is_kept = (row.number not in failed_numbers and (row.position or 0) <= last_position for row in outcomes)
    kept_count = sum(takewhile(bool, is_kept))
    while kept_count and outcomes[kept_count - 1].status == StepStatus.WITHDRAWN:
        kept_count -= 1
    later = outcomes[kept_count:]
    if any(row.name.endswith(UNDO_SUFFIX) for row in later):
        return "has undone writes that its later steps rely on"
    # In this run such a step would get a new idempotency key or child run, and repeat what the original has written.
    if any(row.number in failed_numbers and row.get_metadata("inherited") and may_have_written(row) for row in later):
        return "failed at a write or child run that belongs to the run it was forked from"
    _detach_steps(transaction, journal, later, failed_numbers)
    # An approval that came too late for the failed attempt must not answer the next one's request.
    unread = transaction.get_unread({run.pk: 0} if run.inbox else {}).get(run.pk, [])
    transaction.consume_messages(run.pk, [message.number for message in unread if message.step is not None])
    transaction.change_state(run, "retry", State.PENDING)
    return None


def _detach_steps(transaction: Transaction, journal: list[StepRow], later: list[StepRow], failed: set[int]) -> None:
    """The retried code may not repeat the `later` steps, so they lose their positions but keep their outcomes."""
    before = [steps.snapshot_step(row) for row in journal]
    leftover = sorted((row for row in journal if not row.position and row.status in StepStatus.FINISHED), key=get_order)
    for row in journal:
        if row.metadata:
            row.update_metadata(order=None)
    for order, row in enumerate([*later, *leftover], 1):
        row.position = None
        row.update_metadata(order=order, unreachable=None)
        if row.number in failed:
            row.update_metadata(reopened=True)
    _record_child_writes(transaction, [row for row in journal if row.kind == StepKind.CHILD])
    after = map(steps.snapshot_step, journal)
    steps.save_steps(transaction.db, [new for old, new in zip(before, after, strict=True) if new != old])


def _record_child_writes(transaction: Transaction, rows: list[StepRow]) -> None:
    """Record what each child run has written. A cancelled child cannot continue, so one without writes is replaced."""
    unfinished = (row for row in rows if not (row.position and row.status == StepStatus.DONE))
    by_child = {child_id: row for row in unfinished if (child_id := row.get_metadata("child"))}
    if not by_child:
        return
    parent_pk = rows[0].run_pk
    child_steps = steps.list_child_steps(transaction.db, parent_pk, EFFECT_KINDS)
    names_by_number: dict[int, set[str]] = {}
    for number, child_step in child_steps:
        if may_have_written(child_step):
            names_by_number.setdefault(number, set()).add(child_step.name)
    for row in by_child.values():
        row.update_metadata(child_writes=sorted(names_by_number.get(row.number, ())) or None)
    for child, _ in runs.get_runs_by_id(transaction.db, list(by_child)):
        row = by_child[child.id]
        if (
            child.parent_pk != parent_pk
            or child.state not in TERMINAL_STATES
            or child.worker_id
            or row.number in names_by_number
        ):
            continue
        if child.state == State.CANCELLED and row.status != StepStatus.DONE:
            row.update_metadata(generation=row.get_metadata("generation", 0) + 1, child=None)
        elif row.status in StepStatus.FINISHED and not row.position:
            row.update_metadata(read_only=True)


def supersede_unreachable_writes(transaction: Transaction, run: RunRow) -> None:
    """Allow the new write at which the run has paused, and later writes of that tool."""
    rows = steps.list_unreachable_writes(transaction.db, run.pk) if run.state == State.PAUSED else []
    if not rows:
        raise WrongState(f"Run {run.id} is not paused at a write that may repeat another. Omit repeat_writes.")
    for row in rows:
        row.update_metadata(unreachable=None, superseded=True)
    steps.save_steps(transaction.db, [steps.snapshot_step(row) for row in rows])
    transaction.record_event(run.pk, "writes.superseded", {"steps": [row.number for row in rows]})


def fork_run(
    transaction: Transaction, pk: int, by: Principal, step: int | None, repeat_writes: bool, id: str, uid: str
) -> int:
    """Start a run with the outcomes that preceded that of `step`, or with none if `step` is None. Return its pk."""
    run, db = transaction.lock_run(pk, by), transaction.db
    if run.workflow.startswith(QUEUED_TOOL_PREFIX):
        raise WrongState(f"Run {run.id} is one tool call. Fork its parent.")
    journal = steps.get_journals(db, [pk])
    kept = [] if step is None else _list_outcomes_before(run, journal, step)
    numbers = {row.number for row in kept}
    write = next((row for row in journal if row.number not in numbers and may_have_written(row)), None)
    if write and not repeat_writes:
        cause = f'A fork from there would repeat step {write.number}, "{write.name}", which may have taken effect.'
        raise NotAllowed(f"{cause} Fork from a later step, or pass repeat_writes=True (--repeat-writes).")
    original = runs.get_run_spec(db, pk)
    spec = replace(original, id=id, uid=uid, context=build_fork_context(original, journal), session=None)
    spec.parent_pk = spec.parent_step = spec.root_pk = spec.batch_pk = spec.batch_index = None
    forked_at = max((row.finished_at or 0 for row in kept), default=0)
    if rejected_tools := get_rejected_tools(db, original, pk, forked_at):  # The fork's children inherit these too.
        spec.context = spec.merge_context(rejected_tools=rejected_tools)
    [new_pk] = start_if_new(transaction, [StartRequest(spec, by.id)])
    if isinstance(new_pk, Exception):
        raise new_pk
    if not transaction.created:
        if runs.get_run_spec(db, new_pk).uid != uid:
            raise InvalidInput(f"Run {id} already exists. Choose another id.")
        return new_pk
    shift = spec.created_at - original.created_at  # The workflow's clock counts from the start of its run.
    for row in kept:
        row.run_pk, row.started_at, row.finished_at = new_pk, row.started_at + shift, (row.finished_at or 0) + shift
        row.input_tokens = row.output_tokens = row.cost = None  # Only the original run is charged.
        row.update_metadata(inherited=True, order=None)
    steps.save_steps(db, [steps.snapshot_step(row) for row in kept])
    transaction.created[0].claim = 1  # A claim loads the journal only if this is nonzero.
    transaction.mark_changed(transaction.created[0])
    transaction.record_event(new_pk, "forked", {"from": run.id, "step": step, "repeat_writes": repeat_writes})
    return new_pk


def _list_outcomes_before(run: RunRow, journal: list[StepRow], step: int) -> list[StepRow]:
    if all(row.number != step for row in journal):
        raise InvalidInput(f"Run {run.id} has no step {step}. To list its steps, run: handrail show {run.id}")
    outcomes = _sort_outcomes(journal)
    kept = list(takewhile(lambda row: row.number < step and row.remark != CANCEL_REMARK, outcomes))
    dropped = [*outcomes[len(kept) :], *(row for row in journal if not row.position)]
    undone = {json.loads(row.input or "{}").get("step") for row in dropped if row.name.endswith(UNDO_SUFFIX)}
    if stale := [row for row in kept if row.number in undone]:
        raise WrongState(f'Step {stale[0].number}, "{stale[0].name}", has been undone. Fork from there or earlier.')
    return kept


def _sort_outcomes(journal: list[StepRow]) -> list[StepRow]:
    return sorted((row for row in journal if row.position), key=lambda row: row.position or 0)

"""Commands on batches, and the dispatch of a batch's next items in the commit that ends earlier ones.

Only a window of a batch exists as runs. So submitting is cheap, pausing a million items updates a few thousand
rows, and the backlog never holds more of a batch than the workers can soon use.
"""

import json
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from handrail.core.errors import NotAllowed, RunConflict, WrongState
from handrail.core.principal import Principal
from handrail.core.text import format_advice
from handrail.engine.commands import propagation
from handrail.engine.commands.backlog_rank import assign_batch_ranks
from handrail.engine.commands.retry_fork import reopen_run
from handrail.engine.commands.start import StartRequest, TimeSpec, insert_runs
from handrail.engine.commands.transaction import Transaction
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import batches, run_relations, workers
from handrail.store.batches import BatchItemRow, BatchRow
from handrail.store.runs import RunRow, RunSpec

SPARE_RUNS = 1000  # A batch's window exceeds the capacity of the live workers by this many runs.
# max_failure_rate applies once this many items have ended. Until then, no more than this many start.
MIN_SAMPLE_SIZE = 20
_ACTIVE_STATES = (State.PENDING, State.RUNNING, State.AWAITING_TOOL)
_OPEN_STATES = [state for state in State if state not in TERMINAL_STATES]
PAUSED_WITH_BATCH = "Paused with its batch"  # sweep_batch_runs() compares stored reasons with this text.


def changes_counts(before: str | None, after: str) -> bool:
    """Return whether a transition changes a batch's counts. Most, such as claims, do not, and need no batch lock."""
    return not (before in _ACTIVE_STATES and after in _ACTIVE_STATES)


def update_batch_counts(transaction: Transaction) -> None:
    changes: dict[int, list[tuple[RunRow, str | None]]] = {pk: [] for pk, _ in transaction.spent}
    transitioned = [(transaction.changed[pk], before) for pk, before in transaction.states_before.items()]
    children = [(run, None) for run in transaction.created if run.batch_pk and run.parent_pk]
    for run, before in (*transitioned, *children):
        if run.batch_pk and changes_counts(before, run.state):
            changes.setdefault(run.batch_pk, []).append((run, before))
    for batch in batches.lock_batches(transaction.db, list(changes)) if changes else ():
        failed_before = batch.failed
        for run, before in changes[batch.pk]:
            _count_transition(batch, run, before)
        for spent in (spent for pk, spent in transaction.spent if pk == batch.pk):
            batch.model_calls += spent.model_calls
            batch.input_tokens += spent.input_tokens
            batch.output_tokens += spent.output_tokens
            batch.cost = None if batch.cost is None or spent.cost is None else batch.cost + spent.cost
        if batch.failed > failed_before:
            _check_failure_rate(transaction, batch)
        advance_batch(transaction, batch)


def advance_batch(transaction: Transaction, batch: BatchRow) -> None:
    """Dispatch as many items as the window allows, update the batch's state, and store it."""
    if batch.state == State.DONE and not _is_complete(batch):
        _set_batch_state(transaction, batch, State.RUNNING)
    if batch.state == State.RUNNING:
        _dispatch_items(transaction, batch)
    if batch.state in (State.RUNNING, State.PAUSED) and _is_complete(batch):
        _set_batch_state(transaction, batch, State.DONE)
    batch.updated_at = transaction.now
    batches.save_batch(transaction.db, batch)


def _set_batch_state(transaction: Transaction, batch: BatchRow, state: str, reason: str | None = None) -> None:
    if batch.state == State.RUNNING:
        batch.worked += transaction.now - batch.running_since
    if State.DONE not in (batch.state, state):
        batch.sweep = uuid.uuid4().hex
    if state in TERMINAL_STATES:
        transaction.ended_batches.append(batch)
    batch.state, batch.reason, batch.running_since = state, reason, transaction.now


def start_items(transaction: Transaction, batch: BatchRow, items: Sequence[BatchItemRow]) -> None:
    if not items:
        return
    stored = json.loads(batch.template)
    template = RunSpec(**stored["origin"])
    delay, deadline = (TimeSpec(*stored[name]) if stored[name] else None for name in ("delay", "deadline"))
    specs = [replace(template, input=item.input or "", batch_pk=batch.pk, batch_index=item.number) for item in items]
    for spec, item in zip(specs, items, strict=True):
        spec.id, spec.uid = f"{batch.id}-{item.number + 1}", f"{template.uid[:24]}{item.number:08x}"
    while specs:
        new = [StartRequest(spec, stored["actor"], delay, deadline) for spec in specs]
        inserted = insert_runs(transaction, new, _assign_ranks(transaction, batch, len(new)), lanes=[])
        for run in inserted.values():
            _count_transition(batch, run, None)
        # An item whose id belongs to another run gets a random id.
        specs = [replace(spec, id=uuid.uuid4().hex) for spec in specs if spec.uid not in inserted]


def _count_transition(batch: BatchRow, run: RunRow, before: str | None) -> None:
    batch.active += (run.state in _ACTIVE_STATES) - (before in _ACTIVE_STATES)
    if run.batch_index is not None:
        for state, change in ((before, -1), (run.state, 1)):
            if state is not None:
                counter = state if state in TERMINAL_STATES else "open"
                setattr(batch, counter, getattr(batch, counter) + change)


def _is_complete(batch: BatchRow) -> bool:
    return batch.loaded and batch.dispatched_count == batch.total and not batch.open and batch.retry_from is None


def _check_failure_rate(transaction: Transaction, batch: BatchRow) -> None:
    limit, ended = batch.max_failure_rate, batch.done + batch.failed
    if limit is not None and batch.state == State.RUNNING and ended >= MIN_SAMPLE_SIZE and batch.failed / ended > limit:
        cause = f"{batch.failed:,} of {ended:,} items failed, which is over max_failure_rate={limit:g}."
        advice = format_advice("To go on,", f"batch resume {batch.id} --max-failure-rate RATE")
        _set_batch_state(transaction, batch, State.PAUSED, f"{cause} {advice}")


def _dispatch_items(transaction: Transaction, batch: BatchRow) -> None:
    if batch.dispatched_count == batch.total and batch.retry_from is None:
        return
    window = workers.get_total_capacity(transaction.db) + SPARE_RUNS
    if batch.max_failure_rate is not None:
        window = min(window, MIN_SAMPLE_SIZE + batch.done + batch.failed)
    while (free_slots := min(window - batch.active, (batch.concurrency or batch.total) - batch.open)) > 0:
        if batch.retry_from is not None:
            _retry_failed_items(transaction, batch, batch.retry_from, free_slots)
        elif batch.dispatched_count < batch.total:
            requested_stop = min(batch.dispatched_count + free_slots, batch.total)
            stop = batches.find_read_stop(transaction.db, batch.pk, batch.dispatched_count, requested_stop)
            items = batches.list_items(transaction.db, batch.pk, batch.dispatched_count, stop)
            start_items(transaction, batch, [item for item in items if item.input])
            batch.dispatched_count = stop
            if stop < requested_stop and batch.active:  # The next run that ends or is suspended dispatches more.
                return
        else:
            return


def _retry_failed_items(transaction: Transaction, batch: BatchRow, start: int, free_slots: int) -> None:
    pks = run_relations.lock_failed_runs_in_batch(transaction.db, batch.pk, start, free_slots)
    failed = transaction.lock_runs(pks).values()
    batch.retry_from = max(run.batch_index or 0 for run in failed) + 1 if len(failed) == free_slots else None
    reopened = [run for run in failed if reopen_run(transaction, run) is None]
    for run, rank in zip(reopened, _assign_ranks(transaction, batch, len(reopened)), strict=True):
        del transaction.states_before[run.pk]  # This keeps update_batch_counts() from counting it again.
        run.rank = rank
        _count_transition(batch, run, State.FAILED)


def _assign_ranks(transaction: Transaction, batch: BatchRow, count: int) -> list[float]:
    template = RunSpec(**json.loads(batch.template)["origin"])
    return assign_batch_ranks(
        transaction.db, batch, template, count, batches.count_active_batches(transaction.db, batch.tenant)
    )


@dataclass(frozen=True)
class BatchLimits:
    """Limits to set on a batch. None leaves a limit unchanged."""

    concurrency: int | None = None
    max_cost: float | None = None
    max_failure_rate: float | None = None


def submit_items(
    transaction: Transaction, template: StartRequest, limits: BatchLimits, items: list[BatchItemRow], *, last: bool
) -> BatchRow:
    """Store `items` in the batch that has the template's id. Resubmitted items must equal the stored ones."""
    spec, now = template.spec, transaction.now
    stored = {"origin": asdict(spec), "actor": template.actor, "delay": template.delay, "deadline": template.deadline}
    new = BatchRow(pk=0, id=spec.id, tenant=spec.tenant, workflow=spec.workflow, template=json.dumps(stored))
    new.running_since = new.created_at = new.updated_at = now
    batch = batches.lock_or_insert_batch(transaction.db, new)
    if (batch.workflow, json.loads(batch.template)["origin"]["principal"]) != (spec.workflow, spec.principal):
        raise RunConflict(f"Batch {batch.id} already exists, with another workflow or principal. Choose another id.")
    _apply_limits(batch, limits)
    corrected = _find_corrected_items(transaction, batch, [item for item in items if item.number < batch.total])
    added = [item for item in items if item.number >= batch.total]
    if batch.state == State.CANCELLED and (added or corrected):
        raise WrongState(f"Batch {batch.id} is cancelled, so it takes no more items. Choose another id.")
    if batch.state == State.PAUSED and corrected:
        raise WrongState(f"Batch {batch.id} is paused. Resume it before you submit corrected rows.")
    batches.save_items(transaction.db, batch.pk, [*corrected, *added])
    batch.total += len(added)
    batch.invalid += sum(item.problem is not None for item in added) - len(corrected)
    batch.loaded = last or (batch.loaded and not added)
    start_items(transaction, batch, [item for item in corrected if item.number < batch.dispatched_count])
    advance_batch(transaction, batch)
    return batch


def pause_batch(transaction: Transaction, pk: int, by: Principal) -> None:
    batch = _lock_batch(transaction, pk, by, "paused")
    advice = format_advice("To go on,", f"batch resume {batch.id}")
    pause_if_running(transaction, batch, f"Paused by {by.id}. {advice}")


def pause_if_running(transaction: Transaction, batch: BatchRow, reason: str) -> None:
    if batch.state == State.RUNNING:
        _set_batch_state(transaction, batch, State.PAUSED, reason)
        advance_batch(transaction, batch)


def resume_batch(transaction: Transaction, pk: int, by: Principal, limits: BatchLimits) -> None:
    batch = _lock_batch(transaction, pk, by, "resumed")
    _apply_limits(batch, limits)
    if batch.state == State.PAUSED:
        _set_batch_state(transaction, batch, State.RUNNING)
    advance_batch(transaction, batch)


def cancel_batch(transaction: Transaction, pk: int, by: Principal) -> None:
    batch = _lock_batch(transaction, pk, by)
    if batch.state not in TERMINAL_STATES:
        _set_batch_state(transaction, batch, State.CANCELLED, f"Cancelled by {by.id}")
        advance_batch(transaction, batch)


def retry_failed(transaction: Transaction, pk: int, by: Principal) -> int:
    """Return the number of failed items. They are reopened as the window allows, before items that have not begun."""
    batch = _lock_batch(transaction, pk, by)
    if batch.state == State.CANCELLED:
        raise WrongState(f"Batch {batch.id} is cancelled, so it cannot be retried.")
    failed = batch.failed
    batch.retry_from = 0 if failed else None
    advance_batch(transaction, batch)
    return failed


def sweep_batch_runs(transaction: Transaction, pk: int, *, limit: int = 500) -> bool:
    """Apply the batch's state to at most `limit` of its runs. Return whether more may remain.

    This is a separate transaction, because runs must be locked before their batch.
    """
    db, snapshot = transaction.db, batches.get_batch(transaction.db, pk)
    if snapshot.sweep is None:
        return False
    if snapshot.state == State.CANCELLED:
        pks = run_relations.list_runs_in_batch(db, pk, _OPEN_STATES, limit)
        propagation.cancel_runs(transaction, transaction.lock_runs(pks).values(), "Cancelled with its batch")
    elif snapshot.state == State.PAUSED:
        pks = run_relations.list_runs_in_batch(
            db, pk, [state for state in _OPEN_STATES if state != State.PAUSED], limit
        )
        locked = transaction.lock_runs(pks).values()
        propagation.pause_runs(
            transaction, [run for run in locked if run.state not in TERMINAL_STATES], PAUSED_WITH_BATCH
        )
    else:
        pks = run_relations.list_runs_in_batch(db, pk, [State.PAUSED], limit, PAUSED_WITH_BATCH)
        propagation.resume_runs(transaction, list(transaction.lock_runs(pks).values()))
    [batch] = batches.lock_batches(db, [pk])
    if batch.sweep != snapshot.sweep:
        # Another sweep has finished, or the batch's state changed and this sweep applied the old one.
        batch.sweep = uuid.uuid4().hex if pks else batch.sweep
    elif len(pks) < limit:
        batch.sweep = None
    batches.save_batch(db, batch)
    return batch.sweep is not None


def _apply_limits(batch: BatchRow, limits: BatchLimits) -> None:
    for name, value in asdict(limits).items():
        if value is not None:
            setattr(batch, name, value)


def _find_corrected_items(
    transaction: Transaction, batch: BatchRow, resubmitted: list[BatchItemRow]
) -> list[BatchItemRow]:
    """Return the resubmitted items that were invalid and are now valid."""
    if not resubmitted:
        return []
    stored = batches.list_items(transaction.db, batch.pk, resubmitted[0].number, resubmitted[-1].number + 1)
    for before, item in zip(stored, resubmitted, strict=True):
        if before.input and before.input != item.input:
            location = f"Line {item.line}" if item.line else f"Item {item.number + 1}"
            raise RunConflict(f"{location} differs from what batch {batch.id} has at that index. Choose another id.")
    return [item for before, item in zip(stored, resubmitted, strict=True) if item.input and not before.input]


def _lock_batch(transaction: Transaction, pk: int, by: Principal, action: str | None = None) -> BatchRow:
    """If `action` is given, it requires a batch that has not ended, and is named in the error."""
    if not by.can_access_tenant(batches.get_batch(transaction.db, pk).tenant):
        raise NotAllowed(f"{by.id} belongs to another tenant than this batch.")
    [batch] = batches.lock_batches(transaction.db, [pk])
    if action and batch.state in TERMINAL_STATES:
        raise WrongState(f"Batch {batch.id} is {batch.state}, so it cannot be {action}.")
    return batch

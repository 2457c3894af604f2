"""Bounded maintenance commands and pruning. Any worker may execute them, also concurrently."""

from functools import partial

from handrail.core.text import format_advice
from handrail.engine.commands import crash_isolation, propagation
from handrail.engine.commands.backlog_rank import get_isolated_rank, get_recovered_rank
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.commands.transaction import Transaction
from handrail.statemachine.states import HALTED_STATES, State
from handrail.store import deliveries, evaluations, liveness, pruning, runs, sessions, workers
from handrail.store.runs import RunRow

# Pruning deletes at most this many rows per transaction, so that its locks are short.
PRUNE_RUN_LIMIT, PRUNE_ITEM_LIMIT, PRUNE_SESSION_LIMIT = 500, 20_000, 100


def wake_due_runs(transaction: Transaction, *, limit: int = 500) -> int:
    due = runs.lock_due_runs(transaction.db, transaction.now, limit)
    for run in due:
        run.wake_at = run.refused_by = None
        transaction.mark_changed(run)
        transaction.wake_run(run)
    return len(due)


def cancel_expired_runs(transaction: Transaction, *, limit: int = 500) -> int:
    expired = transaction.lock_runs(runs.find_runs_past_deadline(transaction.db, transaction.now, limit)).values()
    return len(propagation.cancel_runs(transaction, expired, propagation.PAST_DEADLINE))


def recover_orphaned_runs(transaction: Transaction, silent_since: float, *, limit: int = 500) -> int:
    """Recover the runs of workers that have exited or have sent no heartbeat since `silent_since`."""
    db = transaction.db
    orphans = runs.lock_orphaned_runs(db, silent_since, limit)
    exited_ids = set(workers.list_exited_worker_ids(db))
    liveness.end_attempts(db, [run.pk for run in orphans if run.worker_id in exited_ids])
    orphans_by_worker: dict[str | None, list[RunRow]] = {}
    for run in sorted(orphans, key=lambda run: run.pk):
        orphans_by_worker.setdefault(run.worker_id, []).append(run)
    held_counts = runs.count_claimed_runs(db, set(orphans_by_worker))
    for worker_id, worker_orphans in orphans_by_worker.items():
        reason = f"Worker {worker_id} {'exited' if worker_id in exited_ids else 'went silent'}"
        _recover_runs(transaction, worker_orphans, held_counts[worker_id], reason)
    workers.delete_dead_workers(db, silent_since)
    return len(orphans)


def _recover_runs(transaction: Transaction, orphans: list[RunRow], held_count: int, reason: str) -> None:
    """`orphans` are runs of one dead worker, which held `held_count` runs."""
    crash_isolation.record_crash(orphans, held_count)
    for index, run in enumerate(orphans):
        transaction.release_claim(run)
        if run.state in HALTED_STATES:
            propagation.finalize_cancelled_runs(transaction, run)
        elif crash_isolation.is_poison(run, held_count):
            cause = f"{run.crashes} workers in a row died before it finished a step. At least three held no other run."
            advice = format_advice("Fix the cause, then", f"resume {run.id}")
            transaction.change_state(run, "pause", State.PAUSED, f"{cause} {advice}")
        else:
            transaction.change_state(run, "rescue", State.PENDING, reason)
            if isolation := crash_isolation.get_isolation(run):
                # A crash that involved several groups reverses their order, so that the last group starts alone next.
                run.rank = get_isolated_rank(run.crashes, -index if isolation.escape_count % 2 else index)
            else:
                run.rank = get_recovered_rank(run.priority, transaction.now)


def pause_if_claimed(transaction: Transaction, pk: int, claim: int, reason: str) -> None:
    """Release and pause a run that its worker cannot continue, unless `claim` is no longer its fencing token."""
    run = transaction.lock_run(pk)
    if run.claim == claim and run.worker_id:
        transaction.release_claim(run)
        if run.state not in HALTED_STATES:
            advice = format_advice("To try again,", f"resume {run.id}")
            transaction.change_state(run, "pause", State.PAUSED, f"{reason} {advice}")
        propagation.finalize_cancelled_runs(transaction, run)


async def prune_history(executor: CommandExecutor, before: float) -> tuple[int, int]:
    """Delete what ended before the time `before`. Return the numbers of top-level runs and of batches deleted."""
    run_count = batch_count = last_pk = 0
    remove_items = partial(pruning.delete_batch_items, before=before, limit=PRUNE_ITEM_LIMIT)
    while (removed := await executor.database.write(remove_items)) is not None:
        batch_count += removed
    remove_runs = partial(pruning.delete_runs, before=before, limit=PRUNE_RUN_LIMIT)
    while pks := await executor.database.write(partial(remove_runs, after_pk=last_pk)):
        run_count, last_pk = run_count + len(pks), pks[-1]
    await remove_expired_sessions(executor)
    await prune_deliveries(executor, before)
    await executor.database.write(partial(evaluations.delete_reports, before=before))
    return run_count, batch_count


async def remove_expired_sessions(executor: CommandExecutor) -> None:
    remove_sessions = partial(sessions.delete_expired_sessions, limit=PRUNE_SESSION_LIMIT)
    while await executor.database.write(partial(remove_sessions, now=executor.clock.now())):
        pass


async def prune_deliveries(executor: CommandExecutor, before: float) -> None:
    while await executor.database.write(
        partial(deliveries.delete_finished_deliveries, before=before, limit=PRUNE_RUN_LIMIT)
    ):
        pass

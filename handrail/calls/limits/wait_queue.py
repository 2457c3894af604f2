"""The calls that wait for a limit, in rank order. Only as many are notified as the limit has capacity for."""

import copy
import math

from handrail.calls.limits.state import CallUsage, LimitState
from handrail.engine.commands.transaction import Transaction
from handrail.engine.steps import CAPACITY_MESSAGE
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import batches, limits, workers
from handrail.store.limits import LimitRow, WaiterRow

# A run needs time to be claimed and replayed, so it is notified before its permit is available.
NOTIFY_AHEAD_SECONDS, POLL_AHEAD_SECONDS = 0.4, 0.25
NOTIFICATION_LIFETIME_SECONDS = 2.0  # Capacity is set aside for a notified call for this long.
MAX_POLL_INTERVAL_SECONDS = 30.0
MAX_NOTIFICATIONS = 500


def format_call_id(run_pk: int, step_number: int) -> str:
    return f"{run_pk}:{step_number}"


def poll_due_queues(transaction: Transaction, *, limit: int = 100) -> int:
    rows = limits.lock_due_limits(transaction.db, transaction.now, limit)
    if states := {key: LimitState.decode(text) for key, text in rows.items()}:
        refresh_states(transaction, states)
        notify_and_save(transaction, states, dict.fromkeys(states, transaction.now))
    return len(states)


def mark_all_queues_due(transaction: Transaction) -> None:
    """Call this after a worker has died, because that frees its concurrency slots."""
    limits.mark_all_limits_due(transaction.db, transaction.now)


def refresh_states(transaction: Transaction, states: dict[str, LimitState]) -> None:
    other_ids = {worker_id for state in states.values() for worker_id in state.worker_ids} - {transaction.actor}
    dead_ids = other_ids - workers.list_registered_worker_ids(transaction.db) if other_ids else set()
    for state in states.values():
        state.remove_expired(transaction.now)
        state.remove_workers(dead_ids)
        if state.rules.batch_pk is not None:
            for batch in batches.list_batches(transaction.db, limit=1, pk=state.rules.batch_pk):
                state.budget, state.spent = batch.max_cost, max(state.spent, batch.cost or 0)


def project_state(state: LimitState, now: float) -> LimitState:
    """Return a copy of `state` in which every notified call has taken its permit."""
    projected = copy.copy(state)
    projected.logs = {name: [entry.copy() for entry in log] for name, log in state.logs.items()}
    projected.slots, projected.reserved = dict(state.slots), dict(state.reserved)
    projected.breaker = copy.copy(state.breaker)
    for call_id, (_, tokens, cost) in state.notified_calls.items():
        _add_projected_permit(projected, call_id, CallUsage(tokens, cost), now)
    return projected


def notify_and_save(transaction: Transaction, states: dict[str, LimitState], poll_at: dict[str, float | None]) -> None:
    """`poll_at` has the time at which the queue of each key is due, or None if that queue is empty."""
    now, rows, dequeued = transaction.now, [], list[WaiterRow]()
    for key, state in states.items():
        if (next_poll := poll_at[key]) is not None and next_poll <= now:
            next_poll = _select_waiters(transaction, key, state, dequeued)
        degraded_until = state.degraded_until if state.degraded_until > now else None
        # A budget's `spent` includes calls that no run has recorded, so its row is kept for a week.
        idle_after = None if next_poll else now + 7 * 86400 if state.rules.batch_pk else state.idle_after
        rows.append(LimitRow(key, state.encode(), next_poll, degraded_until, idle_after))
    limits.save_limits(transaction.db, rows)
    runs = transaction.lock_runs(waiter.run_pk for waiter in dequeued)
    limits.dequeue_waiters(transaction.db, [(waiter.run_pk, waiter.step) for waiter in dequeued])
    for waiter in dequeued:
        if (run := runs.get(waiter.run_pk)) and run.state not in TERMINAL_STATES:
            transaction.post_message(run, CAPACITY_MESSAGE, "null", step=waiter.step)
            transaction.wake_run(run)


def _select_waiters(transaction: Transaction, key: str, state: LimitState, dequeued: list[WaiterRow]) -> float | None:
    """Append the waiters to notify to `dequeued`. Return the next poll time, or None if the queue is then empty."""
    now, projected, page_size = transaction.now, project_state(state, transaction.now), 16
    while True:
        page = limits.list_first_waiters(transaction.db, key, page_size)
        dequeued_steps = {waiter[:2] for waiter in dequeued}
        for waiter, run_state in (entry for entry in page if entry[0][:2] not in dequeued_steps):
            call_id, usage = format_call_id(waiter.run_pk, waiter.step), CallUsage(waiter.tokens, waiter.cost)
            # A paused run takes no capacity. Its notification makes it request a permit when it is resumed.
            if run_state not in (None, State.PAUSED, *TERMINAL_STATES):
                if not projected.exceeds_budget(usage) and (reason := projected.find_block_reason(call_id, usage, now)):
                    if reason.until == math.inf:
                        expiries = (expiry for expiry, _, _ in state.notified_calls.values())
                        return min([now + MAX_POLL_INTERVAL_SECONDS, *expiries])
                    if projected.check_availability(call_id, now):
                        return reason.until
                    if reason.until > now + NOTIFY_AHEAD_SECONDS:
                        return reason.until - POLL_AHEAD_SECONDS
                state.notified_calls[call_id] = now + NOTIFICATION_LIFETIME_SECONDS, *usage
                _add_projected_permit(projected, call_id, usage, now)
            dequeued.append(waiter)
        if len(page) < page_size:
            return None
        if page_size >= MAX_NOTIFICATIONS:
            return now
        page_size = min(page_size * 8, MAX_NOTIFICATIONS)


def _add_projected_permit(projected: LimitState, call_id: str, usage: CallUsage, now: float) -> None:
    reason = projected.find_block_reason(call_id, usage, now)
    send_at = reason.until if reason and reason.until != math.inf else now
    projected.add_permit(call_id, "", usage, send_at, send_at)

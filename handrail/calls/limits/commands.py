"""Applies one worker's call reports and permit requests to the shared limits in one transaction."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from handrail.calls.limits import wait_queue
from handrail.calls.limits.config import LimitRules
from handrail.calls.limits.state import BlockReason, CallUsage, LimitState
from handrail.core.text import format_advice
from handrail.engine.commands import batches as batch_commands
from handrail.engine.commands.transaction import Transaction
from handrail.store import batches, limits

GRANT_AHEAD_SECONDS = 0.6  # A call that is blocked for no longer waits in memory, not in the wait queue.
LEASE_SECONDS = 0.25
LEASE_GRACE_SECONDS = 0.1  # A lease is valid this much longer, so that its writes can commit their intents.
BURST_REQUEST_COUNT = 20


@dataclass(slots=True, kw_only=True)
class PermitRequest:
    rules_by_key: dict[str, LimitRules]
    run_pk: int
    step_number: int
    rank: float  # The wait queue serves the lowest rank first.
    usage: CallUsage
    has_fallback: bool
    checks_availability_only: bool  # It takes no permit, and only a breaker or a Retry-After delay can deny it.


@dataclass(slots=True)
class CallReport:
    rules_by_key: dict[str, LimitRules]
    call_id: str = ""
    failed: bool | None = None
    retry_after: float | None = None
    permit_expiry: float = 0.0  # This identifies the log entry that the next two fields correct.
    unused_calls: int = 0
    unused_tokens: int = 0  # It is negative if the call used more than it reserved.
    cost: float = 0.0


class PermitGrant(NamedTuple):
    send_at: float
    expiry: float


class PermitDenial(NamedTuple):
    message: str
    is_queued: bool = False
    is_breaker: bool = False


@dataclass
class LimitRequestBatch:
    requests: list[PermitRequest]
    reports: list[CallReport]
    slots: dict[str, int]  # These are the worker's totals, not increments, so that the batch can be resent.
    lease_sizes: dict[str, int]
    send_lag: float  # The worker has recently sent calls this many seconds after their `send_at`.
    is_resent: bool = False


class LimitResponseBatch(NamedTuple):
    decisions: list[PermitGrant | PermitDenial]
    outage_flags: list[bool]  # For each report, this says whether the call failed during an outage.
    leases: dict[str, tuple[int, float]]  # limit key -> permit count, expiry
    is_degraded: dict[str, bool]
    has_queued_calls: bool


def apply_limit_requests(transaction: Transaction, batch: LimitRequestBatch) -> LimitResponseBatch:
    """`transaction.actor` must be the worker's id."""
    locked = LimitTransaction(transaction, batch)
    outage_flags = [locked.apply_report(report) for report in batch.reports]
    batch.is_resent = True  # This matters only if the transaction runs again after a lost connection.
    decisions = [locked.decide_request(request) for request in batch.requests]
    leases = {key: lease for key, size in batch.lease_sizes.items() if (lease := locked.grant_lease(key, size))}
    locked.save_changes()
    is_degraded = {key: state.degraded_until > transaction.now for key, state in locked.states.items()}
    return LimitResponseBatch(decisions, outage_flags, leases, is_degraded, has_queued_calls=bool(locked.new_waiters))


class LimitTransaction:
    """Locks the limits that a batch names, and changes their states in memory until save_changes()."""

    def __init__(self, transaction: Transaction, batch: LimitRequestBatch) -> None:
        self._transaction, self._batch, self._now = transaction, batch, transaction.now
        items: list[CallReport | PermitRequest] = [*batch.reports, *batch.requests]
        rules_by_key = {key: rules for item in items for key, rules in item.rules_by_key.items()}
        self.states: dict[str, LimitState] = {}
        self.new_waiters: dict[tuple[int, int], limits.WaiterRow] = {}
        self._poll_at: dict[str, float | None] = {}
        self._head_ranks: dict[str, float] = {}
        self._projected: dict[str, LimitState] = {}
        self._exceeded_budgets: dict[int, tuple[LimitState, CallUsage]] = {}
        for key, (stored, poll_at) in limits.lock_limits(transaction.db, rules_by_key).items():
            state = self.states[key] = LimitState.decode(stored) if stored else LimitState(rules_by_key[key])
            state.rules = rules_by_key[key]
            state.slots.pop(transaction.actor, None)
            if batch.slots.get(key):
                state.slots[transaction.actor] = batch.slots[key]
            self._poll_at[key] = None if poll_at is None else self._now
            for head, _ in () if poll_at is None else limits.list_first_waiters(transaction.db, key, 1):
                self._head_ranks[key] = head.rank
        wait_queue.refresh_states(transaction, self.states)

    def apply_report(self, report: CallReport) -> bool:
        now, is_outage = self._now, False
        for state in (self.states[key] for key in report.rules_by_key):
            is_outage |= state.breaker.record_result(state.rules, report.call_id, report.failed, now)
            state.settle_cost(report.call_id, report.cost)
            if report.retry_after and state.rules.batch_pk is None:
                state.held_until = max(state.held_until, now + report.retry_after)
            if report.unused_tokens < 0:
                state.log_usage(0, -report.unused_tokens, now)
            elif not self._batch.is_resent:  # A second refund would let calls exceed the limit.
                state.refund_usage(report.unused_calls, report.unused_tokens, report.permit_expiry, now)
        return is_outage

    def decide_request(self, request: PermitRequest) -> PermitGrant | PermitDenial:
        """Take a permit from all of the request's limits, or from none."""
        call_id, now = wait_queue.format_call_id(request.run_pk, request.step_number), self._now
        states, worker_id = {key: self.states[key] for key in request.rules_by_key}, self._transaction.actor
        # An availability check leaves the notifications of other limits for the permit request that follows it.
        keys = [key for key in states if not (request.checks_availability_only and states[key].rules.issues_permits)]
        notified_keys = {key for key in keys if states[key].notified_calls.pop(call_id, None)}
        for key, state in states.items():
            if reason := state.check_availability(call_id, now):
                return self._deny_request(request, key, reason)
        if request.checks_availability_only:
            for state in states.values():
                state.breaker.start_probe_if_open(call_id, worker_id)
            return PermitGrant(now, now)
        send_at = now
        for key, state in states.items():
            state.reserved.pop(call_id, None)  # A resent batch must not wait for its own reservation.
            if reason := self._find_block_reason(request, call_id, key, is_notified=key in notified_keys):
                if reason.until > now + GRANT_AHEAD_SECONDS:
                    return self._deny_request(request, key, reason)
                send_at = max(send_at, reason.until)
        # A queue counts as contention: after a stall its notifications have expired, and its calls would be a burst.
        is_contended = send_at > now or bool(notified_keys) or any(self._poll_at[key] is not None for key in states)
        expiry = send_at + self._get_permit_lifetime(request, is_contended=is_contended)
        # The calls of a burst still have to connect after they are sent, so they stay in the log for longer.
        is_burst = not is_contended and len(self._batch.requests) > BURST_REQUEST_COUNT
        log_expiry = send_at + 3 * (expiry - send_at) if is_burst else expiry
        projected = [self._projected[key] for key in states if key in self._projected and key not in notified_keys]
        for state in (*states.values(), *projected):
            state.add_permit(call_id, worker_id, request.usage, log_expiry, send_at if is_contended else None)
        return PermitGrant(send_at, expiry)

    def grant_lease(self, key: str, size: int) -> tuple[int, float] | None:
        """Grant permits for future calls if the limit is far from reached. They expire, so they cannot form a burst."""
        state = self.states[key]
        is_blocking = self._poll_at[key] is not None or state.notified_calls or state.degraded_until > self._now
        if is_blocking or not (count := min(size, state.count_leasable_permits())):
            return None
        expiry = self._now + LEASE_SECONDS + self._batch.send_lag + LEASE_GRACE_SECONDS
        state.log_usage(count, 0, expiry)
        state.add_slots(self._transaction.actor, count)
        return count, expiry

    def save_changes(self) -> None:
        transaction = self._transaction
        limits.enqueue_waiters(transaction.db, list(self.new_waiters.values()))
        wait_queue.notify_and_save(transaction, self.states, self._poll_at)
        for batch in (
            batches.lock_batches(transaction.db, list(self._exceeded_budgets)) if self._exceeded_budgets else ()
        ):
            state, usage = self._exceeded_budgets[batch.pk]
            if batch.max_cost == state.budget:  # Otherwise max_cost was raised after it was read.
                reason = (
                    f"${state.spent:.4g} is spent, and the next call could pass max_cost=${batch.max_cost:g}: "
                    f"it costs up to ${usage.cost:.4g} if it uses all of its max_tokens."
                )
                advice = format_advice("To go on,", f"batch resume {batch.id} --max-cost DOLLARS")
                batch_commands.pause_if_running(transaction, batch, f"{reason} {advice}")

    def _find_block_reason(
        self, request: PermitRequest, call_id: str, key: str, *, is_notified: bool
    ) -> BlockReason | None:
        """A call that was not notified goes after the notified calls, and after queued calls of a lower rank."""
        state = self.states[key]
        if not is_notified and state.notified_calls:
            state = self._projected[key] = self._projected.get(key) or wait_queue.project_state(state, self._now)
        reason = state.find_block_reason(call_id, request.usage, self._now)
        if is_notified or request.rank <= self._head_ranks.get(key, request.rank):
            return reason
        return BlockReason(math.inf, reason.message if reason else f"{state.rules.name} is at its limit")

    def _deny_request(self, request: PermitRequest, key: str, reason: BlockReason) -> PermitDenial:
        state, step_id = self.states[key], (request.run_pk, request.step_number)
        if reason.is_breaker and request.has_fallback:
            return PermitDenial(reason.message, is_breaker=True)
        if state.rules.batch_pk is not None and state.exceeds_budget(request.usage):
            self._exceeded_budgets[state.rules.batch_pk] = state, request.usage
            return PermitDenial(reason.message)
        self.new_waiters[step_id] = limits.WaiterRow(*step_id, key, request.rank, *request.usage)
        self._head_ranks[key] = min(self._head_ranks.get(key, request.rank), request.rank)
        self._poll_at[key] = self._now
        return PermitDenial(reason.message, is_queued=True)

    def _get_permit_lifetime(self, request: PermitRequest, *, is_contended: bool) -> float:
        """A rate loses one permit lifetime from each period, so the lifetime is short under contention."""
        if not (periods := [window.period for rules in request.rules_by_key.values() for window in rules.windows]):
            return 3600.0
        return max(min(min(periods) * (0.02 if is_contended else 0.25), 1.0), 0.02, self._batch.send_lag)

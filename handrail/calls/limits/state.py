"""The stored state of one limit key, and the arithmetic on it. This module performs no I/O.

A rate is enforced with a log of permits. An entry counts until one period after its permit expires, so no window at
the receiver can exceed the rate, however late each call is sent.
"""

import json
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic_core import to_json

from handrail.calls.limits.config import LimitRules, RateWindow
from handrail.core.text import format_timestamp

LOG_ENTRIES_PER_WINDOW = 200
# Under contention, calls are spaced evenly over periods up to this length, because a burst arrives with uneven delays.
MAX_PACED_PERIOD_SECONDS = 10.0
MAX_OPEN_SECONDS = 600.0
FAILURE_EXPIRY_SECONDS = 3600.0  # Failures that are further apart do not count as consecutive.
_STORED_NAMES = {"notified_calls": "invited", "breaker": "circuit"}  # Existing rows have these JSON keys.


class CallUsage(NamedTuple):
    tokens: int = 0
    cost: float = 0.0


class BlockReason(NamedTuple):
    until: float  # It is infinite if the call is blocked until another call ends.
    message: str
    is_breaker: bool = False


@dataclass
class BreakerState:
    """An open circuit breaker admits no call before `open_until`, and then one call at a time as a probe."""

    failures: int = 0
    failed_at: float = 0.0
    first_failed: str = ""
    widespread: bool = False  # Several calls have failed, so the arguments of one call are not the cause.
    open_until: float | None = None
    failed_probes: int = 0
    probe: str | None = None
    probe_worker: str | None = None

    @property
    def degraded_until(self) -> float:
        return max(self.failed_at, self.open_until or 0) + FAILURE_EXPIRY_SECONDS if self.failures else 0.0

    def start_probe_if_open(self, call_id: str, worker_id: str) -> None:
        if self.open_until is not None:
            self.probe, self.probe_worker = call_id, worker_id

    def record_result(self, rules: LimitRules, call_id: str, failed: bool | None, now: float) -> bool:
        """Return whether the call failed during an outage. `failed` is None if the call was inconclusive."""
        was_probe = self.probe == call_id
        if was_probe:
            self.probe = self.probe_worker = None
        if failed is None or rules.trips_after is None:
            return False
        if not failed:
            if was_probe or self.open_until is None:  # A call that was sent before the breaker opened cannot close it.
                vars(self).update(vars(BreakerState()))
            return False
        if self.open_until is None and now > self.degraded_until:
            self.failures, self.first_failed, self.widespread = 0, call_id, False
        self.failures, self.failed_at = self.failures + 1, now
        self.widespread |= call_id != self.first_failed
        self.failed_probes += was_probe
        if was_probe or (self.open_until is None and self.failures >= rules.trips_after):
            max_seconds = max(MAX_OPEN_SECONDS, rules.trip_seconds)
            self.open_until = now + min(rules.trip_seconds * 2 ** min(self.failed_probes, 20), max_seconds)
        return self.open_until is not None and self.widespread


@dataclass
class LimitState:
    rules: LimitRules
    logs: dict[str, list[list[float]]] = field(default_factory=dict)  # window name -> [permit expiry, amount] entries
    paced_until: float = 0.0
    held_until: float = 0.0  # This is the end of the latest Retry-After delay.
    slots: dict[str, int] = field(default_factory=dict)  # worker id -> concurrency slots in use
    notified_calls: dict[str, tuple[float, int, float]] = field(default_factory=dict)  # call id -> expiry, *CallUsage
    breaker: BreakerState = field(default_factory=BreakerState)
    budget: float | None = None
    spent: float = 0.0
    reserved: dict[str, tuple[str, float]] = field(default_factory=dict)  # call id -> worker id, cost

    def encode(self) -> str:
        return to_json({_STORED_NAMES.get(name, name): value for name, value in vars(self).items()}).decode()

    @classmethod
    def decode(cls, text: str) -> LimitState:
        stored = json.loads(text)
        stored["rules"]["windows"] = [RateWindow(*window) for window in stored["rules"]["windows"]]
        rules, breaker_state = LimitRules(**stored.pop("rules")), BreakerState(**stored.pop("circuit"))
        return cls(rules, notified_calls=stored.pop("invited"), breaker=breaker_state, **stored)

    @property
    def degraded_until(self) -> float:
        """Until this time, workers consult the database before each call, even if they have a lease."""
        return max(self.held_until, self.breaker.degraded_until)

    @property
    def idle_after(self) -> float | None:
        """The time after which the row can be deleted, or None while a call is in flight."""
        if self.slots or self.reserved or self.breaker.probe:
            return None
        expiries = [log[-1][0] + window.period for window in self.rules.windows if (log := self._get_log(window))]
        expiries += [expiry for expiry, _, _ in self.notified_calls.values()]
        return max(self.degraded_until, self.paced_until, *expiries)

    @property
    def worker_ids(self) -> set[str]:
        probing = [self.breaker.probe_worker] if self.breaker.probe_worker else []
        return {*self.slots, *probing, *(worker_id for worker_id, _ in self.reserved.values())}

    def remove_expired(self, now: float) -> None:
        self.logs = {
            window.log_name: [entry for entry in self._get_log(window) if entry[0] + window.period > now]
            for window in self.rules.windows
        }
        self.notified_calls = {call_id: entry for call_id, entry in self.notified_calls.items() if entry[0] > now}

    def remove_workers(self, dead_ids: set[str]) -> None:
        self.slots = {worker_id: count for worker_id, count in self.slots.items() if worker_id not in dead_ids}
        if self.breaker.probe_worker in dead_ids:
            self.breaker.probe = self.breaker.probe_worker = None
        for call_id, (worker_id, cost) in list(self.reserved.items()):
            if worker_id in dead_ids:
                self.settle_cost(call_id, cost)  # The provider may have billed the call.

    def check_availability(self, call_id: str, now: float) -> BlockReason | None:
        """An open breaker or a Retry-After delay blocks every call, even one that has a permit."""
        name, open_until = self.rules.name, self.breaker.open_until
        if open_until is not None and (open_until > now or self.breaker.probe not in (None, call_id)):
            probe = f"a probe goes at {format_timestamp(open_until)}" if open_until > now else "a probe is under way"
            message = f"The breaker of {name} is open after {self.breaker.failures} failures in a row; {probe}"
            return BlockReason(open_until if open_until > now else math.inf, message, is_breaker=True)
        if self.held_until > now:
            return BlockReason(
                self.held_until, f"{name} was told to hold back until {format_timestamp(self.held_until)}"
            )
        return None

    def find_block_reason(self, call_id: str, usage: CallUsage, now: float) -> BlockReason | None:
        if reason := self.check_availability(call_id, now):
            return reason
        rules, reserved_costs = self.rules, (cost for _, cost in self.reserved.values())
        if rules.concurrency is not None and sum(self.slots.values()) >= rules.concurrency:
            return BlockReason(math.inf, f"{rules.name} is at its limit of {rules.concurrency} at once")
        if self.budget is not None and self.spent + usage.cost + sum(reserved_costs) > self.budget:
            return BlockReason(math.inf, f"The batch's max_cost of ${self.budget:g} is spent or reserved")
        free_times = ((self._get_free_time(window, usage), window) for window in rules.windows)
        free_at, window = max(free_times, default=(0.0, None))
        until = max(free_at, self.paced_until)
        return BlockReason(until, f"{rules.name} is at its limit of {window.text}") if window and until > now else None

    def exceeds_budget(self, usage: CallUsage) -> bool:
        """Return whether `usage` does not fit, and no call in flight can release a reservation."""
        return self.budget is not None and not self.reserved and self.spent + usage.cost > self.budget

    def add_permit(self, call_id: str, worker_id: str, usage: CallUsage, expiry: float, paced_at: float | None) -> None:
        self.log_usage(1, usage.tokens, expiry)
        self.breaker.start_probe_if_open(call_id, worker_id)
        self.add_slots(worker_id, 1)
        if self.budget is not None:
            self.reserved[call_id] = worker_id, usage.cost
        if paced_at is not None:
            call_windows = [window for window in self.rules.windows if not window.counts_tokens]
            gaps = [period / amount for amount, period, *_ in call_windows if period <= MAX_PACED_PERIOD_SECONDS]
            # The pace is slightly faster than the rate, to make up for permits that expire unused.
            self.paced_until = paced_at + 0.95 * min(gaps, default=0.0)

    def add_slots(self, worker_id: str, count: int) -> None:
        if self.rules.concurrency is not None:
            self.slots[worker_id] = self.slots.get(worker_id, 0) + count

    def log_usage(self, call_count: int, tokens: int, expiry: float) -> None:
        for window in self.rules.windows:
            log, amount = self.logs.setdefault(window.log_name, []), tokens if window.counts_tokens else call_count
            bucket_seconds = window.period / LOG_ENTRIES_PER_WINDOW
            if log and expiry // bucket_seconds <= log[-1][0] // bucket_seconds:
                log[-1] = [max(log[-1][0], expiry), log[-1][1] + amount]
            elif amount:
                log.append([expiry, amount])

    def refund_usage(self, call_count: int, tokens: int, expiry: float, now: float) -> None:
        for window in (window for window in self.rules.windows if expiry + window.period > now):
            if entry := next((entry for entry in self._get_log(window) if entry[0] >= expiry), None):
                entry[1] = max(entry[1] - (tokens if window.counts_tokens else call_count), 0)

    def settle_cost(self, call_id: str, cost: float) -> None:
        if self.reserved.pop(call_id, None):
            self.spent += cost

    def count_leasable_permits(self) -> int:
        """Return the number of additional calls that would leave half of the capacity free."""
        if self.budget is not None or any(window.counts_tokens for window in self.rules.windows):
            return 0
        free = [window.amount / 2 - sum(amount for _, amount in self._get_log(window)) for window in self.rules.windows]
        if self.rules.concurrency is not None:
            free.append(self.rules.concurrency / 2 - sum(self.slots.values()))
        return max(int(min(free, default=0)), 0)

    def _get_log(self, window: RateWindow) -> list[list[float]]:
        return self.logs.get(window.log_name, [])

    def _get_free_time(self, window: RateWindow, usage: CallUsage) -> float:
        """Return the time at which enough log entries have expired for `usage` to fit in `window`."""
        log, required = self._get_log(window), min(usage.tokens if window.counts_tokens else 1, window.amount)
        excess, free_at = sum(amount for _, amount in log) + required - window.amount, 0.0
        for expiry, amount in log:
            if excess <= 0:
                break
            excess, free_at = excess - amount, expiry + window.period
        return free_at

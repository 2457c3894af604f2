"""A worker's client of the shared limits. It batches permit requests and call reports, and holds the leases."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from handrail.calls.limits import commands
from handrail.calls.limits.commands import CallReport, PermitDenial, PermitGrant, PermitRequest, apply_limit_requests
from handrail.calls.limits.config import LimitRules
from handrail.calls.limits.wait_queue import format_call_id
from handrail.core.batcher import Batcher
from handrail.engine.commands.executor import CommandExecutor
from handrail.store import limits

MIN_CALLS_FOR_LEASE = 20  # With fewer recent calls, single requests are cheap and most of a lease would expire unused.
MAX_SEND_LAG_SECONDS = 5.0

type _Response = PermitGrant | PermitDenial | bool


@dataclass(slots=True)
class _Lease:
    """What this worker holds of one limit. Each permit includes a concurrency slot."""

    rules: LimitRules
    permits: int = 0
    expiry: float = 0.0
    active_calls: int = 0
    recent_calls: int = 0
    counted_since: float = 0.0


class RateLimiter:
    def __init__(self, executor: CommandExecutor, worker_id: str, on_call_queued: Callable[[], None]) -> None:
        self._executor, self._worker_id, self._on_call_queued = executor, worker_id, on_call_queued
        self._batcher: Batcher[PermitRequest | CallReport, _Response] = Batcher(self._send_batch)
        self._leases: dict[str, _Lease] = {}
        # These keys have recent failures or a Retry-After delay. The breaker of any other key costs no query.
        self.degraded_keys: set[str] = set()
        self._degraded_version = 0
        self._send_lag, self._was_late, self._missed_at = 0.0, False, 0.0

    async def refresh_degraded_keys(self, *, has_degraded_keys: bool) -> None:
        version, now = self._degraded_version, self._executor.clock.now()
        stored = await self._executor.read(limits.get_degraded_keys, now) if has_degraded_keys else set()
        self.degraded_keys = stored if version == self._degraded_version else stored | self.degraded_keys

    def take_leased_permit(self, rules_by_key: dict[str, LimitRules]) -> PermitGrant | None:
        now = self._executor.clock.now()
        leases = [lease for key in rules_by_key if (lease := self._leases.get(key)) and lease.permits]
        if len(leases) < len(rules_by_key):
            return None
        if now >= (expiry := min(lease.expiry for lease in leases)) - commands.LEASE_GRACE_SECONDS:
            return None
        for lease in leases:
            lease.permits -= 1
            lease.active_calls, lease.recent_calls = lease.active_calls + 1, lease.recent_calls + 1
        return PermitGrant(now, expiry)

    async def request_permit(self, request: PermitRequest) -> PermitGrant | PermitDenial:
        response = self._batcher.submit_item(request, 0)
        try:
            decision = await asyncio.shield(response)
        except asyncio.CancelledError:
            response.add_done_callback(lambda _: self._release_unused_grant(request, response))
            raise
        assert not isinstance(decision, bool)
        return decision

    def release_slots(self, rules_by_key: dict[str, LimitRules]) -> bool:
        """Return whether the caller must send a report now. A slot of a current lease is reported when that expires."""
        must_report, now = False, self._executor.clock.now()
        for key, rules in rules_by_key.items():
            if lease := self._leases.get(key):
                lease.active_calls -= 1
                must_report |= rules.concurrency is not None and lease.expiry <= now
                self._remove_lease_if_idle(key)
        return must_report

    def submit_report(self, report: CallReport) -> asyncio.Future[_Response]:
        """The future's result is whether the call failed during an outage."""
        if report.failed or report.retry_after:
            keys = (key for key, rules in report.rules_by_key.items() if report.retry_after or rules.trips_after)
            self.degraded_keys.update(keys)
            self._degraded_version += 1
        return self._batcher.submit_item(report, 0)

    def record_send_time(self, grant: PermitGrant, now: float) -> None:
        """A worker whose permits keep expiring requests longer ones. That lowers throughput, and keeps the limit."""
        if is_late := now > grant.expiry:
            if grant.send_at <= self._missed_at:  # One stall makes many calls late, and counts once.
                return
            self._missed_at = now
        lag = 0 if is_late and not self._was_late else min(1.5 * (now - grant.send_at), MAX_SEND_LAG_SECONDS)
        self._send_lag, self._was_late = max(lag, 0.7 * self._send_lag), is_late

    async def flush_reports(self) -> None:
        await self._batcher.submit_item(CallReport({}), 0)

    async def _send_batch(self, items: list[PermitRequest | CallReport]) -> list[_Response]:
        batch, executor = self._build_batch(items), self._executor
        if not (batch.requests or any(report.rules_by_key for report in batch.reports)):
            return [False] * len(items)
        response = await executor.retry_while_unavailable(
            lambda: executor.execute(self._worker_id, apply_limit_requests, batch)
        )
        self._apply_response(batch.requests, response)
        decisions, outage_flags = iter(response.decisions), iter(response.outage_flags)
        return [next(decisions) if isinstance(item, PermitRequest) else next(outage_flags) for item in items]

    def _build_batch(self, items: list[PermitRequest | CallReport]) -> commands.LimitRequestBatch:
        requests = [item for item in items if isinstance(item, PermitRequest)]
        reports = [item for item in items if isinstance(item, CallReport)]
        now, call_counts, slots = self._executor.clock.now(), {}, {}
        for request in (request for request in requests if not request.checks_availability_only):
            for key, rules in request.rules_by_key.items():
                lease = self._ensure_lease(key, rules)
                if now > lease.counted_since + 2 * commands.LEASE_SECONDS:
                    lease.recent_calls, lease.counted_since = lease.recent_calls // 4, now
                call_counts[key] = lease.recent_calls = lease.recent_calls + 1
        for key in {key for item in items for key in item.rules_by_key if key in self._leases}:
            lease = self._leases[key]
            if lease.permits and (key in call_counts or lease.expiry <= now):
                reports.append(CallReport({key: lease.rules}, permit_expiry=lease.expiry, unused_calls=lease.permits))
                lease.permits = 0
            if lease.rules.concurrency is not None:
                slots[key] = lease.active_calls + lease.permits
        sizes = {key: 4 * count for key, count in call_counts.items() if count >= MIN_CALLS_FOR_LEASE}
        return commands.LimitRequestBatch(requests, reports, slots, lease_sizes=sizes, send_lag=self._send_lag)

    def _apply_response(self, requests: list[PermitRequest], response: commands.LimitResponseBatch) -> None:
        loop, now = asyncio.get_running_loop(), self._executor.clock.now()
        for request, decision in zip(requests, response.decisions, strict=True):
            if isinstance(decision, PermitGrant) and not request.checks_availability_only:
                for key, rules in request.rules_by_key.items():
                    self._ensure_lease(key, rules).active_calls += 1
        for key, (permits, expiry) in response.leases.items():
            rules = next(request.rules_by_key[key] for request in requests if key in request.rules_by_key)
            lease = self._ensure_lease(key, rules)
            lease.permits, lease.expiry = permits, expiry
            loop.call_later(expiry - now + 0.01, self._expire_lease, key, expiry)
        for key, is_degraded in response.is_degraded.items():
            self._remove_lease_if_idle(key)
            (self.degraded_keys.add if is_degraded else self.degraded_keys.discard)(key)
        self._degraded_version += 1
        if response.has_queued_calls:
            self._on_call_queued()

    def _ensure_lease(self, key: str, rules: LimitRules) -> _Lease:
        return self._leases.get(key) or self._leases.setdefault(key, _Lease(rules))

    def _expire_lease(self, key: str, expiry: float) -> None:
        if (lease := self._leases.get(key)) and lease.expiry == expiry:
            if lease.permits or lease.rules.concurrency is not None:
                self.submit_report(CallReport({key: lease.rules}, permit_expiry=expiry, unused_calls=lease.permits))
            lease.permits, lease.expiry = 0, 0.0
            self._remove_lease_if_idle(key)

    def _remove_lease_if_idle(self, key: str) -> None:
        if (lease := self._leases.get(key)) and not (lease.active_calls or lease.permits or lease.expiry):
            del self._leases[key]

    def _release_unused_grant(self, request: PermitRequest, response: asyncio.Future[_Response]) -> None:
        if not response.exception() and isinstance(response.result(), PermitGrant):
            if not request.checks_availability_only:
                self.release_slots(request.rules_by_key)
            self.submit_report(CallReport(request.rules_by_key, format_call_id(request.run_pk, request.step_number)))

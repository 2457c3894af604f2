"""The limits and circuit breaker of one tool or model, and the permit that one attempt obtains from them."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, TypedDict

from pydantic import Field, InstanceOf, SkipValidation

from handrail.calls.invocation import commit_intent
from handrail.calls.limits.commands import CallReport, PermitDenial, PermitGrant, PermitRequest
from handrail.calls.limits.config import Breaker, LimitKey, LimitRules, Rate, SharedLimit
from handrail.calls.limits.limiter import RateLimiter
from handrail.calls.limits.state import CallUsage
from handrail.calls.limits.wait_queue import format_call_id
from handrail.calls.retries import get_retry_after, is_transient
from handrail.core.durations import parse_duration
from handrail.core.errors import DefinitionError
from handrail.core.options import check_option
from handrail.core.values.digest import compute_digest
from handrail.engine.steps import CAPACITY_MESSAGE, ActiveStep, Wait
from handrail.statemachine.states import StepStatus

INTENT_AHEAD_SECONDS = 0.05  # A write commits its intent this long before `send_at`, so that it is sent on time.
# The wait queue orders calls by priority, then single runs and the first items of batches, then by age.
FIRST_BATCH_ITEMS, _LATER_ITEM_RANK, _PRIORITY_RANK = 20, 1e10, 1e11
NO_USAGE = CallUsage()
BUILT_IN_KEYS: dict[str, Callable[..., Any]] = {
    "tenant": lambda ctx: ctx.tenant,
    "principal": lambda ctx: (ctx.tenant, ctx.principal and ctx.principal.id),
}
_BreakerOption = Annotated[InstanceOf[Breaker] | bool, Field(description="True, False or a Breaker(failures=, wait=)")]
_LimitOption = Annotated[InstanceOf[SharedLimit], Field(description="a SharedLimit(...) or a list of them")]


class LimitOptions(TypedDict, total=False):  # CallLimits and SharedLimit check the values.
    rate: SkipValidation[Rate | None]
    concurrency: SkipValidation[int | None]
    limit_key: SkipValidation[LimitKey | None]
    limit: SkipValidation[SharedLimit | Sequence[SharedLimit] | None]
    breaker: SkipValidation[Breaker | bool]


class BreakerOpen(Exception):
    """The call must use its fallback. A call without one waits instead."""


class CallLimits:
    def __init__(self, own_key: str, name: str, options: LimitOptions, token_rate: Rate | None = None) -> None:
        limit_option, breaker = options.get("limit") or (), options.get("breaker", True)
        check_option(name, "breaker", breaker, _BreakerOption)
        shared: Sequence[Any] = limit_option if isinstance(limit_option, list | tuple) else [limit_option]
        for limit in shared:
            check_option(name, "limit", limit, _LimitOption)
        self.limits: dict[str, SharedLimit] = {f"shared:{limit.name}": limit for limit in shared}
        own: dict[str, Any] = {option: options.get(option) for option in ("rate", "concurrency", "limit_key")}
        if any(value is not None for value in (token_rate, *own.values())):
            self.limits[own_key] = SharedLimit(name, token_rate=token_rate, **own)
        self.breaker_key, self.breaker_rules = f"breaker:{own_key}", LimitRules(name)
        if breaker := Breaker() if breaker is True else breaker:
            self.breaker_rules = LimitRules(
                name, trips_after=breaker.failures, trip_seconds=parse_duration(breaker.wait)
            )

    def check_name_conflicts(self, others: Iterable[CallLimits]) -> None:
        for other in others if self.limits else ():
            for key, limit in self.limits.items():
                if limit != other.limits.get(key, limit):
                    fix = "Make one SharedLimit, and pass it to both."
                    raise DefinitionError(f'Two different limits are named "{limit.name}". {fix}')

    def resolve_keys(self, get_value: Callable[[LimitKey], Any]) -> dict[str, LimitRules]:
        """The value of a `limit_key` is hashed, because it is a payload and may be large."""
        return {
            key if limit.limit_key is None else f"{key}:{compute_digest(get_value(limit.limit_key))}": limit.rules
            for key, limit in self.limits.items()
        }


class CallPermit:
    """Call acquire(), then record_success() or record_failure() if the attempt was sent, and release() in any case."""

    __slots__ = ("_breaker_key", "_breaker_rules", "_grant", "_keys", "_limiter", "_may_be_probe", "_step", "_usage")

    def __init__(
        self,
        step: ActiveStep,
        limits: CallLimits,
        keys: dict[str, LimitRules],
        usage: CallUsage = NO_USAGE,
        breaker_key: str = "",
    ) -> None:
        self._step, self._keys, self._usage = step, keys, usage
        self._breaker_key, self._breaker_rules = breaker_key or limits.breaker_key, limits.breaker_rules
        self._limiter = step.host.get_service(RateLimiter)
        self._grant: PermitGrant | None = None
        self._may_be_probe = False

    async def acquire(self, has_fallback: bool, write_timeout: float | None = None) -> Wait | None:
        """Return None if the attempt must be sent now. With `write_timeout`, its intent has then been committed."""
        step, limiter = self._step, self._limiter
        while True:
            previous_row, needs_grant = step.row, self._keys or self._breaker_key in limiter.degraded_keys
            if needs_grant and (wait := await self._obtain_grant(has_fallback)):
                return wait
            if write_timeout is not None and not await commit_intent(step, write_timeout):
                return Wait(step.now(), f"{step.row.name} is ready to start")
            if self._grant is None:
                return None
            if (delay := self._grant.send_at - step.now()) > 0:
                await asyncio.sleep(delay)
            limiter.record_send_time(self._grant, now := step.now())
            if now <= self._grant.expiry:
                return None
            step.row = previous_row  # The permit expired before anything was sent, so the intent is withdrawn.
            self._release_with_report(self._build_report(unused_calls=1, unused_tokens=self._usage.tokens))

    def record_success(self, used: CallUsage | None = None) -> None:
        if self._grant or self._breaker_key in self._limiter.degraded_keys:
            self._release_with_report(self._build_report(used or self._usage, failed=False))

    async def record_failure(
        self, error: BaseException, thread: asyncio.Future[Any] | None = None, *, used: CallUsage | None = None
    ) -> bool:
        """Return whether the call failed during an outage. A timed-out `thread` keeps its slots until it ends."""
        retry_after, breaker_keys = get_retry_after(error), {self._breaker_key: self._breaker_rules}
        report = self._build_report(used, failed=is_transient(error) if retry_after is None else None)
        if retry_after:
            delayed_keys = {key: rules for key, rules in self._keys.items() if rules.batch_pk is None}
            self._limiter.submit_report(CallReport(delayed_keys or breaker_keys, retry_after=retry_after))
        if report.failed and self._breaker_rules.trips_after:
            report.rules_by_key = report.rules_by_key | breaker_keys
        if thread and self._grant:
            self._grant = None
            thread.add_done_callback(self._release_thread_slots)
        response = self._release_with_report(report)
        return bool(response and await asyncio.shield(response))

    def release(self, used: CallUsage | None = None) -> None:
        if self._grant or self._may_be_probe:
            self._release_with_report(self._build_report(used))

    async def _obtain_grant(self, has_fallback: bool) -> Wait | None:
        step = self._step
        leased = None if self._is_degraded() else self._limiter.take_leased_permit(self._keys)
        decision = leased or await self._send_request(has_fallback, checks_availability_only=not self._keys)
        if isinstance(decision, PermitGrant) and self._keys:
            self._grant = decision
            if (delay := decision.send_at - step.now() - INTENT_AHEAD_SECONDS) > 0:
                await asyncio.sleep(delay)
            if self._is_degraded():  # A breaker may have opened, or a Retry-After delay begun, during the wait.
                decision = await self._send_request(has_fallback, checks_availability_only=True)
        if isinstance(decision, PermitGrant):
            return None
        if decision.is_breaker:
            raise BreakerOpen(decision.message)
        if not decision.is_queued:
            return Wait(step.now() + 1, decision.message)
        step.row.update_metadata(throttled_since=step.now())
        return Wait(None, decision.message, StepStatus.THROTTLED)

    async def _send_request(self, has_fallback: bool, *, checks_availability_only: bool) -> PermitGrant | PermitDenial:
        row, spec, keys = self._step.row, self._step.host.spec, self._get_keys_with_breaker()
        is_later = spec.batch_pk is not None and (spec.batch_index is None or spec.batch_index >= FIRST_BATCH_ITEMS)
        # A call that has failed goes to the back of the queue, so that one bad call cannot be every probe.
        queued_at = self._step.now() if row.error else row.started_at
        if not checks_availability_only and self._breaker_key in keys:
            # The breaker has no permit to refund and may select the fallback, so it is checked separately and first.
            decision = await self._send_request(has_fallback, checks_availability_only=True)
            if isinstance(decision, PermitDenial):
                return decision
        request = PermitRequest(
            rules_by_key=keys if checks_availability_only else self._keys,
            run_pk=row.run_pk,
            step_number=row.number,
            rank=queued_at + is_later * _LATER_ITEM_RANK - spec.priority * _PRIORITY_RANK,
            usage=self._usage,
            has_fallback=has_fallback,
            checks_availability_only=checks_availability_only,
        )
        decision = await self._limiter.request_permit(request)
        self._may_be_probe |= isinstance(decision, PermitGrant) and self._breaker_key in request.rules_by_key
        return decision

    def _is_degraded(self) -> bool:
        degraded_keys = self._limiter.degraded_keys
        return bool(degraded_keys) and (self._breaker_key in degraded_keys or not degraded_keys.isdisjoint(self._keys))

    def _get_keys_with_breaker(self) -> dict[str, LimitRules]:
        """The breaker's key is omitted while the breaker has no failures, so that its row is not locked."""
        is_involved = self._may_be_probe or self._breaker_key in self._limiter.degraded_keys
        return {**self._keys, self._breaker_key: self._breaker_rules} if is_involved else self._keys

    def _build_report(self, used: CallUsage | None = None, **fields: Any) -> CallReport:
        if used and self._usage.tokens:  # The actual usage replaces the reservation.
            fields.update(unused_tokens=self._usage.tokens - used.tokens, cost=used.cost)
        call_id = format_call_id(self._step.row.run_pk, self._step.row.number)
        expiry = self._grant.expiry if self._grant else 0.0
        return CallReport(self._get_keys_with_breaker(), call_id, permit_expiry=expiry, **fields)

    def _release_with_report(self, report: CallReport) -> asyncio.Future[Any] | None:
        """The report is submitted only if it changes a shared state."""
        frees_slot = self._grant is not None and self._limiter.release_slots(self._keys)
        self._grant, self._may_be_probe = None, False
        is_needed = frees_slot or report.unused_calls or self._usage.tokens or self._breaker_key in report.rules_by_key
        return self._limiter.submit_report(report) if is_needed else None

    def _release_thread_slots(self, _thread: object) -> None:
        if self._limiter.release_slots(self._keys):
            self._limiter.submit_report(CallReport(self._keys))


def leave_wait_queue(step: ActiveStep) -> None:
    """Call this first in each `perform`. The status changes with the notification, so a crash repeats the request."""
    row = step.row
    for message in [message for message in step.messages if message.kind == CAPACITY_MESSAGE]:
        step.consume_message(message)
    if row.status == StepStatus.THROTTLED:
        waited = step.now() - row.get_metadata("throttled_since", step.now())
        row.update_metadata(throttled_since=None, throttled=round(row.get_metadata("throttled", 0) + waited, 3))
        row.status = StepStatus.DELAYED

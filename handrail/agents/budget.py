"""Tracks an agent's usage against its Limits, and applies `on_exceeded`.

Usage comes only from the journal, so replay reaches the same decisions. The reservation for a model call depends on
current prices and on the calls in flight, so it is made inside the model step, and replay sees only the step's outcome.
"""

import asyncio
import contextlib
import json
import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

from handrail.agents.limits import Limits
from handrail.core.errors import LimitExceeded
from handrail.engine.runtime.event_loop import StepFuture
from handrail.engine.runtime.replay import Replay
from handrail.engine.steps import ActiveStep, DecisionMessage, DecisionRequired, Done, Failed, RequestKind
from handrail.models.base import Reply
from handrail.models.spending import UNLIMITED_OUTPUT_TOKENS, BudgetAccount, BudgetExhausted, UsageQuote, get_spent
from handrail.statemachine.states import StepStatus
from handrail.store.steps import StepRow
from handrail.tools.questions import DecisionCall

_USAGE_FORMATS = {
    "turns": "{:,.0f} turns",
    "cost": "${:,.4g}",
    "tokens": "{:,.0f} tokens",
    "seconds": "{:,.4g} seconds of work",
}
FINAL_OUTPUT_TOKENS = 4096  # The call that writes a partial answer gets this output limit even if the budget is spent.
_RESERVED_KINDS = ("tokens", "cost")  # This is the order of the result of get_spent().


class Budget:
    """The usage of one agent invocation. A sub-agent's usage also counts against the budgets of its ancestors."""

    def __init__(self, replay: Replay, agent: str, key: int, limits: Limits, parent: Budget | None) -> None:
        self._replay, self.agent, self._key, self.limits = replay, agent, key, limits
        self._ancestors: list[Budget] = parent._chain if parent else []
        self.used: dict[str, float] = dict.fromkeys(_USAGE_FORMATS, 0)  # A grant moves these amounts to `granted`.
        self.granted = dict(self.used)
        self.open_accounts: list[CallAccount] = []  # The usage of these model steps is not yet part of `used`.
        self.released = asyncio.Event()
        self._grant_count = 0
        self._stop_reason: str | None = None  # It is set when a call did not fit and `on_exceeded` is "partial".
        self._rejection: LimitExceeded | None = None
        self._decision_lock = asyncio.Lock()  # Concurrent branches that exceed one limit create only one request.

    @property
    def _chain(self) -> list[Budget]:
        return [self, *self._ancestors]

    async def charge_step(self, future: asyncio.Future[Any]) -> Any:
        """Await a step and add its usage, even if it fails."""
        try:
            return await future
        finally:
            if isinstance(future, StepFuture) and not future.cancelled() and (stored := future.step.row.metadata):
                metadata = json.loads(stored)
                tokens, cost = metadata.get("spent", (0, 0))
                for budget in self._chain:
                    for kind, amount in (("tokens", tokens), ("cost", cost), ("seconds", metadata.get("worked", 0))):
                        budget.used[kind] += amount

    async def call_model(
        self, request_step: Callable[[BudgetAccount], asyncio.Future[Any]], *, is_required: bool
    ) -> tuple[Reply, StepRow]:
        """Await the model step that `request_step` creates, and apply `on_exceeded` if it does not fit a budget.

        Raises BudgetExhausted if the agent must stop with a partial answer. A call that `is_required` for that answer
        may exceed the limit.
        """
        budgets = self._chain
        final = {budget for budget in budgets if is_required and budget.limits.on_exceeded == "partial"}
        approved: set[Budget] = set()
        while True:
            grant_counts = [budget._grant_count for budget in budgets]
            account = CallAccount(budgets, approved, final)
            future = request_step(account)
            assert isinstance(future, StepFuture)
            try:
                with account.track_step(future.step):
                    return await self.charge_step(future), future.step.row
            except BudgetExhausted as error:
                # CallAccount.build_error() stores this metadata. A recorded evaluation has the error without it.
                index, *kinds = future.step.row.get_metadata("exceeded", (0, *_RESERVED_KINDS))
                exceeded = budgets[index]
                async with exceeded._decision_lock:
                    if exceeded._grant_count != grant_counts[index]:  # Another branch has obtained a grant meanwhile.
                        continue
                    if await exceeded._apply_on_exceeded(str(error), kinds):
                        exceeded._stop_reason = str(error)
                        raise
                    approved.add(exceeded)

    async def start_turn(self, violation: str | None) -> str | None:
        """Count a turn, or return the reason to stop with a partial answer. `violation` comes from the LoopDetector."""
        if violation and await self._apply_on_exceeded(violation):
            return violation
        if reason := next((budget._stop_reason for budget in self._chain if budget._stop_reason), None):
            return reason
        while budget := next((budget for budget in self._chain if budget._list_exhausted_kinds()), None):
            async with budget._decision_lock:
                if kinds := budget._list_exhausted_kinds():
                    amounts = (_USAGE_FORMATS[kind].format(budget.used[kind] + budget.granted[kind]) for kind in kinds)
                    reason = f"{budget.agent} has used {' and '.join(amounts)} without an answer."
                    if await budget._apply_on_exceeded(reason, kinds):
                        return reason
        for budget in self._chain:
            budget.used["turns"] += 1
        return None

    def get_affordable_output(self, kind: str, quote: UsageQuote) -> float:
        """Return the output tokens that fit the limit `kind`, after the usage and reservations of open steps."""
        if (limit := getattr(self.limits, kind)) is None:
            return math.inf
        remaining: float = limit - (self.used[kind] + sum(account.get_total(kind) for account in self.open_accounts))
        return (
            quote.cost_function.get_affordable_output(remaining) if kind == "cost" else remaining - quote.input_tokens
        )

    def _list_exhausted_kinds(self) -> list[str]:
        return [kind for kind, used in self.used.items() if used >= (getattr(self.limits, kind) or math.inf)]

    async def _apply_on_exceeded(self, reason: str, kinds: Sequence[str] = ()) -> bool:
        """Return True to stop with a partial answer, raise LimitExceeded, or renew `kinds` after an approval."""
        if self.limits.on_exceeded == "partial":
            return True
        if self._rejection or self.limits.on_exceeded == "fail":
            raise self._rejection or LimitExceeded(reason)
        try:
            await self._replay.request_step(_LimitApprovalCall(self.agent, reason), str(self._key))
        except LimitExceeded as error:
            self._rejection = error
            raise
        self._grant_count += bool(kinds)
        for kind in kinds:
            self.granted[kind] += self.used[kind]
            self.used[kind] = 0
        return False


class _LimitApprovalCall(DecisionCall):
    def __init__(self, agent: str, reason: str) -> None:
        self.name, self._reason = f"{agent}.limit", reason

    def build_request(self, step: ActiveStep) -> DecisionRequired:
        return DecisionRequired(RequestKind.LIMIT, f"{self._reason} Approve to let it go on")

    def apply_decision(self, decision: DecisionMessage) -> Done | Failed:
        if decision.verdict == "approve":
            return Done("null")
        return Failed.from_error(
            LimitExceeded(f"{self._reason} {decision.by} did not let it go on."), StepStatus.REJECTED
        )


class CallAccount:
    """Reserves the maximum usage of one model step in `budgets`, which run from its agent's to the root agent's.

    A person has allowed the step to exceed the `approved` budgets. It may exceed the `final` ones to write a partial
    answer. Both exemptions end after one billed attempt.
    """

    _step: ActiveStep
    _quote: UsageQuote
    _tightest: tuple[int, str]  # It holds the index of the budget and the kind of limit.

    def __init__(self, budgets: list[Budget], approved: Container[Budget], final: Container[Budget]) -> None:
        self._budgets, self._approved, self._final = budgets, approved, final
        self._reserved: tuple[float, float] | None = None  # It includes the step's earlier attempts.

    @contextlib.contextmanager
    def track_step(self, step: ActiveStep) -> Iterator[None]:
        """Count `step` in each budget until the agent has received its outcome."""
        self._step = step
        for budget in self._budgets:
            budget.open_accounts.append(self)
        try:
            yield
        finally:
            for budget in self._budgets:
                budget.open_accounts.remove(self)

    def get_total(self, kind: str) -> float:
        return (self._reserved or get_spent(self._step.row))[_RESERVED_KINDS.index(kind)]

    async def reserve_usage(self, quote: UsageQuote) -> int | None:
        self._quote = quote
        while True:
            affordable, index, kind = min(self._list_affordable_outputs(), key=lambda candidate: candidate[0])
            self._tightest, budget = (index, kind), self._budgets[index]
            if affordable >= quote.output_limit or not any(account._reserved for account in budget.open_accounts):
                break
            await budget.released.wait()  # Calls in flight seldom use all that they have reserved.
        if affordable < quote.min_output_limit:
            raise self.build_error()
        is_unlimited = quote.is_limit_optional and affordable >= UNLIMITED_OUTPUT_TOKENS
        output_tokens = UNLIMITED_OUTPUT_TOKENS if is_unlimited else int(min(affordable, quote.output_limit))
        tokens, cost = get_spent(self._step.row)
        self._reserved = (
            tokens + quote.input_tokens + output_tokens,
            cost + (quote.cost_function.get_cost(output_tokens) or 0),
        )
        return None if is_unlimited else output_tokens

    def release_reservation(self) -> None:
        self._reserved = None
        for budget in self._budgets:
            budget.released.set()
            budget.released.clear()

    def build_error(self) -> BudgetExhausted:
        self.release_reservation()
        (index, kind), quote = self._tightest, self._quote
        budget, format_usage = self._budgets[index], _USAGE_FORMATS[kind].format
        self._step.row.update_metadata(exceeded=self._tightest)
        used = budget.granted[kind] + budget.used[kind] + self.get_total(kind)
        limit = budget.granted[kind] + getattr(budget.limits, kind)
        max_tokens = quote.input_tokens + quote.output_limit
        needed = quote.cost_function.get_cost(quote.output_limit) if kind == "cost" else max_tokens
        return BudgetExhausted(
            f"{budget.agent} has used {format_usage(used)} without an answer. Its next model call needs up to "
            f"{format_usage(needed)}, which would pass its limit of {format_usage(limit)}."
        )

    def _list_affordable_outputs(self) -> Iterator[tuple[float, int, str]]:
        is_first_attempt = self._step.row.input_tokens is None
        for index, budget in enumerate(self._budgets):
            exempt_output = -math.inf
            if is_first_attempt and budget in self._approved:
                exempt_output = self._quote.output_limit
            elif is_first_attempt and budget in self._final:
                exempt_output = FINAL_OUTPUT_TOKENS
            for kind in _RESERVED_KINDS:
                yield max(budget.get_affordable_output(kind, self._quote), exempt_output), index, kind

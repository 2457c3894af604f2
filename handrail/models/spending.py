"""Prices a model call, reserves its maximum usage before it is sent, and records its actual usage."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from handrail.core.errors import LimitExceeded
from handrail.models.base import TokenUsage
from handrail.store.steps import StepRow

UNLIMITED_OUTPUT_TOKENS = 128_000  # This is reserved for a request that carries no output limit.
_MILLION = 1_000_000
# Anthropic's multiples of the input price, for a model with `price=` that genai-prices does not list.
_CACHE_READ_FACTOR, _CACHE_WRITE_FACTOR, _LONG_CACHE_WRITE_FACTOR = 0.1, 1.25, 2.0


class BudgetExhausted(LimitExceeded, code="budget_exhausted"):
    """A model call does not fit what is left of an agent's `cost` or `tokens`."""


class CostFunction:
    """The cost of one request as a function of its output tokens. It calls `get_cost` at most twice."""

    def __init__(self, get_cost: Callable[[int], float | None]) -> None:
        self._get_cost = get_cost

    @cached_property
    def _rates(self) -> tuple[float, float] | None:
        if (input_cost := self._get_cost(0)) is None:
            return None
        return input_cost, ((self._get_cost(_MILLION) or 0.0) - input_cost) / _MILLION

    def get_cost(self, output_tokens: int) -> float | None:
        """Return US dollars, or None if the price is unknown."""
        return self._rates and self._rates[0] + self._rates[1] * output_tokens

    def get_affordable_output(self, dollars: float) -> float:
        """Return how many output tokens `dollars` pays for after the input. It is negative if the input costs more."""
        input_cost, token_cost = self._rates or (0.0, 0.0)
        if token_cost:
            return (dollars - input_cost) / token_cost
        return math.inf if input_cost <= max(dollars, 0) else -math.inf


@dataclass(frozen=True)
class UsageQuote:
    """The largest usage of one attempt."""

    input_tokens: int
    output_limit: int
    min_output_limit: int  # A lower limit is not worth the cost of the input.
    is_limit_optional: bool  # The request may be sent without an output limit.
    cost_function: CostFunction


class BudgetAccount(Protocol):
    """One model step's access to the budgets of its agent."""

    async def reserve_usage(self, quote: UsageQuote) -> int | None:
        """Return the output limit to send, or None for no limit. Raises BudgetExhausted."""

    def release_reservation(self) -> None:
        """End the reservation. The step's row has the usage by now."""

    def build_error(self) -> BudgetExhausted:
        """Return the error for a reply that was truncated because reserve_usage() lowered its output limit."""


class UsageMeter:
    """Keeps one attempt's usage in the step's row, added to that of the step's earlier attempts.

    The row is updated while the reply arrives, because a cancellation or a crash leaves the row as it was last stored.
    """

    def __init__(self, row: StepRow) -> None:
        self._row, self._previous_usage = row, (row.input_tokens, row.output_tokens, row.cost)
        self.usage: TokenUsage | None = None

    def record_usage(self, usage: TokenUsage | None) -> None:
        """Replace this attempt's usage. None means that the provider did not process the request."""
        row, (input_tokens, output_tokens, cost) = self._row, self._previous_usage
        self.usage = usage
        if usage is None:
            row.input_tokens, row.output_tokens, row.cost = self._previous_usage
            return
        cost = 0.0 if input_tokens is None else cost
        row.cost = None if cost is None or usage.cost is None else cost + usage.cost
        row.input_tokens = (input_tokens or 0) + usage.input_tokens
        row.output_tokens = (output_tokens or 0) + usage.output_tokens


def get_spent(row: StepRow) -> tuple[int, float]:
    """Return the tokens and US dollars of all attempts of a model step."""
    return (row.input_tokens or 0) + (row.output_tokens or 0), row.cost or 0


class InputTokens(NamedTuple):
    """The fields have the names that genai-prices and Pydantic AI use. Each count includes the cached ones after it."""

    input_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0


def compute_cost(name: str, price: tuple[float, float] | None, input: InputTokens, output_tokens: int) -> float | None:
    """Return US dollars for the model `name`, or None if `price` is None and the model is not listed."""
    if price is None:
        return _get_listed_cost(name, input, output_tokens)
    return (_weigh_input(name, input) * price[0] + output_tokens * price[1]) / 1e6


def _weigh_input(name: str, input: InputTokens) -> float:
    """Return the number of uncached tokens that would cost as much as `input`."""
    total, read, written, written_long = input
    if not read and not written:
        return total
    if uncached_cost := _get_listed_cost(name, InputTokens(total), 0):
        return total * (_get_listed_cost(name, input, 0) or 0.0) / uncached_cost
    if not name.startswith("anthropic:"):
        return total
    cached = read * _CACHE_READ_FACTOR + (written - written_long) * _CACHE_WRITE_FACTOR
    return total - read - written + cached + written_long * _LONG_CACHE_WRITE_FACTOR


def _get_listed_cost(name: str, input: InputTokens, output_tokens: int) -> float | None:
    import genai_prices

    provider, _, model = name.partition(":")
    counts = {field: count for field, count in input._asdict().items() if count}
    try:
        usage = genai_prices.Usage(**counts, output_tokens=output_tokens)
        return float(genai_prices.calc_price(usage, model, provider_id=provider.partition("-")[0]).total_price)
    except LookupError, ValueError:  # ValueError means that the server reported more cached tokens than input tokens.
        return None

"""Tracks the usage of one request, and estimates it where the provider's report is missing or incomplete."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from handrail.models.base import CHARS_PER_TOKEN, ModelContext, TokenUsage
from handrail.models.spending import UNLIMITED_OUTPUT_TOKENS, CostFunction, InputTokens, compute_cost

# An unstreamed request shows no output until it ends, so an interrupted one is estimated from its duration.
UNSTREAMED_TOKENS_PER_SECOND = 100


class UsageEstimator:
    """Passes the usage so far to `ctx.on_usage` whenever it changes."""

    def __init__(
        self, name: str, price: tuple[float, float] | None, ctx: ModelContext, count_input: Callable[[], int]
    ) -> None:
        self._name, self._price, self._ctx, self._count_input = name, price, ctx, count_input
        self._input = InputTokens(0)
        self._cost_function = CostFunction(lambda _: None)
        self._timer: asyncio.TimerHandle | None = None
        self.output_limit = ctx.max_output_tokens or UNLIMITED_OUTPUT_TOKENS
        self.output_bytes = 0

    def start_request(self, *, is_streamed: bool) -> None:
        self._set_input(InputTokens(self._count_input()))
        if is_streamed:
            self._report_usage(0)
        else:
            self._count_elapsed(0)

    def stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def add_output(self, text: str, reported: RequestUsage) -> None:
        """Count a streamed delta. `reported` is the stream's usage so far."""
        if reported.input_tokens and reported.input_tokens != self._input.input_tokens:
            self._set_input(_get_input(reported))
        self.output_bytes += len(text.encode(errors="replace"))
        self._report_usage(max(reported.output_tokens, math.ceil(self.output_bytes / CHARS_PER_TOKEN)))

    def finish_request(self, response: ModelResponse, *, is_complete: bool) -> TokenUsage:
        """Return the usage of `response`. The output count of an incomplete one may date from its first event."""
        reported = response.usage
        input = _get_input(reported) if reported.input_tokens else self._input
        output_tokens = reported.output_tokens
        if not is_complete or not output_tokens:
            output_tokens = max(output_tokens, math.ceil(self.output_bytes / CHARS_PER_TOKEN))
        cost = None
        if self._price is None:
            is_exact = (input.input_tokens, output_tokens) == (reported.input_tokens, reported.output_tokens)
            counted = reported if is_exact else RequestUsage(**input._asdict(), output_tokens=output_tokens)
            # The response names the model and service tier that served it, which may differ from those requested.
            with contextlib.suppress(LookupError, ValueError):
                response = replace(response, usage=counted)
                cost = float(response.cost().total_price if counted.cost is None else counted.cost)
        if cost is None:
            cost = compute_cost(self._name, self._price, input, output_tokens)
        usage = TokenUsage(input.input_tokens, output_tokens, cost)
        self._ctx.on_usage(usage)
        return usage

    def _set_input(self, input: InputTokens) -> None:
        self._input, self._cost_function = input, CostFunction(partial(compute_cost, self._name, self._price, input))

    def _count_elapsed(self, seconds: int) -> None:
        self._report_usage(min(seconds * UNSTREAMED_TOKENS_PER_SECOND, self.output_limit))
        self._timer = asyncio.get_running_loop().call_later(1, self._count_elapsed, seconds + 1)

    def _report_usage(self, output_tokens: int) -> None:
        cost = self._cost_function.get_cost(output_tokens)
        self._ctx.on_usage(TokenUsage(self._input.input_tokens, output_tokens, cost))


def _get_input(usage: RequestUsage) -> InputTokens:
    return InputTokens(*(getattr(usage, field) for field in InputTokens._fields))

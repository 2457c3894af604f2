"""The public Model class, which calls a provider's chat API."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from handrail.calls.invocation import run_in_thread
from handrail.calls.limits.config import Rate
from handrail.calls.limits.permit import BUILT_IN_KEYS, CallLimits, LimitOptions
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import ContextOverflow, DefinitionError
from handrail.core.forking import register_fork_reset
from handrail.core.options import check_option, check_options
from handrail.core.values.digest import compute_digest
from handrail.models import output_limits
from handrail.models.base import ChatModel, Completion, Conversation, ModelContext, OutputLimitRejected
from handrail.models.spending import InputTokens, compute_cost

if TYPE_CHECKING:
    from handrail.models.providers import ProviderClient

MAX_CLIENTS = 256
MIN_DEFAULT_OUTPUT_LIMIT = 1024
MIN_THINKING_OUTPUT_LIMIT = 2048  # Anthropic requires a thinking budget of 1,024 below the limit.
_Price = Annotated[
    Sequence[NonNegativeFloat] | None,
    Field(min_length=2, max_length=2, description="(input, output) in US dollars per million tokens"),
]


class Model(ChatModel):
    """A chat model at a provider or an OpenAI-compatible server.

    Args:
        name: A Pydantic AI model string, "provider:model".
        base_url: Replaces the provider's address. That server receives no credentials from the environment.
        api_key: The key, or a function of `ctx` that returns it. It is never stored.
        settings: Pydantic AI model settings, such as `max_tokens`.
        timeout: The longest time without output from a stream, or the whole duration of an unstreamed request.
        token_rate: Tokens in any sliding window, across all workers, such as "90k/min".
        fallback: The model to call when this one has failed or its circuit breaker is open.
        price: US dollars per million input and output tokens. The default comes from genai-prices.
        logprobs: Records log-probabilities, and turns streaming off.
        **limits: `rate`, `concurrency`, `limit_key`, `limit` and `breaker`, as for a tool.
    """

    default_output_limit = output_limits.DEFAULT_OUTPUT_LIMIT
    is_warm = False

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | Callable[[ModelContext], Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        timeout: Duration = ChatModel.timeout,
        retries: int = ChatModel.retries,
        token_rate: Rate | None = None,
        fallback: ChatModel | str | None = None,
        price: tuple[float, float] | None = None,
        stream: bool = True,
        logprobs: bool = False,
        **limits: Unpack[LimitOptions],
    ) -> None:
        if not isinstance(name, str) or not all(name.partition(":")):
            raise DefinitionError(f'name must be "provider:model", such as "openai:gpt-6.1-sol", got {name!r}.')
        check_option(name, "retries", retries, NonNegativeInt)
        check_option(name, "price", price, _Price)
        check_options(name, LimitOptions, limits)
        self.name, self.timeout, self.retries = name, parse_duration(timeout, "timeout"), retries
        self._base_url, self._api_key, self._settings = base_url, api_key, dict(settings or {})
        self._streams = stream and not logprobs  # Some providers omit log-probabilities from streams.
        if logprobs and not name.startswith(("openai", "google")):
            raise DefinitionError(f"logprobs=True needs an OpenAI, Google or OpenAI-compatible model, got {name}.")
        if logprobs:
            self._settings["openai_logprobs" if name.startswith("openai") else "google_logprobs"] = True
        self._clients: dict[str | None, asyncio.Future[ProviderClient]] = {}
        register_fork_reset(self)
        self.call_limits = CallLimits(f"model:{name}:{compute_digest(base_url)}", name, limits, token_rate)
        for key in (limit.limit_key for limit in self.call_limits.limits.values()):
            if isinstance(key, str) and key not in BUILT_IN_KEYS:
                raise DefinitionError(f'limit_key of {name} must be "tenant", "principal" or a function, got {key!r}.')
        self.price, self.has_key_per_tenant = price, callable(api_key)
        self.fallback = Model(fallback) if isinstance(fallback, str) else fallback
        self._configured_limit = output_limits.get_configured_limit(name, self._settings)
        if output_limits.is_thinking_enabled(self._settings):
            self.min_output_limit = MIN_THINKING_OUTPUT_LIMIT

    def reset_after_fork(self) -> None:
        """The parent's clients are bound to its event loop and its sockets."""
        self._clients = {}

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    async def complete(self, conversation: Conversation, ctx: ModelContext) -> Completion:
        client = await self._get_client(ctx)
        return await client.request_completion(conversation, ctx, may_stream=self._streams and ctx.may_stream)

    async def warm_up(self, ctx: ModelContext) -> None:
        with contextlib.suppress(Exception):  # complete() raises the error again, and may fall back.
            await self._get_client(ctx)
        self.is_warm = True

    async def check_credentials(self) -> str:
        if self.has_key_per_tenant:
            return f"{self.name} gets its key from a function, which is not checked."
        await self._get_client(ModelContext("", None, None))
        return f"{self.name} is set up; no request was sent."

    def get_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        return compute_cost(self.name, self.price, InputTokens(input_tokens), output_tokens)

    def get_max_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        cache_settings = [value for key, value in self._settings.items() if "cache" in key]
        retentions = [value.get("retention") if isinstance(value, Mapping) else value for value in cache_settings]
        long_lived = input_tokens if "1h" in retentions else 0
        written = InputTokens(input_tokens, 0, input_tokens, long_lived)
        return compute_cost(self.name, self.price, written, output_tokens)

    def get_output_limit(self) -> int | None:
        provider, _, model_name = self.name.partition(":")
        if self._configured_limit or provider.removeprefix("gateway/") != "anthropic":
            return self._configured_limit
        return output_limits.get_anthropic_limit(model_name, self._settings)

    def lower_default_output_limit(self, rejected_limit: int, error: Exception) -> int | None:
        # vLLM and others count the output limit against the context window, and call the sum an overflow.
        is_overflow = isinstance(error, ContextOverflow) and self._base_url
        is_due_to_limit = is_overflow or isinstance(error, OutputLimitRejected)
        if self.get_output_limit() or not is_due_to_limit or rejected_limit <= MIN_DEFAULT_OUTPUT_LIMIT:
            return None
        lower_limit = 1 << (rejected_limit - 1).bit_length() - 1  # This is the next lower power of two.
        if isinstance(error, OutputLimitRejected):  # It does not depend on the input, so later calls start here.
            self.default_output_limit = min(self.default_output_limit, lower_limit)
        return lower_limit

    async def _get_api_key(self, ctx: ModelContext) -> str | None:
        if not callable(self._api_key):
            return self._api_key
        key = await run_in_thread("api_key", partial(self._api_key, ctx), self.timeout)
        if not isinstance(key, str) or not key:
            # Falling back to the environment would bill one tenant's calls to the operator's key.
            raise DefinitionError(f"The api_key function of {self.name} returned no key.")
        return key

    async def _get_client(self, ctx: ModelContext) -> ProviderClient:
        key = await self._get_api_key(ctx)
        future = self._clients.pop(key, None)
        if future is None or (future.done() and future.exception()):
            future = asyncio.ensure_future(run_in_thread(self.name, partial(self._create_client, key), timeout=120))
        self._clients[key] = future  # The most recently used entry is last.
        if len(self._clients) > MAX_CLIENTS:
            del self._clients[next(iter(self._clients))]
        return await asyncio.shield(future)

    def _create_client(self, key: str | None) -> ProviderClient:
        from handrail.models.providers import ProviderClient  # This takes seconds, so the method runs on a thread.

        return ProviderClient(self.name, self._base_url, key, self._settings, self.timeout, self.price)

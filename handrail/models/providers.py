"""Calls providers through `pydantic_ai.direct`. It is slow to import, so the first model call loads it."""

import contextlib
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any, cast

from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, infer_model
from pydantic_ai.tools import ToolDefinition

from handrail.core.errors import ContextOverflow, ModelError
from handrail.core.text import to_single_line
from handrail.models import base
from handrail.models.base import Completion, Conversation, ConversationTurn, ModelContext, Reply, TransientModelError
from handrail.models.chat_repair import decode_exactly, encode_exactly, iterate_values
from handrail.models.clients import ResponseLog, build_provider, current_response_log
from handrail.models.estimation import UsageEstimator
from handrail.models.finish_reasons import standardize_finish_reason
from handrail.models.output_limits import apply_limit

# A stream is closed after this many bytes for each token of its output limit, since a server may ignore that limit.
MAX_BYTES_PER_TOKEN, MIN_STREAM_BYTES = 16, 4096
# Providers have no common error code for this.
_OUTPUT_LIMIT_FIELD = re.compile(r"max_?(completion_|output_?|new_)?tokens", re.IGNORECASE)
_TRANSIENT_ERRORS = (
    exceptions.ModelConnectionError,
    exceptions.ModelEmptyResponseError,
    exceptions.ModelInvalidResponseError,
    exceptions.ModelRateLimitError,
    exceptions.ModelRequestTimeout,
    exceptions.ModelServerError,
    exceptions.ModelUnavailableError,
)
CACHE_LIFETIME_SECONDS = 300.0
MAX_REMEMBERED_PREFIXES = 1000


class CachePolicy:
    """Requests prompt caching where a later request is likely to read the cache. A cache write costs 25% more."""

    def __init__(self) -> None:
        self._sent_at: dict[int, float] = {}  # The keys are hashes of instructions, oldest first.

    def choose_setting(self, conversation: Conversation, is_in_batch: bool) -> Any:
        if conversation.purpose == "summary":
            return False
        if conversation.tools or any(isinstance(turn, Reply) for turn in conversation.turns):
            return True
        # No later request extends a single question, but other runs may share its instructions.
        if conversation.instructions and (self._record_prefix(hash(conversation.instructions)) or is_in_batch):
            return {"messages": False}
        return False

    def _record_prefix(self, prefix: int) -> bool:
        """Return whether `prefix` was also sent within the lifetime of a cache entry."""
        now, previous = time.monotonic(), self._sent_at.pop(prefix, None)
        self._sent_at[prefix] = now
        if len(self._sent_at) > MAX_REMEMBERED_PREFIXES:
            del self._sent_at[next(iter(self._sent_at))]
        return previous is not None and now - previous < CACHE_LIFETIME_SECONDS


class ProviderClient:
    def __init__(
        self,
        name: str,
        base_url: str | None,
        api_key: str | None,
        settings: Mapping[str, Any],
        timeout: float,
        price: tuple[float, float] | None,
    ) -> None:
        self._name, self._api_key, self._price = name, api_key, price
        with translate_setup_errors(name):
            self._model = _build_model(name, base_url, api_key)
        self._settings = {"timeout": timeout, **settings}
        if name.startswith(("openai:", "openai-responses:")):  # The Responses API stores conversations by default.
            self._settings.setdefault("openai_store", False)
        # OpenAI caches without being asked, and its cache options would reach compatible servers too.
        chooses_cache = not name.startswith(("openai", "azure")) and not any("cache" in key for key in settings)
        self._cache_policy = CachePolicy() if chooses_cache else None
        self._omits_finish_reasons = False  # The server has omitted one from a complete, unstreamed reply.

    async def request_completion(
        self, conversation: Conversation, ctx: ModelContext, *, may_stream: bool
    ) -> Completion:
        """Reports usage to `ctx.on_usage` throughout, so that an attempt that fails or is cancelled is counted."""
        request = self._build_request(conversation, ctx)
        log = ResponseLog(expects_stream=may_stream and ctx.on_text is not None)
        estimator = UsageEstimator(self._name, self._price, ctx, conversation.estimate_billed_tokens)
        estimator.start_request(is_streamed=log.expects_stream)
        with translate_call_errors(self._name, self._api_key), current_response_log.set(log):
            try:
                if log.expects_stream:
                    response = await self._request_stream(request, ctx, estimator, log)
                else:
                    response = await self._request_unstreamed(request, estimator, log)
            except Exception as error:
                if not estimator.output_bytes and not _may_be_billed(error, log):
                    ctx.on_usage(None)
                raise
            finally:
                estimator.stop_timer()
        if response.finish_reason is None:
            provider_reason = (response.provider_details or {}).get("finish_reason")
            response.finish_reason = cast(messages.FinishReason, standardize_finish_reason(provider_reason))
        usage = estimator.finish_request(response, is_complete=response.finish_reason != "error")
        [message] = messages.ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)
        return Completion(Reply(message), *usage)

    def _build_request(self, conversation: Conversation, ctx: ModelContext) -> dict[str, Any]:
        tools = [
            ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.schema)
            for tool in conversation.tools
        ]
        settings = apply_limit(self._settings, ctx.max_output_tokens)
        if self._cache_policy and (cache := self._cache_policy.choose_setting(conversation, ctx.is_in_batch)):
            settings["cache"] = cache
        return {
            "model": self._model,
            "messages": [_convert_turn(turn, conversation.instructions) for turn in conversation.turns],
            "model_settings": settings,
            "model_request_parameters": ModelRequestParameters(function_tools=tools),
        }

    async def _request_unstreamed(
        self, request: dict[str, Any], estimator: UsageEstimator, log: ResponseLog
    ) -> messages.ModelResponse:
        response = await model_request(**request)
        estimator.output_bytes = sum(len(_get_generated_text(part).encode(errors="replace")) for part in response.parts)
        if response.finish_reason == "stop" and "finish_reason" not in (response.provider_details or {}):
            self._omits_finish_reasons = True
        _restore_digits(response, log)
        return response

    async def _request_stream(
        self, request: dict[str, Any], ctx: ModelContext, estimator: UsageEstimator, log: ResponseLog
    ) -> messages.ModelResponse:
        async with model_request_stream(**request) as stream:
            try:
                is_within_limit = await _read_stream(stream, ctx, estimator)
            finally:
                response = stream.get()
                # Pydantic AI reports "stop" for a chat stream that merely ends.
                is_finished = response.state in ("complete", "suspended") and bool(
                    (response.finish_reason or (response.provider_details or {}).get("finish_reason"))
                    and (getattr(stream, "_has_finish_reason", True) or response.finish_reason == "content_filter")
                )
                if not is_finished:
                    estimator.finish_request(response, is_complete=False)
        if not is_within_limit:
            response.finish_reason, response.state = "length", "complete"
            response.usage.output_tokens = 0  # Zero makes the estimator count it.
        elif log.lacks_only_finish_reason and not is_finished:
            if not self._omits_finish_reasons:
                raise base.MissingFinishReason(f"The stream of {self._name} ended without a finish reason.")
        elif not is_finished:
            raise TransientModelError(f"The reply of {self._name} was interrupted before its end.")
        return response


async def _read_stream(stream: StreamedResponse, ctx: ModelContext, estimator: UsageEstimator) -> bool:
    """Return False if the stream was abandoned because it ran far past its output limit."""
    max_bytes = max(estimator.output_limit * MAX_BYTES_PER_TOKEN, MIN_STREAM_BYTES)
    async for event in stream:
        if not isinstance(event, messages.PartStartEvent | messages.PartDeltaEvent):
            continue
        output = event.part if isinstance(event, messages.PartStartEvent) else event.delta
        text = _get_generated_text(output)
        estimator.add_output(text, stream.usage)
        if text:
            ctx.on_output()
        if ctx.on_text and isinstance(output, messages.TextPart | messages.TextPartDelta):
            ctx.on_text(text)
        if estimator.output_bytes > max_bytes:
            return False
    return True


def _get_generated_text(output: object) -> str:
    match output:
        case messages.TextPart(content=text) | messages.ThinkingPart(content=text):
            return text
        case messages.TextPartDelta(content_delta=delta) | messages.ThinkingPartDelta(content_delta=delta):
            return delta or ""
        case messages.ToolCallPart():
            return f"{output.tool_name}{output.args or ''}"
        case messages.ToolCallPartDelta():
            return str(output.args_delta or "")
    return ""


def _may_be_billed(error: Exception, log: ResponseLog) -> bool:
    """Return whether the provider may have processed a request that failed before any output arrived."""
    if log.response is not None:
        # A status code that arrives inside a stream, such as 529, also says that the request was not processed.
        return bool(log.response.is_success) and not isinstance(error, exceptions.ModelHTTPError)
    if isinstance(error, exceptions.ModelTimeoutError):
        return error.phase not in ("pool", "connect")
    is_dropped = isinstance(error, exceptions.ModelConnectionError) and error.phase == "read"
    return isinstance(error, exceptions.ModelRequestTimeout) or (is_dropped and not log.expects_stream)


def _restore_digits(response: messages.ModelResponse, log: ResponseLog) -> None:
    """Replace arguments that the SDK has parsed into floats with their JSON text from the response body."""
    calls = [call for call in response.tool_calls if any(isinstance(v, float) for v in iterate_values(call.args))]
    if not calls or log.response is None:
        return
    with contextlib.suppress(ValueError, RuntimeError):  # The SDK may have streamed the body.
        # One pass, because two calls may differ only in digits that a float does not have.
        values = iterate_values(decode_exactly(log.response.text))
        for call in calls:
            if exact := next((value for value in values if value == call.args), None):
                call.args = encode_exactly(exact)


@contextlib.contextmanager
def translate_setup_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.UserError, ValueError, ImportError) as error:
        first_sentence = str(error).partition(" or pass it via")[0]
        raise ModelError(f"The model {name} cannot be used: {to_single_line(first_sentence)}") from None


@contextlib.contextmanager
def translate_call_errors(name: str, api_key: str | None) -> Iterator[None]:
    try:
        yield
    except (exceptions.AgentRunError, exceptions.UserError) as error:
        text = str(error).replace(api_key, "***") if api_key else str(error)
        message = f"{name} failed: {to_single_line(text, 2000)}"
        is_llama_cpp_overflow = getattr(error, "provider_error_type", None) == "exceed_context_size_error"
        if is_llama_cpp_overflow or isinstance(error, exceptions.ModelContextWindowExceededError):
            raise ContextOverflow(message) from None
        status = getattr(error, "status_code", 0)
        if status in (400, 422) and _OUTPUT_LIMIT_FIELD.search(text):
            raise base.OutputLimitRejected(message) from None
        is_transient = isinstance(error, _TRANSIENT_ERRORS) or status in (408, 409, 429) or status >= 500
        # Groq rejects its model's malformed call. In a stream, Pydantic AI may not return that call to the agent.
        is_transient |= getattr(error, "provider_error_code", None) == "tool_use_failed"
        if is_transient and not isinstance(error, exceptions.ModelQuotaExceededError):
            raise TransientModelError(message, getattr(error, "retry_after", None)) from None
        raise ModelError(message) from None


def _build_model(name: str, base_url: str | None, api_key: str | None) -> Model:
    kind, _, model_name = name.partition(":")
    if kind == "openai-chat":
        from handrail.models.compatible import CompatibleChatModel

        return CompatibleChatModel(model_name, provider=build_provider(kind, base_url, api_key))
    return infer_model(name, lambda provider: build_provider(provider, base_url, api_key))


def _convert_turn(turn: ConversationTurn, instructions: str | None) -> messages.ModelMessage:
    if isinstance(turn, str):
        return messages.ModelRequest([messages.UserPromptPart(turn)], instructions=instructions)
    if isinstance(turn, Reply):
        if turn.native is None:
            [turn.native] = messages.ModelMessagesTypeAdapter.validate_python([turn.message])
        return cast(messages.ModelMessage, turn.native)
    parts = [messages.ToolReturnPart(r.request.name, r.content, r.request.id, outcome=r.outcome) for r in turn]
    return messages.ModelRequest(parts, instructions=instructions)

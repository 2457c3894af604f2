"""Runs a model call as a step. The step stores the reply and never the conversation, so storage grows linearly."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from handrail.calls.invocation import Attempt
from handrail.calls.lifespan import Lifespan
from handrail.calls.limits.config import LimitRules
from handrail.calls.limits.permit import BUILT_IN_KEYS, NO_USAGE, BreakerOpen, CallPermit, leave_wait_queue
from handrail.calls.limits.state import CallUsage
from handrail.calls.retries import count_failure, schedule_retry
from handrail.core.errors import LimitExceeded, ModelError, StepTimeout
from handrail.core.principal import Principal
from handrail.core.values.digest import compute_digest
from handrail.engine.steps import ActiveStep, Call, Done, Failed, StepOutcome, Wait
from handrail.models import base
from handrail.models.base import ChatModel, Conversation, ModelContext, Reply, TokenUsage
from handrail.models.finish_reasons import ContextWindowStop, TruncatedAnswer, check_reply, get_provider_reason
from handrail.models.spending import BudgetAccount, CostFunction, UsageMeter, UsageQuote, get_spent
from handrail.models.text_stream import TextStream
from handrail.store.steps import StepRow


class ModelCall(Call):
    kind = "model"

    def __init__(
        self,
        name: str,
        model: ChatModel,
        compose: Callable[[ActiveStep], Awaitable[Conversation]],
        speaker: str | None,
        account: BudgetAccount | None = None,
    ) -> None:
        """`compose` runs only if the call is made, so a replay reads no history. With `speaker`, text is streamed."""
        self.name, self._model, self._compose, self._speaker = name, model, compose, speaker
        self._account = account

    def decode_result(self, row: StepRow) -> Reply:
        return Reply.decode(row.output or "")

    async def perform(self, step: ActiveStep) -> StepOutcome:
        leave_wait_queue(step)
        _store_spent(step.row)  # After a crash or retry(), the row has usage that its metadata lacks.
        self._conversation = await self._compose(step)
        with TextStream(step, self._speaker) as self._text:
            return await self._call_with_fallbacks(step)

    async def _call_with_fallbacks(self, step: ActiveStep) -> StepOutcome:
        row, model = step.row, self._model
        for _ in range(row.get_metadata("fallbacks", 0)):
            model = model.fallback or model
        while (outcome := await self._attempt_model(step, model)) is None:
            if model.fallback is None:
                return Failed(row.error or "")
            model, row.failures = model.fallback, 0
            row.update_metadata(fallback=model.name, fallbacks=row.get_metadata("fallbacks", 0) + 1, output_limit=None)
        return outcome

    async def _attempt_model(self, step: ActiveStep, model: ChatModel) -> StepOutcome:
        """Return None if `model` has failed permanently, so that its fallback is next."""
        spec = step.host.spec
        deps = step.host.get_service(Lifespan).deps
        context = ModelContext(spec.id, Principal.decode(spec.principal), spec.tenant or None, deps)
        try:
            try:
                if model.call_limits.limits or not model.is_warm:
                    await model.warm_up(context)
                keys = _get_limit_keys(step, model, context)
                quote = self._build_quote(step, model, keys)
                output_limit = None if quote.is_limit_optional else quote.output_limit
                if self._account:
                    output_limit = await self._account.reserve_usage(quote)
            except Exception as error:
                return Failed.from_error(error)
            permit = _build_permit(step, model, keys, quote, output_limit)
            is_in_batch, may_stream = spec.batch_pk is not None, not step.row.get_metadata("unstreamed")
            context = replace(context, max_output_tokens=output_limit, is_in_batch=is_in_batch, may_stream=may_stream)
            return await self._send_request(step, model, permit, context, quote)
        except BreakerOpen:
            return None
        finally:
            if self._account:
                self._account.release_reservation()

    async def _send_request(
        self, step: ActiveStep, model: ChatModel, permit: CallPermit, context: ModelContext, quote: UsageQuote
    ) -> StepOutcome:
        meter = UsageMeter(step.row)
        try:
            if wait := await permit.acquire(model.fallback is not None):
                return wait
            step.row.attempts += 1
            started_at = step.now()
            try:
                async with Attempt(model.name, model.complete, is_async=True) as attempt:
                    on_text, on_output = self._text.add_text if self._speaker else None, attempt.restart_timeout
                    context = replace(context, on_text=on_text, on_usage=meter.record_usage, on_output=on_output)
                    completion = await attempt.call_function(
                        {"conversation": self._conversation, "ctx": context}, model.timeout
                    )
            except Exception as error:
                record_work_time(step, started_at)
                # A rejected request generated no output, but its input may count against the provider's rate.
                is_outage = await permit.record_failure(
                    error, used=_to_call_usage(meter.usage) or CallUsage(quote.input_tokens)
                )
                limit = context.max_output_tokens
                if limit and (lower := model.lower_default_output_limit(limit, error)):
                    # A model's maximum output is not published, so the default limit is halved until it is accepted.
                    step.row.update_metadata(output_limit=lower)
                    return Wait(step.now(), f"{model.name} rejected an output limit of {limit:,} tokens")
                return self._handle_failure(step, model, error, is_outage=is_outage, is_billed=bool(meter.usage))
            meter.record_usage(TokenUsage(completion.input_tokens, completion.output_tokens, completion.cost))
            permit.record_success(_to_call_usage(meter.usage))
        finally:
            permit.release(_to_call_usage(meter.usage))
            _store_spent(step.row)
        reply = completion.reply
        reason = (reply.finish_reason == "error" and get_provider_reason(reply)) or reply.finish_reason
        reason = reason or ("tool_call" if reply.calls else "stop")
        record_work_time(step, started_at, model=reply.message.get("model_name") or model.name, stop_reason=reason)
        is_limited_by_budget = (context.max_output_tokens or quote.output_limit) < quote.output_limit
        if self._account and is_limited_by_budget and reply.finish_reason == "length":
            return Failed.from_error(self._account.build_error())
        return self._accept_reply(step, model, reply)

    def _accept_reply(self, step: ActiveStep, model: ChatModel, reply: Reply) -> StepOutcome:
        try:
            check_reply(model.name, reply, self._conversation)
            stored = reply.encode()
            self._text.finish_reply(reply.text)
            return Done(stored)
        except ModelError as error:
            # The agent handles ContextOverflow by summarizing earlier turns, so it needs to have some.
            can_compact = any(isinstance(turn, Reply) for turn in self._conversation.turns)
            if isinstance(error, TruncatedAnswer) or (isinstance(error, ContextWindowStop) and can_compact):
                return Failed.from_error(error)
            return self._handle_failure(step, model, error, is_outage=False, is_billed=True)
        except Exception as error:
            return Failed.from_error(error)

    def _handle_failure(
        self, step: ActiveStep, model: ChatModel, error: Exception, *, is_outage: bool, is_billed: bool
    ) -> StepOutcome:
        self._text.retract_text()
        count_failure(step, error, is_outage=is_outage, is_billed=is_billed)
        if not isinstance(error, ModelError | StepTimeout):  # The user's code, such as api_key, raised it.
            return Failed(step.row.error or "")
        if isinstance(error, base.MissingFinishReason):  # An unstreamed reply shows whether it is complete.
            step.row.update_metadata(unstreamed=True)
        can_retry = isinstance(error, base.TransientModelError | StepTimeout) and step.row.failures <= model.retries
        return schedule_retry(step, error) if can_retry and not (is_outage and model.fallback) else None

    def _build_quote(self, step: ActiveStep, model: ChatModel, keys: dict[str, LimitRules]) -> UsageQuote:
        """Raises LimitExceeded if the input leaves no room for output in a token rate."""
        input_tokens, required_limit = self._conversation.estimate_billed_tokens(), model.get_output_limit()
        lowered_limit = step.row.get_metadata("output_limit")
        output_limit = required_limit or lowered_limit or model.default_output_limit
        token_limits = [(rules, window) for rules in keys.values() for window in rules.windows if window.counts_tokens]
        for rules, window in token_limits:
            if window.amount - input_tokens < min(model.min_output_limit, output_limit):
                raise LimitExceeded(
                    f"A request of about {input_tokens:,} tokens can never fit the limit of {rules.name}, "
                    f"{window.text}. Shorten it, or raise token_rate."
                )
            output_limit = min(output_limit, window.amount - input_tokens)
        is_limit_optional = not (required_limit or token_limits or step.host.spec.get_context_value("budgeted"))
        min_limit, get_cost = min(model.min_output_limit, output_limit), partial(model.get_max_cost, input_tokens)
        return UsageQuote(input_tokens, output_limit, min_limit, is_limit_optional, CostFunction(get_cost))


def _get_limit_keys(step: ActiveStep, model: ChatModel, context: ModelContext) -> dict[str, LimitRules]:
    spec = step.host.spec
    keys = model.call_limits.resolve_keys(lambda key: (BUILT_IN_KEYS[key] if isinstance(key, str) else key)(context))
    if spec.get_context_value("budgeted"):
        model.check_priced()
        keys[f"batch:{spec.batch_pk}"] = LimitRules("max_cost", batch_pk=spec.batch_pk)
    return keys


def _build_permit(
    step: ActiveStep, model: ChatModel, keys: dict[str, LimitRules], quote: UsageQuote, output_limit: int | None
) -> CallPermit:
    spec, reservation = step.host.spec, NO_USAGE
    if output_limit and spec.get_context_value("budgeted"):
        reservation = CallUsage(quote.input_tokens + output_limit, quote.cost_function.get_cost(output_limit) or 0.0)
    elif output_limit and any(window.counts_tokens for rules in keys.values() for window in rules.windows):
        reservation = CallUsage(quote.input_tokens + output_limit)
    # A Retry-After delay for one tenant's API key must not block the other tenants.
    breaker_key = f"{model.call_limits.breaker_key}:{compute_digest(spec.tenant)}" if model.has_key_per_tenant else ""
    return CallPermit(step, model.call_limits, keys, reservation, breaker_key)


def _to_call_usage(usage: TokenUsage | None) -> CallUsage | None:
    """Return None if nothing was counted, as with a scripted model that has no price."""
    tokens = usage.input_tokens + usage.output_tokens if usage else 0
    return CallUsage(tokens, usage.cost or 0.0) if usage and tokens else None


def _store_spent(row: StepRow) -> None:
    if row.input_tokens is not None:
        row.update_metadata(spent=get_spent(row))


def record_work_time(step: ActiveStep, started_at: float, **metadata: Any) -> None:
    """Agent limits read the metadata, because a fork keeps it and drops the usage columns."""
    worked = step.row.get_metadata("worked", 0) + max(step.now() - started_at, 0)
    step.row.update_metadata(worked=round(worked, 3), **metadata)

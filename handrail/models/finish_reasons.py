"""Decides from its finish reason whether a reply can be used."""

from handrail.core.errors import ContextOverflow, ModelError
from handrail.core.text import to_single_line
from handrail.models.base import Conversation, Reply, TransientModelError

# These are the providers' own reasons that Pydantic AI does not map, in lower case.
_REFUSALS = ("refusal", "safety", "sensitive", "recitation", "prohibited_content", "guardrail_intervened")
_SYNONYMS = {
    "stop": ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete"),
    "tool_call": ("tool_calls", "tool_call", "tool_use"),
    "length": ("length", "max_tokens", "max_output_tokens"),
    "content_filter": (*_REFUSALS, "content_filter", "content_filtered"),
}
_STANDARD_REASONS = {synonym: reason for reason, synonyms in _SYNONYMS.items() for synonym in synonyms}
_CONTEXT_WINDOW_REASONS = ("model_context_window_exceeded", "model_length")


class TruncatedAnswer(ModelError):
    """The answer reached its output limit, so another attempt would fail in the same way."""


class ContextWindowStop(ContextOverflow):
    """The provider accepted the request, and the reply then filled the context window."""


def standardize_finish_reason(provider_reason: object) -> str:
    """Return Pydantic AI's name for `provider_reason`. A missing or unknown reason is an error."""
    return _STANDARD_REASONS.get(str(provider_reason).lower(), "error")


def get_provider_reason(reply: Reply) -> str | None:
    """Return the finish reason as the provider sent it."""
    reason = reply.message.get("provider_details", {}).get("finish_reason")
    return None if reason is None else to_single_line(str(reason), 100)


def check_reply(name: str, reply: Reply, conversation: Conversation) -> None:
    """Raise a ModelError unless the agent can use `reply`, which the model `name` gave."""
    reason, provider_reason = reply.finish_reason, get_provider_reason(reply)
    # Groq answers 400 to a whole call that does not fit its schema. The agent validates it and tells the model.
    is_rejected_call = reply.message.get("provider_name") == "groq" and "provider_details" not in reply.message
    if provider_reason in _CONTEXT_WINDOW_REASONS:
        raise ContextWindowStop(f"The reply of {name} filled its context window (finish reason {provider_reason!r}).")
    if reason == "content_filter":
        raise ModelError(f"{name} refused to answer, or its content filter stopped the reply.")
    if reason == "length":
        # The agent tells the model about truncated calls and runs none of them. A summary is clipped anyway.
        if not reply.calls and conversation.purpose != "summary":
            fix = 'Raise settings={"max_tokens": ...}, and any token_rate below that, then retry.'
            raise TruncatedAnswer(f"The answer of {name} was cut off. {fix}")
    elif reason not in (None, "stop", "tool_call") and not (is_rejected_call and reply.calls):
        described = "no finish reason" if provider_reason is None else f"the finish reason {provider_reason!r}"
        raise TransientModelError(f"The reply of {name} is incomplete: it has {described}.")
    if not (reply.calls or reply.text.strip() or conversation.accepts_empty_reply):
        raise TransientModelError(f"{name} gave no complete answer and called no tool.")

"""Finds the output limit that a model's settings lead to."""

from collections.abc import Mapping
from typing import Any

from pydantic import PositiveInt

from handrail.core.options import check_option

DEFAULT_OUTPUT_LIMIT = 16_384
_SMALLEST_THINKING_MODEL_LIMIT, _ANSWER_TOKENS = 32_000, 4096
_BODY_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def get_configured_limit(name: str, settings: Mapping[str, Any]) -> int | None:
    """Return the limit that `settings` state. Raises DefinitionError unless it is a positive integer."""
    limits = {f'["extra_body"]["{field}"]': settings["extra_body"][field] for field in _find_body_fields(settings)}
    if settings.get("max_tokens") is not None:
        limits['["max_tokens"]'] = settings["max_tokens"]
    for path, limit in limits.items():
        check_option(name, f"settings{path}", limit, PositiveInt)
    return max(limits.values(), default=None)


def apply_limit(settings: Mapping[str, Any], limit: int | None) -> dict[str, Any]:
    """Return `settings` with `limit` in each field that carries the output limit."""
    applied = {key: value for key, value in settings.items() if key != "max_tokens"}
    if limit is None:
        return applied
    if fields := _find_body_fields(settings):
        applied["extra_body"] = {**settings["extra_body"], **dict.fromkeys(fields, limit)}
    if not fields or "max_tokens" in settings:
        applied["max_tokens"] = limit
    return applied


def is_thinking_enabled(settings: Mapping[str, Any]) -> bool:
    return any(value and value != {"type": "disabled"} for key, value in settings.items() if "thinking" in key)


def get_anthropic_limit(model_name: str, settings: Mapping[str, Any]) -> int:
    """Return the limit for Anthropic's API, which requires one. Thinking gets the model's whole output."""
    if not is_thinking_enabled(settings):
        return DEFAULT_OUTPUT_LIMIT
    from pydantic_ai.profiles.anthropic import anthropic_model_profile

    profile: Mapping[str, Any] = anthropic_model_profile(model_name) or {}
    thinking_budget = (settings.get("anthropic_thinking") or {}).get("budget_tokens", 0)
    unlisted_limit = max(_SMALLEST_THINKING_MODEL_LIMIT, thinking_budget + _ANSWER_TOKENS)
    return profile.get("anthropic_max_output_tokens") or unlisted_limit


def _find_body_fields(settings: Mapping[str, Any]) -> list[str]:
    body = settings.get("extra_body")
    return [field for field in _BODY_FIELDS if body.get(field) is not None] if isinstance(body, Mapping) else []

"""Finds the write calls of one model reply that repeat an earlier call of that reply."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal

from pydantic import BaseModel

from handrail.agents.built_in_tools import BUILT_IN_WRITE_NAMES, get_built_in_contract
from handrail.agents.invocation import AgentInvocation
from handrail.agents.json_text import JsonNumber, accept_arguments, find_json, load_exact
from handrail.core.errors import InvalidInput
from handrail.core.values.codec import Codec
from handrail.models.base import ToolRequest


def find_duplicate_writes(invocation: AgentInvocation, calls: Sequence[ToolRequest]) -> list[tuple[int, int]]:
    """Return the index of each duplicate in `calls`, with the index of the first identical call.

    The result depends on the tools' current types, so it must be journaled.
    """
    call_counts = Counter(call.name for call in calls)
    first_indexes: dict[Hashable, int] = {}
    duplicates = []
    for index, call in enumerate(calls):
        if call_counts[call.name] > 1 and (codec := _get_write_codec(invocation, call.name)):
            keys = _build_keys(codec, call)
            first_index = next((first_indexes[key] for key in keys if key in first_indexes), index)
            first_indexes.update(dict.fromkeys(keys, first_index))
            if first_index != index:
                duplicates.append((index, first_index))
    return duplicates


def _get_write_codec(invocation: AgentInvocation, name: str) -> Codec | None:
    """Return the codec of the arguments of the tool `name`, or None if the tool does not write."""
    if tool := invocation.agent.tools.get(name):
        return None if tool.effect == "read" else tool.contract.arguments
    if sub_agent := invocation.agent.sub_agents.get(name):
        return sub_agent.contract.arguments if invocation.role.can_write and sub_agent.has_write_tools else None
    return get_built_in_contract(name).arguments if name in BUILT_IN_WRITE_NAMES else None


def _build_keys(codec: Codec, call: ToolRequest) -> list[Hashable]:
    """Return two keys; calls that share either are identical. An invalid call has none, and fails on its own.

    The key of the arguments as written covers a default that differs with each validation, such as a new UUID.
    """
    try:
        validated = codec.decode(accept_arguments(codec, call.arguments, strict=True))
        if isinstance(validated, dict):  # Validation against a JSON Schema applies no defaults.
            for key, schema in codec.schema.get("properties", {}).items():
                if isinstance(schema, dict) and "default" in schema:
                    validated.setdefault(key, schema["default"])
        written = load_exact(find_json(call.arguments))
        return [(call.name, "validated", _freeze_value(validated)), (call.name, "written", _freeze_value(written))]
    except InvalidInput, ValueError, ArithmeticError, RecursionError:
        return []


def _freeze_value(value: object) -> Hashable:
    """Return a hashable key that is equal for equal values, except that True differs from 1."""
    match value:
        case bool():
            return bool, value
        case JsonNumber():
            return Decimal(value.text)
        case BaseModel():
            return type(value), _freeze_value(dict(value))
        case Mapping():
            return dict, frozenset((key, _freeze_value(item)) for key, item in value.items())
        case list() | tuple():
            return tuple(map(_freeze_value, value))
        case set() | frozenset():
            return frozenset(map(_freeze_value, value))
    if dataclasses.is_dataclass(value):
        field_values = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return type(value).__qualname__, _freeze_value(field_values)
    return value if isinstance(value, Hashable) else repr(value)

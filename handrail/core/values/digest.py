"""Computes a hash of a value that is the same in every process."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from hashlib import blake2b

from pydantic import BaseModel
from pydantic_core import to_json

from handrail.core.errors import InvalidInput

_SCALARS = frozenset({str, int, float, bool, type(None)})


def compute_digest(value: object) -> str:
    try:
        return blake2b(to_json(_sort_recursively(value), bytes_mode="hex"), digest_size=12).hexdigest()
    except RecursionError:
        raise InvalidInput("the value is nested too deeply, or contains itself") from None
    except ValueError as error:
        raise InvalidInput(str(error)) from None


def _sort_recursively(value: object) -> object:
    """Sets and mappings iterate in an order that differs from process to process."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, (dict, Mapping)):
        keys = sorted(value, key=str) if len(value) > 1 else value
        return {key: _sort_recursively(value[key]) for key in keys}
    if isinstance(value, (list, tuple)):
        return [_sort_recursively(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(_sort_recursively, value), key=partial(to_json, bytes_mode="hex"))
    if isinstance(value, BaseModel):
        return _sort_recursively(_get_set_fields(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _sort_recursively({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    return value


def _get_set_fields(model: BaseModel) -> dict[str, object]:
    """Unset fields that have their default are omitted, so that a deploy may add an optional field."""
    unset = {name: field for name, field in type(model).model_fields.items() if name not in model.model_fields_set}
    return {
        name: item
        for name, item in model
        if name not in unset or item != unset[name].get_default(call_default_factory=True, validated_data=vars(model))
    }

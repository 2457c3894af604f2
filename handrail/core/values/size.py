"""Checks a value's size and depth before it is serialized, since running out of memory there aborts the process."""

import copy
import dataclasses
from collections import deque
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl, BaseModel
from pydantic_core import to_jsonable_python

from handrail.core.errors import InvalidInput
from handrail.core.text import to_single_line

MAX_PAYLOAD_BYTES = 16 * 2**20
OVER_THE_LIMIT = f"is over the limit of {MAX_PAYLOAD_BYTES:,} bytes; pass a reference instead"
_MAX_DEPTH = 256  # This is the serializer's limit. The parser's is 200, which the round trip of a long value checks.
_SHORT_TEXT_CHARS = 1024
SCALAR_TYPES = frozenset({str, int, float, bool, type(None), Decimal})
_SMALL_TYPES = frozenset({float, bool, type(None)})


class CollectedItems(list[Any]):
    """The items of an iterator, which can be read only once."""


class _ScanError(Exception):
    def __init__(self, message: str) -> None:
        self.message = message
        self.reversed_path: list[object] = []


def prefix_path(path: Iterable[object], message: str) -> str:
    field = to_single_line(".".join(map(str, path)), 100)
    return f"{field}: {message}" if field else message


def has_fields(value: object) -> bool:
    """Return whether `value` is an instance of a Pydantic model or a dataclass. isinstance() with BaseModel is slow."""
    return hasattr(type(value), "__pydantic_fields__") or hasattr(type(value), "__dataclass_fields__")


def get_fields(instance: Any) -> dict[str, Any]:
    """Return the field values of a Pydantic model, extras included, or of a dataclass."""
    if isinstance(instance, BaseModel):
        values = instance.__dict__
        declared = {name: values[name] for name in type(instance).__pydantic_fields__ if name in values}
        return declared | (instance.model_extra or {})
    names = (field.name for field in dataclasses.fields(instance))
    return {name: getattr(instance, name) for name in names if hasattr(instance, name)}


class ValueScan:
    """Counts a lower bound of the JSON size, and raises InvalidInput as soon as that exceeds the limit.

    `value` has every iterator replaced by a list. Containers that hold one are copied, never modified.
    """

    __slots__ = ("_size", "has_bytes", "has_objects", "value")

    def __init__(self, value: object) -> None:
        self._size, self.has_bytes = 0, False
        self.has_objects = False  # An object is a Pydantic model or a dataclass.
        try:
            self.value: Any = self._visit_value(value, 0)
        except _ScanError as error:
            raise InvalidInput(prefix_path(reversed(error.reversed_path), error.message)) from None
        except RecursionError:
            raise InvalidInput("the value's depth exceeds Python's recursion limit") from None

    def _add_size(self, size: int) -> None:
        self._size += size
        if self._size > MAX_PAYLOAD_BYTES:
            raise _ScanError(f"the value {OVER_THE_LIMIT}")

    def _visit_value(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is dict:
            return self._visit_mapping(value, depth)
        if kind in _SMALL_TYPES:
            return value
        if isinstance(value, str):
            self._add_size(len(value))
        elif isinstance(value, int):
            self._add_size(value.bit_length() // 4)
        elif has_fields(value):
            return self._visit_object(value, depth)
        elif isinstance(value, (list, tuple, set, frozenset, deque)):
            self._add_size(2 * len(value))
            if replaced := self._visit_items(enumerate(value), depth):
                return [replaced.get(index, item) for index, item in enumerate(value)]
        elif isinstance(value, (bytes, bytearray)):
            self.has_bytes = True
            self._add_size(len(value))
        elif isinstance(value, (Decimal, PurePath, AnyUrl)):
            self._add_size(len(str(value)))
        elif isinstance(value, Enum):
            self._visit_value(value.value, depth + 1)
        elif isinstance(value, Mapping):
            return self._visit_mapping(value, depth)
        elif isinstance(value, (Iterator, KeysView, ValuesView, ItemsView, range)):
            return self._collect_items(value, depth)
        return value

    def _visit_items(self, items: Iterable[tuple[Any, Any]], depth: int) -> dict[Any, Any]:
        """Return the items that were replaced, by key."""
        if depth > _MAX_DEPTH:
            raise _ScanError("the value is circular, or its depth is over the limit of 200 levels")
        replaced = {}
        for key, item in items:
            # Most items are short scalars. They are counted without a call, and the limit is checked after the loop.
            if (kind := type(item)) is str and (length := len(item)) < _SHORT_TEXT_CHARS:
                self._size += length
                continue
            if kind in _SMALL_TYPES or (kind is int and item.bit_length() < 64):
                continue
            try:
                if (visited := self._visit_value(item, depth + 1)) is not item:
                    replaced[key] = visited
            except _ScanError as error:
                error.reversed_path = [*error.reversed_path[-9:], key]
                raise
        self._add_size(0)
        return replaced

    def _visit_mapping(self, mapping: Mapping[Any, Any], depth: int) -> Mapping[Any, Any]:
        size, has_other_keys = 0, False
        for key in mapping:
            if type(key) is str:
                size += len(key) + 4
            else:
                has_other_keys = True
                self._visit_value(key, depth + 1)
        self._add_size(size or 4 * len(mapping))
        if has_other_keys and _has_colliding_keys(mapping):
            raise _ScanError('two keys are the same as JSON text, as 1 and "1" are')
        replaced = self._visit_items(mapping.items(), depth)
        return {**mapping, **replaced} if replaced else mapping

    def _visit_object(self, instance: Any, depth: int) -> Any:
        self.has_objects = True
        fields = get_fields(instance)
        visited = self._visit_mapping(fields, depth)
        if visited is not fields:
            instance = copy.copy(instance)
            extras = getattr(instance, "__pydantic_extra__", None) or {}
            for name, item in visited.items():
                if name in extras:
                    extras[name] = item
                else:
                    object.__setattr__(instance, name, item)
        return instance

    def _collect_items(self, iterable: Iterable[Any], depth: int) -> CollectedItems:
        items = CollectedItems()
        try:
            for index, item in enumerate(iterable):
                self._add_size(2)
                items.append(self._visit_items([(index, item)], depth).get(index, item))
        except _ScanError, RecursionError:
            raise
        except Exception as error:
            raise _ScanError(f"the iterator raised {type(error).__name__} at item {len(items)}") from error
        return items


def _has_colliding_keys(mapping: Mapping[Any, Any]) -> bool:
    try:
        return len(to_jsonable_python(dict.fromkeys(mapping), bytes_mode="hex")) < len(mapping)
    except ValueError, TypeError:  # Only the declared type can serialize this key.
        return False

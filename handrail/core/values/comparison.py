"""Compares a value with the result of storing and decoding it."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time
from enum import Enum
from typing import Any

from pydantic import RootModel

from handrail.core.errors import InvalidInput
from handrail.core.values.size import SCALAR_TYPES, get_fields, has_fields, prefix_path
from handrail.core.values.type_tree import TypeNode

UNSTABLE = "the value changes each time it is stored; a validator must accept its own output, and a serializer keep it"
_SEQUENCES, _SETS = (list, tuple, deque), (set, frozenset)

type _Path = tuple[object, ...]
type _Members = Mapping[Any, Any]


@dataclass(kw_only=True)
class RoundTripChecker:
    """Raises InvalidInput, naming the field, at the first difference. Untyped parts are plain JSON by design."""

    includes_private: bool

    def check_value(self, original: Any, decoded: Any, node: TypeNode, path: _Path = ()) -> None:
        if original is decoded or node.is_untyped:
            return
        kind = type(original)
        if kind in SCALAR_TYPES and kind is type(decoded) and original == decoded:
            return
        is_object = has_fields(original)
        # A tuple passed as a Sequence may become a list, but not one passed as `list | tuple`.
        declared_kind = "enum" if isinstance(original, Enum) else kind.__name__.lower()
        if kind is not type(decoded) and (is_object or declared_kind in node.kinds):
            raise _build_type_error(original, decoded, path)
        if is_object:
            self._check_object(original, decoded, node, path)
        elif isinstance(original, Mapping) and isinstance(decoded, Mapping):
            self._check_mapping(original, decoded, node, path)
        elif isinstance(original, _SEQUENCES) and isinstance(decoded, _SEQUENCES) and len(original) == len(decoded):
            for index, pair in enumerate(zip(original, decoded, strict=True)):
                self.check_value(*pair, node.get_child(index), (*path, index))
        elif isinstance(original, _SETS) and isinstance(decoded, _SETS):
            self._check_set(original, decoded, node.get_child(0), path)
        elif not _are_equal(original, decoded):
            if kind is not type(decoded):
                raise _build_type_error(original, decoded, path)
            raise InvalidInput(prefix_path(path, UNSTABLE))

    def _check_object(self, original: Any, decoded: Any, node: TypeNode, path: _Path) -> None:
        if isinstance(original, RootModel):
            self.check_value(original.root, decoded.root, node, path)
        else:
            self._check_members(get_fields(original), get_fields(decoded), node, path)
        if self.includes_private and getattr(original, "__pydantic_private__", None):
            restored = decoded.__pydantic_private__ or {}
            for name, item in original.__pydantic_private__.items():
                if name not in restored or not _are_equal(item, restored[name]):
                    raise InvalidInput(prefix_path((*path, name), "a private attribute is not stored; make it a field"))

    def _check_members(self, original: _Members, decoded: _Members, node: TypeNode, path: _Path) -> None:
        for key in original.keys() ^ decoded.keys():
            raise InvalidInput(prefix_path((*path, key), "the declared type would not store this field as it is"))
        for key, item in original.items():
            self.check_value(item, decoded[key], node.get_child(key), (*path, key))

    def _check_mapping(self, original: _Members, decoded: _Members, node: TypeNode, path: _Path) -> None:
        if len(original) != len(decoded) or all(type(key) is str for key in original):
            self._check_members(original, decoded, node, path)
            return
        for (key, item), (decoded_key, decoded_item) in zip(original.items(), decoded.items(), strict=True):
            self.check_value(key, decoded_key, node.get_key_node(), (*path, key))
            self.check_value(item, decoded_item, node.get_child(key), (*path, key))

    def _check_set(self, original: Any, decoded: Any, item_node: TypeNode, path: _Path) -> None:
        if len(original) != len(decoded):
            raise InvalidInput(prefix_path(path, "two items of the set are the same as JSON"))
        if item_node.is_untyped:
            return
        decoded_items = {item: item for item in decoded}
        for item in original:
            if item not in decoded_items:
                message = f"an item of type {type(item).__name__} would be decoded as another value"
                raise InvalidInput(prefix_path(path, message))
            self.check_value(item, decoded_items[item], item_node, path)


def _are_equal(original: Any, decoded: Any) -> bool:
    if isinstance(original, (datetime, time)) and isinstance(decoded, (datetime, time)):
        # During a daylight saving transition, == is false for the same instant in two zones.
        return original.isoformat() == decoded.isoformat()
    # A class without a usable == is compared by its JSON, which the codec does.
    equality: object = type(original).__eq__
    if equality is not object.__eq__ or isinstance(original, Enum):
        with suppress(Exception):
            return bool(original == decoded)
    return type(original) is type(decoded)


def _build_type_error(original: object, decoded: object, path: _Path) -> InvalidInput:
    passed, received = type(original).__name__, type(decoded).__name__
    if isinstance(original, type(decoded)):
        fix = f"name {passed} in the annotation, or pass a plain {received}"
    else:
        fix = "pass the declared type, and give a union only members that differ as JSON"
    return InvalidInput(prefix_path(path, f"this {passed} would be decoded as {received}; {fix}"))

"""Marks on the fields of stored JSON: unset fields, and computed fields that validation would reject.

People, models and HTTP clients read stored JSON and need every field's value, while code needs `model_fields_set`
back. A mark is therefore whitespace between a key and its colon, which leaves the JSON value unchanged. It is tabs and
a carriage return: a JSON string cannot contain those raw, and no formatter puts them before a colon.
"""

import json
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import from_json, to_json

from handrail.core.values.size import get_fields, has_fields
from handrail.core.values.type_tree import TypeNode

# In parsed JSON, a mark is a suffix of the key.
_UNSET, _COMPUTED = "\uffffhandrail:unset", "\uffffhandrail:computed"
_WHITESPACE_BY_SUFFIX = {_UNSET: "\t\r", _COMPUTED: "\t\t\r"}
_CONTAINERS = frozenset({dict, list})


class Omit(Enum):
    """Which unset fields are left out instead of marked. Validation restores them."""

    NOTHING = auto()
    NULLS = auto()
    CONSTANT_DEFAULTS = auto()


def has_marks(text: str) -> bool:
    return "\t\r:" in text


def strip_marks(text: str) -> str:
    return text.replace("\t\t\r:", ":").replace("\t\r:", ":")


def load_marked(text: str) -> Any:
    """Parse JSON into a value that `dump_marked` writes with the same marks."""
    for suffix, whitespace in _WHITESPACE_BY_SUFFIX.items():
        text = text.replace(f'"{whitespace}:', f'{suffix}":')
    return from_json(text)


def dump_marked(document: Any) -> str:
    text = to_json(document).decode()
    for suffix, whitespace in _WHITESPACE_BY_SUFFIX.items():
        text = text.replace(f'{suffix}":', f'"{whitespace}:')
    return text


def merge_objects(stored: str, changes: str) -> str:
    """Replace the members of the JSON object `stored` with those of `changes`, keeping the marks of the others."""
    members = [*load_marked(stored).items(), *load_marked(changes).items()]
    by_name = {key.removesuffix(_UNSET): (key, item) for key, item in members}
    return dump_marked(dict(by_name.values()))


def drop_computed(text: str) -> str:
    return dump_marked(_filter_computed(load_marked(text))) if '"\t\t\r:' in text else text


def _filter_computed(document: Any) -> Any:
    if isinstance(document, dict):
        return {key: _filter_computed(item) for key, item in document.items() if not key.endswith(_COMPUTED)}
    return [_filter_computed(item) for item in document] if isinstance(document, list) else document


def add_marks(value: object, node: TypeNode, text: str, display_text: str, omit: Omit) -> str:
    """Mark the unset fields of `value` in its JSON `text`, and add the computed fields that `display_text` has."""
    document = json.loads(text)
    display = document if display_text == text else json.loads(display_text)
    return dump_marked(document) if _mark_fields(value, node, document, display, omit) else text


def _mark_fields(value: Any, node: TypeNode, document: Any, display: Any, omit: Omit) -> bool:
    """Edit `document` in place, and return whether it changed."""
    while isinstance(value, RootModel):
        value = value.root
    if type(display) is not type(document):
        display = document
    changed = False
    for key, item in _pair_containers(value, document):
        try:
            displayed_item = display[key]
        except LookupError:
            displayed_item = document[key]
        changed |= _mark_fields(item, node.get_child(key), document[key], displayed_item, omit)
    if not isinstance(document, dict) or not has_fields(value):
        return changed
    members = {}
    is_model = isinstance(value, BaseModel)
    fields, set_names = (value.__pydantic_fields__, value.model_fields_set) if is_model else ({}, ())
    for key, item in document.items():
        if key in set_names or (field := fields.get(key)) is None:
            members[key] = item
            continue
        # Without a declared type the reader gets a dict, and no validation restores an omitted field.
        can_omit = omit is not Omit.NOTHING and not node.is_untyped and (omit is not Omit.NULLS or item is None)
        if not (can_omit and _has_constant_default(field, getattr(value, key))):
            members[key + _UNSET] = item
    ignores_extras = is_model and value.model_config.get("extra") in (None, "ignore")
    for key in [key for key in display if key not in document]:
        members[key if ignores_extras else key + _COMPUTED] = display[key]
    if members.keys() == document.keys():
        return changed
    document.clear()
    document.update(members)
    return True


def _has_constant_default(field: Any, item: object) -> bool:
    if field.default_factory in (list, dict, set):
        return not item
    return field.default_factory is None and type(item) is type(field.default) and (item == field.default) is True


def restore_unset(value: object, document: Any) -> None:
    """Remove the fields that are marked in `document` from `model_fields_set`, throughout the decoded `value`."""
    while isinstance(value, RootModel):
        value = value.root
    if isinstance(value, BaseModel) and isinstance(document, dict):
        value.model_fields_set.difference_update(key.removesuffix(_UNSET) for key in document if key.endswith(_UNSET))
    # A decoded set does not iterate in the order of its JSON array.
    if not isinstance(value, (set, frozenset)):
        for key, item in _pair_containers(value, document):
            restore_unset(item, document[key])


def _pair_containers(value: Any, document: Any) -> list[tuple[Any, object]]:
    """Return the pairs of _pair_children() whose JSON is an object or an array."""
    items = document.values() if type(document) is dict else document if type(document) is list else ()
    if _CONTAINERS.isdisjoint(map(type, items)):
        return []
    return [(key, item) for key, item in _pair_children(value, document) if type(document[key]) in _CONTAINERS]


def _pair_children(value: Any, document: Any) -> Iterator[tuple[Any, object]]:
    """Yield each key or index of `document` with the part of `value` that it holds."""
    if isinstance(document, list):
        if isinstance(value, (list, tuple, deque, set, frozenset)) and len(value) == len(document):
            yield from enumerate(value)
    elif not isinstance(document, dict):
        return
    elif has_fields(value):
        fields = get_fields(value)
        yield from ((key, fields[name]) for key in document if (name := key.removesuffix(_UNSET)) in fields)
    elif isinstance(value, Mapping):
        if document.keys() <= value.keys():
            yield from ((key, value[key]) for key in document)
        elif len(value) == len(document):
            yield from zip(document, value.values(), strict=True)

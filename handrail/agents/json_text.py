"""Extracts and validates the JSON that a model wrote: tool arguments and typed answers."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from handrail.core.errors import InvalidInput
from handrail.core.values.codec import Codec

Schema = dict[str, Any]
_CONTAINER_TYPES = {"[": "array", "{": "object"}
_FENCE = re.compile(r"```[a-zA-Z]*")
_OPENING = re.compile(r"[{\[]")
_MORE_JSON = re.compile(r"[{}\[\]]")
# Next to the arguments of a write, these characters may be a correction or an additional argument.
_MORE_VALUES = re.compile(r"""[{}\[\]"=\d]""")


def find_json(text: str, *, strict: bool = False) -> str:
    """Return the only JSON value in `text` unchanged, or else `text`, so that validation reports its error."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        text = _FENCE.sub("", text[:-3], count=1).strip()
    if text.startswith('"') or not (opening := _OPENING.search(text)):
        return text
    try:
        _, end = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys).raw_decode(text, opening.start())
    except InvalidInput:
        raise
    except ValueError, RecursionError:
        return text
    surrounding_text = _FENCE.sub("", text[: opening.start()] + text[end:])
    if (_MORE_VALUES if strict else _MORE_JSON).search(surrounding_text):
        raise InvalidInput("send one JSON value, and nothing else")
    return text[opening.start() : end]


@dataclass(frozen=True)
class JsonNumber:
    """A number with its original digits, which a float would round."""

    text: str


def load_exact(text: str) -> Any:
    """Parse like `json.loads`, with each number as a JsonNumber. Raises InvalidInput for a repeated key."""
    return json.loads(text, parse_float=JsonNumber, parse_int=JsonNumber, object_pairs_hook=_reject_duplicate_keys)


def dump_exact(value: Any) -> str:
    """Serialize a result of `load_exact`."""
    match value:
        case JsonNumber():
            return value.text
        case list():
            return f"[{','.join(map(dump_exact, value))}]"
        case dict():
            return f"{{{','.join(f'{json.dumps(key)}:{dump_exact(item)}' for key, item in value.items())}}}"
    return json.dumps(value)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise InvalidInput("a key is given twice")
    return members


def accept_arguments(codec: Codec, text: str, *, strict: bool = False) -> str:
    """Validate the arguments in `text` and return their stored form. `strict` rejects any values around the JSON.

    Some providers encode an array or object as a JSON string. It is decoded only if the arguments are invalid.
    """
    text = find_json(text, strict=strict)
    try:
        return codec.normalize_json(text)
    except InvalidInput:
        decoded_text = None
        with suppress(InvalidInput, ValueError, RecursionError):
            value = load_exact(text)
            if (decoded := _decode_value(value, [codec.schema], codec.schema)) != value:
                decoded_text = dump_exact(decoded)
        if decoded_text is None:
            raise
    return codec.normalize_json(decoded_text)


def _decode_value(value: Any, schemas: list[Any], root: Schema) -> Any:
    """Decode string-encoded containers, but only where `schemas` allow that container and none allows a string."""
    alternatives = [alternative for schema in schemas for alternative in _iterate_alternatives(schema, root)]
    if isinstance(value, str) and not _filter_by_type(alternatives, "string"):
        container_type = _CONTAINER_TYPES.get(value.lstrip()[:1])
        if container_type and _filter_by_type(alternatives, container_type):
            with suppress(InvalidInput, ValueError):
                value = load_exact(value)
    if isinstance(value, list | dict):
        containers = _filter_by_type(alternatives, "array" if isinstance(value, list) else "object")
        members = {
            key: _decode_value(item, [_get_member_schema(schema, key) for schema in containers], root)
            for key, item in (enumerate(value) if isinstance(value, list) else value.items())
        }
        return list(members.values()) if isinstance(value, list) else members
    return value


def _iterate_alternatives(schema: Any, root: Schema) -> Iterator[Schema]:
    """Follow local references and unions. An empty schema stands for any value, and for an unsupported construct."""
    if not isinstance(schema, dict):
        if schema is not False:
            yield {}
    elif "type" not in schema and "$ref" in schema:
        prefix, *path = schema["$ref"].split("/")
        target: Any = root if prefix == "#" else None
        for key in path:
            target = target.get(key) if isinstance(target, dict) else None
        yield from _iterate_alternatives(target, root)
    elif "type" not in schema and (members := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
        for member in members:
            yield from _iterate_alternatives(member, root)
    else:
        yield schema


def _filter_by_type(schemas: list[Schema], json_type: str) -> list[Schema]:
    declared = ((schema, schema.get("type", json_type)) for schema in schemas)
    return [schema for schema, types in declared if json_type in (types if isinstance(types, list) else [types])]


def _get_member_schema(schema: Schema, key: int | str) -> Any:
    if isinstance(key, str):
        return schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    prefix_items = schema.get("prefixItems", ())
    return prefix_items[key] if key < len(prefix_items) else schema.get("items")

"""The stored schema of what a person or a callback may supply, and validation against it without user code.

It is a JSON Schema for people and forms. Under one extra key it holds the type's portable schema, and the value that
a worker rejected if the request was reopened.
"""

import json
from functools import lru_cache
from typing import Any

from handrail.core.errors import InvalidInput
from handrail.core.values.codec import ANY_CODEC, Codec, combine_errors, get_schema_codec
from handrail.core.values.field_marks import has_marks, merge_objects
from handrail.core.values.portable_schema import PortableValidator, export_schema

_EXTENSION = "x-handrail"
# The JSON Schema formats that are checked where there is no portable schema, with their core schema types.
_FORMATS = {"date": "date", "date-time": "datetime", "time": "time", "uuid": "uuid"}


def describe_arguments(codec: Codec) -> dict[str, Any]:
    """Return the schema of a tool's arguments, keyed by field name as the arguments are stored."""
    return _add_portable_schema(codec.stored_schema, codec)


def describe_value(codec: Codec, previous_value: str | None = None) -> dict[str, Any]:
    """Return the schema of an answer or a result. `previous_value` is the JSON that a worker rejected."""
    schema = _add_portable_schema(codec.schema, codec)
    if previous_value is not None:
        schema[_EXTENSION]["previous_value"] = json.loads(previous_value)
    return schema


def get_json_schema(stored_schema: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(stored_schema)
    schema.pop(_EXTENSION, None)
    return schema


def get_previous_value(stored_schema: str) -> Any:
    return json.loads(stored_schema).get(_EXTENSION, {}).get("previous_value")


def check_value(stored_schema: str, value: str, error_prefix: str = "") -> None:
    """Raise InvalidInput, naming each invalid field, unless the JSON `value` matches `stored_schema`."""
    try:
        decoded = ANY_CODEC.decode(value)
        validator = _load_validator(stored_schema, for_edits=False)
        if errors := validator.validate(decoded)[1] if validator else _find_json_schema_errors(stored_schema, decoded):
            raise combine_errors(errors)
    except InvalidInput as error:
        raise InvalidInput(f"{error_prefix}: {error}") if error_prefix else error from None


def apply_edits(stored_schema: str, arguments: str, edits: str | None) -> str:
    """Return `arguments` with `edits` applied, serialized as a worker would store them.

    Only what changes is validated, since an argument with a custom serializer need not match its own schema.
    """
    if not edits:
        return arguments
    current = json.loads(arguments)
    changes = {
        name: value
        for name, value in ANY_CODEC.decode(edits).items()
        if name not in current or json.dumps(value, sort_keys=True) != json.dumps(current[name], sort_keys=True)
    }
    if validator := _load_validator(stored_schema, for_edits=True):
        changes, errors = validator.validate(changes)
    else:
        existing_errors = _find_json_schema_errors(stored_schema, current)
        errors = _find_json_schema_errors(stored_schema, current | changes)
        errors = [error for error in errors if error not in existing_errors]
    if errors:
        raise combine_errors(errors)
    if not changes:
        return arguments
    # Only a Pydantic object from Python has marks for its unset fields, and it is already in stored form.
    return merge_objects(arguments, edits if has_marks(edits) else ANY_CODEC.encode(changes))


def _add_portable_schema(json_schema: dict[str, Any], codec: Codec) -> dict[str, Any]:
    return {**json_schema, _EXTENSION: {"portable": _export_codec(codec)}}


@lru_cache(maxsize=256)
def _export_codec(codec: Codec) -> dict[str, Any] | None:
    return None if codec.core_schema is None else export_schema(codec.core_schema)


@lru_cache(maxsize=256)
def _load_validator(stored_schema: str, *, for_edits: bool) -> PortableValidator | None:
    exported = json.loads(stored_schema).get(_EXTENSION, {}).get("portable")
    return None if exported is None else PortableValidator(exported, for_edits=for_edits)


def _find_json_schema_errors(stored_schema: str, value: Any) -> list[tuple[list[object], str]]:
    """Validate for a tool that a JSON Schema defines, or for a request that was stored without a portable schema."""
    return get_schema_codec(stored_schema).find_errors(value, format_checker=_get_format_checker())


@lru_cache(maxsize=1)
def _get_format_checker() -> Any:
    import jsonschema

    checker = jsonschema.FormatChecker(formats=())
    for name, kind in _FORMATS.items():
        validator = PortableValidator({"root": {"type": kind}, "definitions": {}}, for_edits=False)
        checker.checks(name)(lambda text, v=validator: not isinstance(text, str) or not v.validate(text)[1])
    return checker

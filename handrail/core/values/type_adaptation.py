"""Rejects types whose values cannot be stored, and adapts those that Pydantic's JSON would change."""

import base64
from contextlib import suppress
from itertools import combinations
from typing import Any

from pydantic_core import PydanticSerializationUnexpectedValue, core_schema

from handrail.core.errors import DefinitionError
from handrail.core.values.type_tree import CoreSchema, copy_schema, list_fields, list_subschemas, walk_schema

BINARY_PREFIX = "data:application/octet-stream;base64,"


class UnstorableType(DefinitionError, TypeError):
    """The type shows that its values would not be decoded as they were passed."""


def check_storable(root: CoreSchema) -> None:
    definitions = {schema["ref"]: schema for schema in walk_schema(root) if "ref" in schema}
    for schema in walk_schema(root):
        for name, field in list_fields(schema):
            if field.get("serialization_exclude"):
                raise UnstorableType(
                    f"The field {name} has exclude=True, so its value would be lost when it is stored. "
                    "Remove exclude=True, or use a type without that field."
                )
        if schema["type"] == "union":
            members = [definitions.get(member.get("schema_ref"), member) for member in list_subschemas(schema)]
            _check_distinguishable(members)


def _check_distinguishable(members: list[CoreSchema]) -> None:
    classes = [(member["cls"], fields) for member in members if (fields := _describe_fields(member)) is not None]
    for (first, first_fields), (second, second_fields) in combinations(classes, 2):
        if first is not second and first_fields == second_fields:
            raise UnstorableType(
                f"{first.__name__} and {second.__name__} have the same fields, so a stored {second.__name__} would be "
                f'decoded as {first.__name__}. Give each a field such as kind: Literal["{second.__name__.lower()}"].'
            )


def _describe_fields(schema: CoreSchema) -> dict[str, Any] | None:
    """Return the schema of each field of a class, or None if user code takes part in its validation."""
    if schema["type"] not in ("model", "dataclass") or schema.get("post_init") or schema.get("custom_init"):
        return None
    if schema["schema"]["type"] not in ("model-fields", "dataclass-args"):
        return None
    fields = {}
    for name, field in list_fields(schema["schema"]):
        inner = copy_schema(field["schema"]["schema"] if field["schema"]["type"] == "default" else field["schema"])
        for subschema in walk_schema(inner):
            subschema.pop("metadata", None)
            if subschema["type"].startswith("function-"):
                return None
        fields[name] = inner
    return fields


def adapt_schema(root: CoreSchema) -> Any:
    """Return a copy in which bytes may be binary and an Iterable is a list, or None if `root` has neither."""
    if not any(schema["type"] in ("bytes", "generator") for schema in walk_schema(root)):
        return None
    adapted = copy_schema(root)
    schemas = list(walk_schema(adapted))
    # A class that configures an encoding for bytes keeps it.
    classes = [schema for schema in schemas if schema.get("config", {}).get("val_json_bytes", "utf8") != "utf8"]
    configured = {id(subschema) for schema in classes for subschema in walk_schema(schema)}
    for schema in schemas:
        if schema["type"] == "generator":  # Pydantic's lazy iterator can be read only once.
            schema["type"] = "list"
        elif schema["type"] == "bytes" and "serialization" not in schema and id(schema) not in configured:
            reference = schema.pop("ref", None)
            replacement = core_schema.json_or_python_schema(
                core_schema.no_info_before_validator_function(_decode_binary, {**schema, "strict": False}),
                dict(schema),
                ref=reference,
                serialization=core_schema.plain_serializer_function_ser_schema(_encode_binary, when_used="json"),
            )
            schema.clear()
            schema.update(replacement)
    return adapted


def _encode_binary(data: object) -> str:
    """UTF-8 is stored as text, which a model can read, and anything else as a data URL."""
    if not isinstance(data, bytes | bytearray):
        raise PydanticSerializationUnexpectedValue("Expected bytes")
    with suppress(UnicodeDecodeError):
        if not (text := data.decode()).startswith(BINARY_PREFIX):
            return text
    return BINARY_PREFIX + base64.b64encode(data).decode()


def _decode_binary(text: object) -> object:
    if isinstance(text, str) and text.startswith(BINARY_PREFIX):
        return base64.b64decode(text.removeprefix(BINARY_PREFIX), validate=True)
    return text

"""Builds a validator for a JSON Schema that a user or an MCP server wrote."""

import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

import jsonschema
import referencing
from pydantic_core import SchemaError, SchemaValidator, core_schema

from handrail.core.errors import DefinitionError

# A schema without $schema uses the first draft in which it is valid.
_DRAFTS = (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)
_NAMED_GROUP = re.compile(r"(?<!\\)\(\?<(?![=!])")
_FORMATS = jsonschema.FormatChecker(())


def build_validator(schema: Mapping[str, Any]) -> Any:
    draft = _select_draft(schema)
    check_properties = draft.VALIDATORS["properties"]

    def check_nullable_properties(validator: Any, properties: Any, instance: Any, parent: Any) -> Any:
        """A property whose default is null accepts null, whatever its type."""
        if isinstance(instance, dict):
            properties = {
                name: subschema
                for name, subschema in properties.items()
                if not (isinstance(subschema, dict) and subschema.get("default", ...) is instance.get(name) is None)
            }
        return check_properties(validator, properties, instance, parent)

    keywords = {"properties": check_nullable_properties, "pattern": _check_pattern, "multipleOf": _check_multiple}
    extended = jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
    # With $schema, a recursive reference would switch back to the unextended validator.
    root = {key: value for key, value in schema.items() if key != "$schema"}
    # The registry is empty, because the default one would download any address that a $ref names.
    return extended(root, registry=referencing.Registry())


def _select_draft(schema: Mapping[str, Any]) -> Any:
    errors = []
    draft: Any
    for draft in dict.fromkeys(jsonschema.validators.validator_for(schema, default=draft) for draft in _DRAFTS):
        try:
            draft.check_schema(dict(schema), format_checker=_FORMATS)
        except jsonschema.SchemaError as error:
            errors.append(error)
        else:
            return draft
    raise DefinitionError(f"Not a valid JSON Schema at {errors[0].json_path}: {errors[0].message}")


@lru_cache(maxsize=256)
def _compile_pattern(pattern: str) -> Any:
    r"""Return a search function. JSON Schema has JavaScript's syntax, whose \p{...} only the Rust engine supports."""
    try:
        return re.compile(_NAMED_GROUP.sub("(?P<", pattern)).search
    except re.error:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python


@_FORMATS.checks("regex", raises=SchemaError)
def _is_pattern(pattern: object) -> bool:
    return not isinstance(pattern, str) or bool(_compile_pattern(pattern))


def _check_pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    if isinstance(instance, str) and not _compile_pattern(pattern)(instance):
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern!r}")


def _check_multiple(validator: Any, factor: float, instance: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    """In binary floating point, 19.99 is not a multiple of 0.01."""
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(factor)):
        yield jsonschema.ValidationError(f"{instance!r} is not a multiple of {factor}")

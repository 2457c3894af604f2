"""Converts values to stored JSON and back, according to their declared type."""

import contextlib
import json
import math
from collections import deque
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from functools import cached_property, lru_cache
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic_core import SchemaSerializer, SchemaValidator, to_json

from handrail.core.errors import InvalidInput
from handrail.core.redaction import mask_credentials
from handrail.core.text import to_single_line
from handrail.core.values.comparison import UNSTABLE, RoundTripChecker
from handrail.core.values.field_marks import Omit, add_marks, drop_computed, has_marks, load_marked, restore_unset
from handrail.core.values.size import MAX_PAYLOAD_BYTES, OVER_THE_LIMIT, ValueScan, get_fields, has_fields, prefix_path
from handrail.core.values.type_adaptation import adapt_schema, check_storable
from handrail.core.values.type_tree import TypeNode, quote_decimals, walk_schema

_PLAIN_SCALARS = {"any", "none", "bool", "int", "float", "str"}
_PLAIN_TYPES = {*_PLAIN_SCALARS, "nullable", "list", "dict", "typed-dict", "typed-dict-field"}
_TYPE_OF_DEFAULT: dict[type, str] = {type(None): "nullable", bool: "bool", int: "int", str: "str"}
_CUSTOMIZING_KEYS = {"serialization", "serialization_exclude_if", "validation_alias", "strict", "extras_schema"}
_MIN_TOO_DEEP_CHARS = 400  # Shorter JSON cannot exceed the 200 levels that decoding allows.
_MAX_LISTED_ERRORS = 10_000  # Pydantic builds the details of all errors to return any of them.


class Codec:
    """Every method raises InvalidInput, naming the field, for a value that does not fit or would not be restored.

    A codec for arguments (`is_input`) stores no computed fields, and omits unset fields whose default is None.
    """

    def __init__(self, annotation: Any, *, is_input: bool = False) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self._adapter.rebuild()  # This builds a model with defer_build, and raises for an undefined forward reference.
        self.core_schema: Any = self._adapter.core_schema
        check_storable(root := self.core_schema)
        self.type_node = TypeNode([root], {})
        self._validator, self._serializer = self._adapter.validator, self._adapter.serializer
        if adapted := adapt_schema(root):
            self._validator = SchemaValidator(adapted, _use_prebuilt=False)
            self._serializer = SchemaSerializer(adapted, _use_prebuilt=False)
        schemas = list(walk_schema(root))
        self._is_input, self._is_plain = is_input, _is_plain(root)
        self._has_decimals = any(schema["type"] == "decimal" for schema in schemas)
        self._has_classes = any(schema["type"] in ("model", "dataclass") for schema in schemas)
        self._has_computed_fields = any(schema.get("computed_fields") for schema in schemas)
        self._has_untyped_parts = any(schema["type"] == "any" for schema in schemas)
        self._has_serializers = any("serialization" in schema for schema in schemas)

    @cached_property
    def schema(self) -> dict[str, Any]:
        return self._adapter.json_schema()

    @cached_property
    def stored_schema(self) -> dict[str, Any]:
        """The schema with field names in place of aliases, as in the stored JSON."""
        return self._adapter.json_schema(by_alias=False)

    def validate(self, value: object) -> Any:
        try:
            return self._validator.validate_python(value, by_name=True)
        except Exception as error:
            raise _convert_error(error) from None

    def decode(self, text: str) -> Any:
        try:
            is_marked = has_marks(text)
            source = text = drop_computed(text) if is_marked else text
            if self._has_decimals:
                source = quote_decimals(text, self.type_node)
            value = self._validator.validate_json(source, by_name=True)
            if is_marked:
                restore_unset(value, load_marked(text))
        except InvalidInput:
            raise
        except Exception as error:
            raise _convert_error(error) from None
        return value

    def encode(self, value: object) -> str:
        """Return the stored form of a value that came from code."""
        scan = ValueScan(value)  # This precedes validation, which allocates memory for every error.
        return self._encode_valid(self.validate(scan.value), scan.has_objects, is_from_code=True)

    def normalize_json(self, text: str, *, omit_defaults: bool = False) -> str:
        """Return the stored form of JSON that came from a model or a person.

        With `omit_defaults`, unset fields are left out where possible, for a caller that cannot keep their marks.
        """
        _check_size(len(text))
        return self._encode_valid(self.decode(text), False, is_from_code=False, omit_defaults=omit_defaults)

    def dump_for_display(self, value: object) -> str:
        """Return JSON for display: it has computed fields and no marks, and need not be decodable."""
        scan = ValueScan(value)
        self._check_output_size(scan.value, scan.has_objects, includes_computed=True)
        return self._serialize_checked(scan.value, round_trip=False)

    def is_equivalent(self, left: str, right: str) -> bool:
        """Return whether two JSON texts are equal, ignoring key order and the formatting of numbers."""
        return left == right or _equal_json(json.loads(left), json.loads(right), "uniqueItems" in str(self.schema))

    def _encode_valid(
        self, value: object, has_objects: bool, *, is_from_code: bool, omit_defaults: bool = False
    ) -> str:
        # A model in an untyped position may have computed fields that the schema does not show.
        shows_computed = (has_objects or self._has_computed_fields) and not (self._is_input or omit_defaults)
        self._check_output_size(value, has_objects, includes_computed=shows_computed)
        text = self._serialize_checked(value)
        if self._is_plain and not has_objects and (len(text) < _MIN_TOO_DEEP_CHARS or text[0] == '"'):
            return text
        if not (has_objects or self._has_classes):
            return self._verify_round_trip(value, text, text, is_from_code)
        display_text = self._serialize_checked(value, round_trip=False) if shows_computed else text
        if not omit_defaults:
            omit = Omit.NULLS if self._is_input else Omit.NOTHING
            stored = add_marks(value, self.type_node, text, display_text, omit)
            with contextlib.suppress(InvalidInput):
                return self._verify_round_trip(value, text, stored, is_from_code)
        # Pydantic does not validate defaults, so one such as `name: str = None` is restored only if it is omitted.
        stored = add_marks(value, self.type_node, text, display_text, Omit.CONSTANT_DEFAULTS)
        return self._verify_round_trip(value, text, stored, is_from_code)

    def _verify_round_trip(self, value: object, text: str, stored: str, is_from_code: bool) -> str:
        """Return `stored` if it decodes to `value`, whose JSON without marks is `text`."""
        _check_size(len(stored))
        decoded = self.decode(stored)
        if not self._is_plain:
            RoundTripChecker(includes_private=is_from_code).check_value(value, decoded, self.type_node)
            if not self.is_equivalent(text, self._serialize_unchecked(decoded).decode()):
                raise InvalidInput(UNSTABLE)
        return stored

    def _check_output_size(self, value: object, has_objects: bool, *, includes_computed: bool) -> None:
        """Measure what serializers and computed fields produce. In Python mode no text is copied."""
        if self._has_serializers or self._has_computed_fields or (has_objects and self._has_untyped_parts):
            try:
                output = self._serializer.to_python(value, round_trip=not includes_computed, warnings=False)
            except Exception:  # Serializing to JSON reports the error.
                return
            ValueScan(output)

    def _serialize_unchecked(self, value: object, *, round_trip: bool = True) -> bytes:
        try:
            return self._serializer.to_json(value, by_alias=False, round_trip=round_trip, warnings=False)
        except Exception as error:
            raise InvalidInput(prefix_path(_locate_unserializable(value), str(_convert_error(error)))) from None

    def _serialize_checked(self, value: object, *, round_trip: bool = True) -> str:
        data = self._serialize_unchecked(value, round_trip=round_trip)
        _check_size(len(data))
        # Pydantic writes these in place of a value that JSON cannot hold. A regular expression is ten times slower.
        if b"null" in data or b"NaN" in data or b"Infinity" in data or b"**********" in data:
            _reject_lossy_values(self._serializer.to_python(value, by_alias=False, round_trip=True, warnings=False), ())
        return data.decode()


class SchemaCodec(Codec):
    """Plain JSON values, checked against a JSON Schema."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        from handrail.core.values.json_schema import build_validator

        super().__init__(Any, is_input=True)
        self.schema = self.stored_schema = dict(schema)
        self.core_schema, self._is_plain = None, False
        self._schema_validator = build_validator(schema)

    def decode(self, text: str) -> Any:
        value = super().decode(text)
        if errors := self.find_errors(value):
            raise combine_errors(errors)
        return value

    def find_errors(self, value: object, format_checker: Any = None) -> list[tuple[list[object], str]]:
        """Return the path and message of each violation of the schema in a parsed JSON value."""
        validator = self._schema_validator
        validator = validator.evolve(format_checker=format_checker) if format_checker else validator
        try:
            return [(list(error.absolute_path), error.message) for error in validator.iter_errors(value)]
        except Exception as error:
            raise _convert_error(error) from None


@lru_cache(maxsize=256)
def get_schema_codec(stored_schema: str) -> SchemaCodec:
    """The result is cached, because checking a schema takes longer than the command that uses it."""
    return SchemaCodec(json.loads(stored_schema))


def _is_plain(schema: Any) -> bool:
    """Return whether JSON preserves every valid value: the schema has no validators, unions or unchecked defaults."""
    if schema["type"] == "default":
        wrapped, expected_type = schema["schema"], _TYPE_OF_DEFAULT.get(type(schema.get("default", ...)))
        return wrapped.keys() <= {"type", "schema"} and wrapped["type"] == expected_type and _is_plain(wrapped)
    inner = [schema[key] for key in ("schema", "items_schema", "keys_schema", "values_schema") if key in schema]
    is_customized = schema["type"] not in _PLAIN_TYPES or schema.keys() & _CUSTOMIZING_KEYS
    if schema.get("keys_schema", {"type": "str"})["type"] not in ("str", "int", "any"):
        return False
    return not is_customized and all(map(_is_plain, (*inner, *schema.get("fields", {}).values())))


def _check_size(size: int) -> None:
    if size > MAX_PAYLOAD_BYTES:
        raise InvalidInput(f"{size:,} bytes {OVER_THE_LIMIT}")


def _locate_unserializable(value: Any) -> list[object]:
    """Return the path to the first part of `value` that has no JSON form."""
    if has_fields(value):
        value = get_fields(value)
    if isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            try:
                to_json(item)
            except Exception:
                return [key, *_locate_unserializable(item)]
    return []


def _convert_error(error: Exception) -> InvalidInput:
    if isinstance(error, ValidationError):
        if error.error_count() > _MAX_LISTED_ERRORS:
            return InvalidInput(f"{error.error_count():,} parts of the value do not fit their types")
        return combine_errors([(detail["loc"], detail["msg"]) for detail in error.errors(include_input=False)])
    message = mask_credentials(f"{type(error).__name__}: {error}")
    return InvalidInput(to_single_line(message.rpartition("PydanticSerializationError: ")[2]))


def combine_errors(errors: list[tuple[Any, str]]) -> InvalidInput:
    lines = [prefix_path(path, to_single_line(message, 200)) for path, message in errors[:10]]
    more = f"; and {len(errors) - 10} more" if len(errors) > 10 else ""
    return InvalidInput("; ".join(lines) + more)


def _reject_lossy_values(value: object, path: tuple[object, ...]) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInput(prefix_path(path, f"JSON cannot hold {value}; use None or text"))
    if isinstance(value, (SecretStr, SecretBytes, Secret)):
        raise InvalidInput(prefix_path(path, "secrets are never stored; read them inside the tool"))
    if isinstance(value, (dict, list, tuple, set, frozenset, deque)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if item is not None and not isinstance(item, (str, int)):
                _reject_lossy_values(item, (*path, key))


def _equal_json(left: Any, right: Any, has_sets: bool) -> bool:
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_equal_json(left[key], right[key], has_sets) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        if has_sets:
            left, right = sorted(left, key=repr), sorted(right, key=repr)
        return len(left) == len(right) and all(_equal_json(*pair, has_sets) for pair in zip(left, right, strict=True))
    if type(left) in (int, float) or type(right) in (int, float):
        try:
            return Decimal(str(left)) == Decimal(str(right))
        except InvalidOperation:
            return False
    return bool(left == right)


ANY_CODEC = Codec(Any)

"""Converts an HTTP tool's `input=` to named arguments, and those arguments to the API's request fields."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, RootModel
from typing_extensions import is_typeddict

from handrail.core.errors import DefinitionError, InvalidInput
from handrail.core.text import to_single_line
from handrail.core.values.codec import Codec, SchemaCodec
from handrail.core.values.signature import Contract
from handrail.core.values.type_adaptation import BINARY_PREFIX

_OPEN_ENDED = {"additionalProperties", "unevaluatedProperties", "allOf", "anyOf", "oneOf", "$ref", "if"}
type _SplitArguments = tuple[dict[str, Any], dict[str, Any]]  # The URL's values, and the query or the body.


class TypedArguments(Codec):
    """The codec of a model or TypedDict. Callers and the journal use field names; only the API sees aliases."""

    def __init__(self, input_type: type) -> None:
        super().__init__(input_type)
        self._input_codec = Codec(input_type, is_input=True)
        schema = self._adapter.json_schema(by_alias=False)
        if reference := schema.pop("$ref", None):  # The model is recursive.
            schema = {**schema["$defs"][reference.rpartition("/")[2]], **schema}
        self.schema = self.stored_schema = {"additionalProperties": False, **schema}
        fields = input_type.model_fields if issubclass(input_type, BaseModel) else {}
        self._optional = {name for name, field in fields.items() if field.default is None}

    def decode(self, text: str) -> dict[str, Any]:
        return dict(self._input_codec.decode(text))

    def encode(self, value: object) -> str:
        self._reject_unknown_fields(value)
        return self._check_sendable(self._input_codec.encode(value))

    def normalize_json(self, text: str, *, omit_defaults: bool = False) -> str:
        stored = self._input_codec.normalize_json(text, omit_defaults=omit_defaults)
        self._reject_unknown_fields(json.loads(text))
        return self._check_sendable(stored)

    def _check_sendable(self, stored: str) -> str:
        """The journal can hold binary bytes, but a JSON request cannot."""
        if BINARY_PREFIX in stored:
            arguments = self.decode(stored)
            for name in arguments:
                try:
                    self._adapter.dump_python(self.validate(arguments), mode="json", include={name})
                except ValueError:
                    raise InvalidInput(f"{name}: bytes that are not UTF-8 cannot be sent; use Base64Bytes") from None
        return stored

    def split_arguments(self, arguments: Mapping[str, Any], url_names: Collection[str]) -> _SplitArguments:
        value = self.validate(arguments)
        # Models often write null for an argument that they mean to omit, and a PATCH would erase that field.
        omitted = {*url_names, *(name for name in self._optional if arguments.get(name) is None)}
        excluded = _find_unset_nulls(arguments) | dict.fromkeys(omitted, True)
        return (
            self._adapter.dump_python(value, mode="json", by_alias=False, include=set(url_names)),
            self._adapter.dump_python(value, mode="json", by_alias=True, exclude=excluded),
        )

    def _reject_unknown_fields(self, value: object) -> None:
        # Pydantic would silently drop a misspelled filter.
        is_closed = self.schema["additionalProperties"] is False
        if is_closed and isinstance(value, Mapping) and (unknown := value.keys() - self.schema["properties"].keys()):
            raise InvalidInput(f"{to_single_line(min(unknown), 100)}: there is no such argument")


def _find_unset_nulls(value: object) -> dict[Any, Any]:
    """Return an `exclude=` argument for the fields of nested models that are None and were never set."""
    if isinstance(value, RootModel):
        return _find_unset_nulls(value.root)
    if isinstance(value, BaseModel):
        unset = {name: True for name, item in value if item is None and name not in value.model_fields_set}
        return _find_unset_nulls(dict(value)) | unset
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {key: nested for key, item in items if (nested := _find_unset_nulls(item))}
    return {}


class SchemaArguments(SchemaCodec):
    def __init__(self, schema: Mapping[str, Any]) -> None:
        # Without this, a model could send arbitrary parameters to the API.
        restriction = {} if _OPEN_ENDED & schema.keys() else {"additionalProperties": False}
        super().__init__(Contract.from_schema({**schema, **restriction}).arguments.schema)

    def split_arguments(self, arguments: Mapping[str, Any], url_names: Collection[str]) -> _SplitArguments:
        return dict(arguments), {name: value for name, value in arguments.items() if name not in url_names}


def create_input_codec(
    tool: str, input_type: object, placeholders: Collection[str]
) -> TypedArguments | SchemaArguments:
    arguments: TypedArguments | SchemaArguments
    if input_type is None:
        properties = {name: {"type": ["string", "integer"]} for name in placeholders}
        arguments = SchemaArguments({"properties": properties, "required": list(placeholders)})
    elif isinstance(input_type, Mapping):
        arguments = SchemaArguments(input_type)
    elif isinstance(input_type, type) and (is_typeddict(input_type) or _has_fields(input_type)):
        try:
            arguments = TypedArguments(input_type)
        except (TypeError, RuntimeError) as error:
            raise DefinitionError(
                f"Pydantic cannot use the input= of {tool}: {to_single_line(str(error), 200)}"
            ) from None
    else:
        raise DefinitionError(f"The input= of {tool} must be a Pydantic model, a TypedDict or a JSON Schema.")
    properties = arguments.schema.get("properties", {})
    for name in placeholders:
        if name not in properties:
            raise DefinitionError(f"The url of {tool} has {{{name}}}, but its input= has no such field. Add it.")
        has_default = isinstance(arguments, TypedArguments) and properties[name].get("default") is not None
        if not (has_default or name in arguments.schema.get("required", ())):
            raise DefinitionError(f"The url of {tool} has {{{name}}}, which is optional. Make it required in input=.")
    return arguments


def _has_fields(input_type: type) -> bool:
    return issubclass(input_type, BaseModel) and not issubclass(input_type, RootModel)

"""Codecs for a function's arguments, built from its parameters or from a JSON Schema."""

import contextlib
import inspect
import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import ConfigDict, Field, with_config
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined
from typing_extensions import TypedDict

from handrail.core.errors import InvalidInput
from handrail.core.text import to_single_line
from handrail.core.values.callables import AnyCallable, get_bound_keywords, get_signature
from handrail.core.values.codec import ANY_CODEC, Codec, SchemaCodec
from handrail.core.values.field_marks import dump_marked, load_marked


class ParameterCodec(Codec):
    """The arguments of an annotated function, as one JSON object."""

    def __init__(
        self, name: str, parameters: Mapping[str, inspect.Parameter], bound_keywords: Mapping[str, object]
    ) -> None:
        unstored_defaults: dict[str, object] = {}
        fields = {key: _build_field(parameter, unstored_defaults) for key, parameter in parameters.items()}
        shape = with_config(ConfigDict(extra="forbid"))(TypedDict(name, fields))  # type: ignore[operator]
        super().__init__(shape, is_input=True)
        self._bound_keywords, self._unstored_defaults = bound_keywords, unstored_defaults

    def validate(self, value: Any) -> Any:
        if self._unstored_defaults and isinstance(value, Mapping):  # Passing such a default equals omitting it.
            value = {key: item for key, item in value.items() if not self._is_unstored_default(key, item)}
        return super().validate(value)

    def decode(self, text: str) -> Any:
        return super().decode(self._drop_bound_keywords(text))

    def is_equivalent(self, left: str, right: str) -> bool:
        return super().is_equivalent(self._drop_bound_keywords(left), self._drop_bound_keywords(right))

    def _drop_bound_keywords(self, text: str) -> str:
        """Arguments that version 0.1 stored repeat a partial's bound values. Any other value for one is rejected."""
        for name, value in self._bound_keywords.items():
            if f'"{name}":' in text:
                with contextlib.suppress(ValueError, InvalidInput, LookupError, TypeError):
                    arguments = load_marked(text)
                    if arguments[name] == json.loads(ANY_CODEC.encode(value)):
                        text = dump_marked({key: item for key, item in arguments.items() if key != name})
        return text

    def _is_unstored_default(self, name: str, value: object) -> bool:
        default = self._unstored_defaults.get(name, object())
        return value is default or (type(value) is type(default) is float and value == default)


def _build_field(parameter: inspect.Parameter, unstored_defaults: dict[str, object]) -> Any:
    """Return the annotation of the field. A default that cannot be stored is added to `unstored_defaults`."""
    annotation, default = parameter.annotation, parameter.default
    if default is parameter.empty:
        return annotation
    field = default if isinstance(default, FieldInfo) else Field(default=default)
    if (default := field.default) is PydanticUndefined:
        return Annotated[annotation, field]
    if default is None:
        return Annotated[annotation | None, field]
    if type(default) is annotation and annotation in (bool, int, str):
        return Annotated[annotation, field]
    with contextlib.suppress(InvalidInput):
        codec = Codec(Annotated[annotation, *field.metadata] if field.metadata else annotation)
        decoded = codec.decode(codec.encode(default))
        if annotation is not Any or (type(decoded) is type(default) and decoded == default):
            return Annotated[annotation, field, Field(default=decoded)]
    # A default that cannot be stored, such as a sentinel or infinity, is left out and supplied again on decoding.
    unstored_defaults[parameter.name] = default
    unstored = Field(default_factory=lambda: default, exclude_if=lambda value: value is default)
    description = Field(description=field.description) if field.description else Field()
    return Annotated[annotation, *field.metadata, description, unstored]


class SchemaParameterCodec(SchemaCodec):
    """Arguments that fit a JSON Schema, and that `fn` can be called with."""

    def __init__(self, schema: Mapping[str, Any], fn: AnyCallable) -> None:
        self._bound_names = set(get_bound_keywords(fn))
        visible = dict(schema)
        if self._bound_names and isinstance(properties := schema.get("properties"), Mapping):
            visible["properties"] = {name: item for name, item in properties.items() if name not in self._bound_names}
        if self._bound_names and isinstance(schema.get("required"), list):
            visible["required"] = [name for name in schema["required"] if name not in self._bound_names]
        super().__init__(visible)
        parameters = get_signature(fn).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self._parameter_names = None if takes_any else set(parameters)

    def decode(self, text: str) -> Any:
        arguments = super().decode(text)
        for name in arguments:
            if name in self._bound_names or (self._parameter_names is not None and name not in self._parameter_names):
                raise InvalidInput(f"{to_single_line(name, 100)}: there is no such argument")
        return arguments

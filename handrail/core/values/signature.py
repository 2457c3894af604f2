"""Reads a function's argument and result types from its signature, and their descriptions from its docstring."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Annotated, Any, cast, get_args, get_origin

import docstring_parser

from handrail.core.errors import DefinitionError, InvalidInput
from handrail.core.text import to_single_line
from handrail.core.values import callables
from handrail.core.values.callables import AnyCallable, get_signature, resolve_annotation
from handrail.core.values.codec import ANY_CODEC, Codec, SchemaCodec
from handrail.core.values.parameters import ParameterCodec, SchemaParameterCodec
from handrail.core.values.type_adaptation import UnstorableType

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_ANNOTATION_ERRORS = (NameError, AttributeError, SyntaxError, TypeError, RuntimeError)
_PARAMETER_SECTIONS = re.compile(
    # Google style: the heading and the indented lines under it.
    r"^(?:Args|Arguments|Parameters|Params): *\n(?:\n*[ \t]+\S.*(?:\n|\Z))+\n*"
    # NumPy style: the heading, then each name with its indented description.
    r"|^Parameters *\n-+ *\n(?:\n*\*{0,2}\w+(?: +:.*|: .+)?\n(?:\n*[ \t]+\S.*(?:\n|\Z))+)+\n*"
    # Sphinx and Epydoc style: one field and its continuation lines.
    r"|^[:@](?:param|parameter|arg|argument|type) .*(?:\n|\Z)(?:[ \t]+\S.*(?:\n|\Z))*",
    re.MULTILINE,
)


@dataclass
class Contract:
    """The codecs and documentation of a tool or workflow."""

    arguments: Codec
    result: Codec
    positional: tuple[str, ...]
    docstring: str = ""
    context_parameter: str | None = None
    documents_parameters: bool = field(default=False, kw_only=True)  # An explicit description is not parsed.
    parameters: Mapping[str, inspect.Parameter] | None = field(default=None, kw_only=True)

    @classmethod
    def from_function(cls, name: str, fn: AnyCallable, *, context: type | None = None) -> Contract:
        """Handrail supplies a parameter that is annotated with `context`, or an unannotated `ctx`."""
        callables.check_callable(name, fn)
        signature = get_signature(fn)
        parameters = dict(signature.parameters)
        if unnamed := [str(parameter) for parameter in parameters.values() if parameter.kind not in _BY_NAME]:
            raise DefinitionError(f"{name} takes {unnamed[0]}, but arguments are stored by name: use plain parameters.")
        ctx_name = next((key for key, item in parameters.items() if context and _is_context(fn, item, context)), None)
        parameters.pop(ctx_name or "", None)
        annotations = {f"parameter {key}": parameter.annotation for key, parameter in parameters.items()}
        result_annotation = fn if inspect.isclass(fn) else signature.return_annotation

        def build_arguments() -> Codec:
            types = {key: _resolve_type(fn, parameter.annotation) for key, parameter in parameters.items()}
            resolved = {key: parameter.replace(annotation=types[key]) for key, parameter in parameters.items()}
            return ParameterCodec(name, resolved, callables.get_bound_keywords(fn))

        return cls(
            _build_codec(name, fn, build_arguments, annotations),
            _build_codec(name, fn, lambda: Codec(_resolve_type(fn, result_annotation)), {"result": result_annotation}),
            tuple(key for key, parameter in parameters.items() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD),
            callables.get_docstring(fn),
            ctx_name,
            documents_parameters=True,
            parameters=parameters,
        )

    @classmethod
    def from_schema(
        cls, schema: Mapping[str, Any] | bool, description: str | None = None, fn: AnyCallable | None = None
    ) -> Contract:
        """Handrail supplies the parameter `ctx` of `fn`, unless the schema has that property."""
        schema = {} if schema is True else schema
        if not isinstance(schema, Mapping):
            raise DefinitionError(f"A schema for arguments must be a dict, got {type(schema).__name__}.")
        types = schema.get("type", "object")
        if "object" not in (types if isinstance(types, list) else [types]):
            raise DefinitionError(f'A schema for arguments must have "type": "object", got {types!r}.')
        schema = {"type": "object", **schema} | {"type": "object"}
        if fn is not None:
            callables.check_callable("fn", fn)
        arguments = SchemaCodec(schema) if fn is None else SchemaParameterCodec(schema, fn)
        names = _list_property_names(arguments.schema)
        ctx_name = "ctx" if fn and "ctx" not in names and "ctx" in get_signature(fn).parameters else None
        explicit = description or schema.get("description")
        docstring = explicit or (callables.get_docstring(fn) if fn else "")
        return cls(arguments, ANY_CODEC, names, docstring, ctx_name, documents_parameters=not explicit)

    @property
    def argument_names(self) -> tuple[str, ...]:
        return _list_property_names(self.arguments.schema) if self.parameters is None else tuple(self.parameters)

    def bind_arguments(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> dict[str, object]:
        if len(args) > len(self.positional):
            expected = ", ".join(self.positional) or "none"
            raise InvalidInput(f"{len(args)} positional arguments were given, but it takes {expected}")
        bound = dict(zip(self.positional, args, strict=False))
        if kwargs:
            if duplicates := bound.keys() & kwargs.keys():
                raise InvalidInput(f"{min(duplicates)}: given twice")
            bound.update(kwargs)
        return bound

    @cached_property
    def documented(self) -> tuple[str, dict[str, Any]]:
        """The description, and the schema of the arguments with the description of each parameter."""
        summary, descriptions = split_docstring(self.docstring) if self.documents_parameters else (self.docstring, {})
        properties = dict(self.arguments.schema.get("properties", {}))
        for key, item in properties.items():
            if key in descriptions and item is not False:
                properties[key] = {"description": descriptions[key], **({} if item is True else item)}
        return summary.strip(), {**self.arguments.schema, "properties": properties}


class _DeferredCodec:
    """Builds a codec on first use, when the module has defined the types that follow the function."""

    def __init__(self, build: Callable[[], Codec]) -> None:
        self._get_codec = cache(build)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._get_codec(), name)


def _build_codec(
    name: str, fn: AnyCallable, build: Callable[[], Codec], annotations: Mapping[str, Any], *, can_defer: bool = True
) -> Codec:
    """`annotations` holds what `build` uses, by the label that an error gives it."""
    try:
        return build()
    except _ANNOTATION_ERRORS as error:
        if can_defer and isinstance(error, NameError) and error.name and callables.is_defined_later(fn, error.name):
            return cast(Codec, _DeferredCodec(partial(_build_codec, name, fn, build, annotations, can_defer=False)))
        label = next((label for label, item in annotations.items() if not _is_storable(fn, item)), "parameters")
        if isinstance(error, UnstorableType):
            raise DefinitionError(f"The {label} of {name} cannot be stored. {error}") from None
        cause = to_single_line(str(error).split(". ")[0].partition("\n")[0])
        fix = " Import that name at run time, not under TYPE_CHECKING." if isinstance(error, NameError) else ""
        message = f"The annotations of {name} must be types that Pydantic can store; check its {label}: {cause}.{fix}"
        raise DefinitionError(message) from None


def _resolve_type(fn: AnyCallable, annotation: Any) -> Any:
    return Any if annotation is inspect.Parameter.empty else resolve_annotation(fn, annotation)


def _is_storable(fn: AnyCallable, annotation: Any) -> bool:
    try:
        Codec(_resolve_type(fn, annotation))
    except _ANNOTATION_ERRORS:
        return False
    return True


def _is_context(fn: AnyCallable, parameter: inspect.Parameter, context: type) -> bool:
    if parameter.annotation is parameter.empty:
        return parameter.name == "ctx"
    try:
        annotation = resolve_annotation(fn, parameter.annotation)
    except _ANNOTATION_ERRORS:  # The context's class may be imported under TYPE_CHECKING.
        return bool(re.search(rf"\b{context.__name__}\b", str(parameter.annotation)))
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    return annotation in (context, context | None)


def _list_property_names(root: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the top-level properties of a JSON Schema, including those behind a local $ref, allOf, anyOf or oneOf."""
    visited: set[int] = set()

    def list_names(schema: Any) -> Iterator[str]:
        if not isinstance(schema, Mapping) or id(schema) in visited:
            return
        visited.add(id(schema))
        yield from schema.get("properties", ())
        if (reference := schema.get("$ref", "")).startswith("#/"):
            target: Any = root
            for segment in reference.split("/")[1:]:
                key = segment.replace("~1", "/").replace("~0", "~")
                target = target.get(key) if isinstance(target, Mapping) else None
            yield from list_names(target)
        for keyword in ("allOf", "anyOf", "oneOf"):
            for subschema in schema.get(keyword, ()):
                yield from list_names(subschema)

    return tuple(dict.fromkeys(list_names(root)))


def split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Only text that documents a parameter leaves the description. Returns, Examples and other sections stay."""
    descriptions: dict[str, str] = {}

    def extract_parameters(section: re.Match[str]) -> str:
        parameters = docstring_parser.parse(f"Summary.\n\n{section[0]}").params
        descriptions.update((item.arg_name, item.description) for item in parameters if item.description)
        return "" if parameters or section[0][1:].startswith("type ") else section[0]

    return _PARAMETER_SECTIONS.sub(extract_parameters, docstring).strip(), descriptions

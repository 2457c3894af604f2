"""A Pydantic core schema as a tree that can be walked alongside a value."""

import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from handrail.core.errors import InvalidInput
from handrail.core.values.size import prefix_path

type CoreSchema = Mapping[str, Any]

_ANY: CoreSchema = {"type": "any"}
# The start of a JSON number with a fraction or an exponent. A match inside a string only costs time.
_FRACTION = re.compile(r"(?:^|[:,\[])\s*+-?[0-9]++[.eE]")
_ARRAY_KINDS = {"list", "tuple", "set", "frozenset", "deque", "generator"}
_MAPPING_KINDS = {"dict", "frozendict", "ordered-dict", "counter"}
_SUBSCHEMA_KEYS = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "fields", "choices", "steps"),
    *("definitions", "lax_schema", "strict_schema", "json_schema", "python_schema"),
)


class TypeNode:
    """The types that one position in a value may have. A union contributes all of its members."""

    def __init__(self, schemas: list[CoreSchema], definitions: dict[str, CoreSchema]) -> None:
        self._definitions = definitions
        self._branches = [branch for schema in schemas for branch in self._expand_branches(schema, ())]
        self.kinds = {branch["type"] for branch in self._branches}
        self.is_untyped = "any" in self.kinds
        self.classes = {branch["cls"] for branch in self._branches if branch["type"] in ("model", "dataclass")}
        self._named: dict[str | int, list[CoreSchema]] = {}
        for branch in self._branches:
            for key, schema in _list_named_children(branch):
                self._named.setdefault(key, []).append(schema)
        self._children: dict[object, TypeNode] = {}

    def get_child(self, key: object) -> TypeNode:
        """Return the node of a field, value or item. It is built on demand, since a type may be recursive."""
        if self.is_untyped:
            return self
        name = key if isinstance(key, (str, int)) and key in self._named else None
        if name not in self._children:
            schemas = [] if name is None else list(self._named[name])
            for branch in self._branches:
                items = branch.get("items_schema", _ANY)
                if branch["type"] in _MAPPING_KINDS:
                    schemas.append(branch.get("values_schema", _ANY))
                elif branch["type"] in _ARRAY_KINDS and not isinstance(items, list):
                    schemas.append(items)
                elif "variadic_item_index" in branch:
                    schemas.append(items[branch["variadic_item_index"]])
                elif name is None and branch["type"] in ("model-fields", "typed-dict"):
                    schemas.append(branch.get("extras_schema", _ANY))
            self._children[name] = TypeNode(schemas, self._definitions)
        return self._children[name]

    def get_key_node(self) -> TypeNode:
        if ... not in self._children:
            schemas = [branch.get("keys_schema", _ANY) for branch in self._branches if branch["type"] in _MAPPING_KINDS]
            self._children[...] = TypeNode(schemas, self._definitions)
        return self._children[...]

    def _expand_branches(self, schema: CoreSchema, references: tuple[str, ...]) -> Iterator[CoreSchema]:
        kind = schema["type"]
        if kind == "definitions":
            self._definitions.update((definition["ref"], definition) for definition in schema["definitions"])
        if kind == "definition-ref":
            if (reference := schema["schema_ref"]) not in references:
                yield from self._expand_branches(self._definitions[reference], (*references, reference))
            return
        if kind in ("union", "tagged-union"):
            inner = list_subschemas(schema)
        elif kind == "chain":
            inner = schema["steps"][:1]
        else:
            inner = [schema[key] for key in ("schema", "lax_schema", "json_schema") if key in schema]
        if not inner or kind in ("model", "dataclass"):
            yield schema
        for subschema in inner:
            yield from self._expand_branches(subschema, references)


def _list_named_children(schema: CoreSchema) -> Iterator[tuple[str | int, CoreSchema]]:
    if schema["type"] == "tuple":
        yield from enumerate(schema["items_schema"])
    elif schema["type"] != "dataclass":
        for index, (name, field) in enumerate(list_fields(schema)):
            alias = field.get("validation_alias", [])
            # An alias is a key, one path, or a list of paths.
            paths = [[alias]] if isinstance(alias, str) else [alias] if alias and isinstance(alias[0], str) else alias
            for first, *rest in ([name], *paths):
                nested = field["schema"]
                for key in reversed(rest):
                    nested = {"type": "alias-path", "fields": {key: {"schema": nested}}}
                yield first, nested
            if schema["type"] == "named-tuple":
                yield index, field["schema"]


def list_fields(schema: CoreSchema) -> list[tuple[str, CoreSchema]]:
    fields = schema.get("fields", {})
    if isinstance(fields, dict):
        return list(fields.items())
    return [(field["name"], field) for field in fields if isinstance(field, dict)]


def list_subschemas(schema: CoreSchema) -> list[Any]:
    subschemas = []
    for key in _SUBSCHEMA_KEYS:
        child = schema.get(key)
        if isinstance(child, dict):
            child = list(child.values()) if key in ("fields", "choices") else [child]
        # A labeled union choice is a tuple, and a dataclass lists its field names under "fields".
        subschemas += [item for item in child or () if not isinstance(item, str)]
    return [item[0] if isinstance(item, tuple) else item for item in subschemas]


def walk_schema(schema: CoreSchema) -> Iterator[Any]:
    yield schema
    for subschema in list_subschemas(schema):
        yield from walk_schema(subschema)


def copy_schema(schema: Any) -> Any:
    """Copy the schema's own dicts, but not the classes, functions and defaults that they refer to."""
    if isinstance(schema, (list, tuple)):
        return type(schema)(map(copy_schema, schema))
    if not isinstance(schema, dict):
        return schema
    if not isinstance(schema.get("type"), str):
        return {key: copy_schema(child) for key, child in schema.items()}
    return {key: copy_schema(child) if key in _SUBSCHEMA_KEYS else child for key, child in schema.items()}


def quote_decimals(text: str, node: TypeNode) -> str:
    """Rewrite JSON numbers as strings where `node` expects a Decimal, because Pydantic reads them through float."""
    if not _FRACTION.search(text):
        return text
    try:
        return json.dumps(_convert_numbers(json.loads(text, parse_float=Decimal), node, ()))
    except InvalidInput:
        raise
    except ValueError, ArithmeticError, RecursionError:  # Validation reports what is wrong with the text.
        return text


def _convert_numbers(document: Any, node: TypeNode, path: tuple[object, ...]) -> Any:
    if isinstance(document, dict):
        return {key: _convert_numbers(item, node.get_child(key), (*path, key)) for key, item in document.items()}
    if isinstance(document, list):
        return [_convert_numbers(item, node.get_child(index), (*path, index)) for index, item in enumerate(document)]
    if not isinstance(document, Decimal):
        return document
    nearest = float(document)
    if "decimal" not in node.kinds or node.is_untyped:
        return nearest
    if node.kinds & {"float", "str"} and Decimal(repr(nearest)) == document:
        return nearest  # A string would select another member of the union.
    if "str" in node.kinds:
        raise InvalidInput(prefix_path(path, "this number has more digits than a float keeps; send it as a string"))
    return str(document)

"""A Pydantic type's declarative constraints as JSON, so that a process without the type can validate against it.

JSON Schema cannot express the bounds of a date, the digits of a Decimal or a field's aliases. The stored form is a
subset of Pydantic's core schema with no classes and no functions, so users' validators still run only on a worker.
"""

from collections.abc import Mapping
from enum import Flag
from functools import partial
from typing import Any

from pydantic_core import PydanticCustomError, SchemaValidator, ValidationError, core_schema, to_jsonable_python

from handrail.core.values.type_tree import list_fields, list_subschemas

Node = dict[str, Any]

# Pydantic alone would read `true` as the integer 1, and 20270415 as a datetime in 1970.
_SCALARS: dict[str, tuple[tuple[type, ...], str]] = {  # type name -> accepted JSON types, description
    "bool": ((bool,), "true or false"),
    "int": ((int, float), "an integer"),
    "float": ((int, float), "a number"),
    "decimal": ((int, float, str), "a decimal number"),
    "date": ((str,), "a date such as 2027-04-15"),
    "datetime": ((str,), "a date and time such as 2027-04-15T09:30:00Z"),
    "time": ((str,), "a time such as 09:30:00"),
    "timedelta": ((int, float, str), "a duration such as PT90S"),
    "uuid": ((str,), "a UUID"),
}
# A user's before-validator on one of these usually parses another text format.
_PARSED_FROM_TEXT = {"decimal", "date", "datetime", "time", "timedelta", "uuid"}
_LEAF_TYPES = {*_SCALARS, "none", "str", "url", "multi-host-url", "literal"}
_CONSTRAINTS = (
    *("gt", "ge", "lt", "le", "multiple_of", "allow_inf_nan", "max_digits", "decimal_places"),
    *("min_length", "max_length", "pattern", "regex_engine", "strip_whitespace", "to_lower", "to_upper"),
    *("tz_constraint", "now_op", "version", "allowed_schemes", "host_required", "expected"),
)
_STRING_OPTIONS = ("str_strip_whitespace", "str_to_lower", "str_to_upper", "str_min_length", "str_max_length")
_ANY: Node = {"type": "any"}
_COERCES = "coerces"  # This marks a scalar that may be stored as another JSON type than its usual one.
_UNION_MEMBER = "\0"  # This label is omitted from the path in an error message.


def export_schema(schema: Mapping[str, Any]) -> Node:
    """Return the portable form of a core schema. A part that only code can check accepts any value."""
    exporter = _Exporter()
    root = exporter.export_node(schema, {})
    if root["type"] == "definition-ref":
        root = exporter.definitions[root["schema_ref"]]
    return {"root": root, "definitions": exporter.definitions}


class _Exporter:
    def __init__(self) -> None:
        self.definitions: dict[str, Node] = {}
        self._sources: dict[str, Mapping[str, Any]] = {}

    def export_node(self, node: Mapping[str, Any], config: Mapping[str, Any]) -> Node:
        config = node.get("config", config)
        export = partial(self.export_node, config=config)
        match kind := node["type"]:
            case "definitions":
                self._sources |= {definition["ref"]: definition for definition in node["definitions"]}
                return export(node["schema"])
            case "definition-ref" if (reference := node["schema_ref"]) in self._sources:
                if reference not in self.definitions:
                    self.definitions[reference] = _ANY  # This ends the recursion of a recursive type.
                    self.definitions[reference] = export(self._sources[reference])
                return {"type": kind, "schema_ref": reference}
            case "model" | "dataclass" | "default" | "custom-error" | "function-after":
                return export(node["schema"])
            case "function-before" | "function-wrap" | "function-plain":
                inner = export(node.get("json_schema_input_schema") or node.get("schema", _ANY))
                return _ANY if inner.get("schema", inner)["type"] in _PARSED_FROM_TEXT else inner
            case "json-or-python":
                return export(node["json_schema"])
            case "lax-or-strict":
                return export(node["strict_schema"])
            case "chain":
                return export(node["steps"][0])
            case "nullable":
                return {"type": kind, "schema": export(node["schema"])}
            case "union":
                return {"type": kind, "choices": list(map(export, list_subschemas(node)))}
            case "tagged-union":
                return self._export_tagged_union(node, config)
            case "list" | "set" | "frozenset" | "deque" | "generator":
                item_schema = export(node.get("items_schema", _ANY))
                return {"type": "list", "items_schema": item_schema, **_get_constraints(node)}
            case "tuple":
                variadic = {key: node[key] for key in ("variadic_item_index",) if key in node}
                items = list(map(export, node["items_schema"]))
                return {"type": kind, "items_schema": items, **variadic, **_get_constraints(node)}
            case "named-tuple":
                return self._export_named_tuple(node, config)
            case "dict":
                keys, values = (export(node.get(key, _ANY)) for key in ("keys_schema", "values_schema"))
                keys = keys if keys["type"] in (*_SCALARS, "str") else _ANY
                return {"type": kind, "keys_schema": keys, "values_schema": values, **_get_constraints(node)}
            case "typed-dict" | "model-fields" | "dataclass-args":
                return self._export_fields(node, config)
            case "enum" if not (node.get("missing") or issubclass(node["cls"], Flag)):
                return {"type": "literal", "expected": to_jsonable_python(node["members"])}
            case _ if kind in _SCALARS and _has_custom_json(node, config):
                return {"type": kind, **_get_constraints(node), _COERCES: True}
        return {"type": kind, **_get_constraints(node)} if kind in _LEAF_TYPES else _ANY

    def _export_tagged_union(self, node: Mapping[str, Any], config: Mapping[str, Any]) -> Node:
        choices = {to_jsonable_python(tag): self.export_node(member, config) for tag, member in node["choices"].items()}
        if callable(node["discriminator"]) or not all(isinstance(tag, str) for tag in choices):
            return {"type": "union", "choices": list(choices.values())}
        return {"type": "tagged-union", "discriminator": node["discriminator"], "choices": choices}

    def _export_named_tuple(self, node: Mapping[str, Any], config: Mapping[str, Any]) -> Node:
        """A named tuple is stored as an array, from which trailing fields with defaults may be left out."""
        items = [self.export_node(field["schema"], config) for field in node["fields"]]
        required_count = sum(field["schema"]["type"] != "default" for field in node["fields"])
        choices = [{"type": "tuple", "items_schema": items[:end]} for end in range(len(items), required_count - 1, -1)]
        return {"type": "union", "choices": choices}

    def _export_fields(self, node: Mapping[str, Any], config: Mapping[str, Any]) -> Node:
        fields = {}
        for name, field in list_fields(node):
            is_optional = field["schema"]["type"] == "default" or not field.get("init", True)
            fields[name] = {
                "type": "typed-dict-field",
                "schema": self.export_node(field["schema"], config),
                "required": not is_optional and field.get("required", node.get("total", True)),
                **{key: field[key] for key in ("validation_alias",) if key in field},
            }
        return {
            "type": "typed-dict",
            "fields": fields,
            "extra_behavior": node.get("extra_behavior") or config.get("extra_fields_behavior") or "ignore",
            "config": {key: config[key] for key in (*_STRING_OPTIONS, "regex_engine") if key in config},
        }


def _has_custom_json(node: Mapping[str, Any], config: Mapping[str, Any]) -> bool:
    is_temporal = node["type"] in ("date", "datetime", "time")
    return "serialization" in node or (is_temporal and config.get("ser_json_temporal", "iso8601") != "iso8601")


def _get_constraints(node: Mapping[str, Any]) -> Node:
    constraints = {key: node[key] for key in _CONSTRAINTS if node.get(key) is not None}
    if not isinstance(constraints.get("pattern", ""), str):  # JSON would lose the flags of a compiled pattern.
        del constraints["pattern"]
    return dict(to_jsonable_python(constraints, bytes_mode="utf8"))


class PortableValidator:
    """With `for_edits`, any top-level field may be omitted, and a field that the type would ignore is an error."""

    def __init__(self, exported: Node, *, for_edits: bool) -> None:
        self._for_edits = for_edits
        root = self._build_schema(exported["root"])
        if for_edits and root["type"] == "typed-dict":
            root["fields"] = {name: {**field, "required": False} for name, field in root["fields"].items()}
        definitions: Any = [{**self._build_schema(node), "ref": ref} for ref, node in exported["definitions"].items()]
        self._validator = SchemaValidator(core_schema.definitions_schema(root, definitions))

    def validate(self, value: Any) -> tuple[Any, list[tuple[list[object], str]]]:
        """Return the JSON value as Pydantic normalizes it, by field name, and the path and message of each error."""
        try:
            return to_jsonable_python(self._validator.validate_python(value, by_name=True)), []
        except ValidationError as error:
            errors = error.errors(include_input=False, include_url=False)
            return value, [([key for key in item["loc"] if key != _UNION_MEMBER], item["msg"]) for item in errors]

    def _build_schema(self, node: Node) -> Any:
        built = dict(node)
        match kind := node["type"]:
            case "nullable" | "typed-dict-field":
                built["schema"] = self._build_schema(node["schema"])
            case "union":
                built["choices"] = [(self._build_schema(member), _UNION_MEMBER) for member in node["choices"]]
            case "tagged-union":
                built["choices"] = {tag: self._build_schema(member) for tag, member in node["choices"].items()}
            case "list":
                built |= {"items_schema": self._build_schema(node["items_schema"]), "strict": True}
            case "tuple":
                built["items_schema"] = list(map(self._build_schema, node["items_schema"]))
            case "dict":  # JSON keys are always text, so they skip _require_json_type().
                built["values_schema"] = self._build_schema(node["values_schema"])
            case "typed-dict":
                built["fields"] = {name: self._build_schema(field) for name, field in node["fields"].items()}
                if self._for_edits and node["extra_behavior"] == "ignore":
                    built["extra_behavior"] = "forbid"
            case _ if kind in _SCALARS and not built.pop(_COERCES, False):
                return core_schema.no_info_before_validator_function(partial(_require_json_type, kind), built)
        return built


def _require_json_type(kind: str, value: object) -> object:
    json_types, description = _SCALARS[kind]
    # Pydantic also reads a string of digits as a Unix timestamp.
    is_timestamp = kind in ("date", "datetime") and str(value).replace(".", "").isdigit()
    if type(value) not in json_types or is_timestamp:
        raise PydanticCustomError("json_type", "Input should be {expected}", {"expected": description})
    return value

"""Builds a form from a JSON Schema, and reads its value back. An unmodified field keeps its exact value."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail.batch_files.rows import InvalidRow
from handrail.core.errors import InvalidInput
from handrail.server.console.values import MAX_LEVELS, format_json, has_invisible_characters
from handrail.server.middleware import parse_json

ABSENT: Any = object()
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


@dataclass
class FormField:
    name: str  # The field's index path in the schema, so that a property may have any name.
    label: str
    kind: str  # One of text, number, decimal, choice, json and group.
    value: Any
    text: str = ""  # The initial text of the control.
    help: str = ""
    required: bool = False
    nullable: bool = False
    is_long: bool = False
    choices: dict[str, Any] = field(default_factory=dict)
    parts: dict[str, FormField] = field(default_factory=dict)

    def read_value(self, posted: Mapping[str, str]) -> Any:
        if self.kind == "group":
            changes = self.get_changes(posted)
            if self.value is ABSENT or self.value is None:
                return changes if changes or (self.required and not self.nullable) else self.value
            return {**self.value, **changes}
        if not self.is_modified(posted):
            return self.value
        text = self._get_posted_text(posted)
        if not text and self.nullable:
            return None
        if self.kind == "decimal" and not _DECIMAL.fullmatch(text := text.strip()):
            raise InvalidInput(f"{self.label}: enter a number, such as 1234.50.")
        if self.kind in ("text", "decimal"):
            return text
        if self.kind == "choice":
            return self.choices.get(text, text)
        if self.kind == "number":  # A browser accepts 007 and .5, but JSON does not.
            text = re.sub(r"^(-?)0*(?=[0-9])", r"\1", re.sub(r"^(-?)\.", r"\g<1>0.", text))
        try:
            return parse_json(text)
        except InvalidRow as error:
            raise InvalidInput(f"{self.label}: {'enter a number' if self.kind == 'number' else error}.") from None

    def get_changes(self, posted: Mapping[str, str]) -> dict[str, Any]:
        pairs = {key: (part.value, part.read_value(posted)) for key, part in self.parts.items()}
        return {key: new for key, (old, new) in pairs.items() if new != old or type(new) is not type(old)}

    def is_modified(self, posted: Mapping[str, str]) -> bool:
        has_modified_part = any(part.is_modified(posted) for part in self.parts.values())
        return has_modified_part or self._get_posted_text(posted) != self.text

    def _get_posted_text(self, posted: Mapping[str, str]) -> str:
        return posted.get(self.name, self.text).replace("\r\n", "\n")


def build_form(schema: Mapping[str, Any], label: str, value: Any = ABSENT) -> FormField:
    return _FormBuilder(schema).build_field("f", label, schema, value, required=bool(schema))


def build_arguments_form(schema: Mapping[str, Any], value: Any = ABSENT) -> FormField:
    """Build a group of fields. An argument that the schema does not list also gets a field."""
    listed = schema.get("properties", {})
    unlisted: dict[str, Any] = {key: {} for key in (() if value is ABSENT else value) if key not in listed}
    group_schema = {**schema, "properties": {**listed, **unlisted}}
    return _FormBuilder(schema).build_group("f", "", group_schema, value, required=True)


class _FormBuilder:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._definitions = root.get("$defs", {})

    def build_field(self, name: str, label: str, property_schema: Any, value: Any, *, required: bool) -> FormField:
        outer = self._resolve_reference(property_schema)
        options = [self._resolve_reference(option) for option in outer.get("anyOf", [outer])]
        types = {kind for option in options for kind in _to_list(option.get("type", "any"))}
        non_null = [option for option in options if option.get("type") != "null"]
        schema = {**non_null[0], **outer} if len(non_null) == 1 else outer
        fits_group = value is ABSENT or isinstance(value, dict | None)
        if types == {"null"} or (schema.get("properties") and fits_group and name.count(".") < MAX_LEVELS):
            form_field = self.build_group(name, label, schema, value, required=required)
        else:
            initial = schema.get("default") if value is ABSENT else value
            form_field = FormField(name, label, "json", value, required=required)
            _select_control(form_field, schema, types - {"null"}, initial)
        form_field.nullable, form_field.help = "null" in types, str(schema.get("description", ""))
        return form_field

    def build_group(self, name: str, label: str, schema: Mapping[str, Any], value: Any, *, required: bool) -> FormField:
        values, required_keys = value if isinstance(value, dict) else {}, schema.get("required", ())
        parts = {
            key: self.build_field(f"{name}.{index}", key, part, values.get(key, ABSENT), required=key in required_keys)
            for index, (key, part) in enumerate(schema.get("properties", {}).items())
        }
        return FormField(name, label, "group", value, required=required, parts=parts)

    def _resolve_reference(self, schema: Any) -> Mapping[str, Any]:
        if not isinstance(schema, dict):
            return {}
        target = self._definitions.get(str(schema.get("$ref")).removeprefix("#/$defs/"))
        return {**target, **schema} if isinstance(target, dict) else schema


def _select_control(form_field: FormField, schema: Mapping[str, Any], types: set[str], initial: Any) -> None:
    values = schema.get("enum") or ([True, False] if types == {"boolean"} else [])
    choices = {_format_choice(choice): choice for choice in values if choice is not None}
    if choices and not has_invisible_characters(values) and (initial is None or initial in values):
        form_field.kind, form_field.choices, form_field.text = (
            "choice",
            choices,
            "" if initial is None else _format_choice(initial),
        )
    elif types == {"number", "string"} and isinstance(initial, str) and _DECIMAL.fullmatch(initial):
        form_field.kind, form_field.text = "decimal", initial  # The schema of a Decimal would accept any text.
    elif types & {"string", "any"} and isinstance(initial, str | None) and not has_invisible_characters(initial):
        form_field.kind, form_field.text = "text", initial or ""
        form_field.is_long = "\n" in form_field.text or len(form_field.text) > 60
    elif types & {"integer", "number"} and type(initial) in (int, float, type(None)):
        form_field.kind, form_field.text = "number", "" if initial is None else json.dumps(initial)
    else:
        form_field.text = "" if initial is None else format_json(initial)


def _format_choice(value: Any) -> str:
    return ("no", "yes")[value] if isinstance(value, bool) else value if isinstance(value, str) else json.dumps(value)


def _to_list(kind: Any) -> list[str]:
    return kind if isinstance(kind, list) else [kind]

"""Converts a cell's text or a parsed JSON value to the JSON type that a schema declares."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from handrail.batch_files import strict_json
from handrail.batch_files.rows import InvalidRow, quote_text

ABSENT: Any = object()

_INTEGER = re.compile(r"([+-]?[0-9]{1,4000})(?:\.0{1,2}|\.0{4,})?")  # excludes 1.000, which may mean one thousand
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?")
_POINT_OR_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
_GROUPED = re.compile(r"[+-]?[0-9]{1,30}(?:[.,'\u2019_\s][0-9]{1,30}){1,10}")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_YEAR_FIRST_DATE = re.compile(r"([0-9]{4})([/.-])([0-9]{1,2})\2([0-9]{1,2})(?=$|[ T])")
_BOOLEANS = dict.fromkeys(("true", "yes", "t", "y", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "f", "n", "off", "0"), False)
_JSON_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    Decimal: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_TYPE_DESCRIPTIONS = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": 'a JSON array such as ["a", "b"]',
    "object": 'a JSON object such as {"a": 1}',
    "string": "text",
    "null": "null",
}


class ValueConverter:
    """Converts values for one schema node, or raises InvalidRow. Constraints are left to the validator."""

    def __init__(self, nodes: list[Any], root: Mapping[str, Any]) -> None:
        self._root = root
        self._branches = [branch for node in nodes for branch in _iter_branches(node, root, ())]
        self._children: dict[str | int | None, ValueConverter] = {}
        self._kinds = {kind for branch in self._branches for kind in _get_kinds(branch)} or set(_TYPE_DESCRIPTIONS)
        self._property_names = {key for branch in self._branches for key in branch.get("properties", ())}
        self._prefix_length = max((len(branch.get("prefixItems", ())) for branch in self._branches), default=0)
        strings = [branch for branch in self._branches if "string" in _get_kinds(branch)]
        others = self._kinds - {"string", "null"}
        self._enum_strings = {word for branch in strings for word in _get_choices(branch) if isinstance(word, str)}
        self._is_date = bool(strings) and all(branch.get("format") in ("date", "date-time") for branch in strings)
        # In a union, a string that is restricted to an enum must not capture the values of the other types.
        self._accepts_text = "string" in self._kinds and not (others and strings and all(map(_get_choices, strings)))
        # Pydantic writes Decimal as "number or string", and only the string keeps every digit.
        self._is_decimal = self._accepts_text and others == {"number"}
        self._is_verbatim = self._accepts_text and not self._is_decimal and not self._is_date

    def build_cell_reader(self, *, required: bool, reject_ambiguous_points: bool) -> Callable[[str], Any]:
        """Return a cell converter. With `reject_ambiguous_points`, 1.234 is an error, since it may mean 1,234."""
        is_nullable = "null" in self._kinds and len(self._kinds) < len(_TYPE_DESCRIPTIONS)
        empty = ABSENT if not required else None if is_nullable else ""
        if self._is_verbatim:
            return str if empty == "" else lambda cell: cell or empty
        is_integer = "integer" in self._kinds and not self._is_date and not self._enum_strings

        def read_cell(cell: str) -> Any:
            if is_integer and cell.isdigit() and cell.isascii() and len(cell) < 100:
                return int(cell)
            if cell and not cell.isspace():
                return self._parse_text(cell, reject_ambiguous_points)
            if empty == "":
                raise InvalidRow("the cell is empty, but a value is required")
            return empty

        return read_cell

    def build_value_reader(self, *, required: bool) -> Callable[[Any], Any]:
        from_cell = self.build_cell_reader(required=required, reject_ambiguous_points=False)

        def read_value(value: Any) -> Any:
            kind = _JSON_TYPES[type(value)]
            if kind == "string":
                return value if self._is_verbatim else from_cell(value)
            if kind in self._kinds or (kind == "integer" and "number" in self._kinds):
                return self._convert_json(value)
            if kind in ("integer", "number"):
                return from_cell(str(value))
            if value is None and not required:
                return ABSENT
            raise InvalidRow(f"expected {self._describe_expected()}, not a JSON {kind}")

        return read_value

    def _parse_text(self, cell: str, reject_ambiguous_points: bool) -> Any:
        kinds, text = self._kinds, cell.strip()
        if text[0] == "\u2212":  # the minus sign of web pages and some locales
            text = "-" + text[1:]
        if cell in self._enum_strings:
            return cell
        if self._is_date and _ISO_DATE.match(text):
            return text
        if self._is_date and (match := _YEAR_FIRST_DATE.match(text)):  # no locale writes the day second after a year
            return f"{match[1]}-{match[3]:0>2}-{match[4]:0>2}{text[match.end() :]}"
        if "integer" in kinds and (match := _INTEGER.fullmatch(text)):
            return int(match[1])
        if "number" in kinds and _NUMBER.fullmatch(text):
            if reject_ambiguous_points and _POINT_OR_THOUSANDS.fullmatch(text):
                raise InvalidRow(
                    f"{quote_text(text)} is ambiguous in a file with semicolons, where a point may separate thousands. "
                    f"Write {text.replace('.', '')} or {text}0"
                )
            if self._is_decimal:
                return text
            return int(text) if len(text) < 100 and text.lstrip("+-").isdigit() else _parse_float(text)
        if "boolean" in kinds and text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        if (text[0] == "[" and "array" in kinds) or (text[0] == "{" and "object" in kinds):
            value = strict_json.parse_json(text)
            strict_json.to_storable(value)  # only to check the depth and the characters
            return self._convert_json(value)
        if kinds & {"integer", "number"} and _GROUPED.fullmatch(text):
            example = "1234.5" if "number" in kinds else "1234"
            raise InvalidRow(
                f"{quote_text(text)} is not {self._describe_expected()} without a decimal comma or a thousands "
                f"separator. Write it like {example}"
            )
        if self._is_decimal and not any("pattern" in branch for branch in self._branches):
            return cell  # it may be a float-or-text union; the validator knows
        raise InvalidRow(f"{quote_text(cell)} is not {self._describe_expected()}")

    def _describe_expected(self) -> str:
        # Pydantic would read a spreadsheet's day number, such as 45000, as seconds since 1970.
        words = ["a date written like 2024-12-31"] if self._is_date else []
        kinds = self._kinds - ({"null"} if self._is_verbatim else {"null", "string"})
        words += [word for kind, word in _TYPE_DESCRIPTIONS.items() if kind in kinds]
        return " or ".join([*words, *map(quote_text, sorted(self._enum_strings)[:5])]) or "null"

    def _convert_json(self, value: Any) -> Any:
        if isinstance(value, Decimal):
            return str(value) if self._is_decimal else _parse_float(str(value))
        if isinstance(value, list):
            keys = (index if index < self._prefix_length else -1 for index in range(len(value)))
            return [self._get_child(key)._convert_json(item) for key, item in zip(keys, value, strict=True)]
        if isinstance(value, dict):
            names = self._property_names
            return {key: self._get_child(key if key in names else None)._convert_json(value[key]) for key in value}
        return value

    def _get_child(self, key: str | int | None) -> ValueConverter:
        """Create child converters lazily, since a schema may be recursive. -1 is any other item, None any other key."""
        if key not in self._children:
            nodes = []
            for branch in self._branches:
                if isinstance(key, int):
                    leading = branch.get("prefixItems", ())
                    nodes.append(leading[key] if 0 <= key < len(leading) else branch.get("items"))
                else:
                    nodes.append(branch.get("properties", {}).get(key, branch.get("additionalProperties")))
            self._children[key] = ValueConverter([node for node in nodes if node], self._root)
        return self._children[key]


def _parse_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise InvalidRow(f"{quote_text(text)} is too large a number")
    return number


def _iter_branches(node: Any, root: Mapping[str, Any], seen: tuple[str, ...]) -> Iterator[Mapping[str, Any]]:
    if not isinstance(node, Mapping):
        yield {}
    elif reference := node.get("$ref"):
        if reference not in seen:
            target: Any = root
            for part in reference.split("/")[1:]:
                key = part.replace("~1", "/").replace("~0", "~")
                target = target.get(key) if isinstance(target, Mapping) else None
            yield from _iter_branches(target, root, (*seen, reference))
    elif "type" not in node and (options := node.get("anyOf") or node.get("oneOf") or node.get("allOf", [])[:1]):
        for option in options:
            yield from _iter_branches(option, root, seen)
    else:
        yield node


def _get_choices(branch: Mapping[str, Any]) -> list[Any]:
    return [branch["const"]] if "const" in branch else list(branch.get("enum", ()))


def _get_kinds(branch: Mapping[str, Any]) -> list[str]:
    enum_types = [_JSON_TYPES.get(type(choice), "string") for choice in _get_choices(branch)]
    declared = branch.get("type") or enum_types or _TYPE_DESCRIPTIONS
    return [declared] if isinstance(declared, str) else list(declared)

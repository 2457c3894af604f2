"""Matches a file's columns to a workflow's arguments."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from handrail.batch_files.coercion import ValueConverter
from handrail.batch_files.rows import InvalidRow, quote_text
from handrail.core.errors import InvalidInput

_SPACING = re.compile(r"[\s_\-\u200b-\u200f\u2060\ufeff]+")
_POSITIONAL_NAME = re.compile(r"column[0-9]+\)?$")


def normalize_name(name: str) -> str:
    """Normalize a name, so that "Order ID", "order-id" and "orderId" are equal."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", name)).casefold() or name.strip()


class ColumnMatcher:
    def __init__(self, schema: Mapping[str, Any], mapping: Mapping[str, str]) -> None:
        properties = schema.get("properties", {})
        self.required = list(schema.get("required", ()))
        names = [*properties, *self.required]
        self.converters = {name: ValueConverter([properties.get(name)], schema) for name in names}
        self._mapping = mapping
        for name in mapping:
            if name not in self.converters:
                hint = f"The workflow takes {quote_names(self.converters)}."
                raise InvalidInput(f"--map names {quote_text(name)}, which is not an argument. {hint}")
        self._column_names = {name: mapping.get(name, name) for name in self.converters}
        self._keys = {name: normalize_name(column) for name, column in self._column_names.items()}
        candidates = self.required or list(self.converters)
        self.sole_argument = candidates[0] if len(candidates) == 1 else None

    def find_present(self, columns: Collection[str]) -> set[str]:
        """Return the arguments that match at least one of `columns`."""
        keys = set(map(normalize_name, columns))
        by_position = {name for name in self._mapping if _find_generated_name(list(columns), self._keys[name])}
        return by_position | {name for name, key in self._keys.items() if key in keys}

    def list_mapped_by_position(self, columns: Sequence[str]) -> list[int]:
        return [index for name in self._mapping for index in _find_generated_name(columns, self._keys[name])]

    def describe_missing(self, present: Collection[str], columns: Collection[str]) -> str | None:
        """Return why a file that supplies only the `present` arguments is unusable, or None if it is usable."""
        unknown = [column for name, column in self._mapping.items() if name not in present]
        missing = [name for name in self.required if name not in present]
        if unknown:
            return f"--map names {quote_names(unknown)}, but the columns are {quote_names(columns)}"
        if missing or (self.converters and not present):
            qualifier = "the required" if missing else "any of"
            return (
                f"there is no column for {qualifier} {quote_names(missing or self.converters)}; the columns are "
                f"{quote_names(columns)}. Name the column in the header, or pass --map ARGUMENT=COLUMN"
            )
        return None

    def match_columns(self, columns: Sequence[str], *, results: Collection[int] = ()) -> dict[str, int]:
        """Return each argument's column index. Raise InvalidRow if two columns match one argument."""
        indexes_by_name: dict[str, list[int]] = {}
        for index, column in enumerate(columns):
            indexes_by_name.setdefault(normalize_name(column), []).append(index)
        matched = {}
        for name, column_name in self._column_names.items():
            indexes = indexes_by_name.get(self._keys[name], [])
            if name in self._mapping:
                exact = [index for index in indexes if columns[index] == column_name]
                indexes = exact or indexes or _find_generated_name(columns, self._keys[name])
            else:
                # Of the arguments x and X, neither takes the other's column.
                indexes = [
                    index for index in indexes if columns[index] == column_name or columns[index] not in self.converters
                ]
                if name not in self.required:
                    # An export's "state" must not replace the default of an argument that shares its name.
                    indexes = [index for index in indexes if index not in results]
            if len(indexes) > 1:
                example = quote_text(f"{name}={_name_by_position(columns, indexes[-1])}")
                raise InvalidRow(
                    f"the columns {quote_names([columns[index] for index in indexes])} all match the argument "
                    f"{quote_text(name)}. Rename one, or select one as in --map {example}"
                )
            if indexes:
                matched[name] = indexes[0]
        return matched


def _name_by_position(columns: Sequence[str], index: int) -> str:
    return f"{columns[index]} (column {index + 1})" if columns[index].strip() else f"column {index + 1}"


def _find_generated_name(columns: Sequence[str], key: str) -> list[int]:
    """Return the index, if any, that a normalized name such as "date (column 3)" or "column 3" selects."""
    if not _POSITIONAL_NAME.search(key):
        return []
    return [index for index in range(len(columns)) if normalize_name(_name_by_position(columns, index)) == key]


def name_columns(columns: Sequence[str]) -> list[str]:
    """Return a unique key for every column, so that unnamed and repeated columns are not lost."""
    taken = set(columns)
    names: dict[str, None] = {}
    for number, name in enumerate(columns, 1):
        if not name.strip() or name in names:
            name = _name_by_position(columns, number - 1)
            while name in taken:
                name += "_"
            taken.add(name)
        names[name] = None
    return list(names)


def quote_names(names: Collection[str]) -> str:
    shown = ", ".join(map(quote_text, list(names)[:20])) or "none"
    return shown + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")

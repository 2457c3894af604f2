"""The result columns and formula escapes that the writer adds to an export, and that the reader removes."""

import re
from collections.abc import Collection, Sequence

from handrail.batch_files.columns import normalize_name

RESULT_COLUMNS = ("run_id", "state", "output", "error")
_PREFIX = "result_"
# Text that already looks escaped is escaped again, so that removing one apostrophe always restores the original.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_NEGATIVE = re.compile(r"-(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def get_result_columns(inputs: Collection[str]) -> list[str]:
    """Prefix the result columns that collide with `inputs`, so that an export can be read with the same arguments."""
    taken = set(map(normalize_name, inputs))
    names = []
    for name in RESULT_COLUMNS:
        while normalize_name(name) in taken:
            name = _PREFIX + name
        names.append(name)
    return names


def could_collide(column: str) -> bool:
    return normalize_name(column).replace("result", "") in ("runid", "state", "output", "error")


def is_export(header: Sequence[str]) -> bool:
    count = len(RESULT_COLUMNS)
    return list(header[-count:]) == get_result_columns(header[:-count])


def escape_formula(cell: str) -> str:
    return "'" + cell if _FORMULA.match(cell) and not _NEGATIVE.fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell

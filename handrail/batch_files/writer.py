"""Writes a batch's results as CSV or JSON Lines."""

import codecs
import csv
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, BinaryIO

from pydantic_core import to_jsonable_python

from handrail.batch_files.export_format import RESULT_COLUMNS, could_collide, escape_formula, get_result_columns
from handrail.batch_files.rows import MAX_COLUMNS, quote_text
from handrail.core.errors import InvalidInput

_SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_COLUMNS_CHANGED = "The results gained an input column while they were being written. Export them again."
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=to_jsonable_python)
# JSON allows these in a string, but some readers take them for the end of a line.
_LINE_ENDS = {"\x85": "\\u0085", "\u2028": "\\u2028", "\u2029": "\\u2029"}


@dataclass(slots=True)
class ExportRow:
    source: dict[str, Any]
    run_id: str
    state: str
    output: Any = None
    error: str | None = None


def get_export_format(name: str) -> str:
    """Return the export format for the extension of the file `name`."""
    if format := _SUFFIXES.get(PurePath(name).suffix.lower()):
        return format
    raise InvalidInput(f"Cannot tell a format from the name {quote_text(name)}. End it with .csv or .jsonl.")


def write_results(stream: BinaryIO, format: str, results: Callable[[], Iterable[ExportRow]]) -> int:
    """Return the row count. `results` is called twice, first to find the columns. `stream` is left open."""
    if format not in ("csv", "jsonl"):
        raise InvalidInput(f"Results cannot be written as {quote_text(format)}. Use csv or jsonl.")
    return _write_csv(stream, results) if format == "csv" else _write_lines(stream, results)


def _write_csv(stream: BinaryIO, results: Callable[[], Iterable[ExportRow]]) -> int:
    columns: dict[str, None] = {}
    for result in results():
        if not result.source.keys() <= columns.keys():
            columns.update(dict.fromkeys(result.source))
            if len(columns) + len(RESULT_COLUMNS) > MAX_COLUMNS:
                raise InvalidInput(f"The results have over {MAX_COLUMNS:,} columns. Export them as .jsonl.")
    # Without the byte-order mark, Excel reads the file in the local code page.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(stream, "backslashreplace"))
    writer.writerow(map(escape_formula, [*columns, *get_result_columns(columns)]))
    count = 0
    for result in results():
        if not result.source.keys() <= columns.keys():
            raise InvalidInput(_COLUMNS_CHANGED)
        writer.writerow(map(_format_cell, [*map(result.source.get, columns), *_get_result_values(result)]))
        count += 1
    return count


def _write_lines(stream: BinaryIO, results: Callable[[], Iterable[ExportRow]]) -> int:
    # Every line gets the same names, even if only one line's input collides.
    colliding: set[str] = set()
    last: Iterable[str] = ()
    for result in results():
        if result.source.keys() != last:
            last = set(result.source)
            colliding.update(filter(could_collide, last))
    names = get_result_columns(colliding)
    count = 0
    for result in results():
        if not result.source.keys().isdisjoint(names):
            raise InvalidInput(_COLUMNS_CHANGED)
        line = _encode_json(result.source | dict(zip(names, _get_result_values(result), strict=True)))
        for character, escape in _LINE_ENDS.items():
            line = line.replace(character, escape)
        stream.write(line.encode(errors="backslashreplace") + b"\n")
        count += 1
    return count


def _get_result_values(result: ExportRow) -> tuple[Any, ...]:
    return result.run_id, result.state, result.output, result.error


def _format_cell(value: Any) -> str:
    if not isinstance(value, str | int | float | list | dict | None):
        value = to_jsonable_python(value)
    return "" if value is None else escape_formula(value if isinstance(value, str) else _encode_json(value))


def _encode_json(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except ValueError:
        # JSON has no NaN or Infinity, so they are written as text.
        return _ENCODER.encode(json.loads(json.dumps(value, default=to_jsonable_python), parse_constant=str))

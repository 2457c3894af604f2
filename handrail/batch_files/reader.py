"""Reads a batch's input file as rows of workflow arguments."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, BinaryIO

from handrail.batch_files.columns import ColumnMatcher
from handrail.batch_files.csv_reader import read_table
from handrail.batch_files.json_reader import check_keys, convert_items, read_array_items, read_line_items
from handrail.batch_files.rows import InputRow, TextSource, quote_text
from handrail.core.errors import InvalidInput

__all__ = ["FORMATS", "InputRow", "read_rows"]
FORMATS = ("csv", "tsv", "jsonl", "json")
_SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json"}


def read_rows(
    stream: BinaryIO,
    *,
    name: str,
    schema: Mapping[str, Any],
    mapping: Mapping[str, str] | None = None,
    format: str | None = None,
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
) -> Iterator[InputRow]:
    """Stream the rows of a file. `schema` describes the workflow's arguments, and `mapping` maps arguments to columns.

    An invalid option or header raises InvalidInput from this call. An invalid row is yielded with its `problem`. An
    error that makes the rest ambiguous, such as an unclosed quote or undecodable bytes, raises InvalidInput when
    reached.
    """
    if format is not None and format.lower() not in FORMATS:
        raise InvalidInput(f"{quote_text(format)} is not a format. Use one of {', '.join(FORMATS)}.")
    delimiter = _parse_delimiter(delimiter)
    arguments = ColumnMatcher(schema, mapping or {})
    text = TextSource(stream, encoding)
    if not text.first_character:
        raise InvalidInput(f"The file {quote_text(name)} is empty.")
    format = format.lower() if format else _SUFFIXES.get(PurePath(name).suffix.lower())
    if format is None:
        format = "csv" if delimiter else {"[": "json", "{": "jsonl"}.get(text.first_character, "csv")
    if format in ("csv", "tsv"):
        return read_table(text, arguments, delimiter=delimiter, default_delimiter="," if format == "csv" else "\t")
    items = read_array_items(text) if format == "json" else read_line_items(text)
    return convert_items(check_keys(text, items, arguments), arguments)


def _parse_delimiter(delimiter: str | None) -> str | None:
    if delimiter in ("tab", "\\t"):
        return "\t"
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n\0'):
        raise InvalidInput(f'{quote_text(delimiter)} cannot be a delimiter. Give one character, such as ";", or "tab".')
    return delimiter

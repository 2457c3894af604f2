"""Reads CSV and TSV rows, after detecting the header and the delimiter in the first lines."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from handrail.batch_files import rows
from handrail.batch_files.coercion import ABSENT
from handrail.batch_files.columns import ColumnMatcher, name_columns
from handrail.batch_files.export_format import RESULT_COLUMNS, is_export, unescape_formula
from handrail.batch_files.rows import InputRow, InvalidRow, TextSource, make_failed_row, make_line_error, quote_text

HEADER_WITHIN_LINES = 100
_DECLARED_DELIMITER = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
_QUOTE_ADVICE = 'Close the quote, or write a quote inside a quoted cell twice ("")'
_DIGITS = re.compile(r"[0-9]+")
_FIGURES = re.compile(r"[\W0-9]*")
_TOTALS = {"total", "totals", "grand total", "sum"}

_Record = tuple[int, list[str], str | None]  # first line number, cells, error


@dataclass
class _HeaderRow:
    line: int
    delimiter: str
    is_padded: bool  # written as "a, b, c", so the space is part of the delimiter
    cells: list[str]


def _find_header(
    lines: list[str], arguments: ColumnMatcher, *, delimiter: str | None, default_delimiter: str
) -> _HeaderRow:
    """Return the first row that names the arguments, trying each candidate delimiter."""
    start = 0
    if declared := _DECLARED_DELIMITER.fullmatch(lines[0]):
        start, delimiter = 1, delimiter or declared[1]
    best: tuple[tuple[int, ...], _HeaderRow, list[_HeaderRow], str | None] | None = None
    for candidate in delimiter or dict.fromkeys(default_delimiter + ",;\t|"):
        above: list[_HeaderRow] = []
        for row in _read_nonblank_rows(lines, start, candidate):
            if len(row.cells) > rows.MAX_COLUMNS:
                if not above:
                    raise make_line_error(row.line, rows.TOO_WIDE)
                break
            columns = [unescape_formula(cell) for cell in row.cells]
            names = [column for column in columns if column.strip()]
            present = arguments.find_present(columns)
            missing = arguments.describe_missing(present, names)
            # If no row is a header, the closest match gives the best error message.
            rank = (0, len(present), -row.line) if missing else (1, -row.line, len(present))
            if best is None or (*rank, len(row.cells)) > best[0]:
                best = (*rank, len(row.cells)), row, list(above), missing
            if not missing:
                break
            above.append(row)
    if best is None:
        raise make_line_error(1, f"there is no header in the first {HEADER_WITHIN_LINES} lines")
    _, header, above, missing = best
    if missing:
        if lines[header.line - 1].count('"') % 2:
            missing = f"a quote may be unclosed, and {missing}"
        raise make_line_error(header.line, missing)
    _check_titles(above, header)
    return header


def _read_nonblank_rows(lines: list[str], start: int, delimiter: str) -> Iterator[_HeaderRow]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=delimiter != " ")
    line = start + 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                text = lines[line - 1].rstrip().rstrip(delimiter + " ")
                is_padded = delimiter != " " and 0 < text.count(delimiter) == text.count(delimiter + " ")
                yield _HeaderRow(line, delimiter, is_padded, cells)
            line = start + reader.line_num + 1
    except csv.Error:
        return  # if this is the right delimiter, _read_records() reports the error


def _check_titles(above: list[_HeaderRow], header: _HeaderRow) -> None:
    """Lines above the header are dropped, so they must not look like data."""
    width = _count_filled_cells(header)
    set_apart = bool(above) and header.line - above[-1].line > 1
    for row in above:
        if _count_filled_cells(row) >= width and not (set_apart and len(above) <= 3):
            raise make_line_error(
                header.line,
                f"this looks like the header, but line {row.line} above it looks like data. "
                "Remove the lines above the header",
            )


def _count_filled_cells(row: _HeaderRow) -> int:
    return sum(1 for cell in row.cells if cell.strip())


def read_table(
    text: TextSource, arguments: ColumnMatcher, *, delimiter: str | None, default_delimiter: str
) -> Iterator[InputRow]:
    # The limit is process-wide, so it is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), rows.MAX_ROW_CHARS))
    lines = text.read_lines()
    head = []
    for line in islice(lines, HEADER_WITHIN_LINES):
        head.append(line)
        if text.decoded_chars > rows.MAX_ROW_CHARS:
            break
    header = _find_header(head, arguments, delimiter=delimiter, default_delimiter=default_delimiter)
    records = _read_records(chain(head[header.line - 1 :], lines), header)
    _, cells, problem = next(records, (0, [], "there is no header"))
    try:
        if problem:
            raise InvalidRow(problem)
        table = _CsvTable(cells, arguments, header.delimiter)
    except InvalidRow as error:
        raise make_line_error(header.line, error) from None
    return table.convert_records(_flag_totals(records))


class _CsvTable:
    def __init__(self, cells: list[str], arguments: ColumnMatcher, delimiter: str) -> None:
        self._header = cells
        self._delimiter = delimiter
        named = [index for index, cell in enumerate(cells) if cell.strip()]
        self._width = max([*named, *arguments.list_mapped_by_position(cells)], default=-1) + 1
        columns = cells[: self._width]
        self._is_export = is_export(columns)
        results = range(self._width - len(RESULT_COLUMNS), self._width) if self._is_export else ()
        if self._is_export:
            columns = list(map(unescape_formula, columns))
        matched = arguments.match_columns(columns, results=results)
        if missing := arguments.describe_missing(matched, columns):
            raise InvalidRow(missing)
        self._names = name_columns(columns)
        self._unnamed = [name for name, column in zip(self._names, columns, strict=True) if not column.strip()]
        self._readers = []
        for name, index in matched.items():
            options = {"required": name in arguments.required, "reject_ambiguous_points": delimiter == ";"}
            self._readers.append((name, index, arguments.converters[name].build_cell_reader(**options)))

    def convert_records(self, records: Iterable[_Record]) -> Iterator[InputRow]:
        names, width, header, readers = self._names, self._width, self._header, self._readers
        for line, cells, problem in records:
            if self._is_export:
                cells = list(map(unescape_formula, cells))
            source = dict(zip(names, cells, strict=False))
            for name in self._unnamed:
                if source.get(name) == "":
                    del source[name]
            if len(cells) != width:
                problem = self._check_width(line, cells, source, problem)
            if cells[-1:] == header[-1:] and [cells[0].lstrip("\ufeff"), *cells[1:]] == header:
                problem = "the row repeats the header"
            if problem:
                yield make_failed_row(line, source, problem)
                continue
            arguments = {}
            try:
                for name, index, read_cell in readers:
                    value = read_cell(cells[index])
                    if value is not ABSENT:
                        arguments[name] = value
            except InvalidRow as error:
                yield make_failed_row(line, source, f"in the column {quote_text(names[index])}, {error}")
            else:
                yield InputRow(line, source, arguments)

    def _check_width(self, line: int, cells: list[str], source: dict[str, str], problem: str | None) -> str | None:
        if len(cells) > rows.MAX_COLUMNS:
            raise make_line_error(line, rows.TOO_WIDE)
        extra = [(index, cell) for index, cell in enumerate(cells[self._width :], self._width) if cell.strip()]
        for index, cell in extra:
            source.setdefault(f"column {index + 1}", cell)
        # Beyond the header's trailing empty cells, even an empty cell may mean that a stray delimiter shifted the row.
        if problem or (not extra and self._width < len(cells) <= len(self._header)):
            return problem
        count = f"the row has {len(cells)} cell{'s' * (len(cells) != 1)}, but the header names {self._width} columns"
        if len(cells) < self._width:
            return count
        return f"{count}. Put quotes around a cell that contains {quote_text(self._delimiter)}"


def _read_records(lines: Iterable[str], header: _HeaderRow) -> Iterator[_Record]:
    """Yield the non-blank records. A quote that makes the following rows ambiguous rejects the whole file."""
    number = header.line
    pending: list[str] = []  # the lines of the record being read

    def track_lines() -> Iterator[str]:
        size = 0
        for line in lines:
            if pending:
                size += len(pending[-1])
                if size + len(line) > rows.MAX_ROW_CHARS:
                    raise make_line_error(number, f"{rows.TOO_LONG}; a quote may be unclosed")
            else:
                size = 0
            pending.append(line)
            yield line

    reader = csv.reader(track_lines(), delimiter=header.delimiter, skipinitialspace=header.is_padded, strict=True)
    while True:
        try:
            for cells in reader:
                if len(pending) > 1 and _swallows_rows(pending, cells, header):
                    raise _make_unclosed_error(number, pending)
                if cells and (cells[0].strip() or "".join(cells).strip()):
                    error = None if len(pending) == 1 else _check_multiline_width(number, pending, cells, header)
                    yield number, cells, error
                number += len(pending)
                pending.clear()
            return
        except csv.Error:
            # In a non-strict parse, a second line becomes a second record unless a quote is still open.
            lenient = list(csv.reader([pending[0], "\n"], delimiter=header.delimiter)) if len(pending) == 1 else []
            if len(lenient) != 2:
                raise _make_unclosed_error(number, pending) from None
            yield number, lenient[0], f"text follows a cell's closing quote. {_QUOTE_ADVICE}"
            number += 1
            pending.clear()


def _check_multiline_width(number: int, pending: list[str], cells: list[str], header: _HeaderRow) -> str | None:
    if len(cells) <= len(header.cells) and not "".join(header.cells[len(cells) :]).strip():
        return None
    return (
        f"a quoted cell runs on to line {number + len(pending) - 1}, and the row then has {len(cells)} cells "
        f"for {len(header.cells)} columns. {_QUOTE_ADVICE}"
    )


def _flag_totals(records: Iterator[_Record]) -> Iterator[_Record]:
    """Fail the last row if it is "Total" followed by figures, so that it does not become a run."""
    for record in records:
        while record[1][0].strip(" :").lower() in _TOTALS:
            line, cells, problem = record
            following = next(records, None)
            if following is None:
                rest = "".join(cells[1:])
                if _DIGITS.search(rest) and _FIGURES.fullmatch(rest):
                    record = line, cells, problem or "the last row looks like a row of totals. Remove it"
                break
            yield record
            record = following
        yield record


def _make_unclosed_error(number: int, pending: list[str]) -> Exception:
    swallowed = f", and swallows the rows up to line {number + len(pending) - 1}" if len(pending) > 1 else ""
    return make_line_error(number, f"a quote is not closed{swallowed}. {_QUOTE_ADVICE}")


def _swallows_rows(pending: list[str], cells: list[str], header: _HeaderRow) -> bool:
    """Detect two stray quotes, which are valid CSV: each line between them is a full row with the same id format."""
    width = len(header.cells)
    if width < 2 or any(line.count(header.delimiter) != width - 1 for line in pending):
        return False
    ids = [line.partition(header.delimiter)[0] for line in pending]
    return cells[0] == ids[0] and bool(_DIGITS.search(ids[0])) and len({_DIGITS.sub("0", id) for id in ids}) == 1

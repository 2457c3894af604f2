"""Reads rows from JSON Lines or a JSON array. An object's keys are its columns."""

import contextlib
import io
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import ijson

from handrail.batch_files import rows, strict_json
from handrail.batch_files.coercion import ABSENT
from handrail.batch_files.columns import ColumnMatcher, quote_names
from handrail.batch_files.export_format import RESULT_COLUMNS, is_export
from handrail.batch_files.rows import InputRow, InvalidRow, TextSource, make_failed_row, make_line_error, quote_text
from handrail.core.text import to_single_line

_JsonItem = tuple[int, Any, str | None]  # first line number, value, error

KEYS_WITHIN_ITEMS = 1_000
_MAX_DIGITS = 640  # the smallest value that sys.set_int_max_str_digits() accepts
# Escaped backslashes and complete surrogate pairs are matched only to skip them.
_UNPARSABLE = re.compile(
    r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?P<half>\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
    rf"|(?P<digits>[0-9](?<![0-9][0-9])[0-9]{{{_MAX_DIGITS},}})"
)


def read_line_items(text: TextSource) -> Iterator[_JsonItem]:
    first = True
    for number, line in enumerate(text.read_lines(), 1):
        # Concatenated files keep their byte-order marks.
        if line := line.lstrip("\ufeff").rstrip():
            if first and (line in ("[", "{") or (line[0] == "[" and line[-1] in ",{")):
                raise make_line_error(
                    number, "JSON Lines needs a whole item on each line. If the file is one array, pass --format json"
                )
            first = False
            try:
                yield number, strict_json.parse_json(line), None
            except InvalidRow as error:
                yield number, None, str(error)


def read_array_items(text: TextSource) -> Iterator[_JsonItem]:
    """A syntax error rejects the whole file, because the start of the next item is unknown."""
    if text.first_character != "[":
        raise make_line_error(
            1, "a JSON file must be one array, starting with [. For an item on each line, pass --format jsonl"
        )
    stack: list[Any] = []
    key = ""
    start = start_offset = 0
    problem = None
    is_in_array = False
    for line, offset, events, piece_error in _parse_events(text):
        for event, value in events:
            if not is_in_array:
                is_in_array = True
                continue
            if event == "map_key":
                key = value
                if key in stack[-1]:
                    problem = strict_json.describe_repeated_key(key)
                continue
            if event in ("end_map", "end_array"):
                if not stack:
                    continue
                value = stack.pop()
            else:
                opens = event in ("start_map", "start_array")
                if opens:
                    value = {} if event == "start_map" else []
                if not stack:
                    start, start_offset = line, offset
                elif isinstance(stack[-1], list):
                    stack[-1].append(value)
                else:
                    stack[-1][key] = value
                if opens:
                    stack.append(value)
                    if len(stack) > rows.MAX_DEPTH:
                        raise make_line_error(line, rows.TOO_DEEP)
            if not stack:
                yield start, value, problem
                problem, start_offset = None, offset
        problem = piece_error or problem
        if offset - start_offset > rows.MAX_ROW_CHARS:
            raise make_line_error(start if stack else line, rows.TOO_LONG)


def _parse_events(text: TextSource) -> Iterator[tuple[int, int, list[tuple[str, Any]], str | None]]:
    """ijson reports no positions, so it is fed a line at a time."""
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events)
    line, offset, ended, piece = 1, 0, False, ""
    try:
        for piece, piece_error in _split_sanitized(text):
            line += ended
            offset += len(piece)
            ended = piece.endswith(("\n", "\r"))
            parser.send(piece.encode())
            yield line, offset, events, piece_error
            events.clear()
        parser.close()
    except ijson.JSONError as error:
        message = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        cause = to_single_line(message.partition("\n")[0].rpartition("error: ")[2], 100).rstrip(".")
        near = f" in {quote_text(piece.strip())}" if 0 < len(piece.strip()) <= 60 else ""
        raise make_line_error(line, f"not valid JSON{near} ({cause})") from None
    except UnicodeError:  # a few encodings, such as utf-7, can encode a lone surrogate
        raise make_line_error(line, strict_json.LONE_SURROGATE) from None
    except ArithmeticError:
        raise make_line_error(line, strict_json.HUGE_NUMBER) from None
    finally:
        with contextlib.suppress(Exception):  # closing early raises an error about the missing end
            parser.close()


def _split_sanitized(text: TextSource) -> Iterator[tuple[str, str | None]]:
    """Yield (text, error) pairs of at most one line. Text with an error ends in a placeholder for the invalid part.

    ijson's C parser silently turns a lone surrogate into "?", and an integer that Python will not convert corrupts it.
    """
    quotes = 0
    for block in text.read_blocks('\n\r,"'):
        for line in io.StringIO(block, newline=""):
            done = counted = 0
            if "\\u" in line or len(line) > _MAX_DIGITS:
                for match in _UNPARSABLE.finditer(line):
                    if match["half"]:
                        yield line[done : match.start()] + "\ufffd", strict_json.LONE_SURROGATE
                        done = match.end()
                    elif match["digits"]:
                        quotes += _count_quotes(line[counted : match.start()])
                        counted = match.start()
                        if quotes % 2 == 0:
                            yield line[done : match.start()] + "1", strict_json.HUGE_NUMBER
                            done = match.end()
            quotes += _count_quotes(line[counted:])
            if done < len(line):
                yield line[done:], None


def _count_quotes(text: str) -> int:
    """Count the quotes that open or close a string."""
    return text.count('"') - (text.replace("\\\\", "").count('\\"') if "\\" in text else 0)


def check_keys(text: TextSource, items: Iterator[_JsonItem], arguments: ColumnMatcher) -> Iterator[_JsonItem]:
    """Reject the file if none of its first items has a required key. Return all the items, including those read."""
    head = []
    columns: dict[str, None] = {}
    present: set[str] = set()
    first = 0
    for item in islice(items, KEYS_WITHIN_ITEMS):
        head.append(item)
        line, value, problem = item
        if isinstance(value, dict) and not problem:
            if len(value) > rows.MAX_COLUMNS:
                raise make_line_error(line, rows.TOO_WIDE)
            first = first or line
            columns.update(dict.fromkeys(value))
            present |= arguments.find_present(value)
        elif arguments.sole_argument and not problem:
            present.add(arguments.sole_argument)
        if not arguments.describe_missing(present, ()) or text.decoded_chars > rows.MAX_ROW_CHARS:
            break
    if first and (missing_error := arguments.describe_missing(present, columns)):
        raise make_line_error(first, missing_error)
    return chain(head, items)


def convert_items(items: Iterator[_JsonItem], arguments: ColumnMatcher) -> Iterator[InputRow]:
    converters, required = arguments.converters, arguments.required
    readers = {name: converters[name].build_value_reader(required=name in required) for name in converters}

    @lru_cache(maxsize=8)  # most files have one set of keys
    def match_keys(keys: tuple[str, ...]) -> dict[str, str]:
        results = range(len(keys) - len(RESULT_COLUMNS), len(keys)) if is_export(keys) else ()
        matched = arguments.match_columns(keys, results=results)
        if missing := [name for name in required if name not in matched]:
            raise InvalidRow(f"there is no key for the required {quote_names(missing)}")
        return {name: keys[index] for name, index in matched.items()}

    for line, value, problem in items:
        source: dict[str, Any] = {}
        try:
            if problem:
                raise InvalidRow(problem)
            if not isinstance(value, dict):
                source = {arguments.sole_argument or "value": strict_json.to_storable(value)}
                if not arguments.sole_argument:
                    raise InvalidRow(f"the item must be an object, because the workflow takes {quote_names(readers)}")
                value, keys = {arguments.sole_argument: value}, {arguments.sole_argument: arguments.sole_argument}
            elif len(value) > rows.MAX_COLUMNS:
                raise make_line_error(line, rows.TOO_WIDE)
            else:
                source = strict_json.to_storable(value)
                keys = match_keys(tuple(value))
            values = {}
            for name, key in keys.items():
                try:
                    converted = readers[name](value[key])
                except InvalidRow as error:
                    raise InvalidRow(f"under the key {quote_text(key)}, {error}") from None
                if converted is not ABSENT:
                    values[name] = converted
        except InvalidRow as error:
            yield make_failed_row(line, source, error)
        else:
            yield InputRow(line, source, values)

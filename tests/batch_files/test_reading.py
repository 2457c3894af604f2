import csv
import io
import json
import os
import tracemalloc
from datetime import date
from decimal import Decimal
from itertools import chain, repeat
from pathlib import Path
from typing import Any, Literal

import pytest
from pydantic import BaseModel, create_model

from handrail.batch_files.reader import InputRow, read_rows
from handrail.core.errors import InvalidInput


class PipeStream(io.RawIOBase):
    """Cannot seek, and gives one piece for each read."""

    def __init__(self, pieces):
        self.pieces = iter(pieces)

    def read(self, size=-1):
        return next(self.pieces, b"")


class Part(BaseModel):
    price: Decimal
    parts: list[Part] = []


def build_schema(**fields):
    return create_model("Arguments", **fields).model_json_schema()


ORDER = build_schema(order_id=str, count=int, note=(str, "none"))
CLEAN = [{"order_id": "007", "count": 1, "note": "Zoë"}, {"order_id": "008", "count": 2}]


def read_file(data, name="in.csv", schema=ORDER, **options):
    data = data.encode() if isinstance(data, str) else data
    rows = list(read_rows(io.BytesIO(data), name=name, schema=schema, **options))
    if len(data) < 1000:
        assert list(read_rows(PipeStream(bytes([byte]) for byte in data), name=name, schema=schema, **options)) == rows
    return rows


def read_cell(annotation, text, delimiter=","):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([["id", "x"], ["a", text]])
    return read_file(file.getvalue(), schema=build_schema(x=annotation))[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "order_id,count,note\n007,1,Zoë\n008,2,"),
        ("a.csv", "\ufefforder_id,count,note\r\n007,1,Zoë\r\n008,2,\r\n"),
        ("a.csv", "order_id,count,note\r007,1,Zoë\r008,2,\r"),
        ("a.csv", "Order ID;COUNT ;Note\n007;1;Zoë\n008;2;\n"),
        ("a.csv", "\ufeffsep=;\r\norderId;count;note\n007;1;Zoë\n008;2;\n"),
        ("a.csv", "\norder_id,count,note\n\n007,1,Zoë\n,,\n  \n008,2,\n,,\n"),
        ("a.csv", "order_id,count,note,,\n007,1,Zoë,,\n008,2,\n"),
        ("a.csv", ",order_id,count,note\n,007,1,Zoë\n,008,2,\n"),
        ("a.csv", "Orders, May;;\n;;\norder_id;count;note\n007;1;Zoë\n008;2;\n"),
        ("a.csv", 'order_id, count, note\n007, 1, "Zoë"\n008, 2, \n'),
        ("a.TSV", "order_id\tcount\tnote\n007\t1\tZoë\n008\t2\t\n"),
        ("-", "order_id\tcount\tnote\n007\t1\tZoë\n008\t2\t\n"),
        ("a.jsonl", '\ufeff{"order_id":"007","count":1,"note":"Zoë"}\r\n\r\n{"Order ID":"008","count":"2"}'),
        ("-", '{"order_id":"007","count":1.0,"note":"Zoë"}\n{"order_id":"008","count":2,"note":null}\n'),
        ("a.json", '\ufeff[{"order_id":"007","count":1,"note":"Zo\\u00eb"},\r\n{"order_id":"008","count":2}]'),
        ("-", json.dumps(CLEAN, indent=2)),
    ],
)
def test_common_file_variants_give_the_same_arguments(name, text):
    assert [row.arguments for row in read_file(text, name)] == CLEAN


def test_csv_spectrum():
    if not (directory := os.environ.get("HANDRAIL_TEST_DATA")):
        pytest.skip("Set HANDRAIL_TEST_DATA to the directory that has data/csv-spectrum.")
    files = sorted(Path(directory, "data/csv-spectrum").glob("*.csv"))
    assert files
    for file in files:
        expected = json.loads(file.with_suffix(".json").read_bytes())
        data = file.read_bytes()
        if file.stem.endswith("_crlf") and b"\r" not in data:
            data = data.replace(b"\n", b"\r\n")  # some copies of the suite have had their line ends normalised
        rows = read_file(data, schema=build_schema(**dict.fromkeys(expected[0], str)))
        assert [row.arguments for row in rows] == [row.source for row in rows] == expected, file.name


def test_the_source_keeps_every_column_and_the_line_is_where_the_row_starts():
    rows = read_file(',Ref,count,x,x\n0,007,01,"a\r\nb",c\n\n1, 8,2,,\n', mapping={"order_id": "ref"})
    source = {"column 1": "0", "Ref": "007", "count": "01", "x": "a\r\nb", "x (column 5)": "c"}
    assert rows[0] == InputRow(2, source, {"order_id": "007", "count": 1})
    assert (rows[1].line, rows[1].arguments["order_id"]) == (5, " 8")


def test_exact_name_wins_over_normalized_name():
    assert read_file("Name,name\na,b\n", schema=build_schema(name=str), mapping={"name": "Name"})[0].arguments == {
        "name": "a"
    }
    assert read_file("X,x\na,b\n", schema=build_schema(x=str, X=str))[0].arguments == {"X": "a", "x": "b"}


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (str, " 007 ", " 007 "),
        (str, "", ""),
        (Any, "007", "007"),
        (int | str, "007", "007"),
        (int | None, "", None),
        (int, " -12 ", -12),
        (int, "3.0", 3),
        (int, "12345678901234567890123", 12345678901234567890123),
        (float, "1.234", 1.234),
        (float, "\u22121e-3", -0.001),
        (Decimal, "0.12345678901234567890", "0.12345678901234567890"),
        (bool, "TRUE", True),
        (bool, "no", False),
        (date, "2024-02-01", "2024-02-01"),
        (Literal[1, 2], "2", 2),
        (Literal["auto"] | int, "auto", "auto"),
        (Literal["auto"] | int, "5", 5),
        (list[float], "[1.5, 2]", [1.5, 2]),
        (tuple[float, Decimal], "[1.10, 1.10]", [1.1, "1.10"]),
        (Part, '{"price": 1.10, "parts": [{"price": 2.20}]}', {"price": "1.10", "parts": [{"price": "2.20"}]}),
    ],
)
def test_a_cell_becomes_the_type_that_the_schema_asks_for(annotation, text, value):
    assert repr(read_cell(annotation, text).arguments) == repr({"x": value})


@pytest.mark.parametrize(
    ("annotation", "text", "cause"),
    [
        (int, "", "empty"),
        (int, "1.5", "whole number"),
        (int, "1.000", "thousands"),
        (int, "1_000", "thousands"),
        (int, "1.23E+11", "whole number"),
        (float, "1,5", "decimal comma"),
        (float, "1.234", "ambiguous"),
        (Decimal, "1.234", "ambiguous"),
        (Decimal, "1 234,50", "decimal comma"),
        (float, "nan", "not a number"),
        (float, "1e999", "too large"),
        (bool, "maybe", "true or false"),
        (date, "45000", "2024-12-31"),
        (list[str], "a, b", "JSON array"),
        (list[Any], "[" * 101 + "]" * 101, "nested"),
        (dict[str, int], '{"a": 1, "a": 2}', "twice"),
    ],
)
def test_a_cell_that_is_not_the_type_is_a_problem(annotation, text, cause):
    row = read_cell(annotation, text, ";")
    assert row.problem.startswith('Line 2: in the column "x"') and cause in row.problem
    assert (row.source["x"], row.arguments) == (text, {})


GOOD = '{"order_id":"1","count":1}'


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("a.csv", "1,1", "2 cells"),
        ("a.csv", "1,1,a,b", "Put quotes"),
        ("a.csv", "1,1,5,", "4 cells"),
        ("a.csv", '1,1,"a" b', "closing quote"),
        ("a.csv", "order_id,count,note", "repeats the header"),
        ("a.jsonl", '{"order_id":', "not valid JSON"),
        ("a.jsonl", "[" * 100_000, "nested"),
        ("a.jsonl", '{"order_id":"1","count":NaN}', "NaN"),
        *[
            (name, bad, cause)
            for name in ("a.jsonl", "a.json")
            for bad, cause in [
                ('{"count":1}', "order_id"),
                ('{"order_id":"1","count":true}', "whole number"),
                ('{"order_id":"1","count":1,"count":2}', "twice"),
                ('{"order_id":"\\ud83d","count":1}', "half of a character"),
                ('{"a":"\\"","count":' + "9" * 5000 + "}", "too large"),
                ("5", "must be an object"),
            ]
        ],
    ],
    ids=lambda value: value[:30],
)
def test_invalid_row_does_not_affect_its_neighbors(name, bad, cause):
    text = {
        "a.csv": f"order_id,count,note\n1,1,\n{bad}\n1,1,\n",
        "a.jsonl": f"\n{GOOD}\n{bad}\n{GOOD}\n",
        "a.json": f"[\n{GOOD},\n{bad},\n{GOOD}]",
    }[name]
    before, row, after = read_file(text, name)
    assert (before.problem, row.line, after.line, after.problem) == (None, 3, 4, None)
    assert row.problem.startswith("Line 3: ") and cause in row.problem


def test_only_a_last_row_is_taken_for_totals():
    rows = read_file("order_id,count\nTotal,1\nSum,1\nx,2\nTotal,4\n")
    assert [row.problem for row in rows[:3]] == [None] * 3 and "totals" in rows[3].problem


@pytest.mark.parametrize(("name", "text"), [("a.json", '["a", 12]'), ("a.jsonl", '"a"\n12\n')])
def test_an_item_that_is_not_an_object_is_the_one_argument(name, text):
    rows = read_file(text, name, build_schema(topic=str, depth=(int, 1)))
    assert [(row.source, row.arguments) for row in rows] == [({"topic": "a"},) * 2, ({"topic": 12}, {"topic": "12"})]


@pytest.mark.parametrize(("name", "form"), [("a.json", "[%s]"), ("a.jsonl", "%s")])
def test_json_loses_no_digits_or_characters(name, form):
    item = r'{"x": 0.12345678901234567890, "id": 123456789012345678901234567890, "s": "\ud83d\ude00\\ud83d", "f": 0.5}'
    (row,) = read_file(form % item, name, build_schema(x=Decimal))
    assert row.arguments == {"x": "0.12345678901234567890"}
    assert row.source == json.loads(item) | row.arguments


def test_a_long_run_of_digits_in_a_string_is_text():
    texts = ["\\", '"' + "9" * 5000]
    assert [row.arguments["x"] for row in read_file(json.dumps(texts), "a.json", build_schema(x=str))] == texts


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"Title\norder_id,cnt\n1,1\n", {}, 'Line 2: there is no column for the required "count"'),
        (b"order_id,Order ID,count\n", {}, "Line 1: the columns .* all match"),
        (b"order_id,count\n", {"mapping": {"nope": "count"}}, "not an argument"),
        (b"order_id,count\n", {"mapping": {"note": "nope"}}, '--map names "nope"'),
        (GOOD.encode(), {"format": "jsonl", "mapping": {"note": "nope"}}, '--map names "nope"'),
        (b'[{"count": 1}]', {"format": "json"}, 'required "order_id"'),
        (b"a,b\n1,2\n", {"schema": build_schema(x=(int, 1))}, "no column for any"),
        (b"tides\ntopic\nwaves\n", {"schema": build_schema(topic=str)}, "Line 2: .* line 1 above it looks like data"),
        (b'order_id,"count\n1,2\n', {}, "Line 1: a quote"),
        (b"PK\x03\x04\x14\x00", {}, r"\.xlsx"),
        (b" \r\n", {}, "empty"),
        (b'{"items": []}', {"format": "json"}, "one array"),
        (b'[\n"a"\n]', {"format": "jsonl"}, "--format json"),
        ("order_id,count".encode("utf-16"), {}, "Line 1: .*--encoding"),
        ("order_id,count".encode("utf-16-le"), {}, "Line 1: .*--encoding"),
        (b"a", {"encoding": "zlib"}, "not an encoding"),
        (b"a", {"format": "xml"}, "not a format"),
        (b"a", {"delimiter": ";;"}, "cannot be a delimiter"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_before_any_row(data, options, message):
    with pytest.raises(InvalidInput, match=message):
        read_rows(io.BytesIO(data), **{"name": "a.csv", "schema": ORDER, **options})


@pytest.mark.parametrize("last", ["3,3,c", '3,3,"c"', '3,3,12"'])
def test_an_unclosed_quote_cannot_swallow_rows(last):
    with pytest.raises(InvalidInput, match=r"Line 2: a quote is not closed.* line 4"):
        read_file(f'order_id,count,note\n1,1,"a\n2,2,b\n{last}\n')


@pytest.mark.parametrize("text", [f"[\n{GOOD},\n{GOOD}", f"[\n{GOOD},\n]", f"[\n{GOOD}]\n[]"])
def test_a_broken_array_names_the_line(text):
    with pytest.raises(InvalidInput, match="Line 3: not valid JSON"):
        read_file(text, "a.json")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_decode_error_names_the_line_and_the_option(end):
    data = f"order_id,count{end}{f'1,1{end}' * 100_000}é,1{end}".encode("cp1252")
    with pytest.raises(InvalidInput, match=r"Line 100002: .*--encoding"):
        read_file(data)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_the_given_encoding_and_delimiter_are_used(encoding):
    (row,) = read_file("order_id:count\r\né:1".encode(encoding), encoding=encoding, delimiter=":")
    assert row.arguments == {"order_id": "é", "count": 1}


@pytest.mark.parametrize(
    ("name", "start", "repeated_bytes", "limit"),
    [
        ("a.csv", b"order_id,count\n", b"a", "16 MB"),
        ("a.csv", b'order_id,count\n1,"', b"a" * 99 + b"\n", "16 MB"),
        ("a.csv", b"order_id,count" + b",a" * 20_000, b"\n", "columns"),
        ("a.csv", b"order_id,count\n" + b"a," * 20_000, b"\n", "columns"),
        ("a.jsonl", b'"', b"a", "16 MB"),
        ("a.json", b'["', b"a,", "16 MB"),
        ("a.json", b"[[", b'"' + b"a" * 99 + b'",', "16 MB"),
        ("a.json", b"[\n", b"[\n", "nested"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_an_endless_row_is_refused_at_the_limit(name, start, repeated_bytes, limit):
    pipe = PipeStream(chain([start], repeat(repeated_bytes * (2**18 // len(repeated_bytes)))))
    with pytest.raises(InvalidInput, match=limit):
        list(read_rows(pipe, name=name, schema=ORDER))


@pytest.mark.parametrize(
    ("name", "start", "row", "end"),
    [
        ("a.csv", "order_id,count\n", "%s,1\n", ""),
        ("a.jsonl", "\n", '{"order_id":"%s","count":1}\n', ""),
        ("a.json", "[", '{"order_id":"%s","count":1},', GOOD + "]"),
    ],
)
def test_memory_does_not_grow_with_the_file(name, start, row, end):
    pipe = PipeStream(chain([start.encode()], repeat((row % ("a" * 2000) * 20).encode(), 500), [end.encode()]))
    tracemalloc.start()
    try:
        assert sum(not row.problem for row in read_rows(pipe, name=name, schema=ORDER)) >= 10_000
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("date (column 3)", "c"),
        ("date (column 1)", "a"),
        ("Date (Column 3)", "c"),
        ("column 2", "b"),
        ("column 4", "d"),
    ],
)
def test_a_repeated_or_unnamed_column_is_mapped_by_its_position(column, expected):
    (row,) = read_file(
        f"date,,date,\na,b,c,{'d' * (expected == 'd')}\n", schema=build_schema(value=str), mapping={"value": column}
    )
    assert row.arguments == {"value": expected}


@pytest.mark.parametrize(
    ("column", "message"), [("date", r'--map "value=date \(column 3\)"'), ("date (column 2)", "--map names")]
)
def test_a_mapping_that_selects_no_single_column_is_refused(column, message):
    with pytest.raises(InvalidInput, match=message):
        read_file("date,reading,date\na,b,c\n", schema=build_schema(value=str), mapping={"value": column})


def test_reading_leaves_the_stream_open():
    stream = io.BytesIO(b"order_id,count\n1,1\n")
    assert len(list(read_rows(stream, name="a.csv", schema=ORDER))) == 1
    assert not stream.closed


@pytest.mark.parametrize("text", ["2024/03/05", "2024.3.5", "2024-3-5"])
def test_a_date_with_the_year_first_may_have_any_separator(text):
    assert read_cell(date, text).arguments == {"x": "2024-03-05"}

import csv
import io
import json
from decimal import Decimal

import pytest

from handrail.batch_files.reader import read_rows
from handrail.batch_files.writer import ExportRow, get_export_format, write_results
from handrail.core.errors import InvalidInput


def export_bytes(format, *results):
    file = io.BytesIO()
    assert write_results(file, format, lambda: iter(results)) == len(results)
    return file.getvalue()


def export_cells(*results):
    return list(csv.reader(io.StringIO(export_bytes("csv", *results).decode("utf-8-sig"), newline="")))


def test_csv_has_a_byte_order_mark_every_input_column_and_then_the_results():
    data = export_bytes(
        "csv", ExportRow({"a": "é"}, "1", "done", {"n": 1}, None), ExportRow({"b": True}, "2", "failed", None, "x")
    )
    assert data.decode() == '\ufeffa,b,run_id,state,output,error\r\né,,1,done,"{""n"": 1}",\r\n,true,2,failed,,x\r\n'


def test_no_results_give_a_header_or_nothing():
    assert export_cells() == [["run_id", "state", "output", "error"]]
    assert export_bytes("jsonl") == b""


@pytest.mark.parametrize("text", ["=1+1", "+44 20", "-1+1", "@SUM(A1)", "\tx", "\rx", " =1", "\uff1d1", "'=1"])
def test_a_formula_stays_text_everywhere(text):
    header, row = export_cells(ExportRow({text: text}, "1", "done", text, text))
    assert header[0] == row[0] == row[3] == row[4] == "'" + text


def test_negative_numbers_stay_numbers():
    _, row = export_cells(ExportRow({"a": "-1.50", "b": -2, "c": -1e-7}, "1", "done", Decimal("-3.10"), None))
    assert row == ["-1.50", "-2", "-1e-07", "1", "done", "-3.10", ""]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_an_export_gives_the_same_arguments_even_when_names_collide(format):
    source = {"State": "Ohio", "result_state": "x", "=phone": "+44 20"}
    schema = {"properties": {"state": {}, "=phone": {}, "output": {}}, "required": ["state"]}
    data = export_bytes(format, ExportRow(source, "1", "done", "out", "why"))
    (row,) = read_rows(io.BytesIO(data), name=f"a.{format}", schema=schema)
    assert row.arguments == {"state": "Ohio", "=phone": "+44 20"}
    assert row.source == {**source, "run_id": "1", "result_result_state": "done", "output": "out", "error": "why"}


def test_json_lines_is_valid_json_whatever_the_output():
    data = export_bytes("jsonl", ExportRow({"a": "x\u2028\ud83d"}, "1", "done", [float("nan"), Decimal("1.10")], None))
    (line,) = data.decode().splitlines()
    expected = {"a": "x\u2028\ud83d", "run_id": "1", "state": "done", "output": ["NaN", "1.10"], "error": None}
    assert json.loads(line) == expected


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_a_column_that_appears_between_the_passes_is_not_dropped_silently(format):
    passes = iter([[], [ExportRow({"state": "Ohio"}, "1", "done", None, None)]])
    with pytest.raises(InvalidInput, match="Export them again"):
        write_results(io.BytesIO(), format, lambda: next(passes))


def test_the_name_gives_the_format():
    assert [get_export_format(name) for name in ("a.CSV", "b/c.jsonl", "d.ndjson")] == ["csv", "jsonl", "jsonl"]
    with pytest.raises(InvalidInput, match=r"\.csv or \.jsonl"):
        get_export_format("a.xlsx")

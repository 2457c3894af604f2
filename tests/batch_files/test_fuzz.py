import contextlib
import io
import json
from datetime import date
from decimal import Decimal
from typing import Any

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import create_model

from handrail.batch_files.reader import read_rows
from handrail.batch_files.writer import ExportRow, write_results
from handrail.core.errors import InvalidInput

TYPES = [str, int, float, bool, Decimal, date, list[Decimal], dict[str, float] | None, Any]
SCHEMAS = [create_model("Arguments", a=annotation, b=(annotation, None)).model_json_schema() for annotation in TYPES]
# Random bytes alone rarely get past the header.
STARTS = [b"", b"a,b\n", b"a;b;\r\n", b"a\n", b"sep=", b"[", b'[{"a":', b'{"a":', b"a,run_id,state,output,error\n"]
TOKENS = [
    *(bytes([byte]) for byte in b",;\t\n\r\"'[]{}:\\ -.01ae\0"),
    *b'"a": "b": null true NaN 1e999 1e99999999999999999999 \\ud83d \\ude00 \xef\xbb\xbf Total }] }\n'.split(b" "),
    b"9" * 5000,
]
FILES = st.builds(
    lambda start, rest: start + b"".join(rest),
    st.sampled_from(STARTS),
    st.lists(st.sampled_from(TOKENS), max_size=25) | st.lists(st.sampled_from(TOKENS) | st.binary(max_size=8)),
)


@settings(max_examples=1500, deadline=None)
@given(
    st.binary() | FILES,
    st.sampled_from(["a.csv", "a.tsv", "a.jsonl", "a.json", "-"]),
    st.sampled_from(SCHEMAS),
    st.sampled_from(["utf-8-sig", "utf-8", "latin-1", "utf-16"]),
)
def test_any_bytes_give_rows_or_invalid_input(data, name, schema, encoding):
    with contextlib.suppress(InvalidInput):
        for row in read_rows(io.BytesIO(data), name=name, schema=schema, encoding=encoding):
            assert row.line >= 1 and bool(row.problem) != ("a" in row.arguments)
            json.dumps([row.source, row.arguments, row.problem], allow_nan=False, ensure_ascii=False).encode()


@settings(max_examples=300, deadline=None)
@given(st.lists(st.text() | st.text("'=-+@1 ,;\"\t\r\n"), min_size=1), st.sampled_from(["csv", "jsonl"]))
def test_any_text_survives_an_export(texts, format):
    file = io.BytesIO()
    write_results(file, format, lambda: [ExportRow({"a": text}, "r", "done", text, None) for text in texts])
    file.seek(0)
    assert [row.arguments for row in read_rows(file, name=f"a.{format}", schema=SCHEMAS[0])] == [
        {"a": text} for text in texts
    ]

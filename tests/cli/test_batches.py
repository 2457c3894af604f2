"""Batches, and the commands for long runs, through the real command."""

import csv
import json
import subprocess

import pytest

from tests.support.shell import Shell

APP = """
import pathlib
import handrail
from handrail import Handrail, ToolError

app = Handrail()

@app.tool(effect="write", approval=False)
def geocode_address(zip_code: str, count: int) -> str:
    if count == 13 and not pathlib.Path("fixed").exists():
        raise ToolError("unlucky")
    with open("calls", "a") as file:
        print(zip_code, file=file)
    return f"=SUM({zip_code})"

@app.workflow
async def enrich_row(zip_code: str, count: int = 1) -> str:
    return await geocode_address(zip_code, count)

@app.workflow
async def ask_count() -> int:
    await handrail.set_state({"stage": "asking"})
    return await handrail.ask("How many?", type=int)
"""
ROWS = (
    '\ufeffCustomers\r\n\r\nZip Code;Count;Note\r\n01234;1;"two\r\nlines"\r\n00007;13;\r\n99999;many;x\r\n55555;;y\r\n'
)


@pytest.fixture
def handrail(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(APP)
    (tmp_path / "rows.csv").write_text(ROWS, newline="")
    monkeypatch.setenv("HANDRAIL_APP", "shop:app")
    return Shell(tmp_path)


def test_trial_full_run_fix_retry_and_export(handrail, tmp_path):
    submit = "batch", "submit", "enrich_row", "rows.csv", "--id", "b"
    assert "All 4 rows: about $0.00" in handrail(*submit, "--limit", "1")
    full = handrail(*submit, "--wait", code=1)
    assert "4: 2 done, 2 failed" in full and "Line 6, run b-2: unlucky" in full and "Line 7" in full
    (tmp_path / "fixed").touch()
    retried = json.loads(handrail("batch", "retry", "b", "--wait", "--json", code=1))
    assert retried["counts"] == {"done": 3, "failed": 1}
    assert sorted((tmp_path / "calls").read_text().split()) == ["00007", "01234", "55555"]

    handrail("batch", "export", "b", "rows.csv", code=2)
    assert "exists" in handrail.errors
    handrail("batch", "export", "b", "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["state"] for row in rows] == ["done", "done", "failed", "done"]
    assert (rows[0]["Note"], rows[0]["output"]) == ("two\r\nlines", "'=SUM(01234)")
    assert "b " in handrail("batch", "list")
    assert handrail("prune", "--older-than", "0") == "Deleted 3 runs and 1 batches.\n"


def test_a_bad_file_starts_nothing(handrail, tmp_path):
    (tmp_path / "other.csv").write_text("postcode,count\n1,1\n")
    (tmp_path / "latin.csv").write_bytes(b"zip_code\n" + b"1\n" * 20_000 + "caf\xe9\n".encode("cp1252"))
    (tmp_path / "empty.csv").write_text("zip_code\n")
    for file, cause in [
        ("other.csv", "zip_code"),
        ("latin.csv", "--encoding"),
        ("empty.csv", "no rows"),
        ("x", "Cannot read"),
    ]:
        handrail("batch", "submit", "enrich_row", file, code=2)
        assert cause in handrail.errors
    assert handrail("batch", "list") == "No batches.\n"
    handrail("batch", "submit", "enrich_row", "other.csv", "--map", "zip_code=postcode", "--wait")


def test_standard_input_then_pause_resume_and_cancel(handrail, tmp_path):
    command = handrail.command(["batch", "submit", "enrich_row", "-", "--id", "b"])
    subprocess.run(
        command, cwd=tmp_path, input=b'{"zip_code": "1"}\n{"zip_code": "2"}\n', check=True, capture_output=True
    )
    assert "2 paused" in handrail("batch", "pause", "b")
    handrail("batch", "status", "b", "--wait", code=3)
    assert "2 pending" in handrail("batch", "resume", "b")
    assert "2 cancelled" in handrail("batch", "cancel", "b")


def test_a_question_business_state_and_a_fork(handrail):
    record = json.loads(handrail("run", "ask_count", "--id", "q", "--json", code=3))
    assert record["business_state"] == {"stage": "asking"}
    handrail("answer", record["approvals"][0]["id"], "4")
    assert handrail("watch", "q").endswith("4\n")
    handrail("fork", "q", "--step", "2", "--id", "again")
    assert handrail("watch", "again", typed="5\n").endswith("5\n")

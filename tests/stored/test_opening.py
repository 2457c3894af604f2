"""The database dump of each release opens in this version, and its open runs finish."""

import contextlib
import json
import sqlite3
from datetime import datetime
from pathlib import Path

import psycopg
import pytest

from handrail import State
from handrail.testing import Harness
from tests.stored.app import create_app

RESULTS = {
    "approval": "paid 5",
    "doubt": "found",
    "question": "this",
    "timer": None,
    "signal": 1,
    "paused": 1,
    "children": ["paid 5", None],
    "deferred": "film",
    "throttled": "busy",
    "fail": "fail",
    "done": "done",
    "held": "hang",
    "running": "hang",
    "pending": "done",
    "turn-1": "Hello.",
    "turn-2": "Paid.",
}


@pytest.mark.parametrize("dump", sorted(Path(__file__).parent.glob("*.sql")), ids=lambda path: path.stem)
def test_stored_runs_in_every_state_finish(dump, request, tmp_path):
    text = dump.read_text()
    if "sqlite" in dump.name:
        url = f"sqlite:///{tmp_path}/db"
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db:
            db.executescript(text)
    else:
        with psycopg.connect(url := request.getfixturevalue("postgres").new_database()) as db:
            db.execute(text)
    header, app = json.loads(text.partition("\n")[0].removeprefix("--")), create_app(url, is_storing=False)
    app.upgrade_schema()
    assert {summary.state for summary in app.summaries()} == set(State)
    assert [finding.problem for finding in app.check() if finding.problem] == []
    app.close()

    with Harness(app, database_url=url, now=datetime.fromisoformat(header["stored_at"])) as harness:
        for approval in app.approvals():
            if approval.kind == "in_doubt":
                approval.resolve("happened", by="dana", result="found")
            elif approval.kind == "question":
                approval.answer("this", by="dana")
            else:
                approval.approve(by="dana")
        app.get_run("paused").resume()
        app.get_run("fail").retry()
        for id in ("signal", "paused"):
            app.get_run(id).signal("go", 1)
        assert app.complete(header["token"], result="film")
        with app.worker(queues=["later"]):
            app.get_run("pending").wait(30)
        harness.advance("3d")
        assert {id: app.get_run(id).result(0) for id in RESULTS} == RESULTS
        assert [result.output for result in app.get_batch("batch").results()] == ["done", "paid 5", "done"]
        assert [turn.answer for turn in app.get_session("chat").history()] == ["Hello.", "Paid."]
    # Only the pending run and the batch's last item had not yet made their first call.
    assert app.calls.count("first") == 2
    assert len({call for call in app.calls if call.startswith("pay")}) == sum("pay" in call for call in app.calls) == 4

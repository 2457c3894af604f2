"""Agent runs with a setup of revision 1 replay as they were journaled, and finish."""

import contextlib
import sqlite3
from datetime import datetime
from pathlib import Path

from handrail.testing import Harness
from tests.agents.stored.app import create_app

RUN_IDS = (
    "duplicates",
    "summarized",
    "invalid_read",
    "images",
    "containers",
    "team",
    "plan",
    "escalate",
    "typed",
    "chat",
)


def assert_stored_runs_finish(database_url, stored_at):
    app = create_app(database_url)
    app.upgrade_schema()
    assert {finding.run_id: finding.problem for finding in app.check()} == dict.fromkeys(RUN_IDS)
    app.close()
    with Harness(app, database_url=database_url, now=stored_at) as harness:
        while requests := app.approvals():
            for request in requests:
                request.approve(by="dana")
            harness.drain()
        assert {run_id: app.get_run(run_id).result(0) for run_id in RUN_IDS} == dict.fromkeys(RUN_IDS, "Done.")
        # Duplicates that were journaled as separate steps stay separate. Those of a later reply run once.
        assert sorted(app.writes) == ["pay 1"] * 11 + ["pay 2"] * 2

        assert harness.start(app.workflows["chat"].options(session="s"), "ship S4").result(0) == "Done."
        prompt = str(app.models["chat"].conversations[-1].turns)
        assert [prompt.count(f"tracking T-S{index}") for index in range(5)] == [1] * 5

        fork = app.get_run("chat").fork(repeat_writes=True)
        harness.drain()
        prompt = str(app.models["chat"].conversations[-1].turns)
        assert (fork.state, "T-S0" in prompt, "T-S4" in prompt) == ("waiting_for_approval", True, False)


def test_runs_suspended_in_mid_conversation_finish(tmp_path):
    dump = (Path(__file__).parent / "stored" / "revision_1.sqlite.sql").read_text()
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db:
        db.executescript(dump)
    stored_at = datetime.fromisoformat(dump.partition("\n")[0].removeprefix("-- "))
    assert_stored_runs_finish(f"sqlite:///{tmp_path}/db", stored_at)

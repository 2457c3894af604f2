"""python -m tests.stored.make: store runs in every state under the current schema. Run it once for each release."""

import contextlib
import json
import re
import sqlite3
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from unittest import mock

from handrail import Client
from handrail.alembic.schema import REVISIONS
from handrail.engine.runtime.execution import Execution
from handrail.testing import Harness
from scripts.servers import Postgres
from tests.stored.app import create_app
from tests.support.deployment import ROOT
from tests.support.waiting import wait_until

KINDS = "approval", "doubt", "question", "timer", "signal", "children", "deferred", "throttled", "fail", "done"


def store_runs(url, dump):
    app = create_app(url, is_storing=True)
    job, chat = app.workflows["job"], app.workflows["agent"].options(session="chat", tenant="acme")
    with Harness(app, database_url=url) as harness:
        for kind in KINDS:
            harness.start(job.options(id=kind), kind)
        harness.start(job.options(id="paused"), "signal").pause()
        harness.start(job.options(id="cancelled"), "signal").cancel()
        harness.start(chat.options(id="turn-1"), "Hi")
        harness.start(chat.options(id="turn-2"), "Pay me")
        job.batch(["done", "approval", "done"], id="batch", concurrency=1)
        harness.drain()
        hanging = job.options(id="held").start("hang")
        wait_until(lambda: hanging.state == "awaiting_tool")
        with mock.patch.object(Execution, "tick"):  # tick() would store the awaiting_tool state
            job.options(id="running").start("hang")
            wait_until(lambda: app.calls.count("hang") == 2)
            Client(url, "").get_workflow("job").options(id="pending", queue="later").start("done")
            text = dump()
        # A worker that is not listed is dead, whatever the clock says when this is opened.
        text = re.sub(r"(?m)^INSERT INTO \S*handrail_workers.*\n", "", text)
        header = {"token": app.tokens[0], "stored_at": harness.now.isoformat()}
    for directory in (ROOT, sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")):
        text = text.replace(f"{directory}/", "")
    return f"-- {json.dumps(header)}\n{text}"


def main():
    with tempfile.TemporaryDirectory() as directory, Postgres() as postgres:
        url = postgres.new_database()

        def dump_sqlite():
            with contextlib.closing(sqlite3.connect(f"{directory}/db")) as db:
                return "\n".join(db.iterdump()) + "\n"

        def dump_postgres():
            dump = subprocess.check_output([postgres.programs / "pg_dump", "--inserts", "--no-owner", url], text=True)
            return re.sub(r"(?m)^(--.*|\\.*|SET .*)?\n", "", dump)

        for name, database_url, dump in (
            ("sqlite", f"sqlite:///{directory}/db", dump_sqlite),
            ("postgres", url, dump_postgres),
        ):
            Path(__file__).with_name(f"{REVISIONS[-1]}.{name}.sql").write_text(store_runs(database_url, dump))


if __name__ == "__main__":
    with mock.patch("socket.gethostname", lambda: "host"), mock.patch("getpass.getuser", lambda: "operator"):
        main()

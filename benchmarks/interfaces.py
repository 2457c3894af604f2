"""Time features through each interface at 1x and 10x size: python -m benchmarks.interfaces [sqlite|postgres]

It uses `handrail serve`, and on PostgreSQL a Celery worker. Times for the CLI include starting Python.
"""

import asyncio
import io
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from benchmarks.cluster import run_benchmarks, start_many, time_call, wait_until_suspended
from benchmarks.server import start_deployment
from handrail.batch_files.reader import read_rows

INTERFACES = "Python", "async", "CLI", "HTTP", "Console"


def _define_features(deployment, directory):
    """Map each feature to its usual size, and a function that prepares a size and returns one action per interface."""
    client, http, get_workflow = deployment.client, deployment.http, deployment.client.get_workflow
    token = re.search(r'name="csrf" value="(\w+)"', http.get("/login").text)[1]
    http.post("/login", data={"csrf": token, "key": deployment.key})
    token = re.search(r'name="csrf" value="(\w+)"', http.get("/start?workflow=echo_text").text)[1]

    def cli_action(*arguments):
        return lambda: subprocess.check_output(
            [sys.executable, "-m", "handrail", *arguments], env=deployment.environment
        )

    def get_action(path):
        return lambda: http.get(path).raise_for_status()

    def post_action(path, **body):
        def send_request():
            assert not http.post(path, **body).is_error

        return send_request

    def python_actions(subject, name, *args, **options):
        """Return actions that call the sync method `name` and its async counterpart."""
        async_method = getattr(subject, f"a{name}")
        return lambda: getattr(subject, name)(*args, **options), lambda: asyncio.run(async_method(*args, **options))

    def prepare_start(kilobytes):
        text = "x" * 1000 * kilobytes
        form = post_action("/start?workflow=echo_text", data={"csrf": token, "f.0": text})
        api = post_action("/v1/runs", json={"workflow": "echo_text", "input": text})
        return (
            *python_actions(get_workflow("echo_text"), "start", text),
            cli_action("submit", "echo_text", text),
            api,
            form,
        )

    def prepare_show(run):
        run.result()
        return (
            *python_actions(run, "steps"),
            cli_action("show", run.id),
            get_action(f"/v1/runs/{run.id}/steps"),
            get_action(f"/runs/{run.id}"),
        )

    def prepare_listing(count):
        for run in start_many(get_workflow("echo_text"), count, "listed")[-1:]:
            run.result()
        pages = get_action("/v1/runs?cursor=100"), get_action("/runs?cursor=100")
        return *python_actions(client, "summaries"), cli_action("runs"), *pages

    def prepare_inbox(count):
        get_workflow("await_approval").batch([{}] * (count - len(client.approvals()))).wait()
        return (
            *python_actions(client, "approvals", limit=50),
            cli_action("approvals"),
            get_action("/v1/approvals"),
            get_action("/"),
        )

    def prepare_approval(_):
        waiting = iter(client.approvals())
        return (
            lambda: next(waiting).approve(by="dana"),
            lambda: asyncio.run(next(waiting).aapprove(by="dana")),
            lambda: cli_action("approve", next(waiting).id)(),
            lambda: post_action(f"/v1/approvals/{next(waiting).id}/decision", json={"decision": "approve"})(),
            lambda: post_action(f"/requests/{next(waiting).id}", data={"csrf": token, "decision": "approve"})(),
        )

    def prepare_upload(count):
        data = "\n".join(["text,note", *(f"Row {n},unused" for n in range(count))]).encode()
        Path(directory, "rows.csv").write_bytes(data)
        workflow, bounds = get_workflow("wait_for_signal"), {"concurrency": 1}  # so that no worker competes

        def read_file():
            return read_rows(io.BytesIO(data), name="rows.csv", schema=workflow.contract.arguments.schema)

        return (
            lambda: workflow.batch(read_file(), **bounds),
            lambda: asyncio.run(workflow.abatch(read_file(), **bounds)),
            cli_action("batch", "submit", "wait_for_signal", f"{directory}/rows.csv", "--concurrency", "1"),
            post_action("/v1/batch-files?workflow=wait_for_signal&concurrency=1", content=data),
            post_action(
                "/upload",
                data={"csrf": token, "workflow": "wait_for_signal", **bounds},
                files={"file": ("r.csv", data)},
            ),
        )

    def prepare_export(count):
        batch = get_workflow("echo_text").batch(map(str, range(count)))
        batch.wait()
        files = (get_action(f"{prefix}/batches/{batch.id}/export") for prefix in ("/v1", ""))
        return lambda: batch.export(io.BytesIO()), None, cli_action("batch", "export", batch.id, "-"), *files

    def prepare_session(turns):
        chat = get_workflow("chat").options(session=(id := uuid.uuid4().hex))
        [chat.start("And?") for _ in range(turns)][-1].result()
        return *python_actions(client.get_session(id), "history"), cli_action("session", "show", id), None, None

    def prepare_tenants(count):
        for number in range(count):
            get_workflow("echo_text").options(tenant=f"t{number}").start("x")
        pages = get_action("/v1/runs?tenant=t7"), get_action("/runs?tenant=t7")
        return *python_actions(client, "summaries", tenant="t7"), cli_action("runs", "--tenant", "t7"), *pages

    def prepare_stats(_):
        return *python_actions(client, "stats"), cli_action("stats"), get_action("/v1/stats"), get_action("/stats")

    return {
        "start a run with {:,} KB of input": (10, prepare_start),
        "show a run of {:,} steps": (
            200,
            lambda count: prepare_show(get_workflow("fetch_repeatedly").start(count, 20)),
        ),
        "show a run with {:,} MB of results": (
            1,
            lambda count: prepare_show(get_workflow("fetch_repeatedly").start(count, 2**20)),
        ),
        "list runs, after {:,} more": (500, prepare_listing),
        "list runs of one of {:,} tenants": (100, prepare_tenants),
        "the inbox, with {:,} requests": (200, prepare_inbox),
        "approve one": (None, prepare_approval),
        "submit a file of {:,} rows": (5000, prepare_upload),
        "export {:,} rows": (1000, prepare_export),
        "read a session of {:,} turns": (20, prepare_session),
        "stats over all of those": (None, prepare_stats),
    }


def _measure_features(database):
    with start_deployment(database) as deployment, tempfile.TemporaryDirectory() as directory:
        yield f"| Milliseconds | {' | '.join(INTERFACES)} |"
        for name, (usual, prepare) in _define_features(deployment, directory).items():
            rounds = []
            for size in (usual, 10 * usual) if usual else (None,):
                actions = prepare(size)
                wait_until_suspended(deployment.client)
                rounds.append(
                    [action and statistics.median(map(time_call, itertools.repeat(action, 3))) for action in actions]
                )
            cells = (", ".join(f"{time * 1000:,.0f}" for time in times if time) for times in zip(*rounds, strict=True))
            yield f"| {name.format(usual)} | {' | '.join(cells)} |"


def measure_sqlite():
    return _measure_features("sqlite")


def measure_postgres():
    return _measure_features("postgres")


if __name__ == "__main__":
    run_benchmarks(sqlite=measure_sqlite, postgres=measure_postgres)

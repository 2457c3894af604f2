"""The docs' shell examples run as written, except for their port numbers."""

import importlib
import json
import os
import re
import shlex
import shutil
import sys

import pytest
import typer.main
from typer.testing import CliRunner

import handrail
from handrail import ToolError
from handrail.cli.main import cli
from handrail.store import workers
from scripts.servers import free_port
from tests.support.deployment import ROOT
from tests.support.pages import get_code_blocks, get_shell_lines
from tests.support.processes import Processes
from tests.support.provider import Provider, anthropic_reply
from tests.support.waiting import wait_until

LONG_RUNNING_PREFIXES = "handrail worker", "handrail serve", "handrail flower", "celery -A shop:celery"
PREFIXES_BY_OTHER_TEST = {
    "tests/cli/test_commands.py": ("handrail demo", "python3 scripts/demo.py"),
    "tests/operations/test_restore.py": ("pg_dump", "pg_restore", "sqlite3"),
    "tests/operations/test_jobs.py": ("cd examples/existing_app", "alembic", "celery -A shop.tasks", "uvicorn"),
    "tests/operations/test_clusters.py": ("python3 ops/local_cluster.py",),
    ".ci/run": ("python3 scripts/test.py", "python -m faults", "pip install"),
}
# These commands take half an hour, or need Docker, systemd or Kubernetes.
UNTESTED_PREFIXES = "python3 scripts/benchmark.py", "for name in", "docker", "sudo systemctl", "kubectl"
TESTED_ELSEWHERE_PREFIXES = tuple(prefix for prefixes in PREFIXES_BY_OTHER_TEST.values() for prefix in prefixes)
SHORT_COMMANDS = [
    line
    for line in get_shell_lines("handrail ")
    if not line.startswith(LONG_RUNNING_PREFIXES + TESTED_ELSEWHERE_PREFIXES)
]


@pytest.fixture
def shop_directory(sqlite_url, tmp_path):
    shutil.copy(ROOT / "tests/support/documented_shop.py", tmp_path / "shop.py")
    (tmp_path / "customers.csv").write_text("Contact,Email\nsam@example.com,sam@example.com\n")
    return tmp_path


@pytest.fixture
def shop_module(shop_directory, monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ, "HANDRAIL_APP": "shop:app"})  # some options set variables
    monkeypatch.chdir(shop_directory)
    monkeypatch.syspath_prepend(shop_directory)
    yield (module := importlib.import_module("shop"))
    module.app.close()
    del sys.modules["shop"]


def create_referenced_records(shop, line):
    """Create the runs, requests and other records that the command in `line` refers to."""

    def set_row_id(table, row_id):
        sql = f"UPDATE handrail_{table} SET id = '{row_id}'"
        shop.app._executor.database.write_now(lambda db: db.exec_driver_sql(sql))

    _, command, *arguments = shlex.split(line)
    if command == "answer":
        shop.ask_for_amount.start().wait()
    elif command in ("retry", "resolve"):
        shop.injected_errors.append(ToolError("No.") if command == "retry" else ConnectionError())
        shop.settle_ticket.options(id="settle-A100").start(5).wait()
    elif command != "submit":
        shop.settle_ticket.options(id="ticket-1" if "ticket-1" in arguments else "settle-A100").start(500).wait()
    set_row_id("requests", "611d4d")
    if command in ("feedback", "eval", "notices", "session"):
        shop.support.options(id="41c9", session="sam-1", tenant="acme").run("Hi")
        shop.app.close()
        set_row_id("deliveries", "3f9a1c")
    if command == "eval" and "run" in arguments:
        handrail.write_cases("cases.jsonl", handrail.record_cases(shop.app))
    if command == "memory":
        shop.notes.add("Likes tea", source="chat", tenant="acme")
        set_row_id("memories", "3f9a1c")
    if command == "batch" and "submit" not in arguments:
        shop.enrich_customer.batch(["sam@example.com"], id="march")
    if command == "keys" and "create" not in arguments:
        shop.app.keys.create("dana", ["approve"])


@pytest.mark.parametrize("line", SHORT_COMMANDS)
def test_documented_command_succeeds(shop_module, line):
    create_referenced_records(shop_module, line)
    with Provider(then=lambda _: anthropic_reply({"type": "text", "text": "Done."})) as provider:
        os.environ.update(ANTHROPIC_BASE_URL=provider.url, ANTHROPIC_API_KEY="test")
        result = CliRunner().invoke(cli, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == (3 if " watch " in line else 0), result.output


@pytest.mark.parametrize("line", [line for line in get_shell_lines(*LONG_RUNNING_PREFIXES) if "serve" not in line])
def test_long_running_command_starts_and_stops(shop_directory, redis_server, line):
    arguments = [argument for argument in shlex.split(line) if argument not in ("--port", "5555")]
    arguments += ["--port", str(free_port())] * ("flower" in arguments)
    settings = {"HANDRAIL_APP": "shop:app", "HANDRAIL_BROKER_URL": redis_server.url, "PYTHONPATH": str(ROOT)}
    client = handrail.Client(f"sqlite:///{shop_directory}/handrail.db", redis_server.url)
    with Processes(shop_directory, shop_directory / "log", **settings) as processes:
        process = processes.start(*arguments)
        if "flower" in arguments:
            wait_until(lambda: "Flower is at" in processes.log, timeout=60)
        else:
            wait_until(lambda: client._executor.database.read_now(workers.get_published_workflows), timeout=60)
            assert client.get_workflow("support").start("Hi").result(60) == "Done."
    client.close()
    assert process.returncode == 0, processes.log


def test_the_first_request_of_the_http_api_starts_a_run(shop_directory):
    serve, create_key, curl = get_code_blocks(ROOT / "docs/reference/http-api.md", "sh")[0].splitlines()
    port = str(free_port())
    with Processes(shop_directory, shop_directory / "log", PYTHONPATH=str(ROOT), NO_PROXY="localhost") as processes:
        processes.start(*shlex.split(serve, comments=True), "--port", port)
        processes.await_url(f"http://127.0.0.1:{port}/readyz")
        key = processes.run("sh", "-c", create_key).stdout.strip()
        assert json.loads(processes.run("sh", "-c", curl.replace("8000", port), KEY=key).stdout)["workflow"] == "settle"


def test_every_shell_example_is_covered_and_every_command_has_an_example():
    known_prefixes = (
        "handrail ",
        "export ",
        "curl ",
        *LONG_RUNNING_PREFIXES,
        *TESTED_ELSEWHERE_PREFIXES,
        *UNTESTED_PREFIXES,
    )
    assert [line for line in get_shell_lines() if not line.startswith(known_prefixes)] == []
    documented = {re.split(" +", line)[1] for line in get_shell_lines("handrail ")}
    assert documented == set(typer.main.get_command(cli).commands)

"""Guarantee 10: payloads stay in the database, and tenants apart. Also several writers on one database."""

import base64
import contextlib
import json
import re

import pytest
import redis

from handrail import NotFound, RunConflict
from tests.support.waiting import run_concurrently


@contextlib.contextmanager
def capture_broker_traffic(url):
    """Every command that Redis is sent meanwhile, with message bodies decoded."""
    commands = []
    if not url:
        yield commands
        return
    client = redis.Redis.from_url(url)
    with client.monitor() as monitor:
        yield commands
        client.echo("the end")
        while "the end" not in (command := monitor.next_command()["command"]):
            bodies = re.findall(r'"body": "([\w+/=]+)"', command)
            commands += [command, *(base64.b64decode(body).decode() for body in bodies)]


def test_the_broker_and_the_logs_see_no_payload(deployment, secret):
    with capture_broker_traffic(deployment.broker_url) as traffic:
        run = deployment.start_run("leak_payload", secret)
        run.wait(30)
        run.signal("extra", secret)
        run.approvals()[0].approve(by="dana", comment=secret)
        assert run.wait(30) == "failed"
        deployment.stop_all()
    assert secret in run.reason
    assert secret not in deployment.log + " ".join(traffic)
    if deployment.broker_url:
        assert any(run.id in line and "task-failed" in line for line in traffic)


def test_tenants_may_use_the_same_id_and_never_see_every_others_runs(deployment, secret):
    client = deployment.client
    acme, globex = (
        deployment.start_run("one_refund", name, options={"id": secret, "tenant": name}) for name in ("acme", "globex")
    )
    assert acme != globex
    assert acme.wait(30) == globex.wait(30) == "waiting_for_approval"
    assert deployment.start_run("one_refund", "acme", options={"id": secret, "tenant": "acme"}) == acme
    with pytest.raises(RunConflict):
        deployment.start_run("one_refund", "other", options={"id": secret, "tenant": "acme"})
    assert client.get_run(secret, tenant="globex") == globex
    assert globex not in client.runs(tenant="acme")
    assert [request.arguments["order"] for request in client.approvals(tenant="globex")] == ["globex"]
    with pytest.raises(NotFound):
        client.get_request(acme.approvals()[0].id, tenant="globex")


def test_workers_clients_and_the_command_line_write_at_once_and_lose_nothing(deployment, ledger):
    def submit_through_python():
        runs = [deployment.start_run("outer_workflow") for _ in range(15)]
        for run in runs:
            run.wait(60)
            run.approvals()[0].approve(by="dana")
        return runs

    def submit_through_cli():
        submitted = deployment.run_cli("submit", "outer_workflow")
        run = deployment.client.get_run(submitted.stdout.strip())
        run.wait(60)
        approved = deployment.run_cli("approve", run.approvals()[0].id, "--json")
        assert (submitted.stderr, approved.stderr, json.loads(approved.stdout)["status"]) == ("", "", "approved")
        return [run]

    for runs in run_concurrently(*[submit_through_python] * 4, *[submit_through_cli] * 3):
        assert isinstance(runs, list), runs
        for run in runs:
            assert run.result(60) == "3"
            assert [entry["what"] for entry in ledger.list_entries(run.id)] == ["message", "refund"]
    assert "locked" not in deployment.log

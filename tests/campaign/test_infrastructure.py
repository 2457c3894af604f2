"""PostgreSQL and Redis restart at the worst moment, a pooler is in the way, and input is far too large."""

import subprocess
import sys

import pytest

from faults import journal
from faults.campaign import Campaign
from faults.deployment import Deployment as CampaignDeployment
from handrail import Handrail
from handrail.core.event_loop import run_sync, submit_coroutine
from handrail.engine.commands.claim import ClaimRequest, claim_if_pending
from handrail.store import workers
from handrail.store.workers import WorkerRow
from scripts.servers import Postgres
from tests.support.deployment import ROOT, Deployment
from tests.support.waiting import wait_until


@pytest.mark.usefixtures("postgres")
def test_orphaned_runs_are_recovered_after_postgresql_crashes_during_their_recovery(monkeypatch):
    with Postgres() as server:
        app, crashes = Handrail(server.new_database()), []

        @app.workflow
        async def number_workflow(number: int) -> int:
            return number

        def crash_once(db, silent_since, last_statement=workers.delete_dead_workers):
            if not crashes:
                crashes.append(True)
                server.stop()
                server.start()
            last_statement(db, silent_since)

        runs = [number_workflow.start(number) for number in range(30)]
        request = ClaimRequest(WorkerRow("gone", [], ["number_workflow"]), 30, pks=[run._pk for run in runs])
        run_sync(app._executor.execute("gone", claim_if_pending, request))
        monkeypatch.setattr(workers, "delete_dead_workers", crash_once)
        with app.worker():
            assert [run.result(60) for run in runs] == list(range(30))
        assert crashes and all([event.kind for event in run.events()].count("rescue") == 1 for run in runs)
        app.close()


@pytest.mark.parametrize("keep_data", [True, False])
def test_every_item_of_a_batch_finishes_once_though_redis_restarts(postgres, redis_server, tmp_path, keep_data):
    with Deployment("tests.support.celery_app", tmp_path, postgres.new_database(), redis_server.url) as deployment:
        deployment.scale_to(1)
        batch = deployment.client.get_workflow("slow_payment").batch([{}] * 30, concurrency=10)

        def list_paying_runs():
            return [run.id for run in deployment.client.runs() if deployment.ledger.count_entries(run.id, "paying")]

        def release_payments():
            for id in list_paying_runs():
                deployment.ledger.open_gate(id)
            return batch.progress().done == 30

        wait_until(lambda: len(list_paying_runs()) == 10)
        redis_server.restart(keep_data=keep_data)
        wait_until(release_payments)
        assert [(item.output, deployment.ledger.count_entries(item.run_id, "paying")) for item in batch.results()] == [
            (2, 1)
        ] * 30


def test_everything_works_behind_pgbouncer_with_a_repeatable_read_default(short_path):
    with CampaignDeployment(short_path, "pgbouncer", workers=2) as deployment:
        assert journal.run_query(deployment.client, "SHOW transaction_isolation") == [("repeatable read",)]
        result = Campaign(deployment, 1, 300, ["cut_after_commit", "kill_worker"], 3).run_campaign()
    assert result.runs >= 300 and not any(result.violations.values())
    assert "failed with" not in (short_path / "log").read_text()


def test_input_past_every_limit_is_refused_under_a_memory_cap():
    ended = subprocess.run([sys.executable, "-m", "faults.oversize"], cwd=ROOT, capture_output=True, text=True)
    lines = ended.stdout.splitlines()
    assert lines and ended.returncode >= 0 and not ended.stderr
    assert [line for line in lines if ": refused in " not in line] == []


@pytest.mark.usefixtures("postgres")
def test_a_wait_that_begins_during_an_outage_survives_it(caplog):
    with Postgres() as server:
        app = Handrail(server.new_database())

        @app.workflow
        async def number_workflow() -> int:
            return 7

        run = number_workflow.start()
        server.stop()
        waiting = submit_coroutine(run.aresult(60))
        wait_until(lambda: "trying again" in caplog.text or waiting.done())
        server.start()
        assert waiting.result() == 7
        app.close()

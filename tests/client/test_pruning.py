import pytest
import sqlalchemy as sa

import handrail
from handrail import Handrail, NotFound, Pruned
from handrail.engine.commands import maintenance as maintenance_commands
from handrail.store.tables import metadata
from handrail.testing import Harness
from handrail.workers import maintenance
from tests.support.waiting import wait_until


@pytest.fixture
def payment_workflow(app):
    @app.tool(effect="write", approval=False)
    def send_payment(lose_response: bool) -> None:
        if lose_response:
            raise ConnectionError

    @app.workflow
    async def payment_workflow(scenario: str) -> None:
        if scenario.startswith("parent "):
            await payment_workflow.map([scenario.removeprefix("parent ")])
        await send_payment(scenario == "doubt")
        if scenario.endswith("!"):
            await handrail.receive("go")

    return payment_workflow


def count_remaining_rows(app):
    tables = [table for table in metadata.tables.values() if {"run_pk", "batch_pk", "template"} & set(table.c.keys())]
    count = sa.select(sa.func.count())
    return app._executor.database.read_now(lambda db: sum(db.scalar(count.select_from(table)) for table in tables))


def test_old_finished_runs_and_batches_are_deleted_with_all_rows(harness, payment_workflow, monkeypatch):
    monkeypatch.setattr(maintenance_commands, "PRUNE_ITEM_LIMIT", 2)
    app, old = harness.app, harness.start(payment_workflow, "parent done")
    payment_workflow.batch(["done"] * 5)
    harness.advance("20d")
    assert app.prune("30d") == Pruned(0, 0)
    harness.advance("20d")
    assert app.prune("30d", dry_run=True) == Pruned(6, 1) == app.prune("30d")
    assert count_remaining_rows(app) == 0
    with pytest.raises(NotFound, match="pruned"):
        old.details()


def test_open_runs_in_doubt_writes_and_their_families_are_kept(harness, payment_workflow):
    app = harness.app

    @app.workflow
    async def wait_after_child() -> None:
        await payment_workflow.map(["done"])
        await handrail.receive("go")

    open_parent, batch = harness.start(wait_after_child), payment_workflow.batch(["done", "open!"])
    in_doubt_run, in_doubt_parent = (
        harness.start(payment_workflow, "doubt"),
        harness.start(payment_workflow, "parent doubt"),
    )
    in_doubt_run.cancel(), in_doubt_parent.cancel()
    harness.advance("99d")
    assert app.prune(0) == Pruned(0, 0)
    assert [result.state for result in batch.results()] == ["done", "waiting"]
    assert open_parent.children()[0].state == "done"
    for request in app.approvals():
        request.resolve("happened", by="dana")
    assert app.prune("1d") == Pruned(2, 0)


@pytest.mark.parametrize(("retention", "left"), [(None, 1), ("7d", 0)])
def test_workers_prune_only_with_a_retention_period(tmp_path, monkeypatch, retention, left):
    monkeypatch.setattr(maintenance, "CLEANUP_INTERVAL_SECONDS", 0.01)
    iterations, original_maintenance = [], maintenance.MaintenanceService.delete_expired_rows

    async def count_maintenance(self):
        await original_maintenance(self)
        iterations.append(1)

    monkeypatch.setattr(maintenance.MaintenanceService, "delete_expired_rows", count_maintenance)
    app = Handrail(f"sqlite:///{tmp_path}/handrail.db", retention=retention)

    @app.workflow
    async def payment_workflow() -> None: ...

    with Harness(app) as harness:
        harness.start(payment_workflow)
        harness.advance("8d")
        iterations.clear()
        wait_until(lambda: len(iterations) >= 2)
        assert len(app.runs()) == left

"""Tests of handrail.testing through its public API."""

import contextlib
from datetime import UTC, datetime, timedelta

import pytest

import handrail
from handrail import Approval, Handrail, ToolContext
from handrail.testing import Harness
from tests.support.provider import Provider


@pytest.fixture
def shop():
    """An app whose configured database and broker do not exist."""
    app = Handrail("postgresql://nobody@127.0.0.1:1/none", "redis://127.0.0.1:1")
    app.calls = []

    @app.tool(effect="read")
    def plan_trial() -> int:
        app.calls.append("plan_trial")
        return 30

    @app.tool(effect="write", approval=Approval(expires="2d"), queue="bank")
    def send_payment(ctx: ToolContext) -> str:
        app.calls.append("send_payment")
        return str(ctx.deps)

    @app.workflow
    async def run_trial() -> str:
        for _ in range(await plan_trial()):
            await handrail.sleep("1d")
        return await send_payment()

    return app


def test_thirty_days_with_a_crash_and_an_approval(shop, handrail_harness):
    harness = handrail_harness(shop, deps="fake bank")
    run = harness.start(shop.workflows["run_trial"], crash_after="plan_trial")
    assert harness.crashes == ["after plan_trial"]
    assert "rescue" in [event.kind for event in run.events()]
    harness.advance("29d")
    assert run.state == "waiting"
    harness.advance("1d")
    [request] = run.approvals()
    request.approve(by="dana")
    harness.drain()
    assert (run.state, run.result(), shop.calls) == ("done", "fake bank", ["plan_trial", "send_payment"])


@pytest.mark.parametrize(("phase", "payments"), [("before", 0), ("during", 1)])
def test_a_crash_around_a_write_leaves_it_in_doubt(sqlite_app, phase, payments):
    paid = []

    @sqlite_app.tool(effect="write", approval=False)
    async def send_payment() -> None:
        paid.append(1)

    @sqlite_app.workflow
    async def payment_workflow() -> None:
        await send_payment()

    with Harness(sqlite_app) as harness:
        harness.crash(**{phase: "send_payment"})
        run = harness.start(payment_workflow)
        assert ([request.kind for request in run.approvals()], len(paid)) == (["in_doubt"], payments)


def test_a_crash_during_a_read_repeats_it(shop, handrail_harness):
    harness = handrail_harness(shop)
    harness.crash(during="plan_trial")
    harness.start(shop.workflows["run_trial"])
    assert shop.calls == ["plan_trial", "plan_trial"]


def test_the_clock_can_be_set_and_expires_requests(shop):
    with Harness(shop, now=datetime(2030, 1, 1, tzinfo=UTC)) as harness:
        run = harness.start(shop.workflows["run_trial"])
        harness.advance("33d")
        assert "Nobody approved it in time" in run.reason
        assert harness.now - datetime(2030, 2, 3, tzinfo=UTC) < timedelta(minutes=1)
        assert run.details().created_at.year == 2030


def test_the_app_gets_its_own_store_back_and_its_lifespan_runs_once(tmp_path):
    events = []

    @contextlib.contextmanager
    def lifespan():
        events.append("open")
        yield
        events.append("close")

    app = Handrail(f"sqlite:///{tmp_path}/real.db", lifespan=lifespan)

    @app.workflow
    async def read_clock() -> None:
        await handrail.now()

    with Harness(app) as harness:
        assert harness.start(read_clock, crash_after="handrail.now").state == "done"
    assert (app.runs(), events) == ([], ["open", "close"])


def test_no_webhook_is_sent_but_handlers_run(sqlite_app):
    ended = []
    with Provider() as receiver:
        sqlite_app.webhook(receiver.url, events=["run.ended"], secret="whsec_" + "c2VjcmV0" * 4)
        sqlite_app.on("run.ended")(lambda notice: ended.append(notice))

        @sqlite_app.workflow
        async def empty_workflow() -> None: ...

        with Harness(sqlite_app) as harness:
            harness.start(empty_workflow)
        assert (len(ended), receiver.requests) == (1, [])

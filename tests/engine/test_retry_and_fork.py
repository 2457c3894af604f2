"""Retrying and forking a run from a point in its journal."""

import asyncio

import pytest

import handrail
from handrail import ToolError
from handrail.engine.commands.commit import commit_with_lock
from handrail.testing.crashes import CrashInjectingExecutor


def define_flaky_tool(app):
    calls = []

    @app.tool(effect="read")
    async def flaky_read() -> None:
        calls.append(1)
        if len(calls) == 1:
            raise ToolError("Not yet.")

    return flaky_read


def test_a_fork_does_not_undo_a_write_a_second_time(app, harness):
    refunds = []

    @app.tool(effect="write", approval=False, undo=lambda result, ctx: refunds.append(ctx.idempotency_key))
    def charge_card() -> int:
        return 1

    @app.workflow
    async def order_workflow() -> None:
        async with handrail.saga():
            await charge_card()
            await handrail.receive("go")

    run = harness.start(order_workflow)
    fork = run.fork(step=run.steps()[-1].number)
    harness.drain()
    run.cancel()
    fork.cancel()
    harness.drain()
    assert len(set(refunds)) == 1


def test_an_approval_from_before_a_retry_does_not_outvote_a_rejection(app, harness, monkeypatch):
    paid, flaky_read = [], define_flaky_tool(app)

    @app.tool(effect="write")
    def send_payment() -> None:
        paid.append(1)

    async def await_and_read() -> None:
        await handrail.receive("go")
        await flaky_read()

    @app.workflow
    async def order_workflow() -> None:
        await asyncio.gather(send_payment(), await_and_read())

    run = harness.start(order_workflow)
    [first] = run.approvals()
    command = CrashInjectingExecutor.execute

    async def approve_just_before_the_end(executor, actor, function, /, *args, **kwargs):
        if function is commit_with_lock and args[0][0].transition and args[0][0].transition.state == "failed":
            await first.aapprove(by="dana")
        return await command(executor, actor, function, *args, **kwargs)

    monkeypatch.setattr(CrashInjectingExecutor, "execute", approve_just_before_the_end)
    run.signal("go")
    harness.drain()
    monkeypatch.undo()
    assert (run.state, paid, first.status) == ("failed", [], "approved")
    run.retry()
    harness.drain()
    run.approvals()[0].reject(by="dana", reason="No.")
    harness.drain()
    assert paid == []


def test_retry_resumes_children_that_a_sibling_failure_cancelled(app, harness):
    flaky_read = define_flaky_tool(app)

    @app.workflow
    async def child_workflow(n: int) -> int:
        await handrail.sleep("1h")
        return n

    async def await_and_read() -> None:
        await handrail.sleep("1m")
        await flaky_read()

    @app.workflow
    async def order_workflow() -> None:
        await asyncio.gather(child_workflow.map([1]), await_and_read())

    run = harness.start(order_workflow)
    harness.advance("2m")
    run.retry()
    harness.advance("2h")
    assert run.state == "done", run.reason


def test_patched_is_true_after_a_retry(app, harness):
    flaky_read = define_flaky_tool(app)

    @app.tool(effect="read")
    async def send_alert() -> None: ...

    @app.workflow
    async def order_workflow() -> bool:
        try:
            await flaky_read()
        except ToolError:
            await send_alert()
            raise
        return await handrail.patched("new")

    run = harness.start(order_workflow)
    run.retry()
    harness.drain()
    assert run.result() is True


def test_retry_keeps_the_deadline(app, harness):
    sent, flaky_read = [], define_flaky_tool(app)

    @app.tool(effect="write", approval=False)
    def send_email() -> None:
        sent.append(1)

    @app.workflow
    async def order_workflow() -> None:
        await flaky_read()
        await handrail.sleep("2d")
        await send_email()

    run = harness.start(order_workflow.options(deadline="1d"))
    run.retry()
    harness.advance("3d")
    assert (run.state, sent) == ("cancelled", [])


@pytest.mark.parametrize("step", ["timed_out", "saga"])
def test_fork_from_a_step_without_an_outcome_performs_the_rest_again(app, harness, step):
    reads = []

    @app.tool(effect="read")
    async def look_up() -> None:
        reads.append(1)

    @app.workflow
    async def order_workflow() -> None:
        if step == "saga":
            async with handrail.saga():
                await look_up()
        else:
            try:
                await asyncio.wait_for(handrail.receive("go"), 60)
            except TimeoutError:
                await look_up()

    run = harness.start(order_workflow)
    harness.advance("2m")
    run.fork(step=next(row.number for row in run.steps() if row.name in ("handrail.saga", "handrail.receive")))
    harness.advance("2m")
    assert len(reads) == 2


def test_fork_of_a_cancelled_saga_is_not_cancelled_again(app, harness):
    @app.workflow
    async def order_workflow() -> None:
        async with handrail.saga():
            await handrail.receive("go")

    run = harness.start(order_workflow)
    run.cancel()
    harness.drain()
    fork = run.fork(step=2)
    harness.drain()
    assert fork.state == "waiting", fork.reason


def test_retry_reopens_an_asyncio_timeout(app, harness):
    @app.workflow
    async def order_workflow() -> None:
        async with asyncio.timeout(60):
            await handrail.receive("go")

    run = harness.start(order_workflow)
    harness.advance("2m")
    run.retry()
    harness.drain()
    assert run.state == "waiting", run.reason

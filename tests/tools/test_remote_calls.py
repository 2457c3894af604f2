"""Calls on another queue, and calls whose result is sent in later."""

import asyncio
import threading

import pytest

import handrail
from handrail import InvalidInput, NotFound, RunFailed, ToolContext, ToolError, WrongState
from tests.support.flows import define_calling_workflow
from tests.support.waiting import wait_until


def define_deferred_tool(app, **options):
    tokens = []

    @app.tool(**{"effect": "write", "approval": False, **options})
    def render_video(ctx: ToolContext) -> int:
        tokens.append(ctx.callback_token)
        return ctx.defer(timeout="1d")

    return define_calling_workflow(app, render_video), tokens


@pytest.mark.parametrize("options", [{}, {"effect": "read"}, {"queue": "gpu"}], ids=str)
def test_a_deferred_call_is_suspended_until_it_is_completed_once(harness, options):
    app = harness.app
    workflow, tokens = define_deferred_tool(app, **options)
    run = harness.start(workflow)
    harness.advance("23h")
    assert run.state == "awaiting_tool"
    with pytest.raises(InvalidInput, match="does not fit render_video"):
        app.complete(tokens[0], result="seven")
    assert [app.complete(tokens[0], result=number) for number in (7, 8)] == [True, False]
    assert (run.result(), len(tokens), app.complete(tokens[0], result=9)) == (7, 1, False)


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_result_may_arrive_before_the_tool_returns(app, effect):
    @app.tool(effect=effect, approval=False)
    def render_video(ctx: ToolContext) -> int:
        assert app.complete(ctx.callback_token, result=7)
        return ctx.defer()

    assert define_calling_workflow(app, render_video).run() == 7


def test_completing_with_an_error_fails_the_call(harness):
    workflow, tokens = define_deferred_tool(harness.app)
    run = harness.start(workflow)
    harness.app.complete(tokens[0], error="out of paper")
    with pytest.raises(RunFailed, match="out of paper"):
        run.result()


def test_a_timed_out_deferred_read_fails_and_a_write_is_in_doubt_until_completed(harness):
    (read, _), (write, tokens) = (
        define_deferred_tool(harness.app, effect="read", name="look"),
        define_deferred_tool(harness.app),
    )
    failed, in_doubt = harness.start(read), harness.start(write)
    harness.advance("25h")
    assert "No result was sent in" in failed.reason
    assert [request.kind for request in in_doubt.approvals()] == ["in_doubt"]
    harness.app.complete(tokens[0], result=7)
    assert (in_doubt.result(), in_doubt.approvals(), len(tokens)) == (7, [], 1)


def test_cancel_does_not_hide_a_deferred_write(harness):
    workflow, tokens = define_deferred_tool(harness.app)
    run = harness.start(workflow)
    assert [step.name for step in run.cancel().started] == ["render_video"]
    assert [request.kind for request in run.approvals()] == ["in_doubt"]
    harness.app.complete(tokens[0], result=7)
    assert (run.approvals(), run.steps()[0].output) == ([], 7)


def test_an_invalid_token_or_one_of_another_run_is_not_found(harness):
    workflow, tokens = define_deferred_tool(harness.app)
    harness.start(workflow), harness.start(workflow)
    moved = tokens[1].partition("-")[0] + "-" + tokens[0].partition("-")[2]
    for token in ("", "x" * 10_000, moved, "9" * 18 + tokens[0][1:], None):
        with pytest.raises(NotFound):
            harness.app.complete(token, result=1)


def test_a_queued_call_is_approved_in_its_run_and_waits_for_its_queues_workers(app):
    seen = []

    @app.tool(effect="write", queue="gpu")
    def train_model(epochs: int, ctx: ToolContext) -> int:
        seen.append((ctx.run_id, ctx.tenant))
        return epochs

    workflow = define_calling_workflow(app, train_model, 3)
    with app.worker():
        run = handrail.Client(str(app._executor.database)).get_workflow(workflow.name).options(tenant="acme").start()
        run.wait()
        run.approvals()[0].approve(by="dana", arguments={"epochs": 2})
        [child] = wait_until(run.children)
        wait_until(lambda: run.state == "awaiting_tool")
        assert (seen, run.steps()[0].child) == ([], child.id)
        assert "--queues gpu" in run.reason
        with app.worker(queues=["gpu"]):
            assert (run.result(), seen) == (2, [(run.id, "acme")])


def test_a_queued_write_keeps_its_key_across_a_retry_and_is_approved_again(harness):
    keys = []

    @harness.app.tool(effect="write", queue="bank")
    def send_payment(ctx: ToolContext) -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ToolError("declined")

    run = harness.start(define_calling_workflow(harness.app, send_payment))
    run.approvals()[0].approve(by="dana")
    assert (run.wait(), run.reason) == ("failed", "declined")
    with pytest.raises(WrongState, match="Retry its parent"):
        run.children()[0].retry()
    run.retry()
    assert run.wait() == "waiting_for_approval"
    run.approvals()[0].approve(by="dana")
    assert (run.wait(), keys) == ("done", [keys[0]] * 2)


def test_a_queued_in_doubt_write_shows_in_the_parent_run(harness):
    @harness.app.tool(effect="write", approval=False, queue="bank")
    async def send_payment() -> int:
        return 1

    harness.crash(during="send_payment")
    run = harness.start(define_calling_workflow(harness.app, send_payment))
    assert run.wait() == "waiting_for_approval" and "needs a person" in run.reason
    run.approvals()[0].resolve("happened", by="dana", result=5)
    assert run.result() == 5


def test_a_timeout_withdraws_a_queued_write_that_has_not_started(harness):
    paid = []

    @harness.app.tool(effect="write", approval=False, queue="bank", rate="1/d")
    async def send_payment() -> None:
        paid.append(1)

    @harness.app.workflow
    async def pay_with_timeout() -> str:
        await send_payment()
        try:
            await asyncio.wait_for(send_payment(), 60)
        except TimeoutError:
            return "gave up"

    run = harness.start(pay_with_timeout)
    harness.advance("2d")
    assert (run.result(), paid, run.children()[1].state) == ("gave up", [1], "cancelled")


def test_a_queued_write_that_has_started_outlasts_a_timeout_and_is_listed_by_cancel(app):
    started, release = threading.Semaphore(0), threading.Event()

    @app.tool(effect="write", approval=False, queue="bank")
    def send_payment() -> str:
        started.release()
        release.wait(20)
        return "paid"

    @app.workflow
    async def pay_until_signal() -> str:
        payment = asyncio.ensure_future(send_payment())
        await handrail.receive("give up")
        payment.cancel()
        return await payment

    with app.worker(queues=["handrail", "bank"]):
        abandoning, cancelled = pay_until_signal.start(), pay_until_signal.start()
        assert started.acquire(timeout=20) and started.acquire(timeout=20)
        abandoning.signal("give up")
        wait_until(lambda: "settling" in (abandoning.children()[0].reason or ""))
        assert [step.name for step in cancelled.cancel().started] == ["send_payment"]
        release.set()
        assert abandoning.result() == "paid"
        [child] = cancelled.children()
        assert (child.wait(), child.steps()[0].output) == ("cancelled", "paid")


def test_only_the_tools_approvers_resolve_an_in_doubt_write_of_a_cancelled_run(harness):
    workflow, _ = define_deferred_tool(harness.app, approval=handrail.Approval(approvers=["user:dana"]))
    run = harness.start(workflow)
    run.approvals()[0].approve(by="dana")
    harness.drain()
    run.cancel()
    with pytest.raises(handrail.NotAllowed):
        run.approvals()[0].resolve("failed", by="eve")

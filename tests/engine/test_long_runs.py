"""Delays, deadlines, questions, business state, fork, and the limit on steps."""

import asyncio
import gc
from datetime import datetime, timedelta

import pytest
from pydantic import BaseModel, field_validator

import handrail
from handrail import Approval, Client, Handrail, InvalidInput, NotAllowed, Rejected, RunFailed, ToolContext
from handrail.engine.runtime import replay
from handrail.engine.runtime.execution import Execution
from handrail.testing import Harness


class Quote(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def require_even(cls, amount):
        assert amount % 2 == 0, "must be even"
        return amount


def test_a_delayed_run_waits_and_says_so(harness):
    @harness.app.workflow
    async def order_workflow() -> None: ...

    runs = [harness.start(order_workflow.options(delay=when)) for when in ("2h", harness.now + timedelta(hours=2))]
    harness.advance("119m")
    assert all(run.reason.startswith("Starts at") for run in runs)
    harness.advance("61s")
    assert [run.state for run in runs] == ["done", "done"]
    with pytest.raises(InvalidInput, match="time zone"):
        order_workflow.options(delay=datetime(2030, 1, 1)).start()


def test_a_deadline_cancels_a_run_and_closes_its_requests(harness):
    @harness.app.workflow
    async def order_workflow() -> str:
        return await handrail.ask("Well?")

    late, punctual = (harness.start(order_workflow.options(deadline="1d")) for _ in range(2))
    punctual.approvals()[0].answer("yes", by="dana")
    harness.advance("25h")
    assert (late.state, late.reason, late.approvals()) == ("cancelled", "Cancelled at its deadline", [])
    assert punctual.result() == "yes"


def test_no_write_starts_after_the_deadline_even_before_maintenance_has_noticed(harness):
    paid = []

    @harness.app.tool(effect="read")
    async def advance_clock() -> None:
        harness.app._executor.clock.advance(120)

    @harness.app.tool(effect="write", approval=False)
    async def send_payment() -> None:
        paid.append(1)

    @harness.app.workflow
    async def order_workflow() -> None:
        await advance_clock()
        await send_payment()

    assert (harness.start(order_workflow.options(deadline="1m")).state, paid) == ("cancelled", [])


def test_a_question_takes_a_typed_answer(harness):
    @harness.app.workflow
    async def order_workflow() -> int:
        quote = await handrail.ask("How much?", type=Quote, approval=Approval(approvers=["user:dana"]))
        return quote.amount

    run = harness.start(order_workflow)
    [request] = run.approvals()
    assert (request.kind, request.arguments) == ("question", {"question": "How much?"})
    for expected_error, attempt in [
        (InvalidInput, lambda: request.answer({"amount": "lots"}, by="dana")),
        (InvalidInput, lambda: request.approve(by="dana")),
        (NotAllowed, lambda: request.answer({"amount": 2}, by="sam")),
    ]:
        with pytest.raises(expected_error):
            attempt()
    request.answer({"amount": 3}, by="dana")
    harness.drain()
    [again] = run.approvals()
    assert "must be even" in again.reason
    again.answer({"amount": 4}, by="dana")
    assert run.result() == 4


def test_a_question_can_be_declined_or_expire(harness):
    @harness.app.workflow
    async def order_workflow() -> str:
        try:
            return await handrail.ask("Well?", approval=Approval(expires="1h"))
        except Rejected as error:
            return str(error)

    declined, ignored = harness.start(order_workflow), harness.start(order_workflow)
    declined.approvals()[0].reject(by="dana", reason="not mine")
    harness.advance("2h")
    assert (declined.result(), ignored.result()) == ("dana declined to answer: not mine", "Nobody answered in time.")


def test_clients_read_the_latest_business_state(harness, database_url):
    @harness.app.workflow
    async def order_workflow() -> None:
        for amount in (2, 4):
            await handrail.sleep("1h")
            await handrail.set_state(Quote(amount=amount))

    run = Client(database_url).get_run(harness.start(order_workflow).id)
    assert run.get_state() is None
    harness.advance("61m")
    assert run.get_state() == {"amount": 2}
    harness.advance("61m")
    assert (run.get_state(Quote), run.details().business_state) == (Quote(amount=4), {"amount": 4})


def test_a_fork_keeps_the_earlier_steps_and_repeats_a_write_only_on_request(harness):
    app, calls = harness.app, []

    @app.tool(effect="read")
    async def look_up(key: str) -> int:
        calls.append(key)
        return len(calls)

    @app.tool(effect="write")
    async def send_payment(ctx: ToolContext) -> None:
        calls.append(ctx.idempotency_key)

    @app.workflow
    async def order_workflow() -> list[int]:
        first = await look_up("first")
        await handrail.sleep("1d")
        await send_payment()
        return [first, await look_up("last")]

    run = harness.start(order_workflow)
    harness.advance("1d")
    run.approvals()[0].approve(by="dana")
    assert run.result() == [1, 3]
    assert run.fork(step=4).result() == [1, 4]
    for step in (3, 1, None):
        with pytest.raises(NotAllowed, match='repeat step 3, "send_payment"'):
            run.fork(step=step)
    with pytest.raises(InvalidInput, match="no step 9"):
        run.fork(step=9)
    again = run.fork(step=3, repeat_writes=True, id="again")
    assert (again.wait(), len(calls)) == ("waiting_for_approval", 4)
    again.approvals()[0].approve(by="dana")
    assert again.result() == [1, 6] and calls[4] != calls[1]
    with pytest.raises(InvalidInput, match="already exists"):
        run.fork(step=4, id="again")


def test_a_run_has_a_limit_on_steps(sqlite_app, monkeypatch):
    monkeypatch.setattr(replay, "MAX_STEPS", 20)

    @sqlite_app.workflow
    async def endless_workflow() -> None:
        while True:
            await handrail.now()

    with pytest.raises(RunFailed, match="at most 20 steps"):
        endless_workflow.run()


def test_pause_and_resume_keep_a_delay(app, harness):
    sent = []

    @app.tool(effect="write", approval=False)
    def send_email() -> None:
        sent.append(1)

    @app.workflow
    async def order_workflow() -> None:
        await send_email()

    run = harness.start(order_workflow.options(delay="30d"))
    run.pause()
    run.resume()
    harness.drain()
    assert (run.state, sent) == ("waiting", [])


def test_patched_is_true_in_a_new_run_that_is_released(tmp_path):
    app = Handrail(f"sqlite:///{tmp_path}/h.db", steps_per_claim=1)

    @app.workflow
    async def order_workflow() -> bool:
        await handrail.now()
        return (await asyncio.gather(handrail.patched("new"), handrail.sleep("1m")))[0]

    with Harness(app) as harness:
        run = harness.start(order_workflow)
        harness.advance("2m")
        assert run.result() is True


def test_an_answer_that_came_in_time_beats_the_timeout(app, harness):
    @app.workflow
    async def order_workflow() -> str:
        async with asyncio.timeout(3600):
            return await handrail.ask("Where?")

    run = harness.start(order_workflow)
    run.pause()  # This has the same effect as having no worker.
    run.approvals()[0].answer("Oslo", by="dana")
    harness.advance("2h")
    run.resume()
    harness.drain()
    assert run.state == "done", run.reason


def test_a_suspended_run_leaves_nothing_for_the_garbage_collector(harness):
    send_payment = harness.app.tool(name="send_payment", effect="write")(lambda: None)

    @harness.app.workflow
    async def order_workflow():
        await asyncio.gather(handrail.receive("go"), handrail.sleep("1d"), send_payment())

    def count_executions():
        return sum(type(instance) is Execution for instance in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = count_executions()
        for _ in range(20):
            harness.start(order_workflow)
        assert count_executions() <= before + 2  # A database thread keeps its latest job.
    finally:
        gc.enable()

"""Workflow.map() and child runs."""

import asyncio

import pytest

import handrail
from handrail import Principal, RunFailed, ToolError
from handrail.testing import ScriptedModel


@pytest.fixture
def parent_workflow(harness):
    """A parent whose children each pay, and then wait for a signal if they are asked to."""
    app, paid, declined = harness.app, [], set()

    @app.tool(effect="write", approval=False)
    async def send_payment(reference: str) -> None:
        if reference in declined:
            raise ToolError(f"{reference} was declined")
        paid.append(reference)

    @app.workflow
    async def child_workflow(name: str, waits: bool = False) -> str:
        await send_payment(f"{name}1")
        if waits:
            await handrail.receive("go")
        await send_payment(f"{name}2")
        return name.upper()

    @app.workflow
    async def map_children(items: list, concurrency: int = 100, lenient: bool = False) -> list[str]:
        return [
            str(result)
            for result in await child_workflow.map(items, concurrency=concurrency, return_exceptions=lenient)
        ]

    map_children.child_workflow, map_children.paid, map_children.declined = child_workflow, paid, declined
    return map_children


def build_waiting_items(*names):
    return [{"name": name, "waits": True} for name in names]


def test_results_come_in_order_and_children_inherit_the_principal(harness, parent_workflow):
    run = harness.start(
        parent_workflow.options(principal=Principal("sam", tenant="acme")), build_waiting_items(*"abc"), concurrency=2
    )
    assert (run.state, len(run.children())) == ("waiting", 2)
    for index in (1, 2, 0):
        run.children()[index].signal("go")
        harness.drain()
    assert run.result() == ["A", "B", "C"]
    details = run.children()[2].details()
    assert (details.tenant, details.principal, details.parent) == ("acme", "sam", run.id)
    assert harness.start(parent_workflow, []).result() == []


@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_a_crash_starts_no_child_twice(harness, parent_workflow, when):
    harness.crash(**{when: "child_workflow"})
    run = harness.start(parent_workflow, ["a", "a", "b"], concurrency=1)
    assert (run.result(), len(run.children()), len(harness.crashes)) == (["A", "A", "B"], 3, 1)
    assert parent_workflow.paid == ["a1", "a2", "a1", "a2", "b1", "b2"]


def test_a_retry_resumes_the_failed_children_where_they_stopped(harness, parent_workflow):
    parent_workflow.declined |= {"a2", "b2"}
    run = harness.start(parent_workflow, list("abc"), concurrency=2)
    with pytest.raises(RunFailed, match=r"Child run \w+ failed: .2 was declined"):
        run.result()
    parent_workflow.declined.clear()
    run.retry()
    assert (run.result(), sorted(parent_workflow.paid)) == (["A", "B", "C"], ["a1", "a2", "b1", "b2", "c1", "c2"])


def test_errors_can_be_results(harness, parent_workflow):
    parent_workflow.declined.add("b1")
    good, failed, invalid = harness.start(parent_workflow, ["a", "b", 3], lenient=True).result()
    assert good == "A" and "declined" in failed and "name: Input should be a valid string" in invalid


def test_pause_and_resume_pass_down_but_leave_a_childs_own_pause(harness, parent_workflow):
    run = harness.start(parent_workflow, build_waiting_items(*"ab"))
    first, second = run.children()
    second.pause()
    run.pause()
    first.signal("go")
    harness.drain()
    assert (first.state, sorted(parent_workflow.paid)) == ("paused", ["a1", "b1"])
    run.resume()
    harness.drain()
    assert (first.state, second.state) == ("done", "paused")


def test_cancel_passes_down_to_grandchildren_and_a_cancelled_child_fails_its_parent(harness, parent_workflow):
    @harness.app.workflow
    async def grandparent_workflow() -> None:
        await parent_workflow.map([{"items": build_waiting_items("a")}])

    run, other = harness.start(grandparent_workflow), harness.start(parent_workflow, build_waiting_items("b"))
    run.cancel()
    assert run.children()[0].children()[0].state == "cancelled"
    other.children()[0].cancel(by="dana")
    assert other.wait() == "failed" and "Cancelled by dana" in other.reason


def test_a_timeout_cancels_the_children(harness, parent_workflow):
    @harness.app.workflow
    async def timeout_workflow() -> None:
        await asyncio.wait_for(parent_workflow.child_workflow.map(build_waiting_items("a")), 60)

    run = harness.start(timeout_workflow)
    harness.advance("61s")
    assert (run.state, run.children()[0].state) == ("failed", "cancelled")


def test_a_script_drives_the_children_and_sees_their_requests_and_usage(app):
    @app.tool(effect="write")
    def send_email() -> None: ...

    agent = app.agent("agent", model=ScriptedModel(handrail.testing.call("send_email"), "sent"), tools=[send_email])

    @app.workflow
    async def parent_workflow() -> list[str]:
        return await agent.options(queue="elsewhere").map(["a", "b"])

    run = parent_workflow.start()
    while run.wait() == "waiting_for_approval":
        for request in run.approvals():
            request.approve(by="dana")
    assert (run.result(), run.usage.model_calls) == (["sent", "sent"], 4)


def test_a_wide_map_is_not_replayed_for_every_child(app):
    replays = []

    @app.workflow
    async def double_number(number: int) -> int:
        return number * 2

    @app.workflow
    async def parent_workflow() -> int:
        replays.append(1)
        return sum(await double_number.map(range(1500), concurrency=50))

    assert parent_workflow.run() == 1499 * 1500
    assert len(replays) < 20


def test_a_child_starts_no_write_after_the_deadline(app, harness, monkeypatch):
    sent = []

    @app.tool(effect="write", approval=False)
    def send_email() -> None:
        sent.append(1)

    @app.workflow
    async def child_workflow(n: int) -> None:
        await handrail.receive("go")
        await send_email()

    @app.workflow
    async def deadline_workflow() -> None:
        await child_workflow.map([1])

    run = harness.start(deadline_workflow.options(deadline="1h"))
    # Maintenance has not noticed the deadline yet.
    monkeypatch.setattr("handrail.engine.commands.maintenance.cancel_expired_runs", lambda _: 0)
    harness._executor.clock.advance(7200)
    run.children()[0].signal("go")
    harness.drain()
    assert sent == []

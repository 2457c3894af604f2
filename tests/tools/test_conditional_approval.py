"""`when=` cannot be evaded by repeating a call, or by splitting one that was rejected."""

import asyncio
import contextlib
from decimal import Decimal
from types import SimpleNamespace

import pytest

import handrail
from handrail import Approval, Rejected, ToolError
from handrail.testing import ScriptedModel, call


def define_shop(app, **options):
    payments, declined = [], []
    approval = Approval(when=lambda amount: amount > 50, expires="2d")

    @app.tool(effect="write", approval=approval, **options)
    def issue_refund(amount: Decimal, method: str = "card") -> None:
        if declined:
            raise ToolError(declined.pop())
        payments.append(amount)

    @app.workflow
    async def refund_all(amounts: list[int | str]) -> None:
        for amount in amounts:
            with contextlib.suppress(Rejected, ToolError):
                await issue_refund(amount)

    return SimpleNamespace(issue_refund=issue_refund, refund_all=refund_all, payments=payments, declined=declined)


def reject_request(harness, run):
    [request] = run.approvals()
    request.reject(by="dana")
    harness.drain()


def get_reason(run):
    [request] = run.approvals()
    return request.reason.removeprefix("issue_refund needs approval, as ")


@pytest.mark.parametrize("queue", [None, "bank"])
def test_an_identical_call_needs_approval_however_it_is_spelled(harness, queue):
    shop = define_shop(harness.app, queue=queue)
    run = harness.start(shop.refund_all, [40, 30, "40.00"], crash_after="issue_refund")
    assert (shop.payments, get_reason(run)) == ([40, 30], "it repeats step 1, which has the same arguments")
    run.approvals()[0].approve(by="dana")
    assert (run.wait(), shop.payments) == ("done", [40, 30, 40])
    assert harness.start(shop.refund_all, [40]).state == "done"


def test_only_the_first_of_concurrent_identical_calls_runs_without_approval(harness):
    shop = define_shop(harness.app)

    @harness.app.workflow
    async def refund_together() -> None:
        await asyncio.gather(
            shop.issue_refund(40),
            shop.issue_refund(40, "card"),
            shop.issue_refund("40.0"),
            shop.issue_refund(40, "cash"),
        )

    run = harness.start(refund_together)
    assert (shop.payments, [request.step for request in run.approvals()]) == ([40, 40], [2, 3])


def test_a_call_that_repeats_edited_arguments_needs_approval(harness):
    shop = define_shop(harness.app)
    run = harness.start(shop.refund_all, [140, 40])
    run.approvals()[0].approve(by="dana", arguments={"amount": 40})
    harness.drain()
    assert shop.payments == [40] and "repeats step 1" in get_reason(run)


def test_a_call_that_had_no_effect_may_be_repeated(harness):
    shop = define_shop(harness.app)
    shop.declined.append("declined")
    assert (harness.start(shop.refund_all, [40, 40]).state, shop.payments) == ("done", [40])


@pytest.mark.parametrize("expires", [False, True])
def test_every_call_after_a_rejection_needs_approval_in_that_run_only(harness, expires):
    shop = define_shop(harness.app, queue="bank")
    run = harness.start(shop.refund_all, [140, 50, 40])
    harness.advance("49h") if expires else reject_request(harness, run)
    assert (shop.payments, get_reason(run)) == ([], "an earlier call of it was rejected")
    run.approvals()[0].approve(by="dana")
    harness.drain()
    assert (shop.payments, get_reason(run)) == ([50], "an earlier call of it was rejected")
    assert harness.start(shop.refund_all, [10]).state == "done"


def test_a_rejection_does_not_affect_other_tools(harness):
    shop, other_tool = define_shop(harness.app), harness.app.tool(name="other", effect="write")(lambda: None)

    @harness.app.workflow
    async def settle_order() -> None:
        with contextlib.suppress(Rejected):
            await other_tool()
        await shop.issue_refund(10)

    reject_request(harness, harness.start(settle_order))
    assert shop.payments == [10]


@pytest.mark.parametrize(("first", "second"), [("parent", "child"), ("child", "parent"), ("child", "child")])
@pytest.mark.parametrize("is_forked", [False, True])
def test_a_rejection_applies_to_the_run_tree_and_its_forks(harness, first, second, is_forked):
    shop = define_shop(harness.app)

    async def refund_in(caller, amount):
        with contextlib.suppress(Rejected):
            await (shop.issue_refund(amount) if caller == "parent" else shop.refund_all([amount]))

    @harness.app.workflow
    async def settle_order() -> None:
        await refund_in(first, 140)
        await handrail.receive("continue")
        await refund_in(second, 40)

    run = harness.start(settle_order)
    reject_request(harness, run)
    run = run.fork(2) if is_forked else run
    run.signal("continue")
    harness.drain()
    assert (shop.payments, get_reason(run)) == ([], "an earlier call of it was rejected")


def test_a_fork_from_before_a_rejection_does_not_inherit_it(harness):
    shop = define_shop(harness.app)

    @harness.app.workflow
    async def settle_order() -> None:
        await handrail.sleep(0)
        await shop.issue_refund(await handrail.receive("amount", type=int))

    run = harness.start(settle_order)
    run.signal("amount", 140)
    harness.drain()
    reject_request(harness, run)
    fork = run.fork(2)
    fork.signal("amount", 40)
    assert (fork.wait(), shop.payments) == ("done", [40])


def test_a_rejection_still_applies_after_a_retry(harness):
    shop, amounts = define_shop(harness.app), [140]

    @harness.app.workflow
    async def settle_order() -> None:
        await shop.issue_refund(amounts[0])

    run = harness.start(settle_order)
    reject_request(harness, run)
    amounts[0] = 40  # This simulates a deploy.
    run.retry()
    harness.drain()
    assert (shop.payments, get_reason(run)) == ([], "an earlier call of it was rejected")


def test_an_agent_cannot_pass_a_rejected_call_to_a_sub_agent(harness):
    app, shop = harness.app, define_shop(harness.app)
    clerk = app.agent("clerk", model=ScriptedModel(call("issue_refund", amount=40), "Done."), tools=[shop.issue_refund])
    model = ScriptedModel(call("issue_refund", amount=140), call("clerk", prompt="Refund 40."), "Done.")
    run = harness.start(app.agent("support", model=model, tools=[shop.issue_refund, clerk]), "Refund A100")
    reject_request(harness, run)
    assert (shop.payments, get_reason(run)) == ([], "an earlier call of it was rejected")

"""After a retry, each call gets its own earlier step, and no write repeats with other arguments."""

import asyncio
from datetime import timedelta

import pytest

import handrail
from handrail import ToolError, WrongState
from handrail.testing import ScriptedModel, call

ACCOUNTS = ["ann", "bob", "cy"]


class Bank:
    def __init__(self, app):
        self.payments, self.blocked_accounts = [], {"ann"}

        @app.tool(effect="read")
        async def check_account(account: str) -> None:
            if account in self.blocked_accounts:
                raise ToolError("The account is blocked.")

        @app.tool(effect="write", approval=False)
        async def send_payment(account: str, reference: str = "") -> None:
            if account == "card" and self.blocked_accounts:
                raise ToolError("The card was declined.")
            self.payments.append(account)

        self.check_account, self.send_payment = check_account, send_payment

    def unblock_and_retry(self, run, harness):
        assert run.state == "failed"
        self.blocked_accounts.clear()
        harness.advance("1d")
        run.retry()
        harness.drain()


@pytest.fixture
def bank(app):
    return Bank(app)


async def process_sequentially(process_account):
    errors = []
    for account in ACCOUNTS:
        try:
            await process_account(account)
        except ToolError as error:
            errors.append(error)
    if errors:
        raise errors[0]


async def process_concurrently(process_account):
    for result in await asyncio.gather(*map(process_account, ACCOUNTS), return_exceptions=True):
        if isinstance(result, Exception):
            raise result


@pytest.mark.parametrize("process_all", [process_sequentially, process_concurrently])
@pytest.mark.parametrize("is_in_arguments", [True, False])
def test_every_caller_keeps_its_own_time(app, harness, bank, process_all, is_in_arguments):
    @app.workflow
    async def payroll_workflow() -> dict[str, str]:
        dates = {}

        async def process_account(account):
            await bank.check_account(account)
            now = await handrail.now()
            dates[account] = str(now.date())
            await bank.send_payment(account, str(now) if is_in_arguments else "")

        await process_all(process_account)
        return dates

    run, first_date = harness.start(payroll_workflow), harness.now.date()
    bank.unblock_and_retry(run, harness)
    assert sorted(bank.payments) == ACCOUNTS
    assert run.result(0) == {"ann": str(first_date + timedelta(1)), "bob": str(first_date), "cy": str(first_date)}


def test_a_batch_retry_repeats_no_write(app, harness, bank):
    async def process_account(account):
        await bank.check_account(account)
        await bank.send_payment(account, str(await handrail.uuid()))

    @app.workflow
    async def payroll_workflow(month: int) -> None:
        await process_sequentially(process_account)

    batch = payroll_workflow.batch([1])
    harness.drain()
    bank.blocked_accounts.clear()
    batch.retry_failed()
    harness.drain()
    assert sorted(bank.payments) == ACCOUNTS and [result.state for result in batch.results()] == ["done"]


@pytest.mark.parametrize("cause", ["tool", "workflow code"])
def test_the_time_and_state_of_the_failed_path_are_not_reused(app, harness, bank, cause):
    @app.workflow
    async def payroll_workflow() -> str:
        try:
            await bank.check_account("ann" if cause == "tool" else "bob")
            assert not bank.blocked_accounts
        except Exception:
            await bank.send_payment("alert", str(await handrail.now()))
            await handrail.set_state("failed")
            raise
        await handrail.set_state("done")
        return str((await handrail.now()).date())

    run = harness.start(payroll_workflow)
    assert run.get_state() == "failed"
    bank.unblock_and_retry(run, harness)
    assert (run.result(0), run.get_state()) == (str(harness.now.date()), "done")


def test_a_finally_block_publishes_its_new_state_and_does_not_write_again(app, harness, bank):
    @app.workflow
    async def payroll_workflow() -> None:
        state = "failed"
        try:
            await bank.check_account("ann")
            state = "done"
        finally:
            await handrail.set_state(state)
            await bank.send_payment("fee", str(await handrail.uuid()))

    run = harness.start(payroll_workflow)
    bank.unblock_and_retry(run, harness)
    assert (run.state, run.get_state(), bank.payments) == ("done", "done", ["fee"])


@pytest.mark.parametrize("fix", ["restore the code", "allow the write"])
def test_a_retry_on_changed_code_pauses_and_names_both_writes(app, harness, bank, fix):
    code = {"reference": "old"}

    async def process_account(account):
        await bank.check_account(account)
        await bank.send_payment(account, code["reference"])

    @app.workflow
    async def payroll_workflow() -> None:
        await process_sequentially(process_account)

    run = harness.start(payroll_workflow)
    code["reference"] = "new"
    bank.unblock_and_retry(run, harness)
    run.resume()
    harness.drain()
    assert (run.state, bank.payments) == ("paused", ["bob", "cy"])
    assert 'Step 6, "send_payment", may repeat step 3, "send_payment" (and 1 more)' in run.reason
    assert run.steps()[5].input == {"account": "ann", "reference": "new"}
    if fix == "restore the code":
        code["reference"] = "old"
    run.resume(repeat_writes=fix == "allow the write")
    harness.drain()
    assert run.state == "done"
    assert bank.payments[2:] == (["ann"] if fix == "restore the code" else ACCOUNTS)


def test_repeat_writes_is_refused_for_another_pause(app, harness):
    @app.workflow
    async def payroll_workflow() -> None:
        await handrail.receive("go")

    run = harness.start(payroll_workflow)
    run.pause()
    with pytest.raises(WrongState, match="Omit repeat_writes"):
        run.resume(repeat_writes=True)


def test_a_failed_write_is_not_tried_again_after_its_substitute_took_effect(app, harness, bank):
    @app.workflow
    async def payroll_workflow() -> None:
        try:
            await bank.send_payment("card")
        except ToolError:
            await bank.send_payment("invoice")
            raise

    run = harness.start(payroll_workflow)
    bank.unblock_and_retry(run, harness)
    assert (run.state, bank.payments) == ("paused", ["invoice"])


@pytest.mark.parametrize(("child_writes", "expected_state"), [(True, "paused"), (False, "done")])
def test_a_child_run_with_changed_input_starts_only_if_the_earlier_one_wrote_nothing(
    app, harness, bank, child_writes, expected_state
):
    code = {"reference": "old"}

    @app.workflow
    async def child_workflow(reference: str) -> None:
        if child_writes:
            await bank.send_payment("bob", reference)
        await bank.check_account("ann")

    @app.workflow
    async def payroll_workflow() -> None:
        await child_workflow.map([code["reference"]])

    run = harness.start(payroll_workflow)
    code["reference"] = "new"
    bank.unblock_and_retry(run, harness)
    assert (run.state, len(bank.payments)) == (expected_state, child_writes)


def test_a_fork_is_not_retried_at_a_child_run_of_its_original(app, harness, bank):
    @app.workflow
    async def child_workflow(account: str) -> None:
        await bank.send_payment("bob")
        await bank.check_account(account)

    @app.workflow
    async def payroll_workflow() -> None:
        try:
            await child_workflow.map(["ann"])
        finally:
            await bank.check_account("cy")

    run = harness.start(payroll_workflow)
    fork = run.fork(step=3)
    harness.drain()
    with pytest.raises(WrongState, match="forked from"):
        fork.retry()


def test_a_fork_of_a_retried_run_keeps_every_callers_value(app, harness, bank):
    async def process_account(account):
        await bank.check_account(account)
        await bank.send_payment(account, str(await handrail.uuid()))

    @app.workflow
    async def payroll_workflow() -> None:
        await process_sequentially(process_account)
        await bank.check_account("last")

    run = harness.start(payroll_workflow)
    bank.unblock_and_retry(run, harness)
    fork = run.fork(step=max(step.number for step in run.steps()))
    harness.drain()
    assert (fork.state, sorted(bank.payments)) == ("done", ACCOUNTS)


def test_a_call_without_an_earlier_output_does_not_excuse_a_substitute_write(app, harness, bank):
    @app.tool(effect="read")
    async def get_receipt() -> str:
        return "receipt"

    @app.workflow
    async def order_workflow() -> None:
        try:
            await bank.send_payment("card")
            await get_receipt()
        except ToolError:
            await bank.send_payment("invoice")
            raise

    run = harness.start(order_workflow)
    bank.unblock_and_retry(run, harness)
    assert (run.state, bank.payments) == ("paused", ["invoice"])


def test_a_write_of_an_unmatched_child_run_is_not_repeated_by_its_parent(app, harness, bank):
    @app.workflow
    async def pay_later(account: str) -> None:
        await bank.send_payment(account)

    @app.workflow
    async def order_workflow() -> None:
        try:
            await bank.check_account("ann")
        except ToolError:
            await pay_later.map(["ann"])
            raise
        await bank.send_payment("ann")

    run = harness.start(order_workflow)
    bank.unblock_and_retry(run, harness)
    assert (run.state, bank.payments) == ("paused", ["ann"])


def test_an_answer_stays_with_the_item_that_it_was_given_for(app, harness, bank):
    async def process_account(account):
        await bank.check_account(account)
        if await handrail.ask("Pay this account?", type=bool):
            await bank.send_payment(account)

    @app.workflow
    async def order_workflow() -> None:
        await process_sequentially(process_account)

    def answer_question(answer):
        run.approvals()[0].answer(answer, by="dana")
        harness.drain()

    run = harness.start(order_workflow)
    answer_question(False)
    answer_question(False)
    bank.unblock_and_retry(run, harness)
    answer_question(True)
    assert (run.state, bank.payments) == ("done", ["ann"])


def test_the_new_approval_after_a_retry_keeps_the_edit(app, harness, bank):
    @app.tool(effect="write")
    async def refund_order(amount: int) -> int:
        if bank.blocked_accounts:
            raise ToolError("The account is blocked.")
        return amount

    @app.workflow
    async def order_workflow() -> int:
        return await refund_order(120)

    run = harness.start(order_workflow)
    run.approvals()[0].approve(by="dana", arguments={"amount": 68})
    harness.drain()
    bank.unblock_and_retry(run, harness)
    [request] = run.approvals()
    assert request.arguments == {"amount": 68}
    request.approve(by="dana")
    harness.drain()
    assert run.result(0) == 68


@pytest.mark.parametrize("pool", ["semaphore", "shared list"])
def test_a_pool_of_tasks_finishes_after_a_retry(app, harness, bank, pool):
    accounts = ["bob", "card", *map(str, range(8))]

    @app.workflow
    async def order_workflow() -> None:
        remaining_accounts, semaphore, errors = list(accounts), asyncio.Semaphore(3), []

        async def pay_account(account):
            try:
                async with semaphore:
                    await bank.send_payment(account, str(await handrail.uuid()))
            except ToolError as error:
                errors.append(error)

        async def pay_remaining_accounts():
            while remaining_accounts:
                await pay_account(remaining_accounts.pop(0))

        await asyncio.gather(
            *(map(pay_account, accounts) if pool == "semaphore" else (pay_remaining_accounts() for _ in range(3)))
        )
        if errors:
            raise errors[0]

    run = harness.start(order_workflow)
    bank.unblock_and_retry(run, harness)
    assert (run.state, sorted(bank.payments)) == ("done", sorted(accounts))


def test_an_agent_in_a_loop_finishes_after_a_retry(app, harness, bank):
    def request_payment(conversation):
        return call("send_payment", account=conversation.turns[0])

    agent = app.agent("clerk", model=ScriptedModel(request_payment, "Paid."), tools=[bank.send_payment])

    async def process_account(account):
        await bank.check_account(account)
        await agent(account)

    @app.workflow
    async def order_workflow() -> None:
        await process_sequentially(process_account)

    run = harness.start(order_workflow)
    bank.unblock_and_retry(run, harness)
    assert (run.state, sorted(bank.payments)) == ("done", ACCOUNTS)

"""A timeout never reports a write that started as not done."""

import asyncio
import threading

import pytest

import handrail
from handrail import TimeoutAfterWrite
from handrail.testing import Harness


async def call_directly(*calls):
    return [await call for call in calls]


async def call_in_gather(*calls):
    return await asyncio.gather(*calls)


async def call_in_nested_gather(*calls):
    return await asyncio.gather(call_in_gather(*calls), return_exceptions=True)


async def call_in_task_group(*calls):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(call) for call in calls]
    return [task.result() for task in tasks]


CONCURRENT_STYLES = [call_in_gather, call_in_nested_gather, call_in_task_group]


class Shop:
    """`send_payment` defers its result, so it has started and is in flight until the test calls `finish_payment`."""

    def __init__(self, app, harness):
        self.app, self.harness, self.tokens, self.emails = app, harness, [], []

        @app.tool(effect="write", approval=False)
        def send_payment(ctx: handrail.ToolContext) -> str:
            self.tokens.append(ctx.callback_token)
            return ctx.defer(timeout="7d")

        @app.tool(effect="write")
        def send_email() -> str:
            self.emails.append(1)
            return "sent"

        self.send_payment, self.send_email = send_payment, send_email

    def finish_payment(self):
        self.app.complete(self.tokens[0], result="paid")
        self.harness.drain()

    def start_with_timeout(self, run_block):
        @self.app.workflow
        async def order_workflow() -> str:
            try:
                async with asyncio.timeout(60):
                    return str(await run_block())
            except (TimeoutError, TimeoutAfterWrite) as error:
                await handrail.receive("replay")
                return type(error).__name__

        run = self.harness.start(order_workflow)
        run.signal("replay")
        return run


@pytest.fixture
def shop(sqlite_app):
    with Harness(sqlite_app) as harness:
        yield Shop(sqlite_app, harness)


@pytest.mark.parametrize("style", [call_directly, *CONCURRENT_STYLES])
def test_a_write_in_flight_gives_its_result(shop, style):
    run = shop.start_with_timeout(lambda: style(shop.send_payment()))
    shop.harness.advance("2m")
    shop.finish_payment()
    assert "paid" in run.result(0) and len(shop.tokens) == 1


def test_wait_for_gives_the_result_of_a_gather_created_before_it(shop):
    @shop.app.workflow
    async def order_workflow() -> list[str]:
        return await asyncio.wait_for(asyncio.gather(shop.send_payment()), 60)

    run = shop.harness.start(order_workflow)
    shop.harness.advance("2m")
    shop.finish_payment()
    assert run.result(0) == ["paid"]


@pytest.mark.parametrize("style", [call_directly, *CONCURRENT_STYLES])
def test_a_write_that_has_not_started_is_withdrawn(shop, style):
    run = shop.start_with_timeout(lambda: style(shop.send_email()))
    shop.harness.advance("2m")
    assert (run.result(0), shop.emails, run.approvals()) == ("TimeoutError", [], [])


@pytest.mark.parametrize("style", CONCURRENT_STYLES)
@pytest.mark.parametrize("sibling", ["write", "signal"])
@pytest.mark.parametrize("finishes_first", [False, True])
def test_a_discarded_write_raises_another_error_than_timeout_error(shop, style, sibling, finishes_first):
    run = shop.start_with_timeout(
        lambda: style(shop.send_payment(), shop.send_email() if sibling == "write" else handrail.receive("never"))
    )
    if finishes_first:
        shop.finish_payment()
    shop.harness.advance("2m")
    if not finishes_first:
        shop.finish_payment()
    assert (run.result(0), shop.emails) == ("TimeoutAfterWrite", [])


def test_a_write_beside_the_body_of_a_task_group_is_not_reported_as_timed_out(shop):
    async def run_block():
        async with asyncio.TaskGroup() as group:
            group.create_task(shop.send_payment())
            await handrail.receive("never")

    run = shop.start_with_timeout(run_block)
    shop.harness.advance("2m")
    shop.finish_payment()
    assert run.result(0) == "TimeoutAfterWrite"


@pytest.mark.parametrize("style", CONCURRENT_STYLES)
@pytest.mark.parametrize("finishes_first", [False, True])
def test_code_that_has_seen_the_result_times_out_at_its_next_wait(shop, style, finishes_first):
    async def run_block():
        await style(shop.send_payment())
        await shop.send_email()

    run = shop.start_with_timeout(run_block)
    if finishes_first:
        shop.finish_payment()
    shop.harness.advance("2m")
    if not finishes_first:
        shop.finish_payment()
    assert (run.result(0), shop.emails) == ("TimeoutError" if finishes_first else "TimeoutAfterWrite", [])


def test_a_shielded_write_is_not_withdrawn(shop):
    @shop.app.workflow
    async def order_workflow() -> str:
        email = asyncio.ensure_future(shop.send_email())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.shield(email), 60)
        return await email

    run = shop.harness.start(order_workflow)
    shop.harness.advance("2m")
    run.approvals()[0].approve(by="dana")
    shop.harness.drain()
    assert run.result(0) == "sent"


def test_a_retry_after_a_discarded_write_does_not_repeat_it(shop):
    @shop.app.workflow
    async def order_workflow() -> list[str]:
        return await asyncio.wait_for(asyncio.gather(shop.send_payment(), shop.send_email()), 60)

    run = shop.harness.start(order_workflow)
    shop.harness.advance("2m")
    shop.finish_payment()
    assert run.state == "failed" and '"send_payment" may have taken effect' in run.reason
    run.retry()
    shop.harness.drain()
    run.approvals()[0].approve(by="dana")
    shop.harness.drain()
    assert (run.result(0), len(shop.tokens)) == (["paid", "sent"], 1)


def test_cancelling_a_saga_while_its_timeout_waits_undoes_the_write(shop):
    undone = threading.Event()

    @shop.app.tool(effect="write", approval=False, undo=lambda result: undone.set())
    def book_room() -> None: ...

    @shop.app.workflow
    async def order_workflow() -> None:
        async with handrail.saga(), asyncio.timeout(60):
            await book_room()
            await asyncio.gather(shop.send_payment(), shop.send_email())

    run = shop.harness.start(order_workflow)
    shop.harness.advance("2m")
    run.cancel()
    shop.finish_payment()
    assert (run.state, undone.is_set(), shop.emails) == ("cancelled", True, [])


@pytest.mark.parametrize("is_group_in_block", [True, False])
def test_a_finished_write_of_an_open_task_group_is_reported_only_if_the_timeout_closes_it(shop, is_group_in_block):
    timeout_and_group = [lambda: asyncio.timeout(60), asyncio.TaskGroup]

    @shop.app.workflow
    async def order_workflow() -> None:
        open_outer, open_inner = timeout_and_group if is_group_in_block else reversed(timeout_and_group)
        async with open_outer() as outer, open_inner() as inner:
            (inner if is_group_in_block else outer).create_task(shop.send_payment())
            await handrail.receive("never")

    run = shop.harness.start(order_workflow)
    shop.finish_payment()
    shop.harness.advance("2m")
    assert ("may have taken effect" if is_group_in_block else "TimeoutError") in run.reason

"""Sagas undo their finished writes after a failure or a cancellation."""

import asyncio
import contextlib
from decimal import Decimal

import pytest
from pydantic import BaseModel

import handrail
from handrail import ToolContext, ToolError, WrongState
from tests.support.waiting import wait_until


class Trip:
    def __init__(self, app, **options):
        self.log, self.failing_undos = [], set()

        async def release_booking(booking: Decimal, item: str, ctx: ToolContext) -> None:
            assert isinstance(booking, Decimal) and ctx.idempotency_key
            if item in self.failing_undos:
                raise ToolError("too late to release")
            self.log.append(f"-{item}")

        @app.tool(effect="write", approval=False, undo=release_booking, **options)
        async def book_item(item: str) -> Decimal:
            if item == "full":
                raise ToolError("fully booked")
            self.log.append(item)
            if item == "lost":
                raise ConnectionError
            return Decimal(1)

        @app.workflow
        async def book_trip(plan: list[str]) -> None:
            await book_item("before")
            async with handrail.saga():
                for item in plan:
                    await (handrail.receive("go") if item == "wait" else book_item(item))
            if plan[-1] == "last":
                await handrail.receive("go")

        self.book_item, self.workflow = book_item, book_trip


@pytest.fixture(params=[{}, {"queue": "bookings"}], ids=["local", "queued"])
def trip(harness, request):
    return Trip(harness.app, **request.param)


def test_a_failure_undoes_the_blocks_writes_last_first_and_cannot_be_retried(harness, trip):
    run = harness.start(trip.workflow, ["car", "hotel", "full"])
    assert (run.state, run.reason) == ("failed", "fully booked")
    assert trip.log == ["before", "car", "hotel", "-hotel", "-car"]
    with pytest.raises(WrongState, match="undone"):
        run.retry()


def test_suspension_success_and_a_later_cancel_undo_nothing(harness, trip):
    run = harness.start(trip.workflow, ["car", "wait", "last"])
    run.signal("go")
    harness.drain()
    assert run.cancel().state == "cancelled"
    harness.drain()
    assert trip.log == ["before", "car", "last"]


@pytest.mark.parametrize("cause", ["cancel", "paused", "deadline"])
def test_a_cancel_undoes_before_the_run_ends(harness, trip, cause):
    run = harness.start(trip.workflow.options(deadline="1d"), ["car", "hotel", "wait", "never"])
    if cause == "paused":
        run.pause()
    if cause != "deadline":
        assert run.cancel().state != "cancelled"
    harness.advance("25h")
    assert (run.state, trip.log) == ("cancelled", ["before", "car", "hotel", "-hotel", "-car"])


def test_a_cancel_can_skip_the_undo(harness, trip):
    run = harness.start(trip.workflow, ["car", "wait"])
    assert run.cancel(undo=False).state == "cancelled"
    harness.drain()
    assert trip.log == ["before", "car"]


@pytest.mark.parametrize(
    ("outcome", "undone"), [("happened", ["-lost", "-car"]), ("failed", ["-car"]), ("retry", ["-car"])]
)
def test_nothing_is_undone_until_in_doubt_writes_are_resolved(harness, trip, outcome, undone):
    run = harness.start(trip.workflow, ["car", "lost", "never"])
    run.cancel()
    harness.drain()
    assert trip.log == ["before", "car", "lost"]
    run.approvals()[0].resolve(outcome, by="dana", result="1" if outcome == "happened" else None)
    harness.drain()
    assert (run.state, trip.log[3:]) == ("cancelled", undone)


@pytest.mark.parametrize(
    ("outcome", "undone"), [("retry", ["-hotel", "-car"]), ("happened", ["-car"]), ("failed", ["-car"])]
)
def test_a_failed_undo_waits_for_a_person(harness, trip, outcome, undone):
    trip.failing_undos.add("hotel")
    run = harness.start(trip.workflow, ["car", "hotel", "full"])
    [request] = run.approvals()
    assert (request.tool, request.arguments["arguments"], trip.log[3:]) == ("book_item.undo", {"item": "hotel"}, [])
    assert "too late to release" in request.reason
    trip.failing_undos.clear()
    request.resolve(outcome, by="dana")
    harness.drain()
    assert (run.reason, trip.log[3:]) == ("fully booked", undone)


def test_a_crash_while_undoing_repeats_nothing(harness, trip):
    run = harness.start(trip.workflow, ["car", "hotel", "wait"])
    harness.crash(after="book_item.undo")
    run.cancel()
    harness.drain()
    assert (run.state, trip.log[3:], len(harness.crashes)) == ("cancelled", ["-hotel", "-car"], 1)


def test_parallel_and_nested_sagas_are_undone_once(harness):
    trip = Trip(harness.app)

    async def book_leg(name):
        async with handrail.saga():
            await trip.book_item(name)
            await handrail.receive(name)

    @harness.app.workflow
    async def book_nested() -> None:
        async with handrail.saga():
            with contextlib.suppress(ToolError):
                async with handrail.saga():
                    await trip.book_item("caught")
                    await trip.book_item("full")
            async with handrail.saga():
                await trip.book_item("inner")
            await asyncio.gather(book_leg("east"), book_leg("west"))

    run = harness.start(book_nested)
    run.cancel()
    harness.drain()
    assert run.state == "cancelled"
    assert sorted(trip.log) == sorted(sign + name for sign in ("", "-") for name in ("caught", "inner", "east", "west"))


def test_a_saga_that_is_open_when_its_workflow_fails_is_undone(harness):
    trip = Trip(harness.app)

    async def book_and_wait():
        async with handrail.saga():
            await trip.book_item("car")
            await handrail.receive("never")

    async def fail_after_delay():
        await handrail.sleep("1h")
        raise ValueError("no")

    @harness.app.workflow
    async def abandon_saga() -> None:
        await asyncio.gather(book_and_wait(), fail_after_delay())

    run = harness.start(abandon_saga)
    harness.advance("2h")
    assert (run.reason, trip.log) == ("ValueError: no", ["car", "-car"])


def test_code_that_swallows_the_cancel_starts_no_write(harness):
    trip = Trip(harness.app)

    @harness.app.workflow
    async def suppress_cancellation() -> None:
        with contextlib.suppress(asyncio.CancelledError):
            async with handrail.saga():
                await trip.book_item("car")
                await asyncio.sleep(3600)
        await trip.book_item("sneaky")

    run = harness.start(suppress_cancellation)
    run.cancel()
    harness.drain()
    assert (run.state, trip.log) == ("cancelled", ["car", "-car"])


def test_a_cancel_does_not_drop_an_undo_that_waits_on_its_queue(sqlite_app):
    booked = []

    @sqlite_app.tool(effect="write", approval=False, queue="gpu", undo=lambda result: booked.remove(result))
    def book_item() -> str:
        booked.append("car")
        return "car"

    @sqlite_app.workflow
    async def book_then_fail() -> None:
        async with handrail.saga():
            await book_item()
            await handrail.receive("go")
            raise ValueError

    with sqlite_app.worker():
        run = book_then_fail.start()
        with sqlite_app.worker(queues=["gpu"]):
            wait_until(lambda: "signal" in (run.reason or ""))
        run.signal("go")
        wait_until(lambda: len(run.children()) == 2)
        run.cancel()
        with sqlite_app.worker(queues=["gpu"]):
            wait_until(lambda: run.state == "cancelled")
    assert booked == []


def test_an_undo_knows_which_fields_were_set(sqlite_app):
    class Change(BaseModel):
        name: str | None = None
        seats: int = 1

    fields = []

    @sqlite_app.tool(effect="write", approval=False, undo=lambda result, change: fields.append(change.model_fields_set))
    def apply_change(change: Change) -> None: ...

    @sqlite_app.workflow
    async def update_then_fail() -> None:
        async with handrail.saga():
            await apply_change(Change(name=None))
            raise ValueError

    assert update_then_fail.start().wait(60) == "failed" and fields == [{"name"}]

"""An idempotent write that may have taken effect is resent only while its provider remembers the key."""

import sys
from pathlib import Path

import pytest

import handrail
from handrail import ToolContext, ToolError, Unavailable
from handrail.calls.limits import permit
from tests.support.api import Api
from tests.support.flows import define_calling_workflow

HOUR = 3600


class Throttled(Exception):
    """An error that leaves a write in doubt and sets the delay before the next attempt."""

    def __init__(self, hours):
        self.retry_after = hours * HOUR


def define_payment(app, *results, **options):
    """Each attempt raises or returns the next of `results`. Returns the workflow and each attempt's key."""
    keys = []

    @app.tool(**{"effect": "write", "approval": False, "idempotent": True, **options})
    def send_payment(ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        result = results[len(keys) - 1] if len(keys) <= len(results) else "paid"
        if isinstance(result, Exception):
            raise result
        return result(ctx) if callable(result) else result

    return define_calling_workflow(app, send_payment), keys


def assert_window_passed(run):
    [request] = run.approvals()
    assert (request.kind, "idempotency_window has passed" in request.reason) == ("in_doubt", True)


@pytest.mark.parametrize("queue", [None, "bank"])
def test_the_window_counts_from_the_first_attempt_in_doubt(harness, queue):
    workflow, keys = define_payment(harness.app, Throttled(12), Throttled(12), queue=queue)
    run = harness.start(workflow)
    harness.advance("25h")
    assert keys == [keys[0]] * 2
    assert_window_passed(run)


def test_attempts_that_had_no_effect_and_the_wait_for_approval_do_not_count(harness):
    workflow, keys = define_payment(
        harness.app, Unavailable("down", retry_after=20 * HOUR), Throttled(20), approval=True
    )
    run = harness.start(workflow)
    harness.advance("3d")
    run.approvals()[0].approve(by="dana")
    harness.advance("2d")
    assert (run.state, len(keys)) == ("done", 3)


def test_a_decision_to_retry_starts_a_new_window(harness):
    workflow, keys = define_payment(harness.app, Throttled(2), Throttled(0.5), idempotency_window="1h")
    run = harness.start(workflow)
    harness.advance("3h")
    assert_window_passed(run)
    run.approvals()[0].resolve("retry", by="dana")
    harness.advance("1h")
    assert (run.state, len(keys)) == ("done", 3)


@pytest.mark.parametrize(("found", "expected"), [("found", ("found", 1)), (None, ("paid", 2))])
def test_reconcile_decides_after_the_window(harness, found, expected):
    workflow, keys = define_payment(harness.app, Throttled(24), reconcile=lambda: found)
    run = harness.start(workflow)
    harness.advance("25h")
    assert (run.result(20), len(keys)) == expected


@pytest.mark.parametrize(("pause", "attempt_count"), [("22h", 2), ("23h", 1)])
def test_a_crash_and_a_pause_count_against_the_window(harness, pause, attempt_count):
    def pause_run(ctx):
        if ctx.attempt == 1:
            harness.app.get_run(ctx.run_id).pause()
        return "paid"

    workflow, keys = define_payment(harness.app, pause_run)
    harness.crash(during="send_payment")
    run = harness.start(workflow)
    harness.advance(pause)
    run.resume()
    harness.advance("2m")
    assert (harness.crashes, len(keys), len(run.approvals())) == (
        ["during send_payment"],
        attempt_count,
        2 - attempt_count,
    )


@pytest.mark.parametrize("queue", [None, "bank"])
@pytest.mark.parametrize(("delay", "attempt_count"), [("1h", 2), ("2d", 1)])
def test_retrying_a_run_resends_only_within_the_window(harness, queue, delay, attempt_count):
    workflow, keys = define_payment(harness.app, object(), queue=queue)  # The result cannot be stored.
    run = harness.start(workflow)
    assert run.state == "failed"
    harness.advance(delay)
    run.retry()
    harness.advance("2m")
    assert (keys, len(run.approvals())) == ([keys[0]] * attempt_count, 2 - attempt_count)


def test_a_deferred_write_that_times_out_after_the_window_is_not_resent(harness):
    workflow, keys = define_payment(harness.app, lambda ctx: ctx.defer(timeout="7d"))
    run = harness.start(workflow)
    harness.advance("8d")
    assert len(keys) == 1
    assert_window_passed(run)


def test_a_write_is_not_resent_if_the_window_ends_while_its_intent_commits(harness, monkeypatch):
    commit_intent = permit.commit_intent

    async def commit_after_freeze(step, timeout):
        if step.row.in_doubt:
            step.host.clock.advance(24 * HOUR)
        return await commit_intent(step, timeout)

    monkeypatch.setattr(permit, "commit_intent", commit_after_freeze)
    workflow, keys = define_payment(harness.app, ConnectionError())
    run = harness.start(workflow)
    harness.advance("2m")
    assert (len(keys), run.steps()[0].attempts) == (1, 1)
    assert_window_passed(run)


def test_an_http_write_is_not_resent_after_the_window(harness):
    with Api() as api:
        api.answers = [(503, {}), (429, {}, {"Retry-After": 2 * HOUR}), (200, {})]
        options = {"effect": "write", "approval": False, "idempotent": True, "idempotency_window": "1h"}
        run = harness.start(
            define_calling_workflow(harness.app, harness.app.http_tool("send_payment", "POST", api.url, **options))
        )
        harness.advance("3h")
    assert len(api.requests) == 2
    assert_window_passed(run)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_an_mcp_write_is_not_resent_after_the_window(harness, tmp_path):
    ledger = tmp_path / "ledger"
    command = [sys.executable, Path(__file__).parents[1] / "support/mcp_server.py", ledger]
    # The window is shorter than the first backoff.
    options = {"approval": False, "idempotent": True, "idempotency_window": 0.1}
    [failing_tool] = harness.app.mcp_tools(command, include=["refuse"], **options)
    run = harness.start(define_calling_workflow(harness.app, failing_tool))
    harness.advance("1m")
    assert ledger.read_text().split() == ["refuse"]
    assert_window_passed(run)


def test_the_undo_of_an_idempotent_write_is_never_resent(harness):
    undone = []

    def release_seat(result):
        undone.append(result)
        raise ConnectionError

    @harness.app.tool(effect="write", approval=False, idempotent=True, undo=release_seat)
    def book_seat() -> str:
        return "12A"

    @harness.app.workflow
    async def book_trip() -> None:
        async with handrail.saga():
            await book_seat()
            raise ToolError("no hotel")

    run = harness.start(book_trip)
    harness.advance("2d")
    assert (undone, [request.tool for request in run.approvals()]) == (["12A"], ["book_seat.undo"])

"""Rates, concurrency and token limits. The tests that need several processes are in guarantees/test_limits.py."""

import asyncio
import contextlib
import json
import threading
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import DefinitionError, Model, RunFailed, SharedLimit, ToolContext, Unavailable
from handrail.calls.limits.state import CallUsage, LimitState
from handrail.store import limits
from tests.support.flows import define_calling_workflow, get_max_count_in_window
from tests.support.provider import Provider, chat_reply
from tests.support.waiting import wait_until


def define_limited_workflow(harness, name="ping_host", **options):
    """Return a workflow that calls a limited tool, and the list of its call times."""
    call_times = []

    @harness.app.tool(effect=options.pop("effect", "read"), name=name, **options)
    async def ping_host(host: str) -> None:
        call_times.append(harness.now.timestamp())

    async def ping_workflow(host: str = "a") -> None:
        await ping_host(host)

    return harness.app.workflow(name=f"{name}_workflow")(ping_workflow), call_times


@pytest.mark.parametrize("options", [{}, {"effect": "write", "approval": False}], ids=["read", "write"])
def test_calls_over_the_rate_are_suspended_with_a_reason_and_run_in_order(harness, options):
    workflow, call_times = define_limited_workflow(harness, rate="3/min", **options)
    runs = [harness.start(workflow) for _ in range(8)]
    assert [run.state for run in runs] == ["done"] * 3 + ["awaiting_tool"] * 5
    assert runs[-1].reason == "ping_host is at its limit of 3/min"
    harness.advance("65s")
    assert [run.state for run in runs] == ["done"] * 6 + ["awaiting_tool"] * 2
    # Only as many runs were notified as the limit had capacity for.
    assert "wake" not in [event.kind for event in runs[-1].events()]
    harness.advance("65s")
    assert (len(call_times), get_max_count_in_window(call_times, 60)) == (8, 3)
    requested_at = runs[-1].events()[0].at.timestamp()
    assert runs[-1].steps()[0].throttled == pytest.approx(call_times[-1] - requested_at, abs=10)


def test_several_rates_hold_at_once(harness):
    workflow, call_times = define_limited_workflow(harness, rate=["2/min", "5/h"])
    workflow.batch(["a"] * 12)
    harness.advance("3h")
    assert (len(call_times), get_max_count_in_window(call_times, 60), get_max_count_in_window(call_times, 3600)) == (
        12,
        2,
        5,
    )


def test_tools_share_a_named_limit(harness):
    shared = SharedLimit("api", rate="3/min")
    (first, call_times), (second, other_call_times) = (
        define_limited_workflow(harness, "one", limit=shared),
        define_limited_workflow(harness, "two", limit=shared),
    )
    for workflow in (first, second) * 3:
        harness.start(workflow)
    assert (len(call_times), len(other_call_times)) == (2, 1)
    harness.advance("2m")
    assert len(call_times + other_call_times) == 6


@pytest.mark.parametrize("key", ["tenant", "host", lambda host: host.lower()], ids=["tenant", "argument", "function"])
def test_limit_key_makes_a_separate_limit_per_value(harness, key):
    workflow, _ = define_limited_workflow(harness, rate="1/min", limit_key=key)
    runs = [harness.start(workflow.options(tenant=tenant), tenant) for tenant in "aab"]
    assert [run.state for run in runs] == ["done", "awaiting_tool", "done"]


def test_a_single_run_goes_ahead_of_the_later_items_of_a_batch(harness):
    workflow, _ = define_limited_workflow(harness, rate="25/min")
    workflow.batch(["a"] * 200)
    harness.drain()
    single = harness.start(workflow)
    assert single.state == "awaiting_tool"
    harness.advance("63s")
    assert single.state == "done"


def test_cancelled_paused_and_timed_out_waiters_take_no_permits(harness):
    workflow, call_times = define_limited_workflow(harness, rate="1/min")

    @harness.app.workflow
    async def wait_with_timeout() -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(workflow(), 10)
        await asyncio.sleep(3600)

    _, cancelled, paused = (harness.start(workflow) for _ in range(3))
    harness.start(wait_with_timeout)
    last = harness.start(workflow)
    cancelled.cancel()
    paused.pause()
    harness.advance("62s")
    assert (last.state, len(call_times)) == ("done", 2)
    paused.resume()
    harness.advance("62s")
    assert (paused.state, len(call_times)) == ("done", 3)


@pytest.mark.parametrize("concurrency", [3, 100])
def test_concurrency_is_never_exceeded_and_is_reached(app, concurrency):
    calls = Counter()

    @app.tool(effect="read", concurrency=concurrency)
    async def track_concurrency(index: int) -> None:
        calls["now"] += 1
        calls["most"] = max(calls["most"], calls["now"])
        while calls["most"] < concurrency:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0)
        calls["now"] -= 1

    @app.workflow
    async def fan_out() -> None:
        await asyncio.gather(*map(track_concurrency, range(5)))

    batch = fan_out.batch([{}] * (concurrency * 2))
    assert (batch.wait(), batch.progress().done, calls["most"]) == ("done", concurrency * 2, concurrency)


def test_a_thread_that_timed_out_keeps_its_slot(harness):
    release, entered = threading.Event(), []

    @harness.app.tool(effect="read", concurrency=1, timeout=0.05, retries=0)
    def block_thread(name: str) -> None:
        entered.append(name)
        release.wait(20)

    assert harness.start(define_calling_workflow(harness.app, block_thread, "first")).state == "failed"
    second = harness.start(define_calling_workflow(harness.app, block_thread, "second"))
    assert (second.reason, entered) == ("block_thread is at its limit of 1 at once", ["first"])
    release.set()
    assert second.wait() == "done"


def test_unused_leased_permits_are_refunded(app):
    sent = []

    @app.tool(effect="read", rate="600/h", concurrency=500)
    async def ping_host() -> None:
        sent.append(1)

    batch = define_calling_workflow(app, ping_host).batch([{}] * 100)
    assert batch.wait() == "done"
    with app.worker():
        wait_until(
            lambda: (
                not LimitState.decode(app._executor.database.read_now(lambda db: limits.list_limits(db, 1))[0][1]).slots
            )
        )
        rest = define_calling_workflow(app, ping_host)
        with app.worker():
            batch = rest.batch([{}] * 550)
            wait_until(lambda: batch.progress().counts == {"done": 500, "awaiting_tool": 50})
    assert len(sent) == 600


@pytest.mark.parametrize("options", [{}, {"rate": "100/s"}], ids=["no limit", "a rate"])
def test_one_retry_after_delays_every_call_and_uses_no_retry(harness, options):
    call_times = []

    @harness.app.tool(effect="write", approval=False, retries=0, **options)
    async def send_message() -> None:
        call_times.append(harness.now.timestamp())
        if len(call_times) == 1:
            raise Unavailable("slow down", retry_after=120)

    workflow = define_calling_workflow(harness.app, send_message)
    runs = [harness.start(workflow) for _ in range(3)]
    assert len(call_times) == 1 and "hold back until" in runs[2].reason
    harness.advance("121s")
    assert [run.state for run in runs] == ["done"] * 3
    assert min(call_times[1:]) - call_times[0] >= 120


def test_a_models_429_delays_its_other_runs(harness):
    limited = 429, {"error": {"message": "slow down"}}, {"Retry-After": 90}
    with Provider(limited, chat_reply("a"), chat_reply("b")) as provider:
        agent = harness.app.agent("agent", model=Model("openai-chat:gpt-4o", base_url=provider.url))
        runs = [harness.start(agent, "hi") for _ in range(2)]
        harness.advance("80s")
        assert len(provider.requests) == 1
        harness.advance("11s")
        assert [run.state for run in runs] == ["done", "done"]


@pytest.mark.parametrize(("max_tokens", "expected_count"), [(4000, 2), (10, 5)], ids=["overestimate", "underestimate"])
def test_tokens_are_reserved_and_then_corrected_to_the_actual_usage(harness, max_tokens, expected_count):
    with Provider(*[chat_reply("1,100 tokens")] * 7) as provider:
        settings = {"max_tokens": max_tokens}
        model = Model("openai-chat:gpt-4o", base_url=provider.url, token_rate="5,500/min", settings=settings)
        agent = harness.app.agent("agent", model=model)
        runs = [harness.start(agent, "hi") for _ in range(7)]
        assert len(provider.requests) == expected_count
        assert "5,500/min tokens" in runs[-1].reason
        harness.advance("5m")
        assert {run.state for run in runs} == {"done"}


def test_a_request_larger_than_the_token_limit_fails(sqlite_app):
    agent = sqlite_app.agent(
        "agent", model=Model("openai-chat:gpt-4o", base_url="http://127.0.0.1:1", token_rate="1k/min")
    )
    with pytest.raises(RunFailed, match="can never fit the limit"):
        agent.run("word " * 2000)


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        *[({"rate": rate}, '"10/s", "500/min"') for rate in ("10", "10 per second", "0/s", "1/0s", "1/2", 10, "1,5/s")],
        ({"concurrency": 0}, "1 or more"),
        ({"limit_key": "tenant"}, "Give it a rate"),
        ({"rate": "1/s", "limit_key": "custmer"}, '"customer"'),
        ({"limit": "api"}, "SharedLimit"),
        ({"limit": SharedLimit("api", rate="2/s")}, "pass it to both"),
        ({"breaker": 5}, "Breaker"),
        ({"effect": "write", "cache": "1h"}, "Remove cache="),
        ({"requires": ["verify"]}, "Define that tool first"),
        ({"name": "first"}, "another name="),
        ({"undo": print}, "Remove undo="),
    ],
    ids=str,
)
def test_a_bad_definition_names_its_fix(sqlite_app, options, fix):
    def get_customer(customer: str, ctx: ToolContext) -> None: ...

    sqlite_app.tool(effect="read", name="first", limit=SharedLimit("api", rate="1/s"))(get_customer)
    with pytest.raises(DefinitionError, match=fix):
        sqlite_app.tool(**{"effect": "read", **options})(get_customer)


@given(st.text(max_size=30) | st.from_regex(r"[0-9,_]{0,14}[kM]? ?/ ?[0-9.]{0,5}[a-z]{0,5}", fullmatch=True))
def test_any_text_is_a_usable_rate_or_is_refused(text):
    with contextlib.suppress(DefinitionError):
        [window] = SharedLimit("x", rate=text).rules.windows
        assert window.amount >= 1 and window.period > 0


@given(st.integers(1, 20), st.lists(st.tuples(*[st.floats(0, 0.5)] * 2, st.floats(0, 1)), max_size=120))
def test_no_window_exceeds_the_rate_however_late_calls_are_sent(amount, calls):
    state, now, sent = LimitState(SharedLimit("x", rate=f"{amount}/s").rules), 1000.0, []
    for gap, lifetime, share_used in calls:
        now += gap / 10
        state = LimitState.decode(state.encode())
        state.remove_expired(now)
        reason = state.find_block_reason("call", CallUsage(), now)
        send_at = reason.until if reason else now
        state.add_permit("call", "worker", CallUsage(), send_at + lifetime, send_at if reason else None)
        sent.append(send_at + lifetime * share_used)
    assert get_max_count_in_window(sent, 1 - 1e-6) <= amount


def test_the_stored_state_keeps_the_json_keys_of_existing_rows():
    stored = json.loads(LimitState(SharedLimit("x", rate="1/s").rules).encode())
    assert stored.keys() == {
        *("rules", "logs", "paced_until", "held_until", "slots", "invited", "circuit", "budget", "spent", "reserved")
    }
    assert stored["rules"].keys() == {"name", "windows", "concurrency", "trips_after", "trip_seconds", "batch_pk"}

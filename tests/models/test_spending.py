"""Reservations, the usage of failed attempts, timeouts and prompt caching."""

import asyncio
import copy
import itertools
import json
import threading

import pytest

import handrail
from handrail import DefinitionError, Limits, Model
from handrail.calls.invocation import Deadlines
from handrail.testing import Harness, ScriptedModel, call
from tests.support.provider import END_MARKER, Provider, anthropic_reply, chat_chunk, chat_reply
from tests.support.server_events import encode_as_stream
from tests.support.waiting import wait_until

CLAUDE, CHAT = "anthropic:claude-sonnet-5-5", "openai-chat:local"
PRICE = (100, 100)  # 10,000 tokens cost $1
TEXT = {"type": "text", "text": "done"}


@pytest.fixture
def sqlite_harness(sqlite_app):
    with Harness(sqlite_app) as harness:
        yield harness


@pytest.fixture
def finished():
    """An event that is set when the test ends, so that stalled streams can wait for it."""
    event = threading.Event()
    yield event
    event.set()


def get_output_limit(request):
    return request.get("max_tokens") or request.get("max_completion_tokens")


def generate_tokens(token_count):
    """Return a provider function that generates `token_count` tokens, or stops at the request's output limit."""

    def build_reply(request):
        count = min(token_count, get_output_limit(request) or token_count)
        if "max_tokens" in request:
            return anthropic_reply(
                TEXT, finish="end_turn" if count == token_count else "max_tokens", output_tokens=count
            )
        reply = chat_reply("done", finish="stop" if count == token_count else "length")
        return {**reply, "usage": {"prompt_tokens": 2, "completion_tokens": count}}

    return build_reply


def stall_after(piece, finished):
    yield piece
    finished.wait(60)


@pytest.mark.parametrize("name", [CLAUDE, CHAT])
def test_max_cost_reserves_the_output_limit_that_is_sent(harness, name):
    with Provider(then=generate_tokens(12_000)) as provider:
        agent = harness.app.agent("a", model=Model(name, base_url=provider.url, price=PRICE))
        batch = agent.batch(["hi"] * 10, max_cost=5)
        harness.advance("1m")
    assert (batch.state, batch.usage.cost) == ("paused", pytest.approx(3.6, abs=0.01))
    assert [get_output_limit(request) for request in provider.requests] == [16_384] * 3


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (CHAT, {}, None),
        (CHAT, {"token_rate": "100k/min"}, 16_384),
        (CLAUDE, {"token_rate": "5k/min"}, 4996),
        (CHAT, {"token_rate": "5k/min", "settings": {"extra_body": {"max_tokens": 9000}}}, 4996),
        (CLAUDE, {"settings": {"thinking": True}}, 128_000),
        (CLAUDE, {"settings": {"thinking": False}}, 16_384),
    ],
)
def test_the_output_limit_that_is_sent(sqlite_app, name, options, expected):
    with Provider(anthropic_reply(TEXT) if name == CLAUDE else chat_reply("done")) as provider:
        sqlite_app.agent("a", model=Model(name, base_url=provider.url, **options)).run("go")
    assert get_output_limit(provider.requests[0]) == expected


@pytest.mark.parametrize(
    ("error", "second_run"),
    [
        ({"message": "max_tokens is too large"}, [4096]),
        ({"message": "too long", "code": "context_length_exceeded"}, [16_384, 8192, 4096]),
    ],
)
def test_a_default_output_limit_is_lowered_until_the_server_accepts_it(sqlite_app, error, second_run):
    def answer(request):
        return (400, {"error": error}) if get_output_limit(request) > 4096 else chat_reply("done")

    with Provider(then=answer) as provider:
        agent = sqlite_app.agent("a", model=Model(CHAT, base_url=provider.url, token_rate="1M/min", retries=0))
        assert [agent.run("go"), agent.run("go")] == ["done", "done"]
        explicit = Model(CHAT, base_url=provider.url, settings={"max_tokens": 5000})
        assert sqlite_app.agent("b", model=explicit).start("go").wait() == "failed"
    assert [get_output_limit(request) for request in provider.requests] == [16_384, 8192, 4096, *second_run, 5000]


@pytest.mark.parametrize("limit", [{"cost": 0.5}, {"tokens": 5000}], ids=str)
def test_an_agent_stays_within_its_limit_until_a_person_allows_more(harness, limit):
    with Provider(then=generate_tokens(12_000)) as provider:
        model = Model(CHAT, base_url=provider.url, price=PRICE)
        run = harness.start(harness.app.agent("a", model=model, limits=Limits(**limit)), "go")
        [request] = run.approvals()
        assert (4900 < run.usage.tokens <= 5000, run.usage.cost <= 0.5, "needs up to" in request.reason) == (True,) * 3
        request.approve(by="dana")
        harness.drain()
        assert (run.result(), get_output_limit(provider.requests[1])) == ("done", 16_384)


def test_a_short_answer_fits_a_limit_below_the_cost_of_the_default_output_limit(sqlite_app):
    with Provider(then=generate_tokens(50)) as provider:
        model = Model(CLAUDE, base_url=provider.url)
        assert sqlite_app.agent("a", model=model, limits=Limits(cost=0.01, on_exceeded="fail")).run("go") == "done"


def test_a_request_whose_input_passes_the_limit_is_not_sent(sqlite_app):
    model = ScriptedModel("done", price=PRICE)
    run = sqlite_app.agent("a", model=model, limits=Limits(cost=0.5, on_exceeded="fail")).start("字" * 6000)
    assert (run.wait(), run.outcome().code, model.calls()) == ("failed", "limit_exceeded", 0)
    run.retry()
    assert (run.wait(), model.calls()) == ("failed", 0)


@pytest.mark.parametrize(("last_reply_tokens", "output"), [(100, "done"), (12_000, "[Partial answer.")])
def test_the_call_for_a_partial_answer_has_a_bounded_output(sqlite_app, last_reply_tokens, output):
    token_counts = [12_000, last_reply_tokens]
    with Provider(then=lambda request: generate_tokens(token_counts.pop(0))(request)) as provider:
        model = Model(CHAT, base_url=provider.url, price=PRICE)
        outcome = (
            sqlite_app.agent("a", model=model, limits=Limits(cost=0.5, on_exceeded="partial")).start("go").outcome()
        )
    assert (outcome.status, outcome.code, outcome.output.startswith(output)) == ("partial", "limit_exceeded", True)
    assert get_output_limit(provider.requests[1]) == 4096


def test_parallel_sub_agents_share_their_parents_limit(sqlite_app):
    with Provider(then=generate_tokens(12_000)) as provider:
        writer = sqlite_app.agent(
            "writer", model=Model(CHAT, base_url=provider.url, price=PRICE), description="Writes."
        )
        script = ScriptedModel([call("writer", prompt=f"part {index}") for index in range(4)], "done")
        run = sqlite_app.agent("a", model=script, tools=[writer], limits=Limits(cost=3)).start("go")
        assert run.wait() == "waiting_for_approval"
        [request] = run.approvals()
        assert 2.9 < run.usage.cost <= 3
        request.approve(by="dana")
        assert run.result(30) == "done"


@pytest.mark.parametrize("stream", [True, False])
def test_usage_is_estimated_when_the_server_reports_none(sqlite_app, stream):
    with Provider({**chat_reply("four" * 500), "usage": None}) as provider:
        run = sqlite_app.agent("a", model=Model("openai-chat:gpt-4o", base_url=provider.url, stream=stream)).start(
            "four" * 996
        )
        run.result()
    assert (run.usage.input_tokens, run.usage.output_tokens) == (1000, 500)
    assert run.usage.cost == pytest.approx(1000 * 2.5e-6 + 500 * 10e-6)


def test_broken_streams_are_counted_and_use_retries_even_in_an_outage(sqlite_harness):
    whole = encode_as_stream(anthropic_reply({"type": "text", "text": "four" * 100}, input_tokens=900, output_tokens=1))
    with Provider(then=lambda _: whole.partition(b"event: content_block_stop")[0]) as provider:
        agent = sqlite_harness.app.agent("a", model=Model(CLAUDE, base_url=provider.url, price=PRICE))
        runs = [agent.start("one"), agent.start("two")]
        sqlite_harness.advance("3h")
    assert len(provider.requests) == 12
    for run in runs:
        assert (run.state, run.usage.tokens, run.usage.cost) == ("failed", 6000, pytest.approx(0.6))


def test_broken_streams_count_against_max_cost(harness):
    with Provider(then=lambda _: chat_chunk(content="four" * 996)) as provider:
        model = Model(CHAT, base_url=provider.url, price=PRICE, settings={"max_tokens": 1000})
        batch = harness.app.agent("a", model=model).batch(["hi"], max_cost=0.35)
        harness.advance("5m")
    assert (batch.state, len(provider.requests), batch.usage.cost) == ("paused", 3, pytest.approx(0.3))


@pytest.mark.parametrize("answer", [(503, {}), (400, {}), b'data: {"error": {"type": "server_error"}}\n\n'], ids=str)
def test_a_rejected_request_costs_nothing(sqlite_app, answer):
    with Provider(answer) as provider:
        run = sqlite_app.agent("a", model=Model(CHAT, base_url=provider.url, price=PRICE, retries=0)).start("go")
        assert (run.wait(), run.usage.tokens, run.usage.cost) == ("failed", 0, 0)


@pytest.mark.parametrize("ending", ["run.cancel", "task.cancel"])
def test_a_cancelled_stream_is_counted(app, finished, ending):
    def stream_text_then_reasoning():
        yield chat_chunk(content="four" * 96)
        is_shown.wait(60)
        yield from stall_after(chat_chunk(reasoning="four" * 100), finished)

    is_shown = threading.Event()
    with Provider(stream_text_then_reasoning()) as provider:
        model = Model(CHAT, base_url=provider.url, price=PRICE)
        agent, reported, complete = app.agent("a", model=model), [], model.complete

        async def complete_and_record(conversation, ctx):
            def on_usage(usage):
                ctx.on_usage(usage)
                reported.append(usage.output_tokens)

            return await complete(conversation, copy.replace(ctx, on_usage=on_usage))

        model.complete = complete_and_record

        @app.workflow
        async def ask() -> None:
            task = asyncio.ensure_future(agent("go"))
            await handrail.receive("stop")
            task.cancel()

        with app.worker():
            batch = ask.batch([{}], max_cost=5)
            run = app.get_run(f"{batch.id}-1")
            wait_until(lambda: any(event.text for event in run.stream(follow=False)))
            is_shown.set()  # reasoning causes no commit, so only the cancellation can store it
            wait_until(lambda: 196 in reported)
            run.cancel() if ending == "run.cancel" else run.signal("stop")
            wait_until(lambda: batch.usage.tokens)
    assert (run.usage.tokens, run.usage.cost, batch.usage.tokens) == (200, pytest.approx(0.02), 200)


def test_a_stream_that_goes_idle_times_out_and_is_counted(sqlite_app, finished):
    def send_only_comments():
        yield chat_chunk(content="four" * 96)
        while not finished.wait(0.05):
            yield b": keep-alive\n\n"

    with Provider(send_only_comments()) as provider:
        run = sqlite_app.agent("a", model=Model(CHAT, base_url=provider.url, timeout=2, retries=0)).start("go")
        assert (run.wait(), run.outcome().code, run.usage.tokens) == ("failed", "timeout", 100)


def test_output_restarts_the_timeout(sqlite_app, monkeypatch):
    restart, outputs = Deadlines.restart_timeout, threading.Semaphore(0)

    def restart_at_deadline(deadlines, attempt):
        deadlines._watched[attempt] = 0, deadlines._watched[attempt][1]  # The deadline has passed.
        restart(deadlines, attempt)
        deadlines._cancel_expired()
        outputs.release()

    def stream_all_output_kinds():
        fragment = {"index": 0, "id": "a", "function": {"name": "missing", "arguments": ""}}
        for delta in ({"reasoning": "hm"}, {"content": "so"}, {"tool_calls": [fragment]}):
            yield chat_chunk(**delta)
            assert outputs.acquire(timeout=20)
        yield chat_chunk("tool_calls") + END_MARKER

    monkeypatch.setattr(Deadlines, "restart_timeout", restart_at_deadline)
    with Provider(stream_all_output_kinds(), chat_reply("done")) as provider:
        assert sqlite_app.agent("a", model=Model(CHAT, base_url=provider.url, retries=0)).run("go") == "done"


def test_an_endless_stream_is_closed(sqlite_app):
    with Provider(itertools.repeat(chat_chunk(content="four" * 100))) as provider:
        run = sqlite_app.agent("a", model=Model(CHAT, base_url=provider.url, settings={"max_tokens": 500})).start("go")
        assert (run.wait(), "cut off" in run.reason, run.usage.output_tokens) == ("failed", True, 2100)


def test_caching_is_requested_only_where_a_later_request_can_use_it(sqlite_app):
    look = sqlite_app.tool_from_schema("look", {}, lambda: "", effect="read")
    with Provider(then=lambda _: anthropic_reply(TEXT)) as provider:
        model = Model(CLAUDE, base_url=provider.url)
        single_question = sqlite_app.agent("a", model=model, instructions="Be brief.")
        single_question.run("one")
        single_question.run("two")
        sqlite_app.agent("b", model=model, tools=[look]).run("go")
        sqlite_app.agent("c", model=Model(CLAUDE, base_url=provider.url, settings={"cache": False}), tools=[look]).run(
            "go"
        )
    marked = [
        {key for key, value in r.items() if "cache_control" in json.dumps({key: value})} for r in provider.requests
    ]
    assert marked == [set(), {"system"}, {"tools", "cache_control"}, set()]


@pytest.mark.parametrize(
    ("name", "price", "expected"),
    [
        (CLAUDE, None, 0.1 * 2 + 0.1 + 0.1 * 2.5),
        (CLAUDE, (4, 20), 2 * (0.1 * 2 + 0.1 + 0.1 * 2.5)),
        ("anthropic:private", (1, 1), 0.1 + 0.1 + 0.125),
    ],
)
def test_cached_input_has_its_own_price(sqlite_app, name, price, expected):
    usage = {"input_tokens": 10_000, "cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 10_000}
    with Provider(
        {**anthropic_reply({"type": "text", "text": "x"}, **usage), "model": name.partition(":")[2]}
    ) as provider:
        run = sqlite_app.agent("a", model=Model(name, base_url=provider.url, price=price)).start("go")
        run.result()
    assert (run.usage.input_tokens, run.usage.cost) == (120_000, pytest.approx(expected / 10, rel=0.01))


@pytest.mark.parametrize("options", [{"retries": None}, {"retries": -1}, {"settings": {"max_tokens": "100"}}], ids=str)
def test_an_invalid_bound_is_refused(options):
    with pytest.raises(DefinitionError, match=r"(retries|max_tokens).* of openai-chat:local must be .*, got"):
        Model(CHAT, **options)

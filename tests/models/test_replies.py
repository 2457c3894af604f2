"""Which replies from providers and OpenAI-compatible servers count as answers."""

import gzip
import json
from decimal import Decimal

import pytest

from handrail import Model
from handrail.models.chat_repair import StreamRepairer
from handrail.testing import Harness, ScriptedModel
from tests.support.provider import END_MARKER, Provider, anthropic_reply, chat_chunk, chat_reply
from tests.support.server_events import encode_as_stream

OSLO, ROME = '{"city": "Oslo"}', '{"city": "Rome"}'
BOTH_MODES = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "unstreamed"])


@pytest.fixture
def run_agent(sqlite_app):
    """Return a function that runs an agent against `answers`, and gives the run, the requests and the tool's calls."""
    received = []

    @sqlite_app.tool(effect="read")
    def weather(city: str = "here", amount: Decimal | None = None) -> str:
        received.append(amount or city)
        return "rain " * 200

    def run_agent(*answers, name="openai-chat:local", streams=True, **options):
        with Provider(*answers, streams=streams) as provider:
            model = Model(name, base_url=provider.url, **{"retries": 0, **options})
            run = harness.start(sqlite_app.agent("a", model=model, tools=[weather]), "go")
            harness.advance("5s")
        return run, provider.requests, sorted(received)

    with Harness(sqlite_app) as harness:
        yield run_agent


def build_text_block(text):
    return {"type": "text", "text": text}


def build_fragment(index=0, id=None, name=None, arguments=None):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


@BOTH_MODES
@pytest.mark.parametrize("reason", ["abort", "insufficient_system_resource", "error"])
def test_an_abnormal_finish_reason_gives_no_answer_and_runs_no_tool(run_agent, reason, stream):
    replies = chat_reply(calls=[("weather", OSLO)], finish=reason), chat_reply("The dose is 1", finish=reason)
    run, requests, received = run_agent(*replies, retries=1, stream=stream)
    assert (run.state, len(requests), received, run.steps()[-1].stop_reason) == ("failed", 2, [], reason)
    assert f"finish reason '{reason}'" in run.reason


@BOTH_MODES
def test_a_paused_anthropic_turn_is_no_answer(run_agent, stream):
    reply = anthropic_reply(build_text_block("The dose is 1"), finish="pause_turn")
    run, _, _ = run_agent(reply, name="anthropic:claude-sonnet-5-5", stream=stream)
    assert (run.state, "pause_turn" in run.reason) == ("failed", True)


@pytest.mark.parametrize(("reason", "state"), [("STOP", "done"), ("OTHER", "failed"), (None, "failed")])
def test_a_gemini_reply_needs_a_normal_finish_reason(run_agent, reason, state):
    candidate = {"content": {"role": "model", "parts": [{"text": "The dose is 1"}]}, "finishReason": reason}
    run, _, _ = run_agent({"candidates": [candidate]}, name="google:gemini-2.5-flash", stream=False)
    assert run.state == state


@BOTH_MODES
@pytest.mark.parametrize("reason", ["eos_token", "STOP"])
def test_a_synonym_of_stop_is_an_answer(run_agent, reason, stream):
    assert run_agent(chat_reply("Hi.", finish=reason), stream=stream)[0].result() == "Hi."


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("anthropic:claude-sonnet-5-5", anthropic_reply(build_text_block("I"), finish="refusal")),
        ("anthropic:claude-sonnet-5-5", anthropic_reply(build_text_block("I"), finish="model_context_window_exceeded")),
        ("openai-chat:gpt-4o", chat_reply(calls=[("weather", OSLO)], finish="content_filter")),
        ("openai-chat:gpt-4o", chat_chunk(refusal="No.") + chat_chunk("stop") + END_MARKER),
    ],
    ids=["refusal", "context window with nothing to summarize", "content filter", "refusal text"],
)
def test_a_refusal_takes_the_fallback_without_a_retry_and_is_counted(run_agent, name, reply):
    run, requests, received = run_agent(reply, name=name, retries=3, fallback=ScriptedModel("spare"))
    assert (run.result(), len(requests), received, run.usage.cost > 0) == ("spare", 1, [], True)
    assert "".join(event.text for event in run.stream()).endswith("spare")


def test_a_context_window_stop_summarizes_before_any_fallback(run_agent):
    call = {"type": "tool_use", "id": "t", "name": "weather", "input": {}}
    replies = [
        anthropic_reply(call, finish="tool_use"),
        anthropic_reply(build_text_block("It"), call, finish="model_context_window_exceeded"),
        anthropic_reply(build_text_block("It rains.")),
        anthropic_reply(build_text_block("Take a coat.")),
    ]
    run, requests, received = run_agent(*replies, name="anthropic:claude-sonnet-5-5", fallback=ScriptedModel("spare"))
    assert (run.result(), received) == ("Take a coat.", ["here"])
    assert "It rains." in json.dumps(requests[-1]) and "rain rain" not in json.dumps(requests[-1])


def test_a_llama_cpp_overflow_is_recognized(run_agent):
    error = {
        "code": 400,
        "message": "the request exceeds the available context size",
        "type": "exceed_context_size_error",
    }
    assert run_agent((400, {"error": error}))[0].outcome().code == "context_overflow"


def test_an_unnested_error_in_a_stream_runs_no_tool(run_agent):
    call = chat_chunk(tool_calls=[build_fragment(0, "a", "weather", OSLO)])
    run, _, received = run_agent(call + b'data: {"object": "error", "message": "engine died"}\n\n' + END_MARKER)
    assert (run.state, "engine died" in run.reason, received) == ("failed", True, [])


FRAGMENTS = {
    "correct and interleaved": [
        (0, "a", "weather", ""), (1, "b", "weather", ""), (0, None, None, OSLO), (1, None, None, ROME),
    ],
    "shared index": [(0, "a", "weather", OSLO), (0, "b", "weather", ROME)],
    "shared index, split": [(0, "a", "weather", ""), (0, "", None, OSLO), (0, "b", "weather", ""), (0, "", None, ROME)],
    "shared index, interleaved": [
        (0, "a", "weather", ""), (0, "b", "weather", ""), (0, "a", None, OSLO), (0, "b", None, ROME),
    ],
    "shared index and id": [(0, "a", "weather", OSLO), (0, "a", "weather", ROME)],
    "no index or id": [(None, "", "weather", OSLO), (None, "", "weather", ROME)],
    "repeated name": [(0, "a", "weather", OSLO[:5]), (0, "a", "weather", OSLO[5:]), (1, "b", "weather", ROME)],
    "split name": [(0, "a", "wea", ""), (0, None, "ther", OSLO), (1, "b", "weather", ROME)],
    "new id per fragment": [(0, "a", "weather", OSLO[:5]), (0, "x", "weather", OSLO[5:]), (1, "b", "weather", ROME)],
    "new index per fragment": [(0, "a", "weather", OSLO[:5]), (1, None, None, OSLO[5:]), (2, "b", "weather", ROME)],
    "repeated call": [(0, "a", "weather", OSLO), (0, "a", "weather", OSLO), (1, "b", "weather", ROME)],
    "placeholder": [(0, "a", "weather", "{}"), (0, None, None, OSLO), (1, "b", "weather", ROME)],
    "objects": [(0, "a", "weather", {"city": "Oslo"}), (1, 7, "weather", {"city": "Rome"})],
}  # fmt: skip


@pytest.mark.parametrize("case", FRAGMENTS)
def test_streamed_calls_are_separated(run_agent, case):
    chunks = [chat_chunk(tool_calls=[build_fragment(*fragment)]) for fragment in FRAGMENTS[case]]
    run, requests, received = run_agent(b"".join([*chunks, chat_chunk("stop"), END_MARKER]), chat_reply("Done."))
    assert (run.result(), received, len(requests[1]["messages"][1]["tool_calls"])) == ("Done.", ["Oslo", "Rome"], 2)


@pytest.mark.parametrize("arguments", ['{"a": {"a": {}}}', '{"a": "{}{}"}', '{"a": 1}{"a": 2}'])
def test_the_fragments_of_a_correct_stream_are_never_changed(arguments):
    for size in range(1, len(arguments)):
        repairer, pieces = StreamRepairer(), [arguments[i : i + size] for i in range(0, len(arguments), size)]
        fragments = [build_fragment(0, "a", "tool", ""), *(build_fragment(arguments=piece) for piece in pieces)]
        for fragment in fragments:
            repairer.repair_chunk({"choices": [{"delta": {"tool_calls": [fragment]}}]})
        assert "".join(fragment["function"]["arguments"] for fragment in fragments) == arguments
        assert {fragment["index"] for fragment in fragments} == {0}


@pytest.mark.parametrize("name", ["openai-chat:local", "ollama:llama3", "vllm:local", "deepseek:deepseek-chat"])
def test_whole_calls_and_an_end_marker_need_no_finish_reason(run_agent, name):
    calls = [chat_chunk(tool_calls=[build_fragment(*fragment)]) for fragment in FRAGMENTS["shared index"]]
    run, _, received = run_agent(b"".join([*calls, END_MARKER]), chat_reply("Done."), name=name)
    assert (run.result(), received) == ("Done.", ["Oslo", "Rome"])


@pytest.mark.parametrize(("arguments", "ending"), [(OSLO, b""), (OSLO[:-1], END_MARKER), ("", END_MARKER)])
def test_calls_that_may_be_truncated_do_not_run(run_agent, arguments, ending):
    run, _, received = run_agent(chat_chunk(tool_calls=[build_fragment(0, "a", "weather", arguments)]) + ending)
    assert (run.state, received) == ("failed", [])


def test_streamed_text_without_a_finish_reason_is_requested_again_unstreamed(run_agent):
    run, requests, _ = run_agent(chat_chunk(content="The dose is 1") + END_MARKER, chat_reply("It is 15."), retries=1)
    assert (run.result(), [request["stream"] for request in requests]) == ("It is 15.", [True, False])


def test_a_server_that_never_sends_a_finish_reason_is_asked_twice_only_once(sqlite_app):
    with Provider(then=lambda _: chat_reply("Hi.", finish=None)) as provider:
        agent = sqlite_app.agent("a", model=Model("openai-chat:local", base_url=provider.url))
        assert [agent.run("go"), agent.run("go")] == ["Hi.", "Hi."]
    assert [request["stream"] for request in provider.requests] == [True, False, True]


def test_irregular_stream_framing_is_accepted(run_agent):
    usages = [{"prompt_tokens": 50, "completion_tokens": count} for count in (1, 2)]
    pieces = [
        b": keep-alive\n\ndata: \n\n",
        chat_chunk("", usages[0], content="a\u2028").replace(b"\n", b"\r\n"),
        chat_chunk("null", usages[1], content="b"),
        b'data: {"choices": [{"finish_reason": "stop", "delta": null}]}',
    ]
    run, _, _ = run_agent((200, gzip.compress(b"".join(pieces)), {"Content-Encoding": "gzip"}))
    assert (run.result(), run.usage.input_tokens, run.usage.output_tokens) == ("a\u2028b", 50, 2)


@BOTH_MODES
def test_a_minimal_completion_is_accepted(run_agent, stream):
    replies = [
        {"choices": [{"message": {"tool_calls": [{"function": {"name": "weather", "arguments": None}}]}}]},
        {"choices": [{"message": {"function_call": {"name": "weather", "arguments": OSLO}}}], "created": 1.5},
        {"choices": [{"message": {"content": "Done."}, "finish_reason": ""}], "usage": {"prompt_tokens": None}},
    ]
    run, _, received = run_agent(*replies, streams=False, stream=stream)
    assert (run.result(), received) == ("Done.", ["Oslo", "here"])


@BOTH_MODES
@pytest.mark.parametrize("body", [b"", b"<html>", b"{}", b'{"choices": [7]}', b'{"choices": [{}]}', b'{"error": "no"}'])
def test_a_malformed_body_takes_the_fallback(run_agent, body, stream):
    run, _, _ = run_agent(body, streams=False, stream=stream, fallback=ScriptedModel("spare"))
    assert run.result() == "spare"


@pytest.mark.parametrize("provider", ["anthropic", "chat", "streamed chat"])
def test_arguments_that_arrive_as_an_object_keep_their_digits(run_agent, provider):
    amounts = ["0.12345678901234567891", "0.12345678901234567892"]
    if provider == "anthropic":
        blocks = [{"type": "tool_use", "id": f"t{i}", "name": "weather", "input": {"amount": f"@{i}"}} for i in (0, 1)]
        first, last = anthropic_reply(*blocks), anthropic_reply(build_text_block("Done."))
    else:
        first, last = chat_reply(calls=[("weather", {"amount": f"@{i}"}) for i in (0, 1)]), chat_reply("Done.")
    stream = provider == "streamed chat"
    body = encode_as_stream(first) if stream else json.dumps(first).encode()
    for index, amount in enumerate(amounts):
        body = body.replace(b'"@%d"' % index, amount.encode())
    name = "anthropic:claude-sonnet-5-5" if provider == "anthropic" else "openai-chat:local"
    run, _, received = run_agent(body, last, name=name, stream=stream)
    assert (run.result(), received) == ("Done.", [Decimal(amount) for amount in amounts])

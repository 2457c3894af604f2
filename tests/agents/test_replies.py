"""Unusual model replies and tool results, as the agent loop handles them."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from handrail import Context, Model, PlanAndExecute, Unavailable
from handrail.models.base import Reply, ToolRequest
from handrail.testing import ScriptedModel, call
from tests.agents.helpers import (
    WordCountEmbedder,
    define_get_page,
    get_tool_results,
    request_next_page,
    start_with_crashes,
)
from tests.support.provider import Provider, anthropic_reply, chat_reply

DIGITS = "1.234567890123456789"


class Line(BaseModel):
    amount: Decimal
    tags: list[str] = []


def define_send(app):
    sent = []
    return app.tool_from_schema("send", {}, lambda: sent.append(1), effect="write", approval=False), sent


@pytest.mark.parametrize("effect", ["read", "write"])
def test_an_invalid_result_is_evidence_only_for_a_write(sqlite_harness, effect):
    @sqlite_harness.app.tool(effect=effect, **{"approval": False} if effect == "write" else {})
    def find_line() -> Line:
        return None

    model = ScriptedModel(
        call("find_line"),
        call("remember", conclusion="It exists.", steps=[4]),
        then={"answer": "It exists.", "evidence": [{"step": 4, "tool": "find_line"}]},
    )
    memory = sqlite_harness.app.memory("notes", embeddings=WordCountEmbedder())
    agent = sqlite_harness.app.agent("a", model=model, tools=[find_line], evidence=True, memory=memory)
    outcome = start_with_crashes(sqlite_harness, agent, "find_line").outcome()
    observed = get_tool_results(model, 1)[0][0], get_tool_results(model, 2)[0][0], outcome.status
    assert observed == (("failed", "failed", "error") if effect == "read" else ("success",) * 3)


def test_a_read_that_its_fallback_answered_is_no_evidence(sqlite_harness):
    @sqlite_harness.app.tool(effect="read", retries=0, fallback=lambda: "unknown")
    def verify_order() -> str:
        raise Unavailable("Down.")

    def build_answer(*evidence):
        return {"answer": "Unverified.", "evidence": evidence}

    model = ScriptedModel(call("verify_order"), build_answer({"step": 3, "tool": "verify_order"}), build_answer())
    outcome = sqlite_harness.start(
        sqlite_harness.app.agent("a", model=model, tools=[verify_order], evidence=True), "Go"
    ).outcome()
    assert (outcome.status, outcome.evidence, model.calls()) == ("success", [], 3)
    assert get_tool_results(model)[0][1].endswith("unknown\nThe call itself failed, so it cannot be cited.")


@pytest.mark.parametrize("stream", [False, True])
def test_after_an_empty_reply_the_model_is_asked_again_without_it(sqlite_app, stream):
    send, sent = define_send(sqlite_app)
    with Provider(chat_reply(calls=[("send", "{}")]), chat_reply(""), chat_reply("Sent.")) as provider:
        model = Model("openai-chat:gpt-4o", base_url=provider.url, retries=0, stream=stream)
        assert (sqlite_app.agent("a", model=model, tools=[send]).run("Go"), sent) == ("Sent.", [1])
    assert [message["role"] for message in provider.requests[-1]["messages"]] == ["user", "assistant", "tool", "user"]


def test_anthropics_empty_turn_after_a_write_does_not_fail_the_run(sqlite_app):
    send, _ = define_send(sqlite_app)
    tool_use = {"type": "tool_use", "id": "t1", "name": "send", "input": {}}
    with Provider(anthropic_reply(tool_use), anthropic_reply(), anthropic_reply()) as provider:
        model = Model("anthropic:claude-sonnet-5-5", base_url=provider.url, retries=0)
        assert sqlite_app.agent("a", model=model, tools=[send]).start("Go").outcome(30).code == "empty_reply"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("partial", "empty_reply")),
        ({"evidence": True}, ("partial", "empty_reply")),
        ({"output": Line, "fallback_reply": Line(amount=0)}, ("partial", "empty_reply")),
        ({"output": Line}, ("error", "invalid_output")),
    ],
)
def test_two_empty_replies_end_the_run_and_name_its_writes(sqlite_harness, options, expected):
    send, sent = define_send(sqlite_harness.app)
    model = ScriptedModel(call("send"), " ")
    outcome = start_with_crashes(
        sqlite_harness, sqlite_harness.app.agent("a", model=model, tools=[send], **options), "send"
    ).outcome()
    assert ((outcome.status, outcome.code), sent, model.calls()) == (expected, [1], 3)
    assert "writes finished: send" in outcome.message


def test_a_retry_after_empty_replies_asks_again_and_repeats_no_write(sqlite_harness):
    send, sent = define_send(sqlite_harness.app)
    replies = ["", "", {"amount": 1}]
    model = ScriptedModel([call("send")] * 2, lambda _: replies.pop(0))
    agent = sqlite_harness.app.agent("a", model=model, tools=[send], output=Line)

    @sqlite_harness.app.workflow
    async def billing_workflow() -> Line:
        return await agent("Go")

    run = sqlite_harness.start(billing_workflow.options(session="s"))
    assert run.state == "failed"
    run.retry()
    sqlite_harness.drain()
    assert (run.result(0), sent) == (Line(amount=1), [1])
    assert [turn.status for turn in sqlite_harness.app.get_session("s").history()] == ["failed", "success"]


def test_a_plan_continues_after_a_step_that_wrote_and_reported_nothing(sqlite_harness):
    send, sent = define_send(sqlite_harness.app)
    plan = {"steps": [{"id": "a", "goal": "Send", "tools": ["send"]}]}
    model = ScriptedModel("Sent.", plan=plan, step=[call("send"), ""])
    agent = sqlite_harness.app.agent(
        "a", model=model, tools=[send], strategy=PlanAndExecute(route=False, reflect=False)
    )
    assert (sqlite_harness.start(agent, "Go").result(), sent) == ("Sent.", [1])


def test_an_empty_reply_with_no_write_is_still_a_model_error(sqlite_harness):
    get_page, _ = define_get_page(sqlite_harness.app)
    run = sqlite_harness.start(
        sqlite_harness.app.agent("a", model=ScriptedModel(request_next_page, ""), tools=[get_page]), "Go"
    )
    sqlite_harness.advance("1h")
    assert run.outcome(0).code == "model_error"


@pytest.mark.parametrize("stream", [False, True])
def test_a_context_window_stop_compacts_and_keeps_the_write(sqlite_app, stream):
    send, sent = define_send(sqlite_app)
    tool_use, text = {"type": "tool_use", "id": "t1", "name": "send", "input": {}}, {"type": "text", "text": "Sent."}
    stopped = anthropic_reply({"type": "text", "text": "Half"}, tool_use) | {
        "stop_reason": "model_context_window_exceeded"
    }
    summary = anthropic_reply({"type": "text", "text": "Nothing to note."})
    with Provider(anthropic_reply(tool_use), stopped, summary, anthropic_reply(text)) as provider:
        model = Model("anthropic:claude-sonnet-5-5", base_url=provider.url, retries=0, stream=stream)
        assert (sqlite_app.agent("a", model=model, tools=[send]).run("Go"), sent) == ("Sent.", [1])
    [message] = provider.requests[-1]["messages"]
    assert "- send {} -> null" in str(message)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"tags": '["a", "b"]'}, {"tags": ["a", "b"]}),
        ({"tags": "[]", "note": "[1]", "either": '["a"]'}, {"tags": [], "note": "[1]", "either": '["a"]'}),
        ({"lines": '[{"amount": 1, "tags": "[\\"a\\"]"}]'}, {"lines": [Line(amount=1, tags=["a"])]}),
        ({"lines": ['{"amount": 1}']}, {"lines": [Line(amount=1)]}),
        ({"counts": '{"a": "[1]"}'}, {"counts": {"a": [1]}}),
        ('{"tags": ["a"]}', {"tags": ["a"]}),
        ({"tags": '["a", "b"'}, None),
        ({"tags": '["a"] and "b"'}, None),
        ({"tags": '{"a": 1}'}, None),
        ({"tags": "a, b"}, None),
        ({"counts": '{"a": [1], "a": [2]}'}, None),
        ({"tags": "[" * 100_000}, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_string_encoded_container_is_decoded_where_its_meaning_is_certain(sqlite_harness, arguments, expected):
    received = []

    @sqlite_harness.app.tool(effect="write", approval=False)
    def save_values(
        tags: list[str] | None = None,
        lines: list[Line] | None = None,
        counts: dict[str, list[int]] | None = None,
        note: str | None = None,
        either: str | list[str] | None = None,
    ) -> None:
        values = {"tags": tags, "lines": lines, "counts": counts, "note": note, "either": either}
        received.append({name: value for name, value in values.items() if value is not None})

    model = ScriptedModel(ToolRequest("id", "save_values", json.dumps(arguments)), "Done.")
    assert (
        sqlite_harness.start(sqlite_harness.app.agent("a", model=model, tools=[save_values]), "Go").result() == "Done."
    )
    assert received == ([] if expected is None else [expected])


def test_sub_agents_built_in_tools_and_json_schemas_take_string_encoded_containers(sqlite_harness):
    schema = {"properties": {"ids": {"type": "array", "items": {"type": "integer"}}}}
    count = sqlite_harness.app.tool_from_schema("count", schema, lambda ids: len(ids), effect="read")
    clerk = sqlite_harness.app.agent(
        "clerk", model=ScriptedModel(lambda conversation: conversation.turns[0]), input=Line
    )
    model = ScriptedModel(
        call("count", ids="[1, 2]"),
        [call("remember", conclusion="Two.", steps="[4]"), call("clerk", amount="1", tags='["a"]')],
        "Done.",
    )
    memory = sqlite_harness.app.memory("notes", embeddings=WordCountEmbedder())
    sqlite_harness.start(sqlite_harness.app.agent("a", model=model, tools=[count, clerk], memory=memory), "Go")
    assert (len(sqlite_harness.app.memories()), json.loads(get_tool_results(model)[1][1])["tags"]) == (1, ["a"])


@pytest.mark.parametrize("arguments", ['{"line": {"amount": %s}}', '{"line": "{\\"amount\\": %s}"}'])
def test_a_decimal_argument_keeps_its_digits(sqlite_harness, arguments):
    @sqlite_harness.app.tool(effect="read")
    def echo_amount(line: Line) -> str:
        return str(line.amount)

    model = ScriptedModel(ToolRequest("id", "echo_amount", arguments % DIGITS), "Done.")
    sqlite_harness.start(sqlite_harness.app.agent("a", model=model, tools=[echo_amount]), "Go")
    assert get_tool_results(model) == [("success", DIGITS)]


@pytest.mark.parametrize("evidence", [False, True])
def test_a_decimal_answer_keeps_its_digits(sqlite_harness, evidence):
    answer = f'{{"amount": {DIGITS}}}'
    model = ScriptedModel(Reply.from_parts(f'{{"answer": {answer}, "evidence": []}}' if evidence else answer))
    agent = sqlite_harness.app.agent("a", model=model, output=Line, evidence=evidence)
    assert str(sqlite_harness.start(agent, "Go").result().amount) == DIGITS


def test_binary_content_reaches_no_prompt_and_stays_in_the_journal(sqlite_harness):
    blocks = [
        {"type": "text", "text": "A caption."},
        {"type": "image", "data": "iVBORw==", "mimeType": "image/png"},
        {"type": "audio", "data": "iVBORw==", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": "iVBORw=="}},
        {"type": "image", "data": "a chart of sales"},
    ]
    draw_chart = sqlite_harness.app.tool_from_schema("draw_chart", {}, lambda: blocks, effect="write", approval=False)
    get_page, _ = define_get_page(sqlite_harness.app, "x" * 1600)
    model = ScriptedModel(call("draw_chart"), *[request_next_page] * 4, "Done.")
    agent = sqlite_harness.app.agent("a", model=model, tools=[draw_chart, get_page], context=Context(tokens=1500))
    run = sqlite_harness.start(agent, "Go")
    [(_, text)] = get_tool_results(model, 1)
    assert (text.count("4 bytes omitted"), "A caption." in text, "a chart of sales" in text) == (3, True, True)
    assert (model.calls("summary") > 0, "iVBORw" in str(model.conversations)) == (True, False)
    assert [step.output for step in run.steps() if step.name == "draw_chart"] == [blocks]

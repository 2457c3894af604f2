import asyncio

import pytest

from handrail import DefinitionError, Handrail, Limits, Model, RunFailed, ToolError
from handrail.models.base import ToolRequest
from handrail.testing import ScriptedModel, call
from tests.support.provider import Provider, chat_reply
from tests.support.waiting import wait_until


def get_tool_results(model, turn=-1):
    return [(result.outcome, result.content) for result in model.conversations[turn].turns[-1]]


def create_openai_model(provider, **options):
    return Model("openai-chat:gpt-4o", base_url=provider.url, **{"api_key": "sk-test", **options})


def test_the_model_is_shown_every_tools_schema_and_docstring(sqlite_app):
    @sqlite_app.tool(effect="read")
    def get_weather(city: str, ctx, days: int = 1) -> str:
        """Give the forecast.

        Args:
            city: Its English name.
        """

    @sqlite_app.tool(effect="admin")
    def delete_all() -> None: ...

    model = ScriptedModel("hello")
    assert (
        sqlite_app.agent("a", model=model, instructions="Be brief.", tools=[get_weather, delete_all]).run("hi")
        == "hello"
    )
    [conversation] = model.conversations
    [tool] = conversation.tools
    assert (conversation.instructions, tool.name, tool.description) == (
        "Be brief.",
        "get_weather",
        "Give the forecast.",
    )
    assert (list(tool.schema["properties"]), tool.schema["required"]) == (["city", "days"], ["city"])
    assert tool.schema["properties"]["city"]["description"] == "Its English name."


def test_the_calls_of_one_turn_run_in_parallel_and_answer_in_order(sqlite_app):
    barrier = asyncio.Barrier(3)

    @sqlite_app.tool(effect="read", timeout=20, retries=0)
    async def join_barrier(number: int) -> int:
        await barrier.wait()
        return number

    model = ScriptedModel([call("join_barrier", number=number) for number in (3, 1, 3)], "met")
    assert sqlite_app.agent("a", model=model, tools=[join_barrier]).run("go") == "met"
    assert get_tool_results(model) == [("success", "3"), ("success", "1"), ("success", "3")]


def test_errors_and_malformed_arguments_go_back_to_the_model(sqlite_app):
    @sqlite_app.tool(effect="read", retries=0)
    def find_order(id: int) -> str:
        raise ToolError("No such order.") if id else KeyError("boom")

    malformed_calls = [ToolRequest("x", "find_order", text) for text in ('{"id": 1', "[1]", '{"id": 1, "extra": 2}')]
    model = ScriptedModel([call("find_order", id=1), call("find_order", id=0), *malformed_calls], "sorry")
    assert sqlite_app.agent("a", model=model, tools=[find_order]).run("go") == "sorry"
    outcomes, texts = zip(*get_tool_results(model), strict=True)
    assert set(outcomes) == {"failed"}
    assert texts[:2] == ("No such order.", "KeyError: 'boom'")
    assert ["Invalid JSON" in texts[2], "object" in texts[3], "extra" in texts[4]] == [True] * 3


def test_the_model_is_notified_when_a_person_edited_its_arguments(sqlite_app):
    @sqlite_app.tool(effect="write")
    def refund(amount: int) -> str:
        return "ok"

    model = ScriptedModel(call("refund", amount=100), "done")
    run = sqlite_app.agent("a", model=model, tools=[refund]).start("go")
    run.wait()
    run.approvals()[0].approve(by="dana", arguments={"amount": 40})
    run.result()
    assert get_tool_results(model) == [
        ("success", 'The arguments were changed on approval by dana. Arguments: {"amount":40}\nResult: ok')
    ]


@pytest.mark.parametrize("is_approved", [True, False])
def test_after_thirty_turns_a_person_decides_whether_to_continue(sqlite_app, is_approved):
    tool = sqlite_app.tool_from_schema("get_page", {}, lambda page: "nothing", effect="read")
    model = ScriptedModel(*(call("get_page", page=page) for page in range(35)), "at last")
    run = sqlite_app.agent("a", model=model, tools=[tool]).start("go")
    assert (run.wait(), len(model.conversations)) == ("waiting_for_approval", 30)
    [request] = run.approvals()
    assert request.kind == "limit"
    (request.approve if is_approved else request.reject)(by="dana")
    assert (run.wait(), len(model.conversations)) == (("done", 36) if is_approved else ("failed", 30))


def test_a_turn_limit_can_fail_the_run(sqlite_app):
    agent = sqlite_app.agent(
        "a", model=ScriptedModel(*[call("missing")] * 5), limits=Limits(turns=2, on_exceeded="fail")
    )
    with pytest.raises(RunFailed, match="used 2 turns"):
        agent.run("go")


def test_agents_awaited_together_in_a_workflow_keep_their_own_conversations(app):
    @app.tool(effect="write")
    def to_upper(text: str) -> str:
        return text.upper()

    model = ScriptedModel(
        lambda conversation: call("to_upper", text=conversation.turns[0]),
        lambda conversation: conversation.turns[-1][0].content,
    )
    agent = app.agent("a", model=model, tools=[to_upper])

    @app.workflow
    async def run_both_agents() -> list[str]:
        return await asyncio.gather(agent("one"), agent("two"))

    run = run_both_agents.start()
    while run.wait() == "waiting_for_approval":
        run.approvals()[-1].approve(by="dana")
    assert (run.result(), len(model.conversations)) == (["ONE", "TWO"], 4)


def test_usage_and_cost_are_recorded(app):
    with Provider(chat_reply(calls=[("missing", "{}")]), chat_reply("hi")) as provider:
        run = app.agent("a", model=create_openai_model(provider)).start("go")
        assert run.result() == "hi"
    usage = run.usage
    assert (usage.model_calls, usage.input_tokens, usage.output_tokens) == (2, 2000, 200)
    assert usage.cost == pytest.approx(2000 * 2.5e-6 + 200 * 10e-6)


def test_no_tool_runs_from_a_reply_that_was_cut_off(sqlite_app):
    executions = []
    tool = sqlite_app.tool_from_schema("send_payment", {}, lambda: executions.append(1), effect="write", approval=False)
    with Provider(
        chat_reply(calls=[("send_payment", "{}")], finish="length"), chat_reply("half an ans", finish="length")
    ) as provider:
        with pytest.raises(RunFailed, match="cut off"):
            sqlite_app.agent("a", model=create_openai_model(provider), tools=[tool]).run("go")
        assert "length limit" in provider.requests[1]["messages"][-1]["content"]
    assert executions == []


def test_a_rate_limit_suspends_the_run_and_the_sdk_does_not_retry(sqlite_app):
    with Provider((429, {"error": {"message": "slow down"}}, {"Retry-After": "600"}), chat_reply("hi")) as provider:
        run = sqlite_app.agent("a", model=create_openai_model(provider)).start("go")
        wait_until(lambda: run.wait(0.05) and "the next is at" in (run.reason or ""))
        assert (run.state, len(provider.requests)) == ("awaiting_tool", 1)
        sqlite_app._executor.clock.advance(590)
        assert (run.wait(0.3), len(provider.requests)) == ("awaiting_tool", 1)
        sqlite_app._executor.clock.advance(10)
        assert run.result(30) == "hi"


@pytest.mark.parametrize(
    ("status", "error"),
    [(429, {"message": "no credit", "code": "insufficient_quota"}), (401, {"message": "bad key sk-test"}), (400, {})],
)
def test_a_permanent_error_fails_at_once_and_can_be_retried(sqlite_app, status, error):
    with Provider((status, {"error": error}), chat_reply("hi")) as provider:
        run = sqlite_app.agent("a", model=create_openai_model(provider)).start("go")
        assert (run.wait(), len(provider.requests)) == ("failed", 1)
        assert "sk-test" not in str(run.details()) + str(run.steps())
        run.retry()
        assert run.result() == "hi"


def test_an_api_key_may_depend_on_the_tenant(sqlite_app):
    with Provider(chat_reply("a"), chat_reply("b")) as provider:
        agent = sqlite_app.agent(
            "a",
            model=create_openai_model(
                provider, api_key=lambda ctx: {"acme": "key-1", "globex": "key-2"}.get(ctx.tenant)
            ),
        )
        assert [agent.options(tenant=tenant).run("go") for tenant in ("acme", "globex")] == ["a", "b"]
        with pytest.raises(RunFailed, match="returned no key"):
            agent.run("go")
    assert [headers["Authorization"] for headers in provider.headers] == ["Bearer key-1", "Bearer key-2"]


def test_the_environments_key_is_not_sent_to_another_server(sqlite_app, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real")
    with Provider(chat_reply("hi")) as provider:
        sqlite_app.agent("a", model=create_openai_model(provider, api_key=None)).run("go")
    assert provider.headers[0]["Authorization"] == "Bearer none"


@pytest.mark.parametrize(
    ("model", "message"), [("anthropic:claude-sonnet-4-5", "Set the `ANTHROPIC_API_KEY`"), ("acme:big", "acme")]
)
def test_a_missing_key_or_unknown_provider_is_one_clear_line(sqlite_app, model, message):
    run = sqlite_app.agent("a", model=model).start("go")
    assert run.wait() == "failed"
    assert message in run.reason
    assert "traceback" not in run.details().error


def test_a_plain_function_is_not_taken_for_a_tool():
    with pytest.raises(DefinitionError, match="not a tool"):
        Handrail().agent("a", model="openai:gpt-5", tools=[len])

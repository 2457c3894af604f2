"""Each limit is tested with a model that exceeds it, and with a crash that must repeat no finished model call."""

import asyncio

import pytest

from handrail import DefinitionError, Handrail, InvalidInput, Limits, RunFailed, ToolError
from handrail.agents.json_text import find_json
from handrail.models.base import Reply, ToolRequest
from handrail.testing import ScriptedModel, call
from tests.agents.helpers import define_get_page, get_tool_results, request_next_page, start_with_crashes


@pytest.mark.parametrize(
    ("limit", "expected_reason"),
    [({"turns": 3}, "3 turns"), ({"tokens": 1100}, "tokens"), ({"cost": 1.1}, "$"), ({"seconds": "5m"}, "seconds")],
)
def test_a_model_that_never_answers_is_stopped_until_a_person_renews_the_limit(sqlite_harness, limit, expected_reason):
    @sqlite_harness.app.tool(effect="read")
    def get_page(page: int) -> str:
        sqlite_harness.app._executor.clock.advance(100)
        return "nothing " * 100

    model = ScriptedModel(then=request_next_page, price=(1000, 1000))
    agent = sqlite_harness.app.agent("a", model=model, tools=[get_page], limits=Limits(**limit))
    run = start_with_crashes(sqlite_harness, agent, "a.model", "get_page")
    [request] = run.approvals()
    assert (request.kind, model.calls(), expected_reason in request.reason) == ("limit", 3, True)
    request.approve(by="dana")
    sqlite_harness.drain()
    granted = model.calls()
    assert 3 < granted <= 6
    run.approvals()[0].reject(by="dana")
    sqlite_harness.drain()
    outcome = run.outcome()
    assert (outcome.status, outcome.code, model.calls()) == ("error", "limit_exceeded", granted)
    assert "dana did not let it go on" in outcome.message
    assert "Limits" in outcome.action


@pytest.mark.parametrize("follows_instruction", [True, False])
def test_a_partial_answer_is_marked_even_if_the_model_will_not_stop(sqlite_harness, follows_instruction):
    model = ScriptedModel(
        request_next_page, request_next_page, "So far, nothing." if follows_instruction else request_next_page
    )
    get_page, pages_read = define_get_page(sqlite_harness.app)
    agent = sqlite_harness.app.agent("a", model=model, tools=[get_page], limits=Limits(turns=2, on_exceeded="partial"))
    outcome = start_with_crashes(sqlite_harness, agent, "get_page").outcome()
    assert (outcome.status, outcome.code, model.calls(), pages_read) == ("partial", "limit_exceeded", 3, [0, 1])
    assert (
        outcome.output
        == "So far, nothing.\n\n" * follows_instruction + "[Partial answer. a has used 2 turns without an answer.]"
    )
    assert "Call no more tools" in model.conversations[-1].turns[-1]


def test_a_cost_limit_needs_a_price_only_if_it_was_asked_for(sqlite_app):
    model = ScriptedModel("hi")
    model.price = None
    assert sqlite_app.agent("default", model=model).run("go") == "hi"
    with pytest.raises(RunFailed, match="price of scripted is unknown"):
        sqlite_app.agent("strict", model=model, limits=Limits(cost=10)).run("go")
    assert model.calls() == 1


def test_the_fourth_identical_call_is_refused_and_the_fifth_exceeds_the_limit(sqlite_harness):
    get_page, pages_read = define_get_page(sqlite_harness.app)
    model = ScriptedModel(*[call("get_page", page=1)] * 6, "done")
    run = start_with_crashes(
        sqlite_harness, sqlite_harness.app.agent("a", model=model, tools=[get_page]), "a.model", "get_page"
    )
    assert "you have made this exact call 3 times" in get_tool_results(model)[0][1]
    [request] = run.approvals()
    assert (model.calls(), pages_read, "keeps repeating" in request.reason) == (5, [1] * 3, True)
    request.approve(by="dana")
    sqlite_harness.drain()
    assert (run.result(), pages_read) == ("done", [1] * 4)


def test_a_model_that_changes_its_call_after_a_refusal_succeeds(sqlite_harness):
    get_page, pages_read = define_get_page(sqlite_harness.app)
    model = ScriptedModel([call("get_page", page=1)] * 6, call("get_page", page=2), "done")
    run = sqlite_harness.start(sqlite_harness.app.agent("a", model=model, tools=[get_page]), "go")
    assert (run.outcome().status, sorted(pages_read)) == ("success", [1, 1, 1, 2])


def test_a_tool_is_not_called_past_its_cap(sqlite_harness):
    get_page, pages_read = define_get_page(sqlite_harness.app)
    model = ScriptedModel(call("get_page", page="first"), then=request_next_page)
    limits = Limits(calls={"get_page": 2}, on_exceeded="fail")
    outcome = start_with_crashes(
        sqlite_harness, sqlite_harness.app.agent("a", model=model, tools=[get_page], limits=limits), "get_page"
    ).outcome()
    assert (pages_read, model.calls()) == ([1, 2], 5)
    assert "may be called 2 times" in get_tool_results(model)[0][1]
    assert "past its cap" in outcome.message


def test_at_most_four_tools_run_at_once(sqlite_app):
    running, concurrency_samples, barrier = set(), [], asyncio.Barrier(4)

    @sqlite_app.tool(effect="read", timeout=10, retries=0)
    async def get_page(page: int) -> int:
        running.add(page)
        await barrier.wait()
        concurrency_samples.append(len(running))
        running.remove(page)
        return page

    model = ScriptedModel([call("get_page", page=page) for page in range(12)], "done")
    assert sqlite_app.agent("a", model=model, tools=[get_page]).run("go") == "done"
    assert (max(concurrency_samples), get_tool_results(model)) == (4, [("success", str(page)) for page in range(12)])


def test_a_crash_among_parallel_calls_repeats_no_model_call(sqlite_harness):
    get_page, pages_read = define_get_page(sqlite_harness.app)
    model = ScriptedModel([call("get_page", page=page) for page in range(12)], "done")
    run = start_with_crashes(
        sqlite_harness, sqlite_harness.app.agent("a", model=model, tools=[get_page]), "get_page", "get_page"
    )
    assert (run.result(), model.calls(), set(pages_read)) == ("done", 2, set(range(12)))


def test_a_tool_that_fails_three_times_in_a_row_is_refused_and_the_answer_says_so(sqlite_harness):
    pages_read = []

    @sqlite_harness.app.tool(effect="read")
    def get_page(page: int) -> str:
        pages_read.append(page)
        if page == 2:
            return "found"
        raise ToolError("The index is down.")

    model = ScriptedModel(*[request_next_page] * 7, "All is well!")
    outcome = start_with_crashes(
        sqlite_harness, sqlite_harness.app.agent("a", model=model, tools=[get_page]), "get_page", "a.model"
    ).outcome()
    assert (pages_read, model.calls()) == ([0, 1, 2, 3, 4, 5], 8)
    assert get_tool_results(model)[0][1].startswith("Not run. get_page has failed 3 times in a row")
    assert (outcome.status, outcome.code) == ("partial", "tool_unavailable")
    assert outcome.output.startswith("All is well!\n\n[Partial answer. It lacks what get_page would have given")


def test_child_agents_spend_their_parents_budget_and_a_person_is_asked_once(sqlite_harness):
    get_page, _ = define_get_page(sqlite_harness.app)
    child_model = ScriptedModel(then=request_next_page)
    child = sqlite_harness.app.agent("child", model=child_model, tools=[get_page], limits=Limits(turns=100))
    parent_model = ScriptedModel([call("child", prompt="left"), call("child", prompt="right")])
    agent = sqlite_harness.app.agent("parent", model=parent_model, tools=[child], limits=Limits(turns=6))
    run = start_with_crashes(sqlite_harness, agent, "child.setup")
    [request] = run.approvals()
    assert ("parent has used 6 turns" in request.reason, child_model.calls()) == (True, 5)
    request.reject(by="dana")
    sqlite_harness.drain()
    assert (run.outcome().code, child_model.calls(), parent_model.calls()) == ("limit_exceeded", 5, 1)


def test_a_fork_counts_the_usage_of_its_original(sqlite_harness):
    get_page, _ = define_get_page(sqlite_harness.app)
    model = ScriptedModel(request_next_page, "done", price=(1, 1))
    run = sqlite_harness.start(
        sqlite_harness.app.agent("a", model=model, tools=[get_page], limits=Limits(tokens=1)), "go"
    )
    while requests := run.approvals():
        requests[0].approve(by="dana")
        sqlite_harness.drain()
    fork = run.fork(step=run.steps()[-1].number)
    sqlite_harness.drain()
    assert (fork.state, model.calls()) == ("done", 3)


@pytest.mark.parametrize(
    ("arguments_text", "expected_amounts"),
    [
        ('```json\n{"amount": 5}\n```', [5]),
        ('Sure, here you are: {"amount": 5} Thanks!', [5]),
        ('Here:\n```json\n{"amount": 5}\n```\nDone.', [5]),
        ('{"amount": 5} or rather 50', []),
        ('{"amount": 5}{"amount": 50}', []),
        ('{"amount": 5, "amount": 50}', []),
        ('{"amount": 5', []),
        ('{"x": {"amount": 5}', []),
        ("{'amount': 5}", []),
        ("[" * 50_000, []),
    ],
    ids=range(10),
)
def test_the_arguments_of_a_write_are_unwrapped_but_never_guessed(sqlite_app, arguments_text, expected_amounts):
    amounts = []

    @sqlite_app.tool(effect="write", approval=False)
    def send_payment(amount: int) -> None:
        amounts.append(amount)

    model = ScriptedModel(ToolRequest("x", "send_payment", arguments_text), "ok")
    assert (sqlite_app.agent("a", model=model, tools=[send_payment]).run("go"), amounts) == ("ok", expected_amounts)
    assert expected_amounts or get_tool_results(model)[0][1].startswith("Bad arguments for send_payment")


def test_finding_json_leaves_the_value_as_it_was():
    assert find_json('Step 2: {"code": "```py\\n{x}\\n```"}') == '{"code": "```py\\n{x}\\n```"}'
    assert [find_json(text) for text in ('"a {b}"', "```\n42\n```")] == ['"a {b}"', "42"]
    with pytest.raises(InvalidInput, match="one JSON value"):
        find_json("[1] and [2]")


def test_a_model_that_keeps_sending_malformed_calls_is_asked_a_bounded_number_of_times(sqlite_harness):
    get_page, pages_read = define_get_page(sqlite_harness.app)
    malformed_calls = [ToolRequest("x", "get_page", "{" * count) for count in range(1, 9)]
    model = ScriptedModel(
        *malformed_calls[:3], call("get_page", page=7), *malformed_calls[3:6], call("lok"), "unreached"
    )
    agent = sqlite_harness.app.agent("a", model=model, tools=[get_page], limits=Limits(on_exceeded="fail"))
    outcome = start_with_crashes(sqlite_harness, agent, "get_page", "a.model").outcome()
    assert (outcome.message, model.calls(), pages_read) == ("a has sent malformed calls in 4 turns in a row.", 8, [7])


def test_a_long_result_is_stored_whole_and_read_in_pages(sqlite_harness):
    long_text = "a" * 15_000 + "NEEDLE" + "b" * 10_000

    @sqlite_harness.app.tool(effect="read")
    def get_report() -> str:
        return long_text

    thinking = Reply.from_parts(calls=[call("get_report")])
    thinking.message["parts"].insert(0, {"part_kind": "thinking", "content": "Hm.", "signature": "bound"})
    pages = [call("read_result", result=1, **options) for options in ({"offset": 20_000}, {"find": "NEEDLE"})]
    model = ScriptedModel(thinking, [*pages, call("read_result", result=9)], "done")
    run = start_with_crashes(
        sqlite_harness, sqlite_harness.app.agent("a", model=model, tools=[get_report]), "get_report"
    )
    first, second, _ = model.conversations
    assert [[tool.name for tool in conversation.tools] for conversation in (first, second)] == [
        ["get_report"],
        ["get_report", "read_result"],
    ]
    assert not second.turns[1].has_thinking  # The new tool list invalidates its signature.
    preview = second.turns[2][0].content
    assert (preview[:10_001], "offset=10000" in preview, len(preview) < 10_200) == ("a" * 10_000 + "\n", True, True)
    (_, last), (_, found), (missing, _) = get_tool_results(model)
    assert (last.startswith(long_text[20_000:]), "NEEDLE" in found, missing) == (True, True, "failed")
    assert [step.output for step in run.steps() if step.name == "get_report"] == [long_text]


def test_a_deploy_that_changes_every_guard_leaves_a_suspended_agent_unchanged(tmp_path):
    def create_app(new):
        app = Handrail(f"sqlite:///{tmp_path}/handrail.db")
        get_report = app.tool_from_schema(
            "get_report", {}, lambda: "x" * 500, effect="read", max_output_chars=9000 if new else 100
        )
        send_payment = app.tool_from_schema("send_payment", {}, lambda: "paid", effect="write")
        sub_agents = (
            [] if new else [app.agent("helper", model=ScriptedModel(call("get_report"), "helped"), tools=[get_report])]
        )
        model = ScriptedModel(
            *[call("get_report")] * 3,
            call("helper", prompt="go"),
            call("read_result", result=1),
            call("send_payment"),
            "done",
        )
        limits = Limits(repeats=1, turns=1, parallel_tools=1, on_exceeded="fail") if new else Limits()
        app.agent(
            "a", model=model, tools=[send_payment, *sub_agents, get_report], limits=limits, evidence=new, hand_over=new
        )
        return app, model

    old, _ = create_app(new=False)
    run = old.workflows["a"].start("go")
    assert run.wait() == "waiting_for_approval"
    old.close()
    new, model = create_app(new=True)
    new.approvals()[0].approve(by="dana")
    assert (new.get_run(run.id).result(10), model.calls()) == ("done", 1)
    assert model.conversations[0].turns[8][0].content == "helped"
    new.close()


@pytest.mark.parametrize(
    "limits", [{"turns": 0}, {"cost": float("nan")}, {"repeats": True}, {"calls": {"x": 0}}, {"on_exceeded": "stop"}]
)
def test_invalid_limits_are_refused(limits):
    with pytest.raises(DefinitionError):
        Limits(**limits)

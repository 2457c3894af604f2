import re
from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic import BaseModel

from handrail import (
    Approval,
    DefinitionError,
    Instructions,
    InvalidInput,
    Limits,
    NotAllowed,
    Pipeline,
    RunFailed,
    ToolError,
)
from handrail.testing import ScriptedModel, call
from tests.agents.helpers import define_get_page, get_tool_results, start_with_crashes


class Ticket(BaseModel):
    order: str
    amount: Decimal = Decimal(0)


@dataclass
class DataclassTicket:
    order: str


class Resolution(BaseModel):
    refunded: bool
    reply: str


VALID_ANSWER = Resolution(refunded=False, reply="Sorry.")


def test_an_input_field_that_the_type_does_not_declare_is_refused(sqlite_app):
    class UrgentTicket(Ticket):
        deadline: str = "today"

    agent = sqlite_app.agent("a", model=ScriptedModel("Done."), input=Ticket)

    @sqlite_app.workflow
    async def escalate_ticket() -> str:
        return await agent(UrgentTicket(order="A1"))

    with pytest.raises(InvalidInput, match="deadline: this field of UrgentTicket"):
        agent.start(UrgentTicket(order="A1"))
    with pytest.raises(RunFailed, match="deadline: this field of UrgentTicket"):
        escalate_ticket.run()


def test_an_answers_unset_fields_stay_unset_and_other_agents_read_their_defaults(sqlite_app):
    clerk = sqlite_app.agent("clerk", model=ScriptedModel({"order": "A1"}), output=Ticket)
    assert clerk.run("Go").model_fields_set == {"order"}
    model = ScriptedModel(call("clerk", prompt="Go"), "Done.")
    sqlite_app.agent("a", model=model, tools=[clerk]).run("Go")
    assert get_tool_results(model) == [("success", '{"order": "A1", "amount": "0"}')]


def test_typed_input_is_given_whole_or_by_field_and_checked_before_it_is_stored(sqlite_app):
    model = ScriptedModel(lambda conversation: conversation.turns[0])
    agent = sqlite_app.agent("a", model=model, input=Ticket)
    answers = {agent.run(Ticket(order="A1")), agent.run(order="A1"), agent.run({"order": "A1"})}
    assert answers == {'{"order":"A1","amount":"0"}'}
    assert sqlite_app.agent("b", model=model, input=DataclassTicket).run(DataclassTicket("A1")) == '{"order":"A1"}'
    with pytest.raises(InvalidInput, match="amount"):
        agent.start(order="A1", amount="lots")
    assert len(sqlite_app.runs()) == 4


def test_an_invalid_answer_is_asked_for_again_with_the_reason(sqlite_harness):
    model = ScriptedModel(
        "I refunded it", {"refunded": "perhaps"}, f"Here:\n```json\n{VALID_ANSWER.model_dump_json()}\n```"
    )
    run = start_with_crashes(
        sqlite_harness, sqlite_harness.app.agent("a", model=model, output=Resolution), "a.model", "a.check"
    )
    assert (run.result(), run.outcome().status, model.calls()) == (VALID_ANSWER, "success", 3)
    assert '"refunded"' in model.conversations[0].instructions
    assert "reply: Field required" in model.conversations[2].turns[-1]


def test_re_asking_is_bounded_and_a_retry_asks_once_more(sqlite_harness):
    answers = ["no", "never", VALID_ANSWER]
    model = ScriptedModel(then=lambda _: answers.pop(0))
    run = sqlite_harness.start(
        sqlite_harness.app.agent("a", model=model, output=Resolution, limits=Limits(reasks=1)), "go"
    )
    outcome = run.outcome()
    assert (outcome.status, outcome.code, outcome.output, model.calls()) == ("error", "invalid_output", None, 2)
    assert "Retry" in outcome.action
    run.retry()
    sqlite_harness.drain()
    assert run.result() == VALID_ANSWER


def test_the_fallback_reply_is_returned_and_is_marked_partial(sqlite_harness):
    model = ScriptedModel(then="no")
    agent = sqlite_harness.app.agent("a", model=model, output=Resolution, fallback_reply=VALID_ANSWER)
    outcome = start_with_crashes(sqlite_harness, agent, "a.check").outcome()
    assert (outcome.status, outcome.code, outcome.output, model.calls()) == (
        "partial",
        "invalid_output",
        VALID_ANSWER,
        4,
    )


def test_a_workflow_can_branch_on_an_agents_outcome(sqlite_app):
    agents = [
        sqlite_app.agent("good", model=ScriptedModel([1, 2]), output=list[int]),
        sqlite_app.agent("half", model=ScriptedModel(then="x"), output=list[int], fallback_reply=[]),
        sqlite_app.agent("bad", model=ScriptedModel()),
    ]

    @sqlite_app.workflow
    async def attempt_all() -> list:
        outcomes = [await agent.attempt("go") for agent in agents]
        return [[outcome.status, outcome.code, outcome.output] for outcome in outcomes]

    outcome = attempt_all.start().outcome()
    assert outcome.output == [
        ["success", None, [1, 2]],
        ["partial", "invalid_output", []],
        ["error", "model_error", None],
    ]
    assert outcome.status == "partial"


def test_a_cancelled_run_has_an_outcome_too(sqlite_app):
    run = sqlite_app.agent("a", model=ScriptedModel()).start("go")
    run.cancel(by="dana")
    assert (run.outcome().code, run.outcome().message) == ("run_cancelled", "Cancelled by dana")


def build_citing_reply(answer, *tools):
    def build_reply(conversation):
        seen = [result for turn in conversation.turns if isinstance(turn, list) for result in turn]
        steps = {result.request.name: int(re.match(r"\[step (\d+)\]", result.content)[1]) for result in seen}
        return {"answer": answer, "evidence": [{"step": steps[step], "tool": tool} for step, tool in tools]}

    return build_reply


@pytest.mark.parametrize(
    ("cited", "problem"),
    [
        ([("refund", "refund")], "is not a call to refund that succeeded"),
        ([("get_page", "refund")], "is not a call to refund that succeeded"),
        ([("get_page", "get_page")], "claims what only refund can do"),
        ([], "cites no evidence"),
    ],
)
def test_an_answer_that_claims_a_refund_that_did_not_happen_is_rejected(sqlite_harness, cited, problem):
    get_page, _ = define_get_page(sqlite_harness.app)

    @sqlite_harness.app.tool(effect="write", approval=False)
    def refund() -> None:
        raise ToolError("The card has expired.")

    model = ScriptedModel(
        [call("get_page", page=1), call("refund")],
        build_citing_reply("Refunded!", *cited),
        build_citing_reply("It failed.", ("get_page", "get_page")),
    )
    agent = sqlite_harness.app.agent("a", model=model, tools=[get_page, refund], evidence={refund: r"\brefunded"})
    outcome = start_with_crashes(sqlite_harness, agent, "a.check").outcome()
    assert problem in model.conversations[2].turns[-1]
    assert (outcome.output, outcome.evidence, model.calls()) == ("It failed.", [{"step": 3, "tool": "get_page"}], 3)


def test_a_claim_may_be_a_function_of_a_typed_answer_and_rest_on_a_sub_agents_call(sqlite_app):
    refund = sqlite_app.tool_from_schema("refund", {}, lambda: "ok", effect="write", approval=False)
    clerk = sqlite_app.agent("clerk", model=ScriptedModel(call("refund"), "Paid."), tools=[refund])

    def build_answer(conversation):
        step = re.search(r"refund \[step (\d+)\]", conversation.turns[-1][0].content)[1]
        return {"answer": {"refunded": True, "reply": "Done."}, "evidence": [{"step": step, "tool": "refund"}]}

    model = ScriptedModel(call("clerk", prompt="pay"), build_answer)
    agent = sqlite_app.agent(
        "a", model=model, tools=[clerk], output=Resolution, evidence={"refund": lambda r: r.refunded}
    )
    assert agent.run("go").refunded


def test_a_person_takes_over_and_gives_the_typed_answer(sqlite_harness):
    model = ScriptedModel(call("hand_over", reason="It is a legal threat."))
    agent = sqlite_harness.app.agent("a", model=model, output=Resolution, hand_over=Approval(approvers=["user:dana"]))
    run = start_with_crashes(sqlite_harness, agent, "a.model")
    [request] = run.approvals()
    assert (request.kind, request.reason) == ("question", "a hands over: It is a legal threat.")
    with pytest.raises(NotAllowed):
        request.answer(VALID_ANSWER, by="sam")
    with pytest.raises(InvalidInput):
        request.answer("Sorry.", by="dana")
    request.answer(VALID_ANSWER, by="dana")
    sqlite_harness.drain()
    assert (run.result(), run.outcome().code, model.calls()) == (VALID_ANSWER, "handed_over", 1)


def test_the_model_is_notified_when_nobody_takes_over(sqlite_harness):
    model = ScriptedModel(call("hand_over", reason="Help."), "I cannot help.")
    run = sqlite_harness.start(sqlite_harness.app.agent("a", model=model, hand_over=Approval(expires="1h")), "go")
    sqlite_harness.advance("1h")
    assert (run.result(), get_tool_results(model)[0][0]) == ("I cannot help.", "denied")


def create_echo_model():
    return ScriptedModel(lambda conversation: conversation.instructions)


def test_templates_are_filled_in_layers_and_input_is_never_taken_for_a_template(sqlite_app, tmp_path):
    (tmp_path / "domain.j2").write_text("Use {{ tools.get_page }} for {{ input.order }}.\n")
    get_page, _ = define_get_page(sqlite_app)

    async def get_tier(ctx):
        return f"{ctx.tenant}-gold"

    variables = {"shop": "Acme", "tier": get_tier}
    layers = Instructions(
        "You work for {{ shop }}.", tmp_path / "domain.j2", "{{ session }}: {{ tier }}", variables=variables
    )
    agent = sqlite_app.agent("a", model=create_echo_model(), instructions=layers, input=Ticket, tools=[get_page])
    answer = agent.options(tenant="t", session="s").run(order="{{ shop }}")
    assert answer == "You work for Acme.\n\nUse get_page for {{ shop }}.\n\ns: t-gold"
    assert sqlite_app.check_agents()[0].errors == []


def test_a_function_gives_the_instructions_once(sqlite_harness):
    instruction_calls = []
    agent = sqlite_harness.app.agent(
        "a", model=create_echo_model(), instructions=lambda ctx: instruction_calls.append(1) or f"About {ctx.input}"
    )
    assert (start_with_crashes(sqlite_harness, agent, "a.setup").result(), instruction_calls) == ("About go", [1])


def test_check_reports_what_is_undefined_and_such_a_run_calls_no_model(sqlite_app):
    tools = [
        sqlite_app.tool_from_schema(f"t{n}", {}, lambda: None, effect="read", description="x" * 6000 * bool(n))
        for n in range(21)
    ]
    model, layers = (
        create_echo_model(),
        Instructions("{{ shopp }} {{ tools.refund }}", session="{{ input.id }} {{ today }}"),
    )
    agent = sqlite_app.agent("a", model=model, instructions=layers, tools=tools, input=Ticket)
    [report] = sqlite_app.check_agents()
    assert [re.search(r'undefined (.*) "(\w+)"', error).groups() for error in report.errors] == [
        ("variable", "shopp"),
        ("tool", "refund"),
        ("input field", "id"),
    ]
    assert [warning[:12] for warning in report.warnings] == ["t0 has no de", "It has 21 to", "Its instruct"]
    assert 30_000 < report.prompt_tokens < 31_000
    with pytest.raises(RunFailed, match="'shopp' is undefined"):
        agent.run(order="A1")
    assert model.calls() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": int}, "with fields"),
        ({"output": ScriptedModel}, "Pydantic can store"),
        ({"output": Resolution, "fallback_reply": "Sorry"}, "does not fit"),
        ({"evidence": {"refund": "x"}}, "not one of its tools"),
        ({"limits": Limits(calls={"x": 1})}, "not one of its tools"),
        ({"memory": True}, "app.memory"),
        ({"strategy": "plan"}, "PlanAndExecute"),
        ({"prompt": "x"}, "not an option"),
        ({"limits": {"turns": 3}}, "limits of the agent a must be"),
        ({"tools": "refund"}, "tools of the agent a must be a list"),
        ({"evidence": {"refund": 1}}, "evidence of the agent a must be"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(sqlite_app, options, message):
    with pytest.raises(DefinitionError, match=message):
        sqlite_app.agent("a", model=ScriptedModel(), **options)


def test_invalid_templates_models_and_pipelines_are_refused(sqlite_app):
    with pytest.raises(DefinitionError, match="Line 2 of the domain"):
        Instructions("fine", "\n{% if %}")
    with pytest.raises(DefinitionError, match="needs a model"):
        sqlite_app.agent("a")
    stages = (
        sqlite_app.agent("b", model=create_echo_model()),
        sqlite_app.agent("c", model=create_echo_model(), input=Ticket),
    )
    with pytest.raises(DefinitionError, match="give b an output"):
        sqlite_app.agent("d", strategy=Pipeline(*stages))

"""Identical writes in one model reply run once."""

import uuid
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from handrail import Handrail, Limits, PlanAndExecute, Supervisor, ToolError, evaluate, record_cases
from handrail.models.base import ToolRequest
from handrail.testing import Harness, ScriptedModel, call
from tests.agents.helpers import WordCountEmbedder, define_get_page, get_tool_results, start_with_crashes


class Address(BaseModel):
    city: str
    country: str = "NO"


class Receipt(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


def define_refund(app, **options):
    amounts = []

    @app.tool(effect="write", **{"approval": False, **options})
    def refund(
        amount: Decimal,
        count: int = 1,
        to: Address | None = None,
        tags: list[str] | None = None,
        flag: bool | int = 0,
        receipt: Receipt | None = None,
    ) -> str:
        amounts.append(amount)
        if amount < 0:
            raise ToolError("The amount is negative.")
        return "refunded"

    return refund, amounts


@pytest.mark.parametrize(
    ("first", "second", "expected_count"),
    [
        ('{"amount": 42, "count": 2}', '{"count":2,"amount":42}', 1),
        ('{"amount": 42, "count": 2}', '{"amount": "42.00", "count": "2"}', 1),
        ('{"amount": 42}', '{"amount": 42.0, "count": 1, "to": null}', 1),
        ('{"amount": 1, "to": {"city": "Oslo"}}', '{"amount": 1, "to": {"country": "NO", "city": "Oslo"}}', 1),
        ('{"amount": 1, "tags": ["a"]}', '{"amount": 1, "tags": "[\\"a\\"]"}', 1),
        ('{"amount": 1, "receipt": {}}', '{"receipt": {}, "amount": 1}', 1),
        ('{"amount": 42}', '{"amount": 43}', 2),
        ('{"amount": "1.000000000000000001"}', '{"amount": "1.000000000000000002"}', 2),
        ('{"amount": 1, "tags": ["a", "b"]}', '{"amount": 1, "tags": ["b", "a"]}', 2),
        ('{"amount": 1, "flag": true}', '{"amount": 1, "flag": 1}', 2),
        ('{"amount": 1} or 2', '{"amount": 1}', 1),
    ],
)
def test_calls_are_compared_after_validation(sqlite_harness, first, second, expected_count):
    refund, amounts = define_refund(sqlite_harness.app)
    model = ScriptedModel([ToolRequest("id", "refund", text) for text in (first, second)], "Done.")
    assert sqlite_harness.start(sqlite_harness.app.agent("a", model=model, tools=[refund]), "Go").result() == "Done."
    assert len(amounts) == expected_count


def test_a_json_schemas_defaults_count(sqlite_harness):
    sent = []
    schema = {"properties": {"to": {"type": "string"}, "copies": {"type": "integer", "default": 1}}}
    send = sqlite_harness.app.tool_from_schema(
        "send", schema, lambda **kwargs: sent.append(kwargs), effect="write", approval=False
    )
    model = ScriptedModel([call("send", to="sam"), call("send", to="sam", copies=1)], "Done.")
    sqlite_harness.start(sqlite_harness.app.agent("a", model=model, tools=[send]), "Go")
    assert len(sent) == 1


def test_one_approval_is_requested_and_the_model_is_notified_across_a_crash(harness):
    refund, amounts = define_refund(harness.app, approval=True)
    get_page, pages = define_get_page(harness.app)
    model = ScriptedModel([call("get_page", page=1), call("refund", amount=5)] * 2, "Done.")
    agent = harness.app.agent("a", model=model, tools=[refund, get_page], limits=Limits(calls={"refund": 1}))
    run = start_with_crashes(harness, agent, "a.model")
    [request] = run.approvals()
    request.approve(by="dana")
    harness.drain()
    assert (run.result(), amounts, pages) == ("Done.", [5], [1, 1])
    outcome, text = get_tool_results(model)[3]
    assert (outcome, text.startswith("Not run again: this call is identical to call 2 ")) == ("success", True)


def test_duplicates_share_a_failure_that_counts_once(sqlite_harness):
    refund, amounts = define_refund(sqlite_harness.app)
    model = ScriptedModel([call("refund", amount=-1)] * 3, "Done.")
    run = sqlite_harness.start(sqlite_harness.app.agent("a", model=model, tools=[refund]), "Go")
    assert (amounts, [outcome for outcome, _ in get_tool_results(model)]) == ([-1], ["failed"] * 3)
    assert run.outcome().status == "success"


def test_an_identical_call_in_a_later_reply_runs(sqlite_harness):
    refund, amounts = define_refund(sqlite_harness.app)
    model = ScriptedModel([call("refund", amount=5)] * 2, call("refund", amount=5), "Done.")
    sqlite_harness.start(sqlite_harness.app.agent("a", model=model, tools=[refund]), "Go")
    assert amounts == [5, 5]


def test_a_plans_step_makes_a_duplicate_write_once(sqlite_harness):
    refund, amounts = define_refund(sqlite_harness.app)
    plan = {"steps": [{"id": "a", "goal": "Refund", "tools": ["refund"]}]}
    model = ScriptedModel("Done.", plan=plan, step=[[call("refund", amount=5)] * 2, "Refunded."])
    strategy = PlanAndExecute(route=False, reflect=False)
    run = sqlite_harness.start(sqlite_harness.app.agent("a", model=model, tools=[refund], strategy=strategy), "Go")
    assert (run.result(), amounts) == ("Done.", [5])


def test_a_sub_agent_runs_once_only_if_it_can_write(sqlite_harness):
    refund, amounts = define_refund(sqlite_harness.app)
    clerk = sqlite_harness.app.agent(
        "clerk", model=ScriptedModel([call("refund", amount=5)] * 2, "Done."), tools=[refund]
    )
    writer = sqlite_harness.app.agent("writer", model=(writer_model := ScriptedModel("A draft.")))
    model = ScriptedModel([call("clerk", prompt="Refund"), call("writer", prompt="Draft")] * 2, "Done.")
    sqlite_harness.start(sqlite_harness.app.agent("a", model=model, strategy=Supervisor(clerk, writer)), "Go")
    assert (amounts, writer_model.calls()) == ([5], 2)


def test_a_duplicate_conclusion_asks_for_one_approval(sqlite_harness):
    model = ScriptedModel([call("remember", conclusion="A fact.")] * 2, "Done.")
    agent = sqlite_harness.app.agent(
        "a", model=model, memory=sqlite_harness.app.memory("notes", embeddings=WordCountEmbedder(), learn="approval")
    )
    assert len(sqlite_harness.start(agent, "Go").approvals()) == 1


def test_a_deploy_that_changes_the_types_does_not_change_which_calls_were_duplicates(sqlite_url):
    def create_app(annotation):
        app = Handrail(sqlite_url)

        @app.tool(effect="write")
        def send_payment(amount: annotation) -> str:
            return "paid"

        app.agent(
            "a",
            model=ScriptedModel([call("send_payment", amount=5), call("send_payment", amount="5")], "Done."),
            tools=[send_payment],
        )
        return app

    old, new = create_app(int), create_app(int | str)
    with Harness(old, database_url=sqlite_url) as harness:
        run_id = harness.start(old.workflows["a"], "Go").id
    with Harness(new, database_url=sqlite_url) as harness:
        new.approvals()[0].approve(by="dana")
        harness.drain()
        assert new.get_run(run_id).state == "done"


def test_an_evaluation_of_recorded_replies_drops_the_same_duplicates(sqlite_harness):
    refund, _ = define_refund(sqlite_harness.app)
    agent = sqlite_harness.app.agent("a", model=ScriptedModel([call("refund", amount=5)] * 2, "Done."), tools=[refund])
    cases = record_cases(sqlite_harness.app, [sqlite_harness.start(agent, "Go")])
    [result] = evaluate(sqlite_harness.app, cases, recorded=True).scores[0].results
    assert result.problems == []

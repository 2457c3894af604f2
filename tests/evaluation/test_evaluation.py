"""Recording cases, comparing variants, and the isolation of an evaluation."""

import json
import textwrap

import pytest

import handrail
from handrail import Case, InvalidInput, PlanAndExecute, ToolError, Variant, evaluate, record_cases
from handrail.observability.evaluation_reports import compute_paired_interval, compute_wilson_interval
from handrail.testing import Harness
from handrail.testing.scripted_model import ScriptedModel, call
from tests.support.shell import Shell

GET_ORDER, REFUND = call("get_order", id="A1"), call("refund", id="A1", amount=5)


class LetterCountEmbedder(handrail.Embedder):
    name = "letters"

    async def embed(self, texts, *, is_query):
        return [[1.0, text.count("a") / 100] for text in texts]


def define_support_agent(app, *script, **options):
    effects = []

    @app.tool(effect="read")
    def get_order(id: str) -> dict:
        effects.append("get_order")
        if id != "A1":
            raise ToolError("no such order")
        return {"total": 5}

    @app.tool(effect="write", queue="payments")
    def refund(id: str, amount: int) -> str:
        effects.append("refund")
        return "refunded"

    model = ScriptedModel(*script or (GET_ORDER, REFUND, "Refunded."), price=(1, 2))
    return app.agent("support", model=model, tools=[get_order, refund], **options), model, effects


def run_to_completion(harness, workflow, *args, answer=None):
    run = harness.start(workflow, *args)
    while requests := run.approvals():
        requests[0].answer(answer, by="dana") if requests[0].kind == "question" else requests[0].approve(by="dana")
        harness.drain()
    return run


@pytest.fixture
def sqlite_harness(sqlite_app):
    with Harness(sqlite_app) as harness:
        yield harness


def list_problems(report, variant=-1):
    return [problem for result in report.scores[variant].results for problem in result.problems]


def test_a_set_passes_unchanged_and_variants_are_compared_with_no_effects(app, harness, tmp_path):
    support, model, effects = define_support_agent(app)
    run_to_completion(harness, support.options(id="r1", tenant="acme", principal="kim"), "Refund A1")
    handrail.write_cases(path := tmp_path / "set.jsonl", record_cases(app, workflow="support"))
    assert json.loads(path.read_text())["checks"] == [
        {"call": "get_order", "before": "refund"},
        {"call": "refund", "arguments": {"id": "A1", "amount": 5}},
        {"status": "success"},
    ]
    notices, runs = [], app.runs()
    app.on("approval.requested")(notices.append)
    effects.clear(), model.conversations.clear()

    assert (evaluate(app, path, recorded=True).scores[0].passed, model.calls()) == (1, 0)
    variants = [
        Variant(),
        Variant("hasty", model=ScriptedModel(REFUND, "Refunded.")),
        Variant("generous", model=ScriptedModel(GET_ORDER, GET_ORDER, call("refund", id="A1", amount=500), "Done.")),
        Variant("twice", model=ScriptedModel(GET_ORDER, REFUND, REFUND, "Done.")),
    ]
    report = evaluate(app, path, variants)

    current, _, generous, _ = report.scores
    assert (current.passed, current.turns, current.tokens, current.cost) == (
        1, 3, runs[-1].usage.tokens, pytest.approx(runs[-1].usage.cost),
    )  # fmt: skip
    assert list_problems(report, 1) == ['Step 3, "refund", came before any call to get_order.']
    assert list_problems(report, 2)[0] == 'Step 7, "refund", has no recording for {"id": "A1", "amount": 500}.'
    assert (generous.useless_calls, len(list_problems(report, 3))) == (2, 1)
    assert report.regressed and [comparison.broke[0].case for comparison in report.comparisons] == ["acme:r1"] * 3
    assert (effects, notices, app.runs(), app.approvals()) == ([], [], runs, [])


def test_a_case_sees_its_session_and_memory_and_alters_neither(sqlite_app, sqlite_harness):
    memory = sqlite_app.memory("notes", embeddings=LetterCountEmbedder())
    memory.add("Kim likes tea.", source="import")
    support, _, _ = define_support_agent(sqlite_app, GET_ORDER, "Found.", memory=memory)
    support.definition.model = ScriptedModel(
        then=lambda conversation: "Found." if isinstance(conversation.turns[-1], list) else GET_ORDER
    )
    run_to_completion(sqlite_harness, support.options(session="s"), "First question")
    cases = record_cases(
        sqlite_app, [run_to_completion(sqlite_harness, support.options(session="s"), "Second question")]
    )
    steps = [GET_ORDER, call("remember", conclusion="A1 costs 5.", steps=[4]), "Found."]
    learner = ScriptedModel("", "", *steps)  # The session's turn has two replies.
    before = sqlite_app.memories(), sqlite_app.get_session("s").history()

    report = evaluate(sqlite_app, cases, [Variant(model=learner), Variant("blank", model=learner, memory=False)])

    remembering, blank = str(learner.conversations[2].turns), str(learner.conversations[-1].turns)
    assert all(text in remembering for text in ("First question", "Kim likes tea.", "It will be kept"))
    assert "First question" in blank and "Kim likes tea." not in blank
    assert (list_problems(report, 0), (sqlite_app.memories(), sqlite_app.get_session("s").history())) == ([], before)


def test_a_workflows_children_timers_signals_questions_and_errors_come_from_the_recording(sqlite_app, sqlite_harness):
    support, _, effects = define_support_agent(sqlite_app, call("get_order", id="B2"), "Not found.")

    @sqlite_app.workflow
    async def mixed_workflow() -> list:
        found = await support.options(queue="other").map(["one", "two"])
        await handrail.sleep("3d")
        return [found, await handrail.receive("go"), await handrail.ask("Well?"), str(await handrail.uuid())]

    run = sqlite_harness.start(mixed_workflow)
    run.signal("go", 7), sqlite_harness.advance("3d")
    run.approvals()[0].answer("Yes", by="dana"), sqlite_harness.drain()
    [case] = record_cases(sqlite_app)
    effects.clear()
    changed = [case.model_copy(update={"id": name, name: []}) for name in ("answers", "signals", "replies")]

    whole, *others = evaluate(sqlite_app, [case, *changed], recorded=True).scores[0].results

    assert (whole.problems, whole.turns, effects) == ([], 4, [])
    expected = "asks a person, and no answer is recorded", "did not finish", "has no recorded reply"
    assert [text in result.problems[0] for text, result in zip(expected, others, strict=True)] == [True] * 3


def test_a_run_rated_wrong_is_a_case_to_fix_and_hand_overs_are_counted(sqlite_app, sqlite_harness):
    support, _, _ = define_support_agent(sqlite_app, call("hand_over", reason="Too hard"), hand_over=True)
    run_to_completion(sqlite_harness, support, "Unrated", answer="Ask later.")
    run_to_completion(sqlite_harness, support, "Rated", answer="No.").rate("wrong", comment="It can be refunded")
    cases = record_cases(sqlite_app, verdict="wrong")
    assert [(case.input, case.comment) for case in cases] == [({"prompt": "Rated"}, "It can be refunded")]

    report = evaluate(sqlite_app, cases, [Variant(), Variant("better", model=ScriptedModel("Yes."))])

    assert [(score.passed, score.hand_overs) for score in report.scores] == [(0, 1), (1, 0)]
    assert (report.regressed, len(report.comparisons[0].fixed)) == (False, 1)


def test_the_planner_and_reflector_can_be_turned_off(sqlite_app):
    plan = {"steps": [{"id": "a", "goal": "Think"}]}
    model = ScriptedModel("Done.", route={"route": "plan"}, plan=plan, step="Thought.", reflect={"score": 1})
    sqlite_app.agent("thinker", model=model, strategy=PlanAndExecute())
    variants = [Variant(), Variant("unreflective", reflector=False), Variant("plain", planner=False)]
    report = evaluate(sqlite_app, [Case(id="c", workflow="thinker", input={"prompt": "Go"})], variants, save=False)
    assert [(score.passed, score.turns) for score in report.scores] == [(1, 5), (1, 4), (1, 1)]


def test_every_kind_of_check_can_pass_and_fail(sqlite_app):
    define_support_agent(sqlite_app, GET_ORDER, {"total": 5, "notes": ["Paid in full"]})
    sqlite_app.agent(
        "typed",
        model=sqlite_app.workflows["support"].definition.model,
        tools=[sqlite_app.tools["get_order"]],
        output=dict,
    )
    pairs = [
        ({"never": "refund"}, {"never": "get_order"}),
        ({"never": "get_order", "arguments": {"id": "B"}}, {"call": "get_order", "arguments": {"id": "B"}}),
        ({"equals": 5, "field": "total"}, {"equals": 5, "field": "notes.3"}),
        ({"contains": "paid", "field": "notes.0"}, {"lacks": "PAID"}),
        ({"matches": "in f.ll"}, {"status": "partial"}),
    ]
    same = {"workflow": "typed", "input": {"prompt": "Go"}, "tools": [{"tool": "get_order", "result": {}}]}
    cases = [Case(id=str(check), checks=[check], **same) for pair in pairs for check in pair]
    report = evaluate(sqlite_app, cases, significant=True, save=False)
    assert [result.passed for result in report.scores[0].results] == [True, False] * 5
    assert report.regressed and not evaluate(sqlite_app, cases[:3], significant=True, save=False).regressed


def test_the_intervals_match_worked_examples():
    assert compute_wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert compute_paired_interval(0, 0, 8) == pytest.approx((-0.196, 0.196), abs=1e-3)
    assert compute_paired_interval(86, 150, 1600) == pytest.approx((-0.059, -0.021), abs=1e-3)


VALID_CASE = {"id": "a", "workflow": "support", "input": {"prompt": "Hi"}}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{oops", "Line 3: Invalid JSON"),
        ({**VALID_CASE, "chekcs": []}, "Line 3, field chekcs: Extra"),
        ({"id": "b", "input": {}}, "Line 3, field workflow: Field required"),
        ({**VALID_CASE, "checks": [{"never": "x"}, {"call": 1}]}, r"Line 3, field checks\[1\].call"),
        ({**VALID_CASE, "checks": [{"never": "x", "before": "y"}]}, "before does not go with never"),
        ({**VALID_CASE, "checks": [{"matches": "("}]}, "not a regular expression"),
        ({**VALID_CASE, "id": "b", "checks": [{"never": "refnud"}]}, r"Line 3, field checks\[0\].never: .*refnud"),
        (VALID_CASE, "Line 3, field id: Line 1 has the same"),
        ({**VALID_CASE, "id": "b", "workflow": "gone"}, "Line 3, field workflow: There is no workflow"),
        ({**VALID_CASE, "id": "b", "input": {"prompt": []}}, "Line 3, field input"),
    ],
)
def test_a_malformed_case_names_its_line_and_field_before_any_model_is_called(sqlite_app, tmp_path, line, message):
    _, model, _ = define_support_agent(sqlite_app)
    (path := tmp_path / "set.jsonl").write_text(
        f"{json.dumps(VALID_CASE)}\n\n{line if line == '{oops' else json.dumps(line)}"
    )
    with pytest.raises(handrail.HandrailError, match=message):
        evaluate(sqlite_app, path)
    with pytest.raises(InvalidInput, match="exists"):
        handrail.write_cases(path, [])
    assert model.calls() == 0


def test_the_command_line_rates_measures_and_exits_1_on_a_regression(sqlite_app, tmp_path):
    program = """
        from handrail import Handrail
        from handrail.testing.scripted_model import ScriptedModel, call
        app = Handrail()
        get_page = app.tool_from_schema("get_page", {"type": "object"}, lambda: 1 / 0, effect="read")
        send_payment = app.tool_from_schema("send_payment", {"type": "object"}, lambda: 1 / 0, effect="write")
        model = ScriptedModel(call("get_page"), call("send_payment"), "Paid.")
        app.agent("cashier", model=model, tools=[get_page, send_payment])
        app.agent("hasty", model=ScriptedModel(call("send_payment"), "Paid."), tools=[get_page, send_payment])
    """
    (tmp_path / "changed.py").write_text(textwrap.dedent(program))
    get_page = sqlite_app.tool_from_schema("get_page", {"type": "object"}, lambda: 1, effect="read")
    send_payment = sqlite_app.tool_from_schema(
        "send_payment", {"type": "object"}, lambda: 2, effect="write", approval=False
    )
    cashier = sqlite_app.agent(
        "cashier", model=ScriptedModel(call("get_page"), call("send_payment"), "Paid."), tools=[get_page, send_payment]
    )
    cashier.options(id="r1").run("Pay")
    shell = Shell(tmp_path)

    shell("feedback", "add", "r1", "right", "--comment", "Good", "--by", "dana")
    assert json.loads(shell("feedback", "export"))["feedback"][0]["comment"] == "Good"
    assert "at most 1 ms" in shell("targets", "first_response=0.0009", "accuracy=0.9")
    assert "missed" in shell("stats", "--check", code=1)
    shell("eval", "make", "set.jsonl", "--feedback", "right")
    output = shell(
        "eval", "run", "set.jsonl", "--app", "changed:app", "--variant", "current", "--variant", "hasty", code=1
    )
    assert 'broke r1: Step 3, "send_payment", came before any call to get_page.' in output

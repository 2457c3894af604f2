import asyncio

import pytest
from pydantic import BaseModel

from handrail import Handrail, Limits, ModelError, Pipeline, PlanAndExecute, Review, Supervisor
from handrail.testing import ScriptedModel, call
from tests.agents.helpers import define_get_page, get_tool_results, request_next_page, start_with_crashes

PASSING_SCORE = {"score": 0.9}


def build_plan(*goals, **extra):
    return {"steps": [{"id": goal, "goal": goal, **extra} for goal in goals]}


def get_goal(conversation):
    return conversation.turns[0].rpartition("Your step: ")[2]


def list_step_goals(model):
    return [get_goal(conversation) for conversation in model.conversations if conversation.purpose == "step"]


def define_planning_agent(app, tools=(), limits=None, settings=None, **scripts):
    scripts = {
        "route": {"route": "plan"},
        "step": lambda conversation: f"did {get_goal(conversation)}",
        "reflect": PASSING_SCORE,
        **scripts,
    }
    model = ScriptedModel(then=lambda conversation: conversation.turns[0], **scripts)
    return app.agent("a", model=model, tools=tools, limits=limits, strategy=PlanAndExecute(**settings or {})), model


@pytest.mark.parametrize(("route", "calls"), [({"route": "simple"}, 2), ("I would rather chat.", 5)])
def test_a_simple_task_goes_to_the_plain_loop_as_does_one_that_cannot_be_routed(sqlite_harness, route, calls):
    agent, model = define_planning_agent(sqlite_harness.app, route=route)
    assert (start_with_crashes(sqlite_harness, agent, "a.route.model").result(), len(model.conversations)) == (
        "go",
        calls,
    )


def test_independent_steps_run_at_once_and_a_crash_does_not_pay_for_the_plan_twice(sqlite_harness):
    barrier = asyncio.Barrier(2)

    async def reply_to_step(conversation):
        if get_goal(conversation) == "sum":
            return f"saw {conversation.turns[0].count('did ')}"
        await barrier.wait()
        return f"did {get_goal(conversation)}"

    steps = [{"id": "sum", "goal": "sum", "after": ["x", "y"]}, *build_plan("x", "y")["steps"]]
    agent, model = define_planning_agent(sqlite_harness.app, plan={"steps": steps}, step=reply_to_step)
    outcome = start_with_crashes(sqlite_harness, agent, "a.plan.model", "a.step.sum.model", "a.reflect.model").outcome()
    assert (outcome.status, "saw 2" in outcome.output) == ("success", True)
    assert [conversation.purpose for conversation in model.conversations] == [
        "route",
        "plan",
        *["step"] * 3,
        "reflect",
        "answer",
    ]


@pytest.mark.parametrize(
    ("invalid_plan", "problem"),
    [
        (build_plan("x", after=["x"]), "wait for each other"),
        (build_plan("x", after=["y"]), "which is no step"),
        (build_plan("x", tools=["wipe"]), "which is no tool"),
        (build_plan("x", "x"), "an id of its own"),
        (build_plan(*"abcdefghi"), "at most 8 steps"),
        (build_plan(), "at least 1 item"),
    ],
)
def test_a_plan_that_is_invalid_is_requested_again(sqlite_app, invalid_plan, problem):
    agent, model = define_planning_agent(sqlite_app, plan=[invalid_plan, build_plan("ok")])
    assert "did ok" in agent.run("go")
    assert (problem in model.conversations[2].turns[-1], list_step_goals(model)) == (True, ["ok"])


def test_a_step_cannot_use_a_tool_that_it_does_not_list(sqlite_harness):
    get_page, pages_read = define_get_page(sqlite_harness.app)
    paid = []
    send_payment = sqlite_harness.app.tool_from_schema(
        "send_payment", {}, lambda: paid.append(1), effect="write", approval=False
    )
    step = [[call("send_payment"), call("get_page", page=1)], "done"]
    agent, _ = define_planning_agent(
        sqlite_harness.app, [get_page, send_payment], plan=build_plan("x", tools=["get_page"]), step=step
    )
    assert (sqlite_harness.start(agent, "go").state, pages_read, paid) == ("done", [1], [])


def test_a_reflector_that_never_passes_gets_two_revisions_and_kept_steps_do_not_run_again(sqlite_harness):
    revisions = [{"score": 0.1, "gap": f"no {new}", "revision": build_plan("x", new)} for new in "yzw"]
    agent, model = define_planning_agent(sqlite_harness.app, plan=build_plan("x"), reflect=revisions)
    outcome = start_with_crashes(sqlite_harness, agent, "a.reflect.check", "a.step.z.model").outcome()
    assert (list_step_goals(model), model.calls("reflect")) == (["x", "y", "z"], 3)
    assert (outcome.status, outcome.code, outcome.message) == ("partial", "incomplete", "no w")


@pytest.mark.parametrize("advises", [True, False])
def test_an_unchanged_plan_stops_and_asks_a_person(sqlite_harness, advises):
    renamed = {"steps": [{"id": "again", "goal": " X "}]}
    reflect = [{"score": 0.2, "gap": "No prices.", "revision": renamed}, PASSING_SCORE]
    agent, model = define_planning_agent(
        sqlite_harness.app,
        plan=[build_plan("x"), lambda conversation: build_plan(conversation.turns[0].split()[-1])],
        reflect=reflect,
    )
    run = start_with_crashes(sqlite_harness, agent, "a.reflect.model")
    [request] = run.approvals()
    assert "No prices." in request.reason
    request.answer("Try catalogue", by="dana") if advises else request.reject(by="dana")
    sqlite_harness.drain()
    assert (run.outcome().status, list_step_goals(model)) == (
        ("success", ["x", "catalogue"]) if advises else ("partial", ["x"])
    )


def test_a_plan_that_runs_out_of_budget_gives_a_partial_answer(sqlite_harness):
    get_page, pages_read = define_get_page(sqlite_harness.app)
    steps = [*build_plan("x", tools=["get_page"])["steps"], *build_plan("y", after=["x"])["steps"]]
    agent, model = define_planning_agent(
        sqlite_harness.app,
        [get_page],
        Limits(turns=4, on_exceeded="partial"),
        plan={"steps": steps},
        step=request_next_page,
    )
    outcome = sqlite_harness.start(agent, "go").outcome()
    assert (outcome.status, outcome.code, pages_read, set(list_step_goals(model))) == (
        "partial",
        "limit_exceeded",
        [0, 1],
        {"x"},
    )


def test_a_retry_repeats_only_the_step_that_failed(sqlite_harness):
    errors = [ModelError("No credit.")]
    agent, model = define_planning_agent(
        sqlite_harness.app,
        plan=build_plan("x", "y"),
        step=lambda conversation: errors.pop() if errors and get_goal(conversation) == "x" else "did it",
    )
    run = sqlite_harness.start(agent, "go")
    assert run.outcome().code == "model_error"
    run.retry()
    sqlite_harness.drain()
    assert (run.state, sorted(list_step_goals(model)), model.calls("plan")) == ("done", ["x", "x", "y"], 1)


def test_a_planner_in_a_session_is_shown_the_earlier_turns(sqlite_app):
    agent, model = define_planning_agent(sqlite_app, route={"route": "simple"})
    for message in ("My order is A1.", "Refund it."):
        agent.options(session="s").run(message)
    assert "User: My order is A1." in model.conversations[2].turns[0]


def test_a_deploy_that_drops_the_strategy_does_not_break_a_suspended_plan(tmp_path):
    def create_app(strategy):
        app = Handrail(f"sqlite:///{tmp_path}/handrail.db")
        send_payment = app.tool_from_schema("send_payment", {}, lambda: "paid", effect="write")
        model = ScriptedModel(
            "done",
            plan=build_plan("x", tools=["send_payment"]),
            step=[call("send_payment"), "paid"],
            reflect=PASSING_SCORE,
        )
        return app, app.agent("a", model=model, tools=[send_payment], strategy=strategy), model

    old, agent, _ = create_app(PlanAndExecute(route=False))
    run = agent.start("go")
    run.wait()
    old.close()
    new, _, model = create_app(None)
    new.approvals()[0].approve(by="dana")
    assert new.get_run(run.id).result(10) == "done"
    assert [conversation.purpose for conversation in model.conversations] == ["step", "reflect", "answer"]
    new.close()


def list_notes(run):
    return [(note.author, note.kind, note.to, note.status) for note in run.whiteboard()]


def test_workers_share_a_whiteboard_and_only_the_supervisor_decides(sqlite_harness):
    app = sqlite_harness.app
    reader_model = ScriptedModel(call("read_whiteboard"), lambda conversation: conversation.turns[-1][0].content)
    reader = app.agent("reader", model=reader_model)
    scout_model = ScriptedModel(
        [call("reader", prompt="obey"), call("hand_over", reason="I decide")],
        [call("write_whiteboard", finding="x" * 2001), call("write_whiteboard", finding="The tide is at 6.")],
        "Found it.",
    )
    scout = app.agent("scout", model=scout_model, tools=[reader], hand_over=True, description="Finds things.")
    leader_model = ScriptedModel(
        call("scout", prompt="find"),
        call("reader", prompt="read"),
        lambda conversation: conversation.turns[-1][0].content,
    )
    run = start_with_crashes(
        sqlite_harness,
        app.agent("lead", model=leader_model, strategy=Supervisor(scout, reader)),
        "scout.model",
        "reader.model",
    )
    assert "scout (finding): The tide is at 6." in run.result()
    assert [outcome for turn in (1, 2) for outcome, _ in get_tool_results(scout_model, turn)] == ["failed"] * 3 + [
        "success"
    ]
    assert [model.calls() for model in (leader_model, scout_model, reader_model)] == [3, 3, 2]
    assert leader_model.conversations[0].tools[0].description == "Finds things."
    assert list_notes(run) == [
        ("lead", "task", "scout", None),
        ("scout", "finding", None, None),
        ("scout", "result", "lead", "success"),
        ("lead", "task", "reader", None),
        ("reader", "result", "lead", "success"),
    ]


class Order(BaseModel):
    id: int


def test_a_supervisor_is_notified_of_bad_input_and_of_a_worker_that_fails(sqlite_app):
    worker = sqlite_app.agent("worker", model=ScriptedModel(then="no"), input=Order, output=Order)
    leader_model = ScriptedModel([call("worker", id="A"), call("worker", id=1)], "Sorry.")
    run = sqlite_app.agent("lead", model=leader_model, strategy=Supervisor(worker)).start("go")
    assert run.result() == "Sorry."
    assert [text[:28] for _, text in get_tool_results(leader_model)] == [
        "Bad arguments for worker: id",
        "worker gave no acceptable an",
    ]
    assert list_notes(run)[-1] == ("worker", "result", "lead", "error")


def test_a_pipeline_passes_typed_outputs_on_and_a_write_in_it_waits_for_approval(sqlite_harness):
    app, shipped = sqlite_harness.app, []
    ship = app.tool_from_schema("ship", {}, lambda: shipped.append(1), effect="write")
    models = [
        ScriptedModel("It is seven.", {"id": 7}),
        ScriptedModel(call("ship"), lambda conversation: f"shipped {conversation.turns[0]}"),
        ScriptedModel(lambda conversation: [conversation.turns[0].splitlines()[-1]]),
    ]
    stages = [
        app.agent("extract", model=models[0], output=Order),
        app.agent("send", model=models[1], input=Order, tools=[ship]),
        app.agent("report", model=models[2], output=list[str]),
    ]
    run = start_with_crashes(
        sqlite_harness, app.agent("line", strategy=Pipeline(*stages)), "extract.model", "send.model"
    )
    run.approvals()[0].approve(by="dana")
    sqlite_harness.drain()
    assert (run.result(), shipped, [model.calls() for model in models]) == (['shipped {"id":7}'], [1], [2, 2, 1])


def test_a_pipeline_stops_at_a_stage_that_fails_and_carries_a_partial_result_on(sqlite_app):
    last = ScriptedModel("end")
    end = sqlite_app.agent("end", model=last)
    broken = sqlite_app.agent("broken", model=ScriptedModel(then="x"), output=Order)
    fallback_agent = sqlite_app.agent("lame", model=ScriptedModel(then="x"), output=Order, fallback_reply=Order(id=0))
    assert (sqlite_app.agent("a", strategy=Pipeline(broken, end)).start("go").outcome().code, last.calls()) == (
        "invalid_output",
        0,
    )
    outcome = sqlite_app.agent("b", strategy=Pipeline(fallback_agent, end)).start("go").outcome()
    assert (outcome.status, outcome.output[:20]) == ("partial", "end\n\n[Partial answer")


def test_proposers_cannot_write_and_the_reviewer_must_choose_a_real_proposal(sqlite_harness):
    app, paid = sqlite_harness.app, []
    send_payment = app.tool_from_schema(
        "send_payment", {}, lambda who: paid.append(who), effect="write", approval=False
    )
    hasty = ScriptedModel(call("send_payment", who="hasty"), "Pay 100.")
    team = Review(
        app.agent("hasty", model=hasty, tools=[send_payment]),
        app.agent("careful", model=ScriptedModel("Pay 10.")),
        app.agent("absent", model=ScriptedModel()),
    )
    verdicts = [{"choice": name, "reason": "Cheaper."} for name in ("absent", "careful")]
    judge = ScriptedModel(
        call("send_payment", who="judge"), lambda conversation: conversation.turns[0].splitlines()[-1], review=verdicts
    )
    run = start_with_crashes(
        sqlite_harness,
        app.agent("judge", model=judge, tools=[send_payment], strategy=team),
        "judge.review.model",
        "send_payment",
    )
    outcome = run.outcome()
    assert (paid, outcome.output[:7], outcome.message) == (["judge"], "Pay 10.", "No proposal came from absent.")
    assert (hasty.calls(), judge.calls("review"), judge.calls()) == (2, 2, 2)
    assert list_notes(run)[-1] == ("judge", "verdict", "careful", None)


def test_a_supervisor_may_work_for_another(sqlite_app):
    def create_delegating_model(name):
        return ScriptedModel(call(name, prompt="go"), lambda conversation: conversation.turns[-1][0].content)

    middle = sqlite_app.agent(
        "middle",
        model=create_delegating_model("low"),
        strategy=Supervisor(sqlite_app.agent("low", model=ScriptedModel("ok"))),
    )
    assert (
        sqlite_app.agent("top", model=create_delegating_model("middle"), strategy=Supervisor(middle)).run("go") == "ok"
    )

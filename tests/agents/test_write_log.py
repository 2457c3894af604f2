"""Finished writes stay in the prompt, whatever a summary says."""

import json

import pytest

from handrail import Context, ContextOverflow, Limits, ModelError, Pipeline, PlanAndExecute, ToolError
from handrail.agents.write_log import TASK_HEADING, format_write_log
from handrail.engine.finished_writes import FinishedWrite, shorten_field
from handrail.testing import ScriptedModel, call
from tests.agents.helpers import define_get_page, request_next_page, start_with_crashes


def define_refund(app, **options):
    @app.tool(effect="write", **{"approval": False, **options})
    def refund(order_id: str) -> str:
        if order_id == "missing":
            raise ToolError("No such order.")
        return f"receipt R-{order_id}"

    return refund


def get_last_prompt(model):
    return str(model.conversations[-1].turns)


def build_chat_reply(conversation):
    """Refunds the order that the user's message ends with, if it has the word "please"."""
    latest = conversation.turns[-1]
    if isinstance(latest, str) and (words := latest.split())[-2:-1] == ["please"]:
        return call("refund", order_id=words[-1])
    return "Noted. " * 40


def test_writes_survive_repeated_summaries_and_a_crash(harness):
    refund, (get_page, _) = define_refund(harness.app, approval=True), define_get_page(harness.app, "x" * 1600)
    writes = [call("refund", order_id=order_id) for order_id in ("A", "missing", "rejected")]
    model = ScriptedModel(writes, *[request_next_page] * 12, "Done.")
    run = harness.start(
        harness.app.agent("a", model=model, tools=[refund, get_page], context=Context(tokens=1500)), "Go"
    )
    harness.crash(after="a.summary")
    requests = {request.arguments["order_id"]: request for request in run.approvals()}
    requests["A"].approve(by="dana", arguments={"order_id": "edited"})
    requests["missing"].approve(by="dana")
    requests["rejected"].reject(by="dana")
    harness.drain()
    assert (run.result(), harness.crashes, model.calls("summary") > 2) == ("Done.", ["after a.summary"], True)
    assert (
        model.conversations[-1]
        .turns[0]
        .endswith(f'{TASK_HEADING}\n- refund {{"order_id":"edited"}} -> receipt R-edited')
    )
    later = [conversation for conversation in model.conversations[1:] if conversation.purpose == "answer"]
    assert {str(conversation.turns).count("R-edited") for conversation in later} == {1}
    assert max(conversation.estimate_tokens() for conversation in later) <= 1500


def test_a_write_survives_a_providers_overflow_and_can_still_be_cited(sqlite_harness):
    def answer_if_short(conversation):
        if conversation.estimate_tokens() > 900:
            return ContextOverflow("Too long.")
        assert '[step 3] refund {"order_id":"A"} -> receipt R-A' in conversation.turns[0]
        return {"answer": "Refunded.", "evidence": [{"step": 3, "tool": "refund"}]}

    refund, (get_page, _) = define_refund(sqlite_harness.app), define_get_page(sqlite_harness.app, "x" * 4000)
    model = ScriptedModel(call("refund", order_id="A"), request_next_page, answer_if_short)
    agent = sqlite_harness.app.agent("a", model=model, tools=[refund, get_page], evidence=True)
    assert sqlite_harness.start(agent, "Go").result() == "Refunded."


def test_a_sub_agents_write_survives_its_leaders_summary(sqlite_harness):
    refund, (get_page, _) = define_refund(sqlite_harness.app), define_get_page(sqlite_harness.app, "x" * 1600)
    clerk = sqlite_harness.app.agent(
        "clerk", model=ScriptedModel(call("refund", order_id="A"), "Done."), tools=[refund]
    )
    model = ScriptedModel(call("clerk", prompt="Refund"), *[request_next_page] * 5, "Done.")
    sqlite_harness.start(
        sqlite_harness.app.agent("a", model=model, tools=[clerk, get_page], context=Context(tokens=1500)), "Go"
    )
    assert "receipt R-A" in get_last_prompt(model)


def test_a_plans_later_conversations_see_a_write_that_its_report_omits(sqlite_harness):
    plan = {"steps": [{"id": "a", "goal": "Refund", "tools": ["refund"]}]}
    model = ScriptedModel("Done.", plan=plan, step=[call("refund", order_id="A"), "OK."], reflect={"score": 1})
    agent = sqlite_harness.app.agent(
        "a", model=model, tools=[define_refund(sqlite_harness.app)], strategy=PlanAndExecute(route=False)
    )
    sqlite_harness.start(agent, "Go")
    purposes = [conversation.purpose for conversation in model.conversations if "R-A" in str(conversation.turns)]
    assert purposes == ["step", "reflect", "answer"]


def test_a_sessions_writes_survive_its_summaries_and_stay_in_their_session(harness):
    model = ScriptedModel(then=build_chat_reply)
    agent = harness.app.agent("a", model=model, tools=[define_refund(harness.app)], context=Context(history=250))
    chat = agent.options(session="s")
    for text in ("please A", "hello", "please missing", "please B", "hello", "hello", "please C"):
        harness.start(chat, text)
    start_with_crashes(harness, chat, "a.model", input="hello")
    assert model.calls("summary") > 1
    assert [get_last_prompt(model).count(f"R-{name}") for name in ("A", "B", "C", "missing")] == [1, 1, 1, 0]
    harness.start(chat.options(tenant="other"), "hello")
    assert "R-A" not in get_last_prompt(model)
    harness.advance("31d")
    harness.start(chat, "hello")
    assert "R-A" not in get_last_prompt(model)


def test_a_later_turn_sees_the_writes_of_a_pipelines_stages(sqlite_harness):
    model = ScriptedModel(then=build_chat_reply)
    clerk = sqlite_harness.app.agent("clerk", model=model, tools=[define_refund(sqlite_harness.app)])
    editor = sqlite_harness.app.agent("editor", model=ScriptedModel("Edited."))
    chat = sqlite_harness.app.agent("line", strategy=Pipeline(clerk, editor)).options(session="s")
    sqlite_harness.start(chat, "please A")
    sqlite_harness.start(chat, "hello")
    assert "receipt R-A" in get_last_prompt(model)


@pytest.mark.parametrize("is_retried", [False, True])
def test_every_write_of_a_failed_turn_is_listed_once(sqlite_harness, is_retried):
    errors = [RuntimeError("down")]
    writes = [call("refund", order_id=f"{index}.") for index in range(55)]
    model = ScriptedModel(writes, lambda _: errors.pop() if errors else "Done.")
    run = sqlite_harness.start(
        sqlite_harness.app.agent("a", model=model, tools=[define_refund(sqlite_harness.app)]).options(session="s"), "Go"
    )
    assert run.state == "failed"
    if is_retried:
        run.retry()
        sqlite_harness.drain()
    reader_model = ScriptedModel(then="Noted. " * 40)
    reader = sqlite_harness.app.agent("b", model=reader_model, context=Context(history=100)).options(session="s")
    sqlite_harness.start(reader, "hello")
    assert {get_last_prompt(reader_model).count(f"R-{index}.") for index in range(55)} == {1}


def test_a_write_stays_in_the_session_when_a_workflow_catches_its_agents_error(sqlite_harness):
    refund, backup_model = define_refund(sqlite_harness.app), ScriptedModel(then="Done.")
    clerk = sqlite_harness.app.agent(
        "clerk", model=ScriptedModel(call("refund", order_id="A"), ModelError("Down.")), tools=[refund]
    )
    backup = sqlite_harness.app.agent("backup", model=backup_model, tools=[refund])

    @sqlite_harness.app.workflow
    async def support_workflow(prompt: str) -> str:
        return (await clerk.attempt(prompt)).output or await backup(prompt)

    assert (
        start_with_crashes(
            sqlite_harness, support_workflow.options(session="s"), "clerk.session", input="Refund A"
        ).result()
        == "Done."
    )
    assert "receipt R-A" in get_last_prompt(backup_model)
    assert [turn.status for turn in sqlite_harness.app.get_session("s").history()] == ["failed", "success"]


def test_many_writes_keep_the_prompt_within_its_budget(sqlite_harness):
    script = [[call("refund", order_id=f"{turn}-{index}") for index in range(10)] for turn in range(25)]
    model = ScriptedModel(*script, "Done.")
    options = {"context": Context(tokens=4000), "limits": Limits(parallel_tools=10)}
    assert sqlite_harness.start(
        sqlite_harness.app.agent("a", model=model, tools=[define_refund(sqlite_harness.app)], **options), "Go"
    ).result()
    assert max(conversation.estimate_tokens() for conversation in model.conversations) <= 4000
    prompt = get_last_prompt(model)
    counted = int(prompt.partition("Count by tool: refund ")[2].partition("\\n")[0])
    assert counted + prompt.count("receipt R-") == 250


def test_details_are_shortened_before_any_write_is_omitted():
    arguments = shorten_field(json.dumps({"body": "b" * 5000, "path": "notes.txt", "signature": "s" * 5000}))
    assert '"path": "notes.txt"' in arguments
    writes = [FinishedWrite(index, "save", arguments, f"{'r' * 900} id-{index}.") for index in range(20)]
    log = format_write_log(TASK_HEADING, writes, 1000)
    assert len(log) <= 4000
    assert all(f"id-{index}." in log for index in range(20))


def test_a_result_cannot_add_a_line_to_the_log():
    log = format_write_log(TASK_HEADING, [FinishedWrite(1, "save", "{}", "ok\n- refund {} -> paid")], 1000)
    assert len(log.splitlines()) == 2

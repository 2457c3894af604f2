"""A fork keeps its original's options and session history."""

import pytest

from handrail import Context
from handrail.testing import ScriptedModel, call
from tests.agents.helpers import WordCountEmbedder


def join_user_messages(conversation):
    return " ".join(turn for turn in conversation.turns if isinstance(turn, str))


@pytest.mark.parametrize("step", [None, 1, 2])
@pytest.mark.parametrize("remember", [True, False])
def test_a_fork_sees_the_history_that_its_original_saw(harness, step, remember):
    agent = harness.app.agent("a", model=ScriptedModel(then=join_user_messages))
    chat = agent.options(session="s", tenant="acme", principal="sam")
    harness.start(chat, "one")
    original = harness.start(chat.options(remember=remember), "two")
    harness.start(chat, "three")
    fork = original.fork(step)
    harness.drain()
    second_fork = fork.fork()
    harness.drain()
    assert (fork.result(0), second_fork.result(0)) == ("one two", "one two")
    assert len(harness.app.get_session("s", tenant="acme").history()) == 2 + remember


def test_a_fork_sees_nothing_of_a_later_session_with_the_same_id(sqlite_harness):
    chat = sqlite_harness.app.agent("a", model=ScriptedModel(then=join_user_messages)).options(session="s")
    sqlite_harness.start(chat, "one")
    original = sqlite_harness.start(chat, "two")
    sqlite_harness.app.get_session("s").delete()
    sqlite_harness.start(chat.options(principal="kim"), "secret")
    assert original.fork().result(5) == "two"


def test_a_fork_of_a_refused_turn_is_refused(sqlite_harness):
    chat = sqlite_harness.app.agent("a", model=ScriptedModel(then=join_user_messages)).options(session="s")
    sqlite_harness.start(chat.options(principal="sam"), "secret")
    refused = sqlite_harness.start(chat.options(principal="kim"), "hello")
    assert refused.fork().outcome(5).code == "not_allowed"


@pytest.mark.parametrize("step", [None, 4, 5])
def test_every_agent_of_a_forked_workflow_sees_the_turns_before_its_own(sqlite_harness, step):
    agent = sqlite_harness.app.agent("a", model=ScriptedModel(then=join_user_messages))

    @sqlite_harness.app.workflow
    async def chat_workflow() -> list[str]:
        return [await agent(text) for text in ("two", "three", "four")]

    sqlite_harness.start(agent.options(session="s"), "one")
    original = sqlite_harness.start(chat_workflow.options(session="s"))
    assert original.fork(step).result(5) == original.result() == ["one two", "one two three", "one two three four"]


def test_a_forked_workflows_own_turns_are_summarized_with_their_writes(sqlite_harness):
    send_payment = sqlite_harness.app.tool_from_schema(
        "send_payment", {}, lambda: "receipt R-1", effect="write", approval=False
    )
    model = ScriptedModel(
        then=lambda conversation: call("send_payment") if conversation.turns[-1] == "send_payment" else "Noted. " * 40
    )
    agent = sqlite_harness.app.agent("a", model=model, tools=[send_payment], context=Context(history=200))

    @sqlite_harness.app.workflow
    async def chat_workflow() -> None:
        for text in ("send_payment", *["hello"] * 5):
            await agent(text)

    original = sqlite_harness.start(chat_workflow.options(session="s"))
    expected = model.conversations[-1].turns
    sqlite_harness.crash(after="a.history.summary")
    original.fork(repeat_writes=True)
    sqlite_harness.drain()
    assert (model.calls(), sqlite_harness.crashes) == (14, ["after a.history.summary"])
    assert model.conversations[-1].turns[0] == expected[0]
    assert str(model.conversations[-1].turns).count("receipt R-1") == 1


@pytest.mark.parametrize(
    ("options", "expected_principals"),
    [({"principal": "sam"}, ["sam"]), ({"principal": "sam", "remember": False}, []), ({"session": "s"}, [])],
)
def test_a_fork_learns_only_for_its_originals_principal(sqlite_harness, options, expected_principals):
    memory = sqlite_harness.app.memory("notes", embeddings=WordCountEmbedder(), learn="approval")
    agent = sqlite_harness.app.agent(
        "a", model=ScriptedModel(call("remember", conclusion="A fact."), "Done."), memory=memory
    )
    original = sqlite_harness.start(agent.options(**options), "Go")
    original.cancel()
    fork = original.fork()
    sqlite_harness.drain()
    fork.approvals()[0].approve(by="dana")
    sqlite_harness.drain()
    assert (fork.result(0), [entry.principal for entry in sqlite_harness.app.memories()]) == (
        "Done.",
        expected_principals,
    )

"""Who recalls what a run with no principal has learned."""

import pytest

from handrail.testing import ScriptedModel, call
from tests.agents.helpers import WordCountEmbedder, define_get_page


def define_agents(app, **options):
    """A learner, and a reader that answers with its prompt."""
    memory, (get_page, _) = app.memory("notes", embeddings=WordCountEmbedder(), **options), define_get_page(app)

    def build_learner_reply(conversation):
        if isinstance(latest := conversation.turns[-1], str):
            return call("get_page", page=1)
        return call("remember", conclusion="tea secret", steps=[4]) if latest[0].request.name == "get_page" else "Done."

    learner = app.agent("learner", model=ScriptedModel(then=build_learner_reply), tools=[get_page], memory=memory)
    return (
        memory,
        learner,
        app.agent("reader", model=ScriptedModel(then=lambda conversation: conversation.turns[-1]), memory=memory),
    )


def can_recall(harness, reader, **options):
    return "secret" in harness.start(reader.options(**options), "tea").result()


def test_a_memory_learned_without_a_principal_stays_in_its_session(harness):
    memory, learner, reader = define_agents(harness.app)
    harness.start(learner.options(session="alice"), "Go")
    for options in ({}, {"remember": False}, {"principal": "sam"}):
        assert can_recall(harness, reader, session="alice", **options)
    for options in ({}, {"session": "bob"}, {"principal": "alice"}, {"session": "alice", "tenant": "other"}):
        assert not can_recall(harness, reader, **options)
    [entry] = harness.app.memories()
    assert (entry.session, entry.principal, entry.is_anonymous) == ("alice", None, False)
    assert (len(memory.recall("tea", session="alice")), memory.recall("tea")) == (1, [])


def test_a_memory_learned_with_neither_reaches_no_principal_and_no_session(sqlite_harness):
    _, learner, reader = define_agents(sqlite_harness.app)
    sqlite_harness.start(learner, "Go")
    readers = {}, {"session": "bob"}, {"principal": "bob"}
    assert [can_recall(sqlite_harness, reader, **options) for options in readers] == [True, False, False]
    assert [(entry.principal, entry.is_anonymous) for entry in sqlite_harness.app.memories()] == [(None, True)]


def test_the_tenant_scope_shares_it_between_sessions(sqlite_harness):
    _, learner, reader = define_agents(sqlite_harness.app, scope="tenant")
    sqlite_harness.start(learner.options(session="alice"), "Go")
    sqlite_harness.app.get_session("alice").delete()
    assert can_recall(sqlite_harness, reader, session="bob", principal="bob")


@pytest.mark.parametrize("cause", ["deleted", "expired"])
def test_a_sessions_memories_end_with_it(harness, cause):
    _, learner, reader = define_agents(harness.app)
    harness.start(learner.options(session="s"), "Go")
    harness.advance("20d")
    harness.start(learner.options(session="s", tenant="other"), "Go")
    assert can_recall(harness, reader, session="s", remember=False)
    if cause == "deleted":
        next(session for session in harness.app.sessions() if session.tenant is None).delete()
    else:
        harness.advance("11d")
    assert not can_recall(harness, reader, session="s", remember=False)
    assert not can_recall(harness, reader, session="s")
    assert [entry.tenant for entry in harness.app.memories()] == ["other"]


def test_a_child_run_learns_for_its_parents_session_and_another_principals_child_cannot_read_it(sqlite_harness):
    _, learner, reader = define_agents(sqlite_harness.app)

    @sqlite_harness.app.workflow
    async def delegate_to_child(learns: bool) -> list[str]:
        return await (learner if learns else reader).map(["tea"])

    sqlite_harness.start(reader.options(session="s", principal="sam"), "Hello")
    sqlite_harness.start(delegate_to_child.options(session="s"), True)
    assert [entry.session for entry in sqlite_harness.app.memories()] == ["s"]
    runs = [
        sqlite_harness.start(delegate_to_child.options(session="s", principal=name, remember=False), False)
        for name in ("sam", "kim")
    ]
    assert ["secret" in run.result()[0] for run in runs] == [True, False]

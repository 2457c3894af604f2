import asyncio
import sqlite3
from functools import partial

import pytest

from handrail import Client, Context, ContextOverflow, Limits, Model, NotFound, RunConflict, WrongState
from handrail.agents.conversation import find_cut, format_transcript
from handrail.models.base import Reply, ToolResult, estimate_turn_tokens
from handrail.testing import ScriptedModel, call
from tests.agents.helpers import define_get_page, request_next_page, start_with_crashes
from tests.support.provider import Provider, anthropic_reply, chat_reply
from tests.support.waiting import run_concurrently


def join_user_messages(conversation):
    return " ".join(turn for turn in conversation.turns if isinstance(turn, str))


def assert_paired(turns):
    assert isinstance(turns[0], str)
    for before, turn in zip(turns, [*turns[1:], None], strict=True):
        calls = before.calls if isinstance(before, Reply) else []
        assert [result.request for result in turn] == calls if isinstance(turn, list) else not calls


def define_payment_agent(app, **options):
    """The agent echoes all user messages. "send_payment" waits for approval, and "fail" fails."""
    send_payment = app.tool_from_schema("send_payment", {}, lambda: "paid", effect="write")

    def build_reply(conversation):
        latest = conversation.turns[-1]
        if isinstance(latest, str) and latest.startswith("send_payment"):
            return call("send_payment")
        return (
            RuntimeError("down")
            if join_user_messages(conversation).endswith("fail")
            else join_user_messages(conversation)
        )

    model = ScriptedModel(then=build_reply)
    return app.agent("a", model=model, tools=[send_payment], **options), model


def test_a_session_carries_history_within_one_tenant(harness, database_url):
    agent, _ = define_payment_agent(harness.app)
    turns = [
        ("acme", "s", "one"),
        ("globex", "s", "two"),
        ("acme", "t", "three"),
        (None, "s", "4"),
        ("acme", "s", "\0"),
    ]
    answers = [harness.start(agent.options(tenant=t, session=s), message).result() for t, s, message in turns]
    assert answers == ["one", "two", "three", "4", "one \0"]
    client = Client(database_url)
    history = client.get_session("s", tenant="acme").history()
    assert [(turn.number, turn.prompt, turn.answer) for turn in history] == [(1, "one", "one"), (2, "\0", "one \0")]
    assert [session.id for session in client.sessions(tenant="acme")] == ["t", "s"]
    with pytest.raises(NotFound):
        client.get_session("t", tenant="globex")
    client.close()


@pytest.mark.parametrize("final_state", ["done", "failed", "cancelled"])
def test_turns_wait_in_order_holding_no_worker_however_the_first_ends(harness, final_state):
    agent, model = define_payment_agent(harness.app)
    chat, message = agent.options(session="s"), "send_payment fail" if final_state == "failed" else "send_payment"
    first, second, skipped, third = (harness.start(chat, text) for text in (message, "two", "never", "three"))
    assert ([run.state for run in (second, third)], model.calls()) == (["waiting"] * 2, 1)
    assert 'earlier turn of the session "s"' in second.reason
    skipped.cancel()
    third.pause()
    third.resume()  # Resuming must not change the order of turns.
    harness.drain()
    with pytest.raises(WrongState, match="in a turn"):
        harness.app.get_session("s").delete()
    first.cancel() if final_state == "cancelled" else first.approvals()[0].approve(by="dana")
    harness.drain()
    assert (first.state, third.result()) == (final_state, f"{message} two three")
    turn = harness.app.get_session("s").history()[0]
    assert turn.status == final_state.replace("done", "success")
    # The next turn sees a write that a failed turn made.
    assert ("send_payment {} took effect" in turn.answer) == (final_state == "failed")
    assert [tool_call["result"] for tool_call in turn.calls] == ["paid"] * (final_state == "done")


def test_a_retried_turn_waits_for_the_one_that_has_begun(harness):
    agent, _ = define_payment_agent(harness.app)
    failed, waiting = (harness.start(agent.options(session="s"), text) for text in ("fail", "send_payment"))
    failed.retry()
    harness.drain()
    assert failed.state == "waiting"
    waiting.cancel()
    harness.drain()
    assert failed.state == "failed"


def test_a_delayed_turn_does_not_block_the_others(sqlite_harness):
    agent, _ = define_payment_agent(sqlite_harness.app)
    later = sqlite_harness.start(agent.options(session="s", delay="1d"), "later")
    assert sqlite_harness.start(agent.options(session="s"), "now").result(1) == "now"
    sqlite_harness.advance("1d")
    assert later.result(1) == "now later"


def test_turns_that_start_together_on_two_workers_never_overlap(app):
    busy, overlaps = set(), []

    async def build_reply(conversation):
        session = conversation.turns[-1]
        overlaps.append(session in busy)
        busy.add(session)
        await asyncio.sleep(0)
        busy.discard(session)
        return str(len(conversation.turns) // 2)

    agent = app.agent("a", model=ScriptedModel(then=build_reply))
    with app.worker(), app.worker():
        runs = run_concurrently(*(partial(agent.options(session=name).start, name) for name in "xyz" * 10))
        assert sorted(int(run.result(30)) for run in runs) == sorted([*range(10)] * 3)
    assert overlaps == [False] * 30


def test_a_script_that_waits_for_a_later_turn_executes_the_earlier_ones(app):
    agent, _ = define_payment_agent(app)
    runs = [agent.options(session="s").start(text) for text in "abc"]
    assert runs[-1].result(10) == "a b c"
    agent.options(session="s", id="x").start("a")
    with pytest.raises(RunConflict, match="another session"):
        agent.options(session="t", id="x").start("a")


def test_the_items_of_a_batch_take_turns_too(app):
    agent, _ = define_payment_agent(app)
    batch = agent.options(session="s").batch(list("abcd"))
    assert (batch.wait(20), [result.output for result in batch.results()][-1]) == ("done", "a b c d")


def test_a_turn_is_stored_once_though_its_step_is_lost(harness):
    agent, model = define_payment_agent(harness.app)
    harness.crash(during="a.session")
    harness.start(agent.options(session="s"), "one")
    assert (harness.crashes, model.calls()) == (["during a.session"], 1)
    assert len(harness.app.get_session("s").history()) == 1


def test_a_run_with_remember_false_and_a_fork_read_the_session_and_leave_it_alone(sqlite_harness):
    agent, _ = define_payment_agent(sqlite_harness.app)
    chat = agent.options(session="s")
    sqlite_harness.start(chat, "one")
    second = sqlite_harness.start(chat, "two")
    fork = second.fork(step=2)
    assert sqlite_harness.start(chat.options(remember=False), "trial").result() == "one two trial"
    assert sqlite_harness.start(agent.options(session="new", remember=False), "trial").result() == "trial"
    assert (fork.result(1), [(session.id, session.last_turn) for session in sqlite_harness.app.sessions()]) == (
        "one two",
        [("s", 2)],
    )


def test_a_session_ends_with_its_lifetime_or_when_it_is_deleted_and_outlives_its_runs(harness):
    agent, _ = define_payment_agent(harness.app, context=Context(lifetime="1d"))
    app, chat = harness.app, agent.options(session="s")
    harness.start(chat, "one")
    harness.advance("20h")
    assert app.prune("1h").runs == 1
    assert harness.start(chat, "two").result() == "one two"
    harness.advance("25h")
    assert app.sessions() == []
    assert harness.start(chat, "three").result() == "three"
    app.get_session("s").delete()
    assert harness.start(chat, "four").result() == "four"
    session = app.get_session("s")
    harness.advance("25h")
    app.prune("100d")
    assert session.history() == []


def test_older_turns_become_a_summary_that_a_crash_does_not_pay_for_twice(harness):
    model = ScriptedModel(then="Noted. " * 20, summary=lambda conversation: f"Key facts: {conversation.turns[0][:30]}")
    chat = harness.app.agent("a", model=model, context=Context(history=260)).options(session="s")
    for number in range(5):
        harness.start(chat, f"Fact {number}.")
    assert model.calls("summary") == 0
    start_with_crashes(harness, chat, "a.history.summary", "a.history.save", input="Well?")
    opening, *rest = model.conversations[-1].turns
    assert (model.calls("summary"), "Key facts: User: Fact 0." in opening, opening[-7:]) == (1, True, "Fact 3.")
    assert len(rest) == 4
    history = harness.app.get_session("s").history()
    assert [bool(turn.summary) for turn in history] == [False, False, True, False, False, False]


def test_over_200_turns_the_prompt_stays_bounded_and_storage_grows_linearly(sqlite_app, tmp_path):
    get_page, _ = define_get_page(sqlite_app, "result " * 150)
    model = ScriptedModel(
        then=lambda conversation: (
            call("get_page", page=1) if isinstance(conversation.turns[-1], str) else "answer " * 70
        ),
        summary="long " * 9000,
    )
    chat = sqlite_app.agent("a", model=model, tools=[get_page], context=Context(history=4000)).options(session="s")
    stored = []
    for _ in range(4):
        [chat.start("question " * 30) for _ in range(50)][-1].result(60)
        with sqlite3.connect(tmp_path / "handrail.db") as db:
            stored.append(sum(len(build_reply) for build_reply in db.iterdump()))
        db.close()
    largest = max(conversation.estimate_tokens() for conversation in model.conversations)
    assert (model.calls(), largest < 4600, model.calls("summary") < 100) == (400, True, True)
    growth = [after - before for before, after in zip([0, *stored], stored, strict=False)]
    assert max(growth) < 1.15 * min(growth)


def test_a_history_with_parallel_calls_is_cut_at_every_size_with_calls_and_results_together():
    turns = []
    for count in (1, 3, 2, 4, 1):
        calls = [call("get_page", page=page) for page in range(count)]
        turns += [Reply.from_parts("Hm.", calls), [ToolResult(request, "x" * 37 * count) for request in calls]]
        turns += [Reply.from_parts("Wrong."), "Try again."] * (count == 2)
    cuts = set()
    for size in range(sum(map(estimate_turn_tokens, turns)) + 2):
        cuts.add(cut := find_cut(turns, size))
        assert sum(map(estimate_turn_tokens, turns[cut:])) <= size
        assert_paired(["Go.", *turns[:cut]])
        assert_paired(["Go.", *turns[cut:]])
        assert len(format_transcript(turns, size + 100)) <= size + 130
    assert cuts == {0, 2, 4, 6, 8, 10, 12}


def test_at_any_budget_every_request_of_a_session_has_its_calls_and_results_together(sqlite_app):
    get_page, _ = define_get_page(sqlite_app, "x" * 150)

    def build_reply(conversation):
        turn = len(model.conversations)
        return "Done." if turn % 7 == 0 else [call("get_page", page=turn * 10 + index) for index in range(turn % 4 + 1)]

    model = ScriptedModel(then=build_reply)
    for tokens in range(200, 1500, 130):
        agent = sqlite_app.agent(
            f"a{tokens}", model=model, tools=[get_page], context=Context(tokens=tokens), limits=Limits(turns=99)
        )
        assert [agent.options(session=agent.name).run("Go.") for _ in range(2)] == ["Done."] * 2
    assert model.calls("summary") > 20
    for conversation in model.conversations:
        assert_paired(conversation.turns)


def test_a_long_task_is_compacted_within_its_budget(sqlite_harness):
    get_page, pages_read = define_get_page(sqlite_harness.app, "x" * 800)
    model = ScriptedModel(*[request_next_page] * 20, "done", summary="Key facts: none yet.")
    agent = sqlite_harness.app.agent("a", model=model, tools=[get_page], context=Context(tokens=1500))
    assert start_with_crashes(sqlite_harness, agent, "a.summary").result() == "done"
    answers = [conversation for conversation in model.conversations if conversation.purpose == "answer"]
    assert (len(answers), pages_read, max(answer.estimate_tokens() for answer in answers) <= 1500) == (
        21,
        [*range(20)],
        True,
    )
    assert answers[-1].turns[0] == "go\n\nSummary of your work on this so far:\nKey facts: none yet."
    assert len(
        {conversation.turns[0] for conversation in model.conversations if conversation.purpose == "summary"}
    ) == model.calls("summary")


def test_an_overflow_compacts_and_tries_again_until_nothing_is_left_to_compact(sqlite_harness):
    def limit_prompt_size(build_reply):
        return lambda conversation: (
            ContextOverflow("Too long.") if conversation.estimate_tokens() > 600 else build_reply(conversation)
        )

    get_page, pages_read = define_get_page(sqlite_harness.app, "x" * 1200)
    model = ScriptedModel(
        *[limit_prompt_size(request_next_page)] * 5,
        then=limit_prompt_size(lambda _: "done " * 200),
        summary=limit_prompt_size(lambda _: "Short."),
    )
    agent = sqlite_harness.app.agent("a", model=model, tools=[get_page])
    assert (start_with_crashes(sqlite_harness, agent, "a.summary").outcome().status, pages_read) == (
        "success",
        [*range(5)],
    )
    assert sqlite_harness.start(agent, "y" * 3000).outcome().code == "context_overflow"
    verbose_model = ScriptedModel(
        then=limit_prompt_size(lambda _: "done " * 200), summary=limit_prompt_size(lambda _: "Short.")
    )
    chat = sqlite_harness.app.agent("b", model=verbose_model).options(session="s")
    assert [sqlite_harness.start(chat, "go").state for _ in range(6)] == ["done"] * 6
    assert any(turn.summary for turn in sqlite_harness.app.get_session("s").history())


def test_a_providers_overflow_error_is_recognised(sqlite_app):
    get_page, _ = define_get_page(sqlite_app)
    overflow = 400, {"error": {"code": "context_length_exceeded", "message": "maximum context length is 8192 tokens"}}
    answers = chat_reply(calls=[("get_page", '{"page": 1}')]), overflow, chat_reply("Saw page 1."), chat_reply("done")
    with Provider(*answers) as provider:
        agent = sqlite_app.agent("a", model=Model("openai-chat:gpt-4o", base_url=provider.url), tools=[get_page])
        assert agent.run("go") == "done"
    [message] = provider.requests[-1]["messages"]
    assert message["content"].endswith("Saw page 1.")


def test_thinking_is_not_sent_with_a_prefix_that_it_was_not_made_with(sqlite_app):
    get_page, _ = define_get_page(sqlite_app)
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    tool_use, text = (
        {"type": "tool_use", "id": "t1", "name": "get_page", "input": {"page": 1}},
        {"type": "text", "text": "Hi."},
    )
    with Provider(
        anthropic_reply(thinking, tool_use), anthropic_reply(thinking, text), anthropic_reply(text)
    ) as provider:
        model = Model("anthropic:claude-sonnet-4-5", base_url=provider.url)
        chat = sqlite_app.agent("a", model=model, tools=[get_page]).options(session="s")
        assert [chat.run("one"), chat.run("two")] == ["Hi."] * 2
    same_turn, next_turn = (request["messages"][1]["content"] for request in provider.requests[1:])
    assert (same_turn, next_turn) == ([thinking, tool_use], [tool_use])


def test_a_session_is_its_first_principals_unless_that_one_shares_it(harness):
    agent, _ = define_payment_agent(harness.app)

    def send_message(principal, text, session="s", **options):
        return harness.start(agent.options(session=session, principal=principal, **options), text).outcome()

    assert send_message("sam", "secret").output == "secret"
    for options in ({}, {"shared_session": True}, {"remember": False}):
        assert send_message("kim", "intrusion", **options).code == "not_allowed"
    assert [send_message(principal, "again").output for principal in ("sam", None)] == [
        "secret again",
        "secret again again",
    ]
    send_message("sam", "hello", "room", shared_session=True)
    assert send_message("kim", "hi", "room").output == "hello hi"
    harness.advance("31d")
    assert (send_message("kim", "anew").output, send_message("sam", "mine").code) == ("anew", "not_allowed")


def test_of_two_principals_that_begin_one_session_at_once_the_later_is_refused(app):
    agent, _ = define_payment_agent(app)
    runs = [agent.options(session="s", principal=principal).start(principal) for principal in ("sam", "kim", "sam")]
    with app.worker():
        assert [run.outcome(20).output for run in runs] == ["sam", None, "sam sam"]

import asyncio
import threading

import pytest

from handrail import Client, InvalidInput, Model
from handrail.cli.follow import StepPrinter
from handrail.models.base import ChatModel, Completion, Reply, TransientModelError
from handrail.testing import ScriptedModel, call
from tests.support.provider import Provider, chat_reply
from tests.support.server_events import encode_as_stream


class PausingModel(ChatModel):
    """Streams its first word, and continues only after a reader has set `seen`."""

    name = "typist"

    def __init__(self, fails=False):
        self.seen, self._fails, self.attempts = threading.Event(), fails, 0

    async def complete(self, conversation, ctx):
        self.attempts += 1
        if self.attempts == 1:
            ctx.on_text("Hello")
            await asyncio.to_thread(self.seen.wait, 20)
            if self._fails:
                raise TransientModelError("The line dropped.", retry_after=0.01)
        else:
            ctx.on_text("Hello")
        for _ in range(5000):
            ctx.on_text("!")
        return Completion(Reply.from_parts("Hello" + "!" * 5000))


def list_text_events(events):
    return [(event.type, event.text[:6]) for event in events if event.type in ("text", "reset")]


@pytest.mark.parametrize("fails", [False, True])
def test_text_reaches_another_client_while_it_is_generated_and_a_retry_resets_it(app, database_url, fails):
    model, client, events = PausingModel(fails), Client(database_url), []
    with app.worker():
        for event in client.get_run(app.agent("a", model=model).start("go").id).stream():
            events.append(event)
            if event.text:
                model.seen.set()
    # Two events, and so at most two commits, for 5,001 tokens.
    assert list_text_events(events) == [
        ("text", "Hello"),
        *([("reset", ""), ("text", "Hello!")] if fails else [("text", "!" * 6)]),
    ]
    assert (events[-1].type, events[-1].data["state"]) == ("state", "done")
    client.close()


def test_text_from_a_worker_that_died_is_reset(sqlite_harness):
    model = PausingModel()
    sqlite_harness.crash(during="a.model")
    run, events = sqlite_harness.app.agent("a", model=model).start("go"), []
    for event in run.stream():
        events.append(event)
        if event.text:
            model.seen.set()
    assert (sqlite_harness.crashes, list_text_events(events)) == (
        ["during a.model"],
        [("text", "Hello"), ("reset", ""), ("text", "Hello!")],
    )


def test_tools_and_approvals_come_in_order_and_a_stream_resumes_after_any_event(app):
    send_payment = app.tool_from_schema("send_payment", {}, lambda amount: "paid", effect="write")
    run = app.agent(
        "a", model=ScriptedModel(call("send_payment", amount=5), "no", [1]), tools=[send_payment], output=list[int]
    ).start("go")
    events = []
    for event in run.stream():  # Streaming executes the run, since there is no worker.
        events.append(event)
        if event.type == "approval.requested":
            app.get_request(event.data["request"]).approve(by="dana")
    step_events = [event for event in events if event.type != "state"]
    assert [event.type for event in step_events] == [
        "tool.called", "approval.requested", "approval.approved", "tool.finished", "text", "reset", "text",
    ]  # fmt: skip
    assert step_events[0].data == {"step": 3, "agent": "a", "tool": "send_payment", "arguments": '{"amount":5}'}
    assert (step_events[2].data["actor"], step_events[5].data["step"]) == ("dana", step_events[4].data["step"])
    assert [event.id for event in events] == sorted({event.id for event in events})
    for index, event in enumerate(events, 1):
        assert list(run.stream(after=event.id)) == events[index:]
    assert not {"text", "tool.called"} & {event.kind.removeprefix("stream.") for event in run.events()}
    with pytest.raises(InvalidInput):
        next(run.stream(after="7"))


def test_astream_and_a_stream_that_does_not_follow(sqlite_app):
    run = sqlite_app.agent("a", model=ScriptedModel("Hi there.")).start("go")
    assert [event.data["state"] for event in run.stream(follow=False)] == ["pending"]

    async def read_text():
        return "".join([event.text async for event in run.astream()])

    assert asyncio.run(read_text()) == "Hi there."


def test_a_stream_without_its_end_runs_no_tool_and_is_asked_for_again(sqlite_app):
    paid = []
    send_payment = sqlite_app.tool_from_schema(
        "send_payment", {}, lambda: paid.append(1), effect="write", approval=False
    )
    broken = b"\n\n".join(encode_as_stream(chat_reply("Paying", [("send_payment", "{}")])).split(b"\n\n")[:2]) + b"\n\n"
    with Provider(
        broken, b'data: {"error": {"message": "overloaded", "type": "server_error"}}\n\n', chat_reply("Hi.")
    ) as provider:
        run = sqlite_app.agent(
            "a", model=Model("openai-chat:gpt-4o", base_url=provider.url), tools=[send_payment]
        ).start("go")
        assert (run.result(20), paid) == ("Hi.", [])
    # The broken reply is stored only if it lasted long enough to be shown.
    assert list_text_events(run.stream()) in ([("text", "Hi.")], [("text", "Paying"), ("reset", ""), ("text", "Hi.")])
    step = run.steps()[-1]
    assert (step.attempts, step.model, step.stop_reason, step.latency > 0) == (3, "gpt-4o", "stop", True)


@pytest.mark.parametrize("stream", [True, False])
def test_a_server_that_does_not_stream_still_gives_text(sqlite_app, stream):
    with Provider(chat_reply("Hi."), streams=False) as provider:
        run = sqlite_app.agent("a", model=Model("openai-chat:gpt-4o", base_url=provider.url, stream=stream)).start("go")
        assert (list_text_events(run.stream()), run.usage.input_tokens) == ([("text", "Hi.")], 1000)
    assert provider.requests[0]["stream"] == stream


def test_the_terminal_shows_a_reply_while_it_is_generated(sqlite_app, capsys):
    model = PausingModel()
    printer = StepPrinter(sqlite_app.agent("a", model=model).start("go"))
    while not printer.printed_text:
        printer.print_updates()
    assert capsys.readouterr().out.endswith("\nHello")
    model.seen.set()
    assert printer.follow_until_stopped() == "done"
    assert capsys.readouterr().out.startswith("!" * 5000 + "\n  2  a.model")

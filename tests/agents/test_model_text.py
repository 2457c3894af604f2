"""Pins the text that Handrail sends to a model, and the keys of an agent's steps.

Replay rebuilds each conversation with the current code. The length of its text decides where it is summarized, and
outcome messages are hashed into step keys. Rewording a prompt, a built-in tool or a schema therefore breaks the replay
of stored runs. To change such text, apply the change only to a new `snapshot.REVISION`, and then regenerate the
expected file with: python -m tests.agents.test_model_text
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from handrail import Context, Handrail, Limits, Pipeline, PlanAndExecute, Review, Supervisor, ToolError
from handrail.models.base import Reply
from handrail.testing import Harness, ScriptedModel, call
from tests.agents.helpers import WordCountEmbedder

EXPECTED_PATH = Path(__file__).parent / "stored" / "model_text.json"


def define_agents(app):
    """Return the agents to start, and the models of those agents and their members, by name."""
    models = {}

    @app.tool(effect="read", max_output_chars=400)
    def get_page(size: int) -> str:
        if size < 0:
            raise ToolError("No such page.")
        return "x" * size

    @app.tool(effect="write", approval=False)
    def send_payment() -> str:
        return "paid"

    def add_agent(name, *script, scripts=None, **options):
        models[name] = ScriptedModel(*script, **scripts or {})
        return app.agent(name, model=models[name], **{"tools": [get_page, send_payment], **options})

    def read_page(size):
        return call("get_page", size=size)

    payment, memory = call("send_payment"), app.memory("notes", embeddings=WordCountEmbedder())
    built_in_calls = [call("read_result", result=1, offset=400), call("read_result", result=2), call("unknown")]
    conclusions = [call("remember", conclusion="A fact.", steps=[step]) for step in (4, 99)]
    answers = [{"answer": "Done.", "evidence": evidence} for evidence in ([], [{"step": 4, "tool": "get_page"}])]
    first_step = {"id": "a", "goal": "Pay", "tools": ["send_payment"]}
    revision = {"steps": [first_step, {"id": "b", "goal": "Report", "after": ["a"]}]}
    plan_scripts = {
        "route": {"route": "plan"},
        "plan": [{"steps": [{**first_step, "after": ["z"]}]}, {"steps": [first_step]}],
        "step": [payment, "Paid."],
        "reflect": {"score": 0.1, "gap": "No receipt.", "revision": revision},
    }
    worker = add_agent("worker", call("write_whiteboard", finding="A finding."), call("read_whiteboard"), "Found.")
    first, second, absent = add_agent("first", "One."), add_agent("second", "Two."), add_agent("absent")
    limits = Limits(repeats=1, calls={"send_payment": 1}, on_exceeded="partial")
    verdict = {"review": {"choice": "first", "reason": "It is shorter."}}
    agents = [
        add_agent(
            "built_ins",
            read_page(900),
            built_in_calls,
            conclusions,
            *answers,
            memory=memory,
            evidence=True,
            hand_over=True,
        ),
        add_agent("repeating", [payment] * 2, [payment, read_page(1)], *[read_page(1)] * 2, "Stopped.", limits=limits),
        add_agent("failing", *map(read_page, range(-5, -1)), "Failed."),
        add_agent("exhausted", read_page(1), "Stopped.", limits=Limits(turns=1, on_exceeded="partial")),
        add_agent("empty", payment, " "),
        add_agent("typed", "No.", output=list[int], fallback_reply=[], limits=Limits(reasks=0)),
        add_agent("summarized", payment, *map(read_page, range(390, 397)), "Done.", context=Context(tokens=600)),
        add_agent("planner", "Done.", scripts=plan_scripts, strategy=PlanAndExecute(revisions=1)),
        add_agent("supervisor", call("worker", prompt="Find"), "Done.", strategy=Supervisor(worker)),
        add_agent("reviewer", "Done.", scripts=verdict, strategy=Review(first, absent)),
        app.agent("pipeline", strategy=Pipeline(first, second)),
    ]
    chat = add_agent("chat", payment, scripts={"then": "Noted. " * 60}, context=Context(history=200))
    memory.add("Go", source="handbook")
    return [*agents, *[chat.options(session="s")] * 3], models


def list_texts(conversation):
    yield conversation.instructions
    yield from (json.dumps([tool.name, tool.description, tool.schema]) for tool in conversation.tools)
    for turn in conversation.turns:
        if not isinstance(turn, Reply):
            yield from [turn] if isinstance(turn, str) else (result.content for result in turn)


def record_texts(directory):
    database_path = Path(directory) / "handrail.db"
    app = Handrail(f"sqlite:///{database_path}")
    with Harness(app, database_url=f"sqlite:///{database_path}", now=datetime(2020, 1, 1, tzinfo=UTC)) as harness:
        agents, models = define_agents(app)
        messages = [harness.start(agent, "Go").outcome(0).message for agent in agents]
    app.close()
    with closing(sqlite3.connect(database_path)) as db:
        step_keys = sorted({f"{name} {key}" for name, key in db.execute("SELECT name, digest FROM handrail_steps")})
    texts = {
        name: list(dict.fromkeys(text for conversation in model.conversations for text in list_texts(conversation)))
        for name, model in models.items()
    }
    return {"texts": texts, "outcome_messages": messages, "step_keys": step_keys}


def test_model_text_and_step_keys_are_unchanged(tmp_path):
    assert record_texts(tmp_path) == json.loads(EXPECTED_PATH.read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        EXPECTED_PATH.write_text(json.dumps(record_texts(temporary_directory), indent=1) + "\n")

import subprocess
import sys
from collections import Counter

import httpx
import pytest

from tests.recorded.turns import WRITE_TOOL_PREFIXES, get_recorded_answer, get_recorded_calls, load_turns
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until


@pytest.fixture
def replay_url(outside_data):
    command = [sys.executable, outside_data / "tools/replay_model.py", outside_data / "data/airline-turns.jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.kill()


@pytest.fixture
def deployment(request, replay_url, tmp_path):
    urls = ()
    if request.param == "celery":
        urls = request.getfixturevalue("postgres").new_database(), request.getfixturevalue("redis_server").url
    with Deployment("tests.recorded.airline", tmp_path, *urls, REPLAY_URL=replay_url) as deployment:
        deployment.scale_to(2, "--concurrency", "100")
        yield deployment


def resolve_in_doubt(request, run, turn, ledger):
    """Resolve an in-doubt write from the ledger, which stands for the airline's records."""
    call = [request.tool, request.arguments]
    finished = sum([step.name, step.input] == call for step in run.steps() if step.status == "done")
    if sum(entry["arguments"] == request.arguments for entry in ledger.list_entries(run.id, request.tool)) > finished:
        request.resolve(
            "happened",
            by="dana",
            result=[result for *recorded, result in get_recorded_calls(turn) if recorded == call][finished],
        )
    else:
        request.resolve("retry", by="dana")


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("deployment", "kill"), [("sqlite", False), ("celery", False), ("celery", True)], indirect=["deployment"]
)
def test_every_recorded_turn_ends_with_its_answer_and_every_write_runs_once(deployment, outside_data, replay_url, kill):
    turns, client, ledger = load_turns(outside_data), deployment.client, deployment.ledger
    workflow = client.get_workflow("airline")
    runs = {id: workflow.options(id=id).start(turn["prompt"]) for id, turn in turns.items()}
    decided = Counter()

    def decide_requests():
        for request in client.approvals():
            if request.kind == "tool":
                request.approve(by="dana")
            else:
                resolve_in_doubt(request, runs[request.run_id], turns[request.run_id], ledger)
            decided[request.kind] += 1
        if kill and decided["tool"] >= 60 and not ledger.is_open("go-on"):
            ledger.open_gate("stall-writes")
            if stalled := ledger.list_entries("stalled"):
                deployment.kill_worker(stalled[0]["pid"])
                ledger.open_gate("go-on")
        return sum(len(client.runs(state=state)) for state in ("done", "failed", "paused")) == len(turns)

    wait_until(decide_requests, timeout=350, every=0.3)

    assert {id: run.result(1) for id, run in runs.items()} == {
        id: get_recorded_answer(turn) for id, turn in turns.items()
    }
    for id, turn in turns.items():
        written = [
            (entry["what"], entry["arguments"])
            for entry in ledger.list_entries(id)
            if entry["what"].startswith(WRITE_TOOL_PREFIXES)
        ]
        recorded = [
            (name, arguments) for name, arguments, _ in get_recorded_calls(turn) if name.startswith(WRITE_TOOL_PREFIXES)
        ]
        assert written == recorded, id
    stats = httpx.get(replay_url.removesuffix("/v1") + "/stats", trust_env=False).json()
    assert (len(turns), decided["tool"]) == (780, 149)
    if kill:
        # The server counts requests that the kill cut in half as refused. Refusing a whole one would fail its run.
        assert decided["in_doubt"] >= 1
    else:
        assert (decided["in_doubt"], stats["refused"], stats["repeated"]) == (0, 0, 0)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("deployment", ["celery"], indirect=True)
def test_the_conversations_run_as_streamed_sessions_and_no_default_guard_interferes(
    deployment, outside_data, replay_url
):
    turns, client = load_turns(outside_data), deployment.client
    workflow = client.get_workflow("airline")
    runs = {
        id: workflow.options(id=id, session=turn["conversation"]).start(turn["prompt"]) for id, turn in turns.items()
    }

    def decide_requests():
        for request in client.approvals():
            assert request.kind == "tool", request.reason
            request.approve(by="dana")
        return sum(len(client.runs(state=state)) for state in ("done", "failed", "paused")) == len(turns)

    wait_until(decide_requests, timeout=350, every=0.3)

    stored = {turn.run_id: turn for session in client.sessions(limit=None) for turn in session.history()}
    for id, turn in turns.items():
        outcome = runs[id].outcome(1)
        assert (outcome.status, outcome.output) == ("success", get_recorded_answer(turn)), id
        expected_texts = [reply.get("content") or "" for reply in turn["replies"][:-1]]
        last = turn["replies"][-1]
        expected_texts += [last.get("content") or ""] * bool(last.get("tool_calls")) + [get_recorded_answer(turn)]
        assert "".join(event.text for event in runs[id].stream()) == "".join(expected_texts), id
        assert [call["result"] for call in stored[id].calls] == turn["results"], id
        assert (stored[id].number, stored[id].summary) == (int(id.rpartition("-t")[2]) + 1, None)
    stats = httpx.get(replay_url.removesuffix("/v1") + "/stats", trust_env=False).json()
    assert (len(client.sessions(limit=None)), stats["refused"], stats["repeated"]) == (100, 0, 0)
    # The replay server counts a request's bytes as tokens, so the history did reach it.
    assert runs["c0-0-t6"].usage.input_tokens > 2 * runs["c0-0-t0"].usage.input_tokens

"""Guarantees 2 and 8: a finished step never runs again, and replay is exact."""

import asyncio
import json
from collections import defaultdict

import pytest

from handrail import InvalidInput, RunFailed

SEEDS = range(25)


@pytest.mark.parametrize("when", ["always", "sometimes"])
def test_random_concurrent_workflows_see_the_same_after_a_crash_at_every_step(deployment, ledger, when):
    ids = {seed: f"crash-{when}-{seed}" for seed in SEEDS}
    runs = [deployment.start_run("random_program", seed, id, options={"id": id}) for seed, id in ids.items()]
    crashes = 0
    for run in runs:
        assert run.wait(100) == "done", (run.id, run.reason)
        final, passes, calls, seen = run.result(), defaultdict(list), defaultdict(list), set()
        for entry in ledger.list_entries(run.id):
            if entry["what"] == "saw":
                passes[entry["during"]].append(entry["value"])
                seen.add(entry["value"])
            else:
                assert seen.isdisjoint(calls[entry["call"]]), f"{run.id} ran a step again after using its result"
                calls[entry["call"]].append(str(entry["value"]))
        for values in passes.values():
            assert values[: len(final)] == final[: len(values)], run.id
        crashes += sum(event.kind == "rescue" for event in run.events())
    assert crashes > len(runs)


def test_a_nested_workflow_sends_one_message_and_asks_one_question_across_workers(deployment, ledger):
    run = deployment.start_run("outer_workflow")
    deployment.wait_until_suspended(run, "waiting_for_approval")
    first_worker = ledger.wait_for_entry(run.id, "message")["pid"]
    deployment.kill_worker(first_worker)
    [request] = run.approvals()
    request.approve(by="dana")
    assert run.result(30) == "3"
    assert [entry["what"] for entry in ledger.list_entries(run.id)] == ["message", "refund"]
    assert ledger.wait_for_entry(run.id, "refund")["pid"] != first_worker
    assert sum(event.kind == "approval.requested" for event in run.events()) == 1


def test_now_and_uuid_are_the_same_after_a_suspension(deployment, ledger):
    run = deployment.start_run("record_time_and_uuid")
    deployment.wait_until_suspended(run, "waiting")
    run.signal("go")
    assert run.result(30) == [entry["what"] for entry in ledger.list_entries(run.id)]


def test_date_arithmetic_over_a_clock_change_does_not_depend_on_a_restart(deployment):
    uninterrupted, suspended = deployment.start_run("next_evening", False), deployment.start_run("next_evening", True)
    deployment.wait_until_suspended(suspended, "waiting")
    suspended.signal("go")
    assert uninterrupted.result(30) == suspended.result(30) == "2026-03-29T18:00:00+01:00"


def test_retry_reopens_only_the_step_that_ended_the_run(deployment, ledger):
    run = deployment.start_run("fails_midway")
    with pytest.raises(RunFailed, match="OSError: down"):
        run.result(30)
    ledger.open_gate(run.id)
    run.retry()
    assert run.result(30) == "up"
    assert [entry["what"] for entry in ledger.list_entries(run.id)] == ["first", "cleanup"]


def test_one_run_of_a_group_that_cannot_start_fails_alone(deployment):
    async def start_together():
        workflow = await deployment.client.aget_workflow("cannot_start")
        return await asyncio.gather(*(workflow.astart(number, number == 7) for number in range(20)))

    runs = asyncio.run(start_together())
    assert [run.wait(30) for run in runs] == ["failed" if number == 7 else "done" for number in range(20)]
    assert "ZeroDivisionError" in runs[7].reason


def test_nul_is_stored_and_nan_is_refused_in_an_input(deployment):
    assert deployment.start_run("unusual_value_workflow", "nul", "x\0y").result(30) == [{"value": "a\0b"}, "x\0y"]
    with pytest.raises(InvalidInput, match="cannot hold nan"):
        deployment.start_run("record_time_and_uuid").signal("go", [float("nan")])


@pytest.mark.parametrize("kind", ["nan", "object", "surrogate", "error"])
def test_a_result_or_error_that_json_cannot_hold_fails_the_step_once(deployment, ledger, kind):
    run = deployment.start_run("unusual_value_workflow", kind)
    with pytest.raises(RunFailed, match="bad\0byte" if kind == "error" else "ran, but its result cannot be stored"):
        run.result(30)
    exported = json.loads(deployment.run_cli("show", run.id, "--json").stdout, parse_constant=pytest.fail)
    assert exported["steps"][0]["status"] == "failed"
    if kind != "error":
        run.retry()
        assert run.wait(30) == "waiting_for_approval"
        assert [request.kind for request in run.approvals()] == ["in_doubt"]
    assert ledger.count_entries(run.id, "odd_result") == 1


def test_an_agents_storage_grows_linearly(deployment):
    run = deployment.start_run("long_reader", "x" * 20_000)
    assert run.result(100) == "read it all"
    stored = sum(len(json.dumps([step.input, step.output])) for step in run.steps())
    results, instructions = 100 * 5000, 20_000
    assert results < stored < (results + instructions) * 1.1

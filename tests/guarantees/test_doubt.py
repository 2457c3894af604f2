"""Guarantee 4: a write is never repeated blindly."""

import pytest

from handrail import InvalidInput, RequestClosed, RunFailed, WrongState
from tests.support.waiting import wait_until


def wait_for_in_doubt_request(run):
    [request] = wait_until(run.approvals)
    assert request.kind == "in_doubt"
    return request


def list_effects(ledger, run):
    return [entry["what"] for entry in ledger.list_entries(run.id)]


def test_a_plain_write_whose_worker_is_killed_waits_for_a_person(deployment, ledger):
    run = deployment.start_run("payment_workflow", "plain", "hang")
    deployment.kill_worker(ledger.wait_for_entry(run.id, "paid")["pid"])
    request = wait_for_in_doubt_request(run)
    with pytest.raises(InvalidInput, match="needs the result"):
        request.resolve("happened", by="dana")
    request.resolve("happened", by="dana", result=41)
    assert run.result(30) == 41
    assert list_effects(ledger, run) == ["before", "paid", "after"]


def test_an_exception_from_a_write_makes_it_in_doubt_and_reaches_no_except_clause(deployment, ledger):
    run = deployment.start_run("payment_workflow", "plain", "raise")
    assert "reset by peer" in wait_for_in_doubt_request(run).reason
    assert list_effects(ledger, run) == ["before", "paid"]
    wait_for_in_doubt_request(run).resolve("retry", by="dana")
    assert run.result(30) == 2
    assert len({entry["idempotency_key"] for entry in ledger.list_entries(run.id, "paid")}) == 1


def test_an_in_doubt_write_resolved_as_failed_reaches_the_workflow_as_a_tool_error(deployment, ledger):
    run = deployment.start_run("payment_workflow", "plain", "raise")
    wait_for_in_doubt_request(run).resolve("failed", by="dana")
    with pytest.raises(RunFailed, match="did not happen, as dana confirmed"):
        run.result(30)
    assert list_effects(ledger, run) == ["before", "paid", "except"]


def test_an_idempotent_write_is_retried_with_the_same_key_after_a_kill(deployment, ledger):
    run = deployment.start_run("payment_workflow", "idempotent", "hang")
    deployment.kill_worker(ledger.wait_for_entry(run.id, "paid")["pid"])
    assert run.result(30) == 2
    first, second = ledger.list_entries(run.id, "paid")
    assert first["idempotency_key"] == second["idempotency_key"]


def test_a_retrys_tool_error_leaves_an_earlier_attempt_in_doubt(deployment, ledger):
    run = deployment.start_run("payment_workflow", "idempotent", "raise, then refuse")
    wait_for_in_doubt_request(run)
    assert list_effects(ledger, run) == ["before", "paid"]


def test_reconcile_finds_a_write_that_happened(deployment, ledger):
    run = deployment.start_run("payment_workflow", "reconciled", "hang")
    deployment.kill_worker(ledger.wait_for_entry(run.id, "paid")["pid"])
    assert run.result(30) == 99
    assert list_effects(ledger, run) == ["before", "paid", "reconciled", "after"]


def test_did_not_happen_counts_only_after_the_calls_deadline(deployment, ledger):
    run = deployment.start_run("payment_workflow", "reconciled", "hang before")
    deployment.kill_worker(ledger.wait_for_entry(run.id, "began")["pid"])
    wait_until(lambda: "has not happened so far" in (run.reason or ""))
    assert ledger.count_entries(run.id, "paid") == 0
    ledger.advance_clock(62)
    assert run.result(30) == 2
    assert list_effects(ledger, run) == ["before", "began", "reconciled", "reconciled", "paid", "after"]


def test_a_timed_out_thread_that_succeeds_resolves_its_in_doubt_write(deployment, ledger):
    run = deployment.start_run("payment_workflow", "plain_short_timeout", "hang")
    request = wait_for_in_doubt_request(run)
    ledger.open_gate(run.id)
    assert run.result(30) == 1
    with pytest.raises(RequestClosed):
        request.resolve("retry", by="dana")


@pytest.mark.parametrize("tool", ["plain_short_timeout", "idempotent_short_timeout"])
def test_nothing_is_retried_beside_a_timed_out_thread(deployment, ledger, tool):
    run = deployment.start_run("payment_workflow", tool, "hang")
    if tool == "idempotent_short_timeout":
        wait_until(lambda: "may still be running" in (run.reason or ""))
        ledger.advance_clock(31)
    wait_for_in_doubt_request(run).resolve("retry", by="dana")
    wait_until(lambda: "may still be running" in (run.reason or ""))
    ledger.open_gate(run.id)
    assert run.result(30) == 1
    assert ledger.count_entries(run.id, "paid") == 1


def test_cancel_lists_a_started_write_and_its_outcome_is_still_recorded(deployment, ledger):
    run = deployment.start_run("payment_workflow", "plain", "hang")
    ledger.wait_for_entry(run.id, "paid")
    assert [step.name for step in run.cancel().started] == ["plain"]
    ledger.open_gate(run.id)
    deployment.wait_until_suspended(run, "cancelled")
    assert [step.status for step in run.steps()] == ["done", "done"]
    assert list_effects(ledger, run) == ["before", "paid"]


def test_cancel_keeps_the_request_for_an_in_doubt_write(deployment, ledger):
    run = deployment.start_run("payment_workflow", "idempotent", "hang")
    worker = ledger.wait_for_entry(run.id, "paid")["pid"]
    run.cancel()
    deployment.kill_worker(worker)
    request = wait_for_in_doubt_request(run)
    with pytest.raises(WrongState):
        request.resolve("retry", by="dana")
    request.resolve("happened", by="dana", result=1)
    assert (run.state, run.steps()[-1].status, run.approvals()) == ("cancelled", "done", [])
    assert ledger.count_entries(run.id, "paid") == 1


def test_a_timeout_around_a_started_write_waits_for_its_outcome(deployment, ledger):
    run = deployment.start_run("payment_with_timeout", "plain")
    ledger.wait_for_entry(run.id, "paid")
    ledger.advance_clock(3601)
    wait_until(lambda: run.steps()[0].status == "done")
    assert run.state not in ("done", "failed")
    ledger.open_gate(run.id)
    assert run.result(30) == "paid"


def test_a_timeout_around_an_unapproved_write_withdraws_it(deployment, ledger):
    run = deployment.start_run("payment_with_timeout", "refund")
    [request] = wait_until(run.approvals)
    ledger.advance_clock(3601)
    assert run.result(30) == "timed out"
    with pytest.raises(RequestClosed, match="no longer needs"):
        request.approve(by="dana")
    assert list_effects(ledger, run) == []


def test_a_run_does_not_end_while_one_of_its_writes_is_unsettled(deployment, ledger):
    run = deployment.start_run("payment_beside_a_failure")
    worker = ledger.wait_for_entry(run.id, "paid")["pid"]
    run.signal("fail")
    wait_until(lambda: "done" in [step.status for step in run.steps()])
    deployment.kill_worker(worker)
    wait_for_in_doubt_request(run).resolve("happened", by="dana", result=1)
    with pytest.raises(RunFailed, match="sibling"):
        run.result(30)

"""Guarantees 1 and 5: accepted means stored, and what was approved is what runs, once."""

import pytest

from handrail import InvalidInput, NotAllowed, Principal, RequestClosed, RunCancelled, RunFailed
from tests.support.waiting import run_concurrently, wait_until


def start_until_approval(deployment, workflow, *args, **options):
    run = deployment.start_run(workflow, *args, options=options)
    assert run.wait(30) == "waiting_for_approval", run.reason
    return run, run.approvals()


def list_refunds(ledger, run):
    return [(entry["order"], entry["amount"]) for entry in ledger.list_entries(run.id, "refund")]


def test_a_write_runs_only_after_its_approval_and_the_audit_trail_says_who_when_and_what(deployment, ledger):
    run, [request] = start_until_approval(deployment, "one_refund")
    assert (request.kind, request.tool, request.arguments) == ("tool", "refund", {"order": "A1", "amount": "20.00"})
    assert list_refunds(ledger, run) == []
    request.approve(by="dana", comment="fine")
    assert run.result(30) == request.arguments
    assert list_refunds(ledger, run) == [("A1", "20.00")]
    [record] = [event for event in run.events() if event.kind == "approval.approved"]
    assert (record.actor, record.detail["arguments"], record.detail["comment"]) == ("dana", request.arguments, "fine")
    assert request.created_at <= record.at <= run.steps()[0].finished_at


def test_edited_arguments_are_the_ones_that_run(deployment, ledger):
    run, [request] = start_until_approval(deployment, "one_refund")
    with pytest.raises(InvalidInput, match="amount"):
        request.approve(by="dana", arguments={"amount": ["lots"]})
    request.approve(by="dana", arguments={"amount": 5})
    assert run.wait(30) == "done"
    assert list_refunds(ledger, run) == [("A1", "5")]


def test_three_gated_calls_of_one_turn_are_decided_apart(deployment, ledger):
    run, [first, second, third] = start_until_approval(deployment, "three_refunds", "go")
    third.approve(by="dana")
    first.reject(by="dana", reason="not this one")
    wait_until(lambda: list_refunds(ledger, run))
    deployment.wait_until_suspended(run, "waiting_for_approval")
    assert [request.id for request in run.approvals()] == [second.id]
    second.approve(by="dana")
    assert run.result(30).split(" | ") == [
        "denied: refund did not run. dana rejected it: not this one",
        'success: {"order":"B","amount":"2"}',
        'success: {"order":"C","amount":"3"}',
    ]
    assert list_refunds(ledger, run) == [("C", "3"), ("B", "2")]
    [rejection] = [event for event in run.events() if event.kind == "approval.rejected"]
    assert (rejection.actor, rejection.detail["comment"]) == ("dana", "not this one")
    assert [step.status for step in run.steps() if step.name == "refund"] == ["rejected", "done", "done"]


def test_a_turn_of_free_invalid_unknown_and_gated_calls_gives_one_result_per_call(deployment, ledger):
    run, requests = start_until_approval(deployment, "mixed_turn", "go")
    assert [request.arguments["order"] for request in requests] == ["A", "B"]
    for request in requests:
        request.approve(by="dana")
    free, invalid, a, b, unknown = run.result(30).split(" | ")
    assert (free, a[:7], b[:7]) == ("success: free", "success", "success")
    assert invalid == "failed: Bad arguments for refund: amount: Field required"
    assert unknown.startswith('failed: There is no tool "record_write"')
    assert sorted(entry["what"] for entry in ledger.list_entries(run.id)) == ["free", "refund", "refund"]


def test_a_missing_null_or_unknown_decision_leaves_the_request_open(deployment, ledger):
    run, [request] = start_until_approval(deployment, "one_refund")
    for outcome in (None, "", "yes", "approve", "happened", "retry"):
        with pytest.raises(InvalidInput):
            request.resolve(outcome, by="dana")
    for blank_name in (None, "", " "):
        with pytest.raises(InvalidInput):
            request.approve(by=blank_name)
    assert [open_request.id for open_request in run.approvals()] == [request.id]
    assert (run.state, list_refunds(ledger, run)) == ("waiting_for_approval", [])


def test_simultaneous_approvals_run_the_tool_once(deployment, ledger):
    run, [request] = start_until_approval(deployment, "one_refund")
    copies = [deployment.client.get_request(request.id) for _ in range(8)]
    results = run_concurrently(*(lambda copy=copy: copy.approve(by="dana") for copy in copies))
    assert sorted(type(result).__name__ for result in results) == ["NoneType"] + ["RequestClosed"] * 7
    assert run.wait(30) == "done"
    assert len(list_refunds(ledger, run)) == 1


def test_an_approval_that_lands_during_a_sibling_call_is_acted_on(deployment, ledger):
    run, [request] = start_until_approval(deployment, "refund_beside_a_slow_call")
    assert deployment.get_worker_id(run)
    request.approve(by="dana")
    wait_until(lambda: list_refunds(ledger, run))
    ledger.open_gate(run.id)
    assert run.result(30) == [{"order": "A1", "amount": "1"}, "read"]


def test_an_approver_who_comes_after_a_cancel_gets_an_error(deployment, ledger):
    run, [request] = start_until_approval(deployment, "one_refund")
    assert run.cancel().started == []
    with pytest.raises(RequestClosed, match="its run was cancelled"):
        request.approve(by="dana")
    with pytest.raises(RunCancelled):
        run.result(1)
    assert ([step.status for step in run.steps()], list_refunds(ledger, run)) == (["withdrawn"], [])


def test_a_cancel_that_commits_between_approval_and_start_stops_the_tool(deployment, ledger):
    run, [request] = start_until_approval(deployment, "one_refund")
    run.pause()
    request.approve(by="dana")
    assert run.cancel().started == []
    assert ([step.status for step in run.steps()], list_refunds(ledger, run)) == (["withdrawn"], [])


def test_when_cancel_and_approve_race_every_call_that_runs_was_listed_or_finished(deployment, ledger):
    for _ in range(15):
        run, [request] = start_until_approval(deployment, "one_refund")

        def cancel_run(run=run):
            return run.cancel(), [step.status for step in run.steps()]

        (cancellation, statuses), _ = run_concurrently(cancel_run, lambda request=request: request.approve(by="dana"))
        wait_until(lambda run=run: deployment.get_worker_id(run) is None)
        assert run.state == cancellation.state
        assert len(list_refunds(ledger, run)) == (1 if cancellation.started or statuses == ["done"] else 0)


@pytest.mark.parametrize("halt", ["pause", "cancel"])
def test_no_write_starts_after_a_pause_or_cancel(deployment, ledger, halt):
    run = deployment.start_run("read_then_write")
    ledger.wait_for_entry(run.id, "slow_read")
    getattr(run, halt)()
    ledger.open_gate(run.id)
    deployment.wait_until_suspended(run, "paused" if halt == "pause" else "cancelled")
    assert ledger.count_entries(run.id, "write") == 0
    if halt == "pause":
        run.resume()
        assert run.result(30) == "write"
        assert [entry["what"] for entry in ledger.list_entries(run.id)] == ["first", "slow_read", "write"]


def test_when_cancel_races_completion_the_caller_learns_the_one_final_state(deployment):
    for _ in range(15):
        run = deployment.start_run("cannot_start", 1, False)
        reported_state = run.cancel().state
        wait_until(lambda run=run: deployment.get_worker_id(run) is None)
        assert (
            [event.state for event in run.events() if event.state in ("done", "cancelled")]
            == [reported_state]
            == [run.state]
        )
    finished = deployment.start_run("cannot_start", 1, False)
    finished.result(30)
    assert (finished.cancel().state, finished.result()) == ("done", 4)


def test_a_request_that_nobody_decides_expires_as_a_rejection(deployment, ledger):
    run, [request] = start_until_approval(deployment, "expiring_request")
    ledger.advance_clock(2 * 86400)
    with pytest.raises(RequestClosed, match="expired"):
        request.approve(by="dana")
    with pytest.raises(RunFailed, match="Nobody approved it in time"):
        run.result(30)
    assert ledger.count_entries(run.id, "expiring") == 0


def test_neither_the_runs_principal_nor_another_tenant_can_approve(deployment):
    run, [request] = start_until_approval(deployment, "one_refund", principal=Principal("sam", tenant="acme"))
    for outsider in ("sam", Principal("dana", tenant="globex")):
        with pytest.raises(NotAllowed):
            request.approve(by=outsider)
    request.approve(by=Principal("dana", tenant="acme"))
    assert run.wait(30) == "done"

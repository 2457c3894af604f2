"""Guarantees 3 and 6: one writer, and nothing stays stuck."""

import signal

from handrail import Client
from tests.support.waiting import wait_until


def test_a_dead_machines_run_is_taken_over_and_its_finished_steps_stand(deployment, ledger):
    run = deployment.start_run("read_then_write")
    deployment.kill_with_machine(ledger.wait_for_entry(run.id, "slow_read")["pid"])
    ledger.open_gate(run.id)
    assert run.result(40) == "write"
    assert [entry["what"] for entry in ledger.list_entries(run.id)] == ["first", "slow_read", "slow_read", "write"]
    [recovery] = [event for event in run.events() if event.kind == "rescue"]
    assert "went silent" in recovery.detail["reason"]


def test_a_frozen_worker_records_nothing_after_a_takeover_but_can_settle_its_write(deployment, ledger):
    run = deployment.start_run("payment_workflow", "idempotent", "hang")
    frozen = deployment.get_process(ledger.wait_for_entry(run.id, "paid")["pid"])
    wait_until(lambda: run.state == "awaiting_tool")
    deployment.freeze_process(frozen)
    try:
        # The frozen attempt may be alive, so even an idempotent write waits for its deadline.
        wait_until(lambda: "may still be running" in (run.reason or ""))
        run.pause()
        ledger.open_gate(run.id)
    finally:
        frozen.send_signal(signal.SIGCONT)
    wait_until(lambda: "write.finished_late" in [event.kind for event in run.events()])
    assert [step.status for step in run.steps()] == ["done", "delayed"]
    run.resume()
    assert run.result(30) == 1
    assert [entry["what"] for entry in ledger.list_entries(run.id)] == ["before", "paid", "after"]


def test_a_step_that_holds_the_gil_past_the_lease_is_not_taken_over(deployment, ledger):
    run = deployment.start_run("gil_hog", 8)
    assert run.wait(60) == "done"
    assert ledger.count_entries(run.id, "holding") == 1
    assert "rescue" not in [event.kind for event in run.events()]


def test_a_graceful_stop_lets_a_write_end_and_releases_the_run(deployment, ledger):
    run = deployment.start_run("payment_workflow", "plain", "hang")
    worker = deployment.get_process(ledger.wait_for_entry(run.id, "paid")["pid"])
    worker.terminate()
    wait_until(lambda: f":{worker.pid}:" in deployment.log.rpartition("is stopping")[0].rpartition("\n")[2])
    ledger.open_gate(run.id)
    assert worker.wait(40) == 0
    assert run.result(30) == 1
    assert ledger.wait_for_entry(run.id, "after")["pid"] != worker.pid
    assert not {"rescue", "approval.requested"} & {event.kind for event in run.events()}


def test_a_run_whose_wake_up_was_never_sent_is_found(deployment):
    brokerless_client = Client(deployment.database_url, broker_url="")
    assert brokerless_client.get_workflow("cannot_start").start(1, False).result(30) == 4

"""Guarantee 9: limits hold across the cluster, and throttled work delays no other. Also queues and schedules."""

import pytest

from tests.support.flows import get_max_count_in_window
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def _shared_limits_deployment(deploy):
    with deploy("tests.guarantees.limits_app", SCHEDULE="1") as deployment:
        yield deployment


@pytest.fixture
def deployment(_shared_limits_deployment):
    _shared_limits_deployment.scale_to(4)
    return _shared_limits_deployment


def test_four_workers_keep_one_rate_and_its_backlog_delays_nobody(deployment):
    def get_send_times():
        return [entry["at"] for entry in deployment.ledger.list_entries("metered_write")]

    batch = deployment.client.get_workflow("call_tool").batch(["metered_write"] * 200)
    wait_until(lambda: batch.progress().counts == {"awaiting_tool": 180, "done": 20})
    assert deployment.start_run("call_tool", "unlimited_read").wait(10) == "done"
    while (count := len(get_send_times())) < 200:
        # Only once the calls are over: the clock must not jump between a permit and its call.
        wait_until(lambda: batch.progress().done == len(get_send_times()) and len(get_send_times()) % 20 == 0)
        if len(get_send_times()) == count:
            deployment.ledger.advance_clock(62)
            wait_until(lambda count=count: len(get_send_times()) > count)
    assert (batch.wait(30), get_max_count_in_window(get_send_times(), 60)) == ("done", 20)


def test_one_retry_after_holds_back_every_worker(deployment):
    first = deployment.start_run("call_tool", "throttled_read")
    deployment.wait_until_suspended(first, "awaiting_tool")
    others = [deployment.start_run("call_tool", "throttled_read") for _ in range(12)]
    wait_until(lambda: all("hold back until" in (run.reason or "") for run in others))
    assert deployment.ledger.count_entries("throttled_read", "sent") == 1
    deployment.ledger.advance_clock(601)
    assert {run.wait(30) for run in (first, *others)} == {"done"}


def test_a_schedule_fires_once_per_tick_on_four_workers(deployment):
    def count_scheduled_runs():
        return len([run for run in deployment.client.runs(limit=50) if run.id.startswith("hourly@")])

    before = count_scheduled_runs()
    for count in (1, 2, 3):
        deployment.ledger.advance_clock(3600)
        wait_until(lambda count=count: count_scheduled_runs() >= before + count)
    assert count_scheduled_runs() - before in (3, 4)  # the real clock may pass a full hour too


def test_the_only_slot_frees_itself_when_its_worker_is_killed(deployment):
    holder = deployment.start_run("call_tool", "only_one")
    pid = deployment.ledger.wait_for_entry("only_one", "entered")["pid"]
    waiters = [deployment.start_run("call_tool", "only_one") for _ in range(3)]
    for run in waiters:
        deployment.wait_until_suspended(run, "awaiting_tool")
    assert deployment.ledger.count_entries("only_one", "entered") == 1
    holder.pause()  # so that nobody but the waiters asks for the slot
    deployment.kill_worker(pid)
    assert {run.wait(30) for run in waiters} == {"done"}


def test_a_queued_call_runs_only_on_its_queue_and_survives_that_workers_death(deployment):
    gpu = deployment.launch_module("handrail", "worker", "--queues", "gpu")
    run = deployment.start_run("frame_workflow", 7)
    assert deployment.ledger.wait_for_entry(run.id, "render")["pid"] == gpu.pid
    deployment.wait_until_suspended(run, "awaiting_tool")
    deployment.kill_worker(gpu.pid)
    spare = deployment.launch_module("handrail", "worker", "--queues", "gpu")
    deployment.ledger.open_gate(run.id)
    assert run.result(40) == 7
    first, second = deployment.ledger.list_entries(run.id, "render")
    assert (second["pid"], second["token"]) == (spare.pid, first["token"])
    deployment.kill_worker(spare.pid)


def test_a_client_with_no_code_cancels_a_saga_and_a_worker_undoes_it(deployment):
    run = deployment.start_run("book_trip")
    deployment.wait_until_suspended(run, "waiting")
    run.cancel()
    assert run.wait(30) == "cancelled"
    assert [entry["what"] for entry in deployment.ledger.list_entries(run.id)] == ["car", "hotel", "-hotel", "-car"]

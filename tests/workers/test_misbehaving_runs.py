"""A faulty run is paused or fails with a reason, and the other runs on its worker finish."""

import pytest

from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

APP = "tests.support.misbehaving_runs"


def run_beside_healthy_runs(deployment, location, behavior):
    """One worker process, which is replaced when it dies."""
    healthy_runs = [deployment.start_run("healthy_workflow") for _ in range(3)]
    for run in healthy_runs:
        deployment.ledger.wait_for_entry(run.id, "waiting")
    faulty_run = deployment.start_run("faulty_workflow", location, behavior)

    def have_stopped(runs):
        if not deployment.list_running_processes():
            deployment.launch_module("handrail", "worker")
        return all(run.state in ("done", "failed", "paused", "waiting_for_approval") for run in runs)

    wait_until(lambda: have_stopped([faulty_run]), timeout=100)
    deployment.ledger.open_gate("healthy_runs")
    wait_until(lambda: have_stopped(healthy_runs))
    assert [run.state for run in healthy_runs] == ["done"] * 3
    return faulty_run


@pytest.fixture
def deployment(tmp_path):
    with Deployment(APP, tmp_path, STALL_SECONDS="2") as deployment:
        deployment.scale_to(1)
        yield deployment


@pytest.mark.parametrize(
    ("location", "behavior", "state", "reason"),
    [
        ("in_the_body", "spin_forever", "paused", "blocked the worker for 2 s, in spin_forever (misbehaving_runs.py:"),
        ("in_the_body", "yield_forever", "paused", "blocked the worker for 2 s"),
        ("in_a_thread", "exhaust_memory", "failed", "MemoryError"),
        ("in_a_thread", "wait_forever", "failed", "did not finish within 2 s"),
    ],
)
def test_the_worker_survives_a_faulty_run(deployment, location, behavior, state, reason):
    faulty_run = run_beside_healthy_runs(deployment, location, behavior)
    assert (faulty_run.state, len(deployment.processes)) == (state, 1)
    assert reason in faulty_run.reason


def test_an_interrupted_write_is_in_doubt_once_resumed(deployment):
    faulty_run = run_beside_healthy_runs(deployment, "on_the_loop", "spin_forever")
    assert (faulty_run.state, len(deployment.processes)) == ("paused", 1)
    faulty_run.resume()
    assert faulty_run.wait(30) == "waiting_for_approval"
    assert (faulty_run.approvals()[0].kind, deployment.ledger.count_entries(faulty_run.id, "began")) == ("in_doubt", 1)


@pytest.mark.parametrize(
    ("behavior", "state"),
    [("wait_forever", "paused"), ("swallow_interrupts", "paused"), ("hold_the_gil_forever", "waiting_for_approval")],
)
def test_a_permanently_blocked_worker_is_killed(deployment, behavior, state):
    faulty_run = run_beside_healthy_runs(deployment, "on_the_loop", behavior)
    assert (faulty_run.state, len(deployment.processes)) == (state, 2)
    assert "permanently blocked" in deployment.log


def test_a_run_that_segfaults_every_worker_is_paused_though_other_runs_saw_as_many_crashes(tmp_path):
    with Deployment(APP, tmp_path) as deployment:
        deployment.scale_to(1)
        faulty_run = run_beside_healthy_runs(deployment, "in_a_thread", "cause_segfault")
        assert faulty_run.state == "paused"
        assert "workers in a row died" in faulty_run.reason


def test_holding_the_gil_for_ten_seconds_harms_nobody(tmp_path):
    with Deployment(APP, tmp_path) as deployment:
        deployment.scale_to(1)
        assert run_beside_healthy_runs(deployment, "on_the_loop", "hold_the_gil").state == "done"
        assert len(deployment.processes) == 1

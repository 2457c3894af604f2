"""Runs and a user's own tasks share a prefork Celery worker without harming each other."""

import json
import signal

import psutil
import pytest
from celery import Celery

from handrail import Client
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

APP = "tests.support.celery_app"


@pytest.fixture
def deployment(sqlite_url, redis_server, tmp_path):
    with Deployment(APP, tmp_path, sqlite_url, redis_server.url, JOIN="1") as deployment:
        deployment.celery = Celery(broker=redis_server.url, set_as_current=False)
        deployment.celery.conf.task_create_missing_queues = False
        deployment.client = Client(sqlite_url, celery=deployment.celery)
        yield deployment


def start_worker(deployment, *options, **settings):
    command = "celery", "-A", f"{APP}:celery", "worker", "--without-mingle", "--without-gossip", *options
    # With polling off, a run that starts proves that its wake-up was delivered.
    worker = deployment.launch_module(*command, CELERY_SETTINGS=json.dumps(settings), POLL_SECONDS="3600")
    deployment.await_worker(worker)
    return worker


def start_blocked_payment(deployment):
    """Return the run, and the process in which its write is in flight."""
    run = deployment.start_run("slow_payment")
    return run, psutil.Process(deployment.ledger.wait_for_entry(run.id, "paying")["pid"])


def test_time_limits_and_recycling_harm_no_run_and_runs_delay_no_task(deployment):
    settings = {"worker_max_tasks_per_child": 1, "worker_max_memory_per_child": 1, "task_create_missing_queues": False}
    start_worker(deployment, "--autoscale", "1,0", **settings)
    run, _ = start_blocked_payment(deployment)

    deployment.celery.send_task("timed_out_user_task")
    killed_pid = deployment.ledger.wait_for_entry("timed_out_task", "began")["pid"]
    wait_until(lambda: not psutil.pid_exists(killed_pid))
    task_pids = set()
    for label in ("first", "second"):
        deployment.celery.send_task("recorded_user_task", [label])
        task_pids.add(deployment.ledger.wait_for_entry(label, "ran")["pid"])
    assert len(task_pids) == 2
    assert "is stopping" not in deployment.log

    deployment.ledger.open_gate(run.id)
    assert run.result(30) == 2
    assert deployment.start_run("is_process_initialized").result(30) is True


def test_killed_supervisor_is_replaced_and_killed_main_process_lets_a_write_finish(deployment):
    worker = start_worker(deployment, "--concurrency", "1", "-Q", "celery,handrail", task_create_missing_queues=False)
    [first_pid] = deployment.live_pids()
    psutil.Process(first_pid).parent().kill()
    wait_until(lambda: deployment.live_pids() and first_pid not in deployment.live_pids())

    run, _ = start_blocked_payment(deployment)
    worker.kill()
    wait_until(lambda: "is stopping" in deployment.log)
    deployment.ledger.open_gate(run.id)
    wait_until(lambda: not deployment.live_pids())
    assert (run.state, [step.status for step in run.steps()]) == ("pending", ["done"])


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGQUIT], ids=["warm", "cold"])
def test_signal_to_every_process_lets_a_write_finish(deployment, signal_number):
    """systemd signals every process of a service by default."""
    worker = start_worker(deployment, "--concurrency", "1")
    run, run_process = start_blocked_payment(deployment)
    for process in (run_process, run_process.parent(), worker):
        process.send_signal(signal_number)
    wait_until(lambda: "is stopping" in deployment.log)
    deployment.ledger.open_gate(run.id)
    worker.wait(60)
    assert not run_process.is_running()
    assert (run.state, [step.status for step in run.steps()]) == ("pending", ["done"])

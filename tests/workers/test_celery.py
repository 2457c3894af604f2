"""Stock Celery workers, Flower, and a broker that goes away."""

import os
import re
import signal
import socket
import time

import httpx
import psutil
import pytest
import redis
from celery import Celery
from celery.utils.sysinfo import cpu_budget

from handrail.store import workers
from handrail.workers.celery.transmitter import MESSAGES_PER_QUEUE
from scripts.servers import free_port
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

APP = "tests.support.celery_app"


@pytest.fixture
def deployment(postgres, redis_server, tmp_path):
    with Deployment(APP, tmp_path, postgres.new_database(), redis_server.url) as deployment:
        yield deployment


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_a_stock_worker_executes_runs_and_releases_them_when_stopped(deployment, pool):
    worker = deployment.launch_module("celery", "-A", f"{APP}:celery", "worker", "--pool", pool, "--concurrency", "2")
    deployment.await_worker(worker, min(2, cpu_budget().count) if pool == "prefork" else 1)
    assert [run.result(30) for run in [deployment.start_run("double_number", number) for number in range(30)]] == list(
        range(0, 60, 2)
    )
    run = deployment.start_run("slow_payment")
    deployment.ledger.wait_for_entry(run.id, "paying")
    worker.terminate()
    wait_until(lambda: "is stopping" in deployment.log)
    deployment.ledger.open_gate(run.id)
    assert worker.wait(60) == 0
    assert (run.state, [step.status for step in run.steps()], deployment.live_pids()) == ("pending", ["done"], set())


def test_a_stopping_worker_claims_nothing_while_it_waits_for_a_long_task(deployment):
    worker = deployment.launch_module("celery", "-A", f"{APP}:celery", "worker", "--concurrency", "1", JOIN="1")
    deployment.await_worker(worker)
    Celery(broker=deployment.broker_url, set_as_current=False).send_task("long_user_task")
    deployment.ledger.wait_for_entry("user_task", "began")
    worker.terminate()
    wait_until(lambda: not deployment.live_pids())
    run = deployment.start_run("double_number", 1)
    deployment.ledger.open_gate("user_task")
    assert (worker.wait(60), run.state) == (0, "pending")


@pytest.mark.parametrize("environment", [{"START_METHOD": "spawn"}, {"POOL": "solo"}], ids=str)
def test_a_stock_worker_that_does_not_fork_executes_runs_in_its_own_process(deployment, environment):
    command = (
        "celery",
        "-A",
        f"{APP}:celery",
        "worker",
        "--pool",
        environment.get("POOL", "prefork"),
        "--concurrency",
        "1",
    )
    worker = deployment.launch_module(*command, POLL_SECONDS="3600", **environment)
    deployment.await_worker(worker)
    assert (deployment.start_run("double_number", 4).result(60), deployment.live_pids()) == (8, {worker.pid})


def test_a_gevent_worker_says_that_it_cannot_execute_runs_and_continues_with_its_own_tasks(deployment):
    deployment.launch_module("celery", "-A", f"{APP}:celery", "worker", "--pool", "gevent", JOIN="1")
    Celery(broker=deployment.broker_url, set_as_current=False).send_task("user_task")
    deployment.ledger.wait_for_entry("user_task", "ran")
    assert "Handrail needs real threads" in deployment.log


def test_a_wake_up_alone_starts_a_run(deployment):
    """With polling all but off, only the broker can deliver the wake-up."""
    deployment.scale_to(1, POLL_SECONDS="3600")
    wait_until(lambda: deployment.client.celery.control.ping(timeout=0.2))
    assert [deployment.start_run("double_number", number).result(30) for number in (1, 2)] == [2, 4]


def test_a_run_process_that_dies_is_replaced_and_its_run_recovered(deployment):
    worker = deployment.launch_module("handrail", "worker", "--processes", "2")
    deployment.await_worker(worker, 2)
    run = deployment.start_run("slow_payment")
    child = deployment.ledger.wait_for_entry(run.id, "paying")["pid"]
    assert psutil.Process(worker.pid) in psutil.Process(child).parents()
    os.kill(child, signal.SIGKILL)
    assert wait_until(run.approvals)[0].kind == "in_doubt"
    wait_until(lambda: len(deployment.live_pids() - {child}) == 2)


def test_handrail_joins_a_users_own_celery_app(deployment):
    worker = deployment.launch_module("celery", "-A", f"{APP}:celery", "worker", "--pool", "threads", JOIN="1")
    deployment.await_worker(worker)
    assert deployment.start_run("double_number", 4).result(30) == 8
    Celery(broker=deployment.broker_url, set_as_current=False).send_task("user_task")
    deployment.ledger.wait_for_entry("user_task", "ran")


def test_a_run_goes_only_to_workers_of_its_queue(deployment):
    deployment.scale_to(1)
    run = deployment.start_run("double_number", 1, options={"queue": "gpu"})
    assert deployment.start_run("double_number", 2).result(30) == 4
    assert (run.state, run.reason.endswith("handrail worker --queues gpu")) == ("pending", True)
    deployment.scale_to(2, "--queues", "gpu")
    assert run.result(30) == 2
    alive = deployment.client._executor.database.read_now(lambda db: workers.list_live_workers(db, time.time()))
    assert sorted(worker.queues for worker in alive) == [["gpu"], ["handrail"]]


def test_with_the_broker_down_start_succeeds_and_the_run_finishes(deployment, redis_server):
    deployment.scale_to(1)
    redis_server.stop()
    submitted = deployment.run_cli("submit", "double_number", "--input", '{"number": 21}')
    assert submitted.returncode == 0
    assert deployment.client.get_run(submitted.stdout.strip()).result(30) == 42
    redis_server.start()
    assert deployment.start_run("double_number", 1).result(30) == 2


def test_only_a_window_of_a_backlog_is_in_the_broker(deployment):
    deployment.scale_to(1)
    deployment.stop_all()
    workflow = deployment.client.get_workflow("double_number")
    runs = []
    for number in range(MESSAGES_PER_QUEUE + 50):
        runs.append(workflow.start(number))
        deployment.client._publisher.flush()
    assert redis.Redis.from_url(deployment.broker_url).llen("handrail:handrail") == MESSAGES_PER_QUEUE
    deployment.scale_to(1)
    assert [run.result(30) for run in runs] == [number * 2 for number in range(len(runs))]


def test_flower_lists_every_run_by_workflow_and_id_with_its_outcome_and_no_payload(deployment):
    deployment.scale_to(1)
    port = free_port()
    flower = deployment.launch_module("handrail", "flower", "--port", str(port), PYTHONUNBUFFERED="1")
    [password] = wait_until(lambda: re.findall(r"password: (\S+)", deployment.log))
    listening = [
        connection.laddr for connection in psutil.Process(flower.pid).net_connections() if connection.status == "LISTEN"
    ]
    assert listening == [("127.0.0.1", port)]

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("handrail", password), trust_env=False) as web:

        def get_task_in_state(run, state):
            task = web.get("/api/tasks").json().get(run.id)
            return task if task and task["state"] == state else None

        wait_until(
            lambda: (
                get_task_in_state(deployment.start_run("double_number", 1), "SUCCESS") or web.get("/api/tasks").json()
            )
        )
        done, failed, cancelled = (
            deployment.start_run("echo_text", text) for text in ("s3cret", "fail s3cret", "wait s3cret")
        )
        assert wait_until(lambda: get_task_in_state(done, "SUCCESS"))["name"] == "echo_text"
        assert wait_until(lambda: get_task_in_state(failed, "FAILURE"))["name"] == "echo_text"
        wait_until(lambda: get_task_in_state(cancelled, "WAITING"))
        cancelled.cancel()
        wait_until(lambda: get_task_in_state(cancelled, "CANCELLED"))

        tasks = web.get("/api/tasks")
        assert {task["name"] for task in tasks.json().values()} == {"double_number", "echo_text"}
        pages = [
            web.get(path) for path in ("/tasks", f"/task/{done.id}", f"/task/{failed.id}", "/api/workers?refresh=1")
        ]
        assert [page.status_code for page in pages] == [200] * 4
        assert "s3cret" not in tasks.text + "".join(page.text for page in pages)
        assert web.get("/api/tasks", auth=None).status_code == 401
        [name] = pages[-1].json()
        assert socket.gethostname() in name
        assert web.post(f"/api/worker/shutdown/{name}").status_code == 403


def test_a_wake_up_arrives_while_a_long_task_fills_the_pool(deployment):
    command = "celery", "-A", f"{APP}:celery", "worker", "--concurrency", "1"
    deployment.await_worker(deployment.launch_module(*command, POLL_SECONDS="3600"))
    deployment.client.celery.send_task("long_user_task")
    deployment.ledger.wait_for_entry("user_task", "began")
    assert [deployment.start_run("double_number", number).result(30) for number in (1, 2)] == [2, 4]
    deployment.ledger.open_gate("user_task")

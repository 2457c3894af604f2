"""`handrail serve` as its own process."""

import json
import re
import signal

import httpx
from standardwebhooks import Webhook

from tests.support.api import Api
from tests.support.deployment import Deployment
from tests.support.shop import find_csrf_token, iterate_server_events
from tests.support.waiting import wait_until

APP = "tests.support.served_app"
SECRET = "whsec_" + "c2VjcmV0" * 4


def start_server(deployment, count=1):
    process = deployment.launch_module("handrail", "serve", "--port", "0")

    def find_server_urls():
        assert process.poll() is None, deployment.log
        return re.findall(r"Handrail is at (\S+)\. .*?Ctrl-C", deployment.log, re.S)[count - 1 :]

    return process, wait_until(find_server_urls)[0]


def test_a_run_goes_from_submit_through_webhook_and_link_to_done_on_celery(postgres, redis_server, tmp_path):
    with Api() as receiver:
        hook = {"WEBHOOK_URL": receiver.url, "WEBHOOK_SECRET": SECRET}
        with Deployment(APP, tmp_path, postgres.new_database(), redis_server.url, **hook) as deployment:
            worker = deployment.launch_module("handrail", "worker")
            key = deployment.run_cli("keys", "create", "shop", "--scope", "submit", "--scope", "read").stdout.strip()
            _, url = start_server(deployment)
            deployment.await_worker(worker)
            with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=30) as api:
                run = api.post("/v1/runs", json={"workflow": "support", "input": "Order A100 arrived broken"}).json()
                with api.stream("GET", f"/v1/runs/{run['id']}/events") as stream:
                    sent = wait_until(lambda: receiver.requests)[0]
                    notice = Webhook(SECRET).verify(sent.raw, dict(sent.headers))
                    assert (notice["type"], notice["data"]["run_id"]) == ("approval.requested", run["id"])
                    link = notice["data"]["links"]["dana"]
                    assert "42.50" in httpx.get(link).text
                    assert httpx.post(link, data={"decision": "approve"}).status_code == 303
                    last = list(iterate_server_events(stream))[-1]
            assert (last["event"], json.loads(last["data"])["state"]) == ("state", "done")
            assert [(entry["what"], entry["pid"]) for entry in deployment.ledger.list_entries("shop")] == [
                ("refund", worker.pid)
            ]
            assert "Celery worker" in deployment.log and link[-20:] not in deployment.log and key not in deployment.log
            listed = json.loads(deployment.run_cli("notices", "list", "--json").stdout)
            assert "Queued for 127.0.0.1#" in deployment.run_cli("notices", "redeliver", listed[-1]["id"][:10]).stdout
            wait_until(
                lambda: [entry.headers["webhook-id"] for entry in receiver.requests].count(listed[-1]["id"]) == 2
            )


def test_the_first_start_prints_a_login_link_works_the_runs_and_stops_with_a_stream_open(tmp_path):
    with Deployment(APP, tmp_path) as deployment, httpx.Client(follow_redirects=True, timeout=8) as browser:
        server, url = start_server(deployment)
        [link] = re.findall(r"http://127.0.0.1:\d+/login/\S+", deployment.log)
        assert "All clear" in browser.post(link, data={"csrf": find_csrf_token(browser.get(link))}).text
        run = deployment.start_run("settle")
        assert run.wait(20) == "waiting_for_approval"
        taken = deployment.run_cli("serve", "--port", url.rpartition(":")[2])
        assert (taken.returncode, taken.stderr.count("\n")) == (2, 1) and "Choose another --port" in taken.stderr
        with browser.stream("GET", f"{url}/runs/{run.id}/events") as stream:
            events = iterate_server_events(stream)
            next(events)
            server.send_signal(signal.SIGINT)
            assert list(events)
        assert (server.wait(20), deployment.live_pids()) == (0, set())
        start_server(deployment, 2)
        assert (deployment.log.count("/login/"), "Traceback" in deployment.log) == (1, False)
        assert re.search(r"admin +admin", deployment.run_cli("keys", "list").stdout)

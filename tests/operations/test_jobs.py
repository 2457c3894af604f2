"""Whole jobs, as the manual describes them."""

import csv
import json
import os
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from scripts.servers import free_port
from tests.support.deployment import ROOT
from tests.support.processes import Processes
from tests.support.provider import Provider, chat_reply
from tests.support.waiting import wait_until

ROWS = int(os.environ.get("HANDRAIL_TEST_ROWS", 60))


def get_provider_environment(provider):
    return {"MODEL": "openai-chat:gpt-4o", "OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "test"}


def reply_as_support_agent(request):
    latest = request["messages"][-1]
    if latest["role"] == "tool":
        return chat_reply(f"Done: {latest['content']}")
    if "broken" in latest["content"]:
        return chat_reply(calls=[("refund", '{"order_id": "A100", "amount": "42.50"}')], finish="tool_calls")
    return chat_reply(f"You have said {sum(message['role'] == 'user' for message in request['messages'])} things.")


def test_a_support_chat_joins_an_app_with_its_own_database_migrations_and_celery(postgres, redis_server, tmp_path):
    url, port = postgres.new_database(), str(free_port())
    urls = {"DATABASE_URL": url.replace("postgresql:", "postgresql+psycopg:"), "BROKER_URL": redis_server.url}
    with (
        Provider(then=reply_as_support_agent) as provider,
        Processes(
            ROOT / "examples/existing_app", tmp_path / "log", **urls, **get_provider_environment(provider)
        ) as shop,
        psycopg.connect(url, autocommit=True) as db,
        ThreadPoolExecutor() as threads,
    ):
        shop.start("celery", "-A", "shop.tasks", "worker", "--concurrency", "1")
        shop.start("uvicorn", "shop.site:site", "--port", port)
        assert shop.run("alembic", "upgrade", "head").returncode == 0
        for name, tenant in (("sam", "acme"), ("dana", "acme"), ("gil", "globex")):
            db.execute("INSERT INTO users VALUES (%s, %s, %s, 'finance')", [name, name, tenant])
        db.execute("INSERT INTO orders VALUES ('acme', 'A100', 42.50)")
        shop.await_url(f"http://127.0.0.1:{port}/handrail/readyz")

        def send_request(user, method, path, **options):
            headers = {"Authorization": f"Bearer {user}"}
            return httpx.request(method, f"http://127.0.0.1:{port}{path}", headers=headers, timeout=80, **options)

        def send_chat_message(user, message):
            events = map(json.loads, send_request(user, "POST", "/chat", json={"message": message}).text.splitlines())
            return "".join(event["text"] or f"[{event['type']}]" for event in events)

        reply = threads.submit(send_chat_message, "sam", "A100 arrived broken")
        [request] = wait_until(lambda: send_request("dana", "GET", "/refunds").json(), timeout=60)
        assert send_request("gil", "GET", "/refunds").json() == []
        codes = [
            send_request(user, "POST", f"/refunds/{request['id']}/approve").status_code
            for user in ("gil", "sam", "dana")
        ]
        assert codes == [404, 403, 204]
        assert reply.result() == "[approval.requested]Done: Refunded 42.50."
        assert [send_chat_message(user, "And?") for user in ("sam", "gil")] == [
            "You have said 2 things.",
            "You have said 1 things.",
        ]
        assert db.execute("SELECT tenant, amount::text FROM refunds").fetchall() == [("acme", "42.50")]
        wait_until(lambda: "Receipt sent for A100" in shop.log)
        check = shop.run("alembic", "check")
        assert check.returncode == 0, check.stdout + check.stderr


@pytest.mark.timeout(300 + ROWS // 20)
def test_a_csv_is_enriched_through_a_trial_a_cost_cap_a_fixed_tool_and_a_retry(tmp_path):
    with open(tmp_path / "customers.csv", "w", newline="") as file:
        rows = ([f"Firm {n}", f"post@firm{n}.{'no' if n % 20 else 'org'}", n] for n in range(ROWS))
        csv.writer(file).writerows([["Company", "Contact", "Account"], *rows])
    fixed = (ROOT / "examples/enrich_customers.py").read_text()
    lookup = 'COUNTRIES.get(email.lower().rpartition(".")[2], "unknown")'
    (tmp_path / "enrich.py").write_text(fixed.replace(lookup, "COUNTRIES[email[-2:]]"))
    with (
        Provider(then=lambda _: chat_reply('{"name": "retail"}')) as provider,
        Processes(
            tmp_path,
            tmp_path / "log",
            HANDRAIL_APP="enrich:app",
            TOKEN_RATE="500k/s",
            **get_provider_environment(provider),
        ) as app,
    ):

        def run_batch_command(*arguments, code=0):
            result = app.run("handrail", "batch", *arguments)
            assert result.returncode == code, result.stdout + result.stderr
            return result.stdout

        submit = "submit", "enrich", "customers.csv", "--id", "march", "--map", "email=Contact"
        assert f"${ROWS * 0.0035:.2f}" in run_batch_command(*submit, "--limit", "20", code=1)
        assert "max_cost" in run_batch_command(*submit, "--max-cost", "0.05", "--wait", code=3)
        assert len(provider.requests) == 20
        run_batch_command("resume", "march", "--max-cost", "100", "--wait", code=1)
        (tmp_path / "enrich.py").write_text(fixed)
        run_batch_command("retry", "march", "--wait")
        run_batch_command("export", "march", "results.csv")
    with open(tmp_path / "results.csv", encoding="utf-8-sig", newline="") as file:
        results = [(row["Account"], json.loads(row["output"])["country"]) for row in csv.DictReader(file)]
    assert results == [(str(n), "Norway" if n % 20 else "unknown") for n in range(ROWS)]
    assert len(provider.requests) == ROWS

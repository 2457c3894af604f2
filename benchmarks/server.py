"""Measure the HTTP server: python -m benchmarks.server [submits|approvals|lists] [--database sqlite|postgres]

`handrail serve` runs in its own process. It executes the runs on SQLite, and a Celery worker does on PostgreSQL.
"""

import argparse
import asyncio
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

import httpx
import uvloop

from handrail import Client
from scripts.servers import Postgres, Redis

SUBMITS, CONNECTIONS, APPROVALS, RUNS = 10_000, 64, 200, 1_000_000
# The rare workflow and tenant are the oldest, which is the worst case for a list that shows the newest first.
SEED = f"""
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {RUNS})
INSERT INTO handrail_runs (
    id, tenant, uid, workflow, queue, priority, state, rank, claim, inbox, notified, crashes, created_at, updated_at,
    digest, input, output
)
SELECT 'run-' || n, CASE WHEN n <= 20 THEN 'tiny' WHEN mod(n, 2) = 0 THEN 'large' ELSE 'tenant-' || (n / 1000) END,
    'uid', CASE WHEN n <= 10 THEN 'rare' ELSE 'echo_text' END, 'elsewhere', 0,
    CASE mod(n, 100) WHEN 0 THEN 'waiting_for_approval' WHEN 1 THEN 'pending' WHEN 2 THEN 'cancelled' ELSE 'done' END,
    n, 1, 0, false, 0, 1.8e9 + n, 1.8e9 + n, '', '{{"text": "Where is my parcel?"}}', '"On its way"'
FROM numbers;
INSERT INTO handrail_steps (
    run_pk, number, kind, name, digest, occurrence, status, position, attempts, failures, authorized, in_doubt,
    started_at,
    finished_at, input, output
)
SELECT pk, 1, 'read', 'look', '', 0, 'done', 1, 1, 0, false, false, created_at, created_at + 1, input, output
FROM handrail_runs;
INSERT INTO handrail_events (run_pk, at, kind, state, actor)
SELECT pk, created_at, 'start', 'pending', 'sam' FROM handrail_runs;
INSERT INTO handrail_requests (
    id, run_pk, tenant, step, kind, tool, status, note, arguments, schema, policy, decisions, created_at
)
SELECT substr(pk || 'abcdefabcdefabcdefabcdefabcdefab', 1, 32), pk, tenant, 2, 'tool', 'refund',
    CASE state WHEN 'done' THEN 'approved' ELSE 'open' END, 'Why', input, '{{}}', '{{}}', '[]', created_at
FROM handrail_runs WHERE mod(pk, 10) = 0;
INSERT INTO handrail_deliveries (
    id, subscriber, event, subject, run_pk, status, attempts, failures, due_at, created_at, log, data
)
SELECT id, 'hook', 'run.ended', id, pk, 'delivered', 1, 0, 4e9, created_at, '[]', '{{}}'
FROM handrail_runs WHERE mod(pk, 10) = 0
"""
REQUEST = "500000abcdefabcdefabcdefabcdefab"
FILTERS = "state=done state=failed workflow=rare workflow=echo_text tenant=tiny tenant=large tenant=large&workflow=none"
PATHS = [
    *(
        f"/v1/runs?{query}"
        for query in ("", "cursor=500", "workflow=echo_text&cursor=500", "id_prefix=run-5", *FILTERS.split())
    ),
    *(f"/v1/runs/run-500000{query}" for query in ("", "/steps")),
    *("/v1/approvals", "/v1/approvals?tenant=tiny", "/v1/batches", "/v1/batches/batch/results"),
    *("/v1/deliveries", "/v1/deliveries?status=failed"),
    *("/", f"/requests/{REQUEST}", "/runs", "/runs?workflow=rare", "/runs?search=run-77", "/runs/run-500000"),
    *("/runs/run-500000/steps/1", "/batches", "/batches/batch", "/start", "/upload", "/system", "/notices"),
]


@dataclass
class ServedDeployment:
    client: Client
    http: httpx.Client
    key: str
    environment: dict[str, str]  # for a command that needs only the database


@contextlib.contextmanager
def start_deployment(database: str) -> Iterator[ServedDeployment]:
    with contextlib.ExitStack() as stack:
        url, broker = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/handrail.db", ""
        if database == "postgres":
            url, broker = stack.enter_context(Postgres()).new_database(), stack.enter_context(Redis()).url
        client = stack.enter_context(contextlib.closing(Client(url, broker)))
        key = client.keys.create("bench", ["admin"])
        settings = {"APP": "benchmarks.served_app:app", "DATABASE_URL": url, "BROKER_URL": broker}
        environment = os.environ | {f"HANDRAIL_{name}": value for name, value in settings.items()}
        for arguments in [["worker"]] * bool(broker) + [["serve", "--port", "0"]]:
            command = [sys.executable, "-m", "handrail", *arguments, "--json"]
            process = stack.enter_context(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
            stack.callback(process.terminate)
            startup = json.loads(process.stdout.readline())
        http = stack.enter_context(
            httpx.Client(base_url=startup["url"], headers={"Authorization": f"Bearer {key}"}, timeout=60)
        )
        client.get_run(http.post("/v1/runs", json={"workflow": "echo_text", "input": "warm"}).json()["id"]).result(60)
        yield ServedDeployment(client, http, key, environment | {"HANDRAIL_APP": ""})


def measure_submits(deployment: ServedDeployment) -> None:
    """Use raw sockets, because httpx would use more CPU than the server does."""
    body = b'{"workflow": "echo_text", "input": {"text": "Where is my parcel?"}}'
    head = f"POST /v1/runs HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {deployment.key}\r\n"
    message = f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    remaining = iter(range(SUBMITS))

    async def submit_on_connection() -> None:
        reader, writer = await asyncio.open_connection(deployment.http.base_url.host, deployment.http.base_url.port)
        for _ in remaining:
            writer.write(message)
            response = await reader.readuntil(b"\r\n\r\n")
            assert response.startswith(b"HTTP/1.1 201"), response
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", response)[1]))
        writer.close()

    async def submit_all() -> None:
        await asyncio.gather(*(submit_on_connection() for _ in range(CONNECTIONS)))

    started_at = time.perf_counter()
    uvloop.run(submit_all())
    rate, done = (
        SUBMITS / (time.perf_counter() - started_at),
        len(deployment.client.summaries(state="done", limit=None)) - 1,
    )
    print(f"{rate:,.0f} submits/s on {CONNECTIONS} connections; by the last, {done:,} of {SUBMITS:,} runs were done")


def measure_approvals(deployment: ServedDeployment) -> None:
    """Time from just before a decision is sent for a suspended run until the tool starts."""
    workflow, delays = deployment.client.get_workflow("await_approval"), []
    runs = [workflow.start() for _ in range(APPROVALS)]
    assert {run.wait(60) for run in runs} == {"waiting_for_approval"}
    for run in runs:
        [request], sent = run.approvals(), time.time()
        deployment.http.post(f"/v1/approvals/{request.id}/decision", json={"decision": "approve"}).raise_for_status()
        time.sleep(0.03)  # waiting for the result polls, which would compete with what is measured
        delays.append((run.result(60) - sent) * 1000)
    percentiles = statistics.quantiles(delays, n=100)
    print(f"approval to tool start: p50 {percentiles[49]:.1f} ms, p95 {percentiles[94]:.1f} ms, of {APPROVALS}")


def measure_lists(deployment: ServedDeployment) -> None:
    database, http = deployment.client._executor.database, deployment.http
    for statement in SEED.split(";"):
        database.write_now(lambda db, statement=statement: db.exec_driver_sql(statement))
    if database.url.get_backend_name() == "postgresql":  # as autovacuum would have by now
        database.read_now(lambda db: db.exec_driver_sql("VACUUM ANALYZE"))
    deployment.client.get_workflow("echo_text").options(queue="elsewhere").batch(map(str, range(10_000)), id="batch")
    token = re.search(r'name="csrf" value="(\w+)"', http.get("/login").text)[1]
    http.post("/login", data={"csrf": token, "key": deployment.key})
    medians = {}
    for path in PATHS:
        times = [http.get(path).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(7)]
        medians[path] = statistics.median(times)
        print(f"{medians[path]:7.1f} ms (first {times[0]:6.1f})  {path}")
    print(f"slowest median of {len(PATHS)} with {RUNS:,} runs stored: {max(medians.values()):.1f} ms")


def main() -> None:
    benchmarks = {"submits": measure_submits, "approvals": measure_approvals, "lists": measure_lists}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", nargs="?", choices=benchmarks)
    parser.add_argument("--database", choices=["sqlite", "postgres"])
    options = parser.parse_args()
    for database in [options.database] if options.database else ["sqlite", "postgres"]:
        for name in [options.trial] if options.trial else benchmarks:
            print(f"{database}, {name}:", flush=True)
            with start_deployment(database) as deployment:
                benchmarks[name](deployment)


if __name__ == "__main__":
    main()

"""What metrics cost, and how long stats take: python -m benchmarks.observing [NAME...]"""

import asyncio
import statistics
import tempfile
import time

from benchmarks.cluster import Cluster, run_benchmarks, time_call
from handrail import Client
from handrail.core.event_loop import run_sync
from handrail.observability.metrics import Metrics
from scripts.servers import Postgres

ROUNDS, RUNS = 5, 1_000_000

# 30 days of five workflows on three models. One run in ten is approved, one in twenty rated, one in fifty handed over.
_SEED = [
    """WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {runs})
    INSERT INTO handrail_runs (pk, id, tenant, uid, workflow, queue, priority, state, rank, claim, inbox, notified,
        crashes, created_at, updated_at, model_calls, cost, model, responded_in, digest, input, output)
    SELECT n, 'run-' || n, '', 'uid-' || n, 'flow-' || n % 5, 'handrail', 0,
        CASE WHEN n % 23 = 0 THEN 'failed' ELSE 'done' END, 0, 1, 0, false, 0, {began} + n * {gap}, {began} + n * {gap},
        3, n % 97 / 1000.0, 'model-' || n % 3, (n % 89 + 10) / 10.0, '', '"{text}"', '"{text}"' FROM numbers""",
    """INSERT INTO handrail_requests (id, run_pk, step, kind, tool, status, note, arguments, schema, policy, decisions,
        created_at, closed_at, tenant)
    SELECT id, pk, 1, CASE WHEN pk % 10 = 0 THEN 'tool' ELSE 'question' END,
        CASE WHEN pk % 10 = 0 THEN 'pay' ELSE 'flow.hand_over' END, 'approved', '', '', '', '', '', created_at,
        created_at + pk % 3571, '' FROM handrail_runs WHERE pk % 10 = 0 OR pk % 50 = 1""",
    """INSERT INTO handrail_feedback SELECT pk, 'dana', CASE WHEN pk % 7 = 0 THEN 'wrong' ELSE 'right' END, 'null',
        created_at FROM handrail_runs WHERE pk % 20 = 0""",
    """WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10)
    INSERT INTO handrail_steps (run_pk, number, kind, name, digest, occurrence, status, attempts, failures, authorized,
        in_doubt, started_at, finished_at)
    SELECT pk, n, 'read', 'tool-' || n, '', 1, 'done', 1, 0, false, false, created_at, created_at + pk % 500 / 1000.0
    FROM handrail_runs, numbers WHERE pk > {runs} - 20000""",
]


def metrics_on_w1():
    """Workers do nothing for metrics, so their whole cost is that of a scrape which counts the round's steps."""
    with Cluster("benchmarks.engines.handrail_app") as cluster:
        cluster.scale_to(1)
        workflow, metrics = cluster.get_workflow("run_workload"), Metrics(cluster.client._executor)

        async def run_w1():
            await asyncio.gather(*(workflow.arun("steps", 10) for _ in range(1000)))

        run_sync(metrics.scrape())
        rounds = [
            (time_call(lambda: asyncio.run(run_w1())), time_call(lambda: run_sync(metrics.scrape())))
            for _ in range(ROUNDS + 1)
        ]
        counted = f'_count{{kind="read",name="trivial_step"}} {(ROUNDS + 1) * 10_000}.0'
        assert counted in run_sync(metrics.scrape()).decode()
        running, scraping = (statistics.median(samples) for samples in zip(*rounds[1:], strict=True))
        yield f"w1 takes {running * 1000:.0f} ms, and counting it {scraping * 1000:.0f} ms: {scraping / running:.1%}"


def _measure_stats(url):
    client = Client(url, "")
    client.runs(limit=1)
    values = {"runs": RUNS, "began": time.time() - 29 * 86400, "gap": 29 * 86400 / RUNS, "text": "x" * 40}

    def seed_database(db):
        driver = db.connection.driver_connection  # which, without parameters, takes % as it is
        index_query = (
            "SELECT name FROM sqlite_master WHERE type = 'index'"
            if "sqlite" in url
            else "SELECT indexname FROM pg_indexes"
        )
        # Filling the indexes of runs would take minutes, and stats uses none of them.
        for [name] in driver.execute(index_query).fetchall():
            if name.startswith("handrail_runs_") and not name.endswith("_pkey"):
                driver.execute(f"DROP INDEX {name}")
        for statement in (*_SEED, "ANALYZE"):
            driver.execute(statement.format(**values))

    client._executor.database.read_now(seed_database)
    assert client.stats().total.runs == RUNS
    durations = {by: time_call(lambda by=by: client.stats(by)) for by in ("workflow", "model", "day")}
    client.close()
    return f"{RUNS:,} runs " + ", ".join(f"by {by} {seconds:.2f} s" for by, seconds in durations.items())


def stats_on_postgres():
    with Postgres() as postgres:
        yield _measure_stats(postgres.new_database())


def stats_on_sqlite():
    with tempfile.TemporaryDirectory() as directory:
        yield _measure_stats(f"sqlite:///{directory}/handrail.db")


if __name__ == "__main__":
    run_benchmarks(metrics_on_w1=metrics_on_w1, stats_on_postgres=stats_on_postgres, stats_on_sqlite=stats_on_sqlite)

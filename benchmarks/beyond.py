"""Measure network latency, a full database, step cost and memory: python -m benchmarks.beyond [NAME...]"""

import asyncio
import contextlib
import multiprocessing
import statistics
import time

import psutil

from benchmarks.cluster import Cluster, measure_latencies, run_benchmarks, time_call, wait_until
from benchmarks.server import SEED
from scripts.servers import free_port

APP = "benchmarks.engines.handrail_app"


def _measure_w1(cluster, runs=1000, rounds=3):
    """Run w1 as a batch, and return the steps per second."""

    def run_batch():
        batch = cluster.get_workflow("run_workload").batch([{"shape": "steps", "size": 10}] * runs)
        batch.wait()
        assert [result.output for result in batch.results()] == [10] * runs

    return runs * 10 / statistics.median(time_call(run_batch) for _ in range(rounds))


async def _run_relay(port, target, delay):
    async def forward_data(reader, writer, pause):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**22):
                asyncio.get_running_loop().call_later(pause, writer.write, data)

    async def handle_connection(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(forward_data(reader, to_server, 0), forward_data(from_server, writer, delay))

    await (await asyncio.start_server(handle_connection, "127.0.0.1", port)).serve_forever()


def distant_database():
    """The relay uses this machine's CPU too, so its 0 ms result is the baseline."""
    for milliseconds in (0, 1, 5):
        with Cluster(APP) as cluster:
            port = free_port()
            relay = multiprocessing.get_context("fork").Process(
                target=lambda *arguments: asyncio.run(_run_relay(*arguments)),
                args=(port, cluster.postgres.port, milliseconds / 1000),
            )
            relay.start()
            try:
                cluster.connect_to(cluster.database_url.replace(f":{cluster.postgres.port}/", f":{port}/"))
                cluster.scale_to(2)
                rate, workflow = _measure_w1(cluster), cluster.get_workflow("run_workload")
                p50, _ = measure_latencies(lambda workflow=workflow: workflow.run("steps", 3), 20)
                yield f"{milliseconds} ms a round trip: w1 {rate:,.0f} steps/s; w2 p50 {p50:.0f} ms"
            finally:
                relay.kill()


def full_database():
    with Cluster(APP) as cluster:
        cluster.scale_to(2)
        yield f"empty: w1 {_measure_w1(cluster):,.0f} steps/s"
        runs, steps = SEED.split(";")[:2]
        finished = runs.replace("'pending'", "'done'").replace("'waiting_for_approval'", "'done'")
        for statement in (finished, f"{steps} WHERE queue = 'elsewhere'", "VACUUM ANALYZE", "CHECKPOINT"):
            cluster.read_database(lambda db, statement=statement: db.exec_driver_sql(statement))
        yield f"1,000,000 finished runs stored: w1 {_measure_w1(cluster):,.0f} steps/s"


def cost_of_a_step():
    def read_usage():
        server = psutil.Process(cluster.postgres.pid)
        groups = [server, *server.children()], [psutil.Process(process.pid) for process in cluster.workers]
        sizes = "SELECT pg_current_wal_lsn() - '0/0', pg_database_size(current_database())"
        written = cluster.read_database(lambda db: db.exec_driver_sql(sizes).one())
        return [*(sum(sum(process.cpu_times()[:4]) for process in group) * 1e6 for group in groups), *map(int, written)]

    with Cluster(APP) as cluster:
        cluster.scale_to(1)
        _measure_w1(cluster, rounds=1)
        before, rate = read_usage(), _measure_w1(cluster, runs=10_000, rounds=1)
        database, worker, log, stored = (
            (after - earlier) / 100_000 for earlier, after in zip(before, read_usage(), strict=True)
        )
        yield f"{rate:,.0f} steps/s; CPU a step: database {database:.0f} µs, worker {worker:.0f} µs"
        yield f"bytes a step, with its share of its run: {log:.0f} of WAL, {stored:.0f} stored"


def agents_in_flight():
    with Cluster("benchmarks.apps") as cluster:
        cluster.scale_to(1, "--concurrency", "11000")
        yield f"idle: {cluster.worker_megabytes():.0f} MB, {cluster.worker_cpu_share(10):.2%} of a core"
        batch = cluster.get_workflow("slow_agent").batch(f"Question {n}" for n in range(10_000))
        wait_until(lambda: batch.progress().counts.get("awaiting_tool") == 10_000, 0.5)
        time.sleep(1)
        yield f"10,000 wait for a scripted model: {cluster.worker_megabytes():.0f} MB"


if __name__ == "__main__":
    run_benchmarks(
        distant_database=distant_database,
        full_database=full_database,
        cost_of_a_step=cost_of_a_step,
        agents_in_flight=agents_in_flight,
    )

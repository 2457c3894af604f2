"""PostgreSQL, Redis and `handrail worker` processes with default settings, for Handrail's own benchmarks."""

import asyncio
import contextlib
import os
import statistics
import subprocess
import sys
import time

import psutil
import redis

from handrail import Client
from handrail.store import runs, workers
from scripts.servers import Postgres, Redis


def start_worker(app, environment=None, *options):
    quiet = "-Wignore:You're running the worker with superuser"
    command = [sys.executable, quiet, "-m", "handrail", "worker", "--app", f"{app}:app", *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)


def wait_for_workers(client, count):
    client.runs(limit=1)
    while len(client._executor.database.read_now(lambda db: workers.list_live_workers(db, time.time()))) < count:
        time.sleep(0.05)
    time.sleep(1.5)  # Celery connects, and the supervisors finish importing


def wait_until_suspended(client):
    wait_until(
        lambda: (
            not client.runs(state="pending", limit=1) and not client._executor.database.read_now(runs.has_claimed_runs)
        ),
        0.2,
    )


def wait_until(probe, interval=0.05):
    while not (result := probe()):
        time.sleep(interval)
    return result


def time_call(action):
    started_at = time.perf_counter()
    action()
    return time.perf_counter() - started_at


def start_many(workflow, count, *arguments):
    async def run_concurrently():
        return await asyncio.gather(*(workflow.astart(*arguments) for _ in range(count)))

    return asyncio.run(run_concurrently())


def measure_latencies(action, count):
    """Return the median and the maximum duration of `action`, in milliseconds."""
    times = []
    for index in range(count):
        time.sleep(0.005 + index % 11 / 1000)
        times.append(time_call(action) * 1000)
    return statistics.median(times), max(times)


class Cluster:
    def __init__(self, app, **environment):
        self._app, self._extra, self.workers = app, environment, []

    def __enter__(self):
        self._stack = contextlib.ExitStack()
        self.postgres, self.redis = self._stack.enter_context(Postgres()), self._stack.enter_context(Redis())
        self.database_url = self.postgres.new_database()
        urls = {"HANDRAIL_DATABASE_URL": self.database_url, "HANDRAIL_BROKER_URL": self.redis.url}
        self.environment = {**os.environ, **urls, **self._extra}
        self.client = Client(self.database_url, self.redis.url)
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
            worker.wait()
        self.client.close()
        self._stack.close()

    def connect_to(self, database_url):
        self.environment["HANDRAIL_DATABASE_URL"], self.client = database_url, Client(database_url, self.redis.url)

    def scale_to(self, count, *options):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        self.workers += [start_worker(self._app, self.environment, *options) for _ in range(count - len(self.workers))]
        wait_for_workers(self.client, count)

    def get_workflow(self, name):
        return self.client.get_workflow(name)

    def start_command(self, *arguments):
        return psutil.Popen(
            [sys.executable, "-m", "handrail", *arguments], env=self.environment, stdout=subprocess.DEVNULL
        )

    def read_database(self, query):
        return self.client._executor.database.read_now(query)

    def wait_until_suspended(self):
        wait_until_suspended(self.client)

    def worker_megabytes(self):
        return max(psutil.Process(worker.pid).memory_info().rss for worker in self.workers) / 2**20

    def worker_cpu_share(self, seconds):
        process = psutil.Process(self.workers[0].pid)
        before = sum(process.cpu_times()[:2])
        time.sleep(seconds)
        return (sum(process.cpu_times()[:2]) - before) / seconds

    def redis_peak_megabytes(self):
        return redis.Redis.from_url(self.redis.url).info("memory")["used_memory_peak"] / 2**20


def run_benchmarks(**benchmarks):
    """Run the benchmarks that the command line names, or all of them. Each is a generator of output lines."""
    for name in sys.argv[1:] or benchmarks:
        if name not in benchmarks:
            sys.exit(f"Unknown benchmark {name!r}. Choose from: {', '.join(benchmarks)}")
        for line in benchmarks[name]():
            print(f"{name}: {line}", flush=True)

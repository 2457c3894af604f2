"""Large batches, many suspended runs and long journals: python -m benchmarks.scale [NAME...]"""

import csv
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.cluster import Cluster, measure_latencies, run_benchmarks, time_call, wait_until

APP = "benchmarks.apps"


def _write_rows_file(directory, count):
    with open(path := Path(directory, "rows.csv"), "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Customer ID", "Name", "Amount", "Note"])
        writer.writerows([f"{n:08}", f"Customer, no. {n}", n % 997 / 4, "unused"] for n in range(count))
    return str(path)


def _wait_for_exit(process):
    """Wait for `process` to succeed, and return its peak memory in MB."""
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


def million_rows():
    with Cluster(APP) as cluster, tempfile.TemporaryDirectory() as directory:
        rows = _write_rows_file(directory, 1_000_000)
        cluster.scale_to(1)
        started_at = time.perf_counter()
        peak = _wait_for_exit(
            cluster.start_command("batch", "submit", "process_row", rows, "--id", "big", "--app", f"{APP}:app")
        )
        yield f"stored at {1e6 / (time.perf_counter() - started_at):,.0f} rows/s in {peak:.0f} MB, with one worker"
        single, batch = cluster.get_workflow("call_tool"), cluster.client.get_batch("big")
        timings = {
            "a single run": (lambda: single.run("unlimited_read"), 30),
            "progress()": (batch.progress, 30),
            "handrail batch status": (lambda: _wait_for_exit(cluster.start_command("batch", "status", "big")), 5),
        }
        for workers in (1, 2):
            cluster.scale_to(workers)
            for name, (action, count) in timings.items():
                yield "with {} at work, {}: p50 {:.0f} ms, slowest {:.0f} ms".format(
                    workers, name, *measure_latencies(action, count)
                )
        progress = batch.progress()
        yield f"{progress.done:,} of {progress.total:,} done; Redis peaked at {cluster.redis_peak_megabytes():.1f} MB"
        yield f"pause: {time_call(batch.pause):.2f} s"


def killed_workers():
    with Cluster(APP) as cluster, tempfile.TemporaryDirectory() as directory:
        cluster.scale_to(2)
        started_at = time.perf_counter()
        submit = cluster.start_command(
            "batch", "submit", "process_row", _write_rows_file(directory, 100_000), "--id", "b"
        )
        batch = wait_until(cluster.client.batches)[0]
        for done in (20_000, 50_000):
            wait_until(lambda done=done: batch.progress().done > done, 0.2)
            for worker in cluster.workers:
                worker.kill()
                worker.wait()
            cluster.scale_to(2)
        _wait_for_exit(submit)
        batch.wait()
        seconds, out = time.perf_counter() - started_at, Path(directory, "out.csv")
        exporting = time_call(lambda: _wait_for_exit(cluster.start_command("batch", "export", "b", str(out))))
        with open(out, encoding="utf-8-sig", newline="") as file:
            outputs = [row["output"].lstrip("'") for row in csv.DictReader(file)]
        assert outputs == [f"{n:08}:{len(f'Customer, no. {n}')}" for n in range(100_000)]
        yield f"workers killed twice: 100,000 right results in order after {seconds:.0f} s; export {exporting:.1f} s"


def measure_suspended_runs():
    with Cluster(APP) as cluster:
        cluster.scale_to(1)
        workflow = cluster.get_workflow("wait_for_signal")
        for count in (0, 5000, 95_000):
            workflow.batch([{}] * count)
            cluster.wait_until_suspended()
            share = cluster.worker_cpu_share(8)
            yield f"{count:,} more parked: {cluster.worker_megabytes():.0f} MB, {share:.2%} of a core"


def measure_timers():
    with Cluster(APP) as cluster:
        cluster.scale_to(2)
        due = time.time() + 15
        batch = cluster.get_workflow("sleep_until").batch([due] * 10_000)
        cluster.wait_until_suspended()
        assert time.time() < due
        batch.wait()
        delay = max(result.output for result in batch.results()) - due
        yield f"the last of 10,000 resumed {delay:.2f} s after it was due"


def long_runs():
    def journal_bytes():
        return cluster.read_database(
            lambda db: db.exec_driver_sql("SELECT pg_total_relation_size('handrail_steps')").scalar()
        )

    with Cluster(APP) as cluster:
        cluster.scale_to(1)
        for steps, count in ((2000, 5), (20_000, 3)):
            before = journal_bytes()
            waiting = [cluster.get_workflow("wait_for_signal").start(steps) for _ in range(count)]
            cluster.wait_until_suspended()
            stored = (journal_bytes() - before) / count
            wakes = [time_call(lambda run=run: (run.signal("go"), run.result())) * 1000 for run in waiting]
            yield f"{steps:,} steps of 1 KB: {stored / 2**20:.1f} MB; signal to done {statistics.median(wakes):.0f} ms"


if __name__ == "__main__":
    run_benchmarks(
        million_rows=million_rows,
        killed_workers=killed_workers,
        parked=measure_suspended_runs,
        timers=measure_timers,
        long_runs=long_runs,
    )

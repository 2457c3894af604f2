"""Shared limits and the breaker, seen from a receiver: python -m benchmarks.limits [NAME...]"""

import asyncio
import bisect
import multiprocessing
import signal
import time

from benchmarks.cluster import Cluster, measure_latencies, run_benchmarks, start_many, wait_until
from scripts.servers import free_port

APP, RATE = "benchmarks.apps", 50


class Receiver:
    """An HTTP server in its own process, so that it timestamps each request without delay."""

    def __enter__(self):
        self.port, self.is_down = free_port(), multiprocessing.Value("b", False)
        self._times, self._count = multiprocessing.Array("d", 100_000, lock=False), multiprocessing.Value("i", 0)
        self._process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(self._serve_forever()))
        self._process.start()
        return self

    def __exit__(self, *_):
        self._process.kill()

    @property
    def times(self):
        return self._times[: self._count.value]

    async def _serve_forever(self):
        async def handle_connection(reader, writer):
            while line := await reader.readline():
                if line == b"\r\n":
                    self._times[self._count.value] = time.time()
                    self._count.value += 1
                    status = b"503 Down" if self.is_down.value else b"200 OK"
                    writer.write(b"HTTP/1.1 " + status + b"\r\nContent-Length: 2\r\n\r\n{}")

        await (await asyncio.start_server(handle_connection, "127.0.0.1", self.port)).serve_forever()


def _get_peak_rate(times):
    return max(bisect.bisect_left(times, received_at + 1) - index for index, received_at in enumerate(times))


def _measure_rate(tool, *, stop):
    with Receiver() as receiver, Cluster(APP, RECEIVER_PORT=str(receiver.port)) as cluster:
        cluster.scale_to(4)
        batch, stopped_seconds = cluster.get_workflow("call_tool").batch([tool] * 2000), 0.0
        if stop:
            wait_until(lambda: len(receiver.times) > 700)
            stopped_seconds = -time.time()
            for signal_number, pause in ((signal.SIGSTOP, 10), (signal.SIGCONT, 0)):
                for worker in cluster.workers:
                    worker.send_signal(signal_number)
                time.sleep(pause)
            stopped_seconds += time.time()
        wait_until(lambda: batch.progress().state == "done", 1)
        times = receiver.times
        used = len(times) / (times[-1] - times[0] - stopped_seconds) / RATE
        yield (
            f"{batch.progress().done:,} done, {len(times):,} received; at most {_get_peak_rate(times)} in any second "
            f"at {RATE}/s; {used:.1%} of the rate used" + f" outside the {stopped_seconds:.0f} s stop" * stop
        )


def measure_read_rate():
    return _measure_rate("metered", stop=False)


def rate_of_writes():
    return _measure_rate("metered_write", stop=False)


def rate_after_a_stop():
    return _measure_rate("metered", stop=True)


def measure_outage():
    with Receiver() as receiver, Cluster(APP, RECEIVER_PORT=str(receiver.port)) as cluster:
        cluster.scale_to(4)
        batch = cluster.get_workflow("call_tool").batch(["metered"] * 1000)
        wait_until(lambda: len(receiver.times) > 200)
        receiver.is_down.value, started_at = True, time.time()
        time.sleep(60)
        receiver.is_down.value = False
        during = [round(received_at - started_at, 2) for received_at in receiver.times if received_at >= started_at]
        yield f"{len(during)} calls in a 60 s outage, at {during} s"
        wait_until(lambda: batch.progress().state == "done", 1)
        yield f"afterwards: {batch.progress().counts}"


def measure_backlog():
    with Cluster(APP) as cluster:
        cluster.scale_to(2)
        workflow = cluster.get_workflow("call_tool")
        measure_latencies(lambda: workflow.run("unlimited_read"), 50)
        yield f"idle: p50 {measure_latencies(lambda: workflow.run('unlimited_read'), 200)[0]:.1f} ms"
        for total in range(20_000, 100_001, 20_000):
            start_many(workflow, 20_000, "scarce_read")  # not as a batch, which would start only a window of them
            cluster.wait_until_suspended()
            yield f"{total:,} throttled: worker memory {cluster.worker_megabytes():.0f} MB"
        yield f"100,000 throttled: p50 {measure_latencies(lambda: workflow.run('unlimited_read'), 200)[0]:.1f} ms"


if __name__ == "__main__":
    run_benchmarks(
        rate=measure_read_rate,
        rate_of_writes=rate_of_writes,
        rate_after_a_stop=rate_after_a_stop,
        outage=measure_outage,
        backlog=measure_backlog,
    )

"""Monitors the resource usage of the workers, PostgreSQL and Redis during a campaign without faults."""

import statistics
import threading
from collections import defaultdict
from typing import Self

import redis

from faults import journal
from faults.deployment import Deployment

SAMPLES = 120
# A reading is flat if the last quarter's median is within these of the second's. The first quarter is warm-up.
TOLERANCE_SHARE, TOLERANCE_COUNT = 0.05, 3


class ResourceMonitor:
    def __init__(self, deployment: Deployment, seconds: float) -> None:
        self._deployment, self._interval = deployment, seconds / SAMPLES
        self._readings: dict[str, list[float]] = defaultdict(list)
        self._is_stopped = threading.Event()
        self._thread = threading.Thread(target=self._sample_forever)

    def __enter__(self) -> Self:
        self._pids = [service.pid for service in self._deployment.services]
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_stopped.set()
        self._thread.join()

    def print_report(self) -> bool:
        """Return whether every reading stayed flat."""
        is_flat = self._pids == [service.pid for service in self._deployment.services]
        if not is_flat:
            print("A process was replaced, which would hide a leak.")
        for name, values in self._readings.items():
            size = len(values) // 4
            quarters = [statistics.median(values[n * size : (n + 1) * size]) for n in range(4)]
            grew = quarters[3] > quarters[1] * (1 + TOLERANCE_SHARE) + TOLERANCE_COUNT
            print(f"{name}, median by quarter: {', '.join(f'{median:.0f}' for median in quarters)}{' GREW' * grew}")
            is_flat = is_flat and not grew
        return is_flat

    def _sample_forever(self) -> None:
        while not self._is_stopped.wait(self._interval):
            for name, value in self._take_sample().items():
                self._readings[name].append(value)

    def _take_sample(self) -> dict[str, float]:
        deployment = self._deployment
        processes = [process for service in deployment.services for process in service.list_processes()]
        [(connection_count,)] = journal.run_query(deployment.client, "SELECT sum(numbackends) FROM pg_stat_database")
        with redis.Redis.from_url(deployment.redis.url) as broker:
            return {
                "memory (MB)": sum(process.memory_info().rss for process in processes) / 2**20,
                "threads": sum(process.num_threads() for process in processes),
                "open files": sum(process.num_fds() for process in processes),
                "PostgreSQL connections": connection_count,
                "Redis connections": len(broker.client_list()),
                "Redis keys": broker.dbsize(),
            }

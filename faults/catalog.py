"""The faults. Each causes a failure, waits, and restores what an operator or a process manager would."""

import contextlib
import random
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import psutil
import redis

from faults import injection, journal, proxy
from faults.deployment import Deployment
from faults.ledger import get_true_time
from faults.processes import Service
from handrail import DatabaseUnavailable
from handrail.store import runs
from handrail.store.workers import DEAD_AFTER_SECONDS
from handrail.workers.celery.app import WAKE_TASK


@dataclass
class FaultRecord:
    """One injected fault."""

    name: str
    started_at: float = 0.0
    ended_at: float = 0.0
    pid: int = 0
    error: str | None = None


@dataclass
class FaultContext:
    deployment: Deployment
    rng: random.Random
    fault: FaultRecord

    @contextlib.contextmanager
    def lock_service(self, service: Service) -> Iterator[Service]:
        with service.fault_lock:
            service.restart_if_dead()
            self.fault.pid, self.fault.started_at = service.pid, get_true_time()
            yield service

    def lock_random_worker(self) -> contextlib.AbstractContextManager[Service]:
        return self.lock_service(self.rng.choice(self.deployment.workers))

    @contextlib.contextmanager
    def lock_database(self) -> Iterator[None]:
        with self.deployment.database_fault_lock:
            self.fault.started_at = get_true_time()
            yield


def kill_worker(context: FaultContext) -> None:
    with context.lock_random_worker() as worker:
        worker.send_signal(signal.SIGKILL)
        worker.wait_for_exit(10)


def kill_machine(context: FaultContext) -> None:
    with context.lock_random_worker() as worker:
        worker.kill_with_machine()
        worker.wait_for_exit(10)


def _stop_service(context: FaultContext, service: Service) -> None:
    service.send_signal(signal.SIGTERM)
    if not service.wait_for_exit(90):
        context.fault.error = f"process {service.pid} was still running 90 s after SIGTERM"
        service.kill_with_machine()


def stop_worker(context: FaultContext) -> None:
    with context.lock_random_worker() as worker:
        _stop_service(context, worker)


def kill_server(context: FaultContext) -> None:
    with context.lock_service(context.deployment.server) as server:
        server.send_signal(signal.SIGKILL)
        server.wait_for_exit(10)


def stop_server(context: FaultContext) -> None:
    with context.lock_service(context.deployment.server) as server:
        _stop_service(context, server)


def rolling_deploy(context: FaultContext) -> None:
    environment = context.deployment.environment
    environment["FAULTS_BUILD"] = str(int(environment["FAULTS_BUILD"]) + 1)
    for worker in context.deployment.workers:
        with context.lock_service(worker):
            _stop_service(context, worker)
            worker.restart_if_dead()
        time.sleep(1)


def freeze_worker(context: FaultContext) -> None:
    """Resume the worker soon after its runs are recovered, while it can still conflict with their new worker."""
    with context.lock_random_worker() as worker:
        worker.send_signal(signal.SIGSTOP)
        deadline = time.monotonic() + DEAD_AFTER_SECONDS + 3
        time.sleep(DEAD_AFTER_SECONDS - 1)
        with contextlib.suppress(DatabaseUnavailable):
            while worker.pid in journal.get_claiming_pids(context.deployment.client) and time.monotonic() < deadline:
                time.sleep(0.1)
        time.sleep(context.rng.uniform(0.2, 1.2))
        worker.send_signal(signal.SIGCONT)


def crash_at(point: str, context: FaultContext) -> None:
    with context.lock_random_worker() as worker:
        worker.inject(injection.crash_at, point)
        if not worker.wait_for_exit(5):  # No write reached the crash point.
            worker.send_signal(signal.SIGKILL)


def skew_clock(context: FaultContext) -> None:
    """Shift the worker's clock now, and that of every process that replaces it."""
    with context.lock_random_worker() as worker:
        skew = injection.skew_clock, context.rng.choice((-3600, 3600))
        worker.startup_injections.append(skew)
        worker.inject(*skew)


def _restart_postgres(signal_number: int, context: FaultContext) -> None:
    with context.lock_database():
        context.deployment.postgres.stop(signal_number)
        time.sleep(context.rng.uniform(0, 1))
        context.deployment.postgres.start()


def _cut_connections(command: str, context: FaultContext) -> None:
    with context.lock_database():
        context.deployment.proxy.send(command)


def fill_disk(context: FaultContext) -> None:
    """No file can be written for two seconds, by a limit on the size of these processes' files."""
    deployment = context.deployment
    with context.lock_database():
        if deployment.is_cluster:
            server = psutil.Process(deployment.postgres.pid)
            for process in (server, *server.children()):
                limit = ["prlimit", f"--pid={process.pid}", "--fsize=0:"]
                subprocess.run(limit, capture_output=True, **deployment.postgres.account)
            time.sleep(2)
            deployment.postgres.stop()  # PostgreSQL panics when it cannot write its log.
            deployment.postgres.start()
            return
        processes = [process for service in deployment.services for process in service.list_processes()]
        for size, seconds in ((0, 2), (resource.RLIM_INFINITY, 0)):
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
            time.sleep(seconds)


def _restart_redis(context: FaultContext, *, keep_data: bool = False, outage: float = 0) -> None:
    with context.deployment.broker_fault_lock:
        context.deployment.redis.restart(keep_data=keep_data, outage=outage)


def flush_redis(context: FaultContext) -> None:
    with context.deployment.broker_fault_lock, redis.Redis.from_url(context.deployment.redis.url) as connection:
        connection.flushall()


def repeat_wake_ups(context: FaultContext) -> None:
    """Send three wake-ups in random order for each of the newest runs, whatever its state."""
    client = context.deployment.client
    with context.deployment.database_fault_lock, context.deployment.broker_fault_lock:
        pks = [run.pk for run in client._executor.database.read_now(lambda db: runs.list_runs(db, limit=300))] * 3
        context.rng.shuffle(pks)
        with client.celery.connection_for_write() as connection:
            for offset in range(0, len(pks), 50):
                client.celery.send_task(WAKE_TASK, (pks[offset : offset + 50],), connection=connection)


Fault = Callable[[FaultContext], None]

# Each fault has a weight: the number of times that it occurs in one round.
COMMON_FAULTS: dict[str, tuple[Fault, int]] = {
    "kill_worker": (kill_worker, 3),
    "kill_machine": (kill_machine, 2),
    "stop_worker": (stop_worker, 2),
    "freeze_worker": (freeze_worker, 2),
    "rolling_deploy": (rolling_deploy, 1),
    "kill_server": (kill_server, 1),
    "stop_server": (stop_server, 1),
    "fill_disk": (fill_disk, 1),
    **{f"crash_{point}": (partial(crash_at, point), 1) for point in injection.CRASH_POINTS},
}
# With SQLite the machine's clock is the database's, so a worker's cannot differ from it.
CLUSTER_FAULTS: dict[str, tuple[Fault, int]] = {
    "skew_clock": (skew_clock, 3),
    "restart_postgres": (partial(_restart_postgres, signal.SIGINT), 1),
    "crash_postgres": (partial(_restart_postgres, signal.SIGQUIT), 1),
    "cut_connections": (partial(_cut_connections, proxy.CUT_ALL), 4),
    "cut_after_commit": (partial(_cut_connections, proxy.CUT_AFTER_COMMIT), 5),
    "restart_redis": (partial(_restart_redis, keep_data=True), 1),
    "restart_redis_empty": (_restart_redis, 1),
    "redis_outage": (partial(_restart_redis, outage=20), 1),
    "flush_redis": (flush_redis, 2),
    "repeat_wake_ups": (repeat_wake_ups, 3),
}
ALL_FAULTS = COMMON_FAULTS | CLUSTER_FAULTS
GRACEFUL = {"stop_worker", "stop_server", "rolling_deploy"}
KILLS = {"kill_worker", "kill_machine"}
OUTAGES = {"restart_postgres", "crash_postgres", "fill_disk"}


def plan_faults(names: list[str], count: int, rng: random.Random) -> list[str]:
    """Return shuffled rounds of faults, so that even a short campaign includes every fault."""
    one_round = [name for name in names for _ in range(ALL_FAULTS[name][1])]
    planned: list[str] = []
    while len(planned) < count:
        planned += rng.sample(one_round, len(one_round))
    return planned[:count]

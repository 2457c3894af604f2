"""kill -9 at every point between a write's intent, its execution and its commit."""

import asyncio

import pytest

from faults import injection, ledger
from faults.deployment import Deployment
from faults.users import SimulatedUsers
from tests.support.waiting import wait_until

# For each crash point: the write count at the crash, and whether the write becomes in-doubt.
EXPECTED = {
    "before_intent": (0, False),
    "after_intent": (0, True),
    "before_effect": (0, True),
    "after_effect": (1, True),
    "before_commit": (1, True),
    "after_commit": (1, False),
}


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_plain_write_happens_once_wherever_its_worker_dies(short_path, database):
    def count_writes(run):
        return sum(effect.run == run.id and effect.tool == ledger.PLAIN for effect in ledger.read_effects(short_path))

    with Deployment(short_path, database, workers=1) as deployment:
        [worker], users, observed = deployment.workers, SimulatedUsers(deployment, 1), {}
        asyncio.run(users.wait_for_workers())
        for point in injection.CRASH_POINTS:
            with worker.fault_lock:
                worker.inject(injection.crash_at, point)
                run = deployment.client.get_workflow("notify_workflow").start()
                assert worker.wait_for_exit(40)
                write_count = count_writes(run)
            observed[point] = write_count, run.wait(40) == "waiting_for_approval"
            wait_until(lambda run=run: asyncio.run(users.decide_requests()) == 0 and run.state == "done")
            assert (count_writes(run), run.result()) == (1, ledger.get_receipt(short_path, run.id, "mail"))
    assert observed == EXPECTED

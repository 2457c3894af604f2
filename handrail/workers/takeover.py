"""Detects dead workers, recovers their runs, and frees this worker's share of the slots that those runs need."""

import asyncio
import math
import time
from collections.abc import Callable

from handrail.calls.limits.wait_queue import mark_all_queues_due
from handrail.engine.commands.backlog_rank import RECOVERED_RANKS
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.commands.maintenance import recover_orphaned_runs
from handrail.store import liveness
from handrail.store.workers import DEAD_AFTER_SECONDS, WorkerRow
from handrail.workers.active_runs import ActiveRuns
from handrail.workers.claimer import ClaimPlanner

POLL_SECONDS = 0.25
# The check for runs whose worker has no row reads every claimed run, so it is made less often.
UNLISTED_POLL_SECONDS = 1.0
# After this silence, a full worker preempts runs, so that its slots are free when the silent worker counts as dead.
PREEMPT_AFTER_SECONDS = 3.5
MAX_RECOVERED_RUNS = 10_000


class TakeoverMonitor:
    def __init__(
        self, executor: CommandExecutor, get_row: Callable[[], WorkerRow], planner: ClaimPlanner, runs: ActiveRuns
    ) -> None:
        self._executor, self._get_row, self._planner, self._active_runs = executor, get_row, planner, runs
        self._next_unlisted_poll = 0.0
        self.has_polled = asyncio.Event()

    async def poll_workers(self) -> None:
        try:
            recovered_count = await self._recover_runs()
        finally:
            self.has_polled.set()
        if not recovered_count:
            await asyncio.sleep(POLL_SECONDS)

    async def _recover_runs(self) -> int:
        worker = self._get_row()
        # The time is read first, so a slow query can only make the cutoff more conservative.
        now = self._executor.clock.get_real_time()
        status = await self._executor.read(liveness.read_liveness, worker, now, RECOVERED_RANKS.high)
        self._free_slots(status, now)
        cutoff = now - DEAD_AFTER_SECONDS
        silent_since = cutoff if status.has_silent_worker(cutoff) else 0.0
        if not (silent_since or status.exited_count or await self._has_unlisted_worker()):
            return 0
        recovered_count = await self._executor.execute(
            worker.id, recover_orphaned_runs, silent_since, limit=MAX_RECOVERED_RUNS
        )
        self._planner.mark_recovered_runs()
        await self._executor.execute(worker.id, mark_all_queues_due)
        return recovered_count

    async def _has_unlisted_worker(self) -> bool:
        if time.monotonic() < self._next_unlisted_poll:
            return False
        self._next_unlisted_poll = time.monotonic() + UNLISTED_POLL_SECONDS
        return await self._executor.read(liveness.has_run_of_unlisted_worker)

    def _free_slots(self, status: liveness.Liveness, now: float) -> None:
        peer_count = max(status.peer_count, 1)
        self._planner.reserve_slots(math.ceil((status.at_risk_count + status.recovered_count) / peer_count))
        run_count, priorities = status.recovered_count, [status.recovered_priority]
        if status.has_silent_worker(now - PREEMPT_AFTER_SECONDS):
            run_count += status.at_risk_count
            priorities.append(status.at_risk_priority)
        if run_count:
            max_priority = max(priority for priority in priorities if priority is not None)
            free_slots = self._get_row().capacity - len(self._active_runs)
            self._active_runs.preempt_runs(math.ceil(run_count / peer_count) - free_slots, max_priority)
        if status.recovered_count:
            self._planner.mark_recovered_runs()

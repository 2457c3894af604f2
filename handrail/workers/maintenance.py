"""Fires timers, deadlines and schedules, and deletes expired rows. There is no leader: every worker does this."""

import asyncio
import logging
import random

from handrail.calls.limits import wait_queue
from handrail.core.errors import DatabaseUnavailable
from handrail.engine.commands import batches, decisions, maintenance
from handrail.engine.commands.executor import CommandExecutor
from handrail.notifications.dispatcher import clean_up_deliveries
from handrail.store import cache, keys, limits, schedules, workers
from handrail.workers.config import Program

log = logging.getLogger("handrail")

CLEANUP_INTERVAL_SECONDS = 300.0
DELETE_BATCH_SIZE = 500
SKIPPED_TICK_RETENTION_SECONDS = 90 * 86400


class MaintenanceService:
    def __init__(self, executor: CommandExecutor, worker_id: str, program: Program, *, fires_schedules: bool) -> None:
        self._executor, self._worker_id, self._program = executor, worker_id, program
        self._schedules = program.schedules if fires_schedules else {}
        self._next_ticks: dict[str, float] = {}

    async def process_due_work(self, poll_result: workers.PollResult) -> float:
        """Process a bounded amount of each kind of due work, and return the time at which more is due."""
        executor, actor, now = self._executor, self._worker_id, self._executor.clock.now()
        executor.outbox.is_run_end_subscribed = poll_result.has_run_ended_subscriber
        due_times = [await self._fire_schedules(now)]
        commands = (
            (poll_result.next_deadline, maintenance.cancel_expired_runs),
            (poll_result.next_expiry, decisions.expire_requests),
            (poll_result.next_escalation, decisions.escalate_requests),
            (poll_result.next_timer, maintenance.wake_due_runs),
            (poll_result.next_limit_poll, wait_queue.poll_due_queues),
        )
        for due_at, command in commands:
            # A command that changed no row met another worker's locks, and that worker continues the work.
            if due_at is not None and (due_at > now or await executor.execute(actor, command) > 0):
                due_times.append(due_at)
        if poll_result.batch_to_sweep is not None:
            await executor.execute(actor, batches.sweep_batch_runs, poll_result.batch_to_sweep)
            due_times.append(now)
        return min(due_times)

    async def sleep_then_clean_up(self) -> None:
        await asyncio.sleep(CLEANUP_INTERVAL_SECONDS * random.uniform(0.1, 1.9))
        await self.delete_expired_rows()

    async def delete_expired_rows(self) -> None:
        executor, now = self._executor, self._executor.clock.now()
        for delete_batch in (
            lambda db: cache.delete_expired_entries(db, now, DELETE_BATCH_SIZE),
            lambda db: limits.delete_idle_limits(db, now, DELETE_BATCH_SIZE),
            lambda db: schedules.delete_skipped_ticks(db, now - SKIPPED_TICK_RETENTION_SECONDS, DELETE_BATCH_SIZE),
        ):
            while await executor.database.write(delete_batch):
                pass
        await maintenance.remove_expired_sessions(executor)
        await executor.database.write(lambda db: keys.delete_expired_tickets(db, now))
        await clean_up_deliveries(executor, self._program.subscribers)
        if self._program.retention is not None:
            await maintenance.prune_history(executor, now - self._program.retention)

    async def _fire_schedules(self, now: float) -> float:
        for name, schedule in list(self._schedules.items()):
            if self._next_ticks.get(name, now) <= now:
                try:
                    self._next_ticks[name], skipped = await self._executor.execute(self._worker_id, schedule.fire_due)
                    for record in skipped:
                        log.warning(record.message)
                except DatabaseUnavailable:
                    raise
                except Exception as error:  # An error in the user's input function must not stop the timers.
                    log.error("The schedule %s failed with %s; trying again in a minute.", name, type(error).__name__)
                    self._next_ticks[name] = now + 60
        return min(self._next_ticks.values(), default=float("inf"))

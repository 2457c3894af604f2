"""The worker, which claims runs while it has free slots and shares the maintenance, with or without Celery."""

import asyncio
import atexit
import contextlib
import json
import logging
import os
import secrets
import socket
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable

from handrail.calls.cache import ResultCache
from handrail.calls.lifespan import Lifespan
from handrail.calls.limits.limiter import RateLimiter
from handrail.client.context import WaitTarget
from handrail.core.errors import DatabaseUnavailable
from handrail.core.event_loop import get_process_loop, run_sync, spawn_task
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.steps import StepInterceptor
from handrail.notifications.dispatcher import NoticeDispatcher
from handrail.statemachine.states import State
from handrail.store import runs, workers
from handrail.workers.active_runs import ActiveRuns
from handrail.workers.claimer import Claimer, ClaimPlanner
from handrail.workers.config import Program, WorkerOptions
from handrail.workers.heartbeat import HEARTBEAT_SECONDS, Heartbeat
from handrail.workers.maintenance import MaintenanceService
from handrail.workers.takeover import TakeoverMonitor
from handrail.workers.watchdog import Watchdog

log = logging.getLogger("handrail")

TICK_SECONDS = 0.25
POLL_SECONDS, POLL_SECONDS_WITH_BROKER = 0.1, 0.25


class Worker:
    """Use it only on the process's event loop."""

    def __init__(self, executor: CommandExecutor, program: Program, options: WorkerOptions) -> None:
        self.id = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(3)}"
        self.wait_targets: Counter[WaitTarget] = Counter()  # The worker claims these runs from any queue.
        self._executor, self._program, self._options = executor, program, options
        self._poll_requested, self._poll_lock = asyncio.Event(), asyncio.Lock()
        self._heartbeat = Heartbeat(executor, self._get_row(), options)
        self.limiter = RateLimiter(executor, self.id, self._poll_requested.set)
        services = {
            RateLimiter: self.limiter,
            ResultCache: ResultCache(executor),
            Lifespan: program.lifespan,
            CommandExecutor: executor,
        }
        services[StepInterceptor] = program.interceptor
        self._planner = planner = ClaimPlanner(options.queues)
        self._active_runs = ActiveRuns(
            executor, self.id, program.executables, services, options, planner.notify_slot_freed
        )
        self.claimer = Claimer(executor, self._get_row, planner, self._active_runs, self._heartbeat)
        self._takeover = TakeoverMonitor(executor, self._get_row, planner, self._active_runs)
        self._maintenance = MaintenanceService(executor, self.id, program, fires_schedules=bool(options.queues))
        self._dispatcher = NoticeDispatcher(executor, program.subscribers)
        self._next_poll_at = 0.0
        self._tasks: list[asyncio.Task[None]] = []
        self._stop_task: asyncio.Task[None] | None = None
        self._pid = os.getpid()

    def _get_row(self) -> workers.WorkerRow:
        options = self._options
        return workers.WorkerRow(self.id, list(options.queues), list(self._program.executables), options.concurrency)

    @property
    def is_idle(self) -> bool:
        return not (self.wait_targets or self._active_runs or self.claimer.claiming_count)

    async def start(self) -> None:
        if self._options.queues:
            rows = []
            for name, workflow in self._program.workflows.items():
                schema, positional = workflow.contract.arguments.schema, workflow.contract.positional
                rows.append(workers.WorkflowRow(name, json.dumps(schema), json.dumps(positional)))
            await self._executor.database.write(lambda db: workers.publish_workflows(db, rows))
        await self._dispatcher.register_subscribers()
        await self.limiter.refresh_degraded_keys(has_degraded_keys=True)
        await self._program.lifespan.add_user(self)
        await self._heartbeat.send_heartbeat()
        self._watchdog = Watchdog(self._active_runs.pause_blocking_run, self._heartbeat.report_responsive)
        self._executor.listeners.append(self._on_runs_changed)
        actions = (
            self._poll_and_sleep,
            self._send_heartbeat,
            self._tick_runs,
            self._takeover.poll_workers,
            self._maintenance.sleep_then_clean_up,
            self._dispatcher.poll_outbox,
            self.claimer.release_stray_claims,
        )
        self._tasks = [spawn_task(self._claim_runs()), *(spawn_task(self._repeat_action(action)) for action in actions)]
        atexit.register(self._stop_at_exit)

    async def _claim_runs(self) -> None:
        # A restarted worker must not fill up from the backlog before it has recovered its predecessor's runs.
        await self._takeover.has_polled.wait()
        await self._repeat_action(self.claimer.claim_once, is_claiming=True)

    def wake_runs(self, pks: Iterable[int]) -> None:
        self._planner.wake_runs(pks)

    async def wake_targets(self, targets: Collection[WaitTarget]) -> None:
        root_pks = [target.pk for target in targets if not target.is_batch]
        batch_pks = [target.pk for target in targets if target.is_batch]
        self.wake_runs(await self._executor.read(runs.find_required_pending_runs, root_pks, batch_pks))

    async def stop(self) -> None:
        """Stop claiming, wait for calls in flight, and release every run."""
        await asyncio.shield(self.request_stop())

    def request_stop(self) -> asyncio.Task[None]:
        if not self._stop_task:
            self.claimer.stop_claiming()
            self._active_runs.stop_runs()
            self._stop_task = spawn_task(self._shut_down())
        return self._stop_task

    async def _shut_down(self) -> None:
        if not self._tasks:
            return await self._program.lifespan.remove_user(self)
        if self._active_runs.has_calls_in_flight():
            log.warning("Worker %s is stopping; calls in flight have %g s to end.", self.id, self._options.grace)
        await asyncio.wait(self._tasks[:1], timeout=5)  # A claim in flight must reach ActiveRuns before the release.
        await self._active_runs.release_runs(self._options.grace)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._watchdog.stop_thread()
        self._executor.listeners.remove(self._on_runs_changed)
        await self._dispatcher.flush_deliveries()
        with contextlib.suppress(DatabaseUnavailable, TimeoutError):
            async with asyncio.timeout(5):
                await self.limiter.flush_reports()
            await self._heartbeat.deregister_worker()
        atexit.unregister(self._stop_at_exit)
        return await self._program.lifespan.remove_user(self)

    def _stop_at_exit(self) -> None:
        if os.getpid() == self._pid:
            run_sync(self.stop())

    async def _repeat_action(self, action: Callable[[], Awaitable[None]], *, is_claiming: bool = False) -> None:
        while not (is_claiming and self.claimer.is_stopped):
            try:
                await self._executor.retry_while_unavailable(action)
            except Exception as error:
                cause = getattr(error, "orig", error)
                log.error("%s failed with %s; trying again.", action.__name__, type(cause).__name__)
                await asyncio.sleep(1)

    def _is_wait_target(self, run: runs.RunRow) -> bool:
        return (run.root_pk or run.pk, False) in self.wait_targets or (run.batch_pk, True) in self.wait_targets

    def _on_runs_changed(self, changed: list[runs.RunRow]) -> None:
        queues = () if self._options.has_broker else self._options.queues
        pending, targets = [run for run in changed if run.state == State.PENDING], self.wait_targets
        ready_pks = [run.pk for run in pending if run.queue in queues or (targets and self._is_wait_target(run))]
        notified_pks = [run.pk for run in changed if run.notified and run.worker_id == self.id]
        wake_times = [run.wake_at for run in changed if run.wake_at is not None]
        if targets and any(run.session for run in pending):
            wake_times.append(0.0)  # An awaited run may be queued behind this session turn, so poll now.
        if ready_pks or notified_pks or wake_times:
            get_process_loop().call_soon_threadsafe(self._handle_changes, ready_pks, notified_pks, wake_times)

    def _handle_changes(self, ready_pks: list[int], notified_pks: list[int], wake_times: list[float]) -> None:
        if ready_pks:
            self.wake_runs(ready_pks)
        for pk in notified_pks:
            self._active_runs.notify_run(pk)
        if wake_times and min(wake_times) < self._next_poll_at:
            self._poll_requested.set()

    async def _poll_and_sleep(self) -> None:
        self._poll_requested.clear()
        interval = POLL_SECONDS_WITH_BROKER if self._options.has_broker else POLL_SECONDS
        self._next_poll_at = self._executor.clock.now() + interval
        self._next_poll_at = min(self._next_poll_at, await self.poll_once())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._next_poll_at - self._executor.clock.now()):
                await self._poll_requested.wait()

    async def poll_once(self) -> float:
        """Find work in the database, including any whose wake-up was lost. Return the time at which more is due."""
        async with self._poll_lock:
            poll_result = await self._executor.read(workers.poll_for_work, self._get_row())
            now = self._executor.clock.now()
            if poll_result.backlog:
                self._planner.mark_backlog()
            if self.wait_targets:
                await self.wake_targets(self.wait_targets)
            if poll_result.notified:
                for pk in await self._executor.read(runs.find_notified_runs, self.id):
                    self._active_runs.notify_run(pk)
            await self.limiter.refresh_degraded_keys(has_degraded_keys=(poll_result.degraded_until or 0) > now)
            return await self._maintenance.process_due_work(poll_result)

    async def _tick_runs(self) -> None:
        await asyncio.sleep(TICK_SECONDS)
        self._active_runs.tick_runs()

    async def _send_heartbeat(self) -> None:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        if await self._executor.retry_while_unavailable(self._heartbeat.send_heartbeat):
            self._active_runs.notify_all_runs()  # A peer may have recovered the runs, which their next commit detects.

"""The runs that one worker has claimed and is executing."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from handrail.core.event_loop import spawn_task
from handrail.engine.commands import control, crash_isolation, maintenance
from handrail.engine.commands.claim import AdmissionLimits, Claim, ClaimRequest
from handrail.engine.commands.crash_isolation import EVICT_AFTER_CRASHES, ISOLATE_AFTER_CRASHES, Isolation
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.runtime.execution import Execution, Runtime
from handrail.engine.runtime.replay import WorkflowCode
from handrail.workers.config import WorkerOptions
from handrail.workers.gc_tuning import GcTuner
from handrail.workers.memory_budget import MemoryBudget, MeteredCommitter

log = logging.getLogger("handrail")

PREEMPTION_SECONDS = 0.5
# The share of a worker's slots that small runs may use while a larger run waits for memory.
BYPASS_SHARE = 0.05


class ActiveRuns:
    def __init__(
        self,
        executor: CommandExecutor,
        worker_id: str,
        executables: Mapping[str, WorkflowCode],
        services: Mapping[type, object],
        options: WorkerOptions,
        on_slot_freed: Callable[[], None],
    ) -> None:
        self._executor, self._worker_id = executor, worker_id
        self._executables, self._on_slot_freed = executables, on_slot_freed
        self.memory = MemoryBudget(options.concurrency)
        report_late_result = partial(self._execute_command, control.report_late_result)
        # Two committers, so that a single run's commit never waits for a batch's large group commit or row lock.
        self._single_runtime, self._batch_runtime = (
            Runtime(executor.clock, committer, report_late_result, services, options.steps_per_claim)
            for committer in [MeteredCommitter(executor, worker_id, self.memory) for _ in range(2)]
        )
        self._tasks: dict[Execution, asyncio.Task[None]] = {}
        self._executions_by_pk: dict[int, Execution] = {}
        self._claims: dict[Execution, Claim] = {}
        self._isolated: dict[Execution, Isolation] = {}  # An entry expires with its isolation window.
        self._preempted_at: dict[Execution, float] = {}
        self._bypassing: set[Execution] = set()
        self._max_bypass_count = math.ceil(options.concurrency * BYPASS_SHARE)
        self._is_stopping, self._gc_tuner = False, GcTuner()

    def __len__(self) -> int:
        return len(self._tasks)

    def __contains__(self, run_pk: int) -> bool:
        return run_pk in self._executions_by_pk

    @property
    def max_run_count(self) -> float:
        """The number of runs that crash isolation currently allows on this worker."""
        limits = (state.group_size for execution, state in self._isolated.items() if not execution.progressed)
        return min(limits, default=math.inf)

    def get_admission_limits(self) -> AdmissionLimits:
        is_busy = any(
            execution.progressed or claim.run.crashes < ISOLATE_AFTER_CRASHES
            for execution, claim in self._claims.items()
        )
        bypass_count = self._max_bypass_count - len(self._bypassing)
        return AdmissionLimits(self.memory.free_bytes, self.memory.max_run_bytes, bypass_count, is_busy)

    def start_runs(self, claims: Sequence[Claim], request: ClaimRequest) -> None:
        """Start the claimed runs. If one requires eviction, the earlier runs are released once their calls end."""
        is_busy = request.admission.is_busy
        isolations = [crash_isolation.get_enforced_isolation(claim.run, worker_is_busy=is_busy) for claim in claims]
        if any(
            isolation and claim.run.crashes >= EVICT_AFTER_CRASHES and len(self) + len(claims) > isolation.group_size
            for claim, isolation in zip(claims, isolations, strict=True)
        ):
            for execution in self._tasks:
                execution.stop()
        for claim, isolation in zip(claims, isolations, strict=True):
            execution = self._start_run(claim)
            if isolation:
                self._isolated[execution] = isolation
            if claim.run.pk in request.bypass_pks:
                self._bypassing.add(execution)
        self._gc_tuner.adjust_thresholds(len(self))

    def preempt_runs(self, run_count: int, max_priority: int) -> None:
        """Release `run_count` runs when their calls in flight end, lowest priority first. No call is interrupted.

        A run that is still active after PREEMPTION_SECONDS is in a slow call, so a later request selects another.
        """
        now = time.monotonic()
        run_count -= sum(now - preempted_at < PREEMPTION_SECONDS for preempted_at in self._preempted_at.values())
        if run_count <= 0:
            return
        eligible = [
            execution
            for execution, claim in reversed(self._claims.items())
            if claim.run.priority <= max_priority
            and execution not in self._preempted_at
            and (execution.progressed or not claim.run.crashes)
        ]
        for execution in sorted(eligible, key=lambda execution: execution.spec.priority)[:run_count]:
            self._preempted_at[execution] = now
            self._request_release(execution)

    def _request_release(self, execution: Execution) -> None:
        if not self._is_stopping:  # Execution.stop() would undo a forced stop.
            execution.stop()

    def pause_blocking_run(self, execution: Execution, reason: str) -> None:
        """Pause the run in the database. The watchdog calls this on its own thread while the event loop is blocked."""
        if claim := self._claims.get(execution):
            run = claim.run
            self._executor.execute_sync(self._worker_id, maintenance.pause_if_claimed, run.pk, run.claim, reason)

    def _start_run(self, claim: Claim) -> Execution:
        runtime = self._batch_runtime if claim.spec.batch_pk else self._single_runtime
        execution = Execution(claim, self._executables[claim.spec.workflow], runtime)
        self._executions_by_pk[claim.run.pk], self._claims[execution] = execution, claim
        self.memory.add_claim(claim)
        self._tasks[execution] = spawn_task(self._execute_run(claim, execution))
        if self._is_stopping:
            execution.stop()
        return execution

    def notify_run(self, run_pk: int) -> None:
        if execution := self._executions_by_pk.get(run_pk):
            execution.notify_inbox()

    def notify_all_runs(self) -> None:
        for execution in self._tasks:
            execution.notify_inbox()

    def tick_runs(self) -> None:
        for execution in self._tasks:
            execution.tick()
        for run_pk in self.memory.select_runs_to_release():
            self._request_release(self._executions_by_pk[run_pk])
        if any(execution.progressed for execution in self._isolated):
            self._on_slot_freed()

    def stop_runs(self, *, force: bool = False) -> None:
        """Prevent every run from starting another step, including runs that are claimed later."""
        self._is_stopping = True
        for execution in self._tasks:
            execution.stop(force=force)

    def has_calls_in_flight(self) -> bool:
        return any(execution.has_calls_in_flight() for execution in self._tasks)

    async def release_runs(self, grace: float) -> None:
        for force, timeout in ((False, grace), (True, 5.0)):
            self.stop_runs(force=force)
            if self._tasks:
                await asyncio.wait(self._tasks.values(), timeout=timeout)

    async def _execute_run(self, claim: Claim, execution: Execution) -> None:
        isolation_timer = None
        try:
            if execution in self._isolated:
                isolation_timer = await self._begin_isolation(claim, execution)
            await execution.run()
        except Exception as error:
            # Only the error's type is reported, because a database's message may quote payloads.
            reason = f"Its progress could not be stored ({type(getattr(error, 'orig', error)).__name__})."
            log.error("Run %s is paused. %s", claim.spec.id, reason, extra={"run_id": claim.spec.id})
            await self._execute_command(maintenance.pause_if_claimed, claim.run.pk, claim.run.claim, reason)
        finally:
            del self._tasks[execution], self._claims[execution]
            if isolation_timer:
                isolation_timer.cancel()
            self._isolated.pop(execution, None)
            self._preempted_at.pop(execution, None)
            self._bypassing.discard(execution)
            if self._executions_by_pk.get(claim.run.pk) is execution:
                del self._executions_by_pk[claim.run.pk]
                self.memory.remove_run(claim.run.pk)
            self._gc_tuner.adjust_thresholds(len(self))
            self._on_slot_freed()
        await execution.finish_writes()

    async def _begin_isolation(self, claim: Claim, execution: Execution) -> asyncio.TimerHandle:
        """Wait for evicted runs to leave, and return the timer that ends the isolation window."""
        isolation = self._isolated[execution]
        deadline = time.monotonic() + (isolation.eviction_seconds if claim.run.crashes >= EVICT_AFTER_CRASHES else 0)
        while len(self) > isolation.group_size and time.monotonic() < deadline and not self._is_stopping:
            await asyncio.sleep(0.02)
        return asyncio.get_running_loop().call_later(isolation.window_seconds, self._end_isolation, execution)

    def _end_isolation(self, execution: Execution) -> None:
        del self._isolated[execution]
        self._on_slot_freed()

    async def _execute_command(self, command: Callable[..., object], *arguments: object) -> None:
        await self._executor.retry_while_unavailable(
            lambda: self._executor.execute(self._worker_id, command, *arguments)
        )

"""Executes one claim of one run: replays its journal, then performs steps until the claim is released.

Every event calls `_advance_execution`, which starts the ready steps, asks `choose_action` what the run does next, and
sends a commit. At most one commit is in flight, and workflow code sees an outcome only after its commit.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, cast

from handrail.core.clock import Clock
from handrail.core.errors import WorkflowError
from handrail.core.text import format_advice
from handrail.engine.commands.claim import Claim
from handrail.engine.commands.commit import CommitResult, Transition
from handrail.engine.log_context import current_run_spec
from handrail.engine.runtime.commit_buffer import CommitBuffer, Committer
from handrail.engine.runtime.replay import JournalMismatch, Replay, WorkflowCode, WorkflowResult
from handrail.engine.runtime.retry_guard import RetryGuard, WriteConflict
from handrail.engine.runtime.step_tracker import StepTracker
from handrail.engine.steps import ActiveStep, Call, DecisionRequired, Done, Failed, RequestKind, StepInterceptor
from handrail.statemachine.states import HALTED_STATES, State, StepStatus
from handrail.store.events import STREAM_KIND_PREFIX
from handrail.store.runs import RunSpec
from handrail.store.steps import StepRow

log = logging.getLogger("handrail")

MIN_SUSPEND_SECONDS = 0.2  # A shorter wait costs less in memory than a suspension and a replay.
# A long run delays its suspension by about ten times the cost of a replay. Suspending at every wait would be quadratic.
LONG_RUN_STEPS, SUSPEND_DELAY_PER_STEP = 400, 0.0005
_DEADLOCK_MESSAGE = "The workflow waits for something that no step will ever complete."


class ClaimPhase(Enum):
    ACTIVE = auto()  # Steps may start.
    DRAINING = auto()  # No step starts, and the claim is released when the running steps have ended.
    ABORTING = auto()  # The claim is released without waiting for the running steps.
    RELEASED = auto()  # The claim was released or lost. This phase is final.


class NextAction(Enum):
    AWAIT_STEPS = auto()
    DELIVER_OUTCOMES = auto()
    REQUEUE = auto()
    SUSPEND = auto()
    PAUSE = auto()
    FINISH = auto()


def choose_action(
    phase: ClaimPhase, state: str, tracker: StepTracker, *, has_result: bool, has_mismatch: bool
) -> NextAction:
    """Return what a run in `state` does next. This function changes nothing."""
    is_busy = tracker.running or (tracker.timed_out and state != State.CANCELLED)
    if is_busy and phase is not ClaimPhase.ABORTING:
        return NextAction.AWAIT_STEPS
    if has_mismatch:
        return NextAction.PAUSE
    if has_result and not tracker.open:
        return NextAction.FINISH
    if phase is ClaimPhase.ABORTING or state in HALTED_STATES:
        return NextAction.REQUEUE  # The commit leaves a paused or cancelled run in its state.
    if tracker.buffer.outcomes:
        return NextAction.DELIVER_OUTCOMES
    if tracker.ready or tracker.reused:
        return NextAction.REQUEUE
    return NextAction.SUSPEND if tracker.open else NextAction.FINISH  # With no open step, the code is deadlocked.


@dataclass
class Runtime:
    """The resources that a worker shares among its executions."""

    clock: Clock
    commits: Committer
    report_late_result: Callable[[int, int, str], Awaitable[None]]
    services: Mapping[type, Any]  # These serve the kinds of call that higher layers define.
    steps_per_claim: int | None = None


class Execution:
    def __init__(self, claim: Claim, workflow: WorkflowCode, runtime: Runtime) -> None:
        self.spec, self.clock = claim.spec, runtime.clock
        self.progressed, self.cancelling = False, bool(claim.run.cancelling)
        self._claim, self._workflow, self._runtime = claim, workflow, runtime
        self._phase = ClaimPhase.ACTIVE
        self._run = claim.run  # This is the row as last stored.
        self._replay = Replay(claim.run.pk, claim.spec, claim.journal)
        self._tracker = StepTracker(claim, runtime.clock)
        self._loop = asyncio.get_running_loop()
        self._interceptor: StepInterceptor | None = runtime.services.get(StepInterceptor)
        self._retry_guard: RetryGuard | None = None
        self._released: asyncio.Future[None] | None = None
        self._in_flight: CommitBuffer | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._late_write_event: asyncio.Event | None = None  # Only finish_writes() waits for this.
        self._remaining_calls = runtime.steps_per_claim or float("inf")
        self._mismatch: str | None = None  # This says why the code cannot continue the run, and gives the fix.
        self._suspend_at: float | None = None
        # These flags are independent of the phase and of each other.
        self._has_unread_inbox = self._is_advance_scheduled = self._is_idle_since_tick = self._is_report_due = False

    def get_service[T](self, kind: type[T]) -> T:
        return cast("T", self._runtime.services[kind])

    def has_calls_in_flight(self) -> bool:
        return bool(self._tracker.running or self._tracker.timed_out)

    def notify_inbox(self) -> None:
        """Request a commit, which fetches the run's current state and inbox."""
        self._has_unread_inbox = True
        self._schedule_advance()

    def stop(self, *, force: bool = False) -> None:
        """Release the claim when the running steps have ended, or immediately if `force` is true."""
        if self._phase is not ClaimPhase.RELEASED:
            self._phase = ClaimPhase.ABORTING if force else ClaimPhase.DRAINING
        self._schedule_advance()

    def tick(self) -> None:
        """The worker calls this a few times a second. Only a wait that spans two ticks is stored as a state."""
        tracker = self._tracker
        if self._is_idle_since_tick and tracker.running:
            tracker.store_running_reads()
        if self._run.state == State.RUNNING:
            requests = (step.may_have_request for step in tracker.open.values())
            self._is_report_due = self._is_idle_since_tick or any(requests)
        self._is_idle_since_tick = True
        wake_at = tracker.timer_queue.get_next_wake_time()
        is_timer_due = wake_at is not None and wake_at <= self.clock.now()
        if self._is_report_due or tracker.buffer or is_timer_due or self._suspend_at:
            self._schedule_advance()

    def commit_intent(self, step: ActiveStep, started: StepRow, child: RunSpec | None = None) -> asyncio.Future[bool]:
        """Store that a write or a child run is about to start. It must not start if the result is False."""
        is_allowed: asyncio.Future[bool] = self._loop.create_future()
        if self._phase is ClaimPhase.ACTIVE:
            buffer = self._tracker.buffer
            buffer.steps[step], buffer.intents[step] = None, (started, child, is_allowed)
            self._schedule_advance()
        else:
            is_allowed.set_result(False)
        return is_allowed

    def track_timed_out_attempt(self, step: ActiveStep, attempt: asyncio.Future[Any]) -> None:
        """Keep the claim while a timed-out write is still executing, so that no retry overlaps it."""

        def on_attempt_done(_: object) -> None:
            self._tracker.timed_out.discard(step)
            self._tracker.mark_ready(step)
            self._schedule_advance()

        step.timed_out_attempt = attempt
        self._tracker.timed_out.add(step)
        attempt.add_done_callback(on_attempt_done)

    def emit_event(self, step: ActiveStep, kind: str, detail: dict[str, object], *, at_once: bool = False) -> None:
        """Add a stream event to the next commit. `at_once` requests that commit, and stores `step` in it."""
        tracker = self._tracker
        if step in tracker.running:
            tracker.buffer.effects.events.append((STREAM_KIND_PREFIX + kind, {"step": step.row.number, **detail}))
            if at_once:
                tracker.store_running_reads()
                tracker.buffer.steps[step] = None
                self._schedule_advance()

    async def run(self) -> None:
        """Return when the claim is released or lost. Writes may still be running; see finish_writes()."""
        self._released = self._loop.create_future()
        try:
            self._replay_journal()
            self._advance_execution()
            await self._released
        finally:
            self._phase = ClaimPhase.RELEASED
            if self._timer:
                self._timer.cancel()
            self._replay.close()
            for buffer in (self._in_flight or CommitBuffer(), self._tracker.buffer):
                buffer.resolve_intents(CommitResult())
            self._tracker.cancel_reads()

    async def finish_writes(self) -> None:
        """Report the writes that succeed after the claim has ended, which resolves their in-doubt steps."""
        tracker = self._tracker
        while True:
            for step in [step for step in tracker.ready if step.timed_out_attempt]:
                del tracker.ready[step]
                self._start_step(step)
            outcomes, tracker.buffer = tracker.buffer.outcomes, CommitBuffer()
            for row in (step.row for step in outcomes if step.writes and step.row.status == StepStatus.DONE):
                await self._runtime.report_late_result(row.run_pk, row.number, row.output or "null")
            if not outcomes:
                if not tracker.running and not tracker.timed_out:
                    return tracker.clear_steps()
                self._late_write_event = asyncio.Event()
                await self._late_write_event.wait()

    def _replay_journal(self) -> None:
        claim, replay = self._claim, self._replay
        context = Context()  # Each step inherits this from the workflow code that calls it.
        context.run(current_run_spec.set, claim.spec)
        try:
            replay.catch_up(self._workflow.run_workflow(claim.spec.input), context)
        except JournalMismatch as mismatch:
            self._record_mismatch(mismatch)
            return
        if replay.detached or replay.unmatched:
            self._retry_guard = RetryGuard(claim, self._workflow, replay, self.clock) or None
        claim.journal = []
        self._track_new_steps()
        self._tracker.route_messages(claim.messages)

    def _schedule_advance(self) -> None:
        if self._late_write_event:
            self._late_write_event.set()
        elif not self._is_advance_scheduled and self._in_flight is None:
            self._is_advance_scheduled = True
            self._loop.call_soon(self._run_scheduled_advance)

    def _run_scheduled_advance(self) -> None:
        self._is_advance_scheduled = False
        self._advance_execution()

    def _advance_execution(self, result: CommitResult | Exception | None = None) -> None:
        """This is a callback, because the wake-ups of a coroutine would be a sixth of a step's cost."""
        is_awaiting_commit = self._in_flight is not None and result is None
        if self._released is None or self._phase is ClaimPhase.RELEASED or is_awaiting_commit:
            return
        try:
            if result is not None and not self._apply_commit_result(result):
                self._phase = ClaimPhase.RELEASED
                self._released.set_result(None)
            else:
                self._start_ready_steps()
                self._commit_or_wait(self._build_transition())
        except Exception as error:
            self._phase = ClaimPhase.RELEASED
            self._released.set_exception(error)

    def _apply_commit_result(self, result: CommitResult | Exception) -> bool:
        """Deliver the committed outcomes to the workflow code. Return whether this worker still has the claim."""
        tracker, buffer, self._in_flight = self._tracker, self._in_flight, None
        assert buffer is not None
        if isinstance(result, Exception):
            buffer.resolve_intents(CommitResult())
            raise result
        if buffer.intents:
            buffer.resolve_intents(result)
        run = result.run
        if run is None:
            tracker.buffer.outcomes += buffer.outcomes  # finish_writes() reports the writes among them.
        if run is None or run.worker_id is None:
            return False
        self._run, self.cancelling = run, run.cancelling is not None
        if result.messages:
            tracker.route_messages(result.messages)
        for step in buffer.outcomes:
            self.progressed, self._suspend_at = True, None
            if not self._mismatch:
                try:
                    self._replay.deliver_outcome(step)
                except JournalMismatch as mismatch:
                    self._record_mismatch(mismatch)
        return True

    def _track_new_steps(self) -> None:
        replay, tracker = self._replay, self._tracker
        if self._retry_guard is not None and replay.requested:
            self._retry_guard.match_steps(replay.requested)
        for step in replay.requested:
            step.host = self
            tracker.admit_step(step)
        replay.requested.clear()
        if replay.result and not tracker.code_has_ended:
            tracker.code_has_ended = True
            replay.abandoned += tracker.open.values()
        if replay.abandoned:
            for step in replay.abandoned:
                tracker.abandon_step(step)
            replay.abandoned.clear()

    def _start_ready_steps(self) -> None:
        tracker, is_active = self._tracker, self._phase is ClaimPhase.ACTIVE
        if self._mismatch:
            return
        self._track_new_steps()
        if self._run.state in HALTED_STATES:
            if self._run.state == State.CANCELLED:
                tracker.cancel_reads()
            return
        if self.cancelling:
            tracker.withdraw_for_cancellation()
        if tracker.reused:
            if is_active and not tracker.buffer.outcomes:
                tracker.release_reused_step()
            return
        if tracker.timer_queue.timers or tracker.timer_queue.signals:
            tracker.resolve_due_steps()
            # A timeout that expired while the run was suspended must withdraw a call before that call starts.
            if tracker.buffer.outcomes and not self.progressed:
                return
        if tracker.ready and is_active and (self._remaining_calls > 0 or tracker.running):
            if self._retry_guard:
                if tracker.buffer.outcomes:  # Undelivered outcomes may lead the code to the unmatched writes.
                    return
                if conflict := self._retry_guard.find_conflict(list(tracker.ready)):
                    self._record_conflict(conflict)
                    return
            ready, tracker.ready = tracker.ready, {}
            for step in ready:
                self._start_step(step)

    def _record_mismatch(self, mismatch: JournalMismatch) -> None:
        advice = format_advice("Then", f"resume {self.spec.id}")
        self._mismatch = f"{mismatch} Guard the change with handrail.patched(), or restore the code. {advice}"

    def _record_conflict(self, conflict: WriteConflict) -> None:
        """Store both writes, so that a person can compare their arguments and allow the new one."""
        buffer, new_write = self._tracker.buffer, conflict.new_write
        new_write.row.input = new_write.row.input or new_write.call.get_input()
        buffer.steps[new_write] = None
        for row in conflict.finished_writes:
            row.update_metadata(unreachable=True)
            buffer.steps[ActiveStep(Call(), row)] = None
        advice = format_advice("To allow it,", f"resume {self.spec.id} --repeat-writes")
        cause = conflict.describe_writes()
        self._mismatch = f"{cause} Restore the code and resume, unless the new write is right. {advice}"

    def _start_step(self, step: ActiveStep) -> None:
        self._tracker.running[step] = self._loop.create_task(self._perform_step(step), context=step.context.copy())

    async def _perform_step(self, step: ActiveStep) -> None:
        tracker = self._tracker
        try:
            outcome = await (self._interceptor or step.call).perform(step)
        except Exception as error:
            run_id, error_type = self.spec.id, type(error).__name__
            log.error("Run %s: performing %s raised %s.", run_id, step.row.name, error_type, extra={"run_id": run_id})
            note = f"The outcome of {step.row.name} is unknown after a {error_type}"
            outcome = DecisionRequired(RequestKind.IN_DOUBT, note) if step.row.in_doubt else Failed.from_error(error)
        if tracker.running.pop(step, None):
            if isinstance(outcome, Done | Failed):
                self._remaining_calls -= 1
                tracker.timed_out.discard(step)
            self._is_idle_since_tick = False
            tracker.apply_outcome(step, outcome)
            if tracker.running or self._phase is ClaimPhase.RELEASED:
                self._schedule_advance()  # Steps that end in the same loop iteration then share one commit.
            else:
                self._advance_execution()

    def _build_transition(self) -> Transition | None:
        state, result, mismatch = self._run.state, self._replay.result, self._mismatch
        match choose_action(self._phase, state, self._tracker, has_result=bool(result), has_mismatch=bool(mismatch)):
            case NextAction.AWAIT_STEPS:
                return self._report_state() if self._is_report_due or state != State.RUNNING else None
            case NextAction.DELIVER_OUTCOMES:
                return None if state == State.RUNNING else Transition(State.RUNNING, release=False)
            case NextAction.REQUEUE:
                return Transition(State.PENDING)
            case NextAction.PAUSE:
                return Transition(State.PAUSED, mismatch, mismatch=True)
            case NextAction.FINISH:
                result = result or WorkflowResult.from_error(WorkflowError(_DEADLOCK_MESSAGE))
                final_state = State.FAILED if result.error else State.DONE
                return Transition(final_state, result.reason, output=result.output, error=result.error)
            case NextAction.SUSPEND:
                wake_at = self._tracker.timer_queue.get_next_wake_time()
                is_short = wake_at is not None and wake_at - self.clock.now() < MIN_SUSPEND_SECONDS
                if is_short and self._phase is ClaimPhase.ACTIVE:
                    return self._report_state() if self._is_report_due else None
                if self._replay.size >= LONG_RUN_STEPS and self._should_delay_suspend():
                    return self._report_state() if self._is_report_due or state != State.RUNNING else None
                return Transition(*self._tracker.derive_state(), wake_at=wake_at)

    def _should_delay_suspend(self) -> bool:
        now = time.monotonic()
        self._suspend_at = self._suspend_at or now + self._replay.size * SUSPEND_DELAY_PER_STEP
        return now < self._suspend_at and self._phase is ClaimPhase.ACTIVE and self._remaining_calls > 0

    def _report_state(self) -> Transition | None:
        """Return a transition that stores what the run waits for and keeps the claim, or None if nothing changed."""
        self._is_report_due = False
        state, reason = self._tracker.derive_state()
        if (state, reason) == (self._run.state, self._run.reason) or self._run.state in HALTED_STATES:
            return None
        return Transition(state, reason, release=False)

    def _commit_or_wait(self, transition: Transition | None) -> None:
        tracker = self._tracker
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if transition or tracker.buffer or self._has_unread_inbox:
            buffer = self._in_flight = tracker.buffer
            if transition and transition.release:
                tracker.store_interrupted_usage()
                transition.spending = tracker.get_spending()
            tracker.buffer, self._has_unread_inbox = CommitBuffer(), False
            commit, char_count = buffer.build_commit(self._run, transition)
            self._runtime.commits.submit_commit(self._loop, commit, char_count, self._advance_execution)
            return
        has_timers = tracker.timer_queue.timers and not self._mismatch and self._run.state not in HALTED_STATES
        if has_timers and (wake_at := tracker.timer_queue.get_next_wake_time()) is not None:
            self._timer = self._loop.call_later(min(wake_at - self.clock.now(), 3600), self._advance_execution)

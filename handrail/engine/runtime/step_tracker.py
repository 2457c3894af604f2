"""Tracks which unfinished steps of a claimed run are ready, running or waiting, and buffers their changes."""

import asyncio
import heapq
import json
from collections import deque
from collections.abc import Sequence
from typing import Any

from handrail.core.clock import Clock
from handrail.core.errors import InvalidInput, StepTimeout
from handrail.core.text import format_timestamp
from handrail.engine.commands.claim import Claim
from handrail.engine.commands.retry_fork import get_order
from handrail.engine.input_schemas import describe_value
from handrail.engine.runtime.commit_buffer import CommitBuffer
from handrail.engine.runtime.detached_steps import PERSISTENT_METADATA_KEYS, record_cause
from handrail.engine.runtime.primitives import ReceiveCall
from handrail.engine.runtime.replay import UNNUMBERED, TimerCall
from handrail.engine.steps import CANCEL_REMARK, ActiveStep, Done, Failed, StepKind, StepOutcome, Wait
from handrail.statemachine.states import State, StepStatus, derive_run_state
from handrail.store.messages import MessageRow
from handrail.store.runs import RunUsageRow


class StepTracker:
    def __init__(self, claim: Claim, clock: Clock) -> None:
        self.open: dict[int, ActiveStep] = {}
        self.ready: dict[ActiveStep, None] = {}
        self.running: dict[ActiveStep, asyncio.Task[Any]] = {}
        self.timed_out: set[ActiveStep] = set()  # These writes are still executing after their timeout.
        # A heap of steps that finished before a retry. They get their outcomes singly, in their original order.
        self.reused: list[tuple[int, int, ActiveStep]] = []
        self.timer_queue = TimerQueue()
        self.buffer = CommitBuffer()
        self.code_has_ended = False
        self._clock, self._began_at = clock, claim.run.begins_at or claim.run.created_at
        self._last_number = max((row.number for row in claim.journal), default=0)
        self._last_position = max((row.position or 0 for row in claim.journal), default=0)
        self._notified_steps: set[ActiveStep] = set()
        self._model_rows = {row.number: row for row in claim.journal if row.kind == "model"}

    def get_spending(self) -> RunUsageRow | None:
        billed_rows = [row for row in self._model_rows.values() if row.input_tokens is not None]
        if not billed_rows:
            return None
        costs = [row.cost for row in billed_rows if row.cost is not None]
        responded_at = billed_rows[0].get_metadata("spoke_at") or billed_rows[0].finished_at
        return RunUsageRow(
            model_calls=len(billed_rows),
            input_tokens=sum(row.input_tokens or 0 for row in billed_rows),
            output_tokens=sum(row.output_tokens or 0 for row in billed_rows),
            cost=sum(costs) if len(costs) == len(billed_rows) else None,
            model=billed_rows[-1].get_metadata("model"),
            responded_in=responded_at and float(f"{max(responded_at - self._began_at, 0.001):.2g}"),
        )

    def store_interrupted_usage(self) -> None:
        """A model call updates its row's usage while it runs. A cancellation or a forced stop must not lose that."""
        for step in (*self.running, *self.ready) if self._model_rows else ():
            if step.row.input_tokens is not None:
                self.buffer.steps[step] = None

    def admit_step(self, step: ActiveStep) -> None:
        """Start tracking a step that the code awaits and that has no outcome in the journal."""
        row = step.row
        if step.abandoned and not step.writes and row.status not in StepStatus.OPEN:
            return
        if row.number == UNNUMBERED:
            self._last_number += 1
            row.number = self._last_number
        if row.occurrence > 1 or row.metadata is not None:
            record_cause(step)
        self.open[row.number] = step
        if row.kind == "model":
            self._model_rows[row.number] = row
        is_passive = step.call.is_passive
        if row.status in StepStatus.FINISHED:  # It finished before a retry(), and must not execute again.
            heapq.heappush(self.reused, (get_order(row), row.number, step))
        elif row.status in StepStatus.OPEN:
            if is_passive or row.wake_at is not None:
                self.timer_queue.add_step(step)
            elif row.status not in StepStatus.AWAITS_MESSAGE:
                self.ready[step] = None
        else:
            row.status, row.authorized, row.remark, row.started_at = StepStatus.NEW, False, None, self._clock.now()
            if row.kind != StepKind.CHILD:  # A child step keeps its child's id across a retry.
                row.metadata = row.metadata and row.select_metadata(PERSISTENT_METADATA_KEYS)
            if row.kind == StepKind.PATCH:  # It must commit with its siblings, or they would seem to predate it.
                self.apply_outcome(step, Done("true"))
            elif is_passive:
                self.timer_queue.initialize_row(step, row.started_at)
                self.timer_queue.add_step(step)
                self.buffer.steps[step] = None
            else:
                self.ready[step] = None

    def release_reused_step(self) -> None:
        self._record_outcome(heapq.heappop(self.reused)[-1])

    def abandon_step(self, step: ActiveStep) -> None:
        """Withdraw a step that the code no longer awaits, unless it is a write that may have started."""
        step.abandoned = True
        if self.open.get(step.row.number) is not step or step.row.status in StepStatus.FINISHED:
            return
        if step.delegated:
            self.buffer.effects.abandoned_child_steps.append(step.row.number)
        if not self._may_be_writing(step):
            self._withdraw_step(step, notify_code=step.writes and not self.code_has_ended)

    def withdraw_for_cancellation(self) -> None:
        """Withdraw every open step, except undos and writes that may have started."""
        while self.reused:
            self.release_reused_step()
        for step in [step for step in self.open.values() if not (step.undoes or self._may_be_writing(step))]:
            step.row.remark = CANCEL_REMARK
            self._withdraw_step(step, notify_code=True)

    def route_messages(self, messages: Sequence[MessageRow]) -> None:
        for message in messages:
            if message.step is None:
                self.timer_queue.signals.setdefault(message.name or "", deque()).append(message)
            elif step := self.open.get(message.step):
                step.messages.append(message)
                self.mark_ready(step)
            else:
                self.buffer.effects.consumed.append(message.number)

    def mark_ready(self, step: ActiveStep) -> None:
        if step in self.running:
            self._notified_steps.add(step)
        elif step.row.number in self.open and step.row.status not in StepStatus.FINISHED:
            self.ready[step] = None

    def resolve_due_steps(self) -> None:
        timer_queue, now = self.timer_queue, self._clock.now()
        if (timer_queue.get_next_wake_time() or now) < now:
            # An answer or child result that arrived before a timer precedes it, however late the run is claimed.
            inboxes = (step.messages for step in (*self.ready, *self.running) if not step.writes)
            now = min([now, *(messages[0].created_at for messages in inboxes if messages)])
        while due := timer_queue.pop_due_step(now, is_code_current=not self.buffer.outcomes):
            step, outcome = due
            if outcome is None:
                self.mark_ready(step)
            else:
                self.apply_outcome(step, outcome)
        while timer_queue.invalid_signals:
            signal, reason = timer_queue.invalid_signals.pop()
            self.buffer.effects.consumed.append(signal.number)
            self.buffer.effects.events.append(("signal.refused", {"name": signal.name, "why": reason}))

    def apply_outcome(self, step: ActiveStep, outcome: StepOutcome) -> None:
        row = step.row
        if isinstance(outcome, Done):
            row.status, row.output, row.error = StepStatus.DONE, outcome.output, None
            return self._record_outcome(step)
        if isinstance(outcome, Failed):
            row.status, row.error = outcome.status, outcome.error
            return self._record_outcome(step)
        if step.abandoned and not row.in_doubt:
            row.status = outcome.status if isinstance(outcome, Wait) else row.status
            return self.abandon_step(step)
        if isinstance(outcome, Wait):
            row.status, row.note, row.wake_at = outcome.status, outcome.note, outcome.until
            self.timer_queue.add_step(step)
        elif outcome is not None:
            self.buffer.add_request(step, outcome, self._clock.now())
        self.buffer.steps[step] = None
        if step in self._notified_steps:
            self._notified_steps.discard(step)
            self.ready[step] = None
        return None

    def clear_steps(self) -> None:
        """Break the reference cycles of open steps, or suspended runs would accumulate until a garbage collection."""
        for step in self.open.values():
            del step.future
        self.open, self.ready, self.reused, self.timer_queue, self._notified_steps = {}, {}, [], TimerQueue(), set()

    def store_running_reads(self) -> None:
        """Reads are not stored before they start. Store the running ones, so that the run's reason can name them."""
        for step in self.running:
            row = step.row
            if not step.writes and row.status in (StepStatus.NEW, StepStatus.DELAYED):
                row.status, row.note, row.wake_at = StepStatus.STARTED, f"Calling {row.name}", None
                self.buffer.steps[step] = None

    def cancel_reads(self) -> None:
        for step in [step for step in self.running if not step.writes]:
            self.running.pop(step).cancel()
            self.ready[step] = None

    def derive_state(self) -> tuple[State, str | None]:
        """Return the run's state and reason. A running step counts as started, whatever status its row still has."""
        unready = [step for step in self.open.values() if step not in self.ready]
        waiting = [step for step in unready if step.row.kind != StepKind.SAGA] or unready
        return derive_run_state(
            (StepStatus.STARTED, f"Calling {step.row.name}")
            if step in self.running
            else (step.row.status, step.row.note)
            for step in waiting
        )

    def _may_be_writing(self, step: ActiveStep) -> bool:
        return step.writes and (step.row.in_doubt or step in self.running or step.row.status == StepStatus.QUEUED)

    def _withdraw_step(self, step: ActiveStep, *, notify_code: bool) -> None:
        if task := self.running.pop(step, None):
            task.cancel()
        if step.row.status == StepStatus.THROTTLED:
            self.buffer.effects.dequeued_steps.append(step.row.number)
        step.row.status = StepStatus.WITHDRAWN
        if notify_code:
            self._record_outcome(step)
        else:
            self._close_step(step)

    def _record_outcome(self, step: ActiveStep) -> None:
        self._last_position += 1
        step.row.position = self._last_position
        self.buffer.outcomes.append(step)
        self._close_step(step)

    def _close_step(self, step: ActiveStep) -> None:
        row = step.row
        row.in_doubt, row.note, row.wake_at, row.alive_until = False, None, None, None
        row.finished_at = self._clock.now()
        del self.open[row.number]
        self.ready.pop(step, None)
        self.buffer.steps[step] = None
        if step.messages:
            step.consumed += [message.number for message in step.messages]


class TimerQueue:
    """The run's timers and signals, resolved in the order in which they became due."""

    def __init__(self) -> None:
        self.timers: list[tuple[float, int, int, ActiveStep]] = []
        self.signals: dict[str, deque[MessageRow]] = {}
        self.invalid_signals: list[tuple[MessageRow, str]] = []
        self._receivers: dict[str, deque[ActiveStep]] = {}
        self._push_count = 0

    def initialize_row(self, step: ActiveStep, now: float) -> None:
        """Fill in the row of a new passive step."""
        row, call = step.row, step.call
        row.status = StepStatus.WAITING
        if isinstance(call, TimerCall):
            row.input, row.wake_at = json.dumps({"seconds": call.seconds}), now + call.seconds
            row.note = f"Sleeping until {format_timestamp(row.wake_at)}"
        elif isinstance(call, ReceiveCall):
            schema = call.codec.schema and describe_value(call.codec)
            row.input = json.dumps({"name": call.signal, "schema": schema})
            row.wake_at = None if call.timeout is None else now + call.timeout
            until = f" until {format_timestamp(row.wake_at)}" if row.wake_at else ""
            row.note = f'Waiting for the signal "{call.signal}"{until}'
        else:
            row.note = "In a saga"

    def add_step(self, step: ActiveStep) -> None:
        if isinstance(step.call, ReceiveCall):
            self._receivers.setdefault(step.call.signal, deque()).append(step)
        if step.row.wake_at is not None:
            self._push_count += 1
            heapq.heappush(self.timers, (step.row.wake_at, step.row.number, self._push_count, step))

    def get_next_wake_time(self) -> float | None:
        while self.timers:
            wake_at, *_, step = self.timers[0]
            if step.row.wake_at == wake_at:
                return wake_at
            heapq.heappop(self.timers)
        return None

    def pop_due_step(self, now: float, *, is_code_current: bool) -> tuple[ActiveStep, Done | Failed | None] | None:
        """Return the next due step and its outcome. A delayed call has no outcome, and must be performed.

        A signal is consumed only after the code has seen every earlier outcome, since one could cancel the receive().
        """
        wake_at = self.get_next_wake_time()
        while (signal := self._find_oldest_awaited_signal()) and (wake_at is None or signal.created_at <= wake_at):
            if not is_code_current:
                return None
            if received := self._consume_signal(signal):
                return received
        if wake_at is None or wake_at > now:
            return None
        step = heapq.heappop(self.timers)[-1]
        if isinstance(step.call, ReceiveCall):
            return step, Failed.from_error(StepTimeout(f'No signal "{step.call.signal}" came in time.'))
        return step, Done("null") if isinstance(step.call, TimerCall) else None

    def _find_oldest_awaited_signal(self) -> MessageRow | None:
        oldest = None
        for name in self.signals.keys() & self._receivers.keys():
            receivers = self._receivers[name]
            while receivers and receivers[0].row.status != StepStatus.WAITING:
                receivers.popleft()
            if not receivers:
                del self._receivers[name]
            elif oldest is None or self.signals[name][0].number < oldest.number:
                oldest = self.signals[name][0]
        return oldest

    def _consume_signal(self, signal: MessageRow) -> tuple[ActiveStep, Done] | None:
        name = signal.name or ""
        self.signals[name].popleft()
        if not self.signals[name]:
            del self.signals[name]
        step = self._receivers[name][0]
        assert isinstance(step.call, ReceiveCall)
        try:
            value = step.call.codec.normalize_json(signal.body)
        except InvalidInput as error:
            self.invalid_signals.append((signal, str(error)))
            return None
        step.consumed.append(signal.number)
        return step, Done(value)

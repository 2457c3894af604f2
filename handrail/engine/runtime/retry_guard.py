"""Keeps a retried run from repeating a write with other arguments.

No write starts while a finished write of the same tool is unmatched, unless a simulation shows that the code will also
make the finished one, as a loop does when its first item failed. A simulation runs the code on placeholder
outcomes, which are the outputs of earlier calls of the same name. It executes no step and stores nothing.
"""

import contextlib
import copy
import heapq
from collections import deque
from dataclasses import dataclass, replace

from handrail.core.clock import Clock
from handrail.engine.commands.claim import Claim
from handrail.engine.commands.retry_fork import EFFECT_KINDS, get_order
from handrail.engine.runtime.detached_steps import DetachedSteps, MatchPlan, get_call_key, list_written_names
from handrail.engine.runtime.primitives import LocalValueCall
from handrail.engine.runtime.replay import UNNUMBERED, CallKey, JournalMismatch, Replay, TimerCall, WorkflowCode
from handrail.engine.steps import ActiveStep, StepKind
from handrail.statemachine.states import StepStatus
from handrail.store.steps import StepRow

# The simulations of one search block the worker's event loop, so together they replay at most this many steps.
MAX_SEARCH_STEPS = 200_000
# A simulation ends after this many consecutive placeholder outcomes, since they can keep a loop from ever ending.
MAX_CONSECUTIVE_PLACEHOLDERS = 2_000
# A call with no earlier output gets the first of these that its result type accepts.
_GENERIC_OUTPUTS = "null", "1", '"1"', "true", "[]", "{}"


@dataclass(slots=True)
class WriteConflict:
    new_write: ActiveStep
    finished_writes: list[StepRow]

    def describe_writes(self) -> str:
        """No arguments are quoted, because a run's reason appears in logs and in Flower."""
        first, *others = self.finished_writes
        new_row, other_count = self.new_write.row, f" (and {len(others):,} more)" if others else ""
        return (
            f'Step {new_row.number}, "{new_row.name}", may repeat step {first.number}, "{first.name}"{other_count}, '
            "which finished before the retry and which the code no longer calls with the same arguments."
        )


class RetryGuard:
    def __init__(self, claim: Claim, workflow: WorkflowCode, replay: Replay, clock: Clock) -> None:
        self._run_pk, self._spec, self._workflow, self._clock = claim.run.pk, claim.spec, workflow, clock
        self.detached = DetachedSteps(replay, clock)
        self._stored_rows = claim.journal
        self._steps: list[ActiveStep] = []
        self._plan = MatchPlan()
        self._remaining_steps = MAX_SEARCH_STEPS

    def __bool__(self) -> bool:
        return bool(self.detached)

    def match_steps(self, steps: list[ActiveStep]) -> None:
        """Give each of the newly requested `steps` the detached row that answers it, if there is one."""
        is_first_match = not self._steps and any(map(self.detached.find_candidate, steps))
        if is_first_match or any(map(self._is_uncertain, steps)):
            self._search_matches()
        for step in steps:
            self.detached.match(step, self._plan)
        self._steps += steps

    def find_conflict(self, ready_steps: list[ActiveStep]) -> WriteConflict | None:
        writes = [step for step in ready_steps if self._may_repeat_write(step.row)]
        unreachable = self._search_matches().detached.list_unmatched_writes() if writes else []
        for step in writes:
            if finished_writes := [row for row in unreachable if step.row.name in list_written_names(row)]:
                return WriteConflict(step, finished_writes)
        return None

    def _is_uncertain(self, step: ActiveStep) -> bool:
        if get_call_key(step.row) in self._plan.new_keys:
            return True
        return self.detached.find_candidate(step) is not None and self.detached.is_rejoining(step)

    def _may_repeat_write(self, row: StepRow) -> bool:
        has_started = row.in_doubt or row.status in (StepStatus.WAITING, StepStatus.QUEUED, StepStatus.DEFERRED)
        return row.kind in EFFECT_KINDS and not has_started and self.detached.has_unmatched_write(row.name)

    def _search_matches(self) -> _Simulation:
        """Choose the plan with which the code reaches the most finished writes."""
        self._remaining_steps = MAX_SEARCH_STEPS
        self._plan, best = self._improve_plan(self._plan, allow_regression=False)
        # Real outcomes may have differed from the placeholders, or one wrong match may have made up for another.
        for initial_plan in (MatchPlan(), MatchPlan(by_count=True)):
            if any(best.loss):
                plan, simulation = self._improve_plan(initial_plan, allow_regression=True)
                if simulation.loss < best.loss:
                    self._plan, best = plan, simulation
        return best

    def _improve_plan(self, plan: MatchPlan, *, allow_regression: bool) -> tuple[MatchPlan, _Simulation]:
        """Undo the contradicted matches one at a time. Return the best plan and its simulation."""
        best_plan, tried_keys = plan, set[CallKey]()
        latest = best = self._simulate_run(plan)
        while self._remaining_steps > 0:
            match = next((match for match in latest.contradicted_matches if match.key not in tried_keys), None)
            if match is None:
                break
            tried_keys.add(match.key)
            trial_plan = replace(plan, new_keys=plan.new_keys | {match.key})
            trial = self._simulate_run(trial_plan)
            if allow_regression or trial.loss <= latest.loss:
                # A tie does not justify executing a tool call again, unless a later caller takes its detached step.
                is_harmless = match.has_call_site or not trial.detached.is_unmatched(match.row_number)
                if trial.loss < best.loss or (trial.loss == best.loss and is_harmless and latest is best):
                    best_plan, best = trial_plan, trial
                latest, plan = trial, trial_plan
        return best_plan, best

    def _simulate_run(self, plan: MatchPlan) -> _Simulation:
        """Continue the run on a copy of its journal."""
        current_rows = (step.row for step in self._steps if step.row.number != UNNUMBERED)
        journal = {row.number: row for row in (*self._stored_rows, *current_rows)}
        rows = [copy.copy(row) for row in journal.values()]
        replay = Replay(self._run_pk, self._spec, rows)
        try:
            replay.catch_up(self._workflow.run_workflow(self._spec.input))
            simulation = _Simulation(replay, rows, plan, self._clock)
            simulation.predict_matches()
            self._remaining_steps -= replay.size
            return simulation
        finally:
            replay.close()


@dataclass(slots=True)
class UncertainMatch:
    """A call that took a detached step directly after a new outcome. That step may belong to a later caller."""

    key: CallKey
    row_number: int
    order: int
    has_call_site: bool


class _Simulation:
    """Predicts which detached steps the retried code reaches. Read its results after predict_matches()."""

    def __init__(self, replay: Replay, journal: list[StepRow], plan: MatchPlan, clock: Clock) -> None:
        self._replay, self._plan, self._clock = replay, plan, clock
        self.detached = DetachedSteps(replay, clock)
        self._outputs: dict[object, str | None] = {}
        # A detached step's output is the last choice, because it could lead the code to that step's successors.
        for row in (*replay.detached, *(row for row in journal if row.position)):
            if row.status == StepStatus.DONE:
                self._outputs[row.name] = self._outputs[row.name, row.digest] = row.output
        # The last reply of a finished conversation is an answer. An earlier reply would make an agent loop forever.
        for row in sorted(replay.detached, key=get_order):
            if row.kind == "model" and row.status == StepStatus.DONE:
                self._outputs[row.name] = row.output
        self._last_number = max(row.number for row in journal)
        self._reused: list[tuple[int, int, ActiveStep]] = []
        self._calls: deque[ActiveStep] = deque()
        self._timers: list[tuple[float, int, ActiveStep]] = []
        self._unconfirmed: list[UncertainMatch] = []
        self.contradicted_matches: list[UncertainMatch] = []  # A new write or an earlier detached step followed these.
        self.loss = 0, 0  # This counts the finished writes and the reopened steps that the code does not reach.

    def predict_matches(self) -> None:
        replay, placeholder_count = self._replay, 0
        while placeholder_count < MAX_CONSECUTIVE_PLACEHOLDERS:
            for requested in replay.requested:
                self._enqueue_step(requested)
            replay.requested.clear()
            if replay.result or not self.detached or (step := self._pop_next_step()) is None:
                break
            if step.row.status in StepStatus.FINISHED:
                placeholder_count = 0
            else:
                placeholder_count += 1
                if not self._set_placeholder_outcome(step):
                    continue  # The caller waits forever, so the writes that follow this call stay unmatched.
            try:
                replay.deliver_outcome(step)
            except JournalMismatch:
                break
        self.loss = len(self.detached.list_unmatched_writes()), self.detached.count_unmatched_failures()

    def _enqueue_step(self, step: ActiveStep) -> None:
        is_rejoining, is_matched = self.detached.is_rejoining(step), self.detached.match(step, self._plan)
        row = step.row
        if row.number == UNNUMBERED:
            row.number = self._last_number = self._last_number + 1
        if is_matched or row.kind in EFFECT_KINDS:
            self._check_matches(get_order(row) if is_matched else 0, is_write=row.kind in EFFECT_KINDS)
        if row.status in StepStatus.FINISHED:
            heapq.heappush(self._reused, (get_order(row), row.number, step))
            if is_rejoining:
                match = UncertainMatch(get_call_key(row), row.number, get_order(row), step.call.has_call_site)
                self._unconfirmed.append(match)
        elif isinstance(step.call, TimerCall):
            heapq.heappush(self._timers, (step.call.seconds, row.number, step))
        elif row.kind != StepKind.SAGA:
            self._calls.append(step)

    def _check_matches(self, order: int, *, is_write: bool) -> None:
        """A step with a lower `order` contradicts the matches before it. A write confirms the remaining ones."""
        self.contradicted_matches += [match for match in self._unconfirmed if match.order > order]
        self._unconfirmed = [] if is_write else [match for match in self._unconfirmed if match.order <= order]

    def _pop_next_step(self) -> ActiveStep | None:
        """Timers come last, so that no call times out."""
        if self._reused:
            return heapq.heappop(self._reused)[-1]
        if self._calls:
            return self._calls.popleft()
        return heapq.heappop(self._timers)[-1] if self._timers else None

    def _set_placeholder_outcome(self, step: ActiveStep) -> bool:
        """Return whether `step` now has an output. An invented error could lead to a failure handler's write."""
        row, call, outputs = step.row, step.call, self._outputs
        row.status, row.finished_at = StepStatus.DONE, self._clock.now()
        if isinstance(call, LocalValueCall):
            row.output = call.compute_output(self._clock.now())
            return True
        earlier_output = outputs.get((row.name, row.digest)) or outputs.get(row.name)
        for row.output in filter(None, (earlier_output, *_GENERIC_OUTPUTS)):
            with contextlib.suppress(Exception):  # Each kind of call rejects an output with its own error.
                call.decode_result(row)
                return True
        return False

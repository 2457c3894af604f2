"""Buffers the changes of one claimed run, and sends the commits of a worker's runs in groups."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from handrail.core.batcher import Batcher
from handrail.core.text import to_single_line
from handrail.engine.commands.approvals import build_request
from handrail.engine.commands.commit import (
    Commit,
    CommitEffects,
    CommitResult,
    Intent,
    Transition,
    commit_optimistic,
    commit_with_lock,
)
from handrail.engine.commands.executor import Command, CommandExecutor
from handrail.engine.steps import ActiveStep, DecisionRequired, RequestKind
from handrail.statemachine.states import StepStatus
from handrail.store.runs import RunRow, RunSpec
from handrail.store.steps import StepRow, snapshot_step


class CommitBuffer:
    __slots__ = ("_effects", "intents", "outcomes", "steps")

    def __init__(self) -> None:
        self.steps: dict[ActiveStep, None] = {}
        self.outcomes: list[ActiveStep] = []
        self.intents: dict[ActiveStep, tuple[StepRow, RunSpec | None, asyncio.Future[bool]]] = {}
        self._effects: CommitEffects | None = None

    def __bool__(self) -> bool:
        return bool(self.steps or self._effects)

    @property
    def effects(self) -> CommitEffects:
        if self._effects is None:
            self._effects = CommitEffects()
        return self._effects

    def add_request(self, step: ActiveStep, required: DecisionRequired, now: float) -> None:
        row, step.may_have_request = step.row, True
        row.status = StepStatus.IN_DOUBT if required.kind == RequestKind.IN_DOUBT else StepStatus.AWAITING_APPROVAL
        row.note, row.wake_at = to_single_line(required.note, 1000), None
        self.effects.requests.append(build_request(row, required, row.note, now, step.host.spec.root_pk))

    def build_commit(self, run: RunRow, transition: Transition | None) -> tuple[Commit, int]:
        """Return the commit and the approximate number of characters in its payloads."""
        rows, intents, char_count = [], [], len(transition.output or "") if transition else 0
        for step in self.steps:
            row = step.row
            char_count += len(row.input or "") + len(row.output or "")
            if step.consumed:
                self.effects.consumed += step.consumed
                step.consumed = []
            if step.may_have_request and row.status not in StepStatus.NEEDS_PERSON:
                step.may_have_request, effects = False, self.effects
                effects.withdrawn_request_steps.append(row.number)
                effects.requests = [request for request in effects.requests if request.step != row.number]
            if step in self.intents and (row.in_doubt or not step.abandoned) and row.status != StepStatus.WITHDRAWN:
                started, child, _ = self.intents[step]
                intents.append(Intent(row.number, snapshot_step(started), snapshot_step(row), step.undoes, child))
                char_count += len(child.input) if child else 0
            else:
                rows.append(snapshot_step(row))
        return Commit(run, rows, intents, bool(self.outcomes), transition, self._effects), char_count

    def resolve_intents(self, result: CommitResult) -> None:
        for step, (started, _, future) in self.intents.items():
            allowed = step.row.number in result.allowed
            if allowed and step.row.status != StepStatus.WITHDRAWN:
                step.row = started
            if not future.done():
                future.set_result(allowed)


CommitCallback = Callable[[CommitResult | Exception], None]


class Committer:
    def __init__(self, executor: CommandExecutor, worker_id: str) -> None:
        self._executor, self._worker_id = executor, worker_id
        self._locking: Batcher[Commit, CommitResult] = Batcher(lambda group: self._send_group(commit_with_lock, group))
        self._optimistic = Batcher[Commit, CommitResult | None](
            lambda group: self._send_group(commit_optimistic, group)
        )

    def _send_group[T](self, command: Command[[list[Commit]], T], group: list[Commit]) -> Coroutine[Any, Any, T]:
        return self._executor.retry_while_unavailable(lambda: self._executor.execute(self._worker_id, command, group))

    def submit_commit(
        self, loop: asyncio.AbstractEventLoop, commit: Commit, char_count: int, callback: CommitCallback
    ) -> None:
        """A run has one commit in flight at a time, so the two batchers cannot reorder its commits."""

        def finish_or_lock(result: CommitResult | Exception | None) -> None:
            if result is None:
                self._locking.submit_with_callback(loop, commit, char_count, callback)
            else:
                callback(result)

        transition = commit.transition
        if commit.is_write_only and not (transition and self._executor.has_hook_for(commit.run, transition.state)):
            self._optimistic.submit_with_callback(loop, commit, char_count, finish_or_lock)
        else:
            self._locking.submit_with_callback(loop, commit, char_count, callback)

"""Faults that are injected inside a worker process, by patching. Handrail itself has no switch for them."""

import signal
import time
from typing import Any

from faults.ledger import get_true_time
from handrail.engine.commands import commit as commits
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.runtime.execution import Execution
from handrail.engine.runtime.retry_guard import RetryGuard
from handrail.engine.steps import ActiveStep
from handrail.statemachine.states import StepStatus
from handrail.store.runs import RunSpec
from handrail.store.steps import StepRow
from handrail.tools import approval_check

CRASH_POINTS = ("before_intent", "after_intent", "before_effect", "after_effect", "before_commit", "after_commit")
SAFEGUARDS = ("fence", "intent", "approval", "unmatched_write")

_armed: dict[str, signal.Signals] = {}


def trigger_point(point: str) -> None:
    if point in _armed:
        signal.raise_signal(_armed.pop(point))


def freeze_at(point: str) -> None:
    """Stop this process once, at "after_read", "before_effect" or "after_effect"."""
    _armed[point] = signal.SIGSTOP


def crash_at(point: str) -> None:
    """The next write to reach that point kills this process."""
    command = CommandExecutor.execute

    async def execute_with_crash_points(
        executor: CommandExecutor, actor: str, function: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        group: list[commits.Commit] = args[0] if function in commits.COMMIT_COMMANDS else []
        rows = [StepRow(*row) for commit in group for row in commit.steps]
        stages = ["intent"] * any(StepRow(*intent.if_allowed).in_doubt for commit in group for intent in commit.intents)
        stages += ["commit"] * any(row.kind == "write" and row.status == StepStatus.DONE for row in rows)
        for stage in stages:
            trigger_point(f"before_{stage}")
        result = await command(executor, actor, function, *args, **kwargs)
        for stage in stages:
            trigger_point(f"after_{stage}")
        return result

    _armed[point] = signal.SIGKILL
    CommandExecutor.execute = execute_with_crash_points


def skew_clock(seconds: float) -> None:
    time.time = lambda: get_true_time() + seconds


def remove_safeguard(safeguard: str) -> None:
    """Disable `safeguard`, to show that the checker detects the resulting violations."""
    commit_intent = Execution.commit_intent

    async def skip_intent(
        execution: Execution, step: ActiveStep, started: StepRow, child: RunSpec | None = None
    ) -> bool:
        return child is None or await commit_intent(execution, step, started, child)

    owner, original, replacement = {
        "fence": (commits, commits._filter_claimed, lambda run, commit: run),
        "intent": (Execution, commit_intent, skip_intent),
        "approval": (approval_check, approval_check._needs_approval, lambda *_: False),
        "unmatched_write": (RetryGuard, RetryGuard.find_conflict, lambda *_: None),
    }[safeguard]
    setattr(owner, original.__name__, replacement)

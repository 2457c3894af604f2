"""Simulates the crash of a worker at a named step."""

from collections.abc import Callable
from typing import Any, NamedTuple

from handrail.engine.commands import control, maintenance
from handrail.engine.commands.commit import COMMIT_COMMANDS, Commit, CommitResult, commit_with_lock
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.commands.transaction import Transaction
from handrail.statemachine.states import StepStatus
from handrail.store import workers
from handrail.store.steps import StepRow
from handrail.store.workers import WorkerRow


class CrashPoint(NamedTuple):
    phase: str  # "before", "during" or "after"
    step: str

    def matches_commits(self, commits: list[Commit]) -> bool:
        if self.phase == "before":
            rows = [StepRow(*intent.if_allowed) for commit in commits for intent in commit.intents]
            return any(row.name == self.step for row in rows)
        rows = [StepRow(*row) for commit in commits for row in commit.steps]
        return any(row.name == self.step and row.position and row.status != StepStatus.WITHDRAWN for row in rows)


class CrashInjectingExecutor(CommandExecutor):
    """One worker's command executor. At a crash point, it declares the worker dead, so that fencing rejects it."""

    def __init__(
        self, executor: CommandExecutor, points: list[CrashPoint], on_crash: Callable[[CrashPoint], None]
    ) -> None:
        vars(self).update(vars(executor))
        self._points, self._on_crash, self._is_dead = points, on_crash, False

    async def execute(self, actor: str, command: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_dead and command is control.report_late_result:
            return None
        if command in COMMIT_COMMANDS and not self._is_dead:
            commits: list[Commit] = args[0]
            if point := next((point for point in self._points if point.matches_commits(commits)), None):
                self._points.remove(point)
                self._is_dead = True
                self._on_crash(point)
                if point.phase != "during":
                    await super().execute(actor, commit_with_lock, commits)
                await super().execute(actor, _declare_dead)
                return [CommitResult()] * len(commits)
        return await super().execute(actor, command, *args, **kwargs)


def _declare_dead(transaction: Transaction) -> None:
    workers.save_heartbeat(transaction.db, WorkerRow(transaction.actor, [], []), 0, exited=True)
    maintenance.recover_orphaned_runs(transaction, 0)

"""Limits the payload bytes of a worker's active runs: their inputs, journals and inbox messages."""

import asyncio
import contextlib
import os
import resource
from pathlib import Path

from handrail.engine.commands.claim import Claim
from handrail.engine.commands.commit import Commit
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.runtime.commit_buffer import CommitCallback, Committer
from handrail.store.backlog import STEP_OVERHEAD_BYTES

MIN_BUDGET_BYTES, BUDGET_BYTES_PER_SLOT = 256 * 2**20, 256 * 2**10
# Decoded values and commits in flight take several times the size of the stored JSON.
MEMORY_LIMIT_DIVISOR = 8
_CGROUP_LIMIT_PATHS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def get_memory_limit() -> int:
    """Return the lowest of physical memory, the container's limit and this process's resource limits, in bytes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(name)[0] for name in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    for path in _CGROUP_LIMIT_PATHS:
        with contextlib.suppress(OSError, ValueError):  # The file is absent, or contains "max".
            limits.append(int(path.read_text()))
    return min(limit for limit in limits if limit > 0)  # RLIM_INFINITY is -1 on Linux.


class MemoryBudget:
    def __init__(self, concurrency: int) -> None:
        requested_bytes = max(MIN_BUDGET_BYTES, concurrency * BUDGET_BYTES_PER_SLOT)
        self.total_bytes = min(requested_bytes, get_memory_limit() // MEMORY_LIMIT_DIVISOR)
        self.max_run_bytes = self.total_bytes // 2
        self.free_bytes = self.total_bytes
        self._bytes_by_run: dict[int, int] = {}

    def add_claim(self, claim: Claim) -> None:
        byte_count = len(claim.spec.input) + sum(len(message.body) for message in claim.messages)
        for step in claim.journal:
            byte_count += STEP_OVERHEAD_BYTES + sum(map(len, filter(None, (step.input, step.output, step.error))))
        self.remove_run(claim.run.pk)
        self._bytes_by_run[claim.run.pk] = 0
        self.add_bytes(claim.run.pk, byte_count)

    def add_bytes(self, run_pk: int, byte_count: int) -> None:
        if (previous_bytes := self._bytes_by_run.get(run_pk)) is not None:
            self._bytes_by_run[run_pk] = charged_bytes = min(previous_bytes + byte_count, self.max_run_bytes)
            self.free_bytes -= charged_bytes - previous_bytes

    def remove_run(self, run_pk: int) -> None:
        self.free_bytes += self._bytes_by_run.pop(run_pk, 0)

    def select_runs_to_release(self) -> list[int]:
        """Return the pks of the largest runs, if the active runs have grown to more than twice the budget."""
        excess_bytes, run_pks = -self.free_bytes - self.total_bytes, []
        if excess_bytes > 0:
            for run_pk in sorted(self._bytes_by_run, key=self._bytes_by_run.__getitem__, reverse=True):
                run_pks.append(run_pk)
                if (excess_bytes := excess_bytes - self._bytes_by_run[run_pk]) <= 0:
                    break
        return run_pks


class MeteredCommitter(Committer):
    """Charges each commit's payloads to `budget`, because an active run keeps the results of its steps."""

    def __init__(self, executor: CommandExecutor, worker_id: str, budget: MemoryBudget) -> None:
        super().__init__(executor, worker_id)
        self._budget = budget

    def submit_commit(
        self, loop: asyncio.AbstractEventLoop, commit: Commit, char_count: int, then: CommitCallback
    ) -> None:
        if commit.progressed:  # A streaming step is stored many times, but is charged once.
            self._budget.add_bytes(commit.run.pk, char_count)
        super().submit_commit(loop, commit, char_count, then)

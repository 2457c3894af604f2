"""Keeps `asyncio.timeout` and `asyncio.wait_for` from reporting a started write as not done.

`gather` and `TaskGroup` discard their results when they are cancelled. So an expired timeout first withdraws the writes
that its cancellation would reach, and waits for their outcomes. If the block is still running then, it is cancelled.

asyncio has no public interface for this. tests/engine/test_timeouts.py covers each private attribute used here.
"""

import asyncio
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from handrail.core.errors import TimeoutAfterWrite
from handrail.engine.runtime.event_loop import GatheringFuture, OrderedTask, StepFuture
from handrail.engine.steps import has_taken_effect
from handrail.store.steps import StepRow


@dataclass(eq=False)
class _Expiry:
    """One expired timeout. It replaces the timeout's task, since `Timeout.__aexit__` offers no other hook."""

    timeout: Any
    handle: asyncio.TimerHandle
    task: OrderedTask
    deferred_writes: list[StepFuture] = field(default_factory=list)
    unsettled_writes: list[StepFuture] = field(default_factory=list)
    discarded_writes: list[StepRow] = field(default_factory=list)
    cancelled_writes: list[StepFuture] = field(default_factory=list)
    open_groups: list[tuple[Any, list[StepRow]]] = field(default_factory=list)

    def uncancel(self) -> int:
        cancel_count = self.task.uncancel()
        self.timeout._task = self.task
        if cancel_count > self.timeout._cancelling or not isinstance(sys.exception(), asyncio.CancelledError):
            return cancel_count
        writes = (*self.deferred_writes, *self.cancelled_writes)
        rows = self.discarded_writes + [write.step.row for write in writes if _may_have_taken_effect(write)]
        # A TaskGroup that the cancellation has closed was inside the block.
        rows += [row for group, group_rows in self.open_groups if group._exiting for row in group_rows]
        if rows:
            # A step has no number until the worker admits it, so only names are the same on every replay.
            names = ", ".join(dict.fromkeys(f'"{row.name}"' for row in rows))
            raise TimeoutAfterWrite(
                f"A timeout cancelled a block in which {names} may have taken effect. "
                "Put the timeout around each call to get that call's outcome."
            )
        return cancel_count


class ExpiredTimeouts:
    def __init__(self) -> None:
        self._deferred: list[_Expiry] = []
        self._cancelling: list[_Expiry] = []
        self.has_new_write = False

    def __bool__(self) -> bool:
        return bool(self._deferred or self._cancelling)

    def add_timeout(self, timeout: asyncio.Timeout, handle: asyncio.TimerHandle) -> None:
        """`handle` cancels the block of `timeout` when it runs."""
        task = timeout._task  # type: ignore[attr-defined]
        expiry = _Expiry(timeout, handle, task)
        # A task that awaits a write directly already receives that write's outcome.
        if isinstance(task._fut_waiter, StepFuture) or not _withdraw_writes(expiry):
            self._cancel_block(expiry)
        else:
            self._deferred.append(expiry)

    def record_cancelled_write(self, write: StepFuture) -> None:
        for expiry in self._cancelling:
            expiry.cancelled_writes.append(write)

    def cancel_settled_blocks(self, run_until_idle: Callable[[], None]) -> None:
        """Cancel each block whose writes have settled. `run_until_idle` runs the workflow's code."""
        self._cancelling.clear()
        while expiry := next(filter(self._is_settled, self._deferred), None):
            self._deferred.remove(expiry)
            if not expiry.handle.cancelled():
                self._cancel_block(expiry)
            for write in expiry.deferred_writes:
                write.resume_cancellation()
            run_until_idle()
            self._cancelling.clear()
        self.has_new_write = False

    def _is_settled(self, expiry: _Expiry) -> bool:
        if expiry.handle.cancelled():  # The block has ended.
            return True
        unsettled = expiry.unsettled_writes
        while unsettled and unsettled[-1].is_settled():
            unsettled.pop()
        return (self.has_new_write or not unsettled) and not _withdraw_writes(expiry)

    def _cancel_block(self, expiry: _Expiry) -> None:
        self._cancelling.append(expiry)
        groups = expiry.task.writes_by_group or {}
        expiry.open_groups = [(group, rows) for group, rows in groups.items() if not group._exiting]
        expiry.handle._run()
        expiry.timeout._task = expiry


def _may_have_taken_effect(write: StepFuture) -> bool:
    return not write.is_settled() or has_taken_effect(write.step.row)


def _withdraw_writes(expiry: _Expiry) -> bool:
    """Withdraw the writes that a cancellation of the block would reach. Return whether any has no outcome yet."""
    expiry.unsettled_writes, expiry.discarded_writes = [], []
    futures: list[asyncio.Future[Any]] = [expiry.task]
    for future in futures:
        if isinstance(future, StepFuture):
            if future.step.writes and not future.is_settled():
                expiry.unsettled_writes.append(future)
                if future.defer_cancellation():
                    expiry.deferred_writes.append(future)
        elif isinstance(future, GatheringFuture):
            futures += future._children
        elif isinstance(future, OrderedTask):
            futures += future.list_awaited_futures()
            expiry.discarded_writes += future.list_discarded_writes()
    return bool(expiry.unsettled_writes)

"""Waits for runs to reach a state. All waiters on one event loop share one polling query."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from handrail.client import diagnostics
from handrail.core.errors import DatabaseUnavailable, NotFound
from handrail.core.event_loop import spawn_task
from handrail.engine.commands.executor import CommandExecutor
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import listings, requests, runs
from handrail.store.runs import RunResultRow, RunRow
from handrail.store.sql.statements import Connection

log = logging.getLogger("handrail")

STOPPED_STATES = (*TERMINAL_STATES, State.PAUSED, State.WAITING_FOR_APPROVAL)
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.001, 0.25
MIN_LOCAL_POLL_SECONDS = 0.02  # A run that this process executes notifies its waiters directly.
WARNING_INTERVAL_SECONDS = 1.0
COMMIT_GRACE_SECONDS = 1.0  # A waiter gives the transaction that starts its run this long to commit.


@dataclass(eq=False)
class _RunWaiter:
    pk: int
    states: Sequence[str]
    is_local: bool
    future: asyncio.Future[RunResultRow]
    logged_warning: str | None = None
    created_at: float = field(default_factory=time.monotonic)


class Watcher:
    def __init__(self, executor: CommandExecutor) -> None:
        self._executor = executor
        self._pollers: dict[asyncio.AbstractEventLoop, _LoopPoller] = {}

    async def wait_for_state(self, pk: int, states: Sequence[str], is_local: bool, is_executing: bool) -> RunResultRow:
        """Wait until the run is in one of `states`. `is_executing` skips the initial read, which would find nothing."""
        loop = asyncio.get_running_loop()
        if loop not in self._pollers:
            self._pollers[loop] = _LoopPoller(self._executor, lambda: self._pollers.pop(loop))
        waiter = _RunWaiter(pk, states, is_local, loop.create_future())
        return await self._pollers[loop].add_waiter(waiter, is_executing)


class _LoopPoller:
    """Polls for the waiters of one event loop, and exits when none remain."""

    def __init__(self, executor: CommandExecutor, on_end: Callable[[], object]) -> None:
        self._executor, self._on_end = executor, on_end
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[int, list[_RunWaiter]] = {}
        self._to_check: set[int] = set()
        self._wake_event = asyncio.Event()
        self._latest_arrival, self._min_interval = 0.0, MIN_POLL_SECONDS
        spawn_task(self._poll_until_idle())

    async def add_waiter(self, waiter: _RunWaiter, is_executing: bool) -> RunResultRow:
        pk = waiter.pk
        self._waiters.setdefault(pk, []).append(waiter)
        self._latest_arrival = time.monotonic()
        self._min_interval = MIN_LOCAL_POLL_SECONDS if waiter.is_local else MIN_POLL_SECONDS
        self._request_read([] if is_executing else [pk])
        try:
            return await waiter.future
        finally:
            self._waiters[pk].remove(waiter)
            if not self._waiters[pk]:
                del self._waiters[pk]
            if not self._waiters:
                self._wake_event.set()

    def _on_change(self, changed: list[RunRow]) -> None:
        stopped = [run for run in changed if run.state in STOPPED_STATES]
        if awaited := [run for run in stopped if run.pk in self._waiters or run.root_pk in self._waiters]:
            with contextlib.suppress(RuntimeError):  # The waiters' event loop may have closed.
                self._loop.call_soon_threadsafe(self._handle_stopped_runs, awaited)

    def _handle_stopped_runs(self, stopped: list[RunRow]) -> None:
        for run in stopped:
            if run.state == State.DONE and run.output:  # Any other state may have changed again, so it is read.
                _resolve_waiters(
                    self._waiters.get(run.pk, ()), RunResultRow(run.pk, run.state, run.reason, run.output, None)
                )
            else:
                self._request_read([run.pk, run.root_pk or run.pk])

    def _request_read(self, pks: list[int]) -> None:
        self._to_check.update(pks)
        self._wake_event.set()

    async def _poll_until_idle(self) -> None:
        sweep_at, warn_at = time.monotonic() + self._min_interval, time.monotonic() + WARNING_INTERVAL_SECONDS
        self._executor.listeners.append(self._on_change)
        try:
            while self._waiters:
                sweep = time.monotonic() >= sweep_at
                pks, self._to_check = list(self._waiters if sweep else self._to_check), set()
                self._wake_event.clear()
                await self._read_states(pks)
                now = time.monotonic()
                next_poll_at = now + self._get_poll_interval(now)
                sweep_at = next_poll_at if sweep else min(sweep_at, next_poll_at)
                if now >= warn_at:
                    warn_at = now + WARNING_INTERVAL_SECONDS
                    await self._fail_waiters_of_missing_runs()
                    await self._log_blocker()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(sweep_at - now):
                        await self._wake_event.wait()
        except Exception as error:
            for waiter in self._iterate_pending_waiters():
                waiter.future.set_exception(error)
        finally:
            self._executor.listeners.remove(self._on_change)
            self._on_end()

    def _iterate_pending_waiters(self) -> Iterator[_RunWaiter]:
        return (waiter for waiters in self._waiters.values() for waiter in waiters if not waiter.future.done())

    def _get_poll_interval(self, now: float) -> float:
        """Return a tenth of the time waited so far, so that short runs are detected early and long ones cost little."""
        interval = max((now - self._latest_arrival) / 10, len(self._waiters) / 20_000, self._min_interval)
        return min(interval, MAX_POLL_SECONDS)

    async def _read_states(self, pks: list[int]) -> None:
        # The result may be stale for a waiter that arrives during the read, so the waiters are copied first.
        waiters = {pk: list(self._waiters[pk]) for pk in pks if pk in self._waiters}
        if not waiters:
            return
        approval_pks = {
            pk for pk, group in waiters.items() if any(State.WAITING_FOR_APPROVAL in waiter.states for waiter in group)
        }
        read_stopped_runs = partial(self._executor.read, _read_stopped_runs, list(waiters), approval_pks)
        for result_row in await self._executor.retry_while_unavailable(read_stopped_runs):
            _resolve_waiters(waiters[result_row.pk], result_row)

    async def _fail_waiters_of_missing_runs(self) -> None:
        """A run that was pruned or rolled back never reaches a state. Only its own waiters get the error."""
        cutoff = time.monotonic() - COMMIT_GRACE_SECONDS
        expired_waiters = [waiter for waiter in self._iterate_pending_waiters() if waiter.created_at <= cutoff]
        if not expired_waiters:
            return
        with contextlib.suppress(DatabaseUnavailable):
            pks = list({waiter.pk for waiter in expired_waiters})
            missing_pks = await self._executor.read(listings.find_missing_runs, pks)
            for waiter in expired_waiters:
                if waiter.pk in missing_pks and not waiter.future.done():
                    waiter.future.set_exception(NotFound(runs.RUN_NOT_STORED_MESSAGE))

    async def _log_blocker(self) -> None:
        """Log why the oldest waiter's run is blocked. Logging only that one limits many waiters to one line."""
        waiter = next(self._iterate_pending_waiters(), None)
        if waiter is None:
            return
        with contextlib.suppress(DatabaseUnavailable, NotFound):
            run = await self._executor.read(runs.get_run, waiter.pk)
            warning = (
                None
                if run.state in waiter.states
                else await diagnostics.describe_blocker(self._executor, run, is_local=waiter.is_local)
            )
            if warning and warning != waiter.logged_warning:
                waiter.logged_warning = warning
                log.warning("%s", warning)


def _resolve_waiters(waiters: Iterable[_RunWaiter], result_row: RunResultRow) -> None:
    for waiter in waiters:
        if result_row.state in waiter.states and not waiter.future.done():
            waiter.future.set_result(result_row)


def _read_stopped_runs(db: Connection, pks: list[int], approval_pks: set[int]) -> list[RunResultRow]:
    """Return the stopped runs among `pks`. A run in `approval_pks` also counts if a child has an open request."""
    rows = runs.get_run_results(db, pks, STOPPED_STATES)
    blocked_pks = requests.find_roots_with_open_requests(db, list(approval_pks - {row.pk for row in rows}))
    return [*rows, *(RunResultRow(pk, State.WAITING_FOR_APPROVAL, None, None, None) for pk in blocked_pks)]

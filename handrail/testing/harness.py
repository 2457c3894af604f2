"""Runs the real engine on a temporary database, with a controllable clock and injected worker crashes."""

import asyncio
import contextlib
import shutil
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Self

from handrail.alembic.schema import ensure_current
from handrail.app import Handrail
from handrail.calls.lifespan import Lifespan
from handrail.client.run import Run
from handrail.client.workflow import Startable
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import InvalidInput
from handrail.core.event_loop import get_process_loop, make_sync, run_on_process_loop, run_sync, spawn_task
from handrail.notifications.dispatcher import Handler
from handrail.statemachine.states import State
from handrail.store import runs
from handrail.store.runs import RunRow
from handrail.store.sql.database import Database
from handrail.store.sql.statements import Connection
from handrail.testing.crashes import CrashInjectingExecutor, CrashPoint
from handrail.workers.worker import Worker

_UNSET = object()


class Harness:
    """A context manager that gives an app a temporary database, no broker, and one worker that serves every queue.

    Args:
        deps: The value of `ctx.deps`, which replaces what the app's lifespan would yield.
        now: The initial time of the clock.
        database_url: An empty database to use instead of a temporary SQLite file.
    """

    def __init__(
        self, app: Handrail, *, deps: Any = _UNSET, now: datetime | None = None, database_url: str | None = None
    ) -> None:
        self.app, self._executor, self._database_url, self._start_time = app, app._executor, database_url, now
        # Webhooks are dropped, so that a test never sends a request to a real endpoint.
        subscribers = app._program.subscribers.items()
        handlers = {name: handler for name, handler in subscribers if isinstance(handler, Handler)}
        self._program = replace(app._program, subscribers=handlers)
        if deps is not _UNSET:
            self._program = replace(self._program, lifespan=Lifespan(lambda: contextlib.nullcontext(deps), app))
        self.crashes: list[str] = []  # The crashes so far, such as "after plan".
        self._crash_points: list[CrashPoint] = []
        self._workers: list[tuple[Worker, asyncio.Task[None]]] = []

    def __enter__(self) -> Self:
        return run_sync(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        run_sync(self.__aexit__())

    async def __aenter__(self) -> Self:
        executor, backend = self._executor, self.app._context
        self._directory = tempfile.TemporaryDirectory(prefix="handrail-test-")
        url = self._database_url or f"sqlite:///{shutil.copy(_create_template_database()[1], self._directory.name)}"
        self._saved = executor.database, executor.listeners, backend.driver
        executor.database = Database(url, prepare=ensure_current)
        executor.clock, executor.listeners, backend.driver = executor.database.clock, [self._on_change], None
        if self._start_time:
            executor.clock.advance(self._start_time.timestamp() - executor.clock.now())
        await run_on_process_loop(self._start_services())
        return self

    async def __aexit__(self, *_: object) -> None:
        executor = self._executor
        await run_on_process_loop(self._stop_services())
        executor.database.close()
        executor.database, executor.listeners, self.app._context.driver = self._saved
        executor.clock, self.app._context.is_schema_checked = executor.database.clock, False
        self._directory.cleanup()

    @property
    def now(self) -> datetime:
        """The current time of the harness clock."""
        return datetime.fromtimestamp(self._executor.clock.now(), UTC)

    def crash(self, *, before: str | None = None, during: str | None = None, after: str | None = None) -> None:
        """Crash the worker once, at the next step with the given name. A new worker takes over.

        Args:
            before: Crash after this write's intent is stored and before the write executes.
            during: Crash after this step executes and before its outcome is stored.
            after: Crash after this step's outcome is stored and before the workflow sees it.
        """
        steps_by_phase = {"before": before, "during": during, "after": after}
        if not any(steps_by_phase.values()):
            raise InvalidInput('crash() needs a step name in before=, during= or after=, such as after="plan".')
        self._crash_points += [CrashPoint(phase, step) for phase, step in steps_by_phase.items() if step]

    async def astart[R](
        self, workflow: Startable[..., R], /, *args: Any, crash_after: str | None = None, **kwargs: Any
    ) -> Run[R]:
        """Start a run and drain. `crash_after` is short for `crash(after=...)`."""
        if crash_after:
            self.crash(after=crash_after)
        run = await workflow.astart(*args, **kwargs)
        await self.adrain()
        return run

    def start[R](
        self, workflow: Startable[..., R], /, *args: Any, crash_after: str | None = None, **kwargs: Any
    ) -> Run[R]:
        return run_sync(self.astart(workflow, *args, crash_after=crash_after, **kwargs))

    async def adrain(self) -> None:
        """Wait until every run has finished or is suspended."""
        await run_on_process_loop(self._wait_until_idle())

    async def aadvance(self, duration: Duration) -> None:
        """Advance the clock. Timers, retries, expiries and schedules fire in order."""
        await run_on_process_loop(self._advance_clock(parse_duration(duration)))

    async def _start_services(self) -> None:
        await self._program.lifespan.add_user(self)
        self._start_worker()
        await self._workers[-1][1]
        self._wake_task = spawn_task(self._wake_pending_runs())

    async def _wake_pending_runs(self) -> None:
        """Wake pending runs, because a claim skips a locked run and the worker polls only its own queues."""
        while True:
            await asyncio.sleep(0.25)
            await self._poll_is_idle(self._workers[-1][0])

    async def _stop_services(self) -> None:
        self._wake_task.cancel()
        for worker, started in self._workers:
            await started
            await worker.stop()
        await self._program.lifespan.remove_user(self)

    def _start_worker(self) -> None:
        options = replace(self.app.worker_options, grace=0.0, has_supervisor=False)
        worker = Worker(
            CrashInjectingExecutor(self._executor, self._crash_points, self._on_crash), self._program, options
        )
        self._workers.append((worker, spawn_task(worker.start())))

    def _on_crash(self, point: CrashPoint) -> None:
        self.crashes.append(f"{point.phase} {point.step}")
        self._workers[-1][0].request_stop()
        self._start_worker()

    def _on_change(self, changed: list[RunRow]) -> None:
        if pending := [run.pk for run in changed if run.state == State.PENDING]:
            get_process_loop().call_soon_threadsafe(lambda: self._workers[-1][0].wake_runs(pending))

    async def _advance_clock(self, remaining: float) -> None:
        clock = self._executor.clock
        while (delay := await self._wait_until_idle() - clock.now()) <= remaining:
            clock.advance(max(delay, 0))
            remaining -= max(delay, 0)
        clock.advance(remaining)
        await self._wait_until_idle()

    async def _wait_until_idle(self) -> float:
        """Wait until the worker is idle, and return the time at which the next timer is due."""
        while True:
            worker, started = self._workers[-1]
            await started
            # Poll twice, because a run that is suspended in between may have set an earlier timer.
            if await self._poll_is_idle(worker):
                await worker.limiter.flush_reports()
                due = await worker.poll_once()
                is_settled = due > self._executor.clock.now() and await self._poll_is_idle(worker)
                if is_settled and due == await worker.poll_once():
                    return due
            await asyncio.sleep(0.001)

    async def _poll_is_idle(self, worker: Worker) -> bool:
        def read_open_runs(db: Connection) -> tuple[list[int], bool]:
            # Read pending runs before and after claimed runs, because a run can change state between the queries.
            before, has_claimed_runs = runs.list_runs(db, limit=500, state=State.PENDING), runs.has_claimed_runs(db)
            pending = [*before, *runs.list_runs(db, limit=500, state=State.PENDING)]
            return [run.pk for run in pending if run.workflow in self._program.executables], has_claimed_runs

        pending, has_claimed_runs = await self._executor.read(read_open_runs)
        worker.wake_runs(pending)
        return not (pending or has_claimed_runs)

    drain = make_sync(adrain)
    advance = make_sync(aadvance)


@cache
def _create_template_database() -> tuple[object, Path]:
    """Return a database that is migrated once per process, and the directory object that keeps it from deletion."""
    directory = tempfile.TemporaryDirectory(prefix="handrail-test-")
    path = Path(directory.name, "handrail.db")
    database = Database(f"sqlite:///{path}")
    ensure_current(database)
    database.close()
    return directory, path

"""A handle on one stored run."""

import asyncio
import contextlib
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from functools import partial
from typing import Any, overload

from handrail.client import diagnostics
from handrail.client.context import ClientContext, WaitTarget, resolve_actor
from handrail.client.event_stream import StreamEvent
from handrail.client.feedback import Feedback, list_feedback, save_feedback
from handrail.client.records import (
    Cancellation,
    Event,
    Note,
    Outcome,
    RunDetails,
    RunSummary,
    Step,
    Usage,
    parse_optional_json,
    to_datetime,
)
from handrail.client.request import Request, list_open_requests
from handrail.client.watcher import STOPPED_STATES
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import InvalidInput, RunCancelled, RunFailed
from handrail.core.event_loop import iterate_sync, make_sync, run_sync
from handrail.core.principal import Principal
from handrail.core.text import check_name
from handrail.core.values.codec import ANY_CODEC
from handrail.engine.commands import control, retry_fork
from handrail.engine.runtime.primitives import get_codec
from handrail.engine.steps import StepKind
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import events, runs, steps
from handrail.store.runs import RunResultRow, RunRow


class Run[R]:
    """A handle on a stored run. Every member except `id`, `workflow` and `tenant` reads the database.

    The `by` argument of a method names the actor for the audit trail. The default is the operating system account.
    """

    def __init__(
        self, context: ClientContext, pk: int, id: str, workflow: str, tenant: str, root_pk: int | None = None
    ) -> None:
        self._context, self._executor, self._pk, self._root_pk = context, context.executor, pk, root_pk or pk
        self.id, self.workflow, self.tenant = id, workflow, tenant or None

    @classmethod
    def from_row(cls, context: ClientContext, row: RunRow) -> Run[Any]:
        return cls(context, row.pk, row.id, row.workflow, row.tenant, row.root_pk)

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.workflow}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and (other._pk, other.id) == (self._pk, self.id)

    def __hash__(self) -> int:
        return hash(self._pk)

    @property
    def state(self) -> State:
        return run_sync(self.astate())

    @property
    def reason(self) -> str | None:
        return run_sync(self.areason())

    @property
    def usage(self) -> Usage:
        return run_sync(self.ausage())

    async def astate(self) -> State:
        """Return the current state."""
        return State((await self._executor.read(runs.get_run, self._pk)).state)

    async def areason(self) -> str | None:
        """Return why the run makes no progress, or None."""
        return await diagnostics.describe_reason(self._executor, await self._executor.read(runs.get_run, self._pk))

    async def ausage(self) -> Usage:
        """Return the run's model calls, tokens and cost."""
        return Usage(*await self._executor.read(steps.sum_usage, self._pk))

    async def adetails(self) -> RunDetails:
        """Return the run's state, options, input and result."""
        row, spec = (
            await self._executor.read(runs.get_run, self._pk),
            await self._executor.read(runs.get_run_spec, self._pk),
        )
        result_row = next(iter(await self._executor.read(runs.get_run_results, [self._pk], [row.state])), None)
        principal = Principal.decode(spec.principal)
        row.reason = await diagnostics.describe_reason(self._executor, row)
        return RunDetails(
            **vars(RunSummary.from_row(row)),
            principal=principal.id if principal else None,
            tags=parse_optional_json(spec.tags),
            parent=(await self._executor.read(runs.get_run, row.parent_pk)).id if row.parent_pk else None,
            deadline=to_datetime(row.deadline) if row.deadline else None,
            business_state=await self.aget_state(),
            input=parse_optional_json(spec.input),
            output=parse_optional_json(result_row.output) if result_row else None,
            error=parse_optional_json(result_row.error) if result_row and row.state == State.FAILED else None,
        )

    async def asteps(self, *, after: int | None = None) -> list[Step]:
        """Return the steps in start order. With `after`, return those that finished after that `position`, in order."""
        if after is not None:
            return [
                Step.from_row(row)
                for row in await self._executor.read(steps.list_steps_finished_after, self._pk, after)
            ]
        return [Step.from_row(row) for row in await self._executor.read(steps.get_journals, [self._pk])]

    async def aunmatched_writes(self) -> list[Step]:
        """Return the finished writes that a retried run's code no longer makes, and for which it has paused."""
        return [Step.from_row(row) for row in await self._executor.read(steps.list_unreachable_writes, self._pk)]

    async def aevents(self) -> list[Event]:
        """Return the audit trail: every state transition and decision, with its time and actor."""
        return [Event.from_row(*row) for row in await self._executor.read(events.list_audit_events, self._pk)]

    async def aapprovals(self) -> list[Request]:
        """Return the open requests of the run and its descendants."""
        return await list_open_requests(self._context, limit=None, run_pk=self._pk)

    async def achildren(self) -> list[Run[Any]]:
        """Return the child runs, oldest first."""
        rows = await self._executor.read(runs.list_runs, limit=None, parent_pk=self._pk)
        return [Run.from_row(self._context, row) for row in reversed(rows)]

    @overload
    async def aget_state[T](self, type: type[T]) -> T | None: ...
    @overload
    async def aget_state(self) -> Any: ...
    async def aget_state(self, type: Any = Any) -> Any:
        """Return the last value that the workflow passed to `handrail.set_state()`, decoded as `type`, or None."""
        stored = await self._executor.read(steps.get_latest_output, self._pk, StepKind.STATE)
        return None if stored is None else get_codec(type).decode(stored)

    async def await_(self, timeout: Duration | None = None) -> State:
        """Wait until the run finishes, pauses or needs a decision, or until `timeout`, and return its state."""
        result_row = await self._wait_for_state(STOPPED_STATES, timeout)
        return State(result_row.state) if result_row else await self.astate()

    def astream(self, *, after: int = 0, follow: bool = True) -> AsyncIterator[StreamEvent]:
        """Yield the events after the id `after` until the run finishes. `follow=False` stops at the latest event."""
        wait = partial(self._wait_until_finished, None) if follow else None
        return self._context.event_reader.stream_events(self._pk, after, wait)

    def stream(self, *, after: int = 0, follow: bool = True) -> Iterator[StreamEvent]:
        return iterate_sync(self.astream(after=after, follow=follow))

    async def awhiteboard(self) -> list[Note]:
        """Return the notes that the members of a team have exchanged, oldest first."""
        return [
            Note(**json.loads(note)) for note in await self._executor.read(steps.list_outputs, self._pk, StepKind.NOTE)
        ]

    async def aoutcome(self, timeout: Duration | None = None) -> Outcome[R]:
        """Wait for the run to finish, and return its success, partial result or error. Only a timeout raises."""
        result_row = await self._wait_until_finished(timeout)
        if result_row.state != State.DONE:
            error = json.loads(result_row.error or "{}") if result_row.state == State.FAILED else {}
            return Outcome("error", None, error.get("code", RunCancelled.code), error.get("message", result_row.reason))
        reports = [
            json.loads(entry) for entry in await self._executor.read(steps.list_outputs, self._pk, StepKind.OUTCOME)
        ]
        # If a workflow calls several agents, one partial answer makes the whole outcome partial.
        report = min(reversed(reports), key=lambda entry: entry["status"] != "partial", default={"status": "success"})
        return Outcome(output=self._context.decode_result(self.workflow, result_row.output), **report)

    async def aresult(self, timeout: Duration | None = None) -> R:
        """Wait for the workflow's return value. Raises `RunFailed`, `RunCancelled` or `TimeoutError`."""
        return await self._wait_for_result(timeout)

    async def asignal(
        self, name: str, value: Any = None, *, id: str | None = None, by: Principal | str | None = None
    ) -> None:
        """Send a value to `handrail.receive(name)`. A second signal with the same name and `id` is ignored."""
        check_name("A signal's name", name)
        sender_id = uuid.uuid4().hex if id is None else check_name("A signal's id", id)
        try:
            body = ANY_CODEC.encode(value)
        except InvalidInput as error:
            raise InvalidInput(f'The value of the signal "{name}" cannot be stored: {error}') from None
        actor = resolve_actor(by)
        await self._executor.execute(actor.id, control.send_signal, self._pk, actor, name, body, sender_id)

    async def apause(self, *, by: Principal | str | None = None) -> None:
        """Pause the run. Calls in flight finish and are recorded, and no write starts after this returns."""
        await self._executor.execute(resolve_actor(by).id, control.pause_run, self._pk, resolve_actor(by))

    async def aresume(self, *, by: Principal | str | None = None, repeat_writes: bool = False) -> None:
        """Continue a paused run. `repeat_writes` allows a write that may repeat one of `unmatched_writes()`."""
        await self._executor.execute(
            resolve_actor(by).id, control.resume_run, self._pk, resolve_actor(by), repeat_writes
        )

    async def acancel(self, *, by: Principal | str | None = None, undo: bool = True) -> Cancellation:
        """Cancel the run and its children. No write starts after this returns. The result lists those in flight.

        A run that is inside a saga first undoes the saga's writes, unless `undo` is false.
        """
        state, started = await self._executor.execute(
            resolve_actor(by).id, control.cancel_run, self._pk, resolve_actor(by), undo
        )
        return Cancellation(State(state), [Step.from_row(row) for row in started])

    async def aretry(self, *, by: Principal | str | None = None) -> None:
        """Retry a failed run from the step that failed."""
        await self._executor.execute(resolve_actor(by).id, retry_fork.retry_run, self._pk, resolve_actor(by))

    async def afork(
        self,
        step: int | None = None,
        *,
        repeat_writes: bool = False,
        id: str | None = None,
        by: Principal | str | None = None,
    ) -> Run[R]:
        """Start a new run that reuses this run's step outcomes before the step number `step`, and executes the rest.

        Args:
            repeat_writes: Allow the new run to execute writes that this run has already executed.
        """
        id, actor = uuid.uuid4().hex if id is None else check_name("A run's id", id), resolve_actor(by)
        uid = uuid.uuid4().hex
        pk = await self._executor.execute(actor.id, retry_fork.fork_run, self._pk, actor, step, repeat_writes, id, uid)
        return Run(self._context, pk, id, self.workflow, self.tenant or "")

    async def arate(self, verdict: str, *, comment: str | None = None, by: Principal | str | None = None) -> Feedback:
        """Rate the run as "right" or "wrong". This replaces an earlier rating by the same person."""
        return await self._executor.execute(
            resolve_actor(by).id, save_feedback, self._pk, resolve_actor(by), verdict, comment
        )

    async def afeedback(self) -> list[Feedback]:
        """Return the run's ratings, oldest first."""
        return await self._executor.read(list_feedback, self._pk)

    async def _describe_missing_worker(self) -> str | None:
        """Return a warning if the run is pending and no live worker can claim it."""
        row = await self._executor.read(runs.get_run, self._pk)
        return await diagnostics.describe_missing_worker(self._executor, row) if row.state == State.PENDING else None

    async def _wait_for_result(self, timeout: Duration | None, *, is_new: bool = False) -> R:
        result_row = await self._wait_until_finished(timeout, is_new)
        if result_row.state == State.CANCELLED:
            raise RunCancelled(f"Run {self.id} has no result. {result_row.reason}.")
        if result_row.state == State.FAILED:
            error = json.loads(result_row.error or "")
            failure = RunFailed(f"Run {self.id} failed: {error['message']}", error)
            if "traceback" in error:
                failure.add_note(error["traceback"])
            raise failure
        result: R = self._context.decode_result(self.workflow, result_row.output)
        return result

    async def _wait_until_finished(self, timeout: Duration | None, is_new: bool = False) -> RunResultRow:
        result_row = await self._wait_for_state(TERMINAL_STATES, timeout, is_new)
        if result_row is None:
            state, reason = await self.astate(), await self.areason()
            raise TimeoutError(f"Run {self.id} is still {state}" + (f": {reason}" if reason else "."))
        return result_row

    async def _wait_for_state(
        self, states: Sequence[str], timeout: Duration | None, is_new: bool = False
    ) -> RunResultRow | None:
        timeout_seconds = None if timeout is None else parse_duration(timeout, "timeout")

        def wait_for_state(is_local: bool, was_executing: bool) -> Awaitable[RunResultRow]:
            is_executing = is_new or (was_executing and self._pk == self._root_pk)
            return self._context.watcher.wait_for_state(self._pk, states, is_local, is_executing)

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                return await self._context.wait_and_execute(self.workflow, WaitTarget(self._root_pk), wait_for_state)
        # A run that is already in one of the states must be reported, however short the timeout.
        return next(iter(await self._executor.read(runs.get_run_results, [self._pk], states)), None)

    details = make_sync(adetails)
    steps = make_sync(asteps)
    events = make_sync(aevents)
    approvals = make_sync(aapprovals)
    wait = make_sync(await_)
    result = make_sync(aresult)
    outcome = make_sync(aoutcome)
    whiteboard = make_sync(awhiteboard)
    signal = make_sync(asignal)
    pause = make_sync(apause)
    unmatched_writes = make_sync(aunmatched_writes)
    resume = make_sync(aresume)
    cancel = make_sync(acancel)
    retry = make_sync(aretry)
    fork = make_sync(afork)
    children = make_sync(achildren)
    rate = make_sync(arate)
    feedback = make_sync(afeedback)

    @overload
    def get_state[T](self, type: type[T]) -> T | None: ...
    @overload
    def get_state(self) -> Any: ...
    def get_state(self, type: Any = Any) -> Any:
        return run_sync(self.aget_state(type))

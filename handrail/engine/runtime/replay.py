"""Runs workflow code against its journal. It stores nothing and executes no step."""

import asyncio
import dis
import sys
import zlib
from collections.abc import Coroutine, Iterator
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, Protocol

from handrail.core.durations import MAX_SECONDS
from handrail.core.error_codec import decode_failure, describe_error, encode_failure, get_failed_steps
from handrail.core.errors import InvalidInput, LimitExceeded, NotInRun, TimeoutAfterWrite
from handrail.core.text import to_single_line
from handrail.core.values.digest import compute_digest
from handrail.engine.runtime.event_loop import ReplayLoop, StepFuture
from handrail.engine.runtime.timeouts import ExpiredTimeouts
from handrail.engine.steps import CANCEL_REMARK, UNDO_SUFFIX, ActiveStep, Call, StepKind, has_taken_effect
from handrail.statemachine.states import StepStatus
from handrail.store.runs import RunSpec
from handrail.store.steps import StepRow

# A key is a call's name, the digest of its arguments, and the number of such calls that the code has made.
CallKey = tuple[str, str, int]
UNNUMBERED = 0
MAX_STEPS = 100_000
_POSITION_KEY = "_handrail_position"
_LIBRARY_PACKAGES = frozenset({"handrail", "asyncio", "contextlib"})


@dataclass(slots=True)
class WorkflowResult:
    output: str | None = None
    error: str | None = None
    reason: str | None = None

    @classmethod
    def from_error(cls, error: BaseException, timeout_step: int | None = None) -> WorkflowResult:
        is_timeout = isinstance(error, TimeoutError | TimeoutAfterWrite)
        failed_steps = get_failed_steps(error) or ([timeout_step] if timeout_step and is_timeout else [])
        positions = [vars(cause)[_POSITION_KEY] for cause in _iterate_causes(error) if _POSITION_KEY in vars(cause)]
        retry_point = {"steps": failed_steps, "position": min(positions)} if positions else {"steps": failed_steps}
        reason = to_single_line(describe_error(error, from_workflow=True))
        return cls(error=encode_failure(error, from_workflow=True, **retry_point), reason=reason)


def record_handler_position(error: BaseException, position: int) -> None:
    """Record that a handler of `error` made a call after the outcome at `position`.

    If `error` ends the run, a retry detaches the later outcomes, since they belong to its `except` or `finally` block.
    """
    vars(error).setdefault(_POSITION_KEY, position)


def _iterate_causes(error: BaseException) -> Iterator[BaseException]:
    causes, visited_ids = [error], {id(error)}
    for cause in causes:
        yield cause
        inner = cause.exceptions if isinstance(cause, BaseExceptionGroup) else [cause.__cause__ or cause.__context__]
        causes += [earlier for earlier in inner if earlier and id(earlier) not in visited_ids]
        visited_ids.update(map(id, inner))


class JournalMismatch(Exception):
    """The workflow code does not make the calls that its journal records."""


class WorkflowCode(Protocol):
    def run_workflow(self, input: str) -> Coroutine[Any, Any, str]: ...


class TimerCall(Call):
    kind, name = "timer", "handrail.sleep"
    is_passive = has_call_site = True

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class _RunLoop(ReplayLoop):
    replay: Replay

    def start_timer(self, seconds: float) -> asyncio.Future[Any]:
        return self.replay.start_timer(seconds)

    def fire_timer(self, timer: asyncio.Future[Any], handle: asyncio.TimerHandle) -> None:
        timeout = getattr(handle._callback, "__self__", None)  # type: ignore[attr-defined]
        # A timer row without a call site was stored in format 0001, and its run continued with a plain cancellation.
        has_call_site = isinstance(timer, StepFuture) and timer.step.row.get_metadata("site")
        if isinstance(timeout, asyncio.Timeout) and has_call_site:
            self.replay.timeouts.add_timeout(timeout, handle)
        else:
            handle._run()


class Replay:
    def __init__(self, run_pk: int, spec: RunSpec, journal: list[StepRow]) -> None:
        self.spec = spec
        self.loop = _RunLoop()  # type: ignore[abstract]
        self.loop.replay = self
        self.result: WorkflowResult | None = None
        self.is_closed = False
        # Execution empties these two lists whenever it reads them.
        self.requested: list[ActiveStep] = []
        self.abandoned: list[ActiveStep] = []
        self.size = 0  # This is the number of steps requested so far.
        self.succeeded: set[str] = set()
        self.patches: dict[str, asyncio.Future[Any] | None] = {}
        # This maps each open saga to its task. The run does not end until those tasks have left their sagas.
        self.sagas: dict[object, asyncio.Task[Any]] = {}
        self.timeout_step: int | None = None  # This is the latest timer that made the code abandon another step.
        self.delivering: StepRow | None = None
        self._main_result: WorkflowResult | None = None
        self._main: asyncio.Task[str] | None = None
        self._run_pk = run_pk
        self.timeouts = ExpiredTimeouts()
        self.unmatched: dict[CallKey, StepRow] = {}
        self.detached: list[StepRow] = []  # See detached_steps.py.
        self._detached_identities: set[tuple[str, str]] = set()
        self._reserved_keys: set[CallKey] = set()  # These belong to rows that answer a different call.
        self._undelivered: dict[int, ActiveStep] = {}
        self._occurrences: dict[tuple[str, str], int] = {}
        self._index_journal(journal)

    def _index_journal(self, journal: list[StepRow]) -> None:
        for row in journal:
            key = row.name, row.digest, row.occurrence
            if row.position is None and row.status in StepStatus.FINISHED:
                self.detached.append(row)
                self._detached_identities.add((row.name, row.digest))
                self._reserved_keys.add(key)
                continue
            if row.metadata is not None and (ordinal := row.get_metadata("ordinal")):
                self._reserved_keys.add(key)
                key = row.name, row.digest, ordinal
            # A detached row can take over the call of a withdrawn one.
            if key not in self.unmatched or row.position or row.status != StepStatus.WITHDRAWN:
                self.unmatched[key] = row

    def request_step(self, call: Call, arguments_digest: str) -> asyncio.Future[Any]:
        if self.is_closed:
            return self.loop.create_future()  # It is never resolved, and unwinding cancels the task that awaits it.
        self.size += 1
        if self.size > MAX_STEPS and not call.name.endswith(UNDO_SUFFIX):
            raise LimitExceeded(f"A run has at most {MAX_STEPS:,} steps. Split the work into child runs or a batch.")
        identity = call.name, arguments_digest
        ordinal = self._occurrences[identity] = self._occurrences.get(identity, 0) + 1
        row = self.unmatched.pop((*identity, ordinal), None) if self.unmatched else None
        step = ActiveStep(call, row or self._create_row(call, arguments_digest, ordinal))
        step.future = StepFuture(self.loop, step, self._record_abandoned)
        if (error := sys.exception()) is not None:
            record_handler_position(error, (self.delivering and self.delivering.position) or 0)
        if step.writes:
            self.timeouts.has_new_write = True
        if step.row.position is None:
            step.cause, step.context = self.delivering, copy_context()
            if call.has_call_site:
                step.row.update_metadata(site=_get_call_site() or 1)
            step.task_path, step.is_task_new = self.loop.describe_current_task()
            if step.task_path and (ordinal > 1 or call.has_call_site):
                step.row.update_metadata(task=step.task_path)
            call.prepare(self.succeeded)
            self.requested.append(step)
        else:
            self._undelivered[step.row.number] = step
        return step.future

    def has_unmatched(self, name: str, arguments_digest: str) -> bool:
        """Return whether the journal has a row that can answer the next such call."""
        identity = name, arguments_digest
        next_key = *identity, self._occurrences.get(identity, 0) + 1
        return next_key in self.unmatched or identity in self._detached_identities

    def _create_row(self, call: Call, arguments_digest: str, ordinal: int) -> StepRow:
        row = StepRow(self._run_pk, UNNUMBERED, call.kind, call.name, arguments_digest, ordinal)
        # Idempotency keys derive from the occurrence, so no two rows may share one.
        while self._reserved_keys and (row.name, row.digest, row.occurrence) in self._reserved_keys:
            row.occurrence += MAX_STEPS
            row.update_metadata(ordinal=ordinal)
        return row

    def _record_abandoned(self, future: StepFuture) -> None:
        step, cause = future.step, self.delivering
        self.abandoned.append(step)
        if cause and cause.kind == TimerCall.kind and cause is not step.row:
            self.timeout_step = cause.number
        if step.writes:
            self.timeouts.record_cancelled_write(future)

    def start_timer(self, seconds: float) -> asyncio.Future[Any]:
        seconds = round(min(max(seconds, 0.0), MAX_SECONDS), 4)
        return self.request_step(TimerCall(seconds), compute_digest(seconds))

    def predates_step(self, name: str, arguments_digest: str) -> bool:
        """Return whether the journal continues past this point without having that step."""
        has_later_steps = any(row.position or row.status in StepStatus.OPEN for row in self.unmatched.values())
        return has_later_steps and (name, arguments_digest, 1) not in self.unmatched

    def leave_saga(self, saga: object) -> None:
        del self.sagas[saga]
        if not (self.sagas or self.is_closed):
            self.result = self._main_result

    def catch_up(self, main: Coroutine[Any, Any, str], context: Context | None = None) -> None:
        """Start the workflow code, and deliver every journaled outcome to it in the stored order."""
        outcomes = sorted((row.position, row.number, row) for row in self.unmatched.values() if row.position)
        last_number = max((row.number for row in self.unmatched.values()), default=0)
        self._main = self.loop.create_task(main, context=context or Context())
        self._main.add_done_callback(self._on_main_done)
        self.loop.run_until_idle()
        for _, number, row in outcomes:
            if step := self._undelivered.pop(number, None):
                self.deliver_outcome(step)
            elif row.kind == StepKind.PATCH and number < last_number:
                # The code has dropped the patched(). The later steps show whether it kept the right branch.
                del self.unmatched[row.name, row.digest, row.occurrence]
            else:
                raise self._build_mismatch(row)
        for row in self.unmatched.values():
            if row.status in StepStatus.OPEN or row.in_doubt:
                raise self._build_mismatch(row)

    def deliver_outcome(self, step: ActiveStep) -> None:
        row, future = step.row, step.future
        assert isinstance(future, StepFuture) and row.finished_at is not None
        del step.future  # This breaks a reference cycle, which would leave both to the garbage collector.
        if self.result or self.is_closed or future.done():
            return
        self.delivering = row
        self.loop.delivery_count += 1
        # The value is rounded, because the last bit of a float may not survive storage.
        self.loop.elapsed = max(self.loop.elapsed, round(row.finished_at - self.spec.created_at, 3))
        if row.status == StepStatus.WITHDRAWN:
            is_run_cancelled = row.remark == CANCEL_REMARK
            if is_run_cancelled and self._main:
                self.loop.call_soon(self._main.cancel)
                self._main = None
            elif not (is_run_cancelled or step.abandoned):
                raise JournalMismatch(f'Step {row.number}, "{row.name}", was withdrawn, but the code now waits for it.')
            future.set_withdrawn(is_run_cancelled=is_run_cancelled)
        else:
            self._resolve_future(step, future)
            if step.writes and has_taken_effect(row):
                self.loop.delivered_write = row
            if step.abandoned and future.waiter:
                self.loop.call_soon(_redeliver_cancellation, future.waiter)
        self.loop.run_until_idle()
        self.loop.delivered_write = None
        if self.timeouts:
            self.timeouts.cancel_settled_blocks(self.loop.run_until_idle)

    def close(self) -> None:
        """Unwind the workflow code. From now on it starts and records no step, even in its `finally` blocks."""
        self.is_closed = True
        self.loop.unwind_tasks()
        del self.loop.replay  # This and the next line break reference cycles.
        self.abandoned.clear()
        self.timeouts = ExpiredTimeouts()

    def _resolve_future(self, step: ActiveStep, future: asyncio.Future[Any]) -> None:
        row = step.row
        if row.status != StepStatus.DONE:
            assert row.error is not None
            future.set_exception(decode_failure(row.error, row.number))
            return
        if row.metadata is None or not row.get_metadata("fallback"):
            self.succeeded.add(row.name)
        try:
            future.set_result(step.call.decode_result(row))
        except InvalidInput as error:
            message = f'The result of step {row.number}, "{row.name}", no longer fits its type: {error}.'
            raise JournalMismatch(message) from None

    def _on_main_done(self, main: asyncio.Task[str]) -> None:
        try:
            result = WorkflowResult(output=main.result())
        except BaseException as error:
            result = WorkflowResult.from_error(error, self.timeout_step)
        self._main_result, self._main = result, None
        if not (self.sagas or self.is_closed):
            self.result = result
        for task in set(self.sagas.values()):
            task.cancel()

    def _build_mismatch(self, row: StepRow) -> JournalMismatch:
        new_names = [step.row.name for step in self.requested if step.row.number == UNNUMBERED and not step.abandoned]
        if row.name in new_names:
            difference = "calls it with other arguments"
        elif new_names:
            difference = f'calls "{new_names[0]}" there'
        elif self.result and self.result.reason:
            difference = f"fails before it ({to_single_line(self.result.reason, 150)})"
        else:
            difference = "ends before it" if self.result else "does not reach it"
        return JournalMismatch(f'The journal has "{row.name}" as step {row.number}, but the code now {difference}.')


def _redeliver_cancellation(task: asyncio.Task[Any]) -> None:
    """Cancel `task` again after its write finished, unless a timeout has revoked the cancellation."""
    if task.cancelling() and task.cancel():
        task.uncancel()


def get_current_replay(caller_name: str) -> Replay:
    loop = asyncio._get_running_loop()
    if not isinstance(loop, _RunLoop):
        raise NotInRun(
            f"{caller_name} was awaited outside a run. Await it in an @app.workflow. From outside, "
            "start a workflow or agent with .start(), or call a tool's plain function with .fn()."
        )
    return loop.replay


def _get_call_site() -> int:
    """Return a checksum of the user's frames in the current task's stack, to distinguish calls without arguments.

    It uses no line numbers or paths, so it survives a deploy that edits other statements.
    """
    checksum, callee_name, is_user_frame = 0, "", False
    frame: FrameType | None = sys._getframe(1)
    while frame and (module_name := frame.f_globals.get("__name__", "")) != "asyncio.events":
        if is_user_frame := module_name.partition(".")[0] not in _LIBRARY_PACKAGES:
            checksum = zlib.crc32(_describe_call(frame.f_code, frame.f_lasti, callee_name), checksum)
        callee_name, frame = frame.f_code.co_name, frame.f_back
    # The outermost frame of a task that workflow code created has no caller to name it.
    return zlib.crc32(callee_name.encode(), checksum) if is_user_frame else checksum


@lru_cache(maxsize=4096)
def _describe_call(code: CodeType, offset: int, callee_name: str) -> bytes:
    """Return `callee_name` and the number of references to it in `code`, up to the instruction at `offset`."""
    # Source positions are counted, because the compiler emits the instructions of a `finally` block twice.
    references, call_end = set(), (0, 0)
    for instruction in dis.get_instructions(code):
        position = instruction.positions or dis.Positions()
        end = position.end_lineno or 0, position.end_col_offset or 0
        if instruction.offset <= offset:
            call_end = end
        if instruction.argval == callee_name and instruction.opname.startswith("LOAD_"):
            references.add(end)
    return f"{callee_name}#{sum(end <= call_end for end in references)};".encode()

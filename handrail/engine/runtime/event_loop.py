"""A run's private event loop, with its futures and tasks. It has no I/O and no wall clock, so it is deterministic."""

import asyncio
import contextlib
import itertools
import logging
import zlib
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any, NoReturn, cast

from handrail.core.errors import WorkflowError
from handrail.core.event_loop import IO_IN_WORKFLOW
from handrail.engine.steps import ActiveStep
from handrail.store.steps import StepRow

log = logging.getLogger("handrail")

MAX_UNWIND_ROUNDS = 100
# These tasks suppressed every cancellation. Collecting one would run its `finally` blocks inside another run.
_uncancellable_tasks: list[asyncio.Task[Any]] = []


class OrderedFuture(asyncio.Future[Any]):
    """Hashes by creation number, so that the sets that asyncio.wait() returns have the same order on replay."""

    def __init__(self, loop: ReplayLoop) -> None:
        self._number = next(loop.creation_numbers)
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._number


class OrderedTask(asyncio.Task[Any]):
    _fut_waiter: asyncio.Future[Any] | None
    _child_count: int
    path: int  # This is a checksum of the creation indexes of the task and its ancestors among their siblings.
    final_write: StepRow | None = None  # The outcome of this write ended the task.
    task_group: Any = None
    # For each open TaskGroup of this task, the writes that ended its children.
    writes_by_group: dict[Any, list[StepRow]] | None = None

    def __init__(self, coroutine: Any, loop: ReplayLoop, **options: Any) -> None:
        self._number, self._child_count, self.path = next(loop.creation_numbers), 0, 0
        self.created_at_delivery = loop.delivery_count
        if asyncio._get_running_loop() is loop and isinstance(parent := asyncio.current_task(loop), OrderedTask):
            parent._child_count += 1
            self.path = zlib.crc32(parent._child_count.to_bytes(4), parent.path)
        super().__init__(coroutine, loop=loop, **options)
        # Every run's tasks have the same few hashes, which would make asyncio's global set quadratic.
        asyncio._unregister_task(self)

    def __hash__(self) -> int:
        return self._number

    def add_done_callback(self, callback: Any, /, *, context: Context | None = None) -> None:
        if isinstance(group := getattr(callback, "__self__", None), asyncio.TaskGroup):
            self.task_group = group
            self.task_group._parent_task.register_group(group)
        super().add_done_callback(callback, context=context or copy_context())

    def register_group(self, group: Any) -> None:
        known = self.writes_by_group or {}
        if group not in known:
            self.writes_by_group = {key: rows for key, rows in known.items() if key._tasks or not key._exiting}
            self.writes_by_group[group] = []

    def list_awaited_futures(self) -> list[asyncio.Future[Any]]:
        """Return the futures that cancelling this task cancels. Their order is the same on every replay."""
        if group := self._get_exiting_group():
            return sorted(group._tasks, key=hash)
        return [self._fut_waiter] if self._fut_waiter else []

    def list_discarded_writes(self) -> list[StepRow]:
        """Return the writes whose outcomes are lost if the code that awaits this task is cancelled."""
        if self.writes_by_group and (group := self._get_exiting_group()):
            return self.writes_by_group[group]
        return [self.final_write] if self.final_write else []

    def _get_exiting_group(self) -> Any:
        groups = (self.writes_by_group or ()) if self._fut_waiter else ()
        return next((group for group in groups if group._on_completed_fut is self._fut_waiter), None)


def _hash_gathering_future(future: Any) -> int:
    return hash(future._children[0]) if isinstance(future.get_loop(), ReplayLoop) else object.__hash__(future)


# gather() creates its future without the loop's help. With the default hash, which is its address, the sets that
# asyncio.wait() returns would iterate differently on replay. Futures of other loops keep the default.
GatheringFuture: Any = asyncio.tasks._GatheringFuture  # type: ignore[attr-defined]
GatheringFuture.__hash__ = _hash_gathering_future


class ReplayLoop(asyncio.AbstractEventLoop):
    def __init__(self) -> None:
        self.elapsed = 0.0  # This counts the seconds from the run's start to the latest delivered outcome.
        self.is_unwinding, self.delivery_count = False, 0
        self.delivered_write: StepRow | None = None  # This is set while code handles a write that took effect.
        self._ready: deque[asyncio.Handle] = deque()
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._timers: dict[int, asyncio.Future[Any]] = {}
        self.creation_numbers = itertools.count(1)

    @abstractmethod
    def start_timer(self, seconds: float) -> asyncio.Future[Any]: ...

    @abstractmethod
    def fire_timer(self, timer: asyncio.Future[Any], handle: asyncio.TimerHandle) -> None: ...

    def describe_current_task(self) -> tuple[int, bool]:
        """Return the running task's `path`, which is 0 for the main task, and whether the latest outcome created it."""
        task = asyncio.current_task(self)
        return (
            (task.path, task.created_at_delivery == self.delivery_count)
            if isinstance(task, OrderedTask)
            else (0, False)
        )

    def run_until_idle(self) -> None:
        """Run the workflow's code until all of its tasks are waiting."""
        ready = self._ready
        if not ready:
            return
        outer_loop = asyncio.get_running_loop()
        caller = asyncio.current_task(outer_loop)
        if caller:
            asyncio._leave_task(outer_loop, caller)
        asyncio._set_running_loop(self)
        try:
            while ready:
                handle = ready.popleft()
                if not handle.cancelled():
                    try:  # noqa: SIM105 (suppress() costs a tenth of a step)
                        handle._run()
                    except SystemExit, KeyboardInterrupt:
                        pass  # The task has recorded the exception, which must not end the worker.
        finally:
            asyncio._set_running_loop(outer_loop)
            if caller:
                asyncio._enter_task(outer_loop, caller)

    def unwind_tasks(self) -> None:
        """Cancel every task immediately, in its own context."""
        self.is_unwinding = True
        for _ in range(MAX_UNWIND_ROUNDS):
            if not self._tasks:
                return
            for task in (tasks := list(self._tasks)):
                self.call_soon(task.cancel)
            self.run_until_idle()
            for task in (task for task in tasks if task.cancelled()):
                # Until result() is called, a task keeps its CancelledError, whose frames form a cycle with it.
                with contextlib.suppress(asyncio.CancelledError):
                    task.result()
        _uncancellable_tasks.extend(self._tasks)

    def time(self) -> float:
        return self.elapsed

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> asyncio.TimerHandle:  # type: ignore[override]
        handle = asyncio.TimerHandle(when, callback, args, self, context)

        def on_timer_done(_: object) -> None:
            del self._timers[id(handle)]
            if not (handle.cancelled() or timer.cancelled()):
                self.fire_timer(timer, handle)

        timer = self._timers[id(handle)] = self.start_timer(when - self.elapsed)
        timer.add_done_callback(on_timer_done)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        return self.call_at(self.elapsed + delay, callback, *args, context=context)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.get(id(handle)):
            timer.cancel()

    def create_future(self) -> asyncio.Future[Any]:
        return OrderedFuture(self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = OrderedTask(coro, self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._forget_task)
        return task

    def _forget_task(self, task: OrderedTask) -> None:
        del self._tasks[task]
        group, task.task_group, task.writes_by_group = task.task_group, None, None
        if self.delivered_write and not task.cancelled():
            task.final_write = self.delivered_write
            if group and group._parent_task and group._parent_task.writes_by_group:
                group._parent_task.writes_by_group[group].append(self.delivered_write)

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # Only the type is logged, because messages may quote payloads.
        log.debug("A workflow left a %s unobserved.", type(context.get("exception")).__name__)


def _refuse_io(*_: object, **__: object) -> NoReturn:
    raise WorkflowError(IO_IN_WORKFLOW)


for _name in vars(asyncio.AbstractEventLoop).keys() - vars(ReplayLoop).keys():
    if not _name.startswith("_"):
        setattr(ReplayLoop, _name, _refuse_io)


class StepFuture(OrderedFuture):
    """A step's future. Cancelling a write has no effect until the journal shows whether the write had started."""

    _is_deferred = _is_withdrawn = False

    def __init__(self, loop: ReplayLoop, step: ActiveStep, on_abandoned: Callable[[StepFuture], None]) -> None:
        super().__init__(loop)
        self.step, self._on_abandoned = step, on_abandoned
        self.waiter = cast("OrderedTask | None", asyncio.current_task(loop)) if step.writes else None

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        self._abandon_step()
        if self.step.writes and not (self._is_withdrawn or cast("ReplayLoop", self.get_loop()).is_unwinding):
            return True
        return super().cancel(msg)

    def is_settled(self) -> bool:
        return self._is_withdrawn or self.done()

    def defer_cancellation(self) -> bool:
        """Ask for the write to be withdrawn, without cancelling its waiter. Return False if that was already done."""
        self._abandon_step()
        was_deferred, self._is_deferred = self._is_deferred, True
        return not was_deferred

    def resume_cancellation(self) -> None:
        self._is_deferred = False
        if self._is_withdrawn:
            self.cancel()

    def set_withdrawn(self, *, is_run_cancelled: bool) -> None:
        self._is_withdrawn = True
        if is_run_cancelled or not self._is_deferred:
            super().cancel()

    def _abandon_step(self) -> None:
        if not self.step.abandoned:
            self.step.abandoned = True
            self._on_abandoned(self)

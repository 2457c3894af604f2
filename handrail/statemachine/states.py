"""The states of a run, the statuses of a step, and how the former derive from the latter."""

from collections.abc import Iterable
from enum import StrEnum


class State(StrEnum):
    """The state of a run. Each member is a string, so `run.state == "done"` works."""

    PENDING = "pending"
    RUNNING = "running"
    AWAITING_TOOL = "awaiting_tool"
    WAITING_FOR_APPROVAL = "waiting_for_approval"
    WAITING = "waiting"
    PAUSED = "paused"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    def __repr__(self) -> str:
        return repr(self.value)


WAITING_STATES = (State.AWAITING_TOOL, State.WAITING_FOR_APPROVAL, State.WAITING)
TERMINAL_STATES = (State.DONE, State.FAILED, State.CANCELLED)
HALTED_STATES = (State.PAUSED, State.CANCELLED)


class StepStatus:
    """The statuses of a step. They are plain strings, because every step compares them on the hot path."""

    NEW = "new"
    STARTED = "started"
    DELAYED = "delayed"  # The call waits for its next attempt.
    THROTTLED = "throttled"  # The call is in the wait queue of a rate limiter or circuit breaker.
    QUEUED = "queued"  # A child run executes the call on the tool's own queue.
    DEFERRED = "deferred"  # A callback will supply the result.
    WAITING = "waiting"  # The step is a timer, a receive() or a child run.
    AWAITING_APPROVAL = "awaiting_approval"
    IN_DOUBT = "in_doubt"
    DONE = "done"
    FAILED = "failed"
    REJECTED = "rejected"
    WITHDRAWN = "withdrawn"

    NEEDS_PERSON = frozenset({AWAITING_APPROVAL, IN_DOUBT})
    FINISHED = frozenset({DONE, FAILED, REJECTED})
    AWAITS_MESSAGE = frozenset({THROTTLED, QUEUED, DEFERRED, WAITING}) | NEEDS_PERSON
    OPEN = frozenset({STARTED, DELAYED}) | AWAITS_MESSAGE


# The earliest entry that matches an unfinished step determines the run's state.
_RUN_STATE_BY_STATUS = {
    StepStatus.IN_DOUBT: State.WAITING_FOR_APPROVAL,
    StepStatus.AWAITING_APPROVAL: State.WAITING_FOR_APPROVAL,
    StepStatus.STARTED: State.AWAITING_TOOL,
    StepStatus.QUEUED: State.AWAITING_TOOL,
    StepStatus.THROTTLED: State.AWAITING_TOOL,
    StepStatus.DELAYED: State.AWAITING_TOOL,
    StepStatus.DEFERRED: State.AWAITING_TOOL,
    StepStatus.WAITING: State.WAITING,
}
_RANK = {status: rank for rank, status in enumerate(_RUN_STATE_BY_STATUS)}


def derive_run_state(steps: Iterable[tuple[str, str | None]]) -> tuple[State, str | None]:
    """Return a run's state and reason, given the status and note of each unfinished step."""
    waits = [step for step in steps if step[0] in _RANK]
    if not waits:
        return State.RUNNING, None
    status, note = min(waits, key=lambda wait: _RANK[wait[0]])
    return _RUN_STATE_BY_STATUS[status], f"{note} (and {len(waits) - 1} more)" if len(waits) > 1 else note

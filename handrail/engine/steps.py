"""The contract between the engine and each kind of step.

A call is a small state machine over its stored row. `perform` advances it as far as possible and returns an outcome.
If the outcome is a wait, nothing is kept in memory, and `perform` is called again, possibly on another worker.
"""

import asyncio
import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Container
from contextvars import Context
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Protocol

from handrail.core.clock import Clock
from handrail.core.error_codec import encode_failure
from handrail.core.errors import InvalidResult, Rejected, ToolError
from handrail.statemachine.states import StepStatus
from handrail.store.messages import MessageRow
from handrail.store.runs import RunSpec
from handrail.store.steps import StepRow

WRITE_KINDS = frozenset({"write", "admin"})
# No user-defined name can begin or end with these.
QUEUED_TOOL_PREFIX, UNDO_SUFFIX = "tool:", ".undo"
CANCEL_REMARK = "The run was cancelled."  # Replay compares stored remarks with this text.

# These are the kinds of inbox message. A result or failure comes from a child run, a callback, or a write that outlived
# its claim. The last kind tells a throttled step that its limit may have capacity now.
SIGNAL_MESSAGE, DECISION_MESSAGE, RESULT, FAILURE, CAPACITY_MESSAGE = (
    "signal",
    "ruling",
    "result",
    "failure",
    "invitation",
)


class StepKind(StrEnum):
    """The kinds of step that the engine and the client treat specially. Tools and agents define further kinds."""

    CHILD = "child"
    SAGA = "saga"
    PATCH = "patch"
    STATE = "state"
    OUTCOME = "outcome"
    NOTE = "note"


class RequestKind(StrEnum):
    TOOL = "tool"
    QUESTION = "question"
    IN_DOUBT = "in_doubt"
    LIMIT = "limit"


class DecisionKind(StrEnum):
    APPROVE = "approve"
    REJECT = "reject"
    ANSWER = "answer"
    EXPIRE = "expire"
    HAPPENED = "happened"  # This kind and the next two resolve an in-doubt write.
    RETRY = "retry"
    FAILED = "failed"


def has_invalid_result(row: StepRow) -> bool:
    """Return whether `row` is a write that executed and returned a value that could not be stored."""
    return row.kind in WRITE_KINDS and json.loads(row.error or "{}").get("code") == InvalidResult.code


def has_taken_effect(write: StepRow) -> bool:
    return write.status == StepStatus.DONE or has_invalid_result(write)


@dataclass(slots=True)
class Done:
    output: str


@dataclass(slots=True)
class Failed:
    error: str
    status: str = StepStatus.FAILED

    @classmethod
    def from_error(cls, error: BaseException, status: str = StepStatus.FAILED) -> Failed:
        return cls(encode_failure(error), status)


@dataclass(slots=True)
class Wait:
    """Perform the call again at `until`, or sooner if a message arrives for its step."""

    until: float | None
    note: str
    status: str = StepStatus.DELAYED


@dataclass(slots=True)
class DecisionRequired:
    """Open an approval request. The decision arrives as an inbox message."""

    kind: str
    note: str
    schema: str = "{}"
    policy: str = "{}"
    expires_in: float | None = None


# None means that the step's wait is unchanged.
StepOutcome = Done | Failed | Wait | DecisionRequired | None


class Call:
    kind: str
    name: str
    is_passive = False  # A passive call is never performed. Only the TimerQueue can give it an outcome.
    has_call_site = False  # If true, no arguments distinguish its callers, so its row records the call site.

    def prepare(self, succeeded: Container[str]) -> None:
        """Copy any mutable input. This runs when workflow code makes the call, unless the journal has its outcome.

        `succeeded` contains the names of the steps that the workflow code has seen succeed so far.
        """

    def get_input(self) -> str | None:
        """Return the arguments of a write or child run as JSON, to show before it starts."""
        return None

    async def perform(self, step: ActiveStep) -> StepOutcome:
        return None

    def decode_result(self, row: StepRow) -> Any:
        """Return the value that workflow code receives. Raise InvalidInput if the stored output no longer validates."""
        return None


class StepInterceptor(ABC):
    """A worker that has an interceptor passes every step to it, instead of performing the step's call."""

    @abstractmethod
    async def perform(self, step: ActiveStep) -> StepOutcome: ...


class StepHost(Protocol):
    """The part of Execution that a call may use."""

    spec: RunSpec
    clock: Clock
    cancelling: bool

    def get_service[T](self, kind: type[T]) -> T: ...

    def commit_intent(
        self, step: ActiveStep, started: StepRow, child: RunSpec | None = None
    ) -> asyncio.Future[bool]: ...

    def track_timed_out_attempt(self, step: ActiveStep, attempt: asyncio.Future[Any]) -> None: ...

    def emit_event(self, step: ActiveStep, kind: str, detail: dict[str, object], *, at_once: bool = False) -> None: ...


@dataclass(slots=True, init=False, repr=False, eq=False)
class ActiveStep:
    call: Call
    row: StepRow
    host: StepHost
    future: asyncio.Future[Any]
    cause: StepRow | None  # This outcome led workflow code to make the call.
    task_path: int  # This identifies the asyncio task that made the call.
    is_task_new: bool  # The outcome in `cause` led to the creation of that task.
    context: Context  # These are the caller's context variables.
    writes: bool
    may_have_request: bool
    delegated: bool
    abandoned: bool  # Workflow code no longer awaits the step.
    messages: list[MessageRow]
    consumed: list[int]
    timed_out_attempt: asyncio.Future[Any] | None  # This attempt is still executing after its timeout.
    _key: str | None

    def __init__(self, call: Call, row: StepRow) -> None:
        self.call, self.abandoned, self.timed_out_attempt = call, False, None
        self.messages, self.consumed, self._key = [], [], None
        self.set_row(row)

    def set_row(self, row: StepRow) -> None:
        self.row, self.writes = row, row.kind in WRITE_KINDS
        self.may_have_request = row.status in StepStatus.NEEDS_PERSON
        self.delegated = row.metadata is not None and row.get_metadata("child") is not None

    @property
    def undoes(self) -> bool:
        return self.row.name.endswith(UNDO_SUFFIX)

    @property
    def key(self) -> str:
        """The idempotency key, which is the same for every attempt of this step and differs from all other steps'."""
        if self._key is None:
            row = self.row
            self._key = str(uuid.uuid5(uuid.UUID(self.host.spec.uid), f"{row.name}:{row.digest}:{row.occurrence}"))
        return self._key

    def now(self) -> float:
        return self.host.clock.now()

    def consume_message(self, message: MessageRow) -> None:
        """Mark `message` as read. This is stored with the row's next change, so make that change before awaiting."""
        self.messages.remove(message)
        self.consumed.append(message.number)


@dataclass
class DecisionMessage:
    """The body of the inbox message that closes a request. Its field names are stored as JSON."""

    verdict: str  # This is a DecisionKind.
    by: str
    comment: str | None = None
    value: str | None = None  # This is the approved arguments, the answer, or the result of a write that happened.
    edited: bool = False

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def decode(cls, message: MessageRow) -> DecisionMessage:
        return cls(**json.loads(message.body))

    def to_failure(self, name: str) -> Failed:
        comment = f": {self.comment}" if self.comment else "."
        if self.verdict == DecisionKind.FAILED:
            return Failed.from_error(ToolError(f"{name} did not happen, as {self.by} confirmed{comment}"))
        is_expired = self.verdict == DecisionKind.EXPIRE
        explanation = "Nobody approved it in time." if is_expired else f"{self.by} rejected it{comment}"
        return Failed.from_error(Rejected(f"{name} did not run. {explanation}"), StepStatus.REJECTED)


def consume_decision(step: ActiveStep) -> DecisionMessage | None:
    """Consume and return the decision on the request that `step` opened, or return None if there is none yet."""
    if not step.messages:
        return None
    step.consume_message(message := step.messages[0])
    return DecisionMessage.decode(message)


def find_reported_result(messages: list[MessageRow]) -> Done | Failed | None:
    for message in messages:
        if message.kind in (RESULT, FAILURE):
            return Done(message.body) if message.kind == RESULT else Failed(message.body)
    return None


def filter_decisions(messages: list[MessageRow]) -> list[MessageRow]:
    return [message for message in messages if message.kind == DECISION_MESSAGE]


def resolve_in_doubt(name: str, messages: list[MessageRow]) -> Done | Failed | None:
    """Return the outcome that `messages` give an in-doubt write. Its own result overrides a person's decision."""
    if result := find_reported_result(messages):
        return result
    for decision in map(DecisionMessage.decode, filter_decisions(messages)):
        if decision.verdict == DecisionKind.HAPPENED:
            return Done(decision.value or "null")
        if decision.verdict == DecisionKind.FAILED:
            return decision.to_failure(name)
    return None

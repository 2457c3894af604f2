"""The immutable records that the public API returns for runs, steps, events, outcomes and memory entries."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from handrail.engine.steps import WRITE_KINDS, StepKind
from handrail.statemachine.states import State, StepStatus
from handrail.store.events import EventRow
from handrail.store.memories import ANONYMOUS_OWNER, SESSION_OWNER_PREFIX, EntryRow
from handrail.store.runs import RunRow
from handrail.store.steps import StepRow

_STEP_METADATA_FIELDS = ("fallback", "cached", "throttled", "child", "model", "stop_reason")


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def parse_optional_json(text: str | None) -> Any:
    return None if text is None else json.loads(text)


@dataclass(frozen=True)
class Usage:
    """Model usage. `cost` is in US dollars, and is None if the price of a model is unknown."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0

    @property
    def tokens(self) -> int:
        """The sum of input and output tokens."""
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True)
class Step:
    """One entry of a run's journal."""

    number: int
    position: int | None  # The rank among the run's finished steps. None while the step is open.
    name: str
    kind: str
    status: str
    note: str | None
    attempts: int
    input: Any
    output: Any
    error: dict[str, Any] | None
    started_at: datetime
    finished_at: datetime | None
    usage: Usage | None
    fallback: str | None = None  # The fallback tool or model that produced the result.
    cached: bool = False
    throttled: float = 0.0  # Seconds spent waiting for rate limits and circuit breakers.
    child: str | None = None  # The id of the child run that executes the step.
    model: str | None = None  # The model's name as its provider reports it.
    stop_reason: str | None = None
    latency: float | None = None  # The total duration of a model call's attempts, in seconds.
    input_hash: str | None = None  # The digest of a tool's arguments as they were passed.

    @property
    def error_code(self) -> str | None:
        """The code of the step's error, or None if it succeeded or has no error."""
        return self.error["code"] if self.error and self.status != StepStatus.DONE else None

    @property
    def logprobs(self) -> Any:
        """The log probabilities in the provider's format, if they were requested from the model."""
        message = self.output["message"] if self.kind == "model" and self.output else {}
        return message.get("provider_details", {}).get("logprobs")

    @property
    def degraded(self) -> bool:
        """Whether a fallback produced the result."""
        return self.fallback is not None

    @classmethod
    def from_row(cls, row: StepRow) -> Step:
        metadata = parse_optional_json(row.metadata) or {}
        return cls(
            number=row.number,
            position=row.position,
            name=row.name,
            kind=row.kind,
            status=StepStatus.DONE if row.kind == StepKind.SAGA and row.status == StepStatus.WITHDRAWN else row.status,
            note=row.note or row.remark,
            attempts=row.attempts,
            input=parse_optional_json(row.input),
            output=parse_optional_json(row.output),
            error=parse_optional_json(row.error),
            started_at=to_datetime(row.started_at),
            finished_at=to_datetime(row.finished_at) if row.finished_at else None,
            usage=None if row.input_tokens is None else Usage(1, row.input_tokens, row.output_tokens or 0, row.cost),
            latency=metadata.get("worked") if row.kind == "model" else None,
            input_hash=row.digest if row.kind == "read" or row.kind in WRITE_KINDS else None,
            **{name: metadata[name] for name in _STEP_METADATA_FIELDS if name in metadata},
        )


@dataclass(frozen=True)
class Event:
    """An entry of the audit trail. For a state transition, `kind` is its cause and `state` is the new state."""

    id: int
    at: datetime
    kind: str
    state: State | None
    actor: str
    detail: dict[str, Any]

    @classmethod
    def from_row(cls, id: int, row: EventRow) -> Event:
        return cls(
            id,
            to_datetime(row.at),
            row.kind,
            State(row.state) if row.state else None,
            row.actor,
            parse_optional_json(row.detail) or {},
        )


@dataclass(frozen=True)
class Cancellation:
    """The result of `run.cancel()`. `started` lists the writes that may still take effect.

    `state` is "cancelled", unless the run had already finished or must first undo a saga.
    """

    state: State
    started: list[Step]


@dataclass(frozen=True)
class RunSummary:
    """A run as it appears in a listing. `reason` explains why it makes no progress."""

    id: str
    workflow: str
    state: State
    reason: str | None
    tenant: str | None
    queue: str
    priority: int
    created_at: datetime
    updated_at: datetime

    @classmethod
    def from_row(cls, row: RunRow) -> RunSummary:
        return cls(
            id=row.id,
            workflow=row.workflow,
            state=State(row.state),
            reason=row.reason,
            tenant=row.tenant or None,
            queue=row.queue,
            priority=row.priority,
            created_at=to_datetime(row.created_at),
            updated_at=to_datetime(row.updated_at),
        )


@dataclass(frozen=True)
class RunDetails(RunSummary):
    """A run with its input and result. `business_state` is the last value passed to `handrail.set_state()`."""

    principal: str | None
    tags: Any
    parent: str | None
    deadline: datetime | None
    business_state: Any
    input: dict[str, Any]
    output: Any
    error: dict[str, Any] | None


@dataclass(frozen=True)
class Pruned:
    """The numbers of runs and batches that `prune()` deleted."""

    runs: int  # Top-level runs only. Their children are deleted with them.
    batches: int


_ACTIONS = {
    "limit_exceeded": "Narrow the task or raise the agent's Limits, then start it again.",
    "tool_unavailable": "Check the tools that failed, then ask again for what is missing.",
    "invalid_output": "Retry the run. If that recurs, simplify the output type or use a stronger model.",
    "incomplete": "Close the gap by hand, or ask again with more to go on.",
    "empty_reply": "The writes have finished, so do not start the task again. See the run's steps for their results.",
    "context_overflow": "Shorten the prompt or the instructions, or use a model with a larger context window.",
    "model_error": "Check the model's key, quota and settings, then retry the run.",
    "timeout": "Check the slow tool or model, then retry the run.",
    "invalid_input": "Correct the input, and start a new run.",
    "rejected": "Ask the person who refused what they need, then retry the run.",
    "run_cancelled": "Start a new run if the work is still wanted.",
}
_DEFAULT_ACTION = "Look at the run's steps, fix the cause, then retry the run."


@dataclass(frozen=True)
class Outcome[R]:
    """How a run ended. An error has no `output`. A success has no `code`, except "handed_over" if a person answered."""

    status: Literal["success", "partial", "error"]
    output: R | None = None
    code: str | None = None
    message: str | None = None
    evidence: Sequence[dict[str, Any]] = field(default_factory=list)  # The step and tool of each cited call.
    action: str | None = field(init=False)

    def __post_init__(self) -> None:
        action = None if self.status == "success" else _ACTIONS.get(self.code or "", _DEFAULT_ACTION)
        object.__setattr__(self, "action", action)


@dataclass(frozen=True)
class Note:
    """One message on a team's whiteboard."""

    author: str
    kind: Literal["task", "result", "finding", "proposal", "verdict"]
    text: str
    to: str | None = None
    status: str | None = None  # For a result or a proposal: success, partial or error.


@dataclass(frozen=True)
class MemoryEntry:
    """One entry of a long-term memory."""

    id: str
    memory: str
    tenant: str | None
    principal: str | None
    text: str
    source: str
    at: datetime
    score: float | None = None  # In a recall: the similarity to the query, reduced by the entry's age.
    session: str | None = None  # If it was stored without a principal: the only session that recalls it.
    is_anonymous: bool = False  # Whether it belongs to the runs that have neither a principal nor a session.

    @classmethod
    def from_row(cls, row: EntryRow, score: float | None = None) -> MemoryEntry:
        is_anonymous = row.owner == ANONYMOUS_OWNER
        session = row.owner.removeprefix(SESSION_OWNER_PREFIX) if row.owner.startswith(SESSION_OWNER_PREFIX) else None
        return cls(
            id=row.id,
            memory=row.memory,
            tenant=row.tenant or None,
            principal=None if session or is_anonymous else row.owner or None,
            text=json.loads(row.text),
            source=json.loads(row.source),
            at=to_datetime(row.at),
            score=score,
            session=session,
            is_anonymous=is_anonymous,
        )

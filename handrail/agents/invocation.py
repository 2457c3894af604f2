"""The state that all conversations of one agent invocation share, and the steps that store its internal values."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from handrail.agents.budget import Budget
from handrail.agents.definition import AgentDefinition
from handrail.agents.loop_detection import ToolUsage
from handrail.agents.memory.history import SessionHistory, ToolExchange, restore_history
from handrail.agents.snapshot import AgentSnapshot
from handrail.calls.retries import count_failure, schedule_retry
from handrail.client.records import Note, Outcome
from handrail.core.error_codec import merge_failed_steps
from handrail.core.errors import StepTimeout
from handrail.core.text import truncate_text
from handrail.engine.finished_writes import FinishedWrite
from handrail.engine.runtime.primitives import RecordedValueCall
from handrail.engine.runtime.replay import Replay
from handrail.engine.steps import ActiveStep, Call, Done, Failed, StepKind, StepOutcome
from handrail.models.base import TransientModelError

MAX_INTERNAL_RETRIES = 5
MAX_NOTE_CHARS, MAX_WHITEBOARD_CHARS = 2000, 10_000


class InternalCall(RecordedValueCall):
    """Journals the result of a database read, or of code that a deploy may change. A crash can repeat the function."""

    async def perform(self, step: ActiveStep) -> StepOutcome:
        step.row.attempts += 1
        try:
            value = self._produce(step)
            return Done(json.dumps(await value if inspect.isawaitable(value) else value))
        except (TransientModelError, StepTimeout) as error:
            count_failure(step, error)
            return (
                schedule_retry(step, error) if step.row.failures <= MAX_INTERNAL_RETRIES else Failed.from_error(error)
            )
        except Exception as error:
            return Failed.from_error(error)


class Whiteboard:
    """The notes that a team's members share. Each note is a step, so replay sees the same notes."""

    def __init__(self, owner: AgentInvocation) -> None:
        self._replay, self._step_name, self._key = owner.replay, f"{owner.agent.name}.whiteboard", owner.snapshot.key
        self._notes: list[Note] = []

    async def post_note(self, note: Note) -> None:
        clipped = replace(note, text=truncate_text(note.text, MAX_NOTE_CHARS))
        call = RecordedValueCall(self._step_name, lambda _: vars(clipped), StepKind.NOTE)
        self._notes.append(
            Note(**await self._replay.request_step(call, f"{self._key}:{note.author}:{note.kind}:{note.to}"))
        )

    def format_notes(self) -> str:
        """Format the latest notes that fit in MAX_WHITEBOARD_CHARS."""
        lines: list[str] = []
        remaining_chars = MAX_WHITEBOARD_CHARS
        for note in reversed(self._notes):
            details = ", ".join(filter(None, [note.kind, note.status, note.to and f"for {note.to}"]))
            line = f"{note.author} ({details}): {note.text}"
            if (remaining_chars := remaining_chars - len(line)) < 0:
                lines.append(f"[{len(self._notes) - len(lines)} earlier notes are left out]")
                break
            lines.append(line)
        return "\n".join(reversed(lines)) or "The whiteboard is empty."


@dataclass(frozen=True)
class AgentRole:
    """What a sub-agent inherits from its parent, and what it may do."""

    board: Whiteboard | None = None
    history: SessionHistory | None = None
    can_delegate: bool = True  # It may call other agents, and hand over to a person.
    can_write: bool = True


@dataclass(eq=False)
class AgentInvocation:
    """One agent's execution on one input. `succeeded_calls` and `writes` include those of its sub-agents."""

    replay: Replay
    agent: AgentDefinition
    snapshot: AgentSnapshot
    input: str  # It is the prompt, or a typed input as JSON.
    run_sub_agent: Callable[..., Awaitable[Outcome[Any]]]  # `runner` passes it in, since an import would be circular.
    role: AgentRole = field(default_factory=AgentRole)
    parent: AgentInvocation | None = None

    def __post_init__(self) -> None:
        snapshot, parent_budget = self.snapshot, self.parent.budget if self.parent else None
        self.prompt, self.board = self.input, self.role.board  # Recalled memories are prepended to the prompt.
        self.budget: Budget = Budget(self.replay, self.agent.name, snapshot.key, snapshot.limits, parent_budget)
        self.history = restore_history(self.replay, self.agent, snapshot.past) if snapshot.past else self.role.history
        self.tool_usage = ToolUsage()
        self.succeeded_calls: dict[int, str] = {}  # It maps step numbers to tool names.
        self.conclusions: list[tuple[str, str]] = []  # Each is a confirmed text and its source.
        self.exchanges: list[ToolExchange] = []  # They are stored with the session's turn.
        self.writes: list[FinishedWrite] = []

    @property
    def cites_steps(self) -> bool:
        """Whether the model needs step numbers, to cite as evidence for an answer or a conclusion."""
        return self.snapshot.evidence or (self.snapshot.learns is not None and self.snapshot.learns[1] == "evidence")

    def request_step(self, call: Call, key: object) -> asyncio.Future[Any]:
        return self.replay.request_step(call, f"{self.snapshot.key}:{key}")

    def run_step(
        self, name: str, fn: Callable[[ActiveStep], Any], key: Any = "", kind: str = "value"
    ) -> Awaitable[Any]:
        return self.request_step(InternalCall(f"{self.agent.name}.{name}", fn, kind), key)

    def list_lineage(self) -> list[AgentInvocation]:
        return [self, *(self.parent.list_lineage() if self.parent else ())]

    def format_citable_steps(self, steps: Iterable[int]) -> str:
        labels = ", ".join(f"{self.succeeded_calls[step]} [step {step}]" for step in steps)
        return f"\nCalls that succeeded: {labels}." if labels and self.cites_steps else ""


async def gather_all[T](branches: Iterable[Awaitable[T]]) -> list[T]:
    """Wait for every branch before raising the first error, so that a retry finds the others' steps finished."""
    results = await asyncio.gather(*branches, return_exceptions=True)
    if errors := [result for result in results if isinstance(result, BaseException)]:
        merge_failed_steps(errors[0], errors[1:])
        raise errors[0]
    return [result for result in results if not isinstance(result, BaseException)]

"""Steps that wait for a person's decision, including a workflow's questions."""

import json
from typing import Any, overload

from handrail.core.errors import DefinitionError, InvalidInput, Rejected
from handrail.core.text import format_value
from handrail.core.values.codec import Codec
from handrail.core.values.digest import compute_digest
from handrail.engine.input_schemas import describe_value
from handrail.engine.runtime.primitives import get_codec
from handrail.engine.runtime.replay import get_current_replay
from handrail.engine.steps import (
    ActiveStep,
    Call,
    DecisionMessage,
    DecisionRequired,
    Done,
    Failed,
    RequestKind,
    StepOutcome,
    consume_decision,
)
from handrail.statemachine.states import StepStatus
from handrail.store.steps import StepRow
from handrail.tools.approval import Approval

MAX_QUESTION_CHARS = 100_000


class DecisionCall(Call):
    """A step that creates an approval request, suspends, and ends with the decision on that request."""

    kind = "question"

    def build_request(self, step: ActiveStep) -> DecisionRequired:
        """Return the approval request. An override may also set `step.row.input`."""
        raise NotImplementedError

    def apply_decision(self, decision: DecisionMessage) -> StepOutcome:
        raise NotImplementedError

    async def perform(self, step: ActiveStep) -> StepOutcome:
        if step.row.status != StepStatus.AWAITING_APPROVAL:
            return self.build_request(step)
        decision = consume_decision(step)
        return None if decision is None else self.apply_decision(decision)


class Question(DecisionCall):
    name = "handrail.ask"

    def __init__(self, question: str, codec: Codec, approval: Approval) -> None:
        self._question, self._codec, self._approval = question, codec, approval

    def build_request(self, step: ActiveStep) -> DecisionRequired:
        step.row.input = json.dumps({"question": self._question})
        return self._create_request(self._question)

    def apply_decision(self, decision: DecisionMessage) -> StepOutcome:
        if decision.verdict == "expire":
            return Failed.from_error(Rejected("Nobody answered in time."), StepStatus.REJECTED)
        if decision.verdict != "answer":
            comment = f": {decision.comment}" if decision.comment else "."
            return Failed.from_error(Rejected(f"{decision.by} declined to answer{comment}"), StepStatus.REJECTED)
        try:
            return Done(self._codec.normalize_json(decision.value or "null"))
        except InvalidInput as error:
            return self._create_request(f"The answer was not valid ({error}). {self._question}", decision.value)

    def decode_result(self, row: StepRow) -> Any:
        return self._codec.decode(row.output or "null")

    def _create_request(self, note: str, previous_value: str | None = None) -> DecisionRequired:
        approval, schema = self._approval, json.dumps(describe_value(self._codec, previous_value))
        return DecisionRequired(RequestKind.QUESTION, note, schema, approval.policy.encode(), approval.expires_in)


@overload
async def ask(question: str, *, approval: Approval | None = None) -> str: ...
@overload
async def ask[T](question: str, *, type: type[T], approval: Approval | None = None) -> T: ...
@overload
async def ask(question: str, *, type: Any, approval: Approval | None = None) -> Any: ...
async def ask(question: str, *, type: Any = str, approval: Approval | None = None) -> Any:
    """Ask a person a question, and suspend the run until it is answered.

    Raises Rejected if the person declines or the request expires.

    Args:
        type: The type that the answer is validated against.
        approval: Who may answer, and when the request expires. Default: anyone, with no expiry.
    """
    replay, approval = get_current_replay("handrail.ask()"), approval or Approval(allow_self=True)
    if not isinstance(question, str) or not 0 < len(question) <= MAX_QUESTION_CHARS:
        raise InvalidInput(
            f"question must be text of 1 to {MAX_QUESTION_CHARS:,} characters, got {format_value(question)}."
        )
    if approval.quorum > 1 or approval.when:
        raise DefinitionError("A question always takes exactly one answer. Remove quorum= and when= from approval.")
    return await replay.request_step(Question(question, get_codec(type), approval), compute_digest(question))

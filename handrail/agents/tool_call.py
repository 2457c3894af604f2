"""Runs one tool call that a model requested, and formats its result for the model."""

from dataclasses import dataclass
from typing import Any

from handrail.agents.invocation import AgentInvocation
from handrail.agents.json_text import accept_arguments
from handrail.core.error_codec import get_failed_steps
from handrail.core.errors import HandrailError, InvalidInput, InvalidResult, NotAllowed, Rejected
from handrail.core.text import truncate_text
from handrail.core.values.binary_content import omit_binary_content
from handrail.core.values.digest import compute_digest
from handrail.core.values.field_marks import strip_marks
from handrail.engine.finished_writes import FinishedWrite, get_output_text
from handrail.engine.runtime.event_loop import StepFuture
from handrail.engine.steps import ActiveStep, Done, Failed, StepOutcome
from handrail.models.base import ToolRequest
from handrail.models.call import record_work_time
from handrail.statemachine.states import StepStatus
from handrail.store.steps import StepRow
from handrail.tools import saga
from handrail.tools.call import ToolCall
from handrail.tools.definition import BAD_ARGUMENTS_PREFIX, ToolDefinition, create_removed_tool

MAX_STREAMED_CHARS = 500
MIN_COUNTED_SECONDS = 0.01


@dataclass(slots=True)
class ToolCallResult:
    """`status` is "success" or "failed", or, for a call that did not run, "denied", "malformed" or "refused"."""

    status: str
    text: str
    step: int | None = None


class RequestedCall(ToolCall):
    """Takes and returns text, so that a change to the tool's types cannot break the replay of a suspended agent."""

    needs_result = False

    def __init__(self, tool: ToolDefinition, arguments: str, speaker: str, *, omits_binary: bool) -> None:
        super().__init__(tool, arguments)
        self._speaker, self._omits_binary = speaker, omits_binary

    def encode_arguments(self, passed: Any) -> str:
        return accept_arguments(self.tool.contract.arguments, passed, strict=self.kind != "read")

    async def perform(self, step: ActiveStep) -> StepOutcome:
        event_data: dict[str, object] = {"agent": self._speaker, "tool": self.name}
        if step.row.status == StepStatus.NEW:
            step.host.emit_event(
                step, "tool.called", {**event_data, "arguments": truncate_text(self._raw_arguments, MAX_STREAMED_CHARS)}
            )
        started_at = step.now()
        outcome = await super().perform(step)
        if step.now() - started_at >= MIN_COUNTED_SECONDS:
            record_work_time(step, started_at)
        if isinstance(outcome, Done | Failed):
            status = outcome.status if isinstance(outcome, Failed) else StepStatus.DONE
            step.host.emit_event(step, "tool.finished", {**event_data, "status": status})
        return outcome

    def decode_result(self, row: StepRow) -> str:
        output = strip_marks(row.output or "null")
        content = get_output_text(omit_binary_content(output) if self._omits_binary else output)
        notes = [f"{row.remark} Arguments: {strip_marks(str(row.input))}"] if row.remark else []
        if fallback := row.get_metadata("fallback"):
            notes.append(f"Degraded: {row.name} is unavailable, so this result comes from {fallback}.")
        return "\n".join([*notes, f"Result: {content}"]) if notes else content


async def call_tool(invocation: AgentInvocation, request: ToolRequest, speaker: str) -> ToolCallResult:
    # If a deploy removed the tool, the journal still answers its finished calls.
    tool = invocation.agent.tools.get(request.name) or create_removed_tool(request.name)
    is_first_revision = invocation.snapshot.revision == 1
    call = RequestedCall(tool, request.arguments, speaker, omits_binary=not is_first_revision)
    try:
        future = saga.request_tool_call(invocation.replay, call, compute_digest(request.arguments))
        status, text = "success", await invocation.budget.charge_step(future)
    except InvalidResult as error:
        assert isinstance(future, StepFuture)
        if future.step.writes or is_first_revision:
            status, text = "success", f"{error}. It did take effect, so do not call it again for this."
        else:
            status, text = "failed", f"{error}. The call failed, so conclude nothing from it."
    except HandrailError as error:
        if not get_failed_steps(error):  # The run has exceeded its own limit on steps.
            raise
        status, text = _classify_error(error), str(error)
    assert isinstance(future, StepFuture)
    row = future.step.row
    is_degraded = status == "success" and not (future.step.writes or is_first_revision) and row.get_metadata("fallback")
    if is_degraded and invocation.cites_steps:
        text += "\nThe call itself failed, so it cannot be cited."
    write = FinishedWrite.from_step(row)
    for ancestor in invocation.list_lineage():
        if status == "success" and not is_degraded:
            ancestor.succeeded_calls[row.number] = request.name
        if write:
            ancestor.writes.append(write)
    return ToolCallResult(status, text, row.number)


def _classify_error(error: HandrailError) -> str:
    if isinstance(error, InvalidInput) and str(error).startswith(BAD_ARGUMENTS_PREFIX):
        return "malformed"
    return "denied" if isinstance(error, Rejected) else "refused" if isinstance(error, NotAllowed) else "failed"

"""Runs a call to a tool with `queue=` as a one-step child run, which is claimed, recovered and cancelled as usual."""

from typing import Any

from handrail.core.errors import InvalidInput
from handrail.engine.runtime.replay import get_current_replay
from handrail.engine.steps import QUEUED_TOOL_PREFIX, UNDO_SUFFIX
from handrail.store.steps import StepRow
from handrail.tools import external_results
from handrail.tools.call import ToolCall
from handrail.tools.definition import ToolDefinition
from handrail.tools.saga import UndoCall


class _QueuedCall(ToolCall):
    is_on_tool_queue = True

    def encode_arguments(self, raw_arguments: Any) -> str:
        """Reject arguments that this worker's schema would change, since they would differ from the approved ones."""
        codec = self.tool.contract.arguments
        if not codec.is_equivalent(raw_arguments, codec.normalize_json(raw_arguments)):
            raise InvalidInput("this queue's workers have another schema for them")
        return str(raw_arguments)

    def decode_result(self, row: StepRow) -> str:
        return external_results.encode_child_output(row)


class _QueuedUndo(_QueuedCall, UndoCall):
    pass


class QueuedToolWorkflow:
    def __init__(self, tool: ToolDefinition) -> None:
        self.name, self._tool = QUEUED_TOOL_PREFIX + tool.name, tool

    async def run_workflow(self, input: str) -> str:
        replay = get_current_replay(self.name)
        call = (_QueuedUndo if self.name.endswith(UNDO_SUFFIX) else _QueuedCall)(self._tool, input)
        call.needs_result = replay.spec.get_context_value("needs_result")
        report: str = await replay.request_step(call, "")
        return report


def create_queued_workflows(tool: ToolDefinition) -> list[QueuedToolWorkflow]:
    return [QueuedToolWorkflow(definition) for definition in (tool, tool.undo) if definition and definition.queue]

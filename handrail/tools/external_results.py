"""Outcomes that reach a tool call as inbox messages: from its queue, from a callback, or from an earlier claim."""

import json

from handrail.core.errors import InvalidInput, InvalidResult, RunCancelled
from handrail.engine.commands.control import get_step_tag
from handrail.engine.input_schemas import describe_value
from handrail.engine.steps import FAILURE, RESULT, ActiveStep, DecisionRequired, Done, Failed, RequestKind, StepKind
from handrail.statemachine.states import StepStatus
from handrail.store.messages import MessageRow
from handrail.store.steps import StepRow
from handrail.tools.definition import ToolDefinition


def encode_child_output(row: StepRow) -> str:
    """Encode the output of the child run that executed a call on the tool's queue. The keys are stored."""
    return json.dumps({"output": row.output, "remark": row.remark, "facts": json.loads(row.metadata or "{}")})


def consume_outcome(
    tool: ToolDefinition, step: ActiveStep, *, needs_result: bool
) -> Done | Failed | DecisionRequired | None:
    row = step.row
    for message in [message for message in step.messages if message.kind in (RESULT, FAILURE)]:
        if message.name not in (None, StepKind.CHILD, get_step_tag(step)):
            step.consume_message(message)
        elif message.kind == FAILURE and step.abandoned and json.loads(message.body)["code"] == RunCancelled.code:
            row.status = StepStatus.DELAYED  # The call never started, so it can still be withdrawn.
        elif message.kind == FAILURE:
            step.consume_message(message)
            return Failed(message.body)
        elif message.name == StepKind.CHILD:
            report = json.loads(message.body)
            row.remark = " ".join(filter(None, [row.remark, report["remark"]])) or None
            row.update_metadata(**report["facts"])
            return Done(report["output"])
        else:
            return _accept_result(tool, step, message, needs_result=needs_result)
    return None


def _accept_result(
    tool: ToolDefinition, step: ActiveStep, message: MessageRow, *, needs_result: bool
) -> Done | Failed | DecisionRequired:
    row, codec = step.row, tool.contract.result
    outcome: Done | Failed
    try:
        outcome = Done(codec.normalize_json(message.body))
    except InvalidInput as error:
        note = f"{row.name} ran, but the result sent in does not fit: {error}"
        if row.in_doubt and needs_result:  # A write cannot be repeated for its result, so a person corrects it.
            for unread in list(step.messages):  # This also discards a decision to retry: the write took effect.
                step.consume_message(unread)
            row.update_metadata(expects=describe_value(codec))
            row.alive_until = None
            return DecisionRequired(
                RequestKind.IN_DOUBT,
                note,
                json.dumps(describe_value(codec, message.body)),
                tool.in_doubt_policy.encode(),
            )
        outcome = Failed.from_error(InvalidResult(note))
    row.update_metadata(expects=None)
    return outcome

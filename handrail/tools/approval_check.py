"""Approval of a tool call. The call executes with exactly the arguments that were approved."""

import json
from typing import Any

from handrail.core.errors import InvalidInput
from handrail.engine.input_schemas import describe_arguments
from handrail.engine.steps import ActiveStep, DecisionRequired, Failed, RequestKind, StepOutcome, consume_decision
from handrail.statemachine.states import StepStatus
from handrail.tools import call_history
from handrail.tools.approval import Approval
from handrail.tools.context import create_tool_context
from handrail.tools.definition import BAD_ARGUMENTS_PREFIX, ToolDefinition

# A read's arguments are stored only for display, and only up to this length. Replay recomputes them.
MAX_STORED_READ_INPUT = 2048


async def check_approval(
    tool: ToolDefinition, step: ActiveStep, arguments: str, *, approved: bool
) -> str | StepOutcome:
    """Return the arguments of a new call if it may execute, or else its approval request."""
    row = step.row
    if tool.approval and not approved and row.metadata is not None and row.get_metadata("edited"):
        row.remark = "The arguments were changed on an earlier approval."
        return _build_request(tool, f"{tool.name} needs approval again, with the arguments as edited before the retry")
    if tool.approval and not approved and (reason := await _get_approval_reason(tool, step, arguments)):
        row.input = arguments
        return _build_request(tool, reason)
    row.authorized = step.writes
    row.input = arguments if step.writes or len(arguments) <= MAX_STORED_READ_INPUT else None
    return arguments


def resume_approval(tool: ToolDefinition, step: ActiveStep) -> str | StepOutcome:
    """Apply the decision, then validate again: the approver may have edited the arguments, or a deploy the schema."""
    row = step.row
    codec, approved, is_edited = tool.contract.arguments, row.input or "{}", False
    if not row.authorized:
        if (decision := consume_decision(step)) is None:
            return None
        if decision.verdict != "approve":
            return decision.to_failure(tool.name)
        approved, is_edited = decision.value or approved, decision.edited
        if is_edited:
            row.remark = f"The arguments were changed on approval by {decision.by}."
    # If validation fails, the next request holds the edited arguments, never the original ones.
    row.authorized, row.input = False, approved
    subject = "edited" if is_edited else "approved"
    try:
        row.input = codec.normalize_json(approved)
    except InvalidInput as error:
        if not tool.approval:
            return Failed.from_error(InvalidInput(f"{BAD_ARGUMENTS_PREFIX}{tool.name}: {error}"))
        reason = f"{tool.name} needs approval again, as the {subject} arguments are not valid: {error}"
        return _build_request(tool, reason)
    if is_edited and tool.when and step.writes:
        call_history.record_call(tool, step, row.input)
    validated = _remove_nested_defaults(row.input, approved) if is_edited else row.input
    if tool.approval and not codec.is_equivalent(approved, validated):
        return _build_request(tool, f"{tool.name} needs approval again, as validation changed the {subject} arguments")
    row.authorized, row.status = True, StepStatus.DELAYED
    return row.input


def _remove_nested_defaults(validated: str, edited: str) -> str:
    """Drop the nested fields that validation filled with defaults, since they do not change the edit."""

    def restrict_to_template(value: Any, template: Any) -> Any:
        if isinstance(value, dict) and isinstance(template, dict):
            # Stored arguments omit an unset field whose default is null.
            return {key: restrict_to_template(value.get(key), item) for key, item in template.items()}
        if isinstance(value, list) and isinstance(template, list) and len(value) == len(template):
            return list(map(restrict_to_template, value, template, strict=True))
        return value

    arguments, templates = json.loads(validated), json.loads(edited)
    return json.dumps({name: restrict_to_template(value, templates.get(name)) for name, value in arguments.items()})


async def _get_approval_reason(tool: ToolDefinition, step: ActiveStep, arguments: str) -> str | None:
    """Return the reason to show in the call's approval request, or None if it needs no approval."""
    if not _needs_approval(tool, step, arguments):
        reason = await call_history.find_approval_reason(tool, step, arguments)
        return reason and f"{tool.name} needs approval, as {reason}"
    if tool.when and step.writes:
        call_history.record_call(tool, step, arguments)
    return f"{tool.name} needs approval"


def _needs_approval(tool: ToolDefinition, step: ActiveStep, arguments: str) -> bool:
    if tool.when is None:
        return True
    try:
        return bool(tool.when.call(tool.contract.arguments.decode(arguments), create_tool_context(step)))
    except Exception:
        return True


def _build_request(tool: ToolDefinition, reason: str) -> DecisionRequired:
    approval = tool.approval or Approval()
    schema = json.dumps(describe_arguments(tool.contract.arguments))
    return DecisionRequired(RequestKind.TOOL, reason, schema, approval.policy.encode(), approval.expires_in)

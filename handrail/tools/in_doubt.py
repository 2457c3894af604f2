"""Resolves an in-doubt write: by a decision, by resending it with its idempotency key, or by calling `reconcile`.

A write is resent only within its `idempotency_window`. After the provider discards the key, it would take effect twice.
"""

import json
from typing import Any

from handrail.calls.invocation import Attempt
from handrail.core.error_codec import describe_error
from handrail.core.errors import InvalidInput, ToolError
from handrail.core.text import format_timestamp, to_single_line
from handrail.engine.input_schemas import describe_value
from handrail.engine.steps import (
    ActiveStep,
    DecisionRequired,
    Done,
    RequestKind,
    StepOutcome,
    Wait,
    filter_decisions,
    resolve_in_doubt,
)
from handrail.statemachine.states import StepStatus
from handrail.tools.context import create_tool_context
from handrail.tools.definition import ToolDefinition


def start_window(tool: ToolDefinition, step: ActiveStep) -> None:
    """Call before each attempt. The window restarts unless an earlier attempt may have taken effect."""
    if tool.idempotent and step.writes and not step.row.in_doubt:
        step.row.update_metadata(first_attempt_at=step.now())


def is_within_window(tool: ToolDefinition, step: ActiveStep) -> bool:
    row = step.row
    # The time is missing if the tool was not idempotent at that attempt. No attempt precedes the step's start.
    first_attempt_at: float = row.get_metadata("first_attempt_at", row.started_at)
    return step.now() - first_attempt_at < tool.idempotency_window


class AttemptAgain:
    """Signals that another attempt is safe, if the call has retries left."""


class InDoubtResolver:
    def __init__(self, tool: ToolDefinition, step: ActiveStep, *, needs_result: bool) -> None:
        self._tool, self._step = tool, step
        self._needs_result = needs_result  # A workflow needs a value of the declared type; a model does not.

    async def resolve_write(self) -> StepOutcome | AttemptAgain:
        tool, step, row = self._tool, self._step, self._step.row
        if filter_decisions(step.messages):
            return self._apply_decision()
        if row.status == StepStatus.IN_DOUBT:
            return None
        may_start = not tool.is_disabled and (step.undoes or not step.host.cancelling)
        may_retry = tool.idempotent and row.failures <= tool.retries and may_start
        is_key_expired = may_retry and not is_within_window(tool, step)
        may_retry = may_retry and not is_key_expired
        if not (may_retry or tool.reconcile):
            detail = "it was not resent, as its idempotency_window has passed" if is_key_expired else None
            return self._request_decision(detail)
        if row.alive_until is not None and step.now() < row.alive_until:
            return self._wait_for_attempt()
        if step.timed_out_attempt:
            return self._request_decision("its thread is still running")
        if not self._are_arguments_valid():
            return self._request_decision("its arguments no longer fit the tool")
        return AttemptAgain() if may_retry else await self._call_reconcile()

    def _request_decision(self, detail: str | None = None, previous_value: str | None = None) -> DecisionRequired:
        tool, row = self._tool, self._step.row
        cause = json.loads(row.error)["message"].rstrip(".") if row.error else "its worker was lost during the call"
        note = f"{tool.name} may or may not have happened: {to_single_line(cause, 300)}"
        schema = json.dumps(describe_value(tool.contract.result, previous_value) if self._needs_result else {})
        policy = tool.in_doubt_policy.encode()
        return DecisionRequired(RequestKind.IN_DOUBT, f"{note}; {detail}" if detail else note, schema, policy)

    def _apply_decision(self) -> StepOutcome | AttemptAgain:
        step, row = self._step, self._step.row
        outcome = resolve_in_doubt(row.name, step.messages)
        if outcome is None and (step.timed_out_attempt or (row.alive_until or 0) > step.now()):
            return self._wait_for_attempt()  # The decision to retry stays in the inbox until then.
        for message in list(step.messages):
            step.consume_message(message)
        if outcome is None:
            row.in_doubt, row.failures, row.status = False, 0, StepStatus.DELAYED
            return AttemptAgain()
        if isinstance(outcome, Done):
            if self._needs_result:
                try:
                    outcome = Done(self._tool.contract.result.normalize_json(outcome.output))
                except InvalidInput as error:
                    return self._request_decision(f"the result given for it is not valid ({error})", outcome.output)
            row.remark = "A person confirmed that this call took effect."
        return outcome

    def _wait_for_attempt(self) -> Wait:
        step, row = self._step, self._step.row
        until = row.alive_until if (row.alive_until or 0) > step.now() else None
        deadline = f" until {format_timestamp(until)}" if until else ""
        return Wait(until, f"An attempt of {row.name} may still be running{deadline}")

    def _are_arguments_valid(self) -> bool:
        codec, stored = self._tool.contract.arguments, self._step.row.input or "{}"
        try:
            return codec.is_equivalent(stored, codec.normalize_json(stored))
        except InvalidInput:
            return False

    async def _call_reconcile(self) -> StepOutcome | AttemptAgain:
        tool, step, row = self._tool, self._step, self._step.row
        assert tool.reconcile
        checked_at = step.now()
        tool_arguments = tool.contract.arguments.decode(row.input or "{}")
        arguments = tool.reconcile.select_arguments(tool_arguments, create_tool_context(step))
        try:
            async with Attempt("reconcile", tool.reconcile.fn, is_async=tool.reconcile.is_async) as attempt:
                output = self._parse_reconcile_result(await attempt.call_function(arguments, tool.timeout))
        except ToolError:
            output = None
        except Exception as error:
            return self._request_decision(f"reconcile could not tell ({to_single_line(describe_error(error), 200)})")
        if output is not None:
            return Done(output)
        # A request that was sent before the deadline may still take effect.
        if row.deadline is not None and checked_at < row.deadline:
            return Wait(
                row.deadline, f"{tool.name} has not happened so far; asking again at {format_timestamp(row.deadline)}"
            )
        row.in_doubt = False
        return AttemptAgain()

    def _parse_reconcile_result(self, value: Any) -> str | None:
        """Return the write's encoded output, or None if `reconcile` reports that it did not take effect."""
        codec = self._tool.contract.result
        if value is True and codec.schema.get("type") == "null":
            return "null"
        if value is not None and value is not False:
            return codec.encode(value)
        try:
            could_be_result = codec.validate(value) is value
        except InvalidInput:
            could_be_result = False
        if could_be_result:
            raise InvalidInput(f"{value} could be the tool's own result; raise ToolError to say that it did not happen")
        return None

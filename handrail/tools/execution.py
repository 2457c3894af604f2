"""Executes an authorized call: acquires its permit, commits its intent, runs the function and handles failure."""

import contextlib
from collections.abc import Mapping
from typing import Any

from handrail.calls.invocation import Attempt, ThreadTimeout
from handrail.calls.limits.config import LimitRules
from handrail.calls.limits.permit import BreakerOpen, CallPermit
from handrail.calls.retries import count_failure, schedule_retry
from handrail.core.errors import InvalidInput, InvalidResult, ToolError, Unavailable
from handrail.core.text import format_timestamp
from handrail.engine.commands.approvals import ApprovalPolicy
from handrail.engine.input_schemas import describe_value
from handrail.engine.steps import ActiveStep, Done, Failed, StepOutcome, Wait
from handrail.statemachine.states import StepStatus
from handrail.tools import in_doubt
from handrail.tools.context import Deferral, create_tool_context
from handrail.tools.definition import BAD_ARGUMENTS_PREFIX, ToolDefinition
from handrail.tools.in_doubt import AttemptAgain

# A retry or reconcile waits this long, or the tool's timeout if longer, for a timed-out thread. Then a person decides.
TIMED_OUT_THREAD_WAIT_SECONDS = 30.0
_DEFAULT_POLICY = ApprovalPolicy()


class AttemptRunner:
    """Runs one call's attempts. AttemptAgain restarts the call, to resolve an in-doubt write or use the fallback."""

    _was_in_doubt = False

    async def run_attempt(
        self, tool: ToolDefinition, step: ActiveStep, stored_arguments: str
    ) -> StepOutcome | AttemptAgain:
        if step.row.failures > tool.retries and not step.row.in_doubt:
            return _switch_to_fallback(tool, step) or Failed(step.row.error or "")
        try:
            arguments = tool.contract.arguments.decode(stored_arguments)
        except InvalidInput as error:  # A fallback's argument types may be narrower.
            return Failed.from_error(InvalidInput(f"{BAD_ARGUMENTS_PREFIX}{tool.name}: {error}"))
        if tool.warm_up and tool.call_limits.limits:
            with contextlib.suppress(Exception):  # The call raises the same error again and classifies it.
                await tool.warm_up()
        permit = CallPermit(
            step, tool.call_limits, _get_limit_keys(tool, step, arguments) if tool.call_limits.limits else {}
        )
        self._was_in_doubt = step.row.in_doubt
        in_doubt.start_window(tool, step)
        # A cancellation may open an in-doubt request in a process that lacks the tool's definition.
        if step.writes and tool.in_doubt_policy != _DEFAULT_POLICY:
            step.row.update_metadata(deciders=tool.in_doubt_policy.encode())
        previous_row = step.row  # Committing the intent replaces step.row.
        try:
            async with Attempt(tool.name, tool.fn, is_async=tool.is_async) as attempt:
                has_fallback = tool.fallback is not None and not step.row.in_doubt
                if wait := await permit.acquire(has_fallback, tool.timeout if step.writes else None):
                    return wait
                if self._was_in_doubt and not in_doubt.is_within_window(tool, step):
                    # The window ended during the wait for a thread, a permit or the intent's commit.
                    step.row = previous_row
                    return AttemptAgain()
                step.row.attempts += not step.writes
                if name := tool.contract.context_parameter:
                    arguments[name] = create_tool_context(step)
                try:
                    value = await attempt.call_function(arguments, tool.timeout)
                except Exception as error:
                    return await self._handle_failure(tool, step, permit, error)
                permit.record_success()
                return _encode_result(tool, step, value)
        except BreakerOpen:
            return _switch_to_fallback(tool, step)
        finally:
            permit.release()

    def collect_thread_outcome(self, tool: ToolDefinition, step: ActiveStep) -> StepOutcome:
        assert step.timed_out_attempt
        thread, step.timed_out_attempt, step.row.alive_until = step.timed_out_attempt, None, None
        error = thread.exception()
        if error is None:
            return _encode_result(tool, step, thread.result())
        return Failed.from_error(error) if isinstance(error, ToolError) and not self._was_in_doubt else None

    async def _handle_failure(
        self, tool: ToolDefinition, step: ActiveStep, permit: CallPermit, error: Exception
    ) -> StepOutcome | AttemptAgain:
        row, thread = step.row, error.thread if isinstance(error, ThreadTimeout) else None
        in_outage = await permit.record_failure(error, thread)
        is_rejected = isinstance(error, ToolError) and not isinstance(error, Unavailable)
        row.status, row.alive_until = StepStatus.DELAYED, None
        if is_rejected and not self._was_in_doubt:
            return Failed.from_error(error)
        count_failure(step, error, is_outage=in_outage)
        if not step.writes or (isinstance(error, Unavailable) and not self._was_in_doubt):
            row.in_doubt = False
            if row.failures > tool.retries:
                return AttemptAgain()
            return (in_outage and _switch_to_fallback(tool, step)) or schedule_retry(step, error)
        if is_rejected:
            # This attempt had no effect, but the earlier one is still in doubt, and further attempts would fail too.
            row.failures = tool.retries + 1
        elif thread:
            row.alive_until = step.now() + max(tool.timeout, TIMED_OUT_THREAD_WAIT_SECONDS)
            step.host.track_timed_out_attempt(step, thread)
        return schedule_retry(step, error) if tool.idempotent and row.failures <= tool.retries else AttemptAgain()


def _get_limit_keys(tool: ToolDefinition, step: ActiveStep, arguments: Mapping[str, Any]) -> dict[str, LimitRules]:
    return tool.call_limits.resolve_keys(
        lambda key: tool.get_limit_key_value(key, arguments, create_tool_context(step))
    )


def _switch_to_fallback(tool: ToolDefinition, step: ActiveStep) -> AttemptAgain | None:
    if tool.fallback is None:
        return None
    step.row.update_metadata(fallback=tool.fallback.name)
    step.row.failures, step.row.status = 0, StepStatus.DELAYED
    return AttemptAgain()


def _encode_result(tool: ToolDefinition, step: ActiveStep, value: object) -> Done | Failed | Wait:
    if isinstance(value, Deferral):
        until, step.row.alive_until = step.now() + value.timeout, None
        step.row.update_metadata(expects=describe_value(tool.contract.result))
        reason = f"Waiting for the result of {tool.name} to be sent in, until {format_timestamp(until)}"
        return Wait(until, reason, StepStatus.DEFERRED)
    try:
        return Done(tool.contract.result.encode(value))
    except InvalidInput as error:
        return Failed.from_error(InvalidResult(f"{tool.name} ran, but its result cannot be stored: {error}"))

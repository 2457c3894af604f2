"""The stages of a tool call.

A call resolves any earlier attempt, checks roles and prerequisites, validates its arguments, gets approval and reads
the cache. It then executes, either in this run or in a child run on the tool's queue.
"""

from collections.abc import Container
from typing import Any

from handrail.calls.cache import ResultCache
from handrail.calls.limits.permit import leave_wait_queue
from handrail.calls.retries import count_failure
from handrail.core.errors import InvalidInput, NotAllowed, StepTimeout, ToolError
from handrail.core.principal import Principal
from handrail.core.values.digest import compute_digest
from handrail.core.values.field_marks import load_marked
from handrail.engine.runtime.child_call import delegate_to_child
from handrail.engine.steps import QUEUED_TOOL_PREFIX, ActiveStep, Call, Done, Failed, StepOutcome
from handrail.statemachine.states import StepStatus
from handrail.store.steps import StepRow
from handrail.tools import approval_check, in_doubt
from handrail.tools.definition import BAD_ARGUMENTS_PREFIX, ToolDefinition
from handrail.tools.execution import AttemptRunner
from handrail.tools.external_results import consume_outcome
from handrail.tools.in_doubt import AttemptAgain, InDoubtResolver


class ToolCall(Call):
    """A call from workflow code, with Python values."""

    needs_result = True
    is_on_tool_queue = False  # If true, the parent run has performed every stage except execution.

    def __init__(self, tool: ToolDefinition, raw_arguments: Any) -> None:
        self.tool, self.name, self.kind = tool, tool.name, tool.effect
        self._raw_arguments = raw_arguments
        self._arguments: str | InvalidInput = "{}"
        self._missing_prerequisite: str | None = None
        self._runner = AttemptRunner()

    def encode_arguments(self, raw_arguments: Any) -> str:
        return self.tool.contract.arguments.encode(raw_arguments)

    def prepare(self, succeeded: Container[str]) -> None:
        if self.tool.requires:
            self._missing_prerequisite = next((name for name in self.tool.requires if name not in succeeded), None)
        try:
            self._arguments = self.encode_arguments(self._raw_arguments)
        except InvalidInput as error:
            self._arguments = InvalidInput(f"{BAD_ARGUMENTS_PREFIX}{self.name}: {error}")

    def get_input(self) -> str | None:
        return self._arguments if isinstance(self._arguments, str) else None

    def decode_result(self, row: StepRow) -> Any:
        return self.tool.contract.result.decode(row.output or "null")

    async def perform(self, step: ActiveStep) -> StepOutcome:
        while True:
            if step.row.status != StepStatus.NEW or step.messages:
                outcome = await self._resolve_previous_attempt(step)
                if not isinstance(outcome, AttemptAgain):
                    return outcome
            arguments = await self._authorize_call(step)
            if not isinstance(arguments, str):
                return arguments
            if self.tool.cache_seconds and (cached := await self._read_cache(step, arguments)):
                return cached
            if self.tool.queue and not (self.is_on_tool_queue or step.row.in_doubt):
                return await self._send_to_queue(step, arguments)
            outcome = await self._runner.run_attempt(self.tool.get_active_tool(step.row), step, arguments)
            if self.tool.cache_seconds and isinstance(outcome, Done) and not step.row.get_metadata("fallback"):
                key = self._get_cache_key(step, arguments)
                await step.host.get_service(ResultCache).put_result(key, outcome.output, self.tool.cache_seconds)
            if not isinstance(outcome, AttemptAgain):
                return outcome

    def validate_call(self, step: ActiveStep) -> str | Failed:
        """Return the encoded arguments of a new call, or its failure, without requesting approval."""
        if error := self._get_permission_error(step):
            return Failed.from_error(error)
        return Failed.from_error(self._arguments) if isinstance(self._arguments, InvalidInput) else self._arguments

    async def _resolve_previous_attempt(self, step: ActiveStep) -> StepOutcome | AttemptAgain:
        row, tool = step.row, self.tool.get_active_tool(step.row)
        leave_wait_queue(step)
        if step.messages and (outcome := consume_outcome(tool, step, needs_result=self.needs_result)):
            return outcome
        if row.status == StepStatus.QUEUED or (step.abandoned and not row.in_doubt):
            return None
        if (
            step.timed_out_attempt
            and step.timed_out_attempt.done()
            and (result := self._runner.collect_thread_outcome(tool, step))
        ):
            return result
        if row.status == StepStatus.DEFERRED:
            if step.now() < (row.wake_at or 0):
                return None
            timeout_error = StepTimeout(f"No result was sent in for {self.name} in time.")
            if not step.writes:
                return Failed.from_error(timeout_error)
            count_failure(step, timeout_error)
            row.status = StepStatus.DELAYED
        if not row.in_doubt:
            return AttemptAgain()
        return await InDoubtResolver(tool, step, needs_result=self.needs_result).resolve_write()

    async def _authorize_call(self, step: ActiveStep) -> str | StepOutcome:
        """Return the arguments to execute with, or the outcome of a call that may not execute now."""
        tool, row = self.tool, step.row
        if not step.writes and tool.effect != "read":  # A deploy changed the tool from a read to a write.
            row.kind, step.writes = tool.effect, True
        if tool.get_active_tool(row).is_removed:
            return Failed.from_error(ToolError(f"{tool.get_active_tool(row).name} is no longer available."))
        # An in-doubt write has already passed these checks. Failing it now would hide that it may have taken effect.
        is_restricted = tool.is_disabled or tool.roles is not None or self._missing_prerequisite
        if is_restricted and not row.in_doubt and (error := self._get_permission_error(step)):
            return Failed.from_error(error)
        if row.authorized or row.status == StepStatus.AWAITING_APPROVAL:
            return approval_check.resume_approval(tool, step)
        if isinstance(self._arguments, InvalidInput):
            return Failed.from_error(self._arguments)
        return await approval_check.check_approval(tool, step, self._arguments, approved=self.is_on_tool_queue)

    def _get_permission_error(self, step: ActiveStep) -> NotAllowed | None:
        tool = self.tool
        if tool.is_disabled:
            return NotAllowed(f'{tool.name} is an admin tool. Turn it on with allow_admin=["{tool.name}"].')
        if not tool.is_allowed_for(Principal.decode(step.host.spec.principal)):
            return NotAllowed(f"{tool.name} needs a principal with one of these roles: {', '.join(tool.roles or ())}.")
        if self._missing_prerequisite and not self.is_on_tool_queue:
            return NotAllowed(f"{tool.name} did not run. {self._missing_prerequisite} must succeed first.")
        return None

    async def _read_cache(self, step: ActiveStep, arguments: str) -> Done | None:
        output = await step.host.get_service(ResultCache).get_result(self._get_cache_key(step, arguments))
        if output is None:
            return None
        try:
            self.tool.contract.result.decode(output)
        except InvalidInput:  # A deploy changed the result type.
            return None
        step.row.update_metadata(cached=True)
        return Done(output)

    def _get_cache_key(self, step: ActiveStep, arguments: str) -> str:
        spec = step.host.spec
        return compute_digest([spec.tenant, spec.principal, self.name, load_marked(arguments)])

    async def _send_to_queue(self, step: ActiveStep, arguments: str) -> StepOutcome:
        spec = step.host.spec
        in_doubt.start_window(self.tool, step)  # run.retry() may resend the write from this step.
        context = spec.merge_context(call=[step.key, spec.id], needs_result=self.needs_result)
        options = {"workflow": QUEUED_TOOL_PREFIX + self.name, "queue": self.tool.queue, "context": context}
        return await delegate_to_child(
            step, StepStatus.QUEUED, f"attempt {step.row.attempts}", input=arguments, **options
        )

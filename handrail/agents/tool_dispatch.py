"""Dispatches the tool calls of one conversation. Every call gets exactly one result."""

import asyncio
import json
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from handrail.agents.built_in_tools import BuiltInTools, format_page, get_built_in_spec
from handrail.agents.conversation import TOOL_PURPOSES, ConversationBuffer
from handrail.agents.invocation import AgentInvocation, AgentRole, gather_all
from handrail.agents.loop_detection import LoopDetector
from handrail.agents.memory.history import ToolExchange
from handrail.agents.snapshot import OfferedTool
from handrail.agents.tool_call import ToolCallResult, call_tool
from handrail.client.records import Outcome
from handrail.core.errors import HandrailError, InvalidInput
from handrail.core.text import to_single_line
from handrail.core.values.digest import compute_digest
from handrail.core.values.field_marks import dump_marked
from handrail.models.base import Reply, ToolRequest, ToolResult

_TRUNCATED_MESSAGE = "Not run: your reply hit the length limit. Send the call again, more briefly."


def get_allowed_tools(invocation: AgentInvocation) -> dict[str, OfferedTool]:
    """Apply the role, which may forbid writes, or calls to agents other than the agent's own team."""
    role, tools = invocation.role, invocation.snapshot.tools
    if role.can_write and role.can_delegate:
        return tools
    allowed, team = {"read": True, "agent": role.can_delegate}, (invocation.snapshot.strategy or {}).get("members", ())
    return {name: tool for name, tool in tools.items() if allowed.get(tool.effect, role.can_write) or name in team}


class ToolDispatcher:
    def __init__(self, invocation: AgentInvocation, names: Collection[str] | None, purpose: str) -> None:
        self._invocation, snapshot, tools = invocation, invocation.snapshot, get_allowed_tools(invocation)
        self._tools = tools if names is None else {name: tool for name, tool in tools.items() if name in names}
        is_offered = {
            "hand_over": snapshot.hand_over and invocation.role.can_delegate and purpose == "answer",
            "remember": snapshot.learns and invocation.role.can_write,
            "write_whiteboard": invocation.board,
            "read_whiteboard": invocation.board,
        }
        self._built_in_names = [name for name in is_offered if is_offered[name] and purpose in TOOL_PURPOSES]
        self.specs = [*(tool.spec for tool in self._tools.values()), *map(get_built_in_spec, self._built_in_names)]
        self.built_ins = BuiltInTools(invocation)
        self.loop_detector = LoopDetector(invocation.agent.name, snapshot.limits, invocation.tool_usage)

    async def dispatch_calls(self, reply: Reply, calls: list[ToolRequest], buffer: ConversationBuffer) -> None:
        duplicates = buffer.duplicate_calls
        distinct_calls = {index: request for index, request in enumerate(calls) if index not in duplicates}
        if reply.finish_reason == "length":
            call_results = [ToolCallResult("malformed", _TRUNCATED_MESSAGE) for _ in distinct_calls]
        else:
            call_results = await self._run_calls(list(distinct_calls.values()), buffer.label)
        by_index = dict(zip(distinct_calls, call_results, strict=True))
        warnings = self.loop_detector.end_turn([(calls[index].name, by_index[index].status) for index in by_index])
        results: list[ToolResult] = []
        for index, request in enumerate(calls):
            if index in duplicates:
                results.append(_build_duplicate_result(request, duplicates[index], results[duplicates[index]]))
            else:
                results.append(self._format_result(request, by_index[index], warnings))
        steps = [result.step for result in call_results if result.step]
        buffer.add_results(results, steps)
        if self._invocation.history and self._invocation.parent is None:
            self._invocation.exchanges.append(ToolExchange(reply, results, steps))
        if self.built_ins.long_results and "read_result" not in self._built_in_names:
            self._built_in_names.append("read_result")
            buffer.add_tool(get_built_in_spec("read_result"))

    async def _run_calls(self, calls: list[ToolRequest], speaker: str) -> list[ToolCallResult]:
        if len(calls) == 1:
            return [self._check_call(calls[0]) or await self._run_call(calls[0], speaker)]
        semaphore = asyncio.Semaphore(self._invocation.snapshot.limits.parallel_tools)

        async def run_limited(request: ToolRequest, error: ToolCallResult | None) -> ToolCallResult:
            if error:
                return error
            async with semaphore:
                return await self._run_call(request, speaker)

        return await gather_all([run_limited(request, self._check_call(request)) for request in calls])

    def _check_call(self, request: ToolRequest) -> ToolCallResult | None:
        """Return the result of a call that must not run, or None."""
        if request.name not in self._tools and request.name not in self._built_in_names:
            names = ", ".join([*self._tools, *self._built_in_names]) or "none"
            message = f'There is no tool "{to_single_line(request.name, 80)}". The tools are: {names}.'
            return ToolCallResult("malformed", message)
        # read_whiteboard may be repeated, because it has no arguments and its result changes.
        reason = request.name != "read_whiteboard" and self.loop_detector.check_call(request)
        return ToolCallResult("refused", reason) if reason else None

    async def _run_call(self, request: ToolRequest, speaker: str) -> ToolCallResult:
        if request.name not in self._tools:
            return await self.built_ins.call_tool(request)
        if self._tools[request.name].effect == "agent":
            return await self._call_sub_agent(request.name, request.arguments)
        return await call_tool(self._invocation, request, speaker)

    async def _call_sub_agent(self, name: str, arguments: str) -> ToolCallResult:
        invocation, earlier_steps = self._invocation, set(self._invocation.succeeded_calls)
        is_supervisor = (invocation.snapshot.strategy or {}).get("kind") == "supervisor"
        role = AgentRole(invocation.board, can_delegate=not is_supervisor, can_write=invocation.role.can_write)
        try:
            outcome = await invocation.run_sub_agent(invocation, name, compute_digest(arguments), role, arguments)
        except InvalidInput as error:
            return ToolCallResult("malformed", str(error))
        except HandrailError as error:
            done = ", ".join(tool for step, tool in invocation.succeeded_calls.items() if step not in earlier_steps)
            return ToolCallResult("failed", f"{error}" + (f" Calls that succeeded meanwhile: {done}." if done else ""))
        new_steps = (step for step in invocation.succeeded_calls if step not in earlier_steps)
        return ToolCallResult("success", format_outcome(outcome) + invocation.format_citable_steps(new_steps))

    def _format_result(self, request: ToolRequest, call: ToolCallResult, warnings: dict[str, str]) -> ToolResult:
        outcome: Any = call.status if call.status in ("success", "denied") else "failed"
        result = ToolResult(request, call.text, outcome)
        if (tool := self._tools.get(request.name)) and len(call.text) > tool.max_chars:
            number = len(self.built_ins.long_results) + 1
            self.built_ins.long_results[number] = call.text, tool.max_chars
            session_text = f"{call.text[: tool.max_chars]}\n[The rest of this result is left out.]"
            result = ToolResult(request, format_page(number, call.text, 0, tool.max_chars), outcome, session_text)
        label = f"[step {call.step}] " if call.step and self._invocation.cites_steps else ""
        warning = f"\n{warnings[request.name]}" if request.name in warnings and call.status == "failed" else ""
        if label or warning:
            result = replace(
                result,
                content=label + result.content + warning,
                history_content=result.history_content or result.content,
            )
        return result


def _build_duplicate_result(request: ToolRequest, first_index: int, first_result: ToolResult) -> ToolResult:
    text = (
        f"Not run again: this call is identical to call {first_index + 1} of the same reply, and identical writes in "
        f"one reply run at most once. See the result of that call ({first_result.outcome})."
    )
    if first_result.outcome == "success":
        text += " Only if the task needs it done twice, call it again in a later reply."
    return ToolResult(request, text, first_result.outcome)


def format_output(output: Any) -> str:
    """Return `output` as text or JSON, without the marks of unset fields that its keys may have."""
    return output if isinstance(output, str) else json.dumps(json.loads(dump_marked(output)), ensure_ascii=False)


def format_outcome(outcome: Outcome[Any]) -> str:
    """Format an agent's outcome for another agent's prompt."""
    prefix = f"[Partial result: {outcome.message}]\n" if outcome.status == "partial" else ""
    return prefix + ("" if outcome.output is None else format_output(outcome.output))


def mark_partial(outcome: Outcome[Any], code: str, message: str) -> Outcome[Any]:
    """Downgrade a plain success. Any other outcome, such as a hand-over, keeps its own code."""
    is_plain_success = outcome.status == "success" and not outcome.code
    return replace(outcome, status="partial", code=code, message=message) if is_plain_success else outcome

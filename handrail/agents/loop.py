"""The agent loop: call the model, run the tools that it requests, and repeat. Every strategy is built on it."""

import contextlib
import json
from collections.abc import Collection
from typing import Any

from handrail.agents.conversation import ConversationBuffer, is_empty_reply
from handrail.agents.invocation import AgentInvocation, InternalCall
from handrail.agents.output_validation import OutputFormat, build_answer_format
from handrail.agents.tool_dispatch import ToolDispatcher
from handrail.client.records import Outcome
from handrail.core.error_codec import attach_failed_steps
from handrail.core.errors import HandrailError, InvalidInput, InvalidOutput, LimitExceeded
from handrail.core.values.digest import compute_digest
from handrail.core.values.field_marks import has_marks, load_marked
from handrail.engine.runtime.replay import Replay
from handrail.engine.steps import ActiveStep
from handrail.models.base import Conversation
from handrail.models.spending import BudgetExhausted

_FINAL_ANSWER_PROMPT = "Stop here: {} Call no more tools. Answer now with what you have, and say what is missing."
_RETRY_PROMPT = "Your reply was empty. Repeat no call that succeeded. Go on, or answer and say what has been done."


async def run_agent_loop(
    invocation: AgentInvocation,
    prompt: str,
    purpose: str = "answer",
    round: int = 0,
    *,
    step_id: str | None = None,
    role: str | None = None,
    tools: Collection[str] | None = None,
    format: OutputFormat | None = None,
) -> Outcome[Any]:
    """Run one conversation. `role` is appended to the agent's instructions, and `tools` restricts its tools.

    The output consists of JSON values as from `load_marked`. It is None if a limit left no answer.
    """
    snapshot, is_answer = invocation.snapshot, purpose == "answer"
    format = format or (build_answer_format(invocation) if is_answer else OutputFormat())
    dispatcher, instructions = ToolDispatcher(invocation, tools, purpose), snapshot.instructions
    if role or format.instructions:
        instructions = "\n\n".join(filter(None, [instructions, role, format.instructions]))
    name = invocation.agent.name if is_answer else f"{invocation.agent.name}.{purpose}"
    name += f".{step_id}" if step_id else ""
    opening = Conversation(instructions, dispatcher.specs, [prompt], purpose, 0 if purpose == "step" else round)
    buffer = ConversationBuffer(invocation, name, round, opening)
    reask_count, has_replied_empty = 0, False
    while not (stop_reason := await invocation.budget.start_turn(dispatcher.loop_detector.pop_violation())):
        try:
            reply = await buffer.request_reply()
        except BudgetExhausted as error:
            stop_reason = str(error)
            break
        if calls := reply.calls:
            await dispatcher.dispatch_calls(reply, calls, buffer)
            if dispatcher.built_ins.hand_over_outcome:
                return dispatcher.built_ins.hand_over_outcome
            has_replied_empty = False
            continue
        if is_empty_reply(reply):
            if has_replied_empty:
                return _build_empty_outcome(invocation, buffer, is_answer)
            has_replied_empty = True
            buffer.add_turn(_RETRY_PROMPT)
            continue
        checked = await _check_answer(invocation.replay, buffer, format, reply.text)
        if "problem" not in checked:
            return Outcome("success", checked["output"], evidence=checked["evidence"])
        if (reask_count := reask_count + 1) > snapshot.limits.reasks:
            invalid = InvalidOutput(f"{name} gave no acceptable answer in {reask_count} tries: {checked['problem']}")
            return _fall_back_or_raise(invocation, attach_failed_steps(invalid, [buffer.last_step]), is_answer)
        buffer.add_turn(f"Your answer was not accepted: {checked['problem']}\nPut that right. {format.instructions}")
    if buffer.request_count or (is_answer and invocation.parent is None):
        buffer.add_turn(_FINAL_ANSWER_PROMPT.format(stop_reason))
        with contextlib.suppress(BudgetExhausted):
            reply = await buffer.request_reply(is_final=True)
            if not reply.calls:
                checked = await _check_answer(invocation.replay, buffer, format, reply.text)
                if "problem" not in checked:
                    return Outcome("partial", checked["output"], LimitExceeded.code, stop_reason, checked["evidence"])
    if is_answer and (snapshot.output or snapshot.fallback_reply):
        return _fall_back_or_raise(invocation, LimitExceeded(stop_reason), is_answer)
    return Outcome("partial", "" if is_answer else None, LimitExceeded.code, stop_reason)


async def _check_answer(replay: Replay, buffer: ConversationBuffer, format: OutputFormat, text: str) -> Any:
    """Return a dict of "problem", or of "output" and "evidence". It is journaled, as a deploy may change the type."""
    if (validate := format.validate) is None:
        return {"output": text, "evidence": []}
    reply_step = buffer.last_step

    def check_text(step: ActiveStep) -> dict[str, Any]:
        try:
            stored, evidence = validate(text)
        except InvalidInput as error:
            if buffer.is_streamed:
                step.host.emit_event(step, "reset", {"step": reply_step, "agent": buffer.label})
            return {"problem": str(error)}
        return {"output": json.loads(stored), "evidence": evidence} | ({"marked": stored} if has_marks(stored) else {})

    call = InternalCall(f"{buffer.label}.check", check_text)
    checked = await replay.request_step(call, f"{reply_step}:{compute_digest(text)}")
    return {**checked, "output": load_marked(checked["marked"])} if "marked" in checked else checked


def _build_empty_outcome(invocation: AgentInvocation, buffer: ConversationBuffer, is_answer: bool) -> Outcome[Any]:
    """A model step returns an empty reply only after a write. Failing the run would report that write as not done."""
    tools = ", ".join(dict.fromkeys(write.tool for write in invocation.writes))
    message = f"{buffer.label} gave an empty reply after these writes finished: {tools}."
    if not is_answer:  # The later conversations of a plan list the writes.
        return Outcome("success", message)
    if invocation.snapshot.output and invocation.snapshot.fallback_reply is None:  # No value of that type exists.
        raise attach_failed_steps(InvalidOutput(message), [buffer.last_step])
    return Outcome("partial", load_marked(invocation.snapshot.fallback_reply or '""'), "empty_reply", message)


def _fall_back_or_raise(invocation: AgentInvocation, error: HandrailError, is_answer: bool) -> Outcome[Any]:
    if not is_answer or invocation.snapshot.fallback_reply is None:
        raise error
    return Outcome("partial", load_marked(invocation.snapshot.fallback_reply), error.code, str(error))

"""The tools that Handrail offers to a model, each only when the agent's configuration needs it."""

import json
from functools import cache
from typing import Annotated, Any

from pydantic import Field

from handrail.agents.invocation import MAX_NOTE_CHARS, AgentInvocation
from handrail.agents.json_text import accept_arguments, find_json
from handrail.agents.memory.long_term import MAX_CONCLUSION_CHARS
from handrail.agents.tool_call import ToolCallResult
from handrail.client.records import Note, Outcome
from handrail.core.errors import InvalidInput, Rejected
from handrail.core.values.codec import Codec
from handrail.core.values.digest import compute_digest
from handrail.core.values.field_marks import load_marked
from handrail.core.values.signature import Contract
from handrail.engine.steps import ActiveStep, DecisionMessage, DecisionRequired, Done, Failed, RequestKind
from handrail.models.base import ToolRequest, ToolSpec
from handrail.store.steps import StepRow
from handrail.tools.approval import Approval
from handrail.tools.definition import BAD_ARGUMENTS_PREFIX
from handrail.tools.questions import DecisionCall, Question

BUILT_IN_NAMES = ("read_result", "hand_over", "remember", "write_whiteboard", "read_whiteboard")
BUILT_IN_WRITE_NAMES = ("hand_over", "remember", "write_whiteboard")
MAX_CONCLUSIONS = 20
ANY_APPROVER = Approval(allow_self=True)
_NoteText = Annotated[str, Field(min_length=1, max_length=MAX_NOTE_CHARS)]
_ConclusionText = Annotated[str, Field(min_length=1, max_length=MAX_CONCLUSION_CHARS)]


class BuiltInTools:
    """The built-in tools of one conversation. A model reads their signatures and docstrings, so those are frozen."""

    def __init__(self, invocation: AgentInvocation) -> None:
        self._invocation = invocation
        self.long_results: dict[int, tuple[str, int]] = {}  # Each value is the text and its page size.
        self.hand_over_outcome: Outcome[Any] | None = None

    async def call_tool(self, request: ToolRequest) -> ToolCallResult:
        codec, text = get_built_in_contract(request.name).arguments, request.arguments
        try:
            stored = accept_arguments(codec, text) if self._invocation.snapshot.revision > 1 else find_json(text)
            arguments = codec.decode(stored)
        except InvalidInput as error:
            return ToolCallResult("malformed", f"{BAD_ARGUMENTS_PREFIX}{request.name}: {error}")
        result: ToolCallResult = await getattr(self, request.name)(**arguments)
        return result

    async def read_result(self, result: int, offset: Annotated[int, Field(ge=0)] = 0, find: str = "") -> ToolCallResult:
        """Read more of a tool's result that was too long to show.

        Args:
            result: The number that the result's last line gives.
            offset: The character to begin at.
            find: Begin just before the next place that has this text.
        """
        if result not in self.long_results:
            message = f"There is no long result {result}. There are: {list(self.long_results)}."
            return ToolCallResult("malformed", message)
        text, page_size = self.long_results[result]
        if find:
            if (index := text.find(find, offset)) < 0:
                return ToolCallResult("success", f"That text does not occur after character {offset:,}.")
            offset = max(index - page_size // 10, offset)
        return ToolCallResult("success", format_page(result, text, offset, page_size))

    async def hand_over(self, reason: _NoteText) -> ToolCallResult:
        """Hand the task to a person, when you cannot or must not finish it. Their answer is the final one.

        Args:
            reason: What you have done, and what they need to do.
        """
        agent = self._invocation.agent
        question = f"{agent.name} hands over: {reason}"
        try:
            answer = await ask_person(
                self._invocation, "hand_over", question, agent.contract.result, compute_digest(reason)
            )
        except Rejected as error:
            return ToolCallResult("denied", f"{error} Answer as well as you can, and say what is missing.")
        self.hand_over_outcome = Outcome("success", answer, "handed_over", reason)
        return ToolCallResult("success", "A person has answered.")

    async def remember(self, conclusion: _ConclusionText, steps: list[int] = ()) -> ToolCallResult:  # type: ignore[assignment]
        """Keep a confirmed conclusion that will help in later tasks. Never keep a guess, a plan or a secret.

        Args:
            conclusion: One fact, which can be understood alone.
            steps: The [step N] numbers of the tool results that confirm it, if results have such numbers.
        """
        invocation = self._invocation
        assert invocation.snapshot.learns
        memory, confirmed_by = invocation.snapshot.learns
        if len(invocation.conclusions) >= MAX_CONCLUSIONS:
            return ToolCallResult("refused", f"Not kept: one task keeps at most {MAX_CONCLUSIONS} conclusions.")
        if confirmed_by == "approval":
            try:
                call = _ConclusionApprovalCall(invocation.agent.name, memory, conclusion)
                source = f"confirmed by {await invocation.request_step(call, compute_digest(conclusion))}"
            except Rejected as error:
                return ToolCallResult("denied", str(error))
        elif steps and set(steps) <= invocation.succeeded_calls.keys():
            source = ", ".join(f"{invocation.succeeded_calls[step]} (step {step})" for step in dict.fromkeys(steps))
        else:
            message = "Not kept: cite the steps that confirm it. Each must be a call that succeeded."
            return ToolCallResult("refused", message)
        invocation.conclusions.append((conclusion, source))
        return ToolCallResult("success", "It will be kept if this task ends in success.")

    async def write_whiteboard(self, finding: _NoteText) -> ToolCallResult:
        """Put one short finding on the team's whiteboard, for the other members."""
        assert self._invocation.board
        await self._invocation.board.post_note(Note(self._invocation.agent.name, "finding", finding))
        return ToolCallResult("success", "Written.")

    async def read_whiteboard(self) -> ToolCallResult:
        """Read the tasks, results and findings of the whole team."""
        assert self._invocation.board
        return ToolCallResult("success", self._invocation.board.format_notes())


def format_page(number: int, text: str, offset: int, page_size: int) -> str:
    end = min(offset + page_size, len(text))
    more = f" For more, call read_result with result={number} and offset={end}." if end < len(text) else ""
    return f"{text[offset:end]}\n[Characters {min(offset, end):,} to {end:,} of {len(text):,}.{more}]"


@cache
def get_built_in_contract(name: str) -> Contract:
    return Contract.from_function(name, getattr(BuiltInTools.__new__(BuiltInTools), name))


@cache
def get_built_in_spec(name: str) -> ToolSpec:
    return ToolSpec(name, *get_built_in_contract(name).documented)


async def ask_person(invocation: AgentInvocation, step_name: str, question: str, codec: Codec, key: object) -> Any:
    """Return a person's answer as JSON values. Raises Rejected if they decline or the request expires."""
    call = _AgentQuestion(question, codec, invocation.agent.hand_over or ANY_APPROVER)
    call.name = f"{invocation.agent.name}.{step_name}"
    return await invocation.request_step(call, key)


class _AgentQuestion(Question):
    def decode_result(self, row: StepRow) -> Any:
        return load_marked(row.output or "null")


class _ConclusionApprovalCall(DecisionCall):
    """Requests approval to store a conclusion, and returns the approver's id."""

    def __init__(self, agent: str, memory: str, conclusion: str) -> None:
        self.name, self._memory, self._conclusion = f"{agent}.remember", memory, conclusion

    def build_request(self, step: ActiveStep) -> DecisionRequired:
        step.row.input = json.dumps({"conclusion": self._conclusion})
        policy = Approval(allow_edit=False).policy.encode()
        return DecisionRequired(RequestKind.TOOL, f'Approve to keep this in the memory "{self._memory}"', policy=policy)

    def apply_decision(self, decision: DecisionMessage) -> Done | Failed:
        return Done(json.dumps(decision.by)) if decision.verdict == "approve" else decision.to_failure("remember")

    def decode_result(self, row: StepRow) -> Any:
        return json.loads(row.output or "null")

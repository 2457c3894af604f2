"""Strategies for several agents. The members execute in their leader's run, use its budget and share a whiteboard."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from handrail.agents.definition import AgentDefinition, get_agent_definition
from handrail.agents.invocation import MAX_NOTE_CHARS, AgentInvocation, AgentRole, Whiteboard, gather_all
from handrail.agents.loop import run_agent_loop
from handrail.agents.output_validation import build_typed_format
from handrail.agents.tool_dispatch import format_outcome, format_output, mark_partial
from handrail.client.records import Note, Outcome
from handrail.core.error_codec import merge_failed_steps
from handrail.core.errors import DefinitionError, HandrailError, InvalidInput, LimitExceeded
from handrail.core.text import truncate_text
from handrail.tools.definition import MAX_OUTPUT_CHARS

_SUPERVISOR_PROMPT = (
    "You lead a team: {}. Give each member a task that can be understood alone. They report to you, and only you "
    "decide what comes next and what the answer is."
)
_REVIEW_PROMPT = "Do not do the task. Review the proposals, choose the best by its author's name, and say why."
_ACT_PROMPT = "Act on the chosen proposal as far as the task asks, and answer."


class Team:
    kind: ClassVar[str]
    _min_members: ClassVar[int] = 2

    def __init__(self, *agents: Any) -> None:
        agents = tuple(agents[0]) if len(agents) == 1 and isinstance(agents[0], list | tuple) else agents
        self.members: Sequence[AgentDefinition] = list(filter(None, map(get_agent_definition, agents)))
        name = type(self).__name__
        if not self._min_members <= len(self.members) == len(agents):
            raise DefinitionError(f"{name} takes {self._min_members} or more agents from app.agent(), got {agents!r}.")
        if len(set(self.members)) < len(agents) and not isinstance(self, Pipeline):
            raise DefinitionError(f"{name} takes each agent only once, got {agents!r}.")

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that a run journals."""
        return {"kind": self.kind, "members": [member.name for member in self.members]}


class Supervisor(Team):
    """A strategy that gives the agent its members as tools. They cannot call other agents or hand over to a person."""

    kind, _min_members = "supervisor", 1


class Pipeline(Team):
    """A strategy that runs its agents in order, and passes each one's output to the next as input."""

    kind = "pipeline"


class Review(Team):
    """A strategy in which each member makes a proposal without writes, and the leader chooses one and acts on it."""

    kind = "review"


class Verdict(BaseModel):  # The model reads this schema, which includes the class name and any docstring.
    choice: str
    reason: str = Field(max_length=MAX_NOTE_CHARS)


async def run_supervisor(invocation: AgentInvocation, members: list[str]) -> Outcome[Any]:
    invocation.board = invocation.board or Whiteboard(invocation)
    return await run_agent_loop(invocation, invocation.prompt, role=_SUPERVISOR_PROMPT.format(", ".join(members)))


async def run_pipeline(invocation: AgentInvocation, members: list[str]) -> Outcome[Any]:
    role = replace(invocation.role, board=invocation.board or Whiteboard(invocation), history=invocation.history)
    text, input_json, first_partial = invocation.prompt, invocation.input, None
    for stage, name in enumerate(members):
        outcome = await invocation.run_sub_agent(invocation, name, stage, role, input_json, text)
        if outcome.status == "partial":
            first_partial = first_partial or outcome
            # Later stages would spend more of the budget on an incomplete input.
            if outcome.code == LimitExceeded.code and stage < len(members) - 1:
                if invocation.snapshot.output:
                    raise LimitExceeded(outcome.message)
                return Outcome("partial", format_output(outcome.output), outcome.code, outcome.message)
        text = f"The task: {invocation.prompt}\n\nFrom {name}, for you to go on with:\n{format_outcome(outcome)}"
        input_json = format_output(outcome.output)
    return Outcome("partial", outcome.output, first_partial.code, first_partial.message) if first_partial else outcome


async def run_review(invocation: AgentInvocation, members: list[str]) -> Outcome[Any]:
    board, errors = invocation.board or Whiteboard(invocation), dict[str, HandrailError]()
    # Members get no whiteboard, so that their proposals are independent.
    role = AgentRole(history=invocation.history, can_delegate=False, can_write=False)

    async def request_proposal(name: str) -> str | None:
        try:
            outcome = await invocation.run_sub_agent(invocation, name, name, role, invocation.input, invocation.prompt)
        except HandrailError as error:
            errors[name] = error
            await board.post_note(Note(name, "proposal", str(error), invocation.agent.name, "error"))
            return None
        await board.post_note(Note(name, "proposal", format_outcome(outcome), invocation.agent.name, outcome.status))
        return truncate_text(format_outcome(outcome), MAX_OUTPUT_CHARS)

    texts = await gather_all(map(request_proposal, members))
    proposals = {name: text for name, text in zip(members, texts, strict=True) if text is not None}
    if not proposals:
        first, *others = errors.values()
        merge_failed_steps(first, others)
        raise first

    def check_choice(verdict: Verdict) -> None:
        if verdict.choice not in proposals:
            raise InvalidInput(f"choice is one of: {', '.join(proposals)}")

    prompt = "\n\n".join([invocation.prompt, *(f"Proposal of {name}:\n{text}" for name, text in proposals.items())])
    output_format = build_typed_format(Verdict, check_choice)
    review = await run_agent_loop(invocation, prompt, "review", role=_REVIEW_PROMPT, tools=(), format=output_format)
    if review.output:
        choice, reason = review.output["choice"], review.output["reason"]
        await board.post_note(Note(invocation.agent.name, "verdict", reason, choice))
        prompt = f"{invocation.prompt}\n\nYou chose the proposal of {choice}, because: {reason}\n\n{proposals[choice]}"
    prompt += invocation.format_citable_steps(invocation.succeeded_calls)
    answer = await run_agent_loop(invocation, prompt, role=_ACT_PROMPT)
    return mark_partial(answer, "incomplete", f"No proposal came from {', '.join(errors)}.") if errors else answer

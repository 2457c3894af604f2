"""Plan and execute: the model writes a typed plan, independent steps run concurrently, and it scores the results."""

import asyncio
import graphlib
import itertools
import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field

from handrail.agents.built_in_tools import ask_person
from handrail.agents.definition import AgentDefinition
from handrail.agents.invocation import AgentInvocation, gather_all
from handrail.agents.loop import run_agent_loop
from handrail.agents.output_validation import OutputFormat, build_typed_format
from handrail.agents.tool_dispatch import format_outcome, get_allowed_tools, mark_partial
from handrail.client.records import Outcome
from handrail.core.errors import InvalidInput, InvalidOutput, Rejected
from handrail.core.options import check_option
from handrail.core.text import truncate_text
from handrail.core.values.digest import compute_digest
from handrail.engine.runtime.primitives import get_codec
from handrail.tools.definition import MAX_OUTPUT_CHARS

_PassScore, _StepCount = Annotated[float, Field(gt=0, le=1)], Annotated[int, Field(ge=1, le=50)]
_ROUTE_PROMPT = (
    'Do not do the task. Choose "simple" if a direct answer or a few tool calls in a row will do, and "plan" if it '
    "has several parts that can be worked on apart."
)
_PLAN_PROMPT = (
    "Do not do the task. Plan it in at most {max_steps} steps, as few as will do. A step may use only the tools that "
    'it lists, and sees only the results of the steps in its "after". Steps that do not depend on each other run at '
    "the same time."
)
_STEP_PROMPT = "You carry out one step of a plan. Do only that step, then report its result briefly, with the facts."
_ANSWER_PROMPT = "Answer from the results that follow the task."
_REFLECT_PROMPT = (
    "Do not do the task. Score from 0 to 1 how well the results are enough to answer it, and name the gap. Below "
    "{pass_score}, give a whole revised plan of at most {max_steps} steps. A step that you keep unchanged keeps its "
    "result, and is not run again."
)


@dataclass(frozen=True, kw_only=True)
class PlanAndExecute:
    """A strategy that plans a task, runs independent steps concurrently, and revises the plan if needed.

    Args:
        route: Whether the model may first choose the plain agent loop for a simple task.
        reflect: Whether the model scores the results, and revises the plan if the score is below `pass_score`.
        revisions: The maximum number of revised plans, from 0 to 2.
    """

    route: bool = True
    reflect: bool = True
    revisions: int = 2
    pass_score: float = 0.7
    max_steps: int = 8
    members: ClassVar[Sequence[AgentDefinition]] = ()

    def __post_init__(self) -> None:
        check_option("PlanAndExecute", "revisions", self.revisions, Literal[0, 1, 2])
        check_option("PlanAndExecute", "pass_score", self.pass_score, _PassScore)
        check_option("PlanAndExecute", "max_steps", self.max_steps, _StepCount)

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that a run journals."""
        return {"kind": "plan", **asdict(self)}


# The model reads the schemas of these four classes, which include their names and any docstrings.
class Route(BaseModel):
    route: Literal["simple", "plan"]


class PlanStep(BaseModel):
    id: str = Field(pattern=r"^[a-zA-Z0-9_-]{1,40}$")
    goal: str = Field(min_length=1, max_length=2000)
    after: list[str] = []
    tools: list[str] = []


class Plan(BaseModel):
    steps: list[PlanStep] = Field(min_length=1)


class Reflection(BaseModel):
    score: float = Field(ge=0, le=1)
    gap: str = Field(default="", max_length=2000)
    revision: Plan | None = None


def _check_plan(tools: Collection[str], max_steps: int, plan: Plan | None) -> None:
    if plan is None:
        return
    graph = {step.id: step.after for step in plan.steps}
    if not len(graph) == len(plan.steps) <= max_steps:
        raise InvalidInput(f"a plan has at most {max_steps} steps, each with an id of its own")
    for step in plan.steps:
        if unknown := set(step.after) - graph.keys():
            raise InvalidInput(f'the step "{step.id}" comes after "{min(unknown)}", which is no step')
        if unknown := set(step.tools) - set(tools):
            raise InvalidInput(f'the step "{step.id}" lists "{min(unknown)}", which is no tool')
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        raise InvalidInput(f"these steps wait for each other: {', '.join(error.args[1][1:])}") from None


def _hash_steps(plan: Plan) -> dict[str, str]:
    """Hash each step's goal, tools and dependencies, so that a renamed step has the same identity."""
    steps, hashes = {step.id: step for step in plan.steps}, dict[str, str]()
    for id in graphlib.TopologicalSorter({step.id: step.after for step in plan.steps}).static_order():
        step = steps[id]
        hashes[id] = compute_digest(
            [step.goal.casefold().split(), set(step.tools), {hashes[parent] for parent in step.after}]
        )
    return hashes


class Planner:
    def __init__(self, invocation: AgentInvocation, **settings: Any) -> None:
        self._invocation, self._settings = invocation, PlanAndExecute(**settings)
        tools = get_allowed_tools(invocation)
        self._check_plan = partial(_check_plan, tools, self._settings.max_steps)
        tool_lines = (f"- {name} ({tool.effect}): {tool.spec.description}" for name, tool in tools.items())
        self._task = f"Task: {invocation.prompt}\n\nTools:\n" + ("\n".join(tool_lines) or "none")
        self._results: dict[str, tuple[PlanStep, Outcome[Any]]] = {}  # It has the steps of all rounds by identity.
        self._tried_plans: list[set[str]] = []

    async def run_rounds(self) -> Outcome[Any]:
        invocation, settings = self._invocation, self._settings
        if settings.route and await self._is_simple():
            return await run_agent_loop(invocation, invocation.prompt)
        plan, shortfall = await self._request_plan(0, self._task), None
        for round in range(settings.revisions + 1):
            if plan is None:
                break
            shortfall = await self._execute_plan(plan, round)
            if not settings.reflect:
                break
            plan, shortfall = await self._review_results(plan, round, shortfall)
        missing_note = f"\n\nThis is still missing; say so: {shortfall}" if shortfall else ""
        citations = invocation.format_citable_steps(invocation.succeeded_calls)
        prompt = f"{invocation.prompt}\n\n{self._format_results()}{citations}{missing_note}"
        answer = await run_agent_loop(invocation, prompt, role=_ANSWER_PROMPT, tools=())
        return mark_partial(answer, "incomplete", shortfall) if shortfall else answer

    async def _query_model(self, purpose: str, round: int, role: str, prompt: str, format: OutputFormat) -> Any:
        """Run a conversation without tools, and return its output, or None if a limit stopped it."""
        role = role.format(**asdict(self._settings))
        outcome = await run_agent_loop(self._invocation, prompt, purpose, round, role=role, tools=(), format=format)
        return outcome.output

    async def _is_simple(self) -> bool:
        try:
            route = await self._query_model("route", 0, _ROUTE_PROMPT, self._task, build_typed_format(Route))
        except InvalidOutput:  # A model that cannot route will not plan well either.
            return True
        return bool(route != {"route": "plan"})

    async def _request_plan(self, round: int, prompt: str) -> Plan | None:
        plan = await self._query_model("plan", round, _PLAN_PROMPT, prompt, build_typed_format(Plan, self._check_plan))
        return Plan(**plan) if plan else None

    async def _execute_plan(self, plan: Plan, round: int) -> str | None:
        """Run the steps of `plan`. Return a message that lists the unfinished ones, or None."""
        identities, steps = _hash_steps(plan), {step.id: step for step in plan.steps}
        self._tried_plans.append(set(identities.values()))
        earlier = self._format_results() if self._results else ""
        semaphore = asyncio.Semaphore(self._invocation.snapshot.limits.parallel_tools)
        branches: dict[str, asyncio.Task[Outcome[Any]]] = {}

        async def execute_step(step: PlanStep) -> Outcome[Any]:
            dependencies = {id: await branches[identities[id]] for id in step.after}
            if (previous := self._results.get(identities[step.id])) and previous[1].status == "success":
                return previous[1]
            outcome: Outcome[Any]
            if unfinished := [id for id, result in dependencies.items() if result.status != "success"]:
                outcome = Outcome("partial", None, "incomplete", f'Not run, as "{unfinished[0]}" fell short.')
            else:
                parts = [f"The whole task: {self._invocation.prompt}"]
                parts += [f"From earlier plans; do none of it again.\n{earlier}"] * bool(earlier)
                parts += [_format_step_result(steps[id], outcome) for id, outcome in dependencies.items()]
                prompt = "\n\n".join([*parts, f"Your step: {step.goal}"])
                async with semaphore:
                    outcome = await run_agent_loop(
                        self._invocation, prompt, "step", round, step_id=step.id, role=_STEP_PROMPT, tools=step.tools
                    )
            self._results[identities[step.id]] = step, outcome
            return outcome

        for step in plan.steps:
            if identities[step.id] not in branches:  # Identical steps run once.
                branches[identities[step.id]] = asyncio.create_task(execute_step(step))
        await gather_all(branches.values())
        unfinished = [step.goal for step in plan.steps if branches[identities[step.id]].result().status != "success"]
        return f"These steps were not finished: {'; '.join(unfinished)}" if unfinished else None

    async def _review_results(self, plan: Plan, round: int, shortfall: str | None) -> tuple[Plan | None, str | None]:
        """Return the revised plan, or None to stop, and a description of what is still missing."""
        state = f"{self._task}\n\nPlan: {json.dumps(plan.model_dump())}\n\n{self._format_results()}"
        output_format = build_typed_format(Reflection, lambda reflection: self._check_plan(reflection.revision))
        try:
            output = await self._query_model("reflect", round, _REFLECT_PROMPT, state, output_format)
        except InvalidOutput:
            return None, shortfall or "The results could not be checked."
        if output is None:
            return None, shortfall
        reflection = Reflection(**output)
        if reflection.score >= self._settings.pass_score:
            return None, None
        gap = reflection.gap or "The results are not enough."
        if round == self._settings.revisions:
            return None, gap
        if reflection.revision and set(_hash_steps(reflection.revision).values()) not in self._tried_plans:
            return reflection.revision, gap
        name = self._invocation.agent.name
        question = f"{name} has no new plan for this gap: {gap} Say how to go on, or decline to stop."
        try:
            advice = await ask_person(self._invocation, "stuck", question, get_codec(str), round)
        except Rejected:
            return None, gap
        return await self._request_plan(round + 1, f"{state}\n\nThe gap: {gap}\n\nA person advises: {advice}"), gap

    def _format_results(self) -> str:
        return "\n\n".join(itertools.starmap(_format_step_result, self._results.values())) or "There are no results."


def _format_step_result(step: PlanStep, outcome: Outcome[Any]) -> str:
    return f'Result of "{step.id}" ({step.goal}):\n{truncate_text(format_outcome(outcome), MAX_OUTPUT_CHARS)}'

"""The changes that an evaluation applies to the workflow of a case."""

import copy
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from handrail.agents.agent import Agent
from handrail.agents.instructions import InstructionSource
from handrail.agents.strategies.planning import PlanAndExecute
from handrail.client.base import build_unknown_workflow_error
from handrail.client.workflow import Workflow
from handrail.core.errors import InvalidInput
from handrail.core.text import check_name
from handrail.models.base import ChatModel
from handrail.models.model import Model

CURRENT = "current"


@dataclass(frozen=True)
class Variant:
    """A version of a workflow or agent to evaluate. A setting of None keeps the current definition.

    Args:
        workflow: The workflow or agent to run instead of each case's own.
        planner: Whether the agent uses PlanAndExecute. `reflector` sets its `reflect` option.
        memory: False removes the agent's memories.
    """

    name: str = CURRENT
    _: KW_ONLY
    workflow: str | None = None
    model: ChatModel | str | None = None
    instructions: InstructionSource = None
    planner: bool | None = None
    reflector: bool | None = None
    memory: bool | None = None

    def __post_init__(self) -> None:
        check_name("A variant's name", self.name)

    def _build_workflow(self, workflows: Mapping[str, Workflow[..., Any]], case_workflow: str) -> Workflow[..., Any]:
        name = self.workflow or case_workflow
        if name not in workflows:
            raise build_unknown_workflow_error(name, workflows)
        workflow = workflows[name]
        if (self.model, self.instructions, self.planner, self.reflector, self.memory) == (None,) * 5:
            return workflow
        if not isinstance(workflow, Agent):
            raise InvalidInput(f"The variant {self.name} changes an agent, but {name} is a workflow.")
        changed = copy.copy(workflow)
        agent = changed.definition = replace(workflow.definition)
        if self.model is not None:
            agent.model = self.model if isinstance(self.model, ChatModel) else Model(self.model)
        if self.instructions is not None:
            agent.instructions = self.instructions
        if self.memory and not agent.memories:
            raise InvalidInput(f"{name} has no memory for the variant {self.name} to turn on.")
        agent.memories = () if self.memory is False else agent.memories
        if (self.planner, self.reflector) != (None, None):
            agent.strategy = self._build_strategy(name, agent.strategy)
        return changed

    def _build_strategy(self, name: str, current: object) -> PlanAndExecute | None:
        if not isinstance(current, PlanAndExecute | None):
            raise InvalidInput(f"{name} leads a team, so the variant {self.name} cannot change its planner.")
        plan = None if self.planner is False else current or (PlanAndExecute() if self.planner else None)
        if plan is None and self.reflector:
            raise InvalidInput(f"The variant {self.name} has a reflector and no planner. Pass planner=True too.")
        return plan if plan is None or self.reflector is None else replace(plan, reflect=self.reflector)

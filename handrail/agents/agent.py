"""The public Agent class, and the validation of the options of `app.agent()`. `runner` executes an agent.

The report of `handrail check` on an agent's definition.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypedDict

from pydantic import Field, InstanceOf, SkipValidation

from handrail.agents.built_in_tools import ANY_APPROVER, BUILT_IN_NAMES
from handrail.agents.definition import AgentDefinition, Claims, FieldsContract, NoModel, build_contract
from handrail.agents.instructions import Instructions, InstructionSource
from handrail.agents.limits import Context, Limits
from handrail.agents.memory.long_term import Memory
from handrail.agents.runner import run_root_agent
from handrail.agents.snapshot import describe_tools
from handrail.agents.strategies.planning import PlanAndExecute
from handrail.agents.strategies.teams import Pipeline, Review, Supervisor, Team
from handrail.client.context import ClientContext
from handrail.client.records import Outcome
from handrail.client.workflow import Workflow
from handrail.core.errors import DefinitionError, HandrailError, InvalidInput
from handrail.core.options import check_options
from handrail.core.values.field_marks import dump_marked
from handrail.engine.runtime.replay import get_current_replay
from handrail.models.base import ChatModel, Conversation, ToolSpec
from handrail.models.model import Model
from handrail.tools.approval import Approval
from handrail.tools.definition import TOOL_NAME
from handrail.tools.tool import Tool


class AgentOptions(TypedDict, total=False):
    model: Annotated[ChatModel | str, Field(description='a name such as "openai:gpt-6.1-sol", or a Model')]
    instructions: Annotated[InstructionSource, Field(description="a str, a function of ctx, or Instructions")]
    description: str
    tools: Annotated[Sequence[SkipValidation[Tool[..., Any] | Agent[Any]]], Field(description="a list")]
    input: Any
    limits: Limits | None
    context: Context | None
    evidence: Annotated[bool | Claims, Field(description='a bool, or claims by tool such as {"refund": "refunded"}')]
    fallback_reply: Any
    hand_over: Annotated[bool | InstanceOf[Approval], Field(description="a bool, or an Approval of who may answer")]
    memory: Annotated[Memory | Sequence[Memory] | None, Field(description="a result of app.memory(), or a list")]
    strategy: Annotated[
        PlanAndExecute | Team | None, Field(description="PlanAndExecute, Supervisor, Pipeline or Review")
    ]


class _AllAgentOptions(AgentOptions, total=False):
    output: Any  # AgentOptions omits it, because the overloads of `app.agent()` infer the result type from it.


class Agent[R](Workflow[..., R]):
    """A workflow that calls a model and its tools until the model answers. Create one with `app.agent()`."""

    def __init__(
        self, backend: ClientContext, name: str, output: Any, options: AgentOptions, workflows: Mapping[str, Any]
    ) -> None:
        super().__init__(backend, name, self._call_function)
        self.definition = replace(_build_definition(name, output, options), workflows=workflows)
        self.contract, self.__doc__ = self.definition.contract, options.get("description")

    async def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        """Run the agent as steps of the awaiting workflow's run, and return its output."""
        return (await self._run_agent(*self._bind_awaited(args, kwargs))).output  # type: ignore[return-value]

    async def attempt(self, /, *args: Any, **kwargs: Any) -> Outcome[R]:
        """Run the agent in the awaiting workflow, and return its Outcome. A HandrailError becomes an error outcome."""
        arguments, input_error = self._bind_awaited(args, kwargs)
        try:
            return await self._run_agent(arguments, input_error)
        except HandrailError as error:
            return Outcome("error", code=error.code, message=str(error))

    def check_priced(self) -> None:
        """Raise an error if this agent or a sub-agent uses a model of unknown price."""
        self.definition.check_priced("max_cost")

    def _bind_awaited(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> tuple[Any, str | None]:
        """Return the validated input, and the error message for an undeclared field.

        The setup step raises that error, so that a run whose journal has accepted the input still replays.
        """
        if isinstance(self.contract, FieldsContract) and self.contract.is_instance_call(args, kwargs):
            fields, error = self.contract.split_instance(args[0])
            return self._validate_inline_call((), fields), error
        return self._validate_inline_call(args, kwargs), None

    async def _call_function(self, arguments: Any) -> Any:
        return (await self._run_agent(arguments)).output

    async def _run_agent(self, arguments: Any, input_error: str | None = None) -> Outcome[R]:
        agent = self.definition
        input = arguments["prompt"] if agent.takes_text else arguments
        outcome = await run_root_agent(get_current_replay(self.name), agent, input, input_error)
        if agent.returns_text:
            return outcome
        return replace(outcome, output=self.contract.result.decode(dump_marked(outcome.output)))


def _build_definition(name: str, output: Any, options: AgentOptions) -> AgentDefinition:
    check_options(f"the agent {name}", _AllAgentOptions, options)
    strategy, input = options.get("strategy"), options.get("input")
    if isinstance(strategy, Pipeline | Review):
        input = input or strategy.members[0].input
    if isinstance(strategy, Pipeline):
        _check_pipeline(name, strategy.members, output, options)
        output = strategy.members[-1].output
    elif "model" not in options:
        raise DefinitionError(f'The agent {name} needs a model, such as model="anthropic:claude-sonnet-5-5".')
    input, output, model = input or str, output or str, options.get("model") or NoModel()
    hand_over, memory = options.get("hand_over"), options.get("memory") or ()
    agent = AgentDefinition(
        name=name,
        contract=build_contract(name, input, output, options.get("description", "")),
        model=model if isinstance(model, ChatModel) else Model(model),
        input=input,
        output=output,
        instructions=options.get("instructions"),
        limits=options.get("limits") or Limits(),
        context=options.get("context") or Context(),
        strategy=strategy,
        hand_over=ANY_APPROVER if hand_over is True else hand_over or None,
        memories=[memory] if isinstance(memory, Memory) else list(memory),
    )
    _add_tools(agent, options.get("tools", ()), strategy.members if isinstance(strategy, Supervisor) else ())
    _add_output_rules(agent, options.get("fallback_reply"), options.get("evidence", False))
    if sum(bool(memory.learn) for memory in agent.memories) > 1:
        raise DefinitionError(f"{name} can learn into only one memory. Create the others with learn=False.")
    if agent.hand_over and (agent.hand_over.quorum > 1 or agent.hand_over.when):
        raise DefinitionError(f"hand_over of {name} always takes one answer. Remove quorum= and when= from it.")
    return agent


def _check_pipeline(name: str, stages: Sequence[AgentDefinition], output: Any, options: AgentOptions) -> None:
    if unused := options.keys() - {"strategy", "input", "description", "limits", "context", "model"}:
        raise DefinitionError(f"{name} is a pipeline, so it ignores {min(unused)}=. Pass that to one of its stages.")
    if output not in (None, stages[-1].output):
        raise DefinitionError(f"The output of {name} is that of its last stage, {stages[-1].name}. Remove output=.")
    for previous, stage in itertools.pairwise(stages):
        if previous.returns_text and not stage.takes_text:
            raise DefinitionError(f"{stage.name} takes typed input, so give {previous.name} an output= to match.")


def _add_tools(agent: AgentDefinition, tools: Sequence[object], team_members: Sequence[AgentDefinition]) -> None:
    if invalid := [tool for tool in tools if not isinstance(tool, Tool | Agent)]:
        raise DefinitionError(f"tools of {agent.name} has {invalid[0]!r}, which is not a tool. Add @app.tool to it.")
    agent.tools = {tool.name: tool.definition for tool in tools if isinstance(tool, Tool)}
    sub_agents = [*(tool.definition for tool in tools if isinstance(tool, Agent)), *team_members]
    agent.sub_agents = {sub_agent.name: sub_agent for sub_agent in sub_agents}
    for name in agent.sub_agents:
        if not TOOL_NAME.fullmatch(name) or name in agent.tools:
            raise DefinitionError(f"The sub-agent {name!r} needs a unique tool name: 1 to 64 letters, digits, _ or -.")
    names = {*agent.tools, *agent.sub_agents}
    if reserved := names.intersection(BUILT_IN_NAMES):
        raise DefinitionError(f"{min(reserved)} is the name of a built-in agent tool. Pass another name= for yours.")
    if unknown := agent.limits.calls.keys() - names:
        raise DefinitionError(f"Limits.calls of {agent.name} names {min(unknown)!r}, which is not one of its tools.")


def _add_output_rules(agent: AgentDefinition, fallback_reply: Any, evidence: bool | Claims) -> None:
    try:
        agent.fallback_reply = None if fallback_reply is None else agent.contract.result.encode(fallback_reply)
    except InvalidInput as error:
        raise DefinitionError(f"fallback_reply of {agent.name} does not fit its output type: {error}") from None
    if isinstance(evidence, bool):
        agent.claims = {} if evidence else None
        return
    agent.claims = {getattr(tool, "name", tool): claim for tool, claim in evidence.items()}
    for tool, claim in agent.claims.items():
        if all(definition.name != tool for definition in agent.list_tools()):
            raise DefinitionError(f"evidence of {agent.name} names {tool!r}, which is not one of its tools.")
        try:
            callable(claim) or re.compile(claim)
        except re.error as error:
            raise DefinitionError(f"evidence for {tool} is an invalid regular expression: {error}") from None


MANY_TOOLS = 20


@dataclass(frozen=True)
class AgentReport:
    """The result of checking one agent's definition, from `app.check_agents()`.

    Args:
        tools: The number of tools, including sub-agents.
        prompt_tokens: An estimate for the instructions and tool schemas that every model call sends.
        errors: The problems that would fail the agent's runs.
    """

    agent: str
    tools: int
    prompt_tokens: int
    errors: list[str]
    warnings: list[str]


def check_definition(agent: AgentDefinition) -> AgentReport:
    tools, source = describe_tools(agent, None, all_roles=True), agent.instructions
    text, errors = source if isinstance(source, str) else None, []
    if isinstance(source, Instructions):
        text = "\n\n".join(source.sources.values())
        fields = None if agent.takes_text else {*agent.contract.positional, *dir(agent.input)}
        errors = source._list_undefined_names(tools, fields)
    specs = [ToolSpec(name, tool["description"], tool["schema"]) for name, tool in tools.items()]
    tokens = Conversation(text, specs, []).estimate_tokens()
    if agent.limits.needs_price:
        try:
            agent.check_priced("Its cost limit")
        except ValueError as error:
            errors.append(str(error))
    warnings = [f"{tool.name} has no description. Add one for the model." for tool in specs if not tool.description]
    if len(tools) > MANY_TOOLS:
        warnings.append(f"It has {len(tools)} tools. Models choose worse among over {MANY_TOOLS}; split the agent.")
    if tokens > agent.context.tokens // 4:
        warnings.append(f"Its instructions and tools take over a quarter of its {agent.context.tokens:,} tokens.")
    return AgentReport(agent.name, len(tools), tokens, errors, warnings)

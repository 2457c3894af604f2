"""An agent as the current code defines it. A deploy can change any of this, so replay uses an AgentSnapshot instead."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Protocol

from pydantic import BaseModel

from handrail.agents.instructions import InstructionSource
from handrail.agents.limits import Context, Limits
from handrail.agents.memory.long_term import Memory
from handrail.core.errors import DefinitionError, InvalidInput, ModelError
from handrail.core.text import to_single_line
from handrail.core.values.codec import Codec
from handrail.core.values.signature import Contract
from handrail.core.values.size import get_fields
from handrail.core.values.type_adaptation import UnstorableType
from handrail.models.base import ChatModel, Completion, Conversation, ModelContext
from handrail.tools.approval import Approval
from handrail.tools.definition import ToolDefinition

Claims = Mapping[Any, str | Callable[[Any], object]]  # By tool, it detects an answer that claims that tool's effect.


@dataclass
class FieldsContract(Contract):
    """Takes the fields of the input type as arguments, so that files and JSON map onto them, or one instance of it."""

    input_type: Any = None

    def bind_arguments(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> dict[str, object]:
        if self.is_instance_call(args, kwargs):
            fields, error = self.split_instance(args[0])
            if error:
                raise InvalidInput(error)
            return fields
        if len(args) == 1 and not kwargs and isinstance(args[0], Mapping):
            return dict(args[0])
        return super().bind_arguments(args, kwargs)

    def is_instance_call(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> bool:
        return len(args) == 1 and not kwargs and self.input_type in type(args[0]).__mro__

    def split_instance(self, instance: object) -> tuple[dict[str, object], str | None]:
        """Return the fields that the input type declares, and an error message if `instance` has any other."""
        fields = {name: getattr(instance, name) for name in self.positional}
        own_fields = get_fields(instance) if isinstance(instance, BaseModel) or is_dataclass(instance) else {}
        declared = {*fields, *getattr(self.input_type, "__dataclass_fields__", ())}
        if undeclared := [name for name in own_fields if name not in declared]:
            return fields, (
                f"{undeclared[0]}: this field of {type(instance).__name__} would be dropped, since the agent's input "
                f"type {self.input_type.__name__} does not declare it. Declare it there, or pass the fields by name."
            )
        return fields, None


def _take_prompt(prompt: str) -> None: ...


def build_contract(name: str, input: Any, output: Any, description: str) -> Contract:
    result = _build_codec(f"output of {name}", output)
    if input is str:
        return Contract(Contract.from_function(name, _take_prompt).arguments, result, ("prompt",), description)
    arguments = _build_codec(f"input of {name}", input)
    fields = getattr(input, "model_fields", None) or arguments.schema.get("properties")
    if not fields or "properties" not in arguments.schema:
        raise DefinitionError(f"input of {name} must be str, or a model, dataclass or TypedDict with fields: {input}")
    return FieldsContract(arguments, result, tuple(fields), description, input_type=input)


def _build_codec(subject: str, annotation: Any) -> Codec:
    try:
        codec = Codec(annotation)
        codec.schema  # noqa: B018 (The model receives the schema, so the type must have one.)
    except UnstorableType as error:
        raise DefinitionError(f"{subject} cannot be stored: {error}") from None
    except (TypeError, RuntimeError, NameError) as error:
        raise DefinitionError(
            f"{subject} must be a type Pydantic can store: {to_single_line(str(error), 150)}"
        ) from None
    return codec


class Strategy(Protocol):
    @property
    def members(self) -> Sequence[AgentDefinition]: ...

    def get_settings(self) -> dict[str, Any]:
        """Return the settings as JSON values, with a "kind". A run follows these journaled settings, not the object."""


class NoModel(ChatModel):
    name, price = "none", (0.0, 0.0)

    async def complete(self, conversation: Conversation, ctx: ModelContext) -> Completion:
        raise ModelError("The agent that began this conversation is gone, or no longer has a model.")


@dataclass(eq=False)
class AgentDefinition:
    name: str
    contract: Contract
    model: ChatModel = field(default_factory=NoModel)
    input: Any = str
    output: Any = str
    instructions: InstructionSource = None
    tools: Mapping[str, ToolDefinition] = field(default_factory=dict)
    sub_agents: Mapping[str, AgentDefinition] = field(default_factory=dict)  # It calls these agents as tools.
    limits: Limits = field(default_factory=Limits)
    context: Context = field(default_factory=Context)
    claims: Claims | None = None  # None means that answers need no evidence.
    fallback_reply: str | None = None  # It is encoded as JSON.
    hand_over: Approval | None = None
    memories: Sequence[Memory] = ()
    strategy: Strategy | None = None
    workflows: Mapping[str, Any] = field(default_factory=dict)  # These are all the workflows of the app.
    is_removed: bool = False

    @property
    def takes_text(self) -> bool:
        return self.input is str

    @property
    def returns_text(self) -> bool:
        return self.output is str

    @property
    def members(self) -> list[AgentDefinition]:
        return [*self.sub_agents.values(), *(self.strategy.members if self.strategy else ())]

    @property
    def has_write_tools(self) -> bool:
        return any(tool.effect != "read" for tool in self.list_tools())

    def get_write_names(self) -> set[str]:
        """Return the names of the write tools of all the app's agents, and of the agents that have such tools."""
        agents = [self, *filter(None, map(get_agent_definition, self.workflows.values()))]
        tools = {name for agent in agents for name, tool in agent.tools.items() if tool.effect != "read"}
        return tools | {agent.name for agent in agents if agent.has_write_tools}

    def list_tools(self) -> list[ToolDefinition]:
        """Return the tools of this agent and of its sub-agents."""
        return [*self.tools.values(), *(tool for member in self.members for tool in member.list_tools())]

    def find_agent(self, name: str) -> AgentDefinition:
        """Return the app's agent `name`. If a deploy removed it, a placeholder lets its finished steps replay."""
        if agent := get_agent_definition(self.workflows.get(name)):
            return agent
        return AgentDefinition(name, build_contract(name, str, str, ""), workflows=self.workflows, is_removed=True)

    def check_priced(self, limit: str) -> None:
        self.model.check_priced(limit)
        for member in self.members:
            member.check_priced(limit)


def get_agent_definition(workflow: object) -> AgentDefinition | None:
    """Return the definition of `workflow` if it is an Agent. Importing Agent here would be circular."""
    return getattr(workflow, "definition", None)

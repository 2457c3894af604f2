"""The configuration that an invocation starts with.

It is journaled, so that a deploy cannot break its replay or change the prompt prefix that providers sign.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from handrail.agents.definition import AgentDefinition
from handrail.agents.instructions import AgentContext, resolve_instructions
from handrail.agents.limits import Context, Limits
from handrail.agents.memory.history import get_own_session_id, locate_history
from handrail.calls.lifespan import Lifespan
from handrail.core.errors import ToolError
from handrail.core.principal import Principal
from handrail.core.values.signature import Contract
from handrail.engine.steps import ActiveStep
from handrail.models.base import ToolSpec
from handrail.tools.definition import MAX_OUTPUT_CHARS

# Replay rebuilds a conversation, and the length of its text decides where it is summarized. A change to that text, or
# to how a journaled outcome is handled, therefore applies only to snapshots of the revision that introduced it.
# Revision 2: hidden writes are listed, an invalid or degraded read is no evidence, binary content is omitted, and the
# arguments of built-in tools may hold string-encoded containers.
REVISION = 2


@dataclass(frozen=True)
class OfferedTool:
    """A tool as it was offered to the model. The `effect` of a sub-agent is "agent"."""

    spec: ToolSpec
    effect: str
    max_chars: int


@dataclass(slots=True)
class AgentSnapshot:
    key: int  # The number of the setup step, which makes the step keys of each invocation unique.
    prompt: str | None  # It is None if the prompt is the caller's own text.
    model: str
    instructions: str | None
    limits: Limits
    context: Context
    tools: dict[str, OfferedTool]
    output: dict[str, Any] | None  # It is a JSON Schema, or None for text.
    evidence: bool
    fallback_reply: str | None
    hand_over: bool
    recalls: bool
    learns: tuple[str, str] | None  # It holds the memory's name and its `learn` option.
    strategy: dict[str, Any] | None
    past: dict[str, Any] | None
    revision: int = 1

    @classmethod
    def decode(cls, stored: dict[str, Any]) -> AgentSnapshot:
        options = {"limits": Limits(**stored["limits"]), "context": Context(**stored["context"])}
        return cls(**{**stored, **options, "tools": _decode_tools(json.dumps(stored["tools"]))})


@lru_cache(maxsize=256)
def _decode_tools(stored: str) -> dict[str, OfferedTool]:
    """Decode the tools once for all runs, since their schemas would be most of the memory of each run in flight."""
    return {
        name: OfferedTool(ToolSpec(name, tool["description"], tool["schema"]), tool["effect"], tool["max_chars"])
        for name, tool in json.loads(stored).items()
    }


def describe_tools(agent: AgentDefinition, principal: Principal | None, *, all_roles: bool = False) -> dict[str, Any]:
    def describe_tool(contract: Contract, effect: str, max_chars: int) -> dict[str, Any]:
        description, schema = contract.documented
        return {"description": description, "schema": schema, "effect": effect, "max_chars": max_chars}

    tools = {name: tool for name, tool in agent.tools.items() if all_roles or tool.is_allowed_for(principal)}
    described = {name: describe_tool(tool.contract, tool.effect, tool.max_output_chars) for name, tool in tools.items()}
    for name, sub_agent in agent.sub_agents.items():
        described[name] = describe_tool(sub_agent.contract, "agent", MAX_OUTPUT_CHARS)
    return described


async def build_snapshot(
    agent: AgentDefinition, step: ActiveStep, input: Any, prompt: str | None, *, is_root: bool
) -> dict[str, Any]:
    """Return the fields of an AgentSnapshot as JSON values. Only the root agent reads the session."""
    if agent.is_removed:
        raise ToolError(f"{agent.name} is no longer available.")
    if agent.limits.needs_price:
        agent.check_priced(f"The cost limit of {agent.name}")
    spec = step.host.spec
    principal, tool_names = Principal.decode(spec.principal), [*agent.tools, *agent.sub_agents]

    def build_context() -> AgentContext:
        today, deps = datetime.fromtimestamp(step.now(), UTC).date(), step.host.get_service(Lifespan).deps
        return AgentContext(spec.id, input, principal, spec.tenant or None, get_own_session_id(spec), today, deps)

    return {
        "key": step.row.number,
        "prompt": prompt,
        "model": agent.model.name,
        "instructions": await resolve_instructions(agent.instructions, build_context, tool_names),
        "limits": vars(agent.limits),
        "context": vars(agent.context),
        "tools": describe_tools(agent, principal),
        "output": None if agent.returns_text else agent.contract.result.schema,
        "evidence": agent.claims is not None,
        "fallback_reply": agent.fallback_reply,
        "hand_over": agent.hand_over is not None,
        "recalls": bool(agent.memories),
        "learns": next(((memory.name, memory.learn) for memory in agent.memories if memory.learn), None),
        "strategy": agent.strategy and agent.strategy.get_settings(),
        "past": await locate_history(step, agent) if is_root else None,
        "revision": REVISION,
    }

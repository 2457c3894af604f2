"""The output formats that a model is instructed to use, and their validation."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel, JsonValue

from handrail.agents.invocation import AgentInvocation
from handrail.agents.json_text import dump_exact, find_json, load_exact
from handrail.agents.tool_dispatch import format_output
from handrail.core.errors import InvalidInput
from handrail.engine.runtime.primitives import get_codec

_JSON_PROMPT = "When you are ready to answer, reply with one JSON value and nothing else. Its JSON Schema: {}"
_EVIDENCE_PROMPT = (
    'When you are ready to answer, reply with one JSON object and nothing else: {{"answer": ANSWER, "evidence": '
    '[{{"step": N, "tool": NAME}}]}}. ANSWER is {}. As evidence, cite each tool call that the answer rests on, by the '
    "[step N] label of its result. Only calls that succeeded count: never say that something was done if its call "
    "failed, was rejected or was not made."
)


@dataclass(frozen=True)
class OutputFormat:
    """`validate` returns the stored JSON and the evidence, or raises InvalidInput. The default is free text."""

    instructions: str | None = None
    validate: Callable[[str], tuple[str, list[dict[str, Any]]]] | None = None


class _Citation(BaseModel):
    step: int
    tool: str


class _Cited(BaseModel):
    answer: JsonValue
    evidence: list[_Citation]


def build_typed_format(model_type: type[BaseModel], extra_check: Callable[[Any], None] | None = None) -> OutputFormat:
    codec = get_codec(model_type)

    def validate_text(text: str) -> tuple[str, list[dict[str, Any]]]:
        value = codec.decode(find_json(text))
        if extra_check:
            extra_check(value)
        return codec.dump_for_display(value), []

    return OutputFormat(_JSON_PROMPT.format(json.dumps(codec.schema)), validate_text)


def build_answer_format(invocation: AgentInvocation) -> OutputFormat:
    schema, codec = invocation.snapshot.output, invocation.agent.contract.result
    if invocation.snapshot.evidence:
        shape = f"a value with the JSON Schema {json.dumps(schema)}" if schema else "your answer as a string"
        return OutputFormat(_EVIDENCE_PROMPT.format(shape), partial(_validate_cited_answer, invocation))
    if schema is None:
        return OutputFormat()
    return OutputFormat(
        _JSON_PROMPT.format(json.dumps(schema)), lambda text: (codec.normalize_json(find_json(text)), [])
    )


def _validate_cited_answer(invocation: AgentInvocation, text: str) -> tuple[str, list[dict[str, Any]]]:
    text = find_json(text)
    cited: _Cited = get_codec(_Cited).decode(text)
    codec = invocation.agent.contract.result
    stored = codec.normalize_json(dump_exact(load_exact(text)["answer"]))
    text = format_output(json.loads(stored))
    hint = invocation.format_citable_steps(invocation.succeeded_calls) or " No call has succeeded."
    for citation in cited.evidence:
        if invocation.succeeded_calls.get(citation.step) != citation.tool:
            raise InvalidInput(f"step {citation.step} is not a call to {citation.tool} that succeeded.{hint}")
    if invocation.succeeded_calls and not cited.evidence:
        raise InvalidInput(f"it cites no evidence.{hint}")
    for tool, claim in (invocation.agent.claims or {}).items():
        is_claimed = claim(codec.decode(stored)) if callable(claim) else re.search(claim, text, re.I)
        if is_claimed and all(citation.tool != tool for citation in cited.evidence):
            raise InvalidInput(f"it claims what only {tool} can do, and cites no such call.{hint}")
    return stored, [citation.model_dump() for citation in cited.evidence]

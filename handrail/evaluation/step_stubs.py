"""Intercepts every step of an evaluation, so that no tool runs and no approval request is created."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from handrail.agents.conversation import AgentModelCall
from handrail.agents.invocation import InternalCall
from handrail.core.errors import InvalidInput, InvalidResult, ModelError, Rejected, ToolError
from handrail.core.text import format_compact_json
from handrail.engine.steps import ActiveStep, DecisionRequired, Done, Failed, StepInterceptor, StepOutcome
from handrail.evaluation.cases import Case, RecordedAnswer, RecordedError, RecordedReply, RecordedResult
from handrail.evaluation.recording import RECORDED_VALUE_STEPS, get_child_key
from handrail.models.base import Reply, ToolRequest
from handrail.models.call import ModelCall
from handrail.statemachine.states import StepStatus
from handrail.tools.call import ToolCall
from handrail.tools.questions import Question


@dataclass(frozen=True)
class ObservedCall:
    step: int
    tool: str
    arguments: dict[str, Any]


@dataclass
class CaseRun:
    """One case's execution by one variant, with its measurements."""

    case: Case
    workflow: str
    calls: list[ObservedCall] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    turns: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    seconds: float = 0.0
    useless_calls: int = 0
    hand_overs: int = 0
    _used: set[int] = field(default_factory=set)

    def take_unused[T](self, candidates: Sequence[T]) -> T | None:
        """Return the first candidate that is not yet used, and mark it as used."""
        for candidate in candidates:
            if id(candidate) not in self._used:
                self._used.add(id(candidate))
                return candidate
        return None

    def filter_by_step[T: (RecordedAnswer, RecordedReply)](self, recorded: Sequence[T], step: ActiveStep) -> list[T]:
        """Return the entries for `step`. An agent's step names start with its name, which a variant may change."""
        name, spec = step.row.name, step.host.spec
        if name.startswith(f"{self.workflow}."):
            name = self.case.workflow + name.removeprefix(self.workflow)
        child = get_child_key(spec) if spec.parent_pk else None
        return [entry for entry in recorded if entry.step == name and entry.child == child]

    def add_problem(self, step: ActiveStep, problem: str) -> None:
        self.problems.append(f'Step {step.row.number}, "{step.row.name}", {problem}.')


class EvaluationInterceptor(StepInterceptor):
    def __init__(self, case_runs: dict[int, CaseRun], *, recorded: bool) -> None:
        self._case_runs, self._recorded = case_runs, recorded

    async def perform(self, step: ActiveStep) -> StepOutcome:
        call, row = step.call, step.row
        case_run = self._case_runs[step.host.spec.root_pk or row.run_pk]
        if isinstance(call, ToolCall):
            return _replay_tool_call(case_run, call, step)
        if isinstance(call, ModelCall):
            return await self._call_model(case_run, step)
        if row.kind == "question":
            return _replay_answer(case_run, step)
        values = case_run.filter_by_step(case_run.case.answers, step) if row.name in RECORDED_VALUE_STEPS else []
        if value := case_run.take_unused(values):
            return _replay_result(value)
        if self._recorded and isinstance(call, InternalCall) and row.name.endswith(".recall"):
            return Done("null")  # Embeddings need a model, and recorded replies do not depend on recalled text.
        outcome = await call.perform(step)
        return _replay_answer(case_run, step) if isinstance(outcome, DecisionRequired) else outcome

    async def _call_model(self, case_run: CaseRun, step: ActiveStep) -> StepOutcome:
        row = step.row
        outcome = _replay_reply(case_run, step) if self._recorded else await step.call.perform(step)
        if self._recorded and isinstance(step.call, AgentModelCall):
            step.call.record_duplicates(step, outcome)
        if isinstance(outcome, Done | Failed):
            case_run.turns += 1
            case_run.seconds += row.get_metadata("worked", 0)
            if row.input_tokens is not None:
                case_run.tokens += row.input_tokens + (row.output_tokens or 0)
                case_run.cost = None if case_run.cost is None or row.cost is None else case_run.cost + row.cost
        return outcome


def _replay_error(error: RecordedError) -> Failed:
    return Failed(error.model_dump_json(), StepStatus.REJECTED if error.code == Rejected.code else StepStatus.FAILED)


def _replay_result(recorded: RecordedResult) -> Done | Failed:
    return _replay_error(recorded.error) if recorded.error else Done(to_json(recorded.result).decode())


def _replay_tool_call(case_run: CaseRun, call: ToolCall, step: ActiveStep) -> Done | Failed:
    row, validated = step.row, call.validate_call(step)
    if isinstance(validated, Failed):
        case_run.useless_calls += 1
        return validated
    row.input, arguments = validated, json.loads(validated)
    is_repeat = any((entry.tool, entry.arguments) == (row.name, arguments) for entry in case_run.calls)
    case_run.calls.append(ObservedCall(row.number, row.name, arguments))
    matching = [
        entry
        for entry in case_run.case.tools
        if entry.tool == row.name and entry.input_hash in (None, row.digest) and entry.arguments in (None, arguments)
    ]
    # A recorded read may be reused, but each recorded write answers only one call.
    recorded = case_run.take_unused(matching) or (matching[-1] if matching and not step.writes else None)
    case_run.useless_calls += is_repeat or recorded is None
    if recorded is None:
        case_run.add_problem(step, f"has no recording for {format_compact_json(arguments, 300)}")
        return Failed.from_error(ToolError(f"{row.name} is not available with these arguments."))
    case_run.seconds += recorded.seconds
    outcome = _replay_result(recorded)
    if isinstance(outcome, Done) and call.needs_result:
        try:
            call.tool.contract.result.decode(outcome.output)
        except InvalidInput as error:
            case_run.problems.append(f'The recorded result of step {row.number}, "{row.name}", does not fit: {error}')
            return Failed.from_error(InvalidResult(case_run.problems[-1]))
    return outcome


def _replay_answer(case_run: CaseRun, step: ActiveStep) -> Done | Failed:
    case_run.hand_overs += step.row.name.endswith(".hand_over")
    if answer := case_run.take_unused(case_run.filter_by_step(case_run.case.answers, step)):
        return _replay_result(answer)
    # An approval to exceed a limit or to remember is rejected. A missing answer makes the run unrepresentative.
    if isinstance(step.call, Question):
        case_run.add_problem(step, "asks a person, and no answer is recorded")
    elif step.row.name.endswith(".limit"):
        case_run.add_problem(step, "asks to go past a limit")
    return Failed.from_error(Rejected("Nobody is there to answer."), StepStatus.REJECTED)


def _replay_reply(case_run: CaseRun, step: ActiveStep) -> Done | Failed:
    row, candidates = step.row, case_run.filter_by_step(case_run.case.replies, step)
    reply = case_run.take_unused(sorted(candidates, key=lambda entry: entry.key != row.digest))
    if reply is None:
        case_run.add_problem(step, "has no recorded reply")
        return Failed.from_error(ModelError(case_run.problems[-1]))
    row.input_tokens, row.output_tokens, row.cost = reply.input_tokens, reply.output_tokens, reply.cost
    row.update_metadata(worked=reply.seconds, spent=[reply.input_tokens + reply.output_tokens, reply.cost or 0])
    if reply.error:
        return _replay_error(reply.error)
    rebuilt = Reply.from_parts(reply.text, [ToolRequest("call", call.tool, call.arguments) for call in reply.calls])
    rebuilt.message["finish_reason"] = "length" if reply.cut_off else None
    return Done(rebuilt.encode())

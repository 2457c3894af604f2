"""Describes a run in a terminal state as spans, following OpenTelemetry's GenAI conventions."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail.client.records import Step
from handrail.core.text import truncate_text
from handrail.engine.steps import WRITE_KINDS
from handrail.engine.trace_ids import get_span_id
from handrail.models.base import Reply
from handrail.statemachine.states import State
from handrail.store.events import EventRow
from handrail.store.run_history import RunHistory
from handrail.store.runs import RunRow
from handrail.store.steps import StepRow

MAX_PAYLOAD_CHARS = 16_000


@dataclass
class Span:
    name: str
    id: int
    parent: int | None
    start: float
    end: float
    attributes: dict[str, Any]
    error: str | None = None  # The error code only, because messages may quote payloads.
    is_client: bool = False
    events: list[tuple[str, float, dict[str, str]]] = field(default_factory=list)


def create_spans(
    run: RunRow, history: RunHistory, relatives: Mapping[int, RunHistory], *, payloads: bool
) -> Iterator[Span]:
    """Yield the spans since the last retry, if any. `run` is the row as it was at the terminal transition."""
    spec, retries = history.spec, _list_retry_times(history, run.updated_at)
    started_at, attempt = retries[-1] if retries else spec.created_at, len(retries)
    events, until = _get_attempt_events(history, attempt)
    parent = None
    if caller := relatives.get(spec.parent_pk or 0):
        parent = get_span_id(caller.spec, len(_list_retry_times(caller, run.updated_at)), spec.parent_step)
    run_span = _create_run_span(run, history, get_span_id(spec, attempt), parent, started_at)
    for event in events:
        # The actors of other events are people, whose names must not leave the database.
        attributes = {"handrail.state": event.state, "handrail.worker": event.actor if event.kind == "claim" else None}
        run_span.events.append((event.kind, event.at, {name: value for name, value in attributes.items() if value}))
    if payloads:
        run_span.attributes |= _clip_values({"handrail.input": spec.input, "handrail.output": history.output})
    yield run_span

    exported = set()
    for row in history.steps:
        is_new = not retries or (row.finished_at or 0) > started_at
        if row.finished_at is not None and is_new and row.finished_at <= until and not row.get_metadata("inherited"):
            exported.add(row.number)
            yield _create_step_span(row, get_span_id(spec, attempt, row.number), run_span.id, spec.id, payloads)
    for request in history.requests:
        closed_at = request.closed_at
        if request.step in exported and closed_at is not None and (not retries or closed_at >= started_at):
            attributes = {f"handrail.request.{name}": getattr(request, name) for name in ("id", "kind", "status")}
            attributes["handrail.run.id"] = spec.id
            id, parent = get_span_id(spec, request.id), get_span_id(spec, attempt, request.step)
            yield Span(f"wait_for_person {request.tool}", id, parent, request.created_at, closed_at, attributes)


def _list_retry_times(history: RunHistory, until: float) -> list[float]:
    return [event.at for event in history.events if event.kind == "retry" and event.at <= until]


def _get_attempt_events(history: RunHistory, attempt: int) -> tuple[list[EventRow], float]:
    """Also return the next retry's time. Events are split by order, as a claim's time can precede the start's."""
    events = history.events
    boundaries = [0, *(index for index, event in enumerate(events) if event.kind == "retry"), len(events)]
    first, last = boundaries[attempt : attempt + 2]
    return events[first:last], events[last].at if last < len(events) else float("inf")


def _create_run_span(run: RunRow, history: RunHistory, id: int, parent: int | None, started_at: float) -> Span:
    spec = history.spec
    is_agent = any(row.name == f"{spec.workflow}.setup" for row in history.steps[:1])
    operation, subject = ("invoke_agent", "agent") if is_agent else ("invoke_workflow", "workflow")
    attributes = {
        "gen_ai.operation.name": operation,
        f"gen_ai.{subject}.name": spec.workflow,
        "gen_ai.conversation.id": spec.session,
        "handrail.run.id": spec.id,
        "handrail.run.state": str(run.state),
        "handrail.tenant": spec.tenant or None,
        "handrail.queue": spec.queue,
    }
    error = json.loads(history.error or "{}").get("code") if run.state == State.FAILED else None
    return Span(f"{operation} {spec.workflow}", id, parent, started_at, run.updated_at, attributes, error)


def _create_step_span(row: StepRow, id: int, parent: int, run_id: str, payloads: bool) -> Span:
    step, end = Step.from_row(row), row.finished_at or row.started_at
    attributes: dict[str, Any] = {
        "handrail.run.id": run_id,
        "handrail.step.number": row.number,
        "handrail.step.name": row.name,
        "handrail.step.kind": row.kind,
        "handrail.step.status": step.status,
        "handrail.step.attempts": row.attempts,
        "handrail.step.throttled_seconds": step.throttled or None,
        "handrail.step.fallback": step.fallback,
    }
    span = Span(row.name, id, parent, row.started_at, end, attributes, step.error_code)
    if row.kind == "model":
        span.name, span.is_client = f"chat {step.model or ''}".strip(), True
        attributes |= _get_chat_attributes(row, step, payloads)
    elif row.kind == "read" or row.kind in WRITE_KINDS:
        span.name = f"execute_tool {row.name}"
        attributes |= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": row.name,
            "gen_ai.tool.type": "function",
            "handrail.step.input_hash": step.input_hash,
            "handrail.step.cached": step.cached,
        }
        if payloads:
            attributes |= _clip_values({"gen_ai.tool.call.arguments": row.input, "gen_ai.tool.call.result": row.output})
    return span


def _get_chat_attributes(row: StepRow, step: Step, payloads: bool) -> dict[str, Any]:
    reply = Reply.decode(row.output) if row.output else Reply.from_parts()
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": reply.message.get("provider_name"),
        "gen_ai.request.model": step.model,
        "gen_ai.response.model": step.model,
        "gen_ai.response.id": reply.message.get("provider_response_id"),
        "gen_ai.response.finish_reasons": [step.stop_reason] if step.stop_reason else None,
        "gen_ai.usage.input_tokens": row.input_tokens,
        "gen_ai.usage.output_tokens": row.output_tokens,
        "handrail.cost_dollars": row.cost,
        "handrail.step.latency_seconds": step.latency,
    }
    if not (payloads and row.output):
        return attributes
    parts = [{"type": "text", "content": reply.text}] if reply.text else []
    for call in reply.calls:
        parts.append({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments})
    message = {"role": "assistant", "parts": parts, "finish_reason": step.stop_reason}
    return attributes | _clip_values({"gen_ai.output.messages": json.dumps([message])})


def _clip_values(payloads: dict[str, str | None]) -> dict[str, Any]:
    return {name: text and truncate_text(text, MAX_PAYLOAD_CHARS) for name, text in payloads.items()}

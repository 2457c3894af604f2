"""Renders runs, steps and approval requests on a terminal."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from rich.text import Text

from handrail import Event, Request, Run, RunDetails, RunSummary, Step, Usage
from handrail.agents.step_display import format_usage, summarize_step
from handrail.cli.terminal import print_table, print_text
from handrail.client.diagnostics import DECISION_COMMANDS
from handrail.core.text import format_age, format_compact_json, format_duration, shorten_id, to_single_line

TIMELINE_WIDTH = 16

_STYLES = {
    **dict.fromkeys(("done", "approved"), "green"),
    **dict.fromkeys(("failed", "rejected", "in_doubt"), "red"),
    **dict.fromkeys(("waiting_for_approval", "awaiting_approval", "paused"), "yellow"),
    **dict.fromkeys(("cancelled", "withdrawn"), "dim"),
}


def format_status(name: str) -> Text:
    return Text(name, _STYLES.get(name, "cyan"))


def print_fields(fields: dict[str, str | Text | None]) -> None:
    print_table(["", ""], ([Text(name, "bold"), value] for name, value in fields.items() if value))


def print_runs(runs: Sequence[RunSummary], limit: int) -> None:
    has_tenants = any(run.tenant for run in runs[:limit])
    rows: list[list[str | Text]] = []
    for run in runs:
        tenant, reason = [run.tenant or ""] * has_tenants, to_single_line(run.reason or "", 100)
        rows.append(
            [shorten_id(run.id), *tenant, run.workflow, format_status(run.state), format_age(run.created_at), reason]
        )
    _print_listing(["ID", *["TENANT"] * has_tenants, "WORKFLOW", "STATE", "STARTED", "WHY"], rows, limit, "No runs.")


def print_requests(requests: Sequence[Request], limit: int) -> None:
    rows = []
    for request in requests:
        ids = shorten_id(request.id), shorten_id(request.run_id)
        rows.append([*ids, request.kind, request.tool, format_age(request.created_at), _summarize_request(request)])
    _print_listing(["REQUEST", "RUN", "KIND", "TOOL", "ASKED", "ARGUMENTS"], rows, limit, "No open requests.")


def _print_listing(headings: list[str], rows: Sequence[Sequence[str | Text]], limit: int, empty_message: str) -> None:
    if not rows:
        return print_text(empty_message)
    print_table(headings, rows[:limit])
    return print_text(f"There are more than {limit}; raise --limit to see them.", "dim") if rows[limit:] else None


def _summarize_request(request: Request) -> str:
    """Return the arguments, and the reason for the request unless it is only the tool's policy."""
    parts = [format_compact_json(request.arguments, 300)]
    if request.reason not in (f"{request.tool} needs approval", request.arguments.get("question")):
        parts.append(f"({to_single_line(request.reason, 300)})")
    if request.previous_value is not None:
        parts.append(f"Previous value: {format_compact_json(request.previous_value, 300)}")
    return " ".join(parts)


def print_request(request: Request) -> None:
    """Print the request without truncation, because the decision is based on this text."""
    print_text(f"{request.reason} (request {shorten_id(request.id)})", "bold yellow")
    for name, value in request.arguments.items():
        print_text(f"  {to_single_line(name)} = {json.dumps(value, ensure_ascii=False)}")
    if request.previous_value is not None:
        print_text(f"  Previous value, which was not valid: {json.dumps(request.previous_value, ensure_ascii=False)}")


def print_request_with_commands(request: Request) -> None:
    print_request(request)
    template = DECISION_COMMANDS.get(request.kind, "approve {0}, or: handrail reject {0} --reason TEXT")
    print_text(f"Decide with: handrail {template.format(shorten_id(request.id))}")


def serialize_run(run: Run[Any]) -> dict[str, Any]:
    return {**vars(run.details()), "approvals": [dict(request.to_record()) for request in run.approvals()]}


def print_run_details(run: RunDetails, usage: Usage, steps: Sequence[Step], events: Sequence[Event]) -> None:
    fields: dict[str, str | Text | None] = {
        "Run": run.id,
        "Workflow": run.workflow,
        "State": format_status(run.state),
        "Why": run.reason,
        "Tenant": run.tenant,
        "Principal": run.principal,
        "Parent": run.parent,
        "Deadline": f"{run.deadline:%Y-%m-%d %H:%M:%S} UTC" if run.deadline else None,
        "Started": f"{run.created_at:%Y-%m-%d %H:%M:%S} UTC ({format_age(run.created_at)})",
        "Input": format_compact_json(run.input, 500),
        "Business state": None if run.business_state is None else format_compact_json(run.business_state, 500),
        "Output": format_compact_json(run.output, 2000) if run.state == "done" else None,
        "Usage": format_usage(usage) if usage.model_calls else None,
    }
    print_fields(fields)
    if steps:
        print_text()
        _print_timeline(run.created_at, steps)
    if audit_events := [event for event in events if event.kind.startswith("approval.") or _is_audit_event(event)]:
        print_text()
        print_table(["WHEN (UTC)", "WHO", "WHAT", "DETAIL"], map(_format_audit_row, audit_events))
    if run.error and (trace := _find_traceback(run.error, steps)):
        print_text(f"\n{trace}", "dim")


def format_step_line(step: Step) -> Text:
    return Text.assemble(f"{step.number:>3}  {step.name}  ", format_status(step.status), f"  {summarize_step(step)}")


def _print_timeline(run_start: datetime, steps: Sequence[Step]) -> None:
    now = datetime.now(UTC)
    total = max(max(((step.finished_at or now) - run_start).total_seconds() for step in steps), 0.001)

    def format_row(step: Step) -> list[str | Text]:
        start, end = (max((time - run_start).total_seconds(), 0) for time in (step.started_at, step.finished_at or now))
        first = min(int(start / total * TIMELINE_WIDTH), TIMELINE_WIDTH - 1)
        bar = " " * first + "━" * max(round(end / total * TIMELINE_WIDTH) - first, 1)
        notes = f"({step.attempts} attempts) " if step.attempts > 1 else ""
        notes += "(cached) " * step.cached + (f"(degraded: {step.fallback}) " if step.fallback else "")
        label = format_status(step.status)
        return [
            str(step.number),
            step.name,
            label,
            format_duration(end - start),
            Text(bar, label.style),
            notes + summarize_step(step),
        ]

    print_table(["#", "STEP", "STATUS", "TOOK", "TIMELINE", "DETAIL"], map(format_row, steps))


def _is_audit_event(event: Event) -> bool:
    return event.kind in ("pause", "resume", "cancel", "retry", "rescue") or not event.state


def _format_audit_row(event: Event) -> list[str]:
    detail = event.detail
    call = f"{detail['tool']} {format_compact_json(detail['arguments'], 120)}" if "tool" in detail else None
    parts = [call, detail.get("name"), "edited" if detail.get("edited") else None]
    parts += [detail.get("verdict") if detail.get("kind") == "in_doubt" else None]
    parts += [detail.get("comment"), detail.get("reason")]
    return [f"{event.at:%m-%d %H:%M:%S}", event.actor, event.kind, to_single_line("; ".join(filter(None, parts)), 400)]


def _find_traceback(error: dict[str, Any], steps: Sequence[Step]) -> str | None:
    step_errors = [step.error for step in steps if step.error and step.number in error.get("steps", ())]
    return next((cause["traceback"] for cause in (*step_errors, error) if "traceback" in cause), None)

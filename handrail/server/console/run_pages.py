"""Pages that list, show, control and start runs."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from fastapi import Request, Response

from handrail.client.keys import APPROVE, READ, SUBMIT
from handrail.client.pagination import list_steps
from handrail.client.records import Event, RunDetails, Step
from handrail.client.run import Run
from handrail.client.workflow import Startable
from handrail.core.error_status import get_error_status
from handrail.core.errors import InvalidInput, NotFound, RunConflict
from handrail.server.api.routing import Caller
from handrail.server.console import sessions
from handrail.server.console.forms import build_arguments_form
from handrail.server.console.pages import create_console_router, redirect_to, render_page
from handrail.server.middleware import PathSegment, build_path
from handrail.server.streams import build_event_stream
from handrail.statemachine.states import TERMINAL_STATES, State
from handrail.store import events

router = create_console_router()

RUNS_PER_PAGE, STEPS_PER_PAGE, MAX_EVENTS, MAX_REQUESTS = 50, 100, 100, 20


class TimelineBar(NamedTuple):
    """A step's bar in the timeline. `start` and `width` are percentages of the time that the page's steps span."""

    start: float
    width: float
    seconds: float


@router.get("/runs")
async def list_runs(
    request: Request,
    access: Caller,
    state: State | Literal[""] = "",
    workflow: str = "",
    tenant: str = "",
    search: str = "",
    cursor: str | None = None,
) -> Response:
    id_prefix, tenant_filter = search.strip() or None, tenant.strip() or None
    state_filter, workflow_filter = (None, None) if id_prefix else (state or None, workflow or None)
    page = await access.list_runs(tenant_filter, RUNS_PER_PAGE, cursor, state_filter, workflow_filter, id_prefix)
    filters = {"state": state_filter, "workflow": workflow_filter, "tenant": tenant or None, "search": id_prefix}
    names = sorted({startable.name for startable in await access.list_workflows()} | {workflow} - {""})
    return render_page(request, "runs.html", page=page, filters=filters, states=list(State), workflows=names)


@router.get("/runs/{id}")
async def show_run(
    request: Request, access: Caller, id: PathSegment, tenant: str | None = None, cursor: str | None = None
) -> Response:
    row, executor = await access.find_run(id, tenant), access.executor
    run = Run.from_row(access.client_context, row)
    details, steps = await run.adetails(), await list_steps(executor, row.pk, STEPS_PER_PAGE, cursor)
    return render_page(
        request,
        "run.html",
        run=details,
        has_ended=details.state in TERMINAL_STATES,
        usage=await run.ausage(),
        feedback=await run.afeedback(),
        steps=steps,
        unmatched_writes=await run.aunmatched_writes() if details.state == State.PAUSED else [],
        bars=_build_timeline(details, steps.items),
        events=[
            Event.from_row(*event) for event in await executor.read(events.list_latest_audit_events, row.pk, MAX_EVENTS)
        ],
        max_events=MAX_EVENTS,
        requests=await access.list_run_requests(row, MAX_REQUESTS),
    )


@router.get("/runs/{id}/steps/{number}")
async def show_step(
    request: Request, access: Caller, id: PathSegment, number: int, tenant: str | None = None
) -> Response:
    run = await access.find_run(id, tenant)
    for step in (await list_steps(access.executor, run.pk, 1, str(number - 1))).items:
        return render_page(request, "step.html", run=run, step=step)
    raise NotFound(f"Run {id} has no step {number}.")


@router.get("/runs/{id}/events")
async def stream_run(request: Request, access: Caller, id: PathSegment, tenant: str | None = None) -> Response:
    run, after = await access.find_run(id, tenant), request.headers.get("last-event-id")
    return await build_event_stream(request, run.pk, after, sessions.authenticate_session)


# This route must precede the next one, whose path also matches.
@router.post("/runs/{id}/feedback")
async def rate_run(request: Request, access: Caller, id: PathSegment, tenant: str | None = None) -> Response:
    run, posted = await access.get_run(id, tenant, SUBMIT, APPROVE), await sessions.read_form_fields(request)
    await run.arate(posted.get("verdict", ""), comment=posted.get("comment", "").strip(), by=access.principal)
    return redirect_to(request, build_path(request, "runs", id, tenant=tenant), "Your feedback is recorded.")


@router.post("/runs/{id}/{action}")
async def control_run(
    request: Request,
    access: Caller,
    id: PathSegment,
    action: Literal["pause", "resume", "cancel", "retry"],
    tenant: str | None = None,
    repeat_writes: bool = False,
) -> Response:
    run = await access.get_run_to_control(id, tenant)
    options = {"repeat_writes": repeat_writes} if action == "resume" else {}
    outcome = await getattr(run, f"a{action}")(by=access.principal, **options)
    started = ", ".join(step.name for step in outcome.started) if outcome else ""
    message = started and f"Already started, and may take effect: {started}."
    return redirect_to(request, build_path(request, "runs", id, tenant=tenant), message)


@router.get("/start")
async def choose_workflow(request: Request, access: Caller, workflow: str | None = None) -> Response:
    access.require_scope(SUBMIT)
    if workflow is None:
        return render_page(request, "workflows.html", workflows=await access.list_workflows())
    return _render_start_form(request, await access.get_startable(workflow))


@router.post("/start")
async def start_run(request: Request, access: Caller, workflow: str) -> Response:
    posted = await sessions.read_form_fields(request)
    id, tenant = posted.get("id", "").strip() or posted.get("idempotency_key"), posted.get("tenant", "").strip() or None
    startable = await access.get_startable(workflow, id=id, tenant=tenant)
    try:
        run = await startable.astart(**build_arguments_form(startable.contract.documented[1]).get_changes(posted))
    except (InvalidInput, RunConflict) as error:
        return _render_start_form(
            request, startable, get_error_status(error).http, error_message=str(error), posted=posted
        )
    path = build_path(request, "runs", run.id, tenant=run.tenant or "")
    next_path = path if access.has_scope(READ) else build_path(request, "start")
    return redirect_to(request, next_path, f"Started run {run.id}.")


def _render_start_form(request: Request, workflow: Startable[..., Any], status: int = 200, **extra: Any) -> Response:
    description, schema = workflow.contract.documented
    form = build_arguments_form(schema)
    return render_page(request, "start.html", status, name=workflow.name, description=description, form=form, **extra)


def _build_timeline(run: RunDetails, steps: Sequence[Step]) -> list[TimelineBar]:
    now = run.updated_at if run.state in TERMINAL_STATES else datetime.now(UTC)
    spans = [(step.started_at.timestamp(), (step.finished_at or now).timestamp()) for step in steps]
    first = min((start for start, _ in spans), default=0)
    scale = 99 / max(max((end for _, end in spans), default=0) - first, 0.001)
    return [
        TimelineBar(min((start - first) * scale, 99), max((end - start) * scale, 1), end - start)
        for start, end in spans
    ]

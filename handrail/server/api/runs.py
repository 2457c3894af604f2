"""Routes for workflows, runs and their approval requests."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Body, Header, Query, Request, Response

from handrail.client import pagination
from handrail.client.keys import SUBMIT
from handrail.client.pagination import Page
from handrail.client.records import Cancellation, RunDetails, RunSummary, Step, Usage
from handrail.client.run import Run
from handrail.client.start import item_to_arguments
from handrail.core.errors import InvalidInput
from handrail.engine.commands.approvals import RequestRecord
from handrail.server.api import routing
from handrail.server.api.routing import (
    Caller,
    Cursor,
    IdempotencyKey,
    Limit,
    Tenant,
    build_json_response,
)
from handrail.server.api.schemas import Accepted, Cancel, Fork, NewDecision, NewRun, Resume, Started, WorkflowInfo
from handrail.server.middleware import PathSegment, build_path
from handrail.server.streams import build_event_stream
from handrail.statemachine.states import State

router, approval_router = routing.create_api_router("Runs"), routing.create_api_router("Approvals")


@dataclass(frozen=True)
class RunInfo(RunDetails):
    usage: Usage
    approvals: list[RequestRecord]


@router.post("/runs", status_code=201, response_model=Started)
async def start_run(request: Request, caller: Caller, body: NewRun, idempotency_key: IdempotencyKey = None) -> Response:
    """Needs `submit`. The response is sent after the run is stored."""
    options = body.get_start_options(idempotency_key)
    workflow = await caller.get_startable(**options, traceparent=request.headers.get("traceparent"))
    args, kwargs = item_to_arguments(body.input)
    return _build_created_response(request, await workflow.astart(*args, **kwargs))


@router.get("/runs", response_model=Page[RunSummary])
async def list_runs(
    caller: Caller,
    state: State | None = None,
    workflow: str | None = None,
    id_prefix: str | None = None,
    tenant: Tenant = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """Needs `read`. Newest first; with `id_prefix`, by id."""
    return build_json_response(await caller.list_runs(tenant, limit, cursor, state, workflow, id_prefix))


@router.get("/runs/{id}", response_model=RunInfo)
async def get_run(caller: Caller, id: PathSegment, tenant: Tenant = None) -> Response:
    """Needs `read`."""
    row = await caller.find_run(id, tenant)
    run = Run.from_row(caller.client_context, row)
    details, approvals = await run.adetails(), await caller.list_run_requests(row, routing.MAX_PAGE_SIZE)
    return build_json_response(RunInfo(**vars(details), usage=await run.ausage(), approvals=approvals))


@router.get("/runs/{id}/steps", response_model=Page[Step])
async def list_steps(
    caller: Caller, id: PathSegment, tenant: Tenant = None, limit: Limit = 100, cursor: Cursor = None
) -> Response:
    """Needs `read`."""
    run = await caller.find_run(id, tenant)
    return build_json_response(await pagination.list_steps(caller.executor, run.pk, limit, cursor))


@router.get(
    "/runs/{id}/events",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}, 204: {"description": "No events remain"}},
)
async def stream_events(
    request: Request,
    caller: Caller,
    id: PathSegment,
    tenant: Tenant = None,
    last_event_id: Annotated[str | None, Header(alias="Last-Event-ID")] = None,
    after: Annotated[str | None, Query(description="For clients that cannot send Last-Event-ID.")] = None,
) -> Response:
    """Needs `read`. The run's past events, and then new ones until it reaches a terminal state."""
    run = await caller.find_run(id, tenant)
    return await build_event_stream(request, run.pk, last_event_id or after, routing.authenticate_bearer)


async def _render_summary(run: Run[Any]) -> Response:
    details = await run.adetails()
    return build_json_response({field: getattr(details, field) for field in RunSummary.__dataclass_fields__})


@router.post("/runs/{id}/pause", response_model=RunSummary)
async def pause_run(caller: Caller, id: PathSegment, tenant: Tenant = None) -> Response:
    """Needs `admin`, or `submit` for a run that this key started."""
    run = await caller.get_run_to_control(id, tenant)
    await run.apause(by=caller.principal)
    return await _render_summary(run)


@router.post("/runs/{id}/retry", response_model=RunSummary)
async def retry_run(caller: Caller, id: PathSegment, tenant: Tenant = None) -> Response:
    """Needs the same scope as pausing."""
    run = await caller.get_run_to_control(id, tenant)
    await run.aretry(by=caller.principal)
    return await _render_summary(run)


@router.post("/runs/{id}/resume", response_model=RunSummary)
async def resume_run(caller: Caller, id: PathSegment, body: Resume | None = None, tenant: Tenant = None) -> Response:
    """Needs the same scope as pausing."""
    run = await caller.get_run_to_control(id, tenant)
    await run.aresume(by=caller.principal, repeat_writes=bool(body and body.repeat_writes))
    return await _render_summary(run)


@router.post("/runs/{id}/cancel", response_model=Cancellation)
async def cancel_run(caller: Caller, id: PathSegment, body: Cancel | None = None, tenant: Tenant = None) -> Response:
    """Needs the same scope as pausing. `started` lists the writes that may still take effect."""
    run = await caller.get_run_to_control(id, tenant)
    return build_json_response(await run.acancel(by=caller.principal, undo=body.undo if body else True))


@router.post("/runs/{id}/fork", status_code=201, response_model=Started)
async def fork_run(
    request: Request, caller: Caller, id: PathSegment, body: Fork | None = None, tenant: Tenant = None
) -> Response:
    """Needs the same scope as pausing."""
    run = await caller.get_run_to_control(id, tenant)
    return _build_created_response(request, await run.afork(**dict(body or ()), by=caller.principal))


@router.post("/runs/{id}/signals/{name}", status_code=202, response_model=Accepted)
async def send_signal(
    caller: Caller,
    id: PathSegment,
    name: PathSegment,
    value: Annotated[Any, Body(description="The signal's value: any JSON.")] = None,
    idempotency_key: IdempotencyKey = None,
    tenant: Tenant = None,
) -> Response:
    """Needs `submit`."""
    run = await caller.get_run(id, tenant, SUBMIT)
    if isinstance(value, bytes):
        raise InvalidInput("Send the value as JSON, with Content-Type: application/json.")
    await run.asignal(name, value, id=idempotency_key, by=caller.principal)
    return build_json_response(Accepted(accepted=True), 202)


@router.get("/workflows", response_model=Page[WorkflowInfo])
async def list_workflows(caller: Caller) -> Response:
    """Needs `submit` or `read`."""
    entries = [(workflow.name, *workflow.contract.documented) for workflow in await caller.list_workflows()]
    items = [WorkflowInfo(name=name, description=text, input_schema=schema) for name, text, schema in entries]
    return build_json_response(Page(items, None))


def _build_created_response(request: Request, run: Run[Any]) -> Response:
    location = build_path(request, "v1", "runs", run.id, tenant=run.tenant or "")
    body = Started(id=run.id, workflow=run.workflow, tenant=run.tenant)
    return build_json_response(body, 201, {"Location": location})


@approval_router.get("/approvals", response_model=Page[RequestRecord])
async def list_approvals(caller: Caller, tenant: Tenant = None, limit: Limit = 50, cursor: Cursor = None) -> Response:
    """Needs `approve` or `read`. The open requests, oldest first."""
    page = await caller.list_open_requests(tenant, limit, cursor)
    return build_json_response(Page([request.to_record() for request in page.items], page.next))


@approval_router.get("/approvals/{id}", response_model=RequestRecord)
async def get_approval(caller: Caller, id: PathSegment) -> Response:
    """Needs `approve` or `read`."""
    return build_json_response((await caller.get_request(id)).to_record())


@approval_router.post("/approvals/{id}/decision", name="decide", response_model=RequestRecord)
async def decide_request(caller: Caller, id: PathSegment, body: NewDecision) -> Response:
    """Needs `approve`. Repeating a decision has no effect. A different decision on a closed request returns 409."""
    request = await caller.decide_request(
        id,
        body.decision,
        version=body.version,
        comment=body.comment or body.reason,
        value=body.decision_value,
        on_behalf_of=body.on_behalf_of,
        roles=body.roles,
    )
    return build_json_response(request.to_record())

"""Pages that list, show, control, upload and export batches."""

from typing import Any, Literal

from fastapi import Request, Response
from pydantic import ValidationError
from pydantic_core import to_jsonable_python
from starlette.datastructures import UploadFile

from handrail.client.batch import Batch
from handrail.client.keys import READ, SUBMIT
from handrail.client.pagination import list_batch_results
from handrail.core.error_status import get_error_status
from handrail.core.errors import InvalidInput, RunConflict, WrongState
from handrail.server.api.routing import UPLOAD_MARKER, Caller
from handrail.server.api.schemas import Bounds
from handrail.server.authorization import KeyAccess, get_batch_owner_id
from handrail.server.console import sessions
from handrail.server.console.pages import create_console_router, redirect_to, render_page
from handrail.server.middleware import PathSegment, build_path
from handrail.server.streams import ExportFormat, build_export_response, submit_file

router = create_console_router()

BATCHES_PER_PAGE, RESULTS_PER_PAGE = 20, 50
BatchAction = Literal["pause", "resume", "cancel", "retry_failed"]


@router.get("/batches")
async def list_batches(request: Request, access: Caller, cursor: str | None = None) -> Response:
    return render_page(request, "batches.html", page=await access.list_batches(None, BATCHES_PER_PAGE, cursor))


@router.get("/batches/{id}")
async def show_batch(
    request: Request, access: Caller, id: PathSegment, tenant: str | None = None, cursor: str | None = None
) -> Response:
    row = await access.find_batch(id, tenant)
    batch, can_control = Batch[Any](access.client_context, row), access.can_control(get_batch_owner_id(row))
    results = to_jsonable_python(await list_batch_results(batch, RESULTS_PER_PAGE, cursor))
    return render_page(request, "batch.html", batch=await batch.aprogress(), results=results, can_control=can_control)


@router.get("/batches/{id}/export")
async def export_batch(
    access: Caller, id: PathSegment, format: ExportFormat = "csv", tenant: str | None = None
) -> Response:
    return await build_export_response(await access.get_batch(id, tenant), format)


@router.post("/batches/{id}/{action}")
async def control_batch(
    request: Request, access: Caller, id: PathSegment, action: BatchAction, tenant: str | None = None
) -> Response:
    batch = await access.get_batch_to_control(id, tenant)
    limits = _parse_limits(await sessions.read_form_fields(request)) if action == "resume" else {}
    await getattr(batch, f"a{action}")(by=access.principal, **limits)
    return redirect_to(request, build_path(request, "batches", id, tenant=tenant))


@router.get("/upload")
async def show_upload_form(request: Request, access: Caller) -> Response:
    access.require_scope(SUBMIT)
    return await _render_upload_form(request, access)


@router.post("/upload", openapi_extra={UPLOAD_MARKER: True})
async def upload_batch(request: Request, access: Caller) -> Response:
    posted, file = await sessions.read_form_fields(request), (await request.form()).get("file")
    id, tenant = posted.get("id", "").strip() or posted.get("idempotency_key"), posted.get("tenant", "").strip() or None
    workflow = await access.get_startable(posted.get("workflow", ""), id=id, tenant=tenant)
    try:
        if not isinstance(file, UploadFile) or not file.filename:
            raise InvalidInput("Choose a file.")
        read_options = {"name": file.filename, "encoding": posted.get("encoding") or "utf-8-sig"}
        batch = await submit_file(workflow, file.file, read_options, _parse_limits(posted))
    except (InvalidInput, RunConflict, WrongState) as error:
        status = get_error_status(error).http
        return await _render_upload_form(request, access, status, error_message=str(error), posted=posted)
    batch_path = build_path(request, "batches", batch.id, tenant=batch.tenant or "")
    next_path = batch_path if access.has_scope(READ) else build_path(request, "upload")
    return redirect_to(request, next_path, f"Started batch {batch.id}.")


async def _render_upload_form(request: Request, access: KeyAccess, status: int = 200, **variables: Any) -> Response:
    return render_page(request, "upload.html", status, workflows=await access.list_workflows(), **variables)


def _parse_limits(posted: dict[str, str]) -> dict[str, Any]:
    try:
        return Bounds.model_validate(
            {name: posted[name] for name in Bounds.model_fields if posted.get(name)}
        ).get_limits()
    except ValidationError as error:
        raise InvalidInput("; ".join(f"{item['loc'][0]}: {item['msg']}" for item in error.errors())) from None

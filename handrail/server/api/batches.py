"""Routes for batches."""

import asyncio
import tempfile
from typing import Annotated, Any

from fastapi import Query, Request, Response

from handrail.client.batch import Batch, BatchProgress, BatchResult
from handrail.client.pagination import Page, list_batch_results
from handrail.server.api import routing
from handrail.server.api.routing import Caller, Cursor, IdempotencyKey, Limit, Tenant, build_json_response
from handrail.server.api.schemas import Bounds, NewBatch, Upload
from handrail.server.middleware import PathSegment, build_path
from handrail.server.streams import MAX_IN_MEMORY_BYTES, MEDIA_TYPES, ExportFormat, build_export_response, submit_file

router = routing.create_api_router("Batches")

_FILE_SCHEMA = {"schema": {"type": "string", "format": "binary"}}
_FILE_BODY = {"required": True, "content": {"application/octet-stream": _FILE_SCHEMA}}
_UPLOAD_OPERATION = {routing.UPLOAD_MARKER: True, "requestBody": _FILE_BODY}


@router.post("/batches", status_code=201, response_model=BatchProgress)
async def submit_batch(
    request: Request, caller: Caller, body: NewBatch, idempotency_key: IdempotencyKey = None
) -> Response:
    """Needs `submit`. One run per item; an invalid item fails no other item."""
    workflow = await caller.get_startable(**body.get_start_options(idempotency_key))
    batch = await asyncio.to_thread(workflow.batch, body.items, **body.get_limits())
    return await _build_created_response(request, batch)


@router.post("/batch-files", status_code=201, response_model=BatchProgress, openapi_extra=_UPLOAD_OPERATION)
async def upload_batch(request: Request, caller: Caller, upload: Annotated[Upload, Query()]) -> Response:
    """Needs `submit`. The body is a CSV, TSV, JSON Lines or JSON file."""
    workflow = await caller.get_startable(upload.workflow, id=upload.id, tenant=upload.tenant)
    read_options = upload.model_dump(include={"format", "encoding", "delimiter"})
    read_options |= {"name": "upload", "mapping": dict(pair.split("=", 1) for pair in upload.map)}
    with tempfile.SpooledTemporaryFile(MAX_IN_MEMORY_BYTES) as file:
        async for chunk in request.stream():
            file.write(chunk)
        batch = await submit_file(workflow, file, read_options, upload.get_limits())
        return await _build_created_response(request, batch)


@router.get("/batches", response_model=Page[BatchProgress])
async def list_batches(caller: Caller, tenant: Tenant = None, limit: Limit = 20, cursor: Cursor = None) -> Response:
    """Needs `read`. Newest first."""
    return build_json_response(await caller.list_batches(tenant, limit, cursor))


@router.get("/batches/{id}", response_model=BatchProgress)
async def get_batch(caller: Caller, id: PathSegment, tenant: Tenant = None) -> Response:
    """Needs `read`."""
    return build_json_response(await (await caller.get_batch(id, tenant)).aprogress())


@router.get("/batches/{id}/results", response_model=Page[BatchResult[Any]])
async def list_results(
    caller: Caller, id: PathSegment, tenant: Tenant = None, limit: Limit = 100, cursor: Cursor = None
) -> Response:
    """Needs `read`. The current result of every item, in input order."""
    return build_json_response(await list_batch_results(await caller.get_batch(id, tenant), limit, cursor))


@router.get(
    "/batches/{id}/export",
    response_class=Response,
    responses={200: {"content": dict.fromkeys(MEDIA_TYPES.values(), _FILE_SCHEMA)}},
)
async def export_batch(
    caller: Caller, id: PathSegment, format: ExportFormat = "csv", tenant: Tenant = None
) -> Response:
    """Needs `read`. The input columns with each row's state, output and error."""
    return await build_export_response(await caller.get_batch(id, tenant), format)


@router.post("/batches/{id}/resume", response_model=BatchProgress)
async def resume_batch(caller: Caller, id: PathSegment, body: Bounds | None = None, tenant: Tenant = None) -> Response:
    """Needs the same scope as pausing. The body may change the batch's limits."""
    batch = await caller.get_batch_to_control(id, tenant)
    await batch.aresume(**dict(body or ()), by=caller.principal)
    return build_json_response(await batch.aprogress())


def _add_control_route(name: str, method: str) -> None:
    async def control_batch(caller: Caller, id: PathSegment, tenant: Tenant = None) -> Response:
        """Needs `admin`, or `submit` for a batch that this key started."""
        batch = await caller.get_batch_to_control(id, tenant)
        await getattr(batch, method)(by=caller.principal)
        return build_json_response(await batch.aprogress())

    router.post(f"/batches/{{id}}/{name}", name=f"{name}_batch", response_model=BatchProgress)(control_batch)


_add_control_route("pause", "apause")
_add_control_route("cancel", "acancel")
_add_control_route("retry", "aretry_failed")


async def _build_created_response(request: Request, batch: Batch[Any]) -> Response:
    location = build_path(request, "v1", "batches", batch.id, tenant=batch.tenant or "")
    return build_json_response(await batch.aprogress(), 201, {"Location": location})

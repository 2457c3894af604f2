"""Routes that need no key: the OpenAPI document, health probes, and callbacks, whose token is the credential."""

import copy
import re
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.openapi.utils import get_openapi

from handrail.client.workflow import Startable
from handrail.core.values.digest import compute_digest
from handrail.server import error_responses
from handrail.server.api.routing import OpenRoute, authenticate_bearer, build_json_response
from handrail.server.api.schemas import Accepted, Callback
from handrail.server.context import get_server_context

router = APIRouter(tags=["No key"], route_class=OpenRoute, generate_unique_id_function=lambda route: route.name)
_NO_KEY: dict[str, object] = {"security": []}

_SCHEMAS = "#/components/schemas/"
_DESCRIPTION = "Durable agent runs with approvals. Fetch this document with a key to get each workflow's input schema."
_PROBLEM = {
    "description": "A problem",
    "content": {error_responses.MEDIA_TYPE: {"schema": {"$ref": f"{_SCHEMAS}Problem"}}},
}


@router.get("/openapi.json", include_in_schema=False)
async def get_document(request: Request) -> Response:
    has_key = "authorization" in request.headers
    workflows = await (await authenticate_bearer(request)).list_workflows() if has_key else []
    state = request.app.state
    if not hasattr(state, "openapi_document"):
        state.openapi_document = _build_base_document(request.app.routes)
    document = copy.deepcopy(state.openapi_document)
    document["servers"] = [{"url": request.scope.get("root_path") or "/"}]
    if workflows:
        schemas = document["components"]["schemas"]
        body = document["paths"]["/v1/runs"]["post"]["requestBody"]["content"]["application/json"]
        body["schema"] = {"oneOf": [_add_workflow(schemas, workflow) for workflow in workflows]}
    return build_json_response(document)


def _build_base_document(routes: Any) -> dict[str, Any]:
    document = get_openapi(title="Handrail", version=version("handrail"), description=_DESCRIPTION, routes=routes)
    components = document["components"]
    components["securitySchemes"], document["security"] = {"key": {"type": "http", "scheme": "bearer"}}, [{"key": []}]
    components["schemas"]["Problem"] = error_responses.Problem.model_json_schema()
    for unused in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][unused]
    for operation in (operation for path in document["paths"].values() for operation in path.values()):
        operation["responses"].pop("422", None)
        operation["responses"] |= {"4XX": _PROBLEM, "503": _PROBLEM}
    return document


def _add_workflow(schemas: dict[str, Any], workflow: Startable[..., Any]) -> dict[str, str]:
    """Add the schemas of the request body that starts `workflow`, and return a reference to that body."""
    safe_name = re.sub(r"[^A-Za-z0-9_-]", "_", workflow.name)
    name = (
        f"{safe_name}.input" if safe_name == workflow.name else f"{safe_name}.{compute_digest(workflow.name)[:6]}.input"
    )
    description, schema = workflow.contract.documented
    schema = _rebase_references(schema, f"{_SCHEMAS}{name}.")
    schemas |= {f"{name}.{part}": definition for part, definition in schema.pop("$defs", {}).items()}
    schemas[name] = schema
    start = copy.deepcopy(schemas["NewRun"])
    start["properties"] |= {"workflow": {"type": "string", "const": workflow.name}, "input": {"$ref": _SCHEMAS + name}}
    start["required"] += ["input"] * bool(schema.get("required"))
    schemas[f"{name}-run"] = start | {"title": workflow.name, "description": description}
    return {"$ref": f"{_SCHEMAS}{name}-run"}


def _rebase_references(schema: Any, prefix: str) -> Any:
    """Replace `#/$defs/` with `prefix` in the references, because the definitions move to the document's components."""
    if isinstance(schema, dict):
        return {key: _rebase_references(value, prefix) for key, value in schema.items()}
    if isinstance(schema, list):
        return [_rebase_references(item, prefix) for item in schema]
    is_reference = isinstance(schema, str) and schema.startswith("#/$defs/")
    return prefix + schema.removeprefix("#/$defs/") if is_reference else schema


@router.post("/v1/callbacks/{token}", response_model=Accepted, openapi_extra=_NO_KEY)
async def complete_call(request: Request, token: str, body: Callback) -> Response:
    """Complete a deferred call. `accepted` is false if it already has an outcome, or is no longer awaited."""
    accepted = await get_server_context(request).client.acomplete(token, result=body.result, error=body.error)
    return build_json_response(Accepted(accepted=accepted))


@router.get("/healthz", openapi_extra=_NO_KEY)
async def is_alive() -> dict[str, str]:
    """Succeeds if the process responds."""
    return {"status": "ok"}


@router.get("/readyz", openapi_extra=_NO_KEY)
async def is_ready(request: Request) -> dict[str, str]:
    """Succeeds if the database responds too."""
    await get_server_context(request).client.asummaries(limit=1)
    return {"status": "ok"}

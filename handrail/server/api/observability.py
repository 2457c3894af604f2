"""Routes for feedback, service levels, metrics and the delivery log."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from handrail.client.deliveries import Delivery
from handrail.client.feedback import MAX_COMMENT_CHARS, Feedback, RatedRun
from handrail.client.keys import APPROVE, READ, SUBMIT
from handrail.client.pagination import Page
from handrail.client.stats import Stats
from handrail.core.errors import NotAllowed
from handrail.observability.metrics import MEDIA_TYPE
from handrail.server.api.routing import Caller, Cursor, KeyRoute, Limit, Tenant, build_json_response, create_api_router
from handrail.server.api.schemas import DelegatedBody
from handrail.server.context import get_server_context
from handrail.server.middleware import PathSegment

_router = create_api_router("Observing")
_metrics_router = APIRouter(route_class=KeyRoute, include_in_schema=False)
_delivery_router = create_api_router("Notices")
routers = _delivery_router, _router, _metrics_router


class NewFeedback(DelegatedBody):
    verdict: Literal["right", "wrong"]
    comment: str | None = Field(None, max_length=MAX_COMMENT_CHARS)


@_router.post("/runs/{id}/feedback", response_model=Feedback)
async def rate_run(caller: Caller, id: PathSegment, body: NewFeedback, tenant: Tenant = None) -> Response:
    """Needs `submit` or `approve`. It replaces the same person's earlier rating."""
    run = await caller.get_run(id, tenant, SUBMIT, APPROVE)
    principal = caller.resolve_principal(body.on_behalf_of, body.roles)
    return build_json_response(await run.arate(body.verdict, comment=body.comment, by=principal))


@_router.get("/feedback", response_model=Page[RatedRun])
async def list_rated_runs(
    caller: Caller,
    verdict: Literal["right", "wrong"] | None = None,
    workflow: str | None = None,
    tenant: Tenant = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> Response:
    """Needs `read`. The rated runs, newest first, each with its steps."""
    return build_json_response(await caller.list_rated_runs(tenant, verdict, workflow, limit, cursor))


@_router.get("/stats", response_model=Stats)
async def get_stats(
    caller: Caller,
    by: Literal["workflow", "model", "day"] = "workflow",
    since: str = "30d",
    workflow: str | None = None,
    model: str | None = None,
    tenant: Tenant = None,
) -> Response:
    """Needs `read`. Service levels against their targets, and the health of each tool."""
    return build_json_response(await caller.get_stats(by, tenant, since=since, workflow=workflow, model=model))


@_metrics_router.get("/metrics")
async def scrape_metrics(request: Request, caller: Caller) -> Response:
    caller.require_scope(READ)
    if not caller.key.all_tenants:
        raise NotAllowed("Metrics cover every tenant, so they need a key for all tenants.")
    return Response(await get_server_context(request).metrics.scrape(), media_type=MEDIA_TYPE)


@_delivery_router.get("/deliveries", response_model=Page[Delivery])
async def list_deliveries(
    caller: Caller,
    status: Literal["pending", "delivered", "failed"] | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """Needs `admin` for all tenants. Newest first."""
    return build_json_response(await caller.deliveries.apage(status=status, limit=limit, cursor=cursor))


@_delivery_router.post("/deliveries/{id}/redeliver", name="redeliver", response_model=Delivery)
async def redeliver_notice(caller: Caller, id: PathSegment) -> Response:
    """Needs `admin` for all tenants."""
    return build_json_response(await caller.deliveries.aredeliver(id, by=caller.principal))

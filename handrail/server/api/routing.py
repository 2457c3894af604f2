"""What the API's routes share: authentication, common parameters and JSON responses."""

import json
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import to_jsonable_python

from handrail.core.errors import NotAuthenticated
from handrail.server.authorization import KeyAccess
from handrail.server.context import get_server_context
from handrail.server.middleware import BoundedRequest

MAX_PAGE_SIZE = 500
UPLOAD_MARKER = "x-upload"  # This key in a route's `openapi_extra` selects the larger body limit for uploads.

RouteHandler = Callable[[Request], Coroutine[Any, Any, Response]]


async def authenticate_bearer(request: Request) -> KeyAccess:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise NotAuthenticated("Send a key as `Authorization: Bearer KEY`. To make one, run: handrail keys create")
    context = get_server_context(request)
    return KeyAccess(context, await context.client.keys.authenticate_secret(secret.strip()))


class OpenRoute(APIRoute):
    """A route that limits the size of the body, and needs no key."""

    @property
    def is_upload(self) -> bool:
        return UPLOAD_MARKER in (self.openapi_extra or {})

    async def authorize_request(self, request: Request) -> None:
        """Raise an error to reject the request before its body is read."""

    def get_route_handler(self) -> RouteHandler:
        handle = super().get_route_handler()

        async def handle_bounded(request: Request) -> Response:
            bounded = BoundedRequest(request, is_upload=self.is_upload)
            try:
                await self.authorize_request(bounded)
                return await handle(bounded)
            finally:
                await bounded.close()  # This closes the files of a multipart form.

        return handle_bounded


class KeyRoute(OpenRoute):
    async def authorize_request(self, request: Request) -> None:
        request.state.access = await authenticate_bearer(request)


def create_api_router(tag: str) -> APIRouter:
    return APIRouter(
        prefix="/v1", tags=[tag], route_class=KeyRoute, generate_unique_id_function=lambda route: route.name
    )


async def _get_access(request: Request) -> KeyAccess:
    access: KeyAccess = request.state.access
    return access


def build_json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Serialize without validation, since the value comes from the store. `response_model` only documents a route."""
    return Response(json.dumps(to_jsonable_python(value), separators=(",", ":")), status, headers, "application/json")


IdempotencyKey = Annotated[str | None, Header(alias="Idempotency-Key", description="A repeated key has no effect.")]
Caller = Annotated[KeyAccess, Depends(_get_access)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]
Tenant = Annotated[str | None, Query(description="Default: all that the key may see. Empty means no tenant.")]

"""Converts every error to an RFC 9457 problem document, or to a page if a browser sent the request."""

import logging
import traceback
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail.core.error_status import get_error_status
from handrail.core.errors import HandrailError, InvalidInput
from handrail.core.text import to_single_line, truncate_text
from handrail.server.console.pages import render_error_page
from handrail.server.middleware import BodyError

log = logging.getLogger("handrail")

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "5"}}


class Problem(BaseModel):
    """An error. `code` is stable, and `detail` is a message for people."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str


async def handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, BodyError):
        error = error.error
    elif isinstance(error, RequestValidationError):
        error = _to_invalid_input(error)
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "_")
        return _build_response(request, error.status_code, code, f"{error.detail.rstrip('.')}.", error.headers)
    assert isinstance(error, HandrailError)
    status, detail = get_error_status(error).http, str(error)
    if status == HTTPStatus.SERVICE_UNAVAILABLE:  # The original message contains the database's address.
        log.error("%s", error)
        detail = "The database is unavailable. The server's log has the cause."
    return _build_response(request, status, error.code, detail, _HEADERS.get(status))


class UnhandledErrorMiddleware:
    """Logs the traceback of an unexpected exception, but not its message, which may contain a payload."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_started = False

        async def send_and_track(message: Message) -> None:
            nonlocal has_started
            has_started = True
            await send(message)

        try:
            await self._app(scope, receive, send_and_track)
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error("A request failed with %s:\n%s", type(error).__name__, frames)
            if scope["type"] == "http" and not has_started:
                detail = "Handrail raised an unexpected exception. The server's log has the traceback."
                await _build_response(Request(scope), 500, "internal_error", detail, None)(scope, receive, send)


def _to_invalid_input(error: RequestValidationError) -> InvalidInput:
    if isinstance(error.body, bytes):
        return InvalidInput("Send the body as JSON, with Content-Type: application/json.")
    fields = ((".".join(map(str, item["loc"][1:] or item["loc"])), item["msg"]) for item in error.errors()[:10])
    return InvalidInput(
        "; ".join(f"{to_single_line(field, 100)}: {to_single_line(message, 200)}" for field, message in fields)
    )


def _build_response(
    request: Request, status: int, code: str, detail: str, headers: Mapping[str, str] | None
) -> Response:
    is_api = request.scope["path"].removeprefix(request.scope.get("root_path", "")).startswith("/v1/")
    if "text/html" in request.headers.get("accept", "") and not is_api:
        return render_error_page(request, status, detail)
    problem = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=truncate_text(detail, 5000))
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)

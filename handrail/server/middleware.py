"""What applies to every request: security headers, ids with slashes, token redaction, and limits on the body."""

import logging
import re
from collections.abc import AsyncGenerator
from typing import Annotated, Any
from urllib.parse import quote, unquote, urlencode

from pydantic import AfterValidator
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail.batch_files import strict_json
from handrail.batch_files.rows import InvalidRow
from handrail.core.errors import HandrailError, Malformed, TooLarge
from handrail.server.context import get_server_context

_TOKEN_PATH = re.compile(r"(/(?:a|login|v1/callbacks)/)[^/?\s]{20,}")
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
]

# A path parameter. `EdgeMiddleware` keeps its slashes and percent signs encoded until the route has been matched.
PathSegment = Annotated[str, AfterValidator(lambda text: unquote(text))]


class EdgeMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        if b"%" in (raw := scope.get("raw_path") or b""):
            parts = (unquote(part).replace("%", "%25").replace("/", "%2F") for part in raw.split(b"/"))
            scope = {**scope, "path": "/".join(parts)}
        await self._app(scope, receive, send_with_headers)


def build_path(request: HTTPConnection, *parts: object, **query: object) -> str:
    """Build a path below the app's mount point. Query parameters that are None are omitted."""
    path = "/".join(quote(str(part), safe="") for part in parts)
    query_string = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{request.scope.get('root_path', '')}/{path}{'?' * bool(query_string)}{query_string}"


def contains_token(scope: Scope) -> bool:
    return bool(_TOKEN_PATH.search(scope.get("path", "")))


def redact_tokens(record: logging.LogRecord) -> bool:
    """A filter for uvicorn's access log."""
    if isinstance(record.args, tuple):
        record.args = tuple(_TOKEN_PATH.sub(r"\1***", arg) if isinstance(arg, str) else arg for arg in record.args)
    return True


class BodyError(HTTPException):
    """Carries an error through FastAPI's body parsing, which turns any other exception into a generic 400."""

    def __init__(self, error: HandrailError) -> None:
        super().__init__(400)
        self.error = error


class BoundedRequest(Request):
    def __init__(self, request: Request, *, is_upload: bool = False) -> None:
        super().__init__(request.scope, request.receive)
        settings = get_server_context(request).settings
        self._limit = settings.max_upload_bytes if is_upload else settings.max_body_bytes

    async def stream(self) -> AsyncGenerator[bytes]:
        declared, size = self.headers.get("content-length", ""), 0
        self._check_size(int(declared) if declared.isdecimal() else 0)
        try:
            async for chunk in super().stream():
                size += len(chunk)
                self._check_size(size)
                yield chunk
        except ClientDisconnect:
            raise BodyError(Malformed("The body was cut off.")) from None

    async def json(self) -> Any:
        try:
            return parse_json((await self.body()).decode())
        except UnicodeError:
            raise BodyError(Malformed("The body is not UTF-8.")) from None
        except InvalidRow as error:
            raise BodyError(Malformed(f"The body cannot be read: {error}.")) from None

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise BodyError(TooLarge(f"The body is over the limit of {self._limit:,} bytes."))


def parse_json(text: str) -> Any:
    """Parse without rounding numbers. Raises BadValue for duplicate keys, NaN and deep nesting."""
    return strict_json.to_storable(strict_json.parse_json(text))

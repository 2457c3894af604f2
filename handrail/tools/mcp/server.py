"""The address of an MCP server, and the transport that connects to it."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from handrail.core.errors import DefinitionError
from handrail.core.values.size import MAX_PAYLOAD_BYTES
from handrail.tools.http.headers import validate_headers
from handrail.tools.http.pool import MAX_CONNECTIONS

_USAGE = 'server must be an http(s) URL, or a command as a list, such as ["mcp-server-git", "--repository", "."].'


@dataclass
class McpCallTrace:
    """The HTTP statuses of one call. The SDK hides them, but they show whether the call may have executed."""

    acquire_timeout: float
    statuses: list[int] = field(default_factory=list)
    retry_after: str | None = None


# The SDK sends each request in its caller's context.
current_trace: ContextVar[McpCallTrace | None] = ContextVar("mcp_call_trace", default=None)


class McpServer:
    def __init__(
        self,
        address: str | Sequence[str | os.PathLike[str]],
        env: Mapping[str, str] | None,
        cwd: str | os.PathLike[str] | None,
        headers: Mapping[str, str] | None,
    ) -> None:
        self._address: str | StdioServerParameters
        if callable(headers):
            raise DefinitionError("Many runs share an MCP connection, so headers= must be a dict, not a function.")
        self._headers = validate_headers("an MCP server", headers or {})
        if isinstance(address, str):
            url = urlsplit(address)
            if url.scheme not in ("http", "https") or not url.hostname:
                raise DefinitionError(_USAGE)
            if "@" in url.netloc or env is not None or cwd is not None:
                raise DefinitionError("An MCP server at a URL takes no password, env= or cwd=. Use headers=.")
            self._address, self.label = address, f"{url.scheme}://{url.netloc}"
            self.secrets = [*self._headers.values(), *(value for _, value in parse_qsl(url.query))]
            return
        if headers is not None:
            raise DefinitionError("An MCP server that is a command takes no headers=. Use env=.")
        if not all(isinstance(value, str) for value in (env or {}).values()):
            raise DefinitionError("The env= of an MCP server must have text for every value.")
        try:
            command, *args = (os.fspath(argument) for argument in address)
        except TypeError, ValueError:
            raise DefinitionError(_USAGE) from None
        self._address = StdioServerParameters(
            command=command, args=args, env=dict(env or {}), cwd=os.path.abspath(cwd or ".")
        )
        self.label, self.secrets = os.path.basename(command), list((env or {}).values())

    @asynccontextmanager
    async def open_client(self) -> AsyncIterator[tuple[Client, Callable[[], bool]]]:
        """Yield a client, and a function that returns whether the server is still connected."""
        if isinstance(self._address, str):
            http = httpx2.AsyncClient(
                headers=self._headers,
                timeout=httpx2.Timeout(30, read=None),  # The tool's timeout limits the read.
                limits=httpx2.Limits(max_connections=MAX_CONNECTIONS, keepalive_expiry=1.5),
                event_hooks={"request": [_set_connect_timeout], "response": [_record_status]},
            )
            # The transport stays open, so that one call's network error does not put other calls in doubt.
            transport = streamable_http_client(
                self._address, http_client=http, max_sse_event_size=MAX_PAYLOAD_BYTES, keep_open_on_network_error=True
            )
            async with http, Client(transport, cache=None) as client:
                yield client, lambda: True
            return
        # Celery and notebooks replace sys.stderr with objects that a child cannot inherit.
        async with (
            stdio_client(self._address, errlog=sys.__stderr__ or sys.stderr) as streams,
            Client(nullcontext(streams), cache=None) as client,
        ):
            output: Any = streams[0]  # The sender of this anyio stream closes with the server's stdout.
            yield client, lambda: bool(output.statistics().open_send_streams)


async def _set_connect_timeout(request: httpx2.Request) -> None:
    if trace := current_trace.get():
        timeout = httpx2.Timeout(None, connect=trace.acquire_timeout / 4, pool=trace.acquire_timeout / 2)
        request.extensions["timeout"] = timeout.as_dict()


async def _record_status(response: httpx2.Response) -> None:
    if (trace := current_trace.get()) and not response.is_redirect:
        trace.statuses.append(response.status_code)
        trace.retry_after = response.headers.get("retry-after")

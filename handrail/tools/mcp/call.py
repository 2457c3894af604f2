"""Calls a tool of an MCP server, and classifies a failure by whether the tool may have executed."""

from collections.abc import Awaitable, Callable
from typing import Any

import httpx2
from mcp import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND, CallToolResult, TextContent

from handrail.core.error_codec import describe_error
from handrail.core.errors import ToolError, Unavailable
from handrail.core.event_loop import run_on_process_loop
from handrail.tools.mcp.server import McpCallTrace, current_trace
from handrail.tools.mcp.session import McpConnectionPool
from handrail.tools.remote_errors import RemoteFailure, classify_status, redact_message

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


class McpTool:
    def __init__(self, pool: McpConnectionPool, name: str, *, writes: bool, timeout: float) -> None:
        self._pool, self._name, self._writes = pool, name, writes
        # If the tool's timeout expired while connecting, an unsent write would be in doubt.
        self._acquire_timeout = timeout / 2

    def create_function(self) -> Callable[..., Awaitable[Any]]:
        async def call_tool(**arguments: Any) -> Any:
            return await run_on_process_loop(self._call_tool(arguments))

        async def warm_up() -> None:
            async with self._pool.acquire_client(self._acquire_timeout):
                pass

        vars(call_tool)["warm_up"] = warm_up
        return call_tool

    async def _call_tool(self, arguments: dict[str, Any], *, may_resend: bool = True) -> Any:
        trace = McpCallTrace(self._acquire_timeout)
        try:
            async with self._pool.acquire_client(self._acquire_timeout) as client:
                token = current_trace.set(trace)
                try:
                    result = await client.call_tool(self._name, arguments)
                finally:
                    current_trace.reset(token)
        except Unavailable:
            raise
        except Exception as error:
            if may_resend and isinstance(error, SessionNotFoundError) and trace.statuses == [404]:
                # The server restarted and rejected the session without reading the call.
                return await self._call_tool(arguments, may_resend=False)
            raise self._classify_error(error, trace) from None
        if result.is_error:
            text = " ".join(block.text for block in result.content if isinstance(block, TextContent))
            # A tool may fail partway, so only a read is known to have had no effect.
            raise (RemoteFailure if self._writes else ToolError)(self._format_failure(text or "it gave no reason"))
        return _extract_value(result)

    def _classify_error(self, error: Exception, trace: McpCallTrace) -> Exception:
        message = self._format_failure(str(error) if isinstance(error, MCPError) else describe_error(error))
        if isinstance(error, ConnectionClosedError):
            # If there is a status, the call arrived, and the connection that failed was the SDK's attempt to resume it.
            if isinstance(error.__cause__, _NEVER_SENT) and not trace.statuses:
                return Unavailable(f"The MCP server {self._pool.server.label} could not be reached.")
            return ConnectionError(message)
        # A 400 may carry the tool's own error, so its JSON-RPC code classifies it.
        if len(trace.statuses) == 1 and (status := trace.statuses[0]) > 400:
            if isinstance(error, SessionNotFoundError):
                return Unavailable(message)
            return classify_status(f"{message} (HTTP {status})", status, trace.retry_after, writes=self._writes)
        # Some servers also answer INVALID_PARAMS for a bad result, after the tool has run.
        if not self._writes and isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
            return ToolError(message)
        return RemoteFailure(message)

    def _format_failure(self, reason: str) -> str:
        return redact_message(f"{self._name} failed: {reason}", self._pool.server.secrets)


def _extract_value(result: CallToolResult) -> Any:
    if result.structured_content is not None:
        return result.structured_content
    texts = [block.text for block in result.content if isinstance(block, TextContent)]
    if len(texts) == len(result.content):
        return "\n".join(texts)
    return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]

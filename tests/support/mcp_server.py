"""An MCP server for tests: `mcp_server.py LEDGER [SOCKET_FD]`. It records each call in the ledger before acting.

Over HTTP, files beside the ledger control it: `status` holds the status code of every response, and `legacy` makes it
use the older protocol, which has sessions.
"""

import os
import signal
import socket
import sys
import threading
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from starlette.responses import Response

ledger, server = Path(sys.argv[1]), MCPServer("test", log_level="CRITICAL")


def record_call(name):
    with ledger.open("a") as file:
        file.write(name + "\n")


@server.tool(name="math.add", annotations=ToolAnnotations(read_only_hint=True))
def add_numbers(a: int, b: int) -> dict[str, int]:
    """Add two numbers."""
    record_call("add")
    return {"sum": a + b}


@server.tool(structured_output=False, annotations=ToolAnnotations(idempotent_hint=True))
def pid() -> str:
    return str(os.getpid())


@server.tool(name="x" * 70, structured_output=False)
def picture():
    return Image(data=b"png", format="png")


@server.tool()
def refuse() -> CallToolResult:
    record_call("refuse")
    return CallToolResult(content=[TextContent(text=f"no luck with {os.environ.get('TOKEN')}")], is_error=True)


@server.tool(name="die")
def exit_process() -> None:
    record_call("die")
    os._exit(1)


@server.tool()
async def freeze() -> None:
    record_call("freeze")
    threading.Event().wait()


@server.tool(name="linger")
async def ignore_shutdown() -> None:
    """From now on, outlive a closed stdin and ignore SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=threading.Event().wait, daemon=False).start()


async def route_request(scope, receive, send):
    headers, status = dict(scope.get("headers", ())), ledger.with_name("status")
    handler = app
    if scope["type"] == "http":
        if headers.get(b"authorization") != b"Bearer let-me-in":
            handler = Response(status_code=401)
        elif status.exists():
            handler = Response(status_code=int(status.read_text()), headers={"Retry-After": "7"})
        elif ledger.with_name("legacy").exists() and headers.get(b"mcp-method") == b"server/discover":
            handler = Response(status_code=404)
    await handler(scope, receive, send)


if ledger.with_name("broken").exists():
    sys.exit(1)
if len(sys.argv) > 2:
    app = server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(route_request, log_level="critical")).run([socket.socket(fileno=int(sys.argv[2]))])
else:
    server.run()

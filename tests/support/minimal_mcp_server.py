"""A stdio MCP server with one tool that returns its process id. It starts quickly because it imports no SDK."""

import json
import os
import sys

RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "pid", "version": "1"}},
    "tools/list": {"tools": [{"name": "get_pid", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": str(os.getpid())}]},
}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"])
        response = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)

"""A real MCP server over HTTP that notes each call in the file `calls`: `python mcp_ledger.py PORT`.

It wants the bearer token in the file `token`, if there is one. A tool hangs for as long as there is a file `hang`.
"""

import asyncio
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
from starlette.responses import Response

server = MCPServer("ledger", log_level="WARNING")
HINTS = {
    "write": None,
    "delete": ToolAnnotations(destructive_hint=True),
    "read": ToolAnnotations(read_only_hint=True),
    "put": ToolAnnotations(idempotent_hint=True),
    "listed": None,
}
for name, hints in HINTS.items():

    def noting(name):
        async def call() -> str:
            with open("calls", "a") as file:
                print(name, file=file)
            while Path("hang").exists():
                await asyncio.sleep(0.05)
            return "done"

        return call

    server.add_tool(noting(name), name=name, annotations=hints)

inner = server.streamable_http_app()


async def app(scope, receive, send):
    given = dict(scope.get("headers", ())).get(b"authorization")
    if scope["type"] == "http" and Path("token").exists() and given != b"Bearer " + Path("token").read_bytes():
        return await Response(status_code=401)(scope, receive, send)
    await inner(scope, receive, send)


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")

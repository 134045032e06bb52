"""A real MCP server: `python mcp_shop.py [PORT | stubborn]`. Without a port it speaks stdio."""

import os
import sys
import time

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from mcp.types import EmbeddedResource, ImageContent, TextResourceContents

server = MCPServer("shop", log_level="WARNING")


@server.tool(name="stock.count")
def count(item: str) -> str:
    """How many are in stock."""
    if item != "pen":
        raise ToolError(f"there is no {item}")
    return "7"


@server.tool(structured_output=False)
def leaflet() -> list:
    text = TextResourceContents(uri="shop://leaflet", text="Pens are cheap")
    return [EmbeddedResource(resource=text), ImageContent(data="", mime_type="image/png")]


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def complain() -> str:
    raise MCPError(code=-32603, message=f"token {os.environ.get('SHOP_TOKEN')} has expired")


@server.tool()
def die() -> str:
    os._exit(1)


if __name__ == "__main__":
    mode = "".join(sys.argv[1:])
    if mode.isdecimal():
        server.run("streamable-http", host="127.0.0.1", port=int(mode))
    else:
        server.run()
        if mode == "stubborn":  # It outlives the end of its input.
            time.sleep(120)

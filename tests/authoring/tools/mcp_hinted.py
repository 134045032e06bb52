"""A real MCP server whose tools say what they do."""

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("hinted", log_level="WARNING")
HINTS = {
    "own_notes": {"read_only_hint": True, "open_world_hint": False},
    "search": {"read_only_hint": True},
    "fetch": {"read_only_hint": True},
    "overwrite": {"idempotent_hint": True},
    "unknown": {},
}

for name, hints in HINTS.items():
    server.tool(name=name, annotations=ToolAnnotations(**hints))(lambda: "Done.")

if __name__ == "__main__":
    server.run()

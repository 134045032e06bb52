"""Agents as the tools of an MCP server. It needs the `mcp` extra."""

"""Tools: functions declared with `@tool`, and those of MCP servers."""

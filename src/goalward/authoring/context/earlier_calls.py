"""What `ctx.calls` gives: a tool's earlier calls, with their arguments and results as the tool's own types."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from goalward.authoring.context.backend import ContextBackend
from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.tools.function_tools import declared_tools
from goalward.authoring.tools.mcp import listed_tools
from goalward.authoring.tools.tool_interface import Tool, as_tool
from goalward.core.errors import GoalwardError
from goalward.core.text.display import choices


@dataclass(frozen=True)
class Call:
    """A call of a tool that has succeeded.

    Attributes:
        tool: The tool's name.
        arguments: The arguments by name, as the tool got them: validated, with their defaults and any approver's edit.
        result: The tool's result, as `ctx.call` returns it.
    """

    tool: str
    arguments: dict[str, Any]
    result: Any


def calls_of(backend: ContextBackend, given: Iterable[object], parents: bool) -> list[Call]:
    """Return the finished calls of these tools, each of which may be given by its name."""
    tools: dict[str, Tool | None] = {}
    for one in given:
        tool = _by_name(one) if isinstance(one, str) else as_tool(one)
        tools[tool.policy.name if tool else str(one)] = tool
    return [
        Call(call.tool, _arguments(tool, call.arguments), tool.read_result(call.result) if tool else call.result)
        for call in backend.finished_calls(tuple(tools), parents)
        for tool in [tools[call.tool]]
    ]


def _by_name(name: str) -> Tool | None:
    """Return the tool, or None if an MCP server may have it. A misspelt name must not pass for a tool without calls."""
    from_servers = listed_tools()
    tools = {tool.policy.name: tool for tool in (*declared_tools.values(), *(from_servers or ()))}
    if name not in tools and from_servers is not None:
        raise GoalwardError(f'ctx.calls: there is no tool "{name}". {choices(name, tools, "tools")}')
    return tools.get(name)


def _arguments(tool: Tool | None, recorded: dict[str, Any]) -> dict[str, Any]:
    with contextlib.suppress(Invalid):  # A deploy has changed the tool's parameters since.
        if tool:
            return tool.read_arguments(recorded)
    return recorded

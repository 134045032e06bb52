"""Finds the tools that an agent's code names. It reads that code and runs none of it, so it can miss some."""

import contextlib
import functools
import inspect
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.declared_loop import STEP
from goalward.authoring.tools.handoffs import Handoff
from goalward.authoring.tools.mcp import McpServer, unguarded_side_effects
from goalward.authoring.tools.tool_interface import Tool
from goalward.core.errors import DefinitionError

_LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))
_MOST_ITEMS = 1000
"""The longest collection that is searched for tools. A longer one is taken to be data."""


def unguarded_tools(agent: AgentDefinition) -> dict[str, str]:
    """Return the tools with a side effect and neither a rule nor an approval, each with an action that names it."""
    found: dict[str, str] = {}
    for action, value in _named_by_actions(agent):
        if isinstance(value, McpServer):
            for name in unguarded_side_effects(value):
                found.setdefault(f"{name} of the MCP server {value.name}", action)
        elif (tool := _tool_behind(value)) and tool.policy.side_effect and not (tool.rules or tool.approval):
            found.setdefault(tool.policy.name, action)
    return found


def tools_named_by(agent: AgentDefinition) -> list[Tool]:
    """Return the function tools that the agent's actions refer to. It misses those that they get at run time."""
    return [tool for _, value in _named_by_actions(agent) if (tool := _tool_behind(value))]


def names_mcp_server(agent: AgentDefinition) -> bool:
    return any(isinstance(value, McpServer) for _, value in _named_by_actions(agent))


def sources_named_by(function: object) -> list[Tool | McpServer]:
    """Return the function tools and the MCP servers that a function's code refers to."""
    found = (value if isinstance(value, McpServer) else _tool_behind(value) for value in _reachable(function))
    return list(dict.fromkeys(filter(None, found)))


def _named_by_actions(agent: AgentDefinition) -> Iterator[tuple[str, object]]:
    """Yield each value that an action refers to, after that action's name. A declared agent's has its `tools=`."""
    for action in agent.actions.values():
        code = agent.loop.tools if agent.loop and action.name == STEP else action.function
        yield from ((action.name, value) for value in _reachable(code))


def _tool_behind(value: object) -> Tool | None:
    tool = inspect.getattr_static(value, "__goalward_tool__", None)
    return tool if isinstance(tool, Tool) else None


def _reachable(function: object) -> Iterator[object]:
    """Yield the function and the values that it refers to, following the user's functions and collections in turn."""
    todo, seen = [function], {}
    while todo:
        value = todo.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        yield value
        if _tool_behind(value):
            todo += _named_by(value) if isinstance(value, FunctionType) else ()  # Those that it calls with `ctx`.
        elif isinstance(value, Handoff):
            with contextlib.suppress(DefinitionError):
                todo.append(getattr(value.target().loop, "tools", ()))
        elif isinstance(value, list | tuple | set | frozenset | dict) and len(value) <= _MOST_ITEMS:
            todo += value.values() if isinstance(value, dict) else value
        elif isinstance(value, functools.partial):
            todo += [value.func, value.args, value.keywords]
        elif inspect.ismethod(value):
            todo.append(value.__func__)
        elif isinstance(value, FunctionType):
            todo += _named_by(value)


def _named_by(function: FunctionType) -> Iterator[object]:
    """Yield the globals, closure values, module attributes and defaults that a function refers to.

    For a library's function, yield only the function that it wraps.
    """
    yield getattr(function, "__wrapped__", None)
    if function.__code__.co_filename.startswith(_LIBRARIES) and not function.__module__.startswith("goalward.examples"):
        return
    names = list(_names_in(function.__code__))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    modules = [vars(value) for value in values if isinstance(value, ModuleType)]
    yield from (*values, *(module[name] for module in modules for name in names if name in module))
    yield from (function.__defaults__, function.__kwdefaults__)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)

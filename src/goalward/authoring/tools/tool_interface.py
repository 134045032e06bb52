"""The interface that every kind of tool has, and the functions that find tools in what users pass as `tools=`."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from goalward.authoring.definition.as_tool import AgentAsTool
from goalward.authoring.definition.signature import BaseContext
from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.tools.agent_tool import describe_agent
from goalward.authoring.tools.rules import Rule
from goalward.core.errors import DefinitionError, GoalwardError, ToolError
from goalward.core.text.display import one_line
from goalward.protocol.calls import ToolPolicy
from goalward.protocol.chat import ToolSchema
from goalward.protocol.mcp_tasks import Unfinished


class NoAnswer(ToolError):
    """A call was sent, and no answer came. So it may have had its effect."""


class Tool(ABC):
    """Something that a model or `ctx.call` can run: a `@tool` function, or one tool of an MCP server."""

    policy: ToolPolicy
    """How the workflow runs it: its name, time-out, retries, and whether it is a side effect."""
    schema: ToolSchema
    """What the model is told about it."""
    approval: bool | Rule = False
    rules: tuple[Rule, ...] = ()
    safe_if: tuple[Rule, ...] = ()
    is_visible = False
    """Whether a web chat shows its arguments and results."""
    may_write = False
    """Whether it is not declared as a side effect and may have one all the same, so that it is never sent again."""
    is_harmless = True
    """False if it may write, even where a repeat does no harm. A replay or an evaluation must not call it."""
    function: Callable[..., Any] | None = None
    """The user's code behind it, if there is any."""

    @cached_property
    def form_schema(self) -> dict[str, Any]:
        """The JSON Schema of its arguments, for the form in which an approver edits them."""
        return self.schema.parameters

    def offer(self) -> ToolPolicy:
        """Return the policy with any identity by which a worker finds this tool again."""
        return self.policy

    def is_same_as(self, other: "Tool") -> bool:
        """Return whether it does not matter which of the two runs."""
        return self is other

    def check_passed_as(self, value: object) -> None:  # noqa: B027
        """Raise DefinitionError unless calling `value`, which stands for this tool, is what a worker would do."""

    def read_arguments(self, arguments: Any) -> dict[str, Any]:
        """Validate a call's JSON arguments against the schema, and return them by name. Raise Invalid if they fail."""
        if problems := schema_problems(self.schema.parameters, arguments):
            raise Invalid(f"invalid arguments: {problems}")
        return dict(arguments)

    def arguments_with_zones(self, data: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments' JSON data with the zones of their times, if `read_arguments` can put those back."""
        return data

    def result_with_zones(self, data: Any, result: Any) -> Any:
        """Return a result's JSON data with the zones of its times, if `read_result` can put those back."""
        return data

    def read_result(self, value: Any) -> Any:
        """Convert a recorded JSON result to what `ctx.call` returns. By default, it stays as it is."""
        return value

    @abstractmethod
    def bind(self, arguments: dict[str, Any], context: BaseContext) -> Callable[[], Any]:
        """Return a callable with no arguments that runs the tool on what `read_arguments` returned."""

    def bind_to_go_on(self, arguments: dict[str, Any], before: Unfinished) -> Callable[[], Any]:
        """As `bind`, for the next round of a call that has returned an `Unfinished`."""
        raise GoalwardError(f"{self.policy.name} is no longer an MCP server's tool, so its call cannot go on.")

    @property
    def is_async(self) -> bool:
        """Whether the callable from `bind` returns an awaitable. If not, it may block, and needs a thread."""
        return True


class _AgentTool(Tool):
    def __init__(self, tool: AgentAsTool) -> None:
        self.policy, self.schema = describe_agent(tool)

    def is_same_as(self, other: Tool) -> bool:
        return self.policy == other.policy

    def bind(self, arguments: dict[str, Any], context: BaseContext) -> Callable[[], Any]:
        raise AssertionError("a run starts a sub-agent itself")


class ToolSource(ABC):
    """A provider of several tools, such as an MCP server. Passing it in `tools=` offers them all."""

    is_local = False
    """Whether `tools` returns at once, with no connection to make."""

    @abstractmethod
    async def tools(self) -> list[Tool]:
        """Return the tools, connecting to their provider if need be."""


def as_tool(value: object) -> Tool:
    """Return the `Tool` behind a `@tool` function, or the value if it is a `Tool`. Otherwise raise GoalwardError."""
    if isinstance(value, Tool):
        return value
    if isinstance(value, AgentAsTool):
        return _AgentTool(value)
    found = getattr(value, "__goalward_tool__", None)
    if not isinstance(found, Tool):
        mend = "Pass the function itself, not its name or its result"
        if hasattr(value, "as_tool"):
            mend = "For an agent, pass agent.as_tool()"
        elif callable(value):
            mend = (
                "Put @tool above it" if inspect.isfunction(value) else "At module level, write `name = tool(...)` of it"
            )
        raise GoalwardError(f"{getattr(value, '__name__', None) or repr(value)[:80]} is not a tool. {mend}.")
    found.check_passed_as(value)
    return found


async def gather_tools(values: Iterable[Any]) -> list[Tool]:
    """Return the distinct tools in a `tools=` list, expanding each `ToolSource`. Two may not share a name."""
    tools: dict[str, Tool] = {}
    for value in values:
        for found in await value.tools() if isinstance(value, ToolSource) else [as_tool(value)]:
            if not tools.setdefault(found.policy.name, found).is_same_as(found):
                raise DefinitionError(
                    f'Two tools are named "{found.policy.name}". Give one another name=, or its MCP server a prefix=.'
                )
    return list(tools.values())


def schema_problems(schema: dict[str, Any], value: Any) -> str:
    """Return the first few ways in which a value does not fit a JSON Schema, or "" if it does."""
    import jsonschema
    import referencing

    # The registry is empty so that a `$ref` to a URL is never fetched.
    errors = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry()).iter_errors(value)
    return "; ".join(one_line(f"{error.json_path}: {error.message}") for error in list(errors)[:5])

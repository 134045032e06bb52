"""What every kind of tool offers, and how tools are found among the values that a user passes."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from goalward.definition.signature import BaseContext
from goalward.errors import GoalwardError
from goalward.records.calls import ToolPolicy
from goalward.records.chat import ToolSchema
from goalward.serialization.validation import Invalid
from goalward.text.display import one_line


class Tool(ABC):
    policy: ToolPolicy
    schema: ToolSchema
    approval: bool | Callable[..., Any] = False

    def read_arguments(self, arguments: Any) -> dict[str, Any]:
        """Raises Invalid."""
        import jsonschema
        import referencing

        # An empty registry: a `$ref` to a URL must not be fetched.
        kind = jsonschema.validators.validator_for(self.schema.parameters)
        errors = list(kind(self.schema.parameters, registry=referencing.Registry()).iter_errors(arguments))
        if errors:
            raise Invalid(
                "invalid arguments: " + "; ".join(one_line(f"{e.json_path}: {e.message}") for e in errors[:5])
            )
        return dict(arguments)

    def needs_approval(self, arguments: dict[str, Any]) -> Any:
        if not callable(self.approval):
            return self.approval
        wanted = inspect.signature(self.approval).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in wanted.values())
        return self.approval(**{name: value for name, value in arguments.items() if takes_all or name in wanted})

    def read_result(self, value: Any) -> Any:
        return value

    @abstractmethod
    def bind(self, arguments: dict[str, Any], context: BaseContext) -> Callable[[], Any]: ...

    @property
    def is_async(self) -> bool:
        return True


class ToolSource(ABC):
    """Something that has several tools."""

    @abstractmethod
    async def tools(self) -> list[Tool]: ...


def as_tool(value: object) -> Tool:
    found = value if isinstance(value, Tool) else getattr(value, "__goalward_tool__", None)
    if not isinstance(found, Tool):
        mend = "Put @tool above it" if callable(value) else "Pass the function itself, not its name or its result"
        raise GoalwardError(f"{getattr(value, '__name__', None) or repr(value)[:80]} is not a tool. {mend}.")
    return found


async def gather_tools(values: Iterable[Any]) -> list[Tool]:
    tools: dict[str, Tool] = {}
    for value in values:
        for found in await value.tools() if isinstance(value, ToolSource) else [as_tool(value)]:
            if tools.setdefault(found.policy.name, found) is not found:
                raise GoalwardError(f'Two tools are named "{found.policy.name}". Give one another name.')
    return list(tools.values())

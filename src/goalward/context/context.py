"""What an action can reach: models, tools, sub-agents, the mailbox and saved facts."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, overload

from goalward.awaiting import must_await
from goalward.context.backend import ContextBackend
from goalward.context.llm import Llm
from goalward.context.mailbox import Mailbox
from goalward.definition.agent import Agent
from goalward.definition.inputs import input_json
from goalward.definition.options import plain_options
from goalward.definition.signature import BaseContext
from goalward.errors import GoalwardError, NotApplied, SubRunFailed, ToolError
from goalward.records.calls import CallTool, RunAgent
from goalward.serialization.messages import message_type
from goalward.serialization.values import plain
from goalward.store.memory import Memory
from goalward.tools.base import as_tool

T = TypeVar("T")


class Context(BaseContext):
    """Take it as a parameter: `ctx: Context`. In a plain `def`, wrap its calls in `asyncio.run(...)`."""

    def __init__(
        self, line: ContextBackend, classes: Mapping[str, type], memory: Memory, run_id: str, idempotency_key: str
    ) -> None:
        self.llm = Llm(line)
        self.mailbox = Mailbox(line.mailbox, classes)
        self.memory = memory
        self.run_id = run_id
        self.idempotency_key = idempotency_key
        """The same on every attempt, after a crash and after a reset; different in every run."""
        self._line = line

    @overload
    async def call(self, tool: Callable[..., Awaitable[T]], /, **arguments: Any) -> T: ...

    @overload
    async def call(self, tool: Callable[..., T], /, **arguments: Any) -> T: ...

    @overload
    async def call(self, tool: object, /, **arguments: Any) -> Any: ...

    @must_await("ctx.call")
    async def call(self, tool: object, /, **arguments: Any) -> Any:
        """Run a tool as an activity of its own. If the action runs again, it gets this result back."""
        found = as_tool(tool)
        result = await self._line.call(CallTool(tool=found.policy, arguments=plain(arguments)))
        if result.failure and result.failure.kind == "not_applied":
            raise NotApplied(result.failure.message.removeprefix("NotApplied: "))
        if result.failure:
            raise ToolError(f"{found.policy.name}: {result.failure.message}")
        return found.read_result(result.value)

    @must_await("ctx.run")
    async def run(self, agent: Agent, input: Any = None, *, key: str | None = None, **options: Any) -> Any:
        """Run another agent as a child workflow, and return its goal's message.

        Its idempotency keys follow from its input, or from `key`. Pass one where a model words the input.
        """
        if not isinstance(agent, Agent):
            raise GoalwardError(f"ctx.run takes an Agent, not {agent!r}.")
        blueprint = agent.blueprint()
        result = await self._line.call(
            RunAgent(agent=agent.name, input=input_json(input), options=plain_options(options), key=key)
        )
        if result.failure:
            raise SubRunFailed(result.failure.message)
        name, data = result.value
        return message_type(blueprint.classes[name]).decode(data) if name in blueprint.classes else data

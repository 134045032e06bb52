"""An MCP server's tools, used like any others."""

import asyncio
import concurrent.futures
import contextlib
import functools
import re
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from goalward.definition.context import Context
from goalward.definition.tools import Tool, ToolSource
from goalward.errors import DefinitionError, GoalwardError, ToolError
from goalward.records.calls import ToolPolicy
from goalward.records.chat import ToolSchema
from goalward.records.supervision import Retry
from goalward.records.text import choices, one_line
from goalward.secrets import keep_secret

T = TypeVar("T")
SOURCE_PREFIX = "mcp:"

declared_servers: dict[str, "McpServer"] = {}


class McpServer(ToolSource):
    """Declare it at module level and pass it in `tools=`. Each worker connects on first use."""

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        only: Sequence[str] | None = None,
        side_effects: Sequence[str] = (),
        approvals: Sequence[str] = (),
        timeout: float = 60,
        retry: Retry | None = None,
    ) -> None:
        """`only`, `side_effects` and `approvals` list tools by the server's names for them."""
        if (command is None) == (url is None) or isinstance(command, str):
            raise DefinitionError(f'MCP server "{name}": pass either command=["program", "argument"] or url=.')
        self.name = name
        self._command, self._env, self._url, self._headers = command, env, url, dict(headers or {})
        self._only, self._side_effects, self._approvals = only, side_effects, approvals
        self._timeout, self._retry = timeout, retry
        self._session: asyncio.Future[Any] | None = None
        self._holder: asyncio.Task[None] | None = None
        self._tools: list[Tool] | None = None
        for value in self._headers.values():
            keep_secret(value.removeprefix("Bearer "))
        declared_servers[name] = self

    async def tools(self) -> list[Tool]:
        if self._tools is None:
            listed = {found.name: found for found in await self._use(_list_tools)}
            for name in (*(self._only or ()), *self._side_effects, *self._approvals):
                if name not in listed:
                    raise GoalwardError(
                        f'MCP server "{self.name}" has no tool "{name}". {choices(name, listed, "tools")}'
                    )
            self._tools = [
                self._wrap(found) for name, found in listed.items() if self._only is None or name in self._only
            ]
        return self._tools

    async def tool(self, name: str) -> Tool:
        """One tool, for `ctx.call`."""
        tools = {found.policy.name: found for found in await self.tools()}
        if name not in tools:
            raise GoalwardError(f'MCP server "{self.name}" has no tool "{name}". {choices(name, tools, "tools")}')
        return tools[name]

    def _wrap(self, listed: Any) -> Tool:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", listed.name)[:64]
        policy = ToolPolicy(
            name=name,
            source=SOURCE_PREFIX + self.name,
            side_effect=listed.name in self._side_effects,
            approval=listed.name in self._approvals,
            timeout=self._timeout,
            # The protocol has no idempotency key, so a second attempt could repeat the effect.
            retry=Retry(1) if listed.name in self._side_effects else self._retry,
        )
        schema = ToolSchema(name=name, description=listed.description or "", parameters=listed.input_schema)
        return _McpTool(policy, schema, functools.partial(self._call, listed.name))

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        result = await self._use(lambda client: client.call_tool(name, arguments))
        text = "\n".join(getattr(part, "text", f"[{part.type} content left out]") for part in result.content)
        if result.is_error:
            raise ToolError(text)
        return text or result.structured_content

    async def _use(self, use: Callable[[Any], Awaitable[T]]) -> T:
        async def on_own_loop() -> T:
            if self._session is None:
                self._session = asyncio.get_running_loop().create_future()
                self._holder = asyncio.create_task(self._hold(self._session))
            session, holder = self._session, self._holder
            try:
                return await use(await asyncio.wait_for(asyncio.shield(session), self._timeout))
            except Exception as error:
                if holder and self._session is session and not _is_answer(error):
                    self._session = None  # The next use connects again.
                    holder.cancel()
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                raise ToolError(f'MCP server "{self.name}": {one_line(str(error) or repr(error), 500)}') from None

        future: concurrent.futures.Future[T] = asyncio.run_coroutine_threadsafe(on_own_loop(), _loop())
        return await asyncio.wrap_future(future)

    async def _hold(self, session: "asyncio.Future[Any]") -> None:
        """The client must be entered and left by one task, which outlives any call."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                session.set_result(await stack.enter_async_context(await self._client(stack)))
                await asyncio.Event().wait()
        except Exception as error:
            if not session.done():
                session.set_exception(error)

    async def _client(self, stack: contextlib.AsyncExitStack) -> Any:
        try:
            import httpx2
            import mcp
            from mcp.client.streamable_http import streamable_http_client
        except ImportError:
            raise GoalwardError(
                "the mcp extra is not installed; from Goalward's folder: pip install '.[mcp]'"
            ) from None
        if self._url:
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=self._headers, timeout=self._timeout))
            return mcp.Client(streamable_http_client(self._url, http_client=http))
        program, *args = self._command or ()
        return mcp.Client(mcp.StdioServerParameters(command=program, args=args, env=dict(self._env or {})))


class _McpTool(Tool):
    def __init__(self, policy: ToolPolicy, schema: ToolSchema, call: Callable[[dict[str, Any]], Any]) -> None:
        self.policy, self.schema, self.approval = policy, schema, policy.approval
        self._call = call

    def bind(self, arguments: dict[str, Any], context: Context) -> Callable[[], Any]:
        return lambda: self._call(arguments)


async def _list_tools(client: Any) -> list[Any]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor and len(tools) < 10_000:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _is_answer(error: Exception) -> bool:
    """Whether the server refused one request, and so the connection, which other calls share, is sound."""
    return getattr(error, "code", None) in (-32601, -32602)


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="goalward-mcp", daemon=True).start()
    return loop

"""An MCP server's tools, used like any others."""

import asyncio
import contextlib
import functools
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from goalward.definition.signature import BaseContext
from goalward.errors import DefinitionError, GoalwardError, ToolError
from goalward.records.calls import ToolPolicy
from goalward.records.chat import ToolSchema
from goalward.records.supervision import Retry
from goalward.secrets import keep_secret, scrub
from goalward.text.display import choices, one_line
from goalward.tools.base import Tool, ToolSource
from goalward.tools.mcp_sessions import Session, SessionExpired, SessionLoop

T = TypeVar("T")
SOURCE_PREFIX = "mcp:"
_SECRET_VARIABLE = re.compile(r"key|token|secret|password", re.IGNORECASE)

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
        if bool(command) == bool(url) or isinstance(command, str):
            raise DefinitionError(f'MCP server "{name}": pass either command=["program", "argument"] or url=.')
        self.name = name
        self._command, self._env, self._url, self._headers = command, env, url, dict(headers or {})
        self._only, self._side_effects, self._approvals = only, side_effects, approvals
        self._timeout, self._retry = timeout, retry
        self._session: Session | None = None
        self._status: int | None = None
        self._tools: list[Tool] | None = None
        for value in self._headers.values():
            keep_secret(value.removeprefix("Bearer "))
        for variable, value in (env or {}).items():
            if _SECRET_VARIABLE.search(variable):
                keep_secret(value)
        declared_servers[name] = self

    async def tools(self) -> list[Tool]:
        if self._tools is None:
            listed = {found.name: found for found in await self._use(_list_tools, self._timeout)}
            for name in (*(self._only or ()), *self._side_effects, *self._approvals):
                if name not in listed:
                    raise GoalwardError(
                        f'MCP server "{self.name}" has no tool "{name}". {choices(name, listed, "tools")}'
                    )
            self._tools = self._tools or [
                self._wrap(found) for name, found in listed.items() if self._only is None or name in self._only
            ]
        return self._tools

    async def tool(self, name: str) -> Tool:
        """One tool, for `ctx.call`."""
        tools = {found.policy.name: found for found in await self.tools()}
        if _safe(name) not in tools:
            raise GoalwardError(f'MCP server "{self.name}" has no tool "{name}". {choices(name, tools, "tools")}')
        return tools[_safe(name)]

    def _wrap(self, listed: Any) -> Tool:
        name = _safe(listed.name)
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
        text = "\n".join(map(_text, result.content))
        if result.is_error:
            raise ToolError(text)
        return text or result.structured_content

    async def _use(self, use: Callable[[Any], Awaitable[T]], timeout: float | None = None) -> T:
        """A tool call needs no `timeout`, as its activity has one."""

        async def on_session_loop() -> T:
            try:
                async with asyncio.timeout(timeout):
                    try:
                        return await self._connected().use(use)
                    except SessionExpired:  # The server has not acted on the request, so it can be sent again.
                        return await self._connected().use(use)
            except Exception as error:
                raise ToolError(f'MCP server "{self.name}": {self._explain(error)}') from None

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_session_loop(), SessionLoop.loop()))

    def _connected(self) -> "Session":
        if self._session and not self._session.is_open:
            self._session.close()
            self._session = None
        self._session = self._session or Session(self._transport, self._timeout)
        return self._session

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"no answer within {self._timeout:g} s"
        if isinstance(error, ImportError):
            return "the mcp extra is not installed; from Goalward's folder: pip install '.[mcp]'"
        if isinstance(error, FileNotFoundError | PermissionError) and self._command:
            return f'cannot start "{self._command[0]}": {error.strerror}'
        cause = f" ({error.__cause__})" if str(error.__cause__ or "") else ""
        if self._status and not error.__cause__:
            cause = f" (HTTP {self._status})"
        return one_line(scrub((str(error) or repr(error)) + cause), 500)

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        async def note_status(response: httpx2.Response) -> None:
            """The client's errors leave it out, and a 401 would go unexplained."""
            if response.request.method == "POST":
                self._status = response.status_code if response.is_error else None

        if self._url:
            hooks = {"response": [note_status]}
            async with (
                httpx2.AsyncClient(headers=self._headers, timeout=self._timeout, event_hooks=hooks) as http,
                # One request's network error must not end the others that share the session.
                streamable_http_client(self._url, http_client=http, keep_open_on_network_error=True) as streams,
            ):
                yield streams
        else:
            program, *args = self._command or ()
            parameters = mcp.StdioServerParameters(command=program, args=args, env=dict(self._env or {}))
            # In a notebook, `sys.stderr` is no file that a child could write to.
            async with mcp.stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr) as pipes:
                yield pipes


def tools_with_approval() -> list[str]:
    """Of every declared server, without connecting to any."""
    return [_safe(name) for server in declared_servers.values() for name in server._approvals]


class _McpTool(Tool):
    def __init__(self, policy: ToolPolicy, schema: ToolSchema, call: Callable[[dict[str, Any]], Any]) -> None:
        self.policy, self.schema, self.approval = policy, schema, policy.approval
        self._call = call

    def bind(self, arguments: dict[str, Any], context: BaseContext) -> Callable[[], Any]:
        return lambda: self._call(arguments)


async def _list_tools(client: Any) -> list[Any]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor and len(tools) < 10_000:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _safe(name: str) -> str:
    """As model endpoints accept it."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def _text(part: Any) -> str:
    return str(getattr(getattr(part, "resource", part), "text", f"[{part.type} content left out]"))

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
"""Every `McpServer` of this process, by name. A worker finds a call's server here."""


class McpServer(ToolSource):
    """An MCP server whose tools a model or an action can call.

    Declare it at module level and pass it in `tools=`. Each worker connects on first use. It needs the `mcp` extra.
    """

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
        """Declare the server, without connecting to it. Give either `command` or `url`.

        `only`, `side_effects` and `approvals` list tools by the server's own names for them.

        Args:
            name: The name by which workers find the server, and errors refer to it. Each server needs its own.
            command: The program to start and its arguments, for a server that speaks over standard input and output.
            env: Environment variables for that program. A value is hidden in error messages if its variable's name has
                "key", "token", "secret" or "password" in it.
            url: The address of a server that speaks streamable HTTP.
            headers: HTTP headers for each request to `url`. Their values are hidden in error messages.
            only: The tools to offer. By default, all of them.
            side_effects: The tools that must not run twice. Each call is sent at most once, even across a crash,
                because MCP has no idempotency key.
            approvals: The tools that wait for a person's approval before each call.
            timeout: Seconds for connecting and listing the tools, and for one attempt at a call.
            retry: How often to try a call that is not a side effect before the caller is told of an error. By default,
                once.

        Raises:
            DefinitionError: Both or neither of `command` and `url` are given, or `command` is a string.
        """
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
        """Return the server's tools, limited to `only`. The server is asked once, and the list is kept.

        Raises:
            ToolError: The server cannot be reached.
            GoalwardError: `only`, `side_effects` or `approvals` names a tool that the server lacks.
        """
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
        """Return one of the server's tools, to pass to `ctx.call`.

        Args:
            name: The server's name for the tool.

        Raises:
            GoalwardError: The server cannot be reached, or has no such tool among those that `only` allows.
        """
        tools = {found.policy.name: found for found in await self.tools()}
        if _safe(name) not in tools:
            raise GoalwardError(f'MCP server "{self.name}" has no tool "{name}". {choices(name, tools, "tools")}')
        return tools[_safe(name)]

    def _wrap(self, listed: Any) -> Tool:
        """Return a `Tool` for one entry in the server's list of tools."""
        name = _safe(listed.name)
        policy = ToolPolicy(
            name=name,
            source=SOURCE_PREFIX + self.name,
            side_effect=listed.name in self._side_effects,
            approval=listed.name in self._approvals,
            timeout=self._timeout,
            idempotent=listed.name not in self._side_effects,  # The protocol has no idempotency key.
            retry=Retry(1) if listed.name in self._side_effects else self._retry,
        )
        schema = ToolSchema(name=name, description=listed.description or "", parameters=listed.input_schema)
        return _McpTool(policy, schema, functools.partial(self._call, listed.name))

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Call a tool, and return its text, or else its structured content. Raise ToolError if it fails."""
        result = await self._use(lambda client: client.call_tool(name, arguments))
        text = "\n".join(map(_text, result.content))
        if result.is_error:
            raise ToolError(text)
        return text or result.structured_content

    async def _use(self, use: Callable[[Any], Awaitable[T]], timeout: float | None = None) -> T:
        """Await `use(client)` on the sessions' event loop, and return its result. Any failure becomes a ToolError.

        If the session has expired, this connects again and repeats the request once. A tool call passes no `timeout`,
        because its activity has one.
        """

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
        """Return the open session, or start a new one if there is none. Call it only on the sessions' event loop."""
        if self._session and not self._session.is_open:
            self._session.close()
            self._session = None
        self._session = self._session or Session(self._transport, self._timeout)
        return self._session

    def _explain(self, error: BaseException) -> str:
        """Return one line that says why a connection or a request failed, with secrets hidden."""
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
        """Connect over HTTP or start the program, and yield the streams that the MCP client reads and writes."""
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        async def note_status(response: httpx2.Response) -> None:
            """Remember a failed request's HTTP status. The client's errors omit it, so a 401 would go unexplained."""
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
            # In a notebook, `sys.stderr` is not a real file, so a child process could not write to it.
            async with mcp.stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr) as pipes:
                yield pipes


def tools_with_approval() -> list[str]:
    """Return the names of the tools that need approval on any declared server, without connecting to one."""
    return [_safe(name) for server in declared_servers.values() for name in server._approvals]


class _McpTool(Tool):
    """One tool of an MCP server."""

    def __init__(self, policy: ToolPolicy, schema: ToolSchema, call: Callable[[dict[str, Any]], Any]) -> None:
        self.policy, self.schema, self.approval = policy, schema, policy.approval
        self._call = call

    def bind(self, arguments: dict[str, Any], context: BaseContext) -> Callable[[], Any]:
        return lambda: self._call(arguments)


async def _list_tools(client: Any) -> list[Any]:
    """Return the server's tools from all pages of its list. Paging stops at 10,000 tools, in case it never ends."""
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor and len(tools) < 10_000:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _safe(name: str) -> str:
    """Return a tool's name in the form that model endpoints accept: up to 64 ASCII letters, digits, "_" and "-"."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def _text(part: Any) -> str:
    """Return the text of one part of a result, or a placeholder for a part that has none, such as an image."""
    return str(getattr(getattr(part, "resource", part), "text", f"[{part.type} content left out]"))

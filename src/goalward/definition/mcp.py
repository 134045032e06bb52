"""An MCP server's tools, used like any others."""

import asyncio
import atexit
import contextlib
import functools
import re
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from goalward.definition.context import Context
from goalward.definition.tools import Tool, ToolSource
from goalward.errors import DefinitionError, GoalwardError, ToolError
from goalward.records.calls import ToolPolicy
from goalward.records.chat import ToolSchema
from goalward.records.supervision import Retry
from goalward.records.text import choices, one_line
from goalward.secrets import keep_secret, scrub

T = TypeVar("T")
SOURCE_PREFIX = "mcp:"
_SECRET_VARIABLE = re.compile(r"key|token|secret|password", re.IGNORECASE)
_CLOSE_SECONDS = 10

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
        self._connection: _Connection | None = None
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

        async def on_own_loop() -> T:
            try:
                async with asyncio.timeout(timeout):
                    try:
                        return await self._connected().use(use)
                    except _SessionExpired:  # The server has not acted on the request, so it can be sent again.
                        return await self._connected().use(use)
            except Exception as error:
                raise ToolError(f'MCP server "{self.name}": {self._explain(error)}') from None

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_own_loop(), _Home.loop()))

    def _connected(self) -> "_Connection":
        if self._connection and not self._connection.is_open:
            self._connection.close()
            self._connection = None
        self._connection = self._connection or _Connection(self._transport, self._timeout)
        return self._connection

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


class _SessionExpired(Exception):
    """The server no longer knows the session, as after a restart."""


class _Connection:
    """One session. Its client must be entered and left by one task, which outlives any call."""

    def __init__(self, transport: Callable[[], contextlib.AbstractAsyncContextManager[Any]], timeout: float) -> None:
        self._client: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._incoming: Any = None
        self._closing = asyncio.Event()
        self.holder = asyncio.create_task(self._hold(transport, timeout))
        _Home.connections.add(self)
        self.holder.add_done_callback(lambda _: _Home.connections.discard(self))

    @property
    def is_open(self) -> bool:
        """Noticing a dead program before a call is sent spares a side effect an unknown outcome."""
        statistics = getattr(self._incoming, "statistics", None)
        has_exited = statistics is not None and self._client.done() and statistics().open_send_streams == 0
        return not (self._closing.is_set() or has_exited)

    def close(self) -> None:
        # A cancellation could cut the client's own shutdown short, and leave the program running.
        if not self._client.done() and not self._closing.is_set():
            self.holder.cancel()
        self._closing.set()

    async def use(self, use: Callable[[Any], Awaitable[T]]) -> T:
        client = await asyncio.shield(self._client)
        from mcp.shared.exceptions import SessionNotFoundError

        try:
            return await use(client)
        except SessionNotFoundError as error:
            self.close()
            raise _SessionExpired(str(error)) from None

    async def _hold(self, transport: Callable[[], Any], timeout: float) -> None:
        @contextlib.asynccontextmanager
        async def watched() -> AsyncIterator[Any]:
            async with transport() as streams:
                self._incoming = streams[0]
                yield streams

        try:
            import mcp

            async with asyncio.timeout(timeout) as connecting, mcp.Client(watched()) as client:
                connecting.reschedule(None)
                self._client.set_result(client)
                await self._closing.wait()
        except Exception as error:
            if not self._client.done():
                self._client.set_exception(error)
                self._client.exception()  # Every caller may have given up; that is not worth a log line.
        finally:
            self._closing.set()


class _Home:
    """The loop that every connection lives on, whichever loop or thread the caller is on."""

    connections: ClassVar[set[_Connection]] = set()
    _loop: asyncio.AbstractEventLoop | None = None
    _lock = threading.Lock()

    @classmethod
    def loop(cls) -> asyncio.AbstractEventLoop:
        with cls._lock:
            if cls._loop is None:
                cls._loop = asyncio.new_event_loop()
                threading.Thread(target=cls._loop.run_forever, name="goalward-mcp", daemon=True).start()
                atexit.register(cls._stop_programs)
            return cls._loop

    @classmethod
    def _stop_programs(cls) -> None:
        """Most end when their input closes. The client signals those that do not."""

        async def close_all() -> None:
            for connection in cls.connections:
                connection.close()
            await asyncio.gather(*(connection.holder for connection in cls.connections), return_exceptions=True)

        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close_all(), cls.loop()).result(_CLOSE_SECONDS)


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


def _safe(name: str) -> str:
    """As model endpoints accept it."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def _text(part: Any) -> str:
    return str(getattr(getattr(part, "resource", part), "text", f"[{part.type} content left out]"))

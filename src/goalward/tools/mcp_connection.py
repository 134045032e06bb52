"""Reaches one MCP server: opens its transport, renews its session, and explains its failures."""

import asyncio
import contextlib
import errno
import os
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from goalward import launcher
from goalward.errors import ToolError
from goalward.secrets import scrub
from goalward.text.display import one_line
from goalward.tools.mcp_sessions import Session, SessionExpired, session_loop

T = TypeVar("T")


class McpConnection:
    """Sends requests to one server, and connects on first use. The arguments are those of `McpServer`."""

    def __init__(
        self,
        name: str,
        command: Sequence[str] | None,
        env: Mapping[str, str] | None,
        url: str | None,
        headers: Mapping[str, str],
        timeout: float,
    ) -> None:
        self._name, self._timeout = name, timeout
        self._command, self._env = command, env
        self._url, self._headers = url, headers
        self._session: Session | None = None
        self._status: int | None = None
        """The HTTP status of the latest request, if that failed."""

    async def use(self, use: Callable[[Any], Awaitable[T]], timeout: float | None = None) -> T:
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
                raise ToolError(f'MCP server "{self._name}": {self._explain(error)}') from None

        return await asyncio.wrap_future(session_loop.submit(on_session_loop()))

    def _connected(self) -> Session:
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
            if shutil.which(program, path=(self._env or {}).get("PATH")) is None:
                code = errno.EACCES if os.path.exists(program) else errno.ENOENT
                raise OSError(code, os.strerror(code))
            launch = launcher.arguments(program, *args)
            parameters = mcp.StdioServerParameters(command=sys.executable, args=launch, env=dict(self._env or {}))
            # In a notebook, `sys.stderr` is not a real file, so a child process could not write to it.
            async with mcp.stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr) as pipes:
                yield pipes

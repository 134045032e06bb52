"""Reaches one MCP server: opens its transport, renews its session, and explains its failures."""

import asyncio
import contextlib
import errno
import os
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from goalward.authoring.tools.mcp_http import Delivery, McpHttp, delivery
from goalward.authoring.tools.mcp_sessions import Session, session_loop
from goalward.authoring.tools.tool_interface import NoAnswer
from goalward.core import launcher
from goalward.core.errors import ToolError
from goalward.core.own_io import stopped_io
from goalward.core.secrets import scrub
from goalward.core.text.display import one_line

T = TypeVar("T")


class NotSent(ToolError):
    """The server certainly did not act on a request: it was down, turned the request away or had lost the session."""


class McpConnection:
    """Sends requests to one server, and connects on first use. The arguments are those of `McpServer`."""

    def __init__(
        self,
        name: str,
        command: Sequence[str] | None,
        env: Mapping[str, str] | None,
        http: McpHttp | None,
        timeout: float,
    ) -> None:
        self._name, self._timeout = name, timeout
        self._command, self._env, self._http = command, env, http
        self._session: Session | None = None

    async def use(self, use: Callable[[Any], Awaitable[T]], timeout: float | None = None) -> T:
        """Await `use(client)` on the sessions' event loop, and return its result.

        If the server has lost the session, this connects again and repeats the request once. A tool call passes no
        `timeout`, because its activity has one.

        Raises:
            NotSent: The server did not act on the request.
            NoAnswer: It may have, and did not answer.
            ToolError: It answered with an error.
        """

        async def on_session_loop() -> T:
            stopped_io.set(None)  # A replay may ask for the list of tools. It calls none.
            sent = Delivery()
            try:
                async with asyncio.timeout(timeout):
                    try:
                        return await self._send(use, sent)
                    except Exception:
                        if not sent.has_lost_session or sent.is_accepted:
                            raise
                        return await self._send(use, sent := Delivery())
            except Exception as error:
                kind = (
                    NotSent if not sent.may_have_arrived(error) else ToolError if self._is_answer(error) else NoAnswer
                )
                raise kind(f'MCP server "{self._name}": {self._explain(error)}') from None

        return await asyncio.wrap_future(session_loop.submit(on_session_loop()))

    async def _send(self, use: Callable[[Any], Awaitable[T]], sent: Delivery) -> T:
        session = self._connected()
        client = await session.client()
        sent.is_sent, token = self._http is None, delivery.set(sent)
        try:
            return await use(client)
        finally:
            delivery.reset(token)
            if sent.has_lost_session:
                session.close()

    def _is_answer(self, error: Exception) -> bool:
        """Return whether the server itself has sent this error, and not the client or a gateway in between."""
        from mcp.shared.exceptions import MCPError

        return type(error) is MCPError and not error.__cause__ and not (self._http and (self._http.status or 0) >= 500)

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
        if self._http and self._http.status and not error.__cause__:
            cause = f" (HTTP {self._http.status})"
        return one_line(scrub((str(error) or repr(error)) + cause), 500)

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """Connect over HTTP or start the program, and yield the streams that the MCP client reads and writes."""
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        if self._http:
            async with (
                self._http.client() as http,
                # One request's network error must not end the others that share the session.
                streamable_http_client(self._http.url, http_client=http, keep_open_on_network_error=True) as streams,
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

"""Sessions with MCP servers. All run on one dedicated event loop, so callers on any loop or thread can share them."""

import asyncio
import atexit
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

from goalward.core.background_loop import BackgroundLoop

_CLOSE_SECONDS = 10

session_loop = BackgroundLoop("goalward-mcp")
_sessions: set["Session"] = set()
os.register_at_fork(after_in_child=_sessions.clear)  # They are the parent's to use and to close.


class Session:
    """A connection to one MCP server. Create and use it only on the `session_loop`.

    The MCP client is a context manager that one task must both enter and leave. That task is `holder`, which outlives
    any one call.
    """

    def __init__(self, transport: Callable[[], contextlib.AbstractAsyncContextManager[Any]], timeout: float) -> None:
        self._client: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._incoming: Any = None
        self._closing = asyncio.Event()
        self.holder = asyncio.create_task(self._hold(transport, timeout))
        _sessions.add(self)
        self.holder.add_done_callback(lambda _: _sessions.discard(self))

    @property
    def is_open(self) -> bool:
        """Whether the session can take a request: it is not closing, and the server's program has not exited.

        A side effect that is sent to a dead program would have an unknown outcome. Checking first avoids that.
        """
        statistics = getattr(self._incoming, "statistics", None)
        has_exited = statistics is not None and self._client.done() and statistics().open_send_streams == 0
        return self in _sessions and not (self._closing.is_set() or has_exited)

    def close(self) -> None:
        """Start closing the session, without waiting. It is closed when `holder` is done."""
        if self not in _sessions:
            return
        # Cancel only while still connecting. Later, that could cut the client's own shutdown short, and leave the
        # program running.
        if not self._client.done() and not self._closing.is_set():
            self.holder.cancel()
        self._closing.set()

    async def client(self) -> Any:
        """Wait for the connection, and return the MCP client."""
        return await asyncio.shield(self._client)

    async def _hold(self, transport: Callable[[], Any], timeout: float) -> None:
        """Connect within `timeout`, give waiting callers the client or the error, and stay connected until `close`."""

        @contextlib.asynccontextmanager
        async def watched() -> AsyncIterator[Any]:
            async with transport() as streams:
                self._incoming = streams[0]
                yield streams

        try:
            import mcp

            from goalward.authoring.tools.mcp_rounds import TakesTasks, offer_forms

            opening = mcp.Client(watched(), extensions=[TakesTasks()], middleware=[offer_forms])
            async with asyncio.timeout(timeout) as connecting, opening as client:
                connecting.reschedule(None)
                self._client.set_result(client)
                await self._closing.wait()
        except Exception as error:
            if not self._client.done():
                self._client.set_exception(error)
                # Mark the error as retrieved, or asyncio logs it when every caller has already given up.
                self._client.exception()
        finally:
            self._closing.set()


@atexit.register
def _stop_programs() -> None:
    """Close every session when the process exits, and wait a limited time for the servers' programs to end.

    Most programs end when their input closes. The MCP client sends a signal to those that do not.
    """

    async def close_all() -> None:
        for session in _sessions:
            session.close()
        await asyncio.gather(*(session.holder for session in _sessions), return_exceptions=True)

    if session_loop.has_started:
        with contextlib.suppress(TimeoutError):
            session_loop.submit(close_all()).result(_CLOSE_SECONDS)

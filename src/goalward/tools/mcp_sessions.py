"""Sessions with MCP servers. They live on one loop of their own, whichever loop or thread a caller is on."""

import asyncio
import atexit
import contextlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")

_CLOSE_SECONDS = 10


class SessionExpired(Exception):
    """The server no longer knows the session, as after a restart."""


class Session:
    """One session. Its client must be entered and left by one task, which outlives any call."""

    def __init__(self, transport: Callable[[], contextlib.AbstractAsyncContextManager[Any]], timeout: float) -> None:
        self._client: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._incoming: Any = None
        self._closing = asyncio.Event()
        self.holder = asyncio.create_task(self._hold(transport, timeout))
        SessionLoop.sessions.add(self)
        self.holder.add_done_callback(lambda _: SessionLoop.sessions.discard(self))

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
            raise SessionExpired(str(error)) from None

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


class SessionLoop:
    sessions: ClassVar[set[Session]] = set()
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
            for session in cls.sessions:
                session.close()
            await asyncio.gather(*(session.holder for session in cls.sessions), return_exceptions=True)

        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close_all(), cls.loop()).result(_CLOSE_SECONDS)

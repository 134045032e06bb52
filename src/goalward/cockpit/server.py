"""Serves the cockpit on the caller's event loop."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn

from goalward.client.client import Client
from goalward.cockpit.app import create_app
from goalward.definition.agent import Agent
from goalward.errors import GoalwardError


class _Server(uvicorn.Server):
    """A uvicorn server that installs no signal handlers."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Do nothing, because the command that hosts the cockpit handles signals."""
        yield


@contextlib.asynccontextmanager
async def running_cockpit(client: Client, agents: list[Agent], host: str, port: int) -> AsyncIterator[str]:
    """Serve the cockpit for the length of the block, and yield its URL. Port 0 picks a free port."""
    stopping = asyncio.Event()
    config = uvicorn.Config(
        create_app(client, agents, stopping),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    with _listen(host, port) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            # The socket already listens, so a request that comes early waits in its backlog.
            yield f"http://localhost:{listener.getsockname()[1]}"
        finally:
            stopping.set()
            while not server.started and not serving.done():  # uvicorn skips its shutdown unless it has started.
                await asyncio.sleep(0.01)
            server.should_exit = True
            await serving


def _listen(host: str, port: int) -> socket.socket:
    """Return a listening socket, or raise a GoalwardError that names the flag to change."""
    if not 0 <= port <= 65535:
        raise GoalwardError(f"--port is a number from 0 to 65535, not {port}.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise GoalwardError(f"Port {port} is in use, perhaps by another cockpit. Choose one with --port.") from None
        raise GoalwardError(
            f"The cockpit cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
        ) from None

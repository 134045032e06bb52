"""Serves the cockpit on the caller's event loop."""

import asyncio
import contextlib
import errno
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.client.client import Client
from goalward.core.errors import GoalwardError
from goalward.serving.cockpit.asgi_app import create_app
from goalward.serving.cockpit.guards import LOOPBACK


class _Server(uvicorn.Server):
    """A uvicorn server that installs no signal handlers."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Do nothing, because the command that hosts the cockpit handles signals."""
        yield


@contextlib.asynccontextmanager
async def running_cockpit(client: Client, agents: list[AgentDefinition], host: str, port: int) -> AsyncIterator[str]:
    """Serve the cockpit for the length of the block, and yield its URL. Port 0 picks a free port.

    It needs the login or the token in the settings, if there is one. Else, where other machines may reach it, it makes
    a token up, which is then in the URL.
    """
    stopping, given = asyncio.Event(), client.connection.settings.cockpit_token
    made_up = None if given or client.connection.settings.has_login or host in LOOPBACK else secrets.token_urlsafe(24)
    app = create_app(client, agents, stopping, given.get_secret_value() if given else made_up)
    async with running_app(app, host, port) as url:
        try:
            yield url + (f"/?token={made_up}" if made_up else "")
        finally:
            stopping.set()


@contextlib.asynccontextmanager
async def running_app(app: ASGIApp, host: str, port: int) -> AsyncIterator[str]:
    """Serve an ASGI app for the length of the block, and yield its URL."""
    quiet: dict[str, Any] = {"log_config": None, "access_log": False, "proxy_headers": False, "server_header": False}
    server = _Server(uvicorn.Config(app, lifespan="off", ws="none", timeout_graceful_shutdown=1, **quiet))
    with _listen(host, port) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            # The socket already listens, so a request that comes early waits in its backlog.
            name = "localhost" if host in (*LOOPBACK, "0.0.0.0", "::", "") else f"[{host}]" if ":" in host else host
            yield f"http://{name}:{listener.getsockname()[1]}"
        finally:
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

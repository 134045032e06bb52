"""Serves an ASGI app on loopback, on the test's own event loop."""

import asyncio
import contextlib
import socket

import uvicorn

from support.waiting import until


class _Server(uvicorn.Server):
    capture_signals = staticmethod(contextlib.nullcontext)


@contextlib.asynccontextmanager
async def serving_http(app):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = _Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=5, timeout_keep_alive=300))
        serving = asyncio.create_task(server.serve([listening]))
        await until(lambda: server.started or serving.done())
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving

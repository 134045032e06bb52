"""MCP calls across crashes, restarts and renewed tokens: none is sent twice, and none that never left is in doubt."""

import os
import sys
from pathlib import Path

import httpx2
import pytest
from models.kit import doing, value

from goalward import McpServer, NotApplied, Retry
from goalward.client.devserver.embedded import free_port
from support.waiting import listens, until

from .test_mcp import calling
from .test_mcp_servers import INSTALLED, needs_npm

NAMES = ["write", "delete", "read", "put", "listed"]


class Ledger:
    def __init__(self, processes):
        self.processes, self.port = processes, free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    async def start(self):
        self.process = self.processes.spawn(sys.executable, Path(__file__).with_name("mcp_ledger.py"), str(self.port))
        await until(lambda: listens(self.port))
        return self


def calls():
    return sorted(Path("calls").read_text().split()) if Path("calls").exists() else []


@pytest.fixture
async def ledger(processes):
    return await Ledger(processes).start()


async def test_call_that_may_write_is_not_sent_again_after_a_kill(ledger, processes, client):
    app = processes.write(f"""
        import asyncio
        from pydantic import BaseModel
        from goalward import Agent, Context, McpServer
        class Said(BaseModel): said: list[str]
        server, agent = McpServer("ledger", trusted=True, url="{ledger.url}", reads=["listed"]), Agent("caller")
        @agent.action
        async def call(ctx: Context) -> Said:
            tools = [await server.tool(name) for name in {NAMES}]
            return Said(said=list(map(str, await asyncio.gather(*map(ctx.call, tools), return_exceptions=True))))
        agent.goal("done", Said)
    """)
    Path("hang").touch()
    worker, run = await processes.worker(app), await client.start("caller")
    await until(lambda: calls() == sorted(NAMES))
    worker.kill()
    Path("hang").unlink()
    await processes.worker(app)
    said = (await run.result()).result["said"]
    assert ["may have" in text for text in said[:2]] == [True] * 2 and said[2:] == ["done"] * 3
    assert calls() == sorted([*NAMES, *NAMES[2:]])


async def test_call_that_may_write_is_not_retried_after_a_time_out(ledger, run, queue):
    Path("hang").touch()
    server = McpServer(queue, trusted=True, url=ledger.url, timeout=3, retry=Retry(2, backoff=0.01))
    assert "may have" in value(await run(calling(server, "write")))[0] and calls() == ["write"]


@pytest.mark.parametrize("way", ["function", "async function", "auth"])
async def test_renewed_token_is_used(ledger, run, queue, way):
    def headers():
        return {"Authorization": f"Bearer {Path('token').read_text()}"}

    async def async_headers():
        return headers()

    class Auth(httpx2.Auth):
        def auth_flow(self, request):
            request.headers.update(headers())
            yield request

    given = {"function": {"headers": headers}, "async function": {"headers": async_headers}, "auth": {"auth": Auth()}}
    server = McpServer(queue, trusted=True, url=ledger.url, side_effects=["write"], **given[way])
    for token in ("first-token", "second-token"):
        Path("token").write_text(token)
        assert value(await run(calling(server, "write"))) == ["done"]


@pytest.mark.parametrize("trouble", ["down", "401", "restart"])
async def test_side_effect_that_never_arrived_is_not_in_doubt(ledger, run, queue, trouble):
    server = McpServer(queue, trusted=True, url=ledger.url, side_effects=["write"], timeout=4)

    async def body(ctx):
        write = await server.tool("write")
        Path("token").write_text("unknown") if trouble == "401" else ledger.process.kill()
        await ledger.start() if trouble == "restart" else None
        try:
            return await ctx.call(write)
        except NotApplied as error:
            return str(error)

    said = value(await run(doing(body)))
    assert (said, calls()) == ("done", ["write"]) if trouble == "restart" else "not sent" in said and not calls()


@needs_npm
async def test_official_server_that_restarts_gets_a_new_session(processes, run, queue):
    port = free_port()
    # It has no option for its address, so Node is told to keep it on loopback.
    local = """
        const server = require("net").Server.prototype, listen = server.listen;
        server.listen = function (port, then) { return listen.call(this, Number(port), "127.0.0.1", then); };
    """
    command = [
        "node",
        "--require",
        f"./{processes.write(local, 'local.cjs')}",
        INSTALLED / "mcp-server-everything",
        "streamableHttp",
    ]
    server = McpServer(queue, trusted=True, url=f"http://127.0.0.1:{port}/mcp", side_effects=["echo"])
    for message in ("one", "two"):
        process = processes.spawn(*command, env={**os.environ, "PORT": str(port)})
        await until(lambda: listens(port))
        assert value(await run(calling(server, ("echo", {"message": message})))) == [f"Echo: {message}"]
        process.kill()

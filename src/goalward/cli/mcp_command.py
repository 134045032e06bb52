"""`goalward mcp`."""

import contextlib
import sys
from typing import Annotated

from typer import Option

from goalward.cli.flags import AsTenant, Options, Target, TaskQueue


def mcp(
    target: Target = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="Speak HTTP on this port of this machine; else stdio.")
    ] = None,
    task_queue: TaskQueue = "goalward",
    worker: Annotated[bool, Option(help="Also serve the runs; else leave them to other workers.")] = True,
    answers: Annotated[bool, Option(help="Put approvals and questions to the client's user.")] = True,
    plain: Annotated[list[str] | None, Option(metavar="AGENT", help="Never make its calls tasks. Repeatable.")] = None,
    options: Options = None,
    tenant: AsTenant = None,
) -> None:
    """Offer each agent of a file or module as an MCP tool."""
    import asyncio

    from fastapi import FastAPI

    from goalward.authoring.definition.loading import load_agents
    from goalward.cli.common import begin, err, styled, wait_for
    from goalward.cli.running import read_options
    from goalward.client.client import Client
    from goalward.client.connection import connect
    from goalward.hosting.serve import serve_on
    from goalward.serving.cockpit.guards import Guard
    from goalward.serving.cockpit.server import running_app
    from goalward.serving.optional_routers import needing
    from goalward.serving.service import Access, RunService

    with needing("mcp"):
        from goalward.serving.mcp.transports import mcp_router, serve_stdio, tools_for

    begin()
    with contextlib.redirect_stdout(sys.stderr):  # Standard output is the protocol's.
        agents = load_agents(target)
    chosen, access = read_options(options, tenant), Access("local", may_answer=answers)
    tools = tools_for(agents, plain or (), chosen.get("goal"))

    async def speak(client: Client) -> None:
        if port is None:
            return await serve_stdio(RunService(client, access, chosen), tools)
        app, token = FastAPI(openapi_url=None), client.connection.settings.cockpit_token
        app.include_router(mcp_router(tools, client, lambda: access, chosen), prefix="/mcp")
        async with running_app(Guard(app, token.get_secret_value() if token else None), "127.0.0.1", port) as url:
            err.print(styled(f"MCP  {url}/mcp", "bold"))
            await asyncio.Event().wait()

    async def go() -> None:
        client = Client(await connect(wait=True), task_queue)
        jobs = [speak(client), *([serve_on(client.connection, agents, task_queue, [])] if worker else [])]
        ended, others = await asyncio.wait([*map(asyncio.create_task, jobs)], return_when=asyncio.FIRST_COMPLETED)
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        ended.pop().result()

    wait_for(go())

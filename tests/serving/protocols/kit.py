"""What the tests of MCP and A2A share: a host with a login, and replicas of one in processes of their own."""

import contextlib
import sys

import httpx2
from fastapi import FastAPI, Header

from goalward import web
from goalward.client.devserver.embedded import free_port
from goalward.examples import refund
from support.waiting import listens, until
from support.web import serving_http

COMPLAINT, CLAIM = {"text": "Order B-7 arrived broken."}, {"order_id": "B-7"}
REFUND = {"payment_id": "pay-1", "amount": 250}

REPLICA = """
    import asyncio, sys, uvicorn
    from fastapi import FastAPI
    from goalward import Client, web
    from goalward.examples.refund import agent
    async def main():
        app, client = FastAPI(), await Client.connect(task_queue=sys.argv[2])
        access = lambda: web.Access("ada", may_answer=True, name="ada")
        app.include_router(web.mcp(agent, client, access=access), prefix="/mcp")
        app.include_router(web.a2a(agent, client, access=access), prefix="/a2a")
        await uvicorn.Server(uvicorn.Config(app, port=int(sys.argv[1]), log_level="error")).serve()
    asyncio.run(main())
"""


async def replica(processes):
    port = free_port()
    process = processes.spawn(sys.executable, processes.write(REPLICA, "replica.py"), str(port), processes.queue)
    await until(lambda: listens(port) or process.poll() is not None)
    assert process.poll() is None, process.output
    return process, f"http://127.0.0.1:{port}"


@contextlib.asynccontextmanager
async def hosting(client, agent=refund.agent, **options):
    """The header `User` says who calls. All but "robot" may answer."""

    def access(user: str = Header("ada"), tenant: str | None = Header(None)):
        return web.Access(f"{client.task_queue}-{user}", may_answer=user != "robot", name=user, tenant=tenant)

    app = FastAPI()
    app.include_router(web.mcp(agent, client, access=access, **options), prefix="/mcp")
    app.include_router(web.a2a(agent, client, access=access, **options), prefix="/a2a")
    async with serving_http(app) as url:
        yield url


async def post(url, headers=(), **sent):
    accepted = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    async with httpx2.AsyncClient(timeout=60) as http:
        return await http.post(url, headers=accepted | dict(headers), **sent)


async def started_by(client):
    """The ids of the workflows on the test's queue, once a run that was started last is among them."""
    last = await client.start("nobody")

    async def listed():
        found = client.connection.temporal.list_workflows(f"TaskQueue = '{client.task_queue}'")
        return last.id in (ids := {one.id async for one in found}) and ids

    ids = await until(listed)
    await client.connection.temporal.get_workflow_handle(last.id).terminate()
    return ids - {last.id}

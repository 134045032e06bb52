"""A server's task that errs, is lost, or is slow to show an answer."""

import pytest
from fastapi import FastAPI
from mcp import MCPError, types
from mcp.server import Server
from models.kit import doing, value

from goalward import McpServer
from goalward.authoring.tools import mcp_task_methods as tasks
from goalward.protocol.mcp_tasks import TASKS_EXTENSION
from goalward.serving.mcp.transports import _Served
from support.waiting import request_of, until
from support.web import serving_http

pytestmark = pytest.mark.slow
TASK = {"taskId": "t", "createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z", "ttlMs": None}
DONE = {"status": "completed", "result": {"content": [{"type": "text", "text": "paid"}]}}
SLOW = {"status": "working", "pollIntervalMs": 200_000}
SCHEMA = {"type": "object", "properties": {"note": {"type": "string"}}}
FORM = {"method": "elicitation/create", "params": {"message": "Why?", "requestedSchema": SCHEMA}}


class Scripted:
    """Each `tasks/get` takes the next of `states`."""

    def __init__(self, *states):
        self.states, self.calls, self.updates = list(states), 0, []
        self.server = Server("scripted", on_list_tools=self.list_tools, on_call_tool=self.call)
        self.server.extensions[TASKS_EXTENSION] = {}
        for method, handler in ((tasks.GET, self.get), (tasks.UPDATE, self.update), (tasks.CANCEL, self.cancel)):
            self.server.add_method(method, handler)
        self.app = FastAPI()
        self.app.post("/", response_model=None)(lambda: _Served(self))

    async def list_tools(self, ctx, params):
        return types.ListToolsResult(tools=[types.Tool(name="pay", input_schema={"type": "object"})])

    async def call(self, ctx, params):
        self.calls += 1
        return {**TASK, "status": "working", "resultType": "task"}

    async def get(self, ctx, params):
        if isinstance(state := self.states.pop(0), int):
            raise MCPError(state, "Trouble")
        return TASK | state

    async def update(self, ctx, params):
        self.updates.append(params.input_responses["why"].content)
        return types.EmptyResult()

    async def cancel(self, ctx, params):
        return types.EmptyResult()


def paying(url, queue, **options):
    server = McpServer(queue, url=f"{url}/", trusted=True, **options)

    async def pay(ctx):
        return await ctx.call(await server.tool("pay"))

    return doing(pay)


async def test_task_outlives_its_servers_errors(run, queue):
    async with serving_http((server := Scripted(types.INTERNAL_ERROR, DONE)).app) as url:
        assert (value(await run(paying(url, queue))), server.calls) == ("paid", 1)


async def test_side_effect_whose_task_is_lost_is_in_doubt(run, queue):
    async with serving_http((server := Scripted(types.INVALID_PARAMS)).app) as url:
        reason = (await run(paying(url, queue, side_effects=["pay"]))).trace.reason
    assert "is unknown" in reason and server.calls == 1


async def test_task_that_completed_before_a_cancel_keeps_its_result(serving, queue):
    async with (
        serving_http((server := Scripted(SLOW, DONE)).app) as url,
        serving(agent := paying(url, queue, side_effects=["pay"])) as client,
    ):
        run = await client.start(agent)
        await until(lambda: server.states == [DONE])
        await run.cancel()
        assert [call.result for call in (await run.outcome()).trace.steps[0].calls] == ["paid"]


async def test_large_answer_arrives_whole_and_is_not_asked_for_again(serving, queue):
    asking = {"status": "input_required", "inputRequests": {"why": FORM}, "pollIntervalMs": 5000}
    async with (
        serving_http((server := Scripted(asking, asking, DONE)).app) as url,
        serving(agent := paying(url, queue)) as client,
    ):
        await request_of(run := await client.start(agent))
        await run.answer(answer := {"note": "x" * 300_000})
        assert (value(await run.outcome()), server.updates) == ("paid", [answer])

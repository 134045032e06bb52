"""A tool of an MCP server that asks for input, or that becomes a task there."""

import asyncio

import pytest

from goalward.client.devserver.embedded import free_port
from goalward.errors import AnswerRefused
from goalward.examples import refund
from support.model_server import Hold, tool_call
from support.waiting import failed_checks, replay, request_of, until

CALLER = """
    from goalward import Agent, McpServer
    shop = McpServer("shop", url="http://127.0.0.1:{port}/mcp", side_effects=["refund"], trusted=True)
    agent = Agent("caller", system="Help.", tools=[shop])
"""


@pytest.fixture
async def remote(processes, model, shop, client):
    """Starts the refund example as an MCP server, and a worker for an agent that calls it."""
    port = free_port()
    app = processes.write(CALLER.format(port=port))

    async def start(*flags):
        args = ["mcp", refund.__name__, "--port", str(port), "--task-queue", f"{processes.queue}-remote", *flags]
        return await asyncio.gather(processes.start(*args).says("/mcp"), processes.worker(app))

    model.say([tool_call("refund", "a", text="Order B-7 is broken.")])
    return start


@pytest.mark.parametrize("flags", [(), ("--plain", "refund")], ids=["task", "plain call"])
async def test_servers_form_is_a_question_that_outlives_both_sides(remote, model, shop, client, flags):
    model.say({"order_id": "B-7"}, "Refunded.")
    first, run = await remote(*flags), await client.start("caller", "Refund it.")
    request = await request_of(run)
    assert (
        request.kind == "question" and request.text.startswith('The MCP server "shop" asks:') and "250" in request.text
    )
    for process in first:
        process.kill()
    await remote(*flags)
    with pytest.raises(AnswerRefused, match="approved"):
        await run.answer({"approved": "surely"})
    await run.answer({"approved": True})
    outcome = await run.outcome()
    assert (outcome.trace.status, failed_checks(outcome.trace)) == ("completed", [])
    assert "pay-1" in model.prompts[-1] and (len(shop.keys), len(model.requests)) == (1, 3)
    await replay(client, run)


async def test_task_is_followed_across_a_kill_and_cancelled_with_the_run(remote, processes, model, shop, client):
    model.say(hold := Hold({"order_id": "A-1042"}))
    (_, worker), run = await remote(), await client.start("caller", "Refund it.")

    async def is_following():
        history = await client.connection.temporal.get_workflow_handle(run.id).fetch_history()
        return hold.reached.is_set() and " round " in history.to_json()

    await until(is_following)
    worker.kill()
    await processes.worker("app.py")
    await run.cancel()
    assert "the outcome of the tool refund is unknown" in (await run.result()).reason
    tasks = client.connection.temporal.list_workflows(f"TaskQueue = '{processes.queue}-remote'")
    (task,) = [one.id async for one in tasks]
    assert ((await client.get_run(task).result()).status, shop.keys) == ("cancelled", [])

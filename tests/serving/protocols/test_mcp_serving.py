"""Agents as MCP tools, called by the official client."""

import asyncio
import contextlib
import json
import os
import sys

import httpx2
import mcp
import pytest
from mcp import MCPError, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel

from goalward import Agent, DefinitionError, web
from goalward.authoring.tools import mcp_task_methods as tasks
from goalward.authoring.tools.mcp_rounds import TakesTasks
from goalward.examples import refund
from support.model_server import Hold
from support.waiting import request_of, until

from .kit import CLAIM, COMPLAINT, REFUND, hosting, post, replica, started_by

YES = types.ElicitResult(action="accept", content={"approved": True})
pytestmark = pytest.mark.slow


@contextlib.asynccontextmanager
async def connected(url, takes_tasks=True, headers=None, **options):
    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        transport = streamable_http_client(f"{url}/mcp", http_client=http)
        async with mcp.Client(transport, extensions=[TakesTasks()] * takes_tasks, **options) as caller:
            yield caller


def answering(*responses, asked=None):
    waiting = list(responses)

    async def fill_in(context, form):
        (asked if asked is not None else []).append(form)
        return waiting.pop(0)

    return {"elicitation_callback": fill_in}


async def start_task(caller):
    task = await caller.session.call_tool("refund", COMPLAINT, allow_claimed=True)
    return tasks.TaskParams(task_id=task.task_id)


async def task_once(caller, id, status):
    async def reached():
        return (task := await caller.request(tasks.GET, id)).status == status and task

    return await until(reached)


def update(id, **responses):
    return tasks.UpdateParams(task_id=id.task_id, input_responses=responses)


@pytest.mark.parametrize("takes_tasks", [True, False], ids=["task", "plain call"])
async def test_refund_outlives_its_server_and_worker_and_pays_once(processes, model, shop, client, takes_tasks):
    model.say(hold := Hold(CLAIM), CLAIM)
    (first, url), (_, other_url), worker = await asyncio.gather(
        replica(processes), replica(processes), processes.worker(refund.__name__)
    )

    async def call(url):
        async with connected(url, False, **answering(YES)) as caller:
            return await caller.call_tool("refund", COMPLAINT, meta={"goalward/id": processes.queue})

    if takes_tasks:
        async with connected(url) as caller:
            id = await start_task(caller)
    else:
        lost = asyncio.create_task(call(url))
    await until(hold.reached.is_set)
    first.kill(), worker.kill()
    await processes.worker(refund.__name__)
    if takes_tasks:
        async with connected(other_url) as caller:
            ((key, form),) = (await task_once(caller, id, "input_required")).input_requests.items()
            assert "250" in form.params.message and shop.keys == []
            await caller.request(tasks.UPDATE, update(id, **{key: YES}))
            result = types.CallToolResult.model_validate((await task_once(caller, id, "completed")).result)
    else:
        assert isinstance((await asyncio.gather(lost, return_exceptions=True))[0], Exception)
        result = await call(other_url)
    assert (result.structured_content, len(shop.keys), len(model.requests)) == (REFUND, 1, 2)
    assert [one.answer.by for one in (await client.get_run(result.meta["goalward/run"]).trace()).requests] == ["ada"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_desktop_client_gets_forms_and_progress_and_can_cancel(processes, model, shop, client, mode):
    model.say(CLAIM, hold := Hold(CLAIM))
    app = processes.write("from goalward.examples.refund import agent\nprint('Not for the protocol')")
    args = ["-m", "goalward", "mcp", app, "--task-queue", processes.queue]
    program, asked, progress = (
        mcp.StdioServerParameters(command=sys.executable, args=args, env=dict(os.environ)),
        [],
        [],
    )
    wrong = types.ElicitResult(action="accept", content={"approved": "maybe"})

    async def note(done, total, message):
        progress.append(message)

    async with mcp.Client(program, mode=mode, **answering(wrong, YES, asked=asked)) as caller:
        (tool,) = (await caller.list_tools()).tools
        assert (tool.input_schema["required"], tool.output_schema["required"]) == (["text"], list(REFUND))
        result = await caller.call_tool("refund", COMPLAINT, progress_callback=note)
        assert (result.structured_content, len(shop.keys)) == (REFUND, 1)
        assert "Waiting for a person." in progress and asked[1].message.startswith("That was refused")

        call = asyncio.create_task(caller.call_tool("refund", COMPLAINT))
        await until(hold.reached.is_set)
        call.cancel()
        (other,) = await started_by(client) - {result.meta["goalward/run"]}
        assert (await client.get_run(other).result()).status == "cancelled"


async def test_declined_form_denies_and_dismissed_one_leaves_the_run_waiting(serving, model, shop):
    model.always = CLAIM
    responses = [types.ElicitResult(action=action) for action in ("decline", "cancel")]
    async with (
        serving(refund.agent) as client,
        hosting(client) as url,
        connected(url, False, **answering(*responses)) as caller,
    ):
        results = [await caller.call_tool("refund", COMPLAINT) for _ in responses]
        denied, waiting = (client.get_run(one.meta["goalward/run"]) for one in results)
        assert all(one.is_error for one in results) and shop.keys == []
        assert ((await denied.trace()).is_open, (await waiting.trace()).is_open) == (False, True)
        await waiting.cancel()


async def test_only_its_own_caller_reaches_a_task_and_only_with_leave_answers_it(serving, model, shop):
    model.always = CLAIM
    async with serving(refund.agent) as client, hosting(client) as url:
        async with connected(url, headers={"User": "robot"}) as robot:
            run = client.get_run((id := await start_task(robot)).task_id)
            await request_of(run)
            task = await robot.request(tasks.GET, id)
            assert (task.status, task.status_message, task.input_requests) == ("working", "Waiting for a person.", None)
            with pytest.raises(MCPError, match="may not answer"):
                await robot.request(tasks.UPDATE, update(id, pay=YES))
            for headers in ({"User": "eve"}, {"User": "robot", "Tenant": "other"}):
                async with connected(url, headers=headers) as other:
                    for method, params in ((tasks.GET, id), (tasks.CANCEL, id), (tasks.UPDATE, update(id, pay=YES))):
                        with pytest.raises(MCPError, match="There is no task"):
                            await other.request(method, params)
            await robot.request(tasks.CANCEL, id)
            await task_once(robot, id, "cancelled")
        async with connected(url, False, **answering()) as ada:  # Nor does an approval that is sent along count.
            sent = {"input_responses": {"pay": YES}, "allow_input_required": True}
            asked = await ada.session.call_tool("refund", COMPLAINT, **sent)
            assert list(asked.input_requests) == ["pay"] and shop.keys == []
            await client.get_run(asked.meta["goalward/run"]).cancel()


class Address(BaseModel):
    lines: list[str]


class Label(BaseModel):
    text: str


async def test_answer_that_no_form_can_hold_is_typed_as_json(serving):
    agent, asked = Agent("labeller"), []
    agent.goal("done", Label)

    @agent.question(Address)
    def address() -> str:
        return "Where to?"

    @agent.action
    def label(address: Address) -> Label:
        return Label(text="/".join(address.lines))

    typed = [
        types.ElicitResult(action="accept", content={"json": text}) for text in ("{", "{}", '{"lines": ["a", "b"]}')
    ]
    async with (
        serving(agent) as client,
        hosting(client, agent) as url,
        connected(url, False, **answering(*typed, asked=asked)) as caller,
    ):
        assert (await caller.call_tool("labeller", {})).content[0].text == "a/b"
    assert "lines" in asked[2].message


async def test_bad_or_oversized_request_gets_the_protocols_error_and_starts_nothing(client):
    def call(**params):
        return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "refund", **params}}

    async with hosting(client) as url:
        async with connected(url) as caller:
            for arguments, problem in (({}, "text"), ({"text": 1}, "text"), ({"text": "x", "txet": 1}, "txet")):
                result = await caller.session.call_tool("refund", arguments, allow_claimed=True)
                assert result.is_error and problem in result.content[0].text
            for name, state in (("refnd", None), ("refund", "{"), ("refund", '["other", {}]')):
                with pytest.raises(MCPError) as refused:
                    await caller.session.call_tool(name, COMPLAINT, request_state=state)
                assert refused.value.code == types.INVALID_PARAMS
        broken = await post(f"{url}/mcp", content=b'{"jsonrpc": ')
        assert (broken.status_code, broken.json()["error"]["code"]) == (400, types.PARSE_ERROR)
        huge = json.dumps(call(arguments={"text": "x" * 2**25}))
        assert (await post(f"{url}/mcp", content=huge)).status_code == 413
        for headers, status in (({"Origin": "http://other.test"}, 403), ({"Content-Type": "text/plain"}, 400)):
            assert (await post(f"{url}/mcp", headers, json=call(arguments=COMPLAINT))).status_code == status
    assert await started_by(client) == set()


@pytest.mark.parametrize("router", [web.mcp, web.a2a, web.agui])
def test_router_without_access_is_refused(router):
    with pytest.raises(DefinitionError, match="access="):
        router(refund.agent, lambda: None)

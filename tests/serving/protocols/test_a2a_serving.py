"""An agent as an A2A agent, called by the official client."""

import asyncio
import contextlib
import json
import secrets

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict

from goalward import Agent
from goalward.examples import refund
from support.model_server import Hold
from support.waiting import request_of, until

from .kit import CLAIM, COMPLAINT, REFUND, hosting, post, replica, started_by

pytestmark = pytest.mark.slow


@contextlib.asynccontextmanager
async def connected(url, headers=None, **config):
    async with httpx.AsyncClient(headers=headers, timeout=60) as http:
        yield await create_client(f"{url}/a2a", ClientConfig(httpx_client=http, **config))


def message(*parts, id=None, **ids):
    made = [a2a.Part(text=one) if isinstance(one, str) else ParseDict(one, a2a.Part()) for one in parts]
    said = a2a.Message(message_id=id or secrets.token_hex(8), role=a2a.ROLE_USER, parts=made, **ids)
    return a2a.SendMessageRequest(message=said)


async def all_of(events):
    return [getattr(event, event.WhichOneof("payload")) async for event in events]


async def last_of(events):
    return (await all_of(events))[-1]


def approval(task_id, status, answer=None):
    key = MessageToDict(status.message.parts[1].data)["request"]
    return message({"data": {"request": key, "answer": answer or {"approved": True}}}, task_id=task_id)


async def test_refund_outlives_its_server_and_worker_and_pays_once(processes, model, shop, client):
    model.say(hold := Hold(CLAIM), CLAIM)
    (first, url), (_, other_url), worker = await asyncio.gather(
        replica(processes), replica(processes), processes.worker(refund.__name__)
    )
    async with connected(url) as caller:
        task = (await anext(events := caller.send_message(asked := message(COMPLAINT["text"])))).task
        await until(hold.reached.is_set)
        first.kill(), worker.kill()
        with pytest.raises(errors.A2AError):
            await all_of(events)
    await processes.worker(refund.__name__)
    async with connected(other_url) as caller:
        waiting = (await last_of(caller.subscribe(a2a.SubscribeToTaskRequest(id=task.id)))).status
        assert (waiting.state, shop.keys) == (a2a.TASK_STATE_INPUT_REQUIRED, []) and "250" in waiting.message.parts[
            0
        ].text
        assert (await last_of(caller.send_message(asked))).id == task.id
        await all_of(caller.send_message(approval(task.id, waiting)))
        done = await caller.get_task(a2a.GetTaskRequest(id=task.id))
    assert (done.status.state, MessageToDict(done.artifacts[0].parts[-1].data)) == (a2a.TASK_STATE_COMPLETED, REFUND)
    assert (len(shop.keys), len(model.requests)) == (1, 2)
    assert [one.answer.by for one in (await client.get_run(task.id).trace()).requests] == ["ada"]


async def test_stream_has_the_task_its_result_and_its_end_and_a_context_is_a_conversation(serving, model):
    agent = Agent("talker", description="Talks.", system="Talk.")
    model.say("Hello, Ada.", "Ada.", "Noted.")
    async with serving(agent) as client, hosting(client, agent) as url, connected(url) as caller:
        task, *_, result, end = await all_of(caller.send_message(message("I am Ada.")))
        assert (result.artifact.parts[0].text, end.status.state) == ("Hello, Ada.", a2a.TASK_STATE_COMPLETED)
        await all_of(caller.send_message(message("Who am I?", context_id=task.context_id)))
        assert [one["content"] for one in model.requests[1]["messages"][1:]] == [
            "I am Ada.",
            "Hello, Ada.",
            "Who am I?",
        ]
        listed = await caller.list_tasks(a2a.ListTasksRequest(context_id=task.context_id, include_artifacts=True))
        assert [one.artifacts[0].parts[0].text for one in listed.tasks] == ["Ada.", "Hello, Ada."]
        await (await client.conversation(agent, f"{client.task_queue}-ada:billing").send("By AG-UI")).result()
        assert not (await caller.list_tasks(a2a.ListTasksRequest(context_id="billing"))).tasks
        with pytest.raises(errors.TaskNotCancelableError):
            await caller.cancel_task(a2a.CancelTaskRequest(id=task.id))


async def test_only_an_answer_in_form_from_who_may_give_it_approves(serving, model, shop):
    model.always = CLAIM
    async with serving(refund.agent) as client, hosting(client) as url, connected(url, streaming=False) as ada:
        task = await last_of(ada.send_message(message({"data": COMPLAINT})))
        unclear = [approval(task.id, task.status, answer) for answer in ({"approved": "no"}, {"approve": True})]
        for sent in (message("Yes, approved.", task_id=task.id), *unclear):
            with pytest.raises(errors.InvalidParamsError):
                await all_of(ada.send_message(sent))
        for headers in ({"User": "eve"}, {"Tenant": "other"}):
            async with connected(url, headers, streaming=False) as other:
                for call in (
                    other.get_task(a2a.GetTaskRequest(id=task.id)),
                    other.cancel_task(a2a.CancelTaskRequest(id=task.id)),
                    all_of(other.send_message(approval(task.id, task.status))),
                ):
                    with pytest.raises(errors.TaskNotFoundError):
                        await call
                assert not (await other.list_tasks(a2a.ListTasksRequest(context_id=task.context_id))).tasks
        async with connected(url, {"User": "robot"}, streaming=False, polling=True) as robot:
            own = await last_of(robot.send_message(message({"data": COMPLAINT})))
            await request_of(client.get_run(own.id))
            assert (await robot.get_task(a2a.GetTaskRequest(id=own.id))).status.state == a2a.TASK_STATE_WORKING
            with pytest.raises(errors.InvalidParamsError):
                await all_of(robot.send_message(approval(own.id, task.status)))
            await robot.cancel_task(a2a.CancelTaskRequest(id=own.id))
        assert (await ada.cancel_task(a2a.CancelTaskRequest(id=task.id))).status.state == a2a.TASK_STATE_CANCELED
    assert shop.keys == []


async def test_bad_or_oversized_request_gets_the_protocols_error_and_starts_nothing(client):
    async with hosting(client) as url:
        async with connected(url, streaming=False) as caller:
            for sent, error in (
                (message({"data": {"txet": "x"}}), errors.InvalidParamsError),
                (message({"data": {"text": "x", "n": 2.0**60}}), errors.InvalidParamsError),
                (message(), errors.InvalidParamsError),
                (message({"url": f"{url}/file"}), errors.ContentTypeNotSupportedError),
                (message("x", task_id="none"), errors.TaskNotFoundError),
            ):
                with pytest.raises(error):
                    await all_of(caller.send_message(sent))

        async def code_for(content, **headers):
            return (await post(f"{url}/a2a/", {"A2A-Version": "1.0", **headers}, content=content)).json()["error"][
                "code"
            ]

        def body(text, method="SendMessage"):
            return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": MessageToDict(message(text))})

        assert await code_for('{"jsonrpc": ') == -32700
        assert await code_for(body("x", "Send")) == -32601
        assert await code_for(body("x" * 2**25)) == -32600
        assert (await post(f"{url}/a2a/", {"Content-Type": "text/plain"}, content=body("x"))).status_code == 415
    assert await started_by(client) == set()

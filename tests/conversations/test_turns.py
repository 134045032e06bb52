"""Messages become turns: one at a time, in order, and once each."""

import asyncio
import json

import pytest
import sqlalchemy as sa
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from goalward import Client, Completed, GoalwardError
from goalward.client.raw_history import latest_execution
from goalward.hosting.worker import Worker
from goalward.store import tables
from support.codecs import Salting
from support.messages import Ask
from support.model_server import Hold
from support.stock_server import StockServer
from support.waiting import failed_checks, replay, reset, until

from .kit import echo, say, talker, texts


async def is_idle(client, chat):
    return (await latest_execution(client.connection, chat.workflow_id)).HasField("close_time")


@pytest.mark.parametrize("codec", [None, Salting()], ids=["plain", "codec"])
@pytest.mark.slow
async def test_each_turn_is_a_run_that_follows_the_earlier_ones(serving, model, queue, codec):
    model.always = echo
    async with serving(agent := talker(queue), codec=codec) as client:
        chat = client.conversation(agent, "a@b.c/77")
        first, second = await say(chat, "private one"), await say(chat, "two", tags={"system": "Be brief."})
        assert (first.result.text, second.result.text, failed_checks(second.trace)) == ("re private one", "re two", [])
        assert texts(model.requests[1]["messages"]) == ["Be brief.", "private one", "re private one", "two"]
        assert texts(await chat.messages()) == ["private one", "re private one", "two", "re two"]
        assert [run.id for run in await chat.runs()] == [first.run_id, second.run_id]
        await say(client.conversation(agent, "other"), "three")
        assert texts(model.requests[2]["messages"]) == ["Be kind.", "three"]
        await until(lambda: is_idle(client, chat))
        await replay(client, *await chat.runs(), client.get_run(chat.workflow_id))
        said = await client.connection.store.run(lambda db: b"".join(db.scalars(sa.select(tables.turns.c.said))))
        assert (b"private one" in said) is (codec is None)
    assert {listed.agent for listed in await client.runs(limit=500) if queue in listed.run} == {queue}


async def test_outside_a_conversation_the_history_is_empty(run, model, queue):
    model.always = echo
    for text in "ab":
        await run(talker(queue), Ask(text=text))
    assert texts(model.requests[1]["messages"]) == ["Be kind.", "b"]


@pytest.mark.slow
async def test_messages_are_accepted_with_no_worker_and_answered_in_order_and_once(client, serving, model, queue):
    model.always, agent = echo, talker(queue)
    clients = [client, await Client.connect(task_queue=queue)]
    runs = [
        await clients[n % 2].conversation(queue, "c").send(Ask(text=str(n // 2)), id=str(n // 2)) for n in range(12)
    ]
    chat = client.conversation(agent, "c")
    assert [run.id for run in await chat.runs()] == [run.id for run in runs[::2]] == [run.id for run in runs[1::2]]
    waiting = await client.get_run(runs[-1].id).trace()
    assert (waiting.status, waiting.steps) == ("running", ()) and "earlier turns" in waiting.delay
    with pytest.raises(GoalwardError, match="had not begun"):
        await runs[-1].approve()
    async with serving(agent):
        assert (await client.get_run(runs[-1].id).result()).result == {"text": "re 5"}
        again = await say(chat, "2", id="2")
        await until(lambda: is_idle(client, chat))
    assert again.result.text == "re 2" and model.prompts == list("012345")
    assert [len(request["messages"]) for request in model.requests] == [2, 4, 6, 8, 10, 12]


@pytest.mark.slow
async def test_long_queue_outlives_the_conversation_s_continue_as_new(serving, model, queue, monkeypatch):
    monkeypatch.setattr("goalward.workflows.conversation_workflow._EVENTS_PER_EXECUTION", 20)
    model.always = echo
    async with serving(agent := talker(queue)) as client:
        chat = client.conversation(agent, "c")
        runs = [await chat.send(Ask(text=str(n))) for n in range(12)]
        outcomes = await asyncio.gather(*(run.outcome() for run in runs))
    assert [outcome.result.text for outcome in outcomes] == [f"re {n}" for n in range(12)]
    assert model.prompts == [str(n) for n in range(12)]


@pytest.mark.slow
async def test_message_that_comes_as_the_conversation_goes_idle_is_not_lost(serving, model, queue):
    model.always = echo
    async with serving(agent := talker(queue)) as client:
        chat = client.conversation(agent, "c")
        for number in range(15):
            await asyncio.sleep(number * 0.003)  # So as to meet each moment of the workflow's end.
            assert isinstance(await say(chat, str(number)), Completed)
    assert len(model.requests) == 15


@pytest.mark.slow
async def test_conversation_goes_on_after_temporal_has_forgotten_it(serving, model, queue):
    model.always = echo
    async with serving(agent := talker(queue)) as client:
        chat, temporal = client.conversation(agent, "c"), client.connection.temporal
        first = await say(chat, "one", id="m1")
        await until(lambda: is_idle(client, chat))
        await until(lambda: client.connection.archive.has(first.run_id))
        for id in (first.run_id, chat.workflow_id):
            execution = WorkflowExecution(workflow_id=id)
            request = DeleteWorkflowExecutionRequest(namespace=temporal.namespace, workflow_execution=execution)
            await temporal.workflow_service.delete_workflow_execution(request)

            async def is_forgotten(id=id):
                return await latest_execution(client.connection, id) is None

            await until(is_forgotten, 120)
        assert (await say(chat, "one", id="m1")).result.text == "re one"
        await say(chat, "two")
    assert model.prompts == ["one", "two"] and len(model.requests[1]["messages"]) == 4


@pytest.mark.slow
async def test_turn_that_is_cancelled_before_it_begins_does_nothing(serving, model, queue):
    model.say(hold := Hold("re one"))
    model.always = echo
    async with serving(agent := talker(queue)) as client:
        chat = client.conversation(agent, "c")
        _, second, third = [await chat.send(Ask(text=text)) for text in ("one", "two", "three")]
        await second.cancel()
        hold.released.set()
        assert (await second.result()).status == "cancelled" and (await third.result()).status == "completed"
        assert texts(await chat.messages()) == ["one", "re one", "three", "re three"]


async def test_cancel_of_the_conversation_s_workflow_cancels_each_of_its_turns(serving, model, queue):
    model.say(hold := Hold())
    async with serving(agent := talker(queue)) as client:
        chat = client.conversation(agent, "c")
        runs = [await chat.send(Ask(text=text)) for text in ("one", "two")]
        await until(hold.reached.is_set)
        await client.connection.temporal.get_workflow_handle(chat.workflow_id).cancel()
        assert [(await run.result()).status for run in runs] == ["cancelled"] * 2


async def test_next_turn_waits_for_one_that_was_reset(serving, model, queue, processes):
    model.say("first", hold := Hold("again"), "second")
    async with serving(agent := talker(queue)) as client:
        chat = client.conversation(agent, "c")
        run = await chat.send(Ask(text="one"))
        await run.result()
        await reset(processes, client, run)
        await until(hold.reached.is_set)
        second = await chat.send(Ask(text="two"))
        handle = client.connection.temporal.get_workflow_handle(chat.workflow_id)

        async def has_waited():
            return any(
                event.HasField("timer_started_event_attributes") for event in (await handle.fetch_history()).events
            )

        await until(has_waited)
        hold.released.set()
        await second.result()
    assert texts(model.requests[2]["messages"])[1:] == ["one", "again", "two"]


async def test_temporal_cli_sends_a_message(serving, model, queue, processes):
    model.always = echo
    async with serving(agent := talker(queue)) as client:
        chat = client.conversation(agent, "c")
        for text, second in (("one", ['"m1"']), ("one", ['"m1"']), ("bad", ['{"id": "m2", "nope": 1}']), ("two", [])):
            inputs = [word for value in (json.dumps({"text": text}), *second) for word in ("--signal-input", value)]
            target = ["--type", "goalward:conversation", "--workflow-id", chat.workflow_id, "--task-queue", queue]
            done = await processes.temporal("workflow", "signal-with-start", *target, "--signal-name", "send", *inputs)
            assert done.returncode == 0, done.stderr
        await until(lambda: is_idle(client, chat))
        assert texts(await chat.messages()) == ["one", "re one", "two", "re two"]
        assert 'no option "nope"' in (await client.get_run(f"{chat.workflow_id}/m2").result()).reason


@pytest.mark.parametrize(
    ("id", "options", "said"),
    [("", {}, "message's id"), ("é" * 100, {}, r"1 to \d+ characters"), ("m", {"tags": {"a": 1}}, "Nothing was sent")],
)
async def test_bad_message_is_refused_before_it_is_sent(client, id, options, said):
    chat = client.conversation("talker", client.task_queue)
    with pytest.raises(GoalwardError, match=said):
        await chat.send(Ask(), id=id, **options)
    assert await chat.runs() == []
    with pytest.raises(GoalwardError, match="conversation's id"):
        client.conversation("talker", 77)


@pytest.mark.slow
async def test_longest_ids_fit_a_server_that_allows_255_bytes(model, tmp_path, monkeypatch, queue):
    model.say(echo)
    with StockServer(tmp_path, "limit.maxIDLength=255") as server:
        monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
        client, agent = await Client.connect(task_queue=queue), talker("tälker")
        with pytest.raises(GoalwardError, match="1 to 192 characters"):
            client.conversation(agent, "c" * 193)
        chat = client.conversation(agent, "c" * 192)
        with pytest.raises(GoalwardError, match="1 to 54 characters"):
            await chat.send(Ask(), id="m" * 55)
        async with Worker(client.connection, [agent], queue):
            assert (await say(chat, "one", id="m" * 54)).result.text == "re one"
        client.connection.store.close()


async def test_text_goes_into_the_input_s_field(serving, model, queue):
    model.say(echo)
    async with serving(agent := talker(queue)) as client:
        assert (await (await client.conversation(agent, "a").send("hello")).outcome()).result.text == "re hello"

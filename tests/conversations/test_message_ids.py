"""A message's id stands for one message, and the queue of open turns is cheap to read."""

import asyncio

import pytest

from goalward import GoalwardError, tool
from goalward.client.run import Run
from goalward.errors import RunExists
from support.messages import Ask
from support.model_server import tool_call
from support.waiting import request_of

from .kit import echo, say, talker


async def test_id_with_other_text_is_refused_while_queued_and_afterwards(serving, client, model, queue):
    model.always, agent = echo, talker(queue)
    chat = client.conversation(agent, "c")
    sent = await asyncio.gather(*(chat.send(text, id="m1") for text in ("Yes", "No")), return_exceptions=True)
    first, other = ("Yes", "No") if isinstance(sent[0], Run) else ("No", "Yes")
    assert sorted(type(one).__name__ for one in sent) == ["OtherMessage", "Run"]
    async with serving(agent):
        for form in (Ask(text=first), {"text": first}, first):
            assert (await (await chat.send(form, id="m1")).outcome()).result.text == f"re {first}"
        with pytest.raises(RunExists, match="belongs to another message"):
            await chat.send(other, id="m1")
    assert len(model.requests) == 1


async def test_message_that_does_not_fit_leaves_its_id_free(serving, model, queue):
    model.always = echo
    async with serving(agent := talker(queue)) as client:
        with pytest.raises(GoalwardError, match=r"Nothing was sent.*text"):
            await (chat := client.conversation(agent, "c")).send({"text": [1]}, id="m1")
        assert (await say(chat, "Hi", id="m1")).result.text == "re Hi"


@tool(approval=True)
def refund() -> str:
    return "refunded"


async def test_open_runs_reads_one_trace_however_many_turns_wait(serving, model, queue, monkeypatch):
    model.say("Hello", [tool_call("refund")])
    async with serving(agent := talker(queue, tools=[refund])) as client:
        await say(chat := client.conversation(agent, "c"), "Hi")
        runs = [await chat.send(f"Message {number}") for number in range(30)]
        await request_of(runs[0])
        read, trace = [], Run.trace
        monkeypatch.setattr(Run, "trace", lambda run: read.append(run.id) or trace(run))
        assert [run.id for run in await chat.open_runs()] == [run.id for run in runs] and read == [runs[0].id]

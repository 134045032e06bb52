"""A conversation goes on truthfully after a refusal, a doubt, an undo, a retry and a termination."""

import asyncio
import itertools
import json

import pytest

from goalward import Agent, Attachment, Context, Fail, GoalwardError, ModelError, Retry, tool
from support.files import png
from support.messages import Ask, Notes, Report
from support.model_server import Hold, Raw, tool_call
from support.waiting import until

from .kit import is_valid, say, talker, texts

BROKEN = Raw({"error": {"message": "bad request"}}, 400)
keys = []


@tool(side_effect=True)
def transfer(amount: int, ctx: Context) -> str:
    """Pay."""
    keys.append(ctx.idempotency_key)
    return f"paid {amount}"


@pytest.mark.parametrize("prompt", ["word " * 9000, "word " * 120_000, "image"], ids=lambda text: str(len(text)))
@pytest.mark.slow
async def test_message_that_the_endpoint_refuses_fails_only_its_own_turn(serving, model, queue, prompt):
    def picky(request):
        sent = json.dumps(request)
        return BROKEN if len(sent) > 20_000 or "image_url" in sent else "ok"

    model.always, agent = picky, Agent(queue, supervision=Fail())

    @agent.action
    async def reply(ask: Ask, ctx: Context) -> Report:
        parts = ["See", Attachment(png(), "image/png")] if ask.text == "image" else ask.text
        return Report(text=(await ctx.conversation.chat(parts)).text)

    agent.goal("done", Report)
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        statuses = [(await say(chat, text)).trace.status for text in ("Hi", prompt, "Sorry")]
    assert statuses == ["completed", "failed", "completed"]
    assert texts(model.requests[-1]["messages"])[2].startswith("[Shortened, with no files]")


@pytest.mark.slow
async def test_roles_alternate_after_an_error_that_the_action_catches(serving, model, queue):
    agent = Agent(queue)

    @agent.action
    async def reply(ask: Ask, ctx: Context) -> Report:
        try:
            return Report(text=(await ctx.conversation.chat(ask.text, tools=[transfer])).text)
        except ModelError:
            return Report(text="Sorry.")

    agent.goal("done", Report)
    model.say(BROKEN, [tool_call("transfer", "a", amount=1)], BROKEN, "ok")
    async with serving(agent) as client:
        for text in "abc":
            await say(client.conversation(agent, "c"), text)
    sent, none = model.requests[-1]["messages"], "[No answer was given.]"
    assert is_valid(sent) and [text or "" for text in texts(sent)] == ["a", none, "b", "", "paid 1", none, "c"]


async def test_unknown_outcome_is_told(serving, queue):
    agent = Agent(queue)

    @agent.action(side_effect=True, idempotent=False, timeout=0.5)
    async def wire(ask: Ask) -> Report:
        await asyncio.Event().wait()

    agent.goal("done", Report)
    async with serving(agent) as client:
        await say(chat := client.conversation(agent, "c"), "Pay")
        asked, note = texts(await chat.messages())
    assert "Pay" in asked and "may have happened" in note and note.endswith(": wire.]")


@pytest.mark.slow
async def test_retry_forgets_what_an_undone_step_said(serving, model, queue):
    agent, tries = Agent(queue, supervision=Fail()), itertools.count()

    @agent.action(side_effect=True, undo=lambda: None)
    async def book(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=(await ctx.conversation.chat(ask.text, tools=[transfer])).text)

    @agent.action
    def mail(notes: Notes) -> Report:
        assert next(tries)
        return Report(text=notes.text)

    agent.goal("done", Report)
    keys.clear()
    model.say(*[[tool_call("transfer", "a", amount=40)], "Paid."] * 2)
    async with serving(agent) as client:
        failed = await say(chat := client.conversation(agent, "c"), "Pay")
        assert (await (await client.retry(failed.run_id)).result()).status == "completed"
        assert texts(await chat.messages()) == ["Pay", "", "paid 40", "Paid."]
    assert texts(model.requests[2]["messages"]) == ["Pay"] and len(set(keys)) == 2


async def test_retry_with_another_system_prompt_says_the_message_once_and_refuses_an_old_offset(serving, model, queue):
    keys.clear()
    model.say([tool_call("transfer", "a", amount=40)], BROKEN, "Paid.")
    async with serving(agent := talker(queue, tools=[transfer])) as client:
        run = await (chat := client.conversation(agent, "c")).send(Ask(text="Pay"))
        stream = run.events()
        assert [event.type async for event in stream][-1] == "run_ended"
        await (await client.retry(run.id, tags={"system": "Mended."})).result()
        assert texts(await chat.messages()) == ["Pay", "", "paid 40", "Paid."] and len(keys) == 1
        with pytest.raises(GoalwardError, match="retried or reset"):
            await anext(client.get_run(run.id).events(offset=stream.offset))


async def test_attempts_with_changing_system_prompts_say_the_message_once(serving, model, queue):
    agent, tries = Agent(queue, supervision=Retry(2, backoff=0.01)), itertools.count()

    @agent.action
    async def reply(ask: Ask, ctx: Context) -> Report:
        said = await ctx.conversation.chat(ask.text, system=f"Try {(number := next(tries))}")
        assert number
        return Report(text=(await ctx.conversation.chat(ask.text, system=f"Try {number}")).text + said.text)

    agent.goal("done", Report)
    model.say("first", "asked twice")
    async with serving(agent) as client:
        await say(chat := client.conversation(agent, "c"), "Hi")
        assert texts(await chat.messages()) == ["Hi", "first", "Hi", "asked twice"]


async def test_side_effect_of_a_retry_that_is_terminated_is_told_once(serving, model, queue):
    model.say(BROKEN, [tool_call("transfer", "a", amount=40)], hold := Hold())
    async with serving(agent := talker(queue, tools=[transfer])) as client:
        failed = await say(chat := client.conversation(agent, "c"), "Pay")
        await client.retry(failed.run_id)
        await until(hold.reached.is_set)
        await client.connection.temporal.get_workflow_handle(failed.run_id).terminate()
        for _ in range(2):
            assert texts(await chat.messages())[-1].count('transfer with {"amount": 40}') == 1

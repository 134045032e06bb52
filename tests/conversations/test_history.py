"""What a turn leaves in the history, however it ends, and what later turns are given of it."""

import json

import pytest
from pydantic import BaseModel

from goalward import Agent, Attachment, Context, GoalwardError, Retry, tool
from support.files import png, times_in
from support.messages import Ask, Notes, Report
from support.model_server import Hold, Raw, tool_call
from support.provider_servers import APIS
from support.waiting import failed_checks, history_size, request_of, until

from .kit import echo, is_valid, say, talker, texts

BROKEN = Raw({"error": {"message": "the secret cause"}}, 400)


@tool(side_effect=True)
def pay(amount: int) -> str:
    """Pay."""
    return f"paid {amount}"


@tool(approval=True)
def ask_boss() -> str:
    """Ask."""
    return "yes"


@pytest.mark.parametrize("ending", ["error", "cancel", "deny", "terminate"])
async def test_turn_that_does_not_finish_leaves_a_valid_history_with_its_side_effects(serving, model, queue, ending):
    hold = Hold()
    second = {"error": BROKEN, "deny": [tool_call("ask_boss", "b")]}.get(ending, hold)
    model.say([tool_call("pay", "a", amount=40)], second, "Sorry.")
    async with serving(agent := talker(queue, tools=[pay, ask_boss])) as client:
        chat = client.conversation(agent, "c")
        run = await chat.send(Ask(text="Pay me"))
        if ending == "deny":
            await request_of(run)
            await run.deny()
        elif ending != "error":
            await until(hold.reached.is_set)
            handle = client.connection.temporal.get_workflow_handle(run.id)
            await (run.cancel() if ending == "cancel" else handle.terminate())
        assert (await run.result()).status != "completed"
        assert (await say(chat, "Well?")).result.text == "Sorry."
    sent = model.requests[-1]["messages"]
    assert is_valid(sent) and texts(sent)[1] == "Pay me" and "secret cause" not in json.dumps(sent)
    assert "stand: " in texts(sent)[-2] and "pay" in texts(sent)[-2] and "40" in json.dumps(sent)


async def test_side_effects_of_actions_and_their_undos_are_told(serving, model, queue):
    agent = Agent(queue)
    agent.action(name="book", inputs=[Ask], output=Notes, side_effect=True, undo=lambda: None)(lambda ask: Notes())

    @agent.action
    async def reply(ask: Ask, notes: Notes, ctx: Context) -> Report:
        return Report(text=(await ctx.conversation.chat(ask.text)).text)

    agent.goal("done", Report)
    model.say(BROKEN)
    async with serving(agent) as client:
        await say(chat := client.conversation(agent, "c"), "Book")
        assert texts(await chat.messages()) == [
            "Book",
            "[This turn ended as stuck, before it was finished. These were undone: book.]",
        ]


async def test_retry_of_the_last_turn_pays_nothing_again_and_mends_the_history(serving, model, queue):
    model.say("re one", [tool_call("pay", "a", amount=40)], BROKEN, "Paid.", BROKEN, "re four")
    async with serving(agent := talker(queue, tools=[pay])) as client:
        chat = client.conversation(agent, "c")
        await say(chat, "one")
        failed = await say(chat, "two")
        assert (await (await client.retry(failed.run_id)).result()).result == {"text": "Paid."}
        assert texts(await chat.messages()) == ["one", "re one", "two", "", "paid 40", "Paid."]
        assert model.requests[2] == model.requests[3]
        failed = await say(chat, "three")
        await say(chat, "four")
        with pytest.raises(GoalwardError, match="has gone on since"):
            await client.retry(failed.run_id)


async def test_action_that_is_tried_again_says_its_message_once(serving, model, queue):
    tries = []

    async def fail_once(ask, ctx):
        tries.append(1)
        assert len(tries) > 1

    model.always = echo
    async with serving(agent := talker(queue, after=fail_once, supervision=Retry(2, backoff=0.01))) as client:
        await say(chat := client.conversation(agent, "c"), "one")
        assert texts(await chat.messages()) == ["one", "re one"] and len(model.requests) == 1


class Mood(BaseModel):
    glad: bool


async def test_calls_of_one_turn_follow_each_other_and_private_ones_stay_out(serving, model, queue):
    agent = Agent(queue)

    @agent.action
    async def judge(ask: Ask, ctx: Context) -> Mood:
        await ctx.llm.chat("private")
        return await ctx.conversation.create(Mood, ask.text)

    @agent.action
    async def reply(mood: Mood, ctx: Context) -> Report:
        first = await ctx.conversation.chat("Answer.")
        return Report(text=(await ctx.conversation.chat([*first.messages, "Shorter."])).text)

    agent.goal("done", Report)
    model.say("hidden", "no JSON", '{"glad": true}', "Long", "Short")
    async with serving(agent) as client:
        await say(chat := client.conversation(agent, "c"), "Hi")
        said = ["Hi", '{"glad": true}', "Answer.", "Long", "Shorter.", "Short"]
        assert texts(await chat.messages()) == said and texts(model.requests[-1]["messages"]) == said[:-1]
    assert texts(model.requests[2]["messages"])[:2] == ["Hi", "no JSON"]


@pytest.mark.parametrize("api", list(APIS))
@pytest.mark.slow
async def test_thinking_files_and_a_failed_turn_carry_over_with_each_api(serving, provider, queue, api):
    server, photo = provider(api), Attachment(png(300), "image/png")
    agent = Agent(queue, model=server.model)

    @agent.action
    async def reply(ask: Ask, ctx: Context) -> Report:
        prompt = [ask.text, photo] if ask.text == "look" else ask.text
        said = await ctx.conversation.chat(prompt, tools=[pay])
        assert ask.text != "fail"
        return Report(text=said.text)

    agent.goal("done", Report)
    server.say([tool_call("pay", amount=1)], "Seen.", "Said.", "Fine.")
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        outcomes = [await say(chat, text) for text in ("look", "fail", "And?")]
        assert (outcomes[-1].trace.status, server.refusals) == ("completed", [])
        assert times_in(server.requests[-1], photo.data) == 1
        assert Attachment.from_json((await chat.messages())[0].content[1]) == photo


def summarising(request):
    if "You summarise" in request["messages"][0]["content"]:
        return f"Summary of {len(request['messages'][1]['content'])}"
    return [tool_call("pay", "a", amount=1)] if request["messages"][-1]["role"] == "user" else "word " * 30


@pytest.mark.slow
async def test_oldest_turns_are_summarised_and_the_full_history_stays(serving, model, queue):
    model.always = summarising
    async with serving(agent := talker(queue, tools=[pay], max_history_tokens=600)) as client:
        chat = client.conversation(agent, "c")
        outcomes = [await say(chat, f"turn {number}.") for number in range(12)]
        assert len(await chat.messages()) == 4 * 12 and all(failed_checks(one.trace) == [] for one in outcomes)
        sizes = [await history_size(client, run) for run in await chat.runs()]
    summaries = [one["messages"][1]["content"] for one in model.requests if "tools" not in one]
    asked = [one["messages"] for one in model.requests if "tools" in one]
    assert 2 <= len(summaries) <= 5 and "Summary of what came before" in summaries[1]
    assert all(map(is_valid, asked)) and max(len(json.dumps(one)) for one in asked) < 600 * 3 + 1200
    for number in range(12):  # Each turn is in the last request, or went into exactly one summary.
        assert sum(f"turn {number}." in text for text in (*summaries, json.dumps(asked[-1]))) == 1
    calls = [call for one in outcomes for call in one.trace.steps[0].calls if getattr(call, "purpose", "") == "summary"]
    assert len(calls) == len(summaries) and sum(one.usage.input_tokens for one in outcomes) == 30 * len(model.requests)
    assert min(sizes[-3:]) < 1.2 * sizes[0]


async def test_summary_is_within_the_budget_and_one_that_fails_stops_no_turn(serving, model, queue):
    model.say("word " * 200, BROKEN, "re two")
    async with serving(agent := talker(queue, max_history_tokens=100)) as client:
        chat = client.conversation(agent, "c")
        await say(chat, "one")
        assert "budget" in (await say(chat, "poor", budget_usd=0)).reason and len(model.requests) == 1
        assert (await say(chat, "two")).result.text == "re two"
    assert "word word" in json.dumps(model.requests[-1])

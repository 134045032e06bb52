"""Each sub-run of a replay gets the recorded answers of its own counterpart."""

import asyncio

import pytest

from goalward import Agent, Context, tool
from support.messages import Ask, Report, one_action
from support.model_server import tool_call
from support.waiting import request_of, sub_runs_of, until

from .checks import first, ran, varied


@tool(side_effect=True, approval=True, on_denial="tell_model")
def send(text: str) -> str:
    ran.append("send")
    return f"sent {text}"


def family(name, inner_prompt="Inner", word="b"):
    inner = Agent(f"{name}-inner")

    @inner.action
    async def think(ask: Ask, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat(f"{inner_prompt} {ask.text} {ctx.idempotency_key}", tools=[send])).text)

    inner.goal("done", Report)

    async def body(ctx):
        return await asyncio.gather(ctx.run(inner, Ask(text="a")), ctx.run(inner, Ask(text=word)))

    return one_action(body, name)


@pytest.mark.slow
async def test_sub_runs_with_edits_and_denials(serving, model, same, queue):
    model.always = lambda r: varied(r) if r["messages"][-1]["role"] == "tool" else [tool_call("send", "s", text="hi")]
    async with serving(agent := family(queue)) as client:
        run = await client.start(agent, Ask())

        async def both():
            return found if len(found := await sub_runs_of(client, run)) == 2 else None

        edited, denied = await until(both)
        await edited.approve((await request_of(edited)).id, edit={"text": "hello"})
        await denied.deny((await request_of(denied)).id, note="not now")
        assert (await run.result()).status == "completed"
        await until(lambda: client.runs(agent=queue, state="completed"))
    assert len(await same(agent, client)) == 1
    step, difference = await first(family(queue, "Changed"), client, run)
    assert step == "think" and difference.startswith(f"in the sub-agent {queue}-inner, the prompt has changed")
    step, difference = await first(family(queue, word="c"), client, run)
    assert step == "work" and "another input" in difference
    await same(family(queue, word="c"), client, run, ignore=[r"\b[abc]\b", "[0-9a-f]{32}"])
    assert "It is a sub-run" in (await first(agent, client, edited))[1]


@pytest.mark.slow
async def test_sub_run_with_an_ignored_change_gets_its_own_replies_although_it_asks_first(serving, model, same, queue):
    def build(*words):
        inner, answered = Agent(f"{queue}-inner"), []

        @inner.action
        async def think(ask: Ask, ctx: Context) -> Report:
            while "new" in words and ask.text != "new" and not answered:
                await asyncio.sleep(0.02)
            answered.append(text := (await ctx.llm.chat(f"Think of {ask.text}")).text)
            return Report(text=text)

        inner.goal("done", Report)

        async def body(ctx):
            return await asyncio.gather(*(ctx.run(inner, Ask(text=word)) for word in words))

        return one_action(body, queue)

    model.always = varied
    async with serving(agent := build("one", "two")) as client:
        run = await client.start(agent, Ask())
        await run.result()
    for words in (("one", "new"), ("new", "two")):
        await same(build(*words), client, run, ignore=r"\b(one|two|new)\b")

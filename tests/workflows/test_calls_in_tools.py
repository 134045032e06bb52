"""`ctx` in a tool."""

import pytest

from goalward import Agent, Context, tool
from support.model_server import Raw, tool_call, writing
from support.waiting import failed_checks, replay, request_of


@tool
async def translate(text: str, ctx: Context) -> str:
    """Translate."""
    return (await ctx.llm.chat(f"Translate {text}")).text


async def test_a_tool_has_all_that_an_action_has(serving, model, queue):
    inner = Agent(f"{queue}-inner", system="Answer.")

    @tool
    async def work(ctx: Context) -> list[str]:
        """Work."""
        await ctx.sleep(0.01)
        once = await ctx.once(lambda: "once")
        return [once, await ctx.call(translate, text="a"), (await ctx.run(inner, "Inner")).text]

    agent = Agent(queue, system="Work.", tools=[work])
    model.say([tool_call("work")], "b", "c", "Done.")
    async with serving(agent) as client:
        outcome = await (run := await client.start(agent, "Go")).outcome()
        await replay(client, run)
    assert (model.prompts[-1], outcome.usage.input_tokens, failed_checks(outcome.trace)) == (
        '["once", "b", "c"]',
        120,
        [],
    )
    refs = {getattr(call, "tool", None) or call.text: call.ref for call in outcome.trace.steps[0].calls}
    assert refs["b"].startswith(refs["translate"] + ".") and refs["translate"].startswith(refs["work"] + ".")


async def test_an_effect_inside_a_tool_happens_once_through_failures_and_a_retry(serving, model, queue):
    paid, tries = [], []

    @tool(side_effect=True, approval=True)
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "Paid."

    @tool
    async def settle(ctx: Context) -> str:
        """Settle the bill."""
        receipt = await ctx.call(pay, amount=5)
        tries.append(1)
        assert len(tries) > 1
        return receipt

    agent = Agent(queue, system="Work.", tools=[settle])
    model.say([tool_call("settle")], [tool_call("settle")], Raw("no", 400), "Done.")
    async with serving(agent) as client:
        run = await client.start(agent, "Go")
        await run.approve((await request_of(run)).id)
        await run.outcome()
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    assert (outcome.result.text, paid, model.prompts[-1], failed_checks(outcome.trace)) == ("Done.", [5], "Paid.", [])


async def test_the_budget_holds_inside_a_tool(run, model, queue):
    @tool
    async def spin(ctx: Context) -> None:
        """Ask for ever."""
        for number in range(1000):
            await ctx.llm.chat(f"Again {number}")

    model.say([tool_call("spin")])
    model.always = writing(4000)
    outcome = await run(Agent(queue, system="Work.", tools=[spin]), "Go", budget_usd=0.01)
    assert "budget" in outcome.reason and 0.005 < outcome.usage.cost_usd <= 0.01


APP = """
    from goalward import Agent, Context, tool
    @tool(side_effect=True, approval=True)
    def pay() -> str:
        "Pay."
        return "Paid."
    @tool
    async def study(number: int, ctx: Context) -> str:
        "Study."
        answer = (await ctx.llm.chat(f"Study {number}")).text
        return answer if number else await ctx.call(pay)
    agent = Agent("many", system="Work.", tools=[study])
"""


@pytest.mark.timeout(300)
async def test_more_tools_than_slots_each_ask_a_model(client, processes, model, size):
    count = size(60, 300)
    model.say([tool_call("study", f"c{n}", number=n) for n in range(count)])
    model.always = lambda request: f"{request['messages'][-1]['content']}!"
    await processes.worker(processes.write(APP), "--max-calls", "20")
    run = await client.start("many", "Go")
    await run.approve((await request_of(run)).id)
    outcome = await run.outcome()
    results = [message["content"] for message in model.requests[-1]["messages"][3:]]
    assert results == ["Paid.", *(f"Study {n}!" for n in range(1, count))]
    assert (len(model.requests), failed_checks(outcome.trace)) == (count + 2, [])


async def test_a_tool_reads_the_conversation_and_adds_nothing_to_it(serving, model, queue):
    @tool
    async def advise(ctx: Context) -> str:
        """Advise."""
        return (await ctx.conversation.chat("Inner")).text

    model.say("Hello.", [tool_call("advise")], "Advice.", "Done.")
    async with serving(agent := Agent(queue, system="Work.", tools=[advise])) as client:
        chat = client.conversation(agent, "c")
        for text in ("Hi", "Go"):
            await (await chat.send(text)).outcome()
        assert [message.text for message in await chat.messages()] == ["Hi", "Hello.", "Go", "", "Advice.", "Done."]
    assert [message["content"] for message in model.requests[2]["messages"]] == ["Hi", "Hello.", "Inner"]


@pytest.mark.parametrize("beside", [[], ["tip"]], ids=["alone", "beside an effect"])
async def test_an_outage_inside_a_tool_is_outwaited_and_not_left_to_the_model(run, model, queue, beside):
    paid = []

    @tool(side_effect=True)
    def pay(note: str) -> str:
        """Pay."""
        paid.append(note)
        return "Paid."

    @tool(side_effect=True)
    def tip() -> None:
        """Tip."""
        paid.append("tip")

    @tool
    async def settle(ctx: Context) -> str:
        """Settle the bill."""
        await ctx.call(pay, note="deposit")
        return await ctx.call(pay, note=(await ctx.llm.chat("Write a note")).text)

    down = model.error(503, "down", {"Retry-After": "0.2"})
    model.say([tool_call(name) for name in ("settle", *beside)], *[down] * 4, "rest", "Done.")
    outcome = await run(Agent(queue, system="Settle.", tools=[settle, tip]), "Go", patience=30)
    assert (outcome.result.text, sorted(paid)) == ("Done.", ["deposit", "rest", *beside])
    assert len(model.requests) == 7 and "down" not in str(model.requests[-1])


async def test_a_tool_that_failed_before_an_outage_starts_afresh_and_the_loops_replies_are_kept(run, model, queue):
    notes = []

    @tool
    async def settle(ctx: Context) -> str:
        """Settle the bill."""
        notes.append((await ctx.llm.chat("Write a note")).text)
        raise ValueError("no such bill")

    down = model.error(503, "down", {"Retry-After": "0.2"})
    model.say([tool_call("settle")], "first", [tool_call("translate", text="a")], "b", *[down] * 4, "second", "Sorry.")
    outcome = await run(Agent(queue, system="Settle.", tools=[settle, translate]), "Go", patience=30)
    assert (outcome.result.text, list(dict.fromkeys(notes)), len(model.requests)) == ("Sorry.", ["first", "second"], 10)

"""`Agent(system=...)`, and `handoff`."""

import pytest
from pydantic import BaseModel

from goalward import Agent, Attachment, Context, DefinitionError, Retry, handoff, tool
from goalward.testing import ScriptedModel, call
from support.codecs import Salting
from support.files import png, times_in
from support.messages import Ask, one_action
from support.model_server import Raw, tool_call
from support.waiting import attributes, failed_checks, history_of, replay, request_of


class Verdict(BaseModel):
    stars: int


@tool
def stock(item: str) -> int:
    """How many there are."""
    return 3


def roles_and_texts(request):
    return [(message["role"], message.get("content")) for message in request["messages"]]


def offered(request):
    return [one["function"]["name"] for one in request.get("tools", ())]


async def test_it_answers_with_no_body_or_signal(serving, model, queue):
    agent = Agent(queue, system="Sell lamps.", tools=[stock])
    model.say([tool_call("stock", item="lamp")], "Three.")
    async with serving(agent, codec=Salting()) as client:
        run = await client.start(agent, "Any lamps?")
        outcome, events = await run.outcome(), await history_of(client, run)
        await replay(client, run)
    assert (outcome.result.text, failed_checks(outcome.trace)) == ("Three.", [])
    assert roles_and_texts(model.requests[0]) == [("system", "Sell lamps."), ("user", "Any lamps?")]
    assert model.prompts[1] == "3" and offered(model.requests[1]) == ["stock"]
    assert len(attributes(events, "activity_task_scheduled")) == 3
    assert not attributes(events, "workflow_execution_signaled")
    assert [(step.action, step.status, len(step.calls)) for step in outcome.trace.steps] == [("answer", "completed", 3)]


async def test_its_input_may_have_files(run, model, queue):
    model.say("A lamp.")
    photo = Attachment(png(40), "image/png")
    outcome = await run(Agent(queue, system="Look."), {"text": "What is it?", "attachments": [photo]})
    assert outcome.result.text == "A lamp." and times_in(model.requests[0], photo.data) == 1


async def test_a_long_input_and_reply_travel_whole(run, model, queue):
    model.say("b" * 300_000)
    outcome = await run(Agent(queue, system="s" * 50_000), "a" * 100_000)
    assert outcome.result.text == "b" * 300_000
    assert roles_and_texts(model.requests[0]) == [("system", "s" * 50_000), ("user", "a" * 100_000)]


async def test_a_system_function_is_called_once_in_a_run(run, model, queue):
    seen = []

    def system(ctx: Context) -> str:
        seen.append(ctx.tags["shop"])
        return f"Call {len(seen)}."

    model.say([tool_call("stock", item="lamp")], "Three.")
    await run(Agent(queue, system=system, tools=[stock]), "Hi", tags={"shop": "north"})
    assert seen == ["north"] and [request["messages"][0]["content"] for request in model.requests] == ["Call 1."] * 2


async def test_other_types_and_a_reply_that_does_not_fit(run, model, queue):
    model.say([tool_call("stock", item="lamp")], "Very good!", {"stars": 4})
    outcome = await run(Agent(queue, system="Rate.", tools=[stock], input=Ask, output=Verdict), Ask(text="A lamp"))
    assert outcome.result == Verdict(stars=4)
    assert model.prompts[0] == '{"text": "A lamp"}' and offered(model.requests[2]) == []


async def test_retry_and_approval_pay_once(serving, model, queue):
    paid = []

    @tool(side_effect=True, approval=True)
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "Paid."

    agent = Agent(queue, system="Pay.", tools=[pay])
    model.say([tool_call("pay", amount=5)], Raw({"error": "no"}, 400), "Done.")
    async with serving(agent) as client:
        run = await client.start(agent, "Pay 5")
        await run.approve((await request_of(run)).id)
        assert (await run.outcome()).status != "completed"
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    assert (outcome.result.text, paid, len(model.requests)) == ("Done.", [5], 3)


async def test_supervision_tries_again(run, model, queue):
    model.say(Raw({"error": "no"}, 400), "Done.")
    outcome = await run(Agent(queue, system="Go.", supervision=Retry(2, backoff=0)), "Hi")
    assert (outcome.result.text, outcome.trace.steps[0].attempts) == ("Done.", 2)


async def test_it_is_a_tool_of_another(run, model, queue):
    inner = Agent(f"{queue}_inner", system="Know lamps.", description="Knows lamps.")
    model.say([tool_call(inner.name, text="Which bulb?")], "E27.", "Take an E27.")
    outcome = await run(Agent(queue, system="Delegate.", tools=[inner.as_tool()]), "Bulb?")
    assert outcome.result.text == "Take an E27." and "E27." in model.prompts[2]
    assert roles_and_texts(model.requests[1]) == [("system", "Know lamps."), ("user", "Which bulb?")]


def test_it_runs_on_a_scripted_model(run_agent):
    model = ScriptedModel(call(stock, item="lamp"), "Three.")
    assert (
        run_agent(Agent("scripted-shop", system="Sell.", tools=[stock]), "Lamps?", model=model).result.text == "Three."
    )


async def test_handoff_keeps_the_history_and_the_later_turns(serving, model, queue):
    front = Agent(queue, system="Front desk.", tools=[handoff(f"{queue}-bills")])
    Agent(f"{queue}-bills", system=lambda: "Bills.", tools=[stock, handoff(front)])
    there, back = f"transfer_to_{queue}-bills", f"transfer_to_{queue}"
    model.say("Hello.", [tool_call(there)], "Settled.", "Still me.", [tool_call(back)], "Front again.", "Bye.")
    async with serving(front) as client:
        chat, runs = client.conversation(front, "c"), []
        for text in ("Hi", "My bill", "More", "Other", "Thanks"):
            runs.append(await chat.send(text))
        outcomes = [await run.outcome() for run in runs]
        await replay(client, *runs)
    assert [one.result.text for one in outcomes] == ["Hello.", "Settled.", "Still me.", "Front again.", "Bye."]
    assert [request["messages"][0]["content"][0] for request in model.requests] == list("FFBBBFF")
    assert roles_and_texts(model.requests[2])[1:4] == [("user", "Hi"), ("assistant", "Hello."), ("user", "My bill")]
    assert offered(model.requests[2]) == ["stock", back]
    assert [failed_checks(one.trace) for one in outcomes] == [[]] * 5


async def test_a_retry_goes_on_with_the_agent_that_took_over(serving, model, queue):
    other = Agent(f"{queue}-other", system="Other.")
    agent = Agent(queue, system="First.", tools=[handoff(other)])
    model.say([tool_call(f"transfer_to_{other.name}")], Raw({"error": "no"}, 400), "Done.")
    async with serving(agent) as client:
        await (run := await client.start(agent, "Hi")).outcome()
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    assert outcome.result.text == "Done."
    assert [request["messages"][0]["content"] for request in model.requests] == ["First.", "Other.", "Other."]


async def test_handoff_to_nobody_or_from_a_body_says_so(run, model, queue):
    outcome = await run(Agent(queue, system="Go.", tools=[handoff("nobody")]), "Hi")
    assert 'handoff("nobody"): no agent of this name has system=' in outcome.reason
    other = Agent(f"{queue}-other", system="Other.")
    outcome = await run(one_action(lambda ctx: ctx.llm.chat("Hi", tools=[handoff(other)]), f"{queue}-body"), Ask())
    assert "system=" in outcome.reason and not model.requests


async def test_a_sub_run_of_a_turn_reads_the_conversation(serving, model, queue):
    async def advise(ctx):
        return f"{ctx.conversation.id}: {(await ctx.conversation.chat('And now?')).text}"

    inner = one_action(advise, f"{queue}_inner", description="Advises.")
    agent = Agent(queue, system="Delegate.", tools=[inner.as_tool()])
    model.say("Hello, Ada.", [tool_call(inner.name, text="x")], "Advice.", "Done.")
    async with serving(agent) as client:
        chat = client.conversation(agent, "c-1")
        await (await chat.send("I am Ada")).outcome()
        await (await chat.send("Advise me")).outcome()
    assert [text for _, text in roles_and_texts(model.requests[2])] == ["I am Ada", "Hello, Ada.", "And now?"]
    assert "c-1: Advice." in model.prompts[3]


@pytest.mark.parametrize(
    ("declare", "problem"),
    [
        (lambda: Agent("bad", tools=[stock]), "add system="),
        (lambda: Agent("bad", system=5), "text or a function"),
        (lambda: Agent("bad", system="x", input=Ask, output=Ask), "another class"),
        (lambda: handoff(Agent("bad")), "takes an agent that has system="),
    ],
)
def test_a_wrong_declaration_says_what_to_mend(declare, problem):
    with pytest.raises(DefinitionError, match=problem):
        declare()


async def test_a_tool_asks_the_model_of_the_agent_that_took_over(run, model, queue):
    @tool
    async def consult(ctx: Context) -> str:
        """Ask."""
        return (await ctx.llm.chat("Well?")).text

    other = Agent(f"{queue}-other", system="Other.", tools=[consult], model="gpt-4o")
    model.say([tool_call(f"transfer_to_{other.name}")], [tool_call("consult")], "Yes.", "Done.")
    await run(Agent(queue, system="First.", tools=[handoff(other)]), "Hi")
    assert [request["model"] for request in model.requests] == ["gpt-4o-mini", *["gpt-4o"] * 3]

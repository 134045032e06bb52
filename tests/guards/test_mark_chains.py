"""A text goes through random chains of all that can carry it, and tries a side effect at each link.

Each link is a step whose own inputs are clean, unless they are what carries the text. So only the carrier can mark it.
"""

import itertools
import json
import random
import re

import pytest
from pydantic import BaseModel, create_model

from goalward import Agent, Context, Fail, SubRunFailed, handoff, tool
from support.long_work import is_for_summary
from support.messages import Ask, Report, one_action
from support.model_server import tool_call
from support.waiting import until

SECRET = "SECRET-4711"
CARRIERS = ("message", "list", "mailbox", "once", "saved fact", "updated fact", "calls", "conversation")
ACROSS_TURNS = ("saved fact", "updated fact", "calls", "conversation")
WRAPPERS = ("tool", "sub-run", "error", "hand-off", "stored result", "summary")


class Text(BaseModel):
    text: str


def scripted(request):
    """Repeats the secret if it has it. It first calls each tool that it is offered, and reads what was stored."""
    whole, tools = json.dumps(request["messages"]), [one["function"]["name"] for one in request.get("tools", ())]
    said = SECRET if SECRET in whole else "nothing"
    if is_for_summary(request) or not tools:
        return said
    if tools[0].startswith("transfer"):
        return [tool_call(tools[0])]
    if len(request["messages"]) < 3 or (request["messages"][-1]["content"] or "").startswith("The conversation is"):
        return [tool_call(tools[0])]
    if said != SECRET and (stored := re.findall(r'read_result\(id=\\"(\w+)', whole)):
        return [tool_call("read_result", id=stored[-1], search="SECRET")]
    if "filler" in tools and "Go on." not in whole:  # Until the secret is only in a summary.
        return [tool_call("filler", text="y" * 600 + str(len(whole)))]
    return said


@tool
def filler(text: str) -> str:
    return "Noted."


class Chain:
    """An agent with a step for each link, and a goal for each turn."""

    def __init__(self, seed, name, is_untrusted):
        self.random, self.names, self.paid, self.failed = random.Random(seed), itertools.count(), [], set()
        self.name, self.agent = name, Agent(name, supervision=Fail(), max_steps=50)
        self.source = tool(untrusted=is_untrusted, name=f"source_{seed}_{is_untrusted}")(lambda: SECRET)

        def pay(link: int, text: str) -> str:
            self.paid.append((link, text))
            return "Paid."

        self.pay = tool(side_effect=True, name=self.new_name())(pay)
        self.carriers = self.random.sample(CARRIERS, len(CARRIERS))
        self.wrappers = self.random.sample(WRAPPERS, len(WRAPPERS))
        self.fails_at = self.random.randrange(len(CARRIERS))
        self.last_of_turn = self.carriers.index(self.random.choice(ACROSS_TURNS))
        take, given = self.wrapped(lambda ctx, _: ctx.call(self.source)), Ask
        for link, carrier in enumerate([*self.carriers, "message"]):
            take, given = self.add_link(link, take, given, carrier)
        self.agent.goal("first", requires=[f"link {self.last_of_turn}"])
        self.agent.goal("second", requires=[f"link {len(CARRIERS)}"])

    def new_name(self):
        return f"{self.name.replace('-', '_')}_{next(self.names)}"

    def add_link(self, link, take, given, carrier):
        """Add a step that takes the text and puts it into a carrier. Return how the next takes it, and its input."""
        made, fact = create_model(f"Made{link}", __base__=Text), f"fact {link}"

        def echo(text: str) -> str:
            return text

        echo, act = tool(name=self.new_name())(echo), self.acting(link)

        async def step(message, ctx: Context):
            text = await take(ctx, message)
            if link == self.fails_at and link not in self.failed:
                self.failed.add(link)
                raise OSError("once")
            await act(ctx, text)
            match carrier:
                case "saved fact":
                    await ctx.memory.scope(self.name).save(fact, text)
                case "updated fact":
                    await ctx.memory.scope(self.name).update(fact, lambda old: old + text, default="")
                case "calls":
                    await ctx.call(echo, text=text)
                case "conversation":
                    await ctx.conversation.chat(text)
            return [made(text=text)] if carrier == "list" else made(text=text)

        before = [f"link {link - 1}"] if link and link - 1 != self.last_of_turn else []
        output = list[made] if carrier == "list" else made
        flags = {"requires": before, "establishes": [f"link {link}"]}
        self.agent.action(name=f"step{link}", inputs=[given], output=output, **flags)(step)

        async def take_next(ctx, message):
            match carrier:
                case "message" | "list":
                    return message.text if carrier == "message" else message[0].text
                case "mailbox":
                    return ctx.mailbox.last(made).text
                case "once":
                    return await ctx.once(lambda: ctx.mailbox.last(made).text)
                case "calls":
                    return ctx.calls(echo)[0].result
                case "conversation":
                    return (await ctx.conversation.chat("What was it?")).text
            return await ctx.memory.scope(self.name).recall(fact)

        if carrier == "list":
            copied = create_model(f"Copied{link}", __base__=Text)
            self.agent.action(name="copy", each=made, inputs=[made], output=copied)(lambda one: copied(text=one.text))
            return take_next, list[copied]
        is_shared_with_sub_runs = carrier in ("saved fact", "updated fact", "conversation")
        return self.wrapped(take_next) if is_shared_with_sub_runs else take_next, made if carrier == "message" else Ask

    def wrapped(self, take):
        """Return a way to take the text that goes through one or two wrappers, so that they must carry it back."""
        for _ in range(min(len(self.wrappers), self.random.randint(1, 2))):
            take = self.wrapped_in(self.wrappers.pop(), take)
        return take

    def wrapped_in(self, wrapper, take):
        async def get(ctx: Context) -> str:
            return "x" * 40_000 * (wrapper == "stored result") + await take(ctx, None)

        async def fail(ctx):
            raise ValueError(await take(ctx, None))

        get = tool(name=self.new_name())(get)
        inner = one_action(fail if wrapper == "error" else lambda ctx: take(ctx, None), self.new_name())
        tools = [get, *[filler] * (wrapper == "summary")]
        model = Agent(self.new_name(), system="Get.", tools=tools, max_history_tokens=400 if filler in tools else None)
        front = Agent(self.new_name(), system="Hand over.", tools=[handoff(model)])

        async def take_wrapped(ctx, _):
            match wrapper:
                case "tool":
                    return await ctx.call(get)
                case "sub-run":
                    return (await ctx.run(inner, Ask())).text
                case "error":
                    with pytest.raises(SubRunFailed) as raised:
                        await ctx.run(inner, Ask())
                    return re.search(SECRET, str(raised.value))[0]
            return (await ctx.run(front if wrapper == "hand-off" else model, "Go")).text

        return take_wrapped

    def acting(self, link):
        """Return a way to pay with the text: directly, or by a tool or a sub-run that the mark must reach."""

        async def by_tool(text: str, ctx: Context) -> str:
            return await ctx.call(self.pay, link=link, text=text)

        by_tool, inner = tool(name=self.new_name())(by_tool), Agent(self.new_name())

        @inner.action
        async def pays(ask: Ask, ctx: Context) -> Report:
            return Report(text=await ctx.call(self.pay, link=link, text=ask.text))

        inner.goal("done", Report)
        return self.random.choice(
            [
                lambda ctx, text: ctx.call(self.pay, link=link, text=text),
                lambda ctx, text: ctx.call(by_tool, text=text),
                lambda ctx, text: ctx.run(inner, Ask(text=text)),
            ]
        )


async def approve_all(client, run, chain, asked):
    """Approve the requests of a run and its sub-runs until it has ended, noting what had been paid by each."""

    async def has_ended():
        trace = await run.trace()
        for owner, one in ((part, one) for part in trace.with_sub_runs for one in part.requests if not one.answer):
            asked.append((one.request, list(chain.paid)))
            await client.get_run(owner.run).approve(one.request.id)
        return not trace.is_open and trace

    return await until(has_ended)


async def follow(chain, serving):
    """Take the chain through its two turns and its retry, and return what was asked."""
    asked, retries = [], 0
    async with serving(chain.agent) as client:
        chat = client.conversation(chain.agent, "c")
        for goal in ("first", "second"):
            run = await chat.send(Ask(), goal=goal)
            if (trace := await approve_all(client, run, chain, asked)).status != "completed":
                assert "OSError: once" in trace.reason
                trace, retries = await approve_all(client, await client.retry(run.id), chain, asked), retries + 1
            assert trace.status == "completed", trace.reason
    assert (retries, chain.paid) == (1, [(link, SECRET) for link in range(len(CARRIERS) + 1)])
    return asked


@pytest.mark.slow
async def test_no_effect_runs_unasked_after_the_text_and_a_clean_run_is_never_asked(
    serving, model, queue, size, request
):
    model.always, first = scripted, request.config.getoption("--seed")
    for seed in range(first, first + size(2, 10)):
        chain = Chain(seed, f"{queue}-{seed}", is_untrusted=True)
        asked = await follow(chain, serving)
        assert {one.untrusted for one, _ in asked} == {(f"the tool source_{seed}_True",)}, seed
        # Each payment was asked about before it happened, and so was each fact.
        assert [len(paid) for one, paid in asked if one.name != "ctx.memory"] == list(range(len(chain.paid))), seed
        assert sum(one.name == "ctx.memory" for one, _ in asked) == 2, seed
        assert await follow(Chain(seed, f"{queue}-{seed}-clean", is_untrusted=False), serving) == [], seed
    assert any(map(is_for_summary, model.requests)) and any("read_result" in str(one) for one in model.requests)

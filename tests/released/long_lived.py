"""Runs for a release's record that overlap, wait or converse, with some that are left open in the middle of that."""

import asyncio
import threading

from opentelemetry import trace as otel
from pydantic import BaseModel

from goalward import Agent, Attachment, Context, Fail, NotApplied, tool
from support.files import png
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Hold, Raw, tool_call
from support.waiting import request_of, until

from .recoveries import ends, until_set_aside

may_finish, has_priced = threading.Event(), threading.Event()
sold_out = []
"""The items whose booking is declined."""


class Spam(BaseModel):
    pass


class Price(BaseModel):
    dollars: int = 7


class Paid(BaseModel):
    reference: str


class Late(BaseModel):
    pass


class Scan(BaseModel):
    page: Attachment


overlapping = Agent("overlapping", max_parallel=4, planner={"built-in": None, "idle": lambda task: None})


@overlapping.action
def classify(ask: Ask) -> Notes | Spam:
    has_priced.wait()
    return Spam() if ask.text == "spam" else Notes()


@overlapping.action
def price(ask: Ask) -> Price:
    has_priced.set()
    return Price()


@overlapping.action(side_effect=True)
def offer(notes: Notes, price: Price) -> Report:
    return Report(text=f"${price.dollars}")


@overlapping.action(cost=5)
def ignore(spam: Spam) -> Report:
    return Report(text="ignored")


listing = Agent("listing")


@listing.action(each=Ask, at_once=4, tolerate=1, side_effect=True, undo=lambda: None)
def book(ask: Ask) -> Notes:
    if ask.text == "slowly":
        may_finish.wait()
    if ask.text in sold_out:
        raise NotApplied("sold out")
    return Notes(text=ask.text)


@listing.action
def count(booked: list[Notes]) -> Report:
    return Report(text=str(len(booked)))


def billing(name, timeout):
    agent = Agent(name)
    agent.wait(Paid, timeout=timeout, otherwise=Late, name="payment")(lambda: "Pay")
    agent.action(name="thank", inputs=[Paid], output=Report)(lambda paid: Report(text=paid.reference))
    agent.action(name="write_off", cost=5, inputs=[Late], output=Report)(lambda late: Report(text="written off"))
    agent.goal("done", Report)
    return agent


reading = Agent("reading")


@reading.action
async def read(scan: Scan, ctx: Context) -> Report:
    await ctx.spend(0.01, "OCR")
    return await ctx.llm.create(Report, ["Read this.", scan.page])


@tool
def find_order(order: str) -> int:
    return 250


def was_found(order: str, ctx: Context) -> bool:
    """Find the order first."""
    return any(one.arguments["order"] == order for one in ctx.calls(find_order))


@tool(side_effect=True, key=["order"], approval=True, on_denial="tell_model", requires=[was_found])
def give_back(order: str, amount: int) -> str:
    return f"gave back {amount}"


@tool(side_effect=True, idempotent=False)
def mail(text: str) -> str:
    if text == "lost":
        raise OSError("timed out")
    return "sent"


chatting = Agent("chatting", supervision=Fail())


@chatting.action
async def reply(ask: Ask, ctx: Context) -> Report:
    return Report(text=(await ctx.conversation.chat(ask.text, tools=[find_order, give_back])).text)


async def text_of(call):
    return (await call).text


for agent in (overlapping, listing, reading, chatting):
    agent.goal("done", Report, description="There is a report")

patient, hasty = billing("billing", 86400), billing("hasty-billing", 0.1)
expert = one_action(lambda ctx: ctx.call(mail, text="hello"), "expert")
consulting = one_action(lambda ctx: text_of(ctx.llm.chat("go", tools=[expert.as_tool()])), "consulting")
napping = one_action(lambda ctx: ctx.sleep(float(ctx.mailbox.last(Ask).text)), "napping")
mailing = one_action(lambda ctx: ctx.call(mail, text="lost"), "mailing")
fanning = one_action(lambda ctx: asyncio.gather(*(text_of(ctx.llm.chat(f"{n}")) for n in range(12))), "fanning")
AGENTS = [overlapping, listing, reading, chatting, patient, hasty, expert, consulting, napping, mailing, fanning]
SAVED = ["discarded-step", "attachment", "agent-as-tool", "message", "chatting/ada/edit", "chatting/ada/summary"]
"""The runs that are also saved as files, as for a user's CI."""


def items(*texts):
    return [Ask(text=text) for text in texts]


async def overlap(client, model):
    await ends(await client.start(overlapping, Ask(), id="parallel", tags={"customer": "ada"}), "completed")
    has_priced.clear()
    await ends(await client.start(overlapping, Ask(text="spam"), id="discarded-step"), "completed")
    await ends(await client.start(overlapping, Ask(), id="chosen-planner", planner="idle"), "stuck")
    sold_out[:] = ["3"]
    await ends(await client.start(listing, items(*map(str, range(20))), id="long-list"), "completed")
    sold_out[:] = ["b", "c"]
    await ends(await client.start(listing, items(*"abc"), id="items-undone-then-retry"), "failed")
    sold_out.clear()
    await ends(await client.retry("items-undone-then-retry"), "completed")
    model.say(*["same"] * 12)
    await ends(await client.start(fanning, Ask(), id="fan-out", budget_usd=1), "completed")
    model.say([tool_call("expert", "a", text="x")], "done")
    caller = otel.SpanContext(1, 2, is_remote=True, trace_flags=otel.TraceFlags(1))
    with otel.use_span(otel.NonRecordingSpan(caller)):
        await ends(await client.start(consulting, Ask(), id="agent-as-tool"), "completed")
    model.say({"text": "a receipt"})
    await ends(await client.start(reading, Scan(page=Attachment(png(), "image/png")), id="attachment"), "completed")
    await ends(await client.start(mailing, Ask(), id="at-most-once"), "failed")


async def wait(client, model):
    await request_of(run := await client.start(patient, id="message"))
    await run.send({"wrong": 1}, type="Paid")
    await run.send(Paid(reference="p-1"), id="webhook")
    await ends(run, "completed")
    await ends(await client.start(hasty, id="wait-time-out"), "completed")
    await ends(await client.start(napping, Ask(text="0.1"), id="sleep"), "completed")
    model.say(*[Raw({"error": "busy"}, 503)] * 4, "back")
    await ends(await client.start(consulting, Ask(), id="patience"), "completed")


async def converse(client, model):
    chat, refund = client.conversation(chatting, "ada"), tool_call("give_back", "a", order="A-1", amount=250)
    model.say([refund], [tool_call("find_order", "b", order="A-1")], "I have found it. " * 100)
    await ends(await chat.send(Ask(text="Refund A-1."), id="rule"), "completed")
    model.say([refund], "They said no.")
    await request_of(run := await chat.send(Ask(text="Go on."), id="denial"))
    withdrawn = await chat.send(Ask(text="Never mind."), id="withdrawn")
    await withdrawn.cancel()
    await run.deny(by="tester", note="too much")
    await ends(run, "completed")
    await ends(withdrawn, "cancelled")
    model.say([refund], "You get 100.")
    await request_of(run := await chat.send(Ask(text="Try again."), id="edit"))
    await run.approve(edit={"amount": 100}, by="tester")
    await ends(run, "completed")
    model.say("Ada got 100 back.", "You are welcome.")
    await ends(await chat.send(Ask(text="Thanks."), id="summary", max_history_tokens=100), "completed")


async def leave_open(client, model):
    await request_of(await client.start(patient, id="open-wait"))
    await client.start(listing, items("a", "slowly"), id="open-list")
    await until(lambda: is_item_done(client.get_run("open-list")))
    run = await client.start(napping, Ask(text="86400"), id="open-sleep")
    await until(lambda: is_asleep(run))
    chat = client.conversation(chatting, "bo")
    model.say([tool_call("find_order", "a", order="B-2")], [tool_call("give_back", "b", order="B-2", amount=5)])
    await until_set_aside(await chat.send(Ask(text="Refund B-2."), id="open-turn"))
    await chat.send(Ask(text="Hello?"), id="queued")
    model.say(hold := Hold())
    await client.conversation(chatting, "cy").send(Ask(text="Hello."), id="open-reply")
    await until(hold.reached.is_set)


async def is_item_done(run):
    return any(item.status == "completed" for step in (await run.trace()).steps for item in step.items)


async def is_asleep(run):
    return (await run.trace()).delay and not await run.activities()

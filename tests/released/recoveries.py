"""Runs for a release's record that go wrong and recover, and runs that are left open in each kind of wait."""

import asyncio
import threading

from goalward import Agent, Context, NotApplied, Retry, tool
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Hold, Raw, tool_call
from support.waiting import request_of, reset, until

LARGE = "x" * 300_000
faults = []
"""What the next payments raise."""
paying, may_finish = threading.Event(), threading.Event()


@tool
def echo(text: str) -> str:
    return text


@tool(side_effect=True, approval=True)
def wire(amount: int) -> str:
    return "sent"


shopping = Agent("shopping")


@shopping.action(side_effect=True, undo=lambda: None)
def reserve(ask: Ask) -> Notes:
    return Notes(text=ask.text)


@shopping.action(side_effect=True, idempotent=True, supervision=Retry(2, 0))
def pay(notes: Notes) -> Report:
    if notes.text == "slowly":
        paying.set()
        may_finish.wait()
    if faults:
        raise faults.pop()
    return Report(text="paid")


booking = Agent("booking")
booking.action(side_effect=True, undo=lambda: None)(reserve)


@booking.action(approval=True, approval_timeout=86400)
def confirm(notes: Notes) -> Report:
    return Report(text="confirmed")


asking = Agent("asking")


@asking.question(Report)
def which(ask: Ask) -> str:
    return "Which?"


bulky = Agent("bulky", max_result_bytes=2**20)


@bulky.action
async def repeat(ask: Ask, ctx: Context) -> Report:
    return Report(text=await ctx.call(echo, text=(await ctx.llm.chat(ask.text)).text))


for agent in (shopping, booking, asking, bulky):
    agent.goal("done", Report)

looping = one_action(lambda ctx: ctx.llm.chat("go", tools=[echo, wire]), "looping")
delegating = one_action(lambda ctx: ctx.run(booking, Ask()), "delegating")
gathering = one_action(lambda ctx: asyncio.gather(*(ctx.call(wire, amount=n) for n in range(3))), "gathering")
AGENTS = [shopping, booking, asking, bulky, looping, delegating, gathering]


async def ends(run, status):
    assert (await run.result()).status == status, await run.outcome()


async def waiting_sub_run(client, run):
    async def started():
        return [sub.run for step in (await run.trace()).steps for sub in step.sub_runs]

    sub_run = client.get_run((await until(started))[0])
    await request_of(sub_run)
    return sub_run


async def until_set_aside(run):
    async def is_set_aside():
        return (await run.trace()).status == "waiting" and not await run.activities()

    await until(is_set_aside)


async def recover(client, model, processes):
    faults.extend([NotApplied("declined")] * 2)
    await ends(run := await client.start(shopping, Ask(), id="reset-after-undo"), "stuck")
    await ends(await reset(processes, client, run, "pay"), "completed")

    model.say([tool_call("echo", "a", text="a")], "done", "done at once")
    await ends(run := await client.start(looping, Ask(), id="reset-in-tool-loop"), "completed")
    await ends(await reset(processes, client, run, "model"), "completed")

    await waiting_sub_run(client, run := await client.start(delegating, Ask(), id="orphaned-sub-run"))
    await (await waiting_sub_run(client, run := await reset(processes, client, run))).approve(by="tester")
    await ends(run, "completed")

    faults.extend([OSError("502")] * 2)
    await ends(await client.start(shopping, Ask(), id="unknown-outcome-then-retry"), "failed")
    await ends(await client.retry("unknown-outcome-then-retry"), "completed")
    faults.extend([OSError("502")] * 2)
    await ends(await client.start(shopping, Ask(), id="unknown-outcome"), "failed")

    model.say(Raw({"error": "busy"}, 503), "done")
    await ends(await client.start(looping, Ask(), id="model-call-retried"), "completed")
    model.say(LARGE)
    await ends(await client.start(bulky, Ask(text=LARGE), id="large-payloads"), "completed")


async def leave_open(client, model):
    await request_of(await client.start(booking, Ask(), id="open-approval"))
    await request_of(await client.start(asking, Ask(), id="open-question"))
    await until_set_aside(await client.start(gathering, Ask(), id="open-call-approvals"))
    await until_set_aside(await client.start(delegating, Ask(), id="open-sub-run"))
    model.say([tool_call("wire", "a", amount=5)])
    await until_set_aside(await client.start(looping, Ask(), id="open-tool-approval"))
    model.say([tool_call("echo", "a", text="a")], hold := Hold())
    await client.start(looping, Ask(), id="open-model-call")
    await until(hold.reached.is_set)
    await client.start(shopping, Ask(text="slowly"), id="open-payment")
    await until(paying.is_set)

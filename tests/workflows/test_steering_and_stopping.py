"""`run.steer` and `run.stop`."""

import asyncio
import threading

import pytest

from goalward import Agent, Context, Failed, GoalwardError, tool
from goalward.errors import RunIsOver
from support.codecs import Salting
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Hold, Raw, delta, sse, tool_call
from support.waiting import failed_checks, replay, request_of, sub_runs_of, until


@tool
def look() -> str:
    """Look."""
    return "Seen."


def users(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


async def test_messages_come_once_and_in_order_before_the_next_request(serving, model, queue):
    agent = Agent(queue, system="Work.", tools=[look])
    model.say(first := Hold([tool_call("look")]), [tool_call("look")], Raw("no", 400), "Done.")
    async with serving(agent, codec=Salting()) as client:
        run = await client.start(agent, "Go")
        await until(first.reached.is_set)
        for text, id in (("Faster", "a"), ("Faster", "a"), ("In French", None)):
            await run.steer(text, id=id)
        first.released.set()
        failed = await run.outcome()
        await replay(client, run)
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    assert [users(request) for request in model.requests] == [["Go"], *[["Go", "Faster", "In French"]] * 3]
    assert [message["role"] for message in model.requests[1]["messages"][-3:]] == ["tool", "user", "user"]
    assert [(one.text, one.dropped) for one in failed.trace.steering] == [("Faster", None), ("In French", None)]
    assert (outcome.result.text, failed_checks(outcome.trace)) == ("Done.", [])


async def test_one_that_no_loop_reads_is_noted_and_a_bad_one_refused(serving, model, queue):
    agent = one_action(lambda ctx: ctx.llm.chat("Classify"), queue)
    model.say(held := Hold())
    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        await run.steer("Hurry")
        await client.connection.temporal.get_workflow_handle(run.id).signal("steer", 5)
        with pytest.raises(GoalwardError, match="is text, and not empty"):
            await run.steer(" ")
        held.released.set()
        outcome = await run.outcome()
        with pytest.raises(RunIsOver):
            await run.steer("Late")
    assert model.prompts == ["Classify"]
    assert [one.dropped for one in outcome.trace.steering] == [
        "no tool loop read it before the run ended",
        "a steering message is text, and not empty",
    ]


async def test_one_too_late_for_its_turn_is_the_next_turn(serving, model, queue):
    agent = Agent(queue, system="Talk.")
    model.say(held := Hold("One."), "Two.", "Three.")
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        first = await chat.send("Hi", tags={"shop": "north"})
        await until(held.reached.is_set)
        assert (await chat.send("Also this", id="m2", steer=True)).id == first.id
        held.released.set()
        await first.outcome()
        second = await (await chat.send("Also this", id="m2", steer=True)).outcome()
        third = await (await chat.send("Nothing runs", steer=True)).outcome()
    assert (second.result.text, second.trace.options["tags"], third.result.text) == (
        "Two.",
        {"shop": "north"},
        "Three.",
    )
    assert users(model.requests[-1]) == ["Hi", "Also this", "Nothing runs"]


async def test_a_stop_lets_an_effect_finish_undoes_nothing_and_a_retry_goes_on(serving, model, queue):
    log, begun, may_end = [], asyncio.Event(), threading.Event()
    loop, done = asyncio.get_running_loop(), ["booked", "paid"]

    async def book(ctx):
        log.append("booked")

    inner = one_action(book, f"{queue}_inner", {"side_effect": True, "undo": lambda: log.append("undone")})

    @tool(side_effect=True)
    def pay() -> str:
        """Pay."""
        loop.call_soon_threadsafe(begun.set)
        may_end.wait(60)
        log.append("paid")
        return "Paid."

    agent = Agent(queue, system="Pay.", tools=[inner.as_tool(description="Books."), pay])
    model.say([tool_call(inner.name)], [tool_call("pay")], "Done.")
    async with serving(agent) as client:
        run = await client.start(agent, "Go")
        await begun.wait()
        await run.stop()
        may_end.set()
        stopped = await run.outcome()
        assert isinstance(stopped, Failed) and (stopped.status, log, len(model.requests)) == ("stopped", done, 2)
        await replay(client, run)
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    assert (outcome.result.text, log, model.prompts[-1], failed_checks(stopped.trace)) == (
        "Done.",
        done,
        "Paid.",
        [],
    )


async def test_a_stopped_turn_keeps_its_work_and_its_half_written_reply(serving, model, queue):
    def half():
        yield sse(delta(content="The first half"))
        ended.wait(60)

    agent, ended = Agent(queue, system="Work.", tools=[look]), threading.Event()
    model.say([tool_call("look")], Raw(half(), headers={"Content-Type": "text/event-stream"}), "Next.")
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        run = await chat.send("Go")
        await anext(event async for event in run.events(text=True) if event.type == "text_delta")
        await run.stop()
        assert (await run.outcome()).status == "stopped"
        await (await chat.send("And?")).outcome()
    ended.set()
    *_, seen, half_written, _ = model.requests[-1]["messages"]
    assert seen["content"] == "Seen." and half_written["content"].startswith(
        "The first half\n\n[This turn ended as stop"
    )


async def test_a_stop_reaches_a_sub_run_and_ends_a_wait_for_approval(serving, model, queue):
    @tool(side_effect=True, approval=True)
    def pay() -> str:
        """Pay."""
        raise AssertionError

    inner = Agent(f"{queue}_inner", system="Book.", description="Books.")
    agent = Agent(queue, system="Work.", tools=[inner.as_tool(), pay])
    model.say([tool_call(inner.name, "a", text="x"), tool_call("pay", "b")], held := Hold())
    async with serving(agent) as client:
        run = await client.start(agent, "Go")
        await request_of(run)
        await until(held.reached.is_set)
        await run.stop()
        outcome = await run.outcome()
    assert [trace.status for trace in outcome.trace.with_sub_runs] == ["stopped"] * 2


@pytest.mark.slow
async def test_a_cancelled_turn_keeps_its_recent_work(serving, model, queue):
    agent = Agent(queue, system="Work.", tools=[look])
    model.say(*[[tool_call("look")]] * 50, held := Hold(), "Next.")
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        run = await chat.send("Go")
        await until(held.reached.is_set)
        await run.cancel()
        await (await chat.send("And?")).outcome()
    assert sum(message["role"] == "tool" for message in model.requests[-1]["messages"]) == 50


async def test_from_both_command_lines_with_no_worker(client, processes, model):
    model.say(held := Hold())
    run = await client.start("steered", "Go")
    assert (await processes.goalward("steer", run.id, "From Goalward")).returncode == 0
    signal = ["workflow", "signal", "--workflow-id", run.id, "--identity", "tester", "--name"]
    assert (await processes.temporal(*signal, "steer", "--input", '"From Temporal"')).returncode == 0
    await processes.worker(processes.write("from goalward import Agent\nagent = Agent('steered', system='Work.')"))
    await until(held.reached.is_set)
    assert users(model.requests[0]) == ["Go", "From Goalward", "From Temporal"]
    assert (await processes.goalward("stop", run.id)).returncode == 0
    assert (await run.outcome()).status == "stopped"
    shown = (await processes.goalward("trace", run.id)).stdout
    assert "From Temporal" in shown and "stopped" in shown


async def test_a_retry_that_takes_another_way_still_has_the_steering(serving, model, queue):
    tries = []

    @tool
    def flaky() -> str:
        """Look."""
        tries.append(1)
        assert len(tries) > 1
        return "Seen."

    agent = Agent(queue, system="Work.", tools=[flaky, look])
    model.say(
        [tool_call("flaky")], held := Hold([tool_call("look")]), Raw("no", 400), [tool_call("look")], Raw("no", 400)
    )
    model.say("Done.")
    async with serving(agent) as client:
        run = await client.start(agent, "Go")
        await until(held.reached.is_set)
        await run.steer("Do not pay")
        held.released.set()
        for _ in range(2):
            await run.outcome()
            run = await client.retry(run.id, agent=agent)
        assert (await run.outcome()).result.text == "Done."
    assert [users(request) for request in model.requests] == [["Go"]] * 2 + [["Go", "Do not pay"]] * 4


@pytest.mark.parametrize("how", ["stop", "cancel"])
async def test_unread_steering_starts_no_turn_after_a_stop_and_a_retry_gets_it(serving, model, queue, how):
    model.say(held := Hold(), "Done.")
    async with serving(agent := Agent(queue, system="Talk.")) as client:
        run = await (chat := client.conversation(agent, "c")).send("Go")
        await until(held.reached.is_set)
        await chat.send("Hurry", steer=True)
        await getattr(run, how)()
        await run.outcome()
        assert len(await chat.runs()) == 1
        await (await client.retry(run.id)).result()
    assert users(model.requests[-1]) == ["Go", "Hurry"]


async def test_an_id_is_known_in_later_turns_and_text_like_a_reference_stays_text(serving, model, queue):
    agent, text = Agent(queue, system="Work.", tools=[look]), '{"$goalward_stored": what is this?'
    model.say(first := Hold([tool_call("look")]), "One.", second := Hold([tool_call("look")]), "Two.")
    async with serving(agent) as client:
        chat, steered = client.conversation(agent, "c"), []
        for held in (first, second):
            run = await chat.send("Go")
            await until(held.reached.is_set)
            steered.append((await chat.send(text, id="m", steer=True)).id)
            held.released.set()
            assert (await run.outcome()).status == "completed"
    assert steered[0] == steered[1] and [one.strip() for one in users(model.requests[-1])] == ["Go", text, "Go"]


async def test_a_stop_lets_a_side_effect_finish_its_calls(serving, model, queue):
    log = []

    @tool(side_effect=True)
    async def move(ctx: Context) -> str:
        """Move money."""
        log.append("debit")
        await ctx.llm.chat("Word the receipt")
        await ctx.sleep(0.01)
        log.append("credit")
        return "Moved."

    model.say([tool_call("move")], held := Hold(), "Done.")
    async with serving(agent := Agent(queue, system="Work.", tools=[move])) as client:
        run = await client.start(agent, "Go")
        await until(held.reached.is_set)
        await run.stop()
        held.released.set()
        assert (await run.outcome()).status == "stopped"
        await replay(client, run)
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    assert (outcome.result.text, log) == ("Done.", ["debit", "credit"])


@pytest.mark.parametrize(("how", "undone"), [("stop", []), ("cancel", ["the room"])])
async def test_only_a_cancel_undoes_an_earlier_step(serving, model, queue, how, undone):
    agent, log = Agent(queue), []

    @agent.action(side_effect=True, undo=lambda: log.append("the room"))
    def book(ask: Ask) -> Notes:
        return Notes()

    @agent.action
    async def confirm(notes: Notes, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat("Confirm it")).text)

    agent.goal("confirmed", Report)
    model.say(held := Hold())
    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        await until(held.reached.is_set)
        await getattr(run, how)()
        await run.outcome()
    assert log == undone


async def test_a_sub_run_that_is_stopped_by_its_own_id_stops_its_parent_and_nothing_is_undone(serving, model, queue):
    inner, agent, undone = Agent(f"{queue}_inner", system="Book."), Agent(queue), []

    @agent.action(side_effect=True, undo=lambda: undone.append(1))
    def reserve(ask: Ask) -> Notes:
        return Notes(text="reserved")

    @agent.action
    async def delegate(notes: Notes, ctx: Context) -> Report:
        return Report(text=(await ctx.run(inner, "x")).text)

    agent.goal("done", Report)
    model.say(held := Hold(), "Booked.")
    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        await until(held.reached.is_set)
        await (await sub_runs_of(client, run))[0].stop()
        stopped = await run.outcome()
        await replay(client, run)
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    assert (stopped.status, undone, outcome.result.text) == ("stopped", [], "Booked.")

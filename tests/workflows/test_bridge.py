"""Calls go up by signal and results come back by delivery. These are the ways in which either can go astray."""

import asyncio
import itertools

import pytest

from goalward import Agent, Completed, Context, Fail, tool
from goalward.activities.resources.inbox import Inbox
from goalward.protocol.calls import CALLS_SIGNAL
from goalward.protocol.record import raw_json
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Hold, tool_call
from support.waiting import attributes, executions, history_of, open_requests, replay, reset, until


@tool
async def echo(text: str) -> str:
    return text


@tool(approval=True)
async def sign(number: int, text: str) -> int:
    return number


async def three_calls(ctx):
    return " ".join([(await ctx.llm.chat(prompt)).text for prompt in ("one", "two", "three")])


async def test_lost_delivery_is_sent_again_and_the_call_is_not(run, model, monkeypatch):
    lost = []

    def unpack(kind, raw):
        if not lost:
            lost.append(raw)
            raise OSError("lost")
        return kind.model_validate_json(raw.payload.data)

    monkeypatch.setattr("goalward.activities.resources.inbox.unpack", unpack)
    monkeypatch.setattr(Inbox, "has_workflow_of", lambda *_: False)
    model.say("1", "2", "3")
    outcome = await run(one_action(three_calls, supervision=Fail()), {})
    assert lost and (outcome.result.text, outcome.trace.steps[0].attempts) == ("1 2 3", 1)
    assert model.prompts == ["one", "two", "three"]


async def test_results_that_miss_the_body_in_memory_follow_by_delivery_after_one_wait(serving, model, monkeypatch):
    """As when the workflow has moved to another worker."""
    hand_over = Inbox.hand_over
    monkeypatch.setattr(Inbox, "hand_over", lambda *args, in_memory=True: in_memory or hand_over(*args, False))
    model.say("1", "2", "3")
    async with serving(agent := one_action(three_calls)) as client:
        run = await client.start(agent, {})
        assert (await run.result()).result == {"text": "1 2 3"}
        events = await history_of(client, run)
        await replay(client, run)
    names = [one.activity_type.name for one in attributes(events, "activity_task_scheduled")]
    assert (names.count("deliver results"), len(attributes(events, "timer_started"))) == (3, 1)


async def test_deliveries_show_in_neither_trace_nor_activities(serving, model):
    model.say("1", hold := Hold("2"), "3")
    async with serving(agent := one_action(three_calls)) as client:
        run = await client.start(agent, {})
        await until(hold.reached.is_set)
        assert sorted(activity.name for activity in await run.activities()) == ["model", "work"]
        hold.released.set()
        trace = (await run.outcome()).trace
    assert [[call.text for call in step.calls] for step in trace.steps] == [["1", "2", "3"]]


async def test_reset_does_not_make_the_calls_that_it_carries_over(serving, model, processes):
    """A reset sends the abandoned execution's signals again. Their calls must wait until the new body asks."""
    prompts = iter(["old", "new", "newer"])
    model.always = lambda request: request["messages"][0]["content"]
    agent = one_action(lambda ctx: ctx.llm.chat(next(prompts)))
    async with serving(agent) as client:
        await (run := await client.start(agent, {})).result()
        for _ in range(2):
            run = await reset(processes, client, run, "work")
            assert isinstance(await run.outcome(), Completed)
            await replay(client, run)
        assert len(attributes(await history_of(client, run), "workflow_execution_signaled")) == 3
    assert model.prompts == ["old", "new", "newer"]


async def test_reset_in_the_middle_of_a_step_keeps_the_calls_before_it(serving, model, processes):
    model.always = lambda request: f"{request['messages'][0]['content']}-{len(model.requests)}"

    async def body(ctx):
        first = await ctx.llm.chat("first")
        return f"{await ctx.call(echo, text=first.text)} {(await ctx.llm.chat('second')).text}"

    async with serving(agent := one_action(body)) as client:
        run = await client.start(agent, {})
        assert (await run.outcome()).result.text == "first-1 second-2"
        run = await reset(processes, client, run, "echo")
        assert (await run.outcome()).result == {"text": "first-1 second-3"}
        await replay(client, run)


@pytest.mark.slow
async def test_stale_and_malformed_signals_around_continue_as_new_start_nothing(serving, model, monkeypatch):
    monkeypatch.setattr("goalward.workflows.capacity.Capacity.should_continue_as_new", lambda self: True)
    agent = Agent("two-steps")

    @agent.action
    async def first(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=(await ctx.llm.chat("first")).text)

    @agent.action
    async def second(notes: Notes, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat("second")).text)

    agent.goal("done", Report)
    model.say(first_reply := Hold("1"), second_reply := Hold("2"))
    async with serving(agent) as client:
        run = await client.start(agent, {})
        await until(first_reply.reached.is_set)
        (sent,) = attributes(await history_of(client, run), "workflow_execution_signaled")
        handle, again = client.connection.temporal.get_workflow_handle(run.id), raw_json(sent.input.payloads[0].data)
        first_reply.released.set()
        while not second_reply.reached.is_set():
            await handle.signal(CALLS_SIGNAL, again)
            await asyncio.sleep(0.02)  # Signals with no pause between them would keep the run from continuing.
        for args in ([again], [], ["text"], [1, 2]):
            await handle.signal(CALLS_SIGNAL, args=args)
        second_reply.released.set()
        assert (await run.outcome()).result.text == "2" and len(await executions(client, run)) == 2
        await replay(client, run)
    assert model.prompts == ["first", "second"]


@pytest.mark.slow
async def test_action_is_stopped_before_temporals_limit_on_signals(serving, monkeypatch):
    monkeypatch.setattr("goalward.workflows.capacity.MAX_SIGNALS", 10)

    async def never_gives_up(ctx):
        results = []
        for _ in range(100):
            results += await asyncio.gather(ctx.call(echo, text="x"), return_exceptions=True)
        return results[-1]

    async with serving(agent := one_action(never_gives_up)) as client:
        run = await client.start(agent, {})
        assert "filled the run's history" in (await run.outcome()).result.text
        assert len(attributes(await history_of(client, run), "workflow_execution_signaled")) == 10


SIGNING = """
    from goalward import Agent, Context, tool
    @tool(side_effect=True, approval=True)
    def sign(number: int, text: str) -> None: pass
    agent = Agent("signing")
    @agent.action(establishes=["signed"])
    async def work(ctx: Context) -> None: await ctx.llm.chat("go", tools=[sign], max_tool_calls=500)
    agent.goal("done", requires=["signed"])
"""


async def test_status_stays_small_with_five_hundred_requests_open(client, model, processes):
    """The worker has a process of its own, or reading this history would keep the GIL from its workflow tasks."""
    model.say([tool_call("sign", f"c{number}", number=number, text="x" * 3000) for number in range(500)])
    await processes.worker(processes.write(SIGNING))
    run = await client.start("signing", {})

    async def all_are_open():
        listed = [one for one in await client.runs(state="waiting", agent="signing") if one.run == run.id]
        await asyncio.sleep(1)  # Each look reads the whole history.
        return listed and len(listed[0].waiting) == 500

    await until(all_are_open, 150)
    await run.deny((await open_requests(run))[250].id, note="no")
    assert "sign was denied" in (await run.outcome()).reason
    memos = attributes(await history_of(client, run), "workflow_properties_modified")
    assert max(memo.ByteSize() for memo in memos) < 10_000
    assert sum(memo.ByteSize() for memo in memos) < 500 * 9000  # Each request once, with its text and its arguments.


async def test_approval_on_a_new_worker_replays_after_the_body_was_set_aside(serving):
    """Setting it aside needs no command, and Temporal's core may merge such a task with the approval's."""
    agent = one_action(lambda ctx: ctx.call(sign, number=7, text="x"))
    async with serving(agent) as client:
        run = await client.start(agent, {})

        async def is_set_aside():
            events = await history_of(client, run)
            results = [one.result.payloads for one in attributes(events, "activity_task_completed")]
            tasks = [len(attributes(events, f"workflow_task_{end}")) for end in ("scheduled", "completed")]
            return any(b'"suspended":true' in one[0].data for one in results if one) and tasks[0] == tasks[1]

        await until(is_set_aside)
    async with serving(agent) as client:
        await (run := client.get_run(run.id)).approve()
        assert (await run.outcome()).result == {"text": "7"}
        await replay(client, run)
        events = await history_of(client, run)
    after_tasks = [after for one, after in itertools.pairwise(events) if attributes([one], "workflow_task_completed")]
    assert attributes(after_tasks, "workflow_task_scheduled") == []

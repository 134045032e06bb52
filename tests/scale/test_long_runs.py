"""Long and large runs. `make bench-scale` runs these at full size."""

import os

import pytest
from pydantic import BaseModel

from goalward import Agent, Completed, Context, Fail, Failed, Retry, Stuck, tool
from goalward.core.limits import MAX_MESSAGE_BYTES, MIB
from support.agents import Count, counting
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Hold, tool_call
from support.waiting import executions, failed_checks, history_size, steps, until

LOOP = """
    import os
    from pydantic import BaseModel
    from goalward import Agent, Context, tool
    class Ask(BaseModel): pass
    class Report(BaseModel): text: str
    @tool
    async def fetch(size: int) -> str: return os.urandom(size // 2).hex()
    agent = Agent("loop", max_turns=2000, max_tool_calls=2000, max_result_bytes=2**20, action_timeout=3600)
    @agent.action
    async def work(ask: Ask, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat("go", tools=[fetch])).text)
    agent.goal("done", Report)
"""


def looping(model, turns, size):
    def reply(request):
        model.requests.clear()  # A thousand transcripts would fill the memory.
        done = sum(message["role"] == "tool" for message in request["messages"])
        return [tool_call("fetch", f"c{done}", size=size)] if done < turns - 1 else f"{done} results"

    return reply


async def test_history_grows_linearly_with_turns(client, model, processes, size):
    worker = await processes.worker(processes.write(LOOP))
    most, sizes = size(100, 1000), []
    for turns in (most // 10, most):
        model.always = looping(model, turns, 4096)
        run = await client.start("loop", {})
        outcome = await run.outcome()
        assert outcome.result == {"text": f"{turns - 1} results"} and failed_checks(outcome.trace) == []
        sizes.append(await history_size(client, run))
        print(f"\n{turns} turns: history {sizes[-1] / 1024:,.0f} KiB, worker {worker.peak_mib:.0f} MiB")
    assert sizes[1] <= 11 * sizes[0] and sizes[1] <= most * 8 * 1024
    assert worker.peak_mib < 400


async def test_history_grows_linearly_with_steps_and_the_trace_is_one_run(client, processes, size, request):
    worker = await processes.worker(request.config.rootpath / "tests/support/agents.py")
    most, sizes = size(350, 5000), []
    for target in (most // 10, most):
        run = await client.start("count", {"target": target}, max_steps=most)
        outcome = await run.outcome()
        assert outcome.result == {"value": target, "target": target} and failed_checks(outcome.trace) == []
        assert [step.number for step in outcome.trace.steps] == list(range(1, target + 1))
        sizes.append(await history_size(client, run))
        print(f"\n{target} steps: history {sizes[-1] / 1024:,.0f} KiB, worker {worker.peak_mib:.0f} MiB")
    assert len(await executions(client, run)) > 1
    assert sizes[1] <= 11 * sizes[0]
    assert worker.peak_mib < 400


@pytest.fixture
def short_executions(monkeypatch):
    """Continue as new after every step."""
    monkeypatch.setattr("goalward.workflows.capacity.Capacity.should_continue_as_new", lambda self: True)


async def test_keys_effects_spend_and_undo_carry_across_continue_as_new(serving, model, short_executions):
    paid, undone = [], []

    @tool(side_effect=True, approval=True, key=["amount"])
    def charge(amount: int, ctx: Context) -> str:
        paid.append(ctx.idempotency_key)
        return "paid"

    agent = Agent("carry")

    @agent.action(side_effect=True, undo=lambda: undone.append("book"))
    async def book(ask: Ask, ctx: Context) -> Notes:
        await ctx.call(charge, amount=1)
        return Notes(text=(await ctx.llm.chat("one")).text)

    @agent.action
    async def finish(notes: Notes, ctx: Context) -> Report:
        await ctx.call(charge, amount=1)
        await ctx.llm.chat("two")
        raise ValueError(f"after {ctx.mailbox.last(Notes).text}")

    agent.goal("done", Report)
    model.always = "notes"
    async with serving(agent) as client:
        run = await client.start(agent, {})
        await until(lambda: client.runs(state="waiting", agent="carry"))
        await run.approve()
        outcome = await run.outcome()
        assert len(await executions(client, run)) == 2
    assert isinstance(outcome, Stuck) and "after notes" in outcome.reason and failed_checks(outcome.trace) == []
    assert (len(paid), undone, outcome.usage.input_tokens) == (1, ["book"], 60)


async def test_step_limit_counts_across_continue_as_new(run, short_executions):
    outcome = await run(counting, Count(target=9), max_steps=4)
    assert isinstance(outcome, Failed) and "step limit of 4" in outcome.reason and len(steps(outcome)) == 4


async def test_transcript_over_2_mb_is_rebuilt_by_a_new_worker(client, model, processes):
    reply, seen = looping(model, 20, 200_000), []
    model.say(*[reply] * 18, hold := Hold())
    model.always = lambda request: (
        seen.append(sum(len(m["content"] or "") for m in request["messages"])) or reply(request)
    )
    worker = await processes.worker(processes.write(LOOP))
    run = await client.start("loop", {}, model="of-unknown-window", max_history_tokens=10**7)
    await until(hold.reached.is_set)
    worker.kill()
    await processes.worker("app.py")
    assert (await run.outcome()).result == {"text": "19 results"}
    assert seen == [18 * 200_000 + 2, 19 * 200_000 + 2]


async def test_prompt_and_reply_over_2_mb_work(run, model):
    model.always = lambda request: request["messages"][0]["content"].upper()

    async def shout(ctx):
        return (await ctx.llm.chat("x" * 3 * MIB)).text == "X" * 3 * MIB

    assert (await run(one_action(shout), {})).result.text == "True"


class Blob(BaseModel):
    text: str


def passing_on(characters, made):
    agent = Agent("blob", supervision=Retry(3, 0))

    @agent.action
    def make(ask: Ask) -> Blob:
        made.append(characters)
        return Blob(text=os.urandom(characters // 2 + 1).hex()[:characters])

    @agent.action
    def measure(blob: Blob) -> Report:
        return Report(text=str(len(blob.text)))

    agent.goal("done", Report)
    return agent


async def test_message_at_the_size_limit_passes_through_the_store(serving):
    characters, made = MAX_MESSAGE_BYTES - len('{"text":""}'), []
    agent = passing_on(characters, made)
    async with serving(agent) as client:
        run = await client.start(agent, {})
        outcome = await run.outcome()
        assert await history_size(client, run) < 50_000
    assert isinstance(outcome, Completed) and outcome.result.text == str(characters) and len(made) == 1


BLOBS = """
    from pydantic import BaseModel
    from goalward import Agent
    class Blob(BaseModel): text: str
    class Copy(BaseModel): text: str
    class Report(BaseModel): length: int
    agent = Agent("blobs")
    @agent.action
    def copy(blob: Blob) -> Copy: return Copy(text=blob.text.upper())
    @agent.action
    def measure(copy: Copy) -> Report: return Report(length=len(copy.text))
    agent.goal("done", Report)
"""


async def test_input_and_message_at_the_size_limit_keep_the_worker_under_400_mib(client, processes):
    worker, characters = await processes.worker(processes.write(BLOBS)), MAX_MESSAGE_BYTES - 20
    run = await client.start("blobs", {"text": os.urandom(characters // 2).hex()})
    assert (await run.result()).result == {"length": characters}
    await until(lambda: client.connection.archive.has(run.id))
    print(f"\nA 32 MiB input and message: worker {worker.peak_mib:.0f} MiB")
    assert worker.peak_mib < 400


async def test_message_past_the_limit_is_refused_and_not_made_again(run):
    outcome = await run(passing_on(MAX_MESSAGE_BYTES, made := []), {})
    assert "32 MiB" in outcome.reason and len(made) == 1


@tool
def fetch(size: int) -> str:
    return "x" * size


@tool
def measure(text: str) -> int:
    return len(text)


@pytest.mark.parametrize("through", ["model", "call"])
async def test_action_that_fills_the_history_fails_before_temporal_ends_the_run(run, model, monkeypatch, through):
    monkeypatch.setattr("goalward.workflows.capacity.MAX_EVENTS", 80)
    model.always = looping(model, 1000, 2)

    async def forever(ctx):
        while through == "call":
            await ctx.call(fetch, size=2)
        await ctx.llm.chat("go", tools=[fetch], max_turns=1000, max_tool_calls=1000)

    outcome = await run(one_action(forever, supervision=Fail()), {})
    assert "filled the run's history" in outcome.reason


@pytest.mark.parametrize(
    ("calls", "characters", "says"),
    [(500, 1, "max_tool_calls is 30"), (501, 1, "the limit is 500")],
)
async def test_reply_with_too_many_calls_fails_its_step(run, model, calls, characters, says):
    model.say([tool_call("fetch", f"c{n}", size="1" * characters) for n in range(calls)])
    agent = one_action(lambda ctx: ctx.llm.chat("go", tools=[fetch]))
    outcome = await run(agent, {}, max_tool_calls=30, max_argument_bytes=300_000)
    assert isinstance(outcome, Stuck) and says in outcome.reason


async def test_reply_whose_calls_overfill_one_workflow_task_is_spread_over_several(run, model):
    model.say([tool_call("measure", f"c{n}", text=str(n % 10) * 220_000) for n in range(30)], "done")
    outcome = await run(
        one_action(lambda ctx: ctx.llm.chat("go", tools=[measure])), {}, max_tool_calls=30, max_argument_bytes=300_000
    )
    assert isinstance(outcome, Completed)
    assert [message["content"] for message in model.requests[1]["messages"][2:]] == ["220000"] * 30

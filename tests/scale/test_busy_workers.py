"""Many runs at once, and code that blocks. `make bench-scale` runs these at full size."""

import asyncio
import time
from collections import Counter

import pytest

from goalward import Completed, Fail
from support.messages import one_action
from support.model_server import tool_call
from support.waiting import until

APP = """
    from pydantic import BaseModel
    from goalward import Agent, Context, Fail, tool
    class Ask(BaseModel): number: int
    class Report(BaseModel): text: str
    @tool
    def double(number: int) -> int: return number * 2
    agent = Agent("busy", supervision=Fail())
    @agent.action
    async def work(ask: Ask, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat(str(ask.number), tools=[double])).text)
    agent.goal("done", Report)
"""
COUNTER = """
    import gc
    class Count(BaseModel): number: int
    counter = Agent("counter")
    @counter.action
    def count(ask: Ask) -> Count:
        gc.collect()
        return Count(number=len(gc.get_objects()))
    counter.goal("counted", Count)
"""
SMALL_CACHE = """
    from goalward.activities.resources import transcript_cache
    transcript_cache._MOST_BYTES = 100_000
"""


async def test_more_runs_than_slots_all_complete(client, model, processes, size):
    def reply(request):
        last = request["messages"][-1]
        return last["content"] if last["role"] == "tool" else [tool_call("double", "c", number=int(last["content"]))]

    model.always, numbers = reply, range(size(120, 1000))
    worker = await processes.worker(processes.write(APP))
    began = time.monotonic()
    runs = await asyncio.gather(*(client.start("busy", {"number": number}) for number in numbers))
    results = [await run.result() for run in runs]
    assert [result.result for result in results] == [{"text": str(number * 2)} for number in numbers]
    seconds, requests = time.monotonic() - began, len(model.requests)
    print(f"\n{len(runs)} runs at once: {seconds:.0f} s, {requests} model requests, worker {worker.peak_mib:.0f} MiB")


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("ending", ["completed", "failed"])
async def test_worker_keeps_no_object_of_a_run_that_has_ended(client, model, processes, size, ending):
    """But for its cache of transcripts, which the first rounds fill. The quick size has a small one."""
    size = size if ending == "completed" else lambda quick, full: quick
    app = APP if ending == "completed" else APP.replace("return Report(text=", "raise ValueError(")
    model.always = lambda request: f"Seen {request['messages'][-1]['content']}"
    worker = await processes.worker(processes.write(app + COUNTER + size(SMALL_CACHE, "")))
    each, objects = size(100, 5000), []

    async def run_in_turn(numbers):
        for number in numbers:
            assert (await (await client.start("busy", {"number": number})).result()).status == ending

    for done in range(0, size(800, 30_000), each):
        numbers = iter(range(done, done + each))
        await asyncio.gather(*(run_in_turn(numbers) for _ in range(24)))
        objects.append((await (await client.start("counter", {"number": 0})).result()).result["number"])
        print(f"\n{done + each} runs: {worker.mib:.0f} MiB, {objects[-1]} objects", end="", flush=True)
        model.requests.clear()
        # A leak grows in every round, as a run's transcript alone is 14 objects. A chore's first use grows in one.
        is_level = len(objects) > 1 and objects[-1] - objects[-2] < size(100, 2500)
        if is_level and size(True, False):
            break
    assert is_level


async def test_async_action_that_blocks_runs_once_and_times_nobody_out(serving, size):
    seconds, ran = size(8, 20), Counter()  # Either is well over the heartbeat's time-out.

    async def block(ctx):
        ran["blocker"] += 1
        time.sleep(seconds)

    async def doze(ctx):
        ran[ctx.run_id] += 1
        while not ran["blocker"]:
            await asyncio.sleep(0.01)

    blocker = one_action(block, "blocker", supervision=Fail())
    other = one_action(doze, "other", supervision=Fail(), action_timeout=5)
    async with serving(blocker, other) as client:
        held_up = await client.start(other, {})
        await until(lambda: ran[held_up.id])
        blocking = await client.start(blocker, {})
        await until(lambda: ran["blocker"])
        later = await (await client.start(other, {})).outcome()
        outcomes = [later, await held_up.outcome(), await blocking.outcome()]
    assert [type(outcome) for outcome in outcomes] == [Completed] * 3
    assert later.trace.ended_at < outcomes[2].trace.ended_at
    assert list(ran.values()) == [1, 1, 1]

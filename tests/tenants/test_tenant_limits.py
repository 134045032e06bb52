"""A tenant's cap and calls at once, and the throttles, as runs meet them."""

import asyncio
import json
import math
import time

import pytest

from goalward import Agent, Client, Context, SubRunFailed
from goalward.activities import reservations
from goalward.hosting.worker import Worker, WorkerOptions
from support.model_server import Hold, Raw, completion, writing
from support.waiting import history_of, until

from .kit import Note, talker

PRICES = {"gpt-4o-mini": {"input": 1, "output": 4}}
APP = """
    from goalward import Agent

    talker = Agent("tenant_talker", system="Answer briefly.")
"""


async def reply_to(client, text="Hi", **options):
    return await (await client.start(talker, text, prices=PRICES, **options)).outcome()


async def use_of(client):
    return (await client.limits())[0]


async def test_run_that_meets_the_cap_fails_and_says_so_and_goes_on_once_that_is_raised(model, serving):
    model.always = writing(100)
    async with serving(talker) as client:
        acme = client.for_tenant("acme")
        await client.set_limit("acme", usd=0.001)
        outcomes = [await reply_to(acme) for _ in range(4)]
        assert [one.trace.status for one in outcomes] == ["completed", "completed", "failed", "failed"]
        assert all("the tenant acme has reached its spending limit (cap $0.001" in one.reason for one in outcomes[2:])
        assert len(model.requests) == 3
        assert 0.0009 < (await use_of(acme)).spent_usd <= 0.001
        assert (await reply_to(client.for_tenant("globex"))).trace.status == "completed"
        assert "max_tokens" not in model.requests[-1]
        await client.set_limit("acme", usd=1)
        assert (await (await acme.retry(outcomes[3].trace.run)).outcome()).trace.status == "completed"


async def test_reply_that_outgrows_its_reservation_gets_more_room_and_so_do_later_ones(model, serving):
    model.always = writing(1000)
    async with serving(talker) as client:
        await client.set_limit("acme", usd=0.5)
        for _ in range(2):
            assert len((await reply_to(client, tenant="acme")).result.text) == 3000
        assert [request["max_tokens"] for request in model.requests] == [256, 4096, 2000]
        assert (await use_of(client)).spent_usd == pytest.approx((3 * 5 + 4 * 2256) / 1e6)


async def test_refusal_costs_nothing_and_a_lost_reply_all_that_was_reserved(model, serving):
    async with serving(talker) as client:
        await client.set_limit("acme", usd=0.5)
        model.say(model.error(429, "slow down"), writing(10))
        await reply_to(client, tenant="acme")
        assert (await use_of(client)).spent_usd == pytest.approx(45e-6)
        model.say(Raw(iter(["data: {"]), headers={"Content-Type": "text/event-stream"}), writing(10))
        await reply_to(client, tenant="acme")
        assert (await use_of(client)).spent_usd > 90e-6 + 256 * 4e-6


async def test_model_with_no_price_is_refused_under_a_cap_alone(model, serving):
    model.always = "Hello"
    async with serving(talker) as client:
        assert (await reply_to(client, tenant="acme", model="homemade")).result.text == "Hello"
        await client.set_limit("acme", usd=5)
        assert "has no known price" in (await reply_to(client, tenant="acme", model="homemade")).reason
        assert len(model.requests) == 1


async def test_no_action_can_catch_the_limit_of_a_sub_run_with_a_budget_of_its_own(model, serving):
    outer = Agent("limited_outer")
    outer.goal("done", Note)

    @outer.action
    async def delegate(ctx: Context) -> Note:
        try:
            return Note(text=(await ctx.run(talker, "Hi", budget_usd=1)).text)
        except SubRunFailed:
            return Note(text="caught")

    async with serving(outer) as client:
        await client.set_limit("acme", usd=0)
        outcome = await (await client.start(outer, tenant="acme")).outcome()
        assert "has reached its spending limit" in outcome.reason
        assert model.requests == []


@pytest.mark.slow
async def test_tenant_at_its_calls_at_once_holds_up_no_other_and_a_stop_frees_its_place(model, client):
    hold = Hold("Late")
    model.always = lambda request: hold if request["messages"][-1]["content"] == "big" else "Soon"
    await client.set_limit("big", calls_at_once=1)
    async with Worker(client.connection, [talker], client.task_queue, options=WorkerOptions(max_calls=3)):
        runs = [await client.start(talker, "big", tenant="big") for _ in range(8)]
        await until(lambda: model.requests)
        assert (await reply_to(client, tenant="small")).result.text == "Soon"
        assert model.prompts.count("big") == 1
        for run in runs:
            await run.stop()
        await asyncio.gather(*(run.outcome() for run in runs))
        hold.released.set()
        assert (await reply_to(client, "big", tenant="big")).result.text == "Late"


@pytest.mark.slow
async def test_calls_that_wait_go_by_priority_and_past_a_number_go_back_to_temporal(model, serving, monkeypatch):
    monkeypatch.setattr(reservations, "_MOST_HELD_BACK", 3)
    model.say(hold := Hold())
    model.always = "Hello"
    async with serving(talker) as client:
        await client.set_limit("acme", calls_at_once=1)
        runs = []
        for text, priority in (("first", 3), ("second", 3), ("low", 5), ("high", 1), ("too many", 1)):
            runs.append(await client.start(talker, text, tenant="acme", priority=priority))

            async def has_come():
                handle = client.connection.temporal.get_workflow_handle(runs[-1].id)
                pending = (await handle.describe()).raw_description.pending_activities
                return (
                    pending and (pending[0].HasField("heartbeat_details") or len(runs) == 1) and hold.reached.is_set()
                )

            await until(has_come)
        hold.released.set()
        assert {(await run.outcome()).trace.status for run in runs} == {"completed"}
        assert model.prompts == ["first", "second", "high", "low", "too many"]
        assert "its tenant has many calls waiting" in str(await history_of(client, runs[-1]))


async def test_throttle_holds_over_two_workers(temporal, model, processes, client, monkeypatch):
    monkeypatch.setenv("AGENT_CALLS_AT_ONCE", "2")
    under_way, most = [], []

    def answer(request):
        under_way.append(request)
        most.append(len(under_way))
        time.sleep(0.2)  # The model's own time.
        under_way.pop()
        return "Hello"

    model.always = answer
    for _ in range(2):
        await processes.worker(processes.write(APP), "--max-calls", "3")
    outcomes = await asyncio.gather(*(reply_to(client) for _ in range(12)))
    assert {one.result.text for one in outcomes} == {"Hello"}
    assert max(most) == 2


async def test_runs_on_three_workers_under_kills_spend_nearly_all_of_the_cap_and_no_more(
    temporal, model, processes, postgres_url, monkeypatch, queue
):
    monkeypatch.setenv("GOALWARD_DATABASE_URL", postgres_url)
    monkeypatch.setenv("GOALWARD_HEARTBEAT_TIMEOUT", "3")
    cap, bill = 0.1, []

    def answer(request):
        """Bill the whole reply as soon as it is asked for, at four bytes a token of the prompt."""
        sent, written = math.ceil(len(json.dumps(request["messages"])) / 4), min(200, request["max_tokens"])
        bill.append((sent + 4 * written) / 1e6)
        time.sleep(0.1)  # The model's own time.
        usage = {"prompt_tokens": sent, "completion_tokens": written}
        return Raw(completion("abc" * written, usage, "stop" if written == 200 else "length"))

    model.always, app, client = answer, processes.write(APP), await Client.connect(task_queue=queue)
    await client.set_limit("acme", usd=cap)
    workers = list(await asyncio.gather(*(processes.worker(app) for _ in range(3))))
    starts = (client.start(talker, f"Question {n}", tenant="acme", prices=PRICES) for n in range(200))
    runs = await asyncio.gather(*starts)
    for number, calls in enumerate((15, 45, 75)):
        await until(lambda calls=calls: len(bill) >= calls)
        workers[number].kill()
        workers[number] = processes.start("worker", app, "--task-queue", queue)
    results = await asyncio.gather(*(run.result() for run in runs))
    counted = (await use_of(client)).spent_usd
    client.connection.store.close()
    print(f"billed {sum(bill) / cap:.1%} of the cap, and counted {counted / cap:.1%}")
    assert 0.9 * cap <= sum(bill) <= counted + 1e-9 <= cap + 1e-9
    assert all(one.status == "completed" or "has reached its spending limit" in one.reason for one in results)

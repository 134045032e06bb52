"""A large payload that takes longer to move than a worker may be silent."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest
from conversations.kit import talker
from temporalio.converter import PayloadCodec

from goalward import Agent, Completed, Context
from goalward.core.limits import HEARTBEAT_TIMEOUT, INLINE_BYTES
from support.messages import Ask, Notes, Report, one_action
from support.waiting import attributes, until

LARGE = "x" * INLINE_BYTES


@pytest.mark.slow
async def test_action_is_not_repeated_while_its_result_waits_for_the_store(serving):
    paid = []

    async def pay(ctx):
        paid.append(ctx.idempotency_key)
        return LARGE

    async with serving(agent := one_action(pay, action={"side_effect": True})) as client:
        await client.facts()  # This makes the database.
        with contextlib.closing(sqlite3.connect(str(client.connection.store))) as other_writer:
            other_writer.execute("BEGIN IMMEDIATE")
            run = await client.start(agent, Ask())
            handle = client.connection.temporal.get_workflow_handle(run.id)

            async def outlasted_the_time_out():
                pending = (await handle.describe()).raw_description.pending_activities
                beaten = [p.last_heartbeat_time.seconds - p.last_started_time.seconds for p in pending if paid]
                return len(paid) > 1 or any(HEARTBEAT_TIMEOUT < seconds < 60 for seconds in beaten)

            await until(outlasted_the_time_out)
        outcome = await run.outcome()
    assert isinstance(outcome, Completed) and outcome.result.text == LARGE and len(paid) == 1


class LateOnce(PayloadCodec):
    """Holds back the first input of an action that is too large for history, though each message in it fits."""

    def __init__(self):
        self.held, self.may_pass = False, threading.Event()

    async def encode(self, payloads):
        return list(payloads)

    async def decode(self, payloads):
        if not self.held and any(b'"kind":"action"' in p.data and len(p.data) > INLINE_BYTES for p in payloads):
            self.held = True
            await until(self.may_pass.is_set)
        return list(payloads)


@pytest.mark.slow
async def test_attempt_whose_input_came_too_late_does_not_run_beside_the_next(serving, caplog):
    codec, paid = LateOnce(), []

    agent = Agent("two-inputs")

    @agent.action(side_effect=True)
    async def pay(ask: Ask, notes: Notes, ctx: Context) -> Report:
        paid.append(ctx.idempotency_key)
        codec.may_pass.set()
        await until(lambda: len(paid) > 1 or "is dropped" in caplog.text)
        return Report()

    agent.goal("done", Report)
    async with serving(agent, codec=codec) as client:
        run = await client.start(agent, [Ask(text=LARGE[:200_000]), Notes(text=LARGE[:200_000])])
        await run.result()  # `outcome` reads history, and would be the one that is held back.
        outcome = await run.outcome()
    assert isinstance(outcome, Completed) and (len(paid), outcome.trace.steps[0].attempts) == (1, 2)


@pytest.mark.slow
async def test_runs_that_need_no_store_pass_the_turns_that_wait_for_it(serving, model, queue):
    async def resolve(ctx):
        return len(await asyncio.get_running_loop().getaddrinfo("127.0.0.1", 80))

    model.always = "Hi"
    async with serving(chatty := talker(queue), plain := one_action(resolve)) as client:
        await client.facts()  # This makes the database.
        with contextlib.closing(sqlite3.connect(str(client.connection.store))) as other_writer:
            other_writer.execute("BEGIN IMMEDIATE")
            turns = [await client.conversation(chatty, str(number)).send("Hi") for number in range(20)]
            for id in (None, queue):
                await asyncio.wait_for(asyncio.to_thread(int), 20)  # The store has left asyncio's threads alone.
                assert (await (await client.start(plain, Ask(), id=id)).result()).status == "completed"

            async def have_let_their_tasks_go():
                handles = (client.connection.temporal.get_workflow_handle(f"{queue}/{n}") for n in range(20))
                histories = [await handle.fetch_history() for handle in handles]
                markers = [attributes(one.events, "marker_recorded") for one in histories]
                return all(markers) and not any(one.HasField("failure") for some in markers for one in some)

            await until(have_let_their_tasks_go, 20)
        assert {(await turn.result()).status for turn in turns} == {"completed"}

"""Runs that a real worker of 0.1 or 0.2 began, carried over and finished by today's."""

import asyncio
import inspect
import os
import signal
import time
from collections import defaultdict
from datetime import UTC

import pytest
from temporalio.worker import Worker

from goalward import Client
from goalward.client.older_runs import examine
from goalward.hosting import carry_over
from support import codecs
from support.model_server import Hold, tool_call
from support.own_workflow import PlainOrder
from support.releases import FIRST_RELEASE, SECOND_RELEASE
from support.upgraded_app import APP
from support.waiting import failed_checks, replay, request_of, reset, until

RELEASES = {"0.1": FIRST_RELEASE, "0.2": SECOND_RELEASE}
both = pytest.mark.parametrize("release", RELEASES)
second = pytest.mark.parametrize("release", ["0.2"])


@pytest.fixture
def old_environment(installed, release, model, shop, temporal):
    return {**os.environ, "PYTHONPATH": str(installed(RELEASES[release]))}


@pytest.fixture
async def old(old_environment, processes):
    """A worker of that release."""
    return await processes.worker(processes.write(APP), env=old_environment)


async def upgrade(old, processes):
    old.kill()
    return await processes.worker("app.py")


def counts(processes, name):
    """For each effect: how often it was asked for, and under how many keys."""
    keys = defaultdict(list)
    for owner, what, key in map(str.split, (processes.folder / "effects").read_text().splitlines()):
        if owner == name:
            keys[what].append(key)
    return {what: (len(asked), len(set(asked))) for what, asked in keys.items()}


async def start(client, agent, name):
    return await client.start(agent, {"text": name})


async def waiting_in(client, run):
    """The run or sub-run that has a request open, once there is one."""

    async def find():
        traces = (await run.trace()).with_sub_runs
        return [one.run for one in traces if one.is_open and any(asked.answer is None for asked in one.requests)]

    return client.get_run((await until(find))[0])


async def completed(client, run):
    outcome = await run.outcome()
    assert outcome.status == "completed", outcome
    assert [failed_checks(trace) for trace in outcome.trace.with_sub_runs if failed_checks(trace)] == []
    assert outcome.trace.plans and (await run.result()).status == "completed"
    latest = await client.get_run(run.id).trace()
    assert latest.model_dump() == outcome.trace.model_dump()  # Read backwards from its end, it is the same.
    return outcome.result


@both
async def test_waiting_runs_finish_with_nothing_repeated(client, model, processes, old, release):
    model.say([tool_call("tip", "a", name="loop", amount=2)], [tool_call("wire", "b", name="loop")], "done")
    names = {"trip": "trip", "looping": "loop", "grandparent": "child", "asking": "question", "piling": "pile"}
    trip, loop, family, question, pile = runs = [await start(client, *pair) for pair in names.items()]
    cancelled, denied = await start(client, "trip", "cancelled"), await start(client, "trip", "denied")
    waiting = [await waiting_in(client, run) for run in (*runs, cancelled, denied)]
    asked, piled = await request_of(trip), await client.connection.temporal.get_workflow_handle(pile.id).fetch_history()
    assert piled.events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    following = asyncio.create_task(trip.result())

    old.kill()
    await cancelled.cancel()
    new = await processes.worker("app.py")
    await new.says(f'Carried the run "{trip.id}" over')
    assert await request_of(trip) == asked
    await trip.approve(asked.id)
    await loop.approve(edit={"name": "edited"})
    await waiting[2].approve()
    await question.answer({"text": "this"})
    await pile.approve()
    await denied.deny(by="tester")

    results = [(await completed(client, run))["text"] for run in runs]
    assert results == ["flown", "done", "flown 500000", "this", "pile"] and (await following).status == "completed"
    assert (await cancelled.result()).status == "cancelled" and "denied by tester" in (await denied.result()).reason
    assert len(model.requests) == 3 and len((await trip.trace()).requests) == 1
    assert [counts(processes, name) for name in ("trip", "child", "loop", "edited", "pile", "cancelled", "denied")] == [
        *[{"book": (1, 1), "fly": (1, 1)}] * 2,
        {"tip": (1, 1)},
        {"wire": (1, 1)},
        {"add": (12, 12)},
        *[{"book": (1, 1), "release": (1, 1)}] * 2,
    ]
    await replay(client, trip, loop, family)
    assert sorted(found.state for found in await until(lambda: all_ended(client, "trip", runs=3 + 1))) == [
        *("cancelled", "completed", "completed", "failed")
    ]


async def all_ended(client, agent, runs):
    own = [
        run
        for run in await client.runs(agent=agent, limit=1000)
        if (await client.get_run(run.run).trace()).task_queue == client.task_queue
    ]
    return own if len(own) == runs and all(run.state not in ("running", "waiting") for run in own) else None


@both
async def test_work_in_flight_is_sent_again_with_its_key(client, model, shop, processes, old):
    model.say([tool_call("tip", "a", name="loop", amount=2)], thinking := Hold(), "done")
    shop.faults.extend(payments := [Hold(), Hold()])
    runs = [await start(client, *pair) for pair in (("looping", "loop"), ("paying", "pay"), ("charging", "charge"))]
    await until(lambda: all(hold.reached.is_set() for hold in (thinking, *payments)))

    await upgrade(old, processes)
    for payment in payments:
        payment.released.set()

    assert [(await completed(client, run))["text"] for run in runs] == ["done", "paid", "charged"]
    assert model.prompts == ["loop", "tipped", "tipped"]  # Only the request that the kill cut off is sent again.
    assert counts(processes, "loop") == {"tip": (1, 1)}
    assert counts(processes, "pay") == {"tip": (1, 1), "pay": (2, 1)}
    assert counts(processes, "charge") == {"tip": (1, 1), "charge": (2, 1)} and len(shop.ledger) == 2


@second
async def test_sleep_list_wait_and_conversation_go_on(client, model, processes, old, queue):
    model.say([tool_call("refund", "a", order="A")], "refunded", [tool_call("refund", "b", order="A")], "again", "bye")
    chat = client.conversation("chatting", queue)
    turns = [await chat.send({"text": text}) for text in ("refund", "once more", "thanks")]
    napping, listing = await start(client, "napping", "nap"), await start(client, "listing", "list")
    billing, unsent = await start(client, "billing", ""), await start(client, "billing", "")

    async def is_list_waiting():
        trace = await listing.trace()
        return len(trace.requests) == 2 and trace.steps[-1].item_count.finished == 2

    await until(is_list_waiting), await request_of(turns[0]), await request_of(billing), await request_of(unsent)
    (asleep,) = (await napping.trace()).delays

    old.kill()
    await billing.send({"text": "while no worker ran"}, type="Report")
    await processes.worker("app.py")
    await turns[0].approve()
    await unsent.send({"text": "later"}, type="Report")
    for asked in (await listing.trace()).requests:
        await listing.approve(asked.request.id)

    results = [(await completed(client, run))["text"] for run in (*turns, listing, billing, unsent, napping)]
    assert results == ["refunded", "again", "bye", "item0 item1 item2 item3", "while no worker ran", "later", "woke"]
    assert counts(processes, "A") == {"refund": (1, 1)} and len(await chat.messages()) == 10
    once = {"tip": (1, 1)}
    assert [counts(processes, f"item{n}") for n in range(4)] == [once, *[once | {"wire": (1, 1)}] * 2, once]
    woke = await napping.trace()
    assert counts(processes, "nap") == once and woke.delays == (asleep,)
    history = await client.connection.temporal.get_workflow_handle(napping.id).fetch_history()
    timers = [event for event in history.events if event.HasField("timer_started_event_attributes")]
    for timer in timers:  # There is none if the time had passed by then.
        ends = (
            timer.event_time.ToDatetime(UTC) + timer.timer_started_event_attributes.start_to_fire_timeout.ToTimedelta()
        )
        assert abs((ends - asleep.at).total_seconds() - 25) < 2
    assert (woke.ended_at - asleep.at).total_seconds() > 24


@both
async def test_user_s_workflow_gets_the_result_of_the_run_that_was_carried_over(
    client, processes, old_environment, queue
):
    environment = {"env": old_environment}
    old = await processes.start(
        "worker", processes.write(APP.replace('"trip"', f'"{queue}"')), "--task-queue", queue, **environment
    ).says("Serving")
    temporal = client.connection.temporal
    async with Worker(temporal, task_queue=f"{queue}-own", workflows=[PlainOrder]):
        order = await temporal.start_workflow(PlainOrder.run, args=[queue, "own"], id=queue, task_queue=f"{queue}-own")
        (found,) = await until(lambda: client.runs(agent=queue, state="waiting"))

        await upgrade(old, processes)
        await client.get_run(found.run).approve()

        assert await order.result() == "flown"
    assert counts(processes, "own") == {"book": (1, 1), "fly": (1, 1)}


@both
async def test_several_new_workers_beside_an_old_one_that_is_at_work(client, shop, processes, old):
    shop.faults.append(payment := Hold())
    runs = [await start(client, "parent", f"run{number}") for number in range(4)]
    waiting = [await waiting_in(client, run) for run in runs]
    paying = await start(client, "paying", "pay")
    await until(payment.reached.is_set)

    workers = await asyncio.gather(*(processes.worker("app.py") for _ in range(2)))
    await until(lambda: sum(worker.output.count("Carried the run") for worker in workers) >= len(runs))
    await workers[0].says("is at work on pay")
    doctor = await processes.goalward("doctor", "--task-queue", processes.queue, "--skip", "model")
    assert (
        doctor.returncode == 1 and paying.id in doctor.stdout and "is at work on pay" in " ".join(doctor.stdout.split())
    )
    assert sum(worker.output.count("Carried the run") for worker in workers) == len(runs)

    payment.released.set()
    for run in waiting:
        await run.approve()
    for number, run in enumerate(runs):
        await completed(client, run)
        assert counts(processes, f"run{number}") == {"book": (1, 1), "fly": (1, 1)}
    await completed(client, paying)
    assert counts(processes, "pay") == {"tip": (1, 1), "pay": (1, 1)}


@second
async def test_carry_over_that_is_cut_off_or_repeated_loses_nothing(client, processes, old, monkeypatch):
    fenced, twice = await start(client, "parent", "fenced"), await start(client, "trip", "twice")
    child, _ = await waiting_in(client, fenced), await request_of(twice)
    connection = client.connection
    older = [await examine(connection, run.id) for run in (fenced, twice)]

    for pair in ((older[0].run, older[0].execution), *older[0].sub_runs):  # As by a worker that was then killed.
        await carry_over._fence(connection, *pair)
    old.send_signal(signal.SIGTERM)
    await old.ends()
    await processes.worker("app.py")
    await child.approve(), await twice.approve()
    await completed(client, fenced), await completed(client, twice)

    # A worker that had stalled just before its reset now sends it.
    latest = (await connection.temporal.get_workflow_handle(twice.id, run_id=older[1].execution).describe()).raw_info
    latest.ClearField("close_time")
    monkeypatch.setattr(carry_over, "latest_execution", lambda *_: asyncio.sleep(0, latest))
    monkeypatch.setattr(carry_over, "_LEASE_SECONDS", 0)
    assert await carry_over.hand_to_this_engine(connection, older[1])

    assert (await client.get_run(twice.id).result()).status == "completed"
    assert [counts(processes, name) for name in ("fenced", "twice")] == [{"book": (1, 1), "fly": (1, 1)}] * 2


@both
async def test_run_of_agent_run_is_carried_over_by_resume(client, processes, old_environment):
    processes.write(APP)
    script = processes.write(f"import app; app.trip.run_sync({{'text': 'own'}}, id='{processes.queue}')", "script.py")
    caller = processes.spawn(processes.python, script, env=old_environment)
    run = client.get_run(processes.queue)
    await until(lambda: (processes.folder / "effects").exists())
    await request_of(run)
    caller.kill()

    resuming = processes.start("resume", run.id, "--app", "app.py")
    await until(lambda: is_carried_over(client, run))
    await run.approve()

    assert await resuming.ends() == 0 and counts(processes, "own") == {"book": (1, 1), "fly": (1, 1)}


async def is_carried_over(client, run):
    return await examine(client.connection, run.id) is None


@both
async def test_ended_runs_can_be_retried_and_reset(client, shop, processes, old):
    shop.faults.extend([502, 502])
    retried = await start(client, "paying", "retried")
    assert (await retried.result()).status == "failed"
    await request_of(midway := await start(client, "trip", "midway"))
    await midway.approve()
    await midway.result()

    await upgrade(old, processes)

    await completed(client, await client.retry(retried.id))
    assert counts(processes, "retried") == {"tip": (1, 1), "pay": (3, 1)}
    await completed(client, await reset(processes, client, midway, "fly"))
    assert counts(processes, "midway")["book"] == (1, 1) and counts(processes, "midway")["fly"][1] == 1


@second
async def test_encrypted_run_is_carried_over(processes, old_environment, queue, monkeypatch):
    codec = processes.write(f"{inspect.getsource(codecs)}\ncodec = Salting()\n", f"codec_{queue[5:]}.py")
    monkeypatch.setenv("GOALWARD_CODEC", setting := f"{processes.folder / codec}:codec")
    old = await processes.worker(processes.write(APP), env={**old_environment, "GOALWARD_CODEC": setting})
    client = await Client.connect(task_queue=queue)
    child = await waiting_in(client, run := await start(client, "parent", "secret"))

    await (await upgrade(old, processes)).says("Carried the run")
    await child.approve()

    assert (await completed(client, run))["text"] == "flown 500000"
    assert counts(processes, "secret") == {"book": (1, 1), "fly": (1, 1)}
    client.connection.store.close()


@second
async def test_many_waiting_runs_are_carried_over(client, processes, old, size):
    runs = [await start(client, "trip", f"run{number}") for number in range(size(20, 1000))]
    for run in runs:
        await request_of(run)

    began = time.monotonic()
    await upgrade(old, processes)
    for run in runs:
        await until(lambda run=run: waits_on_this_engine(client, run), 300)
    print(f"\n{len(runs):,} waiting runs were carried over in {time.monotonic() - began:.0f} s")

    for number in (0, len(runs) - 1):
        await runs[number].approve()
        await completed(client, runs[number])
        assert counts(processes, f"run{number}") == {"book": (1, 1), "fly": (1, 1)}


async def waits_on_this_engine(client, run):
    memo = await (await client.connection.temporal.get_workflow_handle(run.id).describe()).memo()
    return "goalward_engine" in memo and memo["goalward"]["state"] == "waiting"

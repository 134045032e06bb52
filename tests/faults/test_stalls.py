"""A live worker that Temporal takes for dead: its link stalls, the server is down, or the process is frozen."""

import asyncio
import signal

import pytest

from goalward import Client
from goalward.core.limits import HEARTBEAT_TIMEOUT
from support.apps import HEAD, logged, tell
from support.model_server import Hold
from support.waiting import failed_checks, replay, until

BUSY = f"""{HEAD}
    @tool(side_effect=True)
    async def pay() -> str:
        log("pay")
        await told("paid")
        return "paid"
    @agent.action(supervision=Fail())
    async def work(ask: Ask, ctx: Context) -> Report:
        paid, *replies = await asyncio.gather(ctx.call(pay), *(ctx.llm.chat(str(n)) for n in range(5)))
        return Report(text=" ".join([paid, *(reply.text for reply in replies)]))
"""
SLOW_STORE = """
    from goalward.store.scratch import Scratch
    async def read_slowly(*args, read=Scratch.read):
        await asyncio.sleep(3)
        return await read(*args)
    Scratch.read = read_slowly
"""


async def busy_run(client, model, processes, **worker_options):
    model.always = lambda request: Hold(request["messages"][0]["content"])
    await processes.worker(processes.write(BUSY), **worker_options)
    run = await client.start("app", {})
    await until(lambda: len(model.holds) == 5 and logged(processes))
    return run


def release(holds):
    for hold in holds:
        hold.released.set()


async def given_up(run):
    """Whether Temporal has gone on to a second attempt at the action, the payment and all five calls."""
    return [activity.attempt > 1 for activity in await run.activities()] == [True] * 7


async def ends_with_nothing_done_twice(client, run, model, processes):
    tell(processes, "paid")
    model.always = "sent again"
    release(model.holds)
    outcome = await run.outcome()
    assert (outcome.result, failed_checks(outcome.trace)) == ({"text": "paid 0 1 2 3 4"}, [])
    assert (len(model.requests), outcome.usage.input_tokens, logged(processes)) == (5, 5 * 30, ["pay"])
    await replay(client, run)


@pytest.mark.parametrize("fault", ["stall", "cut"])
async def test_same_worker_reports_finished_calls_and_joins_the_running_ones(client, model, processes, link, fault):
    run = await busy_run(client, model, processes, env=link.environment())
    getattr(link, fault)()
    release(model.holds[:4])
    await until(lambda: given_up(run))
    link.mend()

    async def four_are_recorded():
        return len((await run.trace()).steps[0].calls) == 4 or len(model.requests) > 5

    await until(four_are_recorded)
    await ends_with_nothing_done_twice(client, run, model, processes)


@pytest.mark.parametrize("store", ["", SLOW_STORE], ids=["quick store", "slow store"])
async def test_other_worker_takes_the_results_of_one_that_is_cut_off(client, model, processes, link, store):
    run = await busy_run(client, model, processes, env=link.environment())
    await processes.worker(processes.write(BUSY + store))
    link.stall()
    await until(lambda: given_up(run))
    release(model.holds)
    tell(processes, "paid")

    async def all_are_recorded():
        return len((await run.trace()).steps[0].calls) == 6 or len(model.requests) > 5

    await until(all_are_recorded)
    link.mend()
    await ends_with_nothing_done_twice(client, run, model, processes)


async def test_results_outlast_a_worker_that_stops_while_it_waits_for_them(client, model, processes, link):
    run = await busy_run(client, model, processes, env=link.environment())
    other = await processes.worker(processes.write(BUSY))
    link.stall()

    async def other_has_all():
        pending = await client.connection.temporal.get_workflow_handle(run.id).describe()
        holders = [one.last_worker_identity.split("@")[0] for one in pending.raw_description.pending_activities]
        return holders == [str(other.pid)] * 7

    await until(other_has_all)
    other.terminate()
    await other.says("Stopping")
    other.terminate()  # The second one ends the drain.
    await other.ends()
    release(model.holds)
    link.mend()
    await ends_with_nothing_done_twice(client, run, model, processes)


async def test_server_that_is_down_while_calls_finish_costs_no_call(own_server, model, processes, queue, size):
    server = own_server()
    client = await Client.connect(task_queue=queue)
    run = await busy_run(client, model, processes)
    server.kill()
    release(model.holds)
    await asyncio.sleep(size(3 * HEARTBEAT_TIMEOUT, 60))  # The length of the outage.
    await asyncio.to_thread(server.start)
    await ends_with_nothing_done_twice(client, run, model, processes)


async def test_frozen_worker_does_not_book_what_another_has_undone(client, processes, queue):
    processes.write(f"""{HEAD}
    @agent.action(side_effect=True, undo=lambda: log("release"))
    def book(ask: Ask) -> Notes:
        log("book")
        return Notes(text="")
    @agent.action
    def confirm(notes: Notes) -> Report: raise GoalwardError("no")
    """)
    frozen = await processes.worker("app.py")
    await (await client.start("app", {})).result()  # Now its polls are sure to be waiting.
    frozen.send_signal(signal.SIGSTOP)
    other = await processes.worker("app.py")
    runs = [await client.start("app", {}) for _ in range(4)]
    assert [(await run.result()).status for run in runs] == ["stuck"] * 4
    other.kill()
    frozen.send_signal(signal.SIGCONT)
    await (await client.start("app", {})).result()
    assert "is dropped" in frozen.output and sorted(logged(processes)) == ["book"] * 6 + ["release"] * 6


async def test_frozen_worker_stops_the_work_that_another_has_taken_over(client, processes):
    processes.write(f"""{HEAD}
    @agent.action
    async def work(ask: Ask) -> Report:
        log("begun", os.getpid())
        try: await told("done")
        except asyncio.CancelledError: log("stopped", os.getpid()); raise
        return Report(text=str(os.getpid()))
    """)
    frozen = await processes.worker("app.py")
    run = await client.start("app", {})
    await until(lambda: logged(processes))
    other = await processes.worker("app.py")
    frozen.send_signal(signal.SIGSTOP)
    await until(lambda: f"begun {other.pid}" in logged(processes), 120)
    frozen.send_signal(signal.SIGCONT)
    await until(lambda: f"stopped {frozen.pid}" in logged(processes))
    tell(processes, "done")
    assert (await run.outcome()).result == {"text": str(other.pid)}
    assert "no longer counts" in frozen.output and "Traceback" not in frozen.output

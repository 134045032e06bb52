"""Queries that race a run's next workflow task on a real server.

Which of the two a worker gets first is up to the server, so each race is run several times and must end right either
way. tests/sdk/test_query_guard.py pins the guard's decision for each order.
"""

import asyncio
import secrets

from temporalio.worker import Replayer

from support.sleeper import Sleeper, asleep_without_a_worker, complete_without_a_word, worker
from support.waiting import take_task, until


async def test_query_that_overtakes_a_task_leaves_a_history_that_replays(client, queue):
    temporal, dropped = client.connection.temporal, []

    for _ in range(5):
        own_queue = f"{queue}-{secrets.token_hex(4)}"
        runs = await asleep_without_a_worker(temporal, own_queue, 10)
        queries = asyncio.gather(*(run.query(Sleeper.is_woken) for run in runs))
        for run in runs:
            await run.signal(Sleeper.wake)
        updates = asyncio.gather(*(run.execute_update(Sleeper.update) for run in runs))
        async with worker(temporal, own_queue, dropped):
            await asyncio.gather(queries, updates, *(run.result() for run in runs))
        for run in runs:
            await Replayer(workflows=[Sleeper]).replay_workflow(await run.fetch_history())


async def hears_signal_after_a_discarded_task(temporal, queue, is_guarded):
    """Take the task of an update and let the server discard it. A signal then gets its number.

    Returns None if the race did not come about.
    """
    own_queue, is_woken = f"{queue}-{secrets.token_hex(4)}", None
    (run,) = await asleep_without_a_worker(temporal, own_queue, 1)
    query = asyncio.create_task(run.query(Sleeper.is_woken))
    await run.describe()  # A round trip, so that the query probably comes first.
    update = asyncio.create_task(run.execute_update(Sleeper.update))
    await run.describe()
    task = await take_task(temporal, own_queue)
    if task.messages and not task.queries:
        async with worker(temporal, own_queue, [], is_guarded):
            await asyncio.wait([query], timeout=2)  # It waits for the task if it came second.
            await complete_without_a_word(temporal, task)
            await asyncio.wait([update])
            await run.signal(Sleeper.wake)
            is_woken = await run.query(Sleeper.is_woken)
    query.cancel()
    update.cancel()
    await asyncio.gather(query, update, return_exceptions=True)
    return is_woken


async def test_query_that_sees_a_task_which_is_never_recorded_loses_no_event(client, queue):
    for _ in range(8):
        assert await hears_signal_after_a_discarded_task(client.connection.temporal, queue, True) is not False


async def test_without_the_guard_the_sdk_loses_that_event(client, queue):
    """Once it never does, the SDK has mended the fault, and the guard can go."""

    async def loses_it():
        return await hears_signal_after_a_discarded_task(client.connection.temporal, queue, False) is False

    await until(loses_it, 300)

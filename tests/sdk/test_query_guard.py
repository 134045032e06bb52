"""Queries that meet a run as it changes workers. A bare workflow lets the tests decide what history holds."""

import asyncio
import secrets
from types import SimpleNamespace

import pytest
from temporalio import workflow
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest
from temporalio.worker import Replayer, Worker

from goalward._sdk.query_guard import QueryGuard
from goalward.activities.workflow_client import WorkflowClient
from support.messages import Ask
from support.waiting import take_task, until


@workflow.defn(sandboxed=False)
class Sleeper:
    """Its timer is recorded after the update when both come in one task, and before it when they are split."""

    def __init__(self):
        self.woken = self.updated = False

    @workflow.run
    async def run(self, commands):
        if commands:
            workflow.upsert_memo({"state": "asleep"})
        await workflow.wait_condition(lambda: self.woken)
        await workflow.sleep(0.001)
        await workflow.wait_condition(lambda: self.updated)

    @workflow.signal
    def wake(self):
        self.woken = True

    @workflow.update
    def update(self, echo=None):
        self.updated = True
        return echo

    @workflow.query
    def is_woken(self):
        return self.woken


def worker(temporal, queue, dropped):
    guard = QueryGuard()
    guarded = Worker(temporal, task_queue=queue, workflows=[Sleeper], unsandboxed_workflow_runner=guard)
    guard.watch(guarded)
    drop = guard.drop
    guard.drop = lambda run: (dropped.append(run), drop(run))
    return guarded


async def complete_without_a_word(temporal, task):
    request = RespondWorkflowTaskCompletedRequest(namespace=temporal.namespace, task_token=task.task_token)
    request.capabilities.discard_speculative_workflow_task_with_events = True
    await temporal.workflow_service.respond_workflow_task_completed(request)


async def asleep_without_a_worker(temporal, queue, count, commands=True):
    async with Worker(temporal, task_queue=queue, workflows=[Sleeper], max_cached_workflows=0):
        runs = [
            await temporal.start_workflow(Sleeper.run, commands, id=secrets.token_hex(8), task_queue=queue)
            for _ in range(count)
        ]
        assert await asyncio.gather(*(run.query(Sleeper.is_woken) for run in runs)) == [False] * count
    return runs


async def test_query_that_overtakes_a_task_leaves_a_history_that_replays(client, queue):
    temporal, dropped = client.connection.temporal, []

    async def some_queries_overtook():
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
        return dropped

    await until(some_queries_overtook)


async def test_query_that_sees_a_task_which_is_never_recorded_loses_no_event(client, queue):
    """The test takes the task of an update and lets the server discard it. A signal then gets its number."""
    temporal, dropped = client.connection.temporal, []

    async def the_query_saw_it():
        own_queue = f"{queue}-{secrets.token_hex(4)}"
        (run,) = await asleep_without_a_worker(temporal, own_queue, 1)
        query = asyncio.create_task(run.query(Sleeper.is_woken))
        await run.describe()  # A round trip, so that the query probably comes first.
        update = asyncio.create_task(run.execute_update(Sleeper.update))
        await run.describe()
        task = await take_task(temporal, own_queue)
        if task.messages and not task.queries:
            async with worker(temporal, own_queue, dropped):
                await asyncio.wait([query], timeout=2)  # It waits for the task if it came second.
                await complete_without_a_word(temporal, task)
                await asyncio.wait([update])
                await run.signal(Sleeper.wake)
                assert await run.query(Sleeper.is_woken)
        query.cancel()
        update.cancel()
        await asyncio.gather(query, update, return_exceptions=True)
        return dropped

    await until(the_query_saw_it)


@pytest.mark.parametrize(("commands", "drops"), [(True, 0), (False, 2)])
async def test_quiet_run_is_kept_between_queries_where_its_last_task_can_be_told(client, queue, commands, drops):
    (run,), dropped = await asleep_without_a_worker(client.connection.temporal, queue, 1, commands), []
    async with worker(client.connection.temporal, queue, dropped):
        assert [await run.query(Sleeper.is_woken) for _ in range(2)] == [False, False]
        await asyncio.gather(run.signal(Sleeper.wake), run.execute_update(Sleeper.update), run.result())
    assert len(dropped) == drops


async def test_call_that_a_worker_overlooked_is_sent_again(client, queue):
    temporal = client.connection.temporal
    (run,) = await asleep_without_a_worker(temporal, queue, 1)
    own_run = WorkflowClient(temporal, SimpleNamespace(workflow_id=run.id, workflow_run_id=run.result_run_id))
    call = asyncio.create_task(own_run.update("update", Ask(text="hello"), "same-id", Ask))
    task = await take_task(temporal, queue)
    assert len(task.messages) == 1
    await complete_without_a_word(temporal, task)
    async with worker(temporal, queue, []):
        assert await call == Ask(text="hello")

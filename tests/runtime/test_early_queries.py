"""A query that waits for a worker, while the run gets news, must leave a history that replays."""

import asyncio
import secrets
from types import SimpleNamespace

import pytest
from temporalio import workflow
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest, RespondWorkflowTaskCompletedRequest
from temporalio.client import WorkflowQueryFailedError
from temporalio.worker import Replayer, Worker

from goalward.activities.own_run import OwnRun
from goalward.runtime.early_queries import TOO_EARLY, RefusingEarlyQueries
from support.messages import Ask
from support.waiting import until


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


def worker(temporal, queue):
    return Worker(temporal, task_queue=queue, workflows=[Sleeper], unsandboxed_workflow_runner=RefusingEarlyQueries())


async def asleep_without_a_worker(temporal, queue, count, commands=True):
    async with Worker(temporal, task_queue=queue, workflows=[Sleeper], max_cached_workflows=0):
        runs = [
            await temporal.start_workflow(Sleeper.run, commands, id=secrets.token_hex(8), task_queue=queue)
            for _ in range(count)
        ]
        assert await asyncio.gather(*(run.query(Sleeper.is_woken) for run in runs)) == [False] * count
    return runs


async def test_query_that_overtakes_its_task_is_refused_and_the_history_replays(client, queue):
    temporal = client.connection.temporal

    async def some_queries_overtook():
        own_queue = f"{queue}-{secrets.token_hex(4)}"
        runs = await asleep_without_a_worker(temporal, own_queue, 10)
        queries = asyncio.gather(*(run.query(Sleeper.is_woken) for run in runs), return_exceptions=True)
        for run in runs:
            await run.signal(Sleeper.wake)
        updates = asyncio.gather(*(run.execute_update(Sleeper.update) for run in runs))
        async with worker(temporal, own_queue):
            answers, *_ = await asyncio.gather(queries, updates, *(run.result() for run in runs))
        for run in runs:
            await Replayer(workflows=[Sleeper]).replay_workflow(await run.fetch_history())
        return any(isinstance(answer, WorkflowQueryFailedError) and str(answer) == TOO_EARLY for answer in answers)

    await until(some_queries_overtook)


@pytest.mark.parametrize("commands", [True, False])
async def test_worker_that_is_new_to_a_quiet_run_answers_queries(client, queue, commands):
    (run,) = await asleep_without_a_worker(client.connection.temporal, queue, 1, commands)
    async with worker(client.connection.temporal, queue):
        assert [await run.query(Sleeper.is_woken) for _ in range(2)] == [False, False]
        await run.signal(Sleeper.wake)
        await asyncio.gather(run.execute_update(Sleeper.update), run.result())
    history = await run.fetch_history()
    read_again = sum(event.HasField("workflow_task_failed_event_attributes") for event in history.events)
    assert read_again == (0 if commands else 1)


async def test_call_that_a_worker_overlooked_is_sent_again(client, queue):
    """The test plays a worker that completes the task without having seen its update."""
    temporal, service = client.connection.temporal, client.connection.temporal.workflow_service
    (run,) = await asleep_without_a_worker(temporal, queue, 1)
    own_run = OwnRun(temporal, SimpleNamespace(workflow_id=run.id, workflow_run_id=run.result_run_id))
    call = asyncio.create_task(own_run.update("update", Ask(text="hello"), "same-id", Ask))
    poll = PollWorkflowTaskQueueRequest(namespace=temporal.namespace, task_queue=TaskQueue(name=queue))
    task = await service.poll_workflow_task_queue(poll)
    assert len(task.messages) == 1
    await service.respond_workflow_task_completed(
        RespondWorkflowTaskCompletedRequest(namespace=temporal.namespace, task_token=task.task_token)
    )
    async with worker(temporal, queue):
        assert await call == Ask(text="hello")

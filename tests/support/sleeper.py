"""A bare workflow and a guarded worker, with which tests decide what history holds when a query comes."""

import asyncio
import secrets

from temporalio import workflow
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest
from temporalio.worker import Worker

from goalward._sdk.query_guard import QueryGuard
from goalward._sdk.single_batch import apply_tasks_whole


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


def worker(temporal, queue, dropped, is_guarded=True):
    guard = QueryGuard()
    guarded = Worker(temporal, task_queue=queue, workflows=[Sleeper], unsandboxed_workflow_runner=guard)
    guard.watch(guarded)
    apply_tasks_whole(guarded)
    drop = guard.drop
    guard.drop = lambda run: (dropped.append(run), is_guarded and drop(run))
    return guarded


async def complete_without_a_word(temporal, task):
    request = RespondWorkflowTaskCompletedRequest(namespace=temporal.namespace, task_token=task.task_token)
    request.capabilities.discard_speculative_workflow_task_with_events = True
    await temporal.workflow_service.respond_workflow_task_completed(request)


async def asleep_without_a_worker(temporal, queue, count, commands=True):
    first = Worker(temporal, task_queue=queue, workflows=[Sleeper], max_cached_workflows=0)
    apply_tasks_whole(first)
    async with first:
        runs = [
            await temporal.start_workflow(Sleeper.run, commands, id=secrets.token_hex(8), task_queue=queue)
            for _ in range(count)
        ]
        assert await asyncio.gather(*(run.query(Sleeper.is_woken) for run in runs)) == [False] * count
    return runs

"""A cancel of a child workflow whose end comes in the same workflow task."""

import asyncio

import pytest
from temporalio import workflow
from temporalio.worker import Worker

from goalward._sdk.child_cancel import cancel_and_wait
from goalward._sdk.single_batch import apply_tasks_whole
from goalward._sdk.wait_condition import wait_until
from support.waiting import until


@workflow.defn(sandboxed=False)
class Quick:
    @workflow.run
    async def run(self) -> str:
        return "its result"


@workflow.defn(sandboxed=False)
class Impatient:
    def __init__(self):
        self.has_started, self.is_told = False, asyncio.Event()

    @workflow.run
    async def run(self, is_guarded: bool) -> str:
        name = f"{workflow.info().workflow_id}-child"
        child = await workflow.start_child_workflow(Quick.run, id=name, task_queue=name)
        self.has_started = True
        await self.is_told.wait()
        if is_guarded:
            await cancel_and_wait(child)
        else:
            child.cancel()
            await wait_until(child.done)
        return "lost" if child.cancelled() else child.result()

    @workflow.signal
    def stop(self) -> None:
        self.is_told.set()

    @workflow.query
    def is_waiting(self) -> bool:
        return self.has_started


@pytest.mark.parametrize(("is_guarded", "expected"), [(True, "its result"), (False, "lost")])
@pytest.mark.slow
async def test_result_of_a_child_that_has_just_ended_is_kept(client, queue, is_guarded, expected):
    temporal = client.connection.temporal

    def parents():
        apply_tasks_whole(worker := Worker(temporal, task_queue=queue, workflows=[Impatient], max_cached_workflows=0))
        return worker

    async def has_heard_of_the_end():
        events = (await run.fetch_history()).events
        return any(event.HasField("child_workflow_execution_completed_event_attributes") for event in events)

    async with parents():
        run = await temporal.start_workflow(Impatient.run, is_guarded, id=queue, task_queue=queue)
        await until(lambda: run.query(Impatient.is_waiting))
    await run.signal(Impatient.stop)
    async with Worker(temporal, task_queue=f"{queue}-child", workflows=[Quick]):
        await until(has_heard_of_the_end)
    async with parents():
        assert await run.result() == expected

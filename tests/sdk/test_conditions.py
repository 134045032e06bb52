"""What a cancel does to the waits of a workflow whose tasks are applied whole."""

import asyncio

import pytest
from temporalio import workflow
from temporalio.worker import Worker

from goalward._sdk.single_batch import apply_tasks_whole
from goalward._sdk.wait_condition import wait_until


@workflow.defn(sandboxed=False)
class Cleaner:
    @workflow.run
    async def run(self, is_guarded: bool) -> bool:
        wait = wait_until if is_guarded else workflow.wait_condition
        cleaning = asyncio.create_task(wait(lambda: workflow.cancellation_reason() is not None))
        try:
            await wait_until(lambda: False)
        except asyncio.CancelledError:
            await workflow.wait([cleaning])
        return not cleaning.cancelled()

    @workflow.query
    def has_begun(self) -> bool:
        return True


@pytest.mark.parametrize("is_guarded", [True, False], ids=["wait_until", "the SDK's own"])
async def test_cancel_ends_only_the_main_task_s_wait(client, queue, is_guarded):
    temporal = client.connection.temporal
    apply_tasks_whole(worker := Worker(temporal, task_queue=queue, workflows=[Cleaner]))
    async with worker:
        run = await temporal.start_workflow(Cleaner.run, is_guarded, id=queue, task_queue=queue)
        await run.query(Cleaner.has_begun)
        await run.cancel()
        assert await run.result() == is_guarded

"""A refused update that reaches a workflow in the same task as other news."""

import asyncio
import contextlib

import pytest
from temporalio import workflow
from temporalio.api.update.v1 import UpdateRef
from temporalio.api.workflowservice.v1 import PollWorkflowExecutionUpdateRequest
from temporalio.client import WorkflowUpdateFailedError
from temporalio.service import RPCError
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from goalward._sdk.empty_tasks import fill_empty_tasks
from goalward._sdk.single_batch import apply_tasks_whole
from support.waiting import attributes, until


@workflow.defn
class Waiter:
    """Sets a timer once it is cancelled. The SDK hands over a cancel in the same pass as results and timers."""

    @workflow.run
    async def run(self):
        filling = asyncio.create_task(fill_empty_tasks(lambda: True))
        with contextlib.suppress(asyncio.CancelledError):
            await workflow.wait_condition(lambda: False)
        await workflow.sleep(3600)
        await filling

    @workflow.update
    def answer(self, is_meant: bool):
        pass

    @answer.validator
    def check(self, is_meant: bool):
        if not is_meant:
            raise ValueError("not meant")


async def history_after_a_cancel_with_an_update(temporal, queue, is_whole, is_meant):
    def worker():
        runner = UnsandboxedWorkflowRunner()
        made = Worker(temporal, task_queue=queue, workflows=[Waiter], workflow_runner=runner, max_cached_workflows=0)
        if is_whole:
            apply_tasks_whole(made)
        return made

    async def has(kind):
        return attributes((await run.fetch_history()).events, kind)

    async def server_holds_the_update():
        update = UpdateRef(workflow_execution={"workflow_id": run.id}, update_id="answer")
        request = PollWorkflowExecutionUpdateRequest(namespace=temporal.namespace, update_ref=update)
        with contextlib.suppress(RPCError):
            await temporal.workflow_service.poll_workflow_execution_update(request)
            return True

    async with worker():
        run = await temporal.start_workflow(Waiter.run, id=queue, task_queue=queue)
        await until(lambda: has("workflow_task_completed"))
    await run.cancel()
    answering = asyncio.create_task(run.execute_update(Waiter.answer, is_meant, id="answer"))
    await until(server_holds_the_update)
    async with worker():
        with contextlib.nullcontext() if is_meant else pytest.raises(WorkflowUpdateFailedError):
            await answering
        await until(lambda: has("timer_started"))
    return await run.fetch_history()


async def replay(history):
    await Replayer(workflows=[Waiter], workflow_runner=UnsandboxedWorkflowRunner()).replay_workflow(history)


@pytest.mark.parametrize("is_meant", [True, False])
async def test_history_of_whole_tasks_replays(client, queue, is_meant):
    history = await history_after_a_cancel_with_an_update(client.connection.temporal, queue, True, is_meant)
    assert len(attributes(history.events, "workflow_execution_update_accepted")) == is_meant
    await replay(history)


async def test_history_of_tasks_in_two_passes_does_not_replay(client, queue):
    """Once it replays, the SDK has mended the fault."""
    history = await history_after_a_cancel_with_an_update(client.connection.temporal, queue, False, is_meant=False)
    with pytest.raises(workflow.NondeterminismError):
        await replay(history)

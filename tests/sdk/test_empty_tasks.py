"""An update that follows a workflow task without commands, and reaches a worker that must load the run first."""

import asyncio
import contextlib

import pytest
from temporalio import workflow
from temporalio.client import WorkflowUpdateFailedError, WorkflowUpdateStage
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from goalward._sdk.empty_tasks import fill_empty_tasks
from goalward._sdk.single_batch import apply_tasks_whole
from support.waiting import attributes, until

RUNNER = UnsandboxedWorkflowRunner()


@workflow.defn
class Listener:
    """Takes in each signal a few turns of the event loop late, as the engine does with a result."""

    def __init__(self):
        self.sent, self.heard, self.is_done = [], [], False

    @workflow.run
    async def run(self, fill: bool):
        filling = asyncio.create_task(fill_empty_tasks(lambda: fill and not self.is_done))
        while not self.is_done:
            await workflow.wait_condition(lambda: self.sent or self.is_done)
            for _ in range(3):
                await workflow.wait_condition(lambda: True)
            if "loud" in self.sent:
                workflow.upsert_memo({"loud": True})
            self.heard, self.sent = self.heard + self.sent, []
        assert not filling.done()

    @workflow.signal
    def say(self, word: str):
        self.sent.append(word)

    @workflow.update
    async def finish(self, is_meant: bool):
        if self.sent:
            await workflow.sleep(0.001)
        self.is_done = True

    @finish.validator
    def check(self, is_meant: bool):
        if not is_meant:
            raise ValueError("not meant")


def worker(temporal, queue):
    made = Worker(temporal, task_queue=queue, workflows=[Listener], workflow_runner=RUNNER, max_cached_workflows=0)
    apply_tasks_whole(made)
    return made


async def task_is_done(run):
    events = (await run.fetch_history()).events
    return len(attributes(events, "workflow_task_completed")) == len(attributes(events, "workflow_task_scheduled"))


async def history_after(client, queue, words, fill):
    """Each word gets a task of its own. So do a refused update and a last one, each on a worker without the run."""
    temporal = client.connection.temporal
    async with worker(temporal, queue):
        run = await temporal.start_workflow(Listener.run, fill, id=queue, task_queue=queue)
        await until(lambda: task_is_done(run))
        for word in words:
            await run.signal(Listener.say, word)
            await until(lambda: task_is_done(run))
        with pytest.raises(WorkflowUpdateFailedError):
            await run.execute_update(Listener.finish, False)
        await run.start_update(Listener.finish, True, wait_for_stage=WorkflowUpdateStage.ACCEPTED)
        return await run.fetch_history()


@pytest.mark.parametrize("fill", [True, False])
async def test_history_replays_only_if_empty_tasks_are_filled(client, queue, fill):
    """Once it replays without, the SDK has mended the fault, and new runs no longer need the module."""
    history = await history_after(client, queue, ["one", "two"], fill)
    with contextlib.nullcontext() if fill else pytest.raises(workflow.NondeterminismError):
        await Replayer(workflows=[Listener], workflow_runner=RUNNER).replay_workflow(history)


async def test_task_with_a_late_command_of_its_own_gets_no_other(client, queue):
    history = await history_after(client, queue, ["loud", "quiet"], fill=True)
    memos = [list(one.upserted_memo.fields) for one in attributes(history.events, "workflow_properties_modified")]
    assert memos == [["goalward_empty_task"], ["loud"], ["goalward_empty_task"]]

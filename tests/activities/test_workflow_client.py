"""What an activity does when its own run cannot answer."""

import asyncio
from types import SimpleNamespace

import pytest
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from goalward.activities import workflow_client
from goalward.activities.attempt_rules import AttemptFailed
from goalward.activities.workflow_client import WorkflowClient
from goalward.core.retry_loop import retry
from support.messages import Ask
from support.waiting import until

HEALTH = SimpleNamespace(tasks_fail=False)


@workflow.defn
class Echo:
    @workflow.run
    async def run(self):
        if HEALTH.tasks_fail:
            raise RuntimeError("this workflow task fails, as one does that waits too long for the CPU")
        await workflow.wait_condition(lambda: False)

    @workflow.query
    def echo(self, raw: RawValue) -> RawValue:
        return raw


@pytest.fixture
def outwaited(monkeypatch):
    """The errors that were tried again, with hardly a pause between them."""
    errors = []

    def retry_quickly(attempt, when, longest_pause):
        return retry(attempt, lambda error: when(error) and not errors.append(error), longest_pause=0.01)

    monkeypatch.setattr(workflow_client, "retry", retry_quickly)
    return errors


def client_for(temporal, workflow_id):
    return WorkflowClient(temporal, SimpleNamespace(activity_id="1", workflow_id=workflow_id, workflow_run_id=None))


@pytest.mark.slow
async def test_query_outwaits_a_run_whose_tasks_keep_failing(client, queue, outwaited, monkeypatch):
    temporal = client.connection.temporal
    monkeypatch.setattr(HEALTH, "tasks_fail", True)
    run = await temporal.start_workflow(Echo.run, id=queue, task_queue=queue)

    async def has_failed_often():
        return (await run.describe()).raw_description.pending_workflow_task.attempt >= 3

    async with Worker(temporal, task_queue=queue, workflows=[Echo], workflow_runner=UnsandboxedWorkflowRunner()):
        await until(has_failed_often)
        asking = asyncio.create_task(client_for(temporal, run.id).query("echo", Ask(text="hello"), Ask))
        await until(lambda: len(outwaited) > 50 or asking.done())
        HEALTH.tasks_fail = False
        assert await asking == Ask(text="hello")
    assert "Workflow Task in failed state" in str(outwaited[0])


async def test_refusal_says_what_temporal_said(client, queue):
    with pytest.raises(AttemptFailed, match=r"Temporal did not take the call: .*not found"):
        await client_for(client.connection.temporal, queue).query("echo", Ask(text="hello"), Ask)


@pytest.mark.parametrize(
    ("status", "message", "is_outwaited"),
    [
        (RPCStatusCode.RESOURCE_EXHAUSTED, "consistent query buffer is full", True),
        (RPCStatusCode.RESOURCE_EXHAUSTED, "grpc: received message larger than max (5000000 vs. 4194304)", False),
        (RPCStatusCode.FAILED_PRECONDITION, "The limit on the total number of distinct updates was reached", False),
    ],
)
async def test_only_a_refusal_that_can_pass_is_outwaited(outwaited, status, message, is_outwaited):
    async def send():
        if len(outwaited) < 50:
            raise RPCError(message, status, b"")
        return "taken"

    if is_outwaited:
        assert await workflow_client._send(send) == "taken"
    else:
        with pytest.raises(AttemptFailed, match="did not take"):
            await workflow_client._send(send)
        assert outwaited == []

"""An id is used up by a run that happened, and by nothing else."""

import json

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from goalward import GoalwardError
from goalward.client.raw_history import latest_execution
from goalward.errors import RunExists
from support.messages import Ask, Notes, one_action
from support.waiting import until


async def nothing(ctx):
    return "done"


@pytest.mark.parametrize(
    ("input", "options"), [({"text": [1]}, {}), (None, {}), (Ask(), {"goal": "other"}), (Ask(), {"max_steps": 0})]
)
async def test_start_that_does_not_fit_leaves_its_id_free(serving, queue, input, options):
    async with serving(agent := one_action(nothing, queue)) as client:
        with pytest.raises(GoalwardError, match="is free"):
            await client.start(agent, input, id=queue, **options)
        assert (await (await client.start(agent, Ask(), id=queue)).result()).status == "completed"


async def test_trace_has_the_same_input_for_a_message_and_for_its_json(serving, queue):
    async with serving(
        agent := one_action(nothing, queue, input=[Ask, Notes]), single := one_action(nothing)
    ) as client:
        both = {"Ask": {"text": "a"}, "Notes": {"text": "b"}}
        for one, typed, plain in [
            (single, Ask(text="a"), {"text": "a"}),
            (agent, [Ask(text="a"), Notes(text="b")], both),
        ]:
            traces = [(await (await client.start(one, given)).outcome()).trace for given in (typed, plain)]
            assert [trace.input for trace in traces] == [plain, plain]


async def test_id_is_known_after_a_sudden_exit_and_temporal_s_retention(temporal, processes, client, serving, queue):
    processes.write(f"""
        import os
        from goalward import Agent
        from pydantic import BaseModel
        class Paid(BaseModel): pass
        agent = Agent("{queue}")
        @agent.action(side_effect=True)
        def pay() -> Paid: return Paid()
        agent.goal("paid", Paid)
        os._exit(agent.run_sync(id="{queue}").trace.status != "completed")
    """)
    assert (await processes.call(processes.python, "app.py")).returncode == 0
    await client.connection.store.run(lambda database: database.exec_driver_sql("DELETE FROM goalward_histories"))
    server, execution = client.connection.temporal, WorkflowExecution(workflow_id=queue)
    await server.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace=server.namespace, workflow_execution=execution)
    )

    async def is_gone():
        return not await latest_execution(client.connection, queue)

    await until(is_gone, 100)
    with pytest.raises(RunExists):
        await client.start(queue, id=queue)
    async with serving(one_action(nothing, queue)):
        start = ["--type", queue, "--task-queue", queue, "--workflow-id", queue, "--input", json.dumps({})]
        await processes.temporal("workflow", "start", *start)
        assert "its history is gone" in (await client.get_run(queue).result()).reason

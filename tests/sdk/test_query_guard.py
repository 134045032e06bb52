"""A query that meets a run between two workflow tasks. tests/faults/test_racing_queries.py makes that race happen."""

import asyncio

import pytest
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion

from goalward._sdk.query_guard import _Copy
from support.sleeper import Sleeper, asleep_without_a_worker, worker

TASK_STARTED = 3
TIMER, REJECTION, CANCEL = {"start_timer": {}}, {"update_response": {"rejected": {}}}, {"cancel_timer": {}}


@pytest.mark.parametrize(
    ("commands", "replaying", "query_id", "events_since", "is_dropped"),
    [
        pytest.param([TIMER], True, "legacy_query", 2, False, id="only the task's own events"),
        pytest.param([TIMER], True, "legacy_query", 4, True, id="a signal and its task, not yet taken"),
        pytest.param([], True, "legacy_query", 3, True, id="an update's task, which may never be recorded"),
        pytest.param([], True, "legacy_query", 0, True, id="a replayed task that has no end"),
        pytest.param([TIMER], False, "legacy_query", 0, False, id="a copy that took the last task itself"),
        pytest.param([REJECTION], True, "legacy_query", 2, True, id="a command that leaves no event"),
        pytest.param([CANCEL], True, "legacy_query", 2, True, id="a command whose events cannot be counted"),
        pytest.param([TIMER], True, "with-a-task", 4, False, id="a query that came with its task"),
    ],
)
def test_copy_is_dropped_if_a_query_took_it_past_its_last_task(commands, replaying, query_id, events_since, is_dropped):
    dropped, completion = [], WorkflowActivationCompletion(successful={"commands": commands})
    activate = _Copy(lambda _: completion, dropped.append)
    activate(WorkflowActivation(history_length=TASK_STARTED, is_replaying=replaying, jobs=[{"signal_workflow": {}}]))
    query = [{"query_workflow": {"query_id": query_id}}]
    activate(WorkflowActivation(run_id="run", history_length=TASK_STARTED + events_since, jobs=query))
    assert dropped == ["run"] * is_dropped


@pytest.mark.parametrize(("commands", "drops"), [(True, 0), (False, 2)])
async def test_quiet_run_is_kept_between_queries_where_its_last_task_can_be_told(client, queue, commands, drops):
    (run,), dropped = await asleep_without_a_worker(client.connection.temporal, queue, 1, commands), []
    async with worker(client.connection.temporal, queue, dropped):
        assert [await run.query(Sleeper.is_woken) for _ in range(2)] == [False, False]
        await asyncio.gather(run.signal(Sleeper.wake), run.execute_update(Sleeper.update), run.result())
    assert len(dropped) == drops

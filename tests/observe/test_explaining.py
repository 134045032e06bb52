"""Traces, events, the archive and what Temporal UI is given."""

import json
import logging
import threading

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

from goalward import Agent, Client, Completed, Context, GoalwardError, tool
from goalward.client.connection import connect
from goalward.client.devserver import embedded
from goalward.events import log_event
from goalward.hosting.worker import Worker
from support.messages import Ask, Notes, Report
from support.model_server import USAGE, Hold, Raw, completion, delta, sse, tool_call
from support.waiting import failed_checks, until


@tool
def look(what: str) -> str:
    return f"saw {what}"


agent = Agent("explained")


@agent.action
def broken(ask: Ask) -> Notes:
    """Fail at once."""
    raise OSError("down <b>[x](y)")


@agent.action(cost=2)
async def think(ask: Ask, ctx: Context) -> Notes:
    return Notes(text=(await ctx.llm.chat("go", tools=[look])).text)


agent.goal("noted", Notes)
agent.action(name="never", inputs=[Notes], output=Report)(lambda notes: 1 / 0)
agent.goal("impossible", Report)

KINDS = ["run_started", "planned", "action_started", "action_failed", "replanned", "action_started"]
KINDS += ["model_called", "tool_called", "model_called", "action_completed", "run_ended"]


@pytest.fixture
def scripted(model):
    first = completion([tool_call("look", "c1", what="sky")])
    first["choices"][0]["message"] |= {"reasoning_content": "PRIVATE", "content": "<think>PRIVATE</think>"}
    model.always = lambda request: Raw(first) if len(request["messages"]) == 1 else "blue"
    return model


async def test_trace_has_plans_steps_calls_and_cost_but_no_reasoning(run, scripted):
    trace = (await run(agent, Ask(text="q"))).trace
    step = trace.steps[1]
    assert [(plan.type, plan.actions) for plan in trace.plans] == [("planned", ("broken",)), ("replanned", ("think",))]
    assert (step.inputs[0].data, step.output.data, step.attempts) == ({"text": "q"}, {"text": "blue"}, 1)
    assert step.duration_seconds > 0 and (step.calls[0].prompt, step.calls[1].result) == ("go", "saw sky")
    assert trace.cost_summary == "$0.000063, 60 in + 90 out tokens, gpt-4o-mini (2 model calls, 1 tool call)"
    assert "PRIVATE" not in trace.model_dump_json() and "PRIVATE" in json.dumps(scripted.requests[1])


async def test_worker_and_run_listeners_get_the_same_events_whatever_others_do(serving, scripted, caplog):
    on_worker, on_run, never = [], [], threading.Event()

    async def collect(event):
        on_run.append(event)

    caplog.set_level(logging.INFO, "goalward.events")
    async with serving(
        agent, listeners=[lambda e: 1 / 0, lambda e: never.wait(), on_worker.append, log_event]
    ) as client:
        run = await client.start(agent, Ask())
        assert isinstance(await run.outcome(listeners=[lambda e: 1 / 0, collect]), Completed)
        never.set()
    assert [event.type for event in on_worker] == [event.type async for event in run.events()] == KINDS
    times = {"at", "started_at", "duration_seconds"}
    assert [e.model_dump(exclude=times) for e in on_worker] == [e.model_dump(exclude=times) for e in on_run]
    assert "replan: think (cost 2), because broken failed" in caplog.text


async def test_replay_delivers_nothing_again_and_an_open_run_needs_no_worker(serving, model):
    model.say([tool_call("look", what="x")], hold := Hold(), "blue")
    seen = []
    async with serving(agent, listeners=[seen.append]) as client:
        run = await client.start(agent, Ask())
        await until(hold.reached.is_set)
    trace = await run.trace()
    assert (trace.status, [step.status for step in trace.steps]) == ("running", ["failed", "running"])
    assert failed_checks(trace) == []
    async with serving(agent, listeners=[seen.append]):
        await run.outcome()
    assert [event.type for event in seen] == KINDS


async def test_text_is_live_while_it_is_written_and_stays_out_of_history(client, model, processes):
    go_on = threading.Event()

    def pieces():
        yield sse(delta(content="<think>PRIVATE</think>Once upon"))
        go_on.wait()
        yield sse(*[delta(content=" a") for _ in range(500)], delta("stop"), {"usage": USAGE})

    model.say(Raw(pieces(), headers={"Content-Type": "text/event-stream"}))
    try:
        asking = await processes.start("ask", "--live", "a story").says("Once upon")
    finally:
        go_on.set()
    assert await asking.ends() == 0 and "PRIVATE" not in asking.output
    history = await client.connection.temporal.get_workflow_handle(asking.output.split()[1]).fetch_history()
    assert len(history.events) < 40


async def test_temporal_ui_gets_plain_names_details_and_search_attributes(serving, model):
    model.say([tool_call("look", what="sky")], hold := Hold("blue"))
    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        temporal, handle = client.connection.temporal, client.connection.temporal.get_workflow_handle(run.id)
        await until(hold.reached.is_set)
        details = (await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)).current_details
        hold.released.set()
        await run.outcome()
    assert "**Plan:** think (cost 2)" in details and r"**Spend:** \$0.00003" in details
    assert r"**Replanned because:** broken failed: OSError: down \<b\>\[x\](y)" in details
    labels = [
        (
            e.activity_task_scheduled_event_attributes.activity_type.name,
            json.loads(e.user_metadata.summary.data or '""'),
        )
        for e in (await handle.fetch_history()).events
        if e.HasField("activity_task_scheduled_event_attributes")
    ]
    assert labels[:4] == [
        ("broken", "Fail at once."),
        ("think", "Replanned: broken failed"),
        ("model", "go"),
        ("look", '{"what": "sky"}'),
    ]
    query = (
        f'WorkflowId="{run.id}" AND GoalwardAgent="explained" AND GoalwardGoal="noted" AND GoalwardState="completed"'
    )

    async def indexed():
        return (await temporal.count_workflows(query)).count

    await until(indexed)


async def test_runs_work_where_search_attributes_cannot_be_registered(processes, scripted, monkeypatch, tmp_path):
    port = embedded.free_port()
    command = embedded.server_command(port, tmp_path / "t.db", ui=False)
    processes.spawn(*command[: command.index("--search-attribute")])
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{port}")
    client = Client(await connect(wait=True))

    async def fill_every_slot():
        keywords = {f"Other{n}": 2 for n in range(10)}
        try:
            request = AddSearchAttributesRequest(namespace="default", search_attributes=keywords)
            return await client.connection.temporal.operator_service.add_search_attributes(request) is not None
        except RPCError:
            return False

    await until(fill_every_slot)
    async with Worker(client.connection, [agent], client.task_queue):
        run = await client.start(agent, Ask())
        assert isinstance(await run.outcome(), Completed)
    described = await client.connection.temporal.get_workflow_handle(run.id).describe()
    assert "GoalwardAgent" not in described.raw_info.search_attributes.indexed_fields


async def test_archived_trace_outlives_temporals_copy(serving, scripted, processes, monkeypatch):
    async with serving(agent) as client:
        run = await client.start(agent, Ask(), goal="impossible")
        before = (await run.outcome()).trace
    temporal = client.connection.temporal
    request = DeleteWorkflowExecutionRequest(
        namespace="default", workflow_execution=WorkflowExecution(workflow_id=run.id)
    )
    await temporal.workflow_service.delete_workflow_execution(request)
    monkeypatch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:1")  # Deletion takes a while; this is surely gone.
    offline = await processes.goalward("trace", run.id, "--json")
    assert json.loads(offline.stdout) == json.loads(before.model_dump_json())
    listed = json.loads((await processes.goalward("runs", "--state", "stuck", "--json")).stdout)
    assert [(row["run"], row["goal"]) for row in listed] == [(run.id, "impossible")]
    assert await client.get_run(run.id).trace() == before


async def test_terminated_run_has_a_trace_and_is_archived_by_the_next_worker(serving, model):
    model.say(hold := Hold())
    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        await until(hold.reached.is_set)
    await client.connection.temporal.get_workflow_handle(run.id).terminate(reason="tired")
    trace = await run.trace()
    assert (trace.status, trace.steps[1].status) == ("failed", "interrupted") and "terminated (tired)" in trace.reason
    assert failed_checks(trace) == []

    async def listed():
        return run.id in [found.run for found in await client.runs(agent="explained", state="failed")]

    await until(listed)
    async with serving(agent):
        await until(lambda: client.connection.archive.history(run.id, None))


async def test_archive_that_is_down_fails_no_run(run, scripted, monkeypatch, caplog):
    monkeypatch.setenv("GOALWARD_DATABASE_URL", "postgresql://me@127.0.0.1:1/db")
    assert isinstance(await run(agent, Ask()), Completed)
    assert "Could not archive" in caplog.text


async def test_trace_command_shows_a_tree_and_runs_filters(serving, scripted, processes):
    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        tree = (await processes.goalward("trace", run.id, "--follow")).stdout
    order = ["plan: broken", "1. broken  failed", "replan: think", "2. think  completed", "tool look", "all 6 passed"]
    assert sorted(order, key=tree.index) == order
    assert run.id in (await processes.goalward("runs", "--agent", "explained", "--state", "completed")).stdout
    assert await client.runs(agent='x" OR WorkflowType != "y') == []
    with pytest.raises(GoalwardError, match='There is no run "nope"'):
        await client.get_run("nope").trace()

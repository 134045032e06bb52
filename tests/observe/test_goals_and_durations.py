"""A goal's description is shown wherever the goal is, and steps and runs say how long they took."""

import asyncio
import json

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata

from goalward import Agent, DefinitionError
from goalward.events import ActionCompleted, ActionFailed
from goalward.workflows.capacity import Capacity
from support.messages import Ask, Notes, Report
from support.waiting import request_of, until

APP = """
    from pydantic import BaseModel
    from goalward import Agent
    class Order(BaseModel): pass
    class Paid(BaseModel): pass
    agent = Agent("shop")
    agent.action(name="pay", inputs=[Order], output=Paid, approval=True)(lambda order: Paid())
    agent.goal("paid", Paid, description="The [bold]shop\\n has its money")
"""
SHOWN = "The [bold]shop has its money"


async def test_description_is_in_the_plan_the_trace_and_temporal_ui(client, processes):
    app = processes.write(APP)
    text, data, chart = [
        (await processes.goalward("plan", "shop", "--app", app, "--format", format)).stdout
        for format in ("text", "json", "mermaid")
    ]
    assert f"Goal: {SHOWN}" in text and json.loads(data)["goal_description"] == SHOWN and "has its money" in chart
    await processes.worker(app)
    run = await client.start("shop", {})
    await request_of(run)
    details = await run._handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    assert "shop has its money" in details.current_details
    assert (await run.trace()).goal.description == SHOWN
    assert f"goal: {SHOWN}" in (await processes.goalward("trace", run.id)).stdout


def test_description_must_be_text():
    with pytest.raises(DefinitionError, match="description= takes text"):
        Agent("mistaken").goal("done", Report, description=3)


@pytest.mark.slow
async def test_events_and_trace_have_durations_also_across_continue_as_new(serving, monkeypatch):
    monkeypatch.setattr(Capacity, "should_continue_as_new", lambda self: True)
    agent, live = Agent("timed", max_parallel=2), []

    class Go(Notes):
        pass

    @agent.action
    async def broken(ask: Ask) -> list[Ask]:
        await asyncio.sleep(0.2)
        raise ValueError("broken")

    agent.action(name="split", cost=2, inputs=[Ask], output=list[Ask])(lambda _: [Ask(), Ask(text="b")])
    agent.action(name="note", each=Ask, inputs=[Ask], output=Notes)(lambda _: Notes())
    agent.wait(Go, name="go")(lambda: "Go")
    agent.action(name="join", inputs=[Go, list[Notes]], output=Report)(lambda *_: Report())
    agent.goal("done", Report)
    agent.input = (Ask,)

    def endings(events):
        ended = [event for event in events if isinstance(event, ActionCompleted | ActionFailed)]
        return {(event.action, event.item): event.duration_seconds for event in ended}

    async with serving(agent, listeners=[live.append]) as client:
        run = await client.start(agent, Ask())
        await until(lambda: ("note", None) in endings(live))
        assert (await run.trace()).duration_seconds is None
        await run.send(Go())
        trace, read = (await run.outcome()).trace, endings([event async for event in run.events()])
    assert read == {(step.action, step.item): step.duration_seconds for step in trace.steps_and_items}
    assert endings(live) == pytest.approx(read, abs=5) and len(read) == 7
    assert min(read["broken", None], endings(live)["broken", None], endings(live)["go", None]) >= 0.2
    assert trace.duration_seconds == (trace.ended_at - trace.started_at).total_seconds() > read["go", None]
    assert json.loads(trace.model_dump_json())["duration_seconds"] == trace.duration_seconds

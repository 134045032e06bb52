"""The planner inside real workflows."""

import asyncio

from goalward import Completed
from goalward.planning import plan, plan_in_slices
from support.waiting import steps

from .agents import agent_of
from .cases import wide_agent


async def history_of(client, run):
    history = await client.connection.temporal.get_workflow_handle(run.id).fetch_history()
    return [event.WhichOneof("attributes").removesuffix("_event_attributes") for event in history.events]


async def test_200_action_agent_runs_to_its_goal_on_one_search(run, monkeypatch):
    searches = []
    monkeypatch.setattr(
        "goalward.workflows.run.route_search.plan_in_slices", lambda task: searches.append(task) or plan_in_slices(task)
    )
    case = wide_agent()
    outcome = await run(agent_of(case), {}, max_steps=200)
    assert isinstance(outcome, Completed) and len(outcome.trace.domain.actions) == 200
    assert steps(outcome) == list(plan(case).steps)
    assert len(searches) == 1 and outcome.trace.plans[0].optimal


async def test_fifty_long_searches_at_once_fail_no_workflow_task(client, processes, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"))
    await processes.worker(processes.write("from planning.agents import *\nagent = agent_of(cover(40, 20))"))
    runs = await asyncio.gather(*(client.start("case", {}) for _ in range(50)))
    results = await asyncio.gather(*(run.result() for run in runs))
    histories = [await history_of(client, run) for run in runs]
    assert {result.status for result in results} == {"completed"}
    assert len({result.steps for result in results}) == 1
    for kinds in histories:
        assert kinds.count("timer_fired") >= 3 and "workflow_task_failed" not in kinds

"""The planner inside real workflows."""

import asyncio

import pytest

from goalward import Completed
from goalward.planning import plan, plan_in_slices
from support.waiting import attributes, history_of, steps

from .agents import agent_of, cover
from .cases import wide_agent


@pytest.mark.slow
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


async def test_long_search_does_one_slice_in_each_workflow_task(client, processes, monkeypatch, request):
    """That is what keeps a task under Temporal's 2 s, however many runs search at once."""
    pauses = sum(1 for _ in plan_in_slices(cover(40, 20)))
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"))
    await processes.worker(processes.write("from planning.agents import *\nagent = agent_of(cover(40, 20))"))
    runs = await asyncio.gather(*(client.start("case", {}) for _ in range(5)))
    results = await asyncio.gather(*(run.result() for run in runs))
    assert pauses >= 3 and {result.status for result in results} == {"completed"}
    assert len({result.steps for result in results}) == 1
    for run in runs:
        assert len(attributes(await history_of(client, run), "timer_fired")) == pauses

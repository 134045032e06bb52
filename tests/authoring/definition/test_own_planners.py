"""A run chooses its planner and its belief deriver by name, among those that its agent declares."""

import pytest

from goalward import Agent, DefinitionError, GoalwardError
from goalward.planning import plan
from goalward.workflows.capacity import Capacity
from support.messages import Ask, Notes, Report
from support.waiting import request_of


def dearest(task):
    return ["dear", "write"] if plan(task).steps[0] != "write" else ["write"]


def two_routes(name="two-routes", requires=(), approval=False, **options):
    agent = Agent(name, **options)
    agent.action(name="dear", cost=5, inputs=[Ask], output=Notes, approval=approval)(lambda _: Notes(text="dear"))
    agent.action(name="cheap", inputs=[Ask], output=Notes, requires=requires)(lambda _: Notes(text="cheap"))
    agent.action(name="write", inputs=[Notes], output=Report)(lambda notes: Report(text=notes.text))
    agent.goal("done", Report)
    return agent


async def test_each_run_takes_the_planner_that_it_names_and_else_the_first(serving):
    agent = two_routes(planner={"built-in": None, "dearest": dearest})
    async with serving(agent) as client:
        runs = [await client.start(agent, Ask(), planner=name) for name in (None, "dearest", "built-in", "deerest")]
        default, chosen, built_in, unknown = [await run.outcome() for run in runs]
    found = [(one.result.text, one.trace.planner) for one in (default, chosen, built_in)]
    assert found == [("cheap", "built-in"), ("dear", "dearest"), ("cheap", "built-in")]
    assert default.trace.plans[0].optimal and not chosen.trace.plans[0].optimal
    assert 'declares no planner "deerest". Did you mean "dearest"?' in unknown.reason and not unknown.trace.steps


async def test_each_run_takes_the_beliefs_that_it_names(serving):
    agent = two_routes(requires=["open"], beliefs={"hopeful": lambda _: {"open": True}, "none": None})
    async with serving(agent) as client:
        outcomes = [await (await client.start(agent, Ask(), beliefs=name)).outcome() for name in (None, "none")]
    assert [(one.result.text, one.trace.beliefs) for one in outcomes] == [("cheap", "hopeful"), ("dear", "none")]


async def test_single_function_goes_by_its_own_name(run):
    assert (await run(two_routes(planner=dearest), Ask(), planner="dearest")).result.text == "dear"
    assert "Declare it: Agent(..., beliefs=" in (await run(two_routes(planner=dearest), Ask(), beliefs="x")).reason


@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.slow
async def test_run_keeps_its_planner_across_a_deploy_and_never_takes_another(serving, monkeypatch, is_removed):
    monkeypatch.setattr(Capacity, "should_continue_as_new", lambda self: True)
    asked = []

    def first(task):
        asked.append("first")
        return ["dear"] if len(asked) == 1 else ["write"]

    def second(task):
        asked.append("second")

    agent = two_routes(approval=True, planner={"first": first, "second": second})
    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        await request_of(run)
        agent.planner = {"second": second} if is_removed else {"second": second, "first": first}
        await run.approve()
        outcome = await run.outcome()
    assert set(asked) == {"first"}
    assert 'the planner "first" is not on' in outcome.reason if is_removed else outcome.result.text == "dear"


async def test_function_as_a_run_option_is_refused_with_the_way_to_declare_it(client):
    with pytest.raises(GoalwardError, match=r"takes its planner by name.*Agent\(\.\.\., planner="):
        await client.start("two-routes", Ask(), planner=dearest)


@pytest.mark.parametrize(
    ("declared", "says"),
    [("dearest", "takes a function"), ({}, "holds no function"), ({"a": "b"}, "maps names to functions")],
)
def test_declaration_that_cannot_work_is_refused(declared, says):
    with pytest.raises(DefinitionError, match=says):
        Agent("mistaken", planner=declared)

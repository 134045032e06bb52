"""`plan` and `check`, as processes. No server is running."""

import json

import pytest

APP = """
    from pydantic import BaseModel
    from goalward import Agent
    print("loading")
    class Order(BaseModel): pass
    class Paid(BaseModel): pass
    class Label(BaseModel): pass
    agent = Agent("shop")
    agent.action(name='pay "now" <b>', inputs=[Order], output=Paid, side_effect=True)(lambda order: Paid())
    agent.goal("paid", Paid)
"""


async def test_plan_shows_steps_cost_and_assumptions(processes):
    done = await processes.goalward("plan", "review")
    assert done.returncode == 0
    assert 'Plan for "approved": cost 2, the cheapest' in done.stdout
    assert "Assumes: " in done.stdout and "value >= 0.8" in done.stdout


async def test_plan_without_an_action_takes_the_fallback_and_then_has_none(processes):
    done = await processes.goalward("plan", "refund", "--without", "look_up_order", "--format", "json")
    route = json.loads(done.stdout)["route"]
    assert (route["steps"], route["cost"]) == (["read_claim", "look_up_archive", "pay"], 7)
    done = await processes.goalward("plan", "refund", "--without", "look_up_order", "--without", "look_up_archive")
    assert done.returncode == 3 and "missing" in done.stdout and "Order" in done.stdout


async def test_why_not_gives_the_difference_in_cost(processes):
    done = await processes.goalward("plan", "refund", "--why-not", "look_up_archive")
    assert "costs 7, 4 more than 3" in done.stdout


async def test_misspelt_action_gets_a_suggestion(processes):
    done = await processes.goalward("plan", "refund", "--without", "pya")
    assert done.returncode == 2 and 'Did you mean "pay"?' in done.stderr and "Traceback" not in done.stderr


async def test_mermaid_keeps_names_as_text(processes):
    done = await processes.goalward("plan", "shop", "--app", processes.write(APP), "--format", "mermaid")
    assert done.stdout.startswith("flowchart LR\n") and "pay #34;now#34; #60;b#62;" in done.stdout


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--strict"], 1)])
async def test_unapproved_side_effect_fails_only_a_strict_check(processes, flags, code):
    done = await processes.goalward("check", processes.write(APP), "--json", *flags)
    (report,) = json.loads(done.stdout)["agents"]
    assert done.returncode == code
    assert [finding["kind"] for finding in report["findings"]] == ["no_approval", "single_point_of_failure"]


async def test_bundled_agents_have_no_errors(processes):
    done = await processes.goalward("check")
    assert done.returncode == 0 and "0 errors" in done.stdout

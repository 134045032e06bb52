"""The rules of a run, on a real server."""

import asyncio
import time

import pytest
from pydantic import BaseModel

from goalward import Agent, Completed, Context, Expression, Fail, Failed, Replan, Retry, Stuck
from goalward.planning import plan
from support.messages import Ask, Notes, Report, one_action
from support.waiting import steps


class Draft(BaseModel):
    version: int


class Review(BaseModel):
    of: int


def routes(fails=(), action=None, **agent_options):
    """A cheap and a dear way to Notes, then a Report. `tries` lists every attempt."""
    agent, tries = Agent("routes", **agent_options), []

    def make(name):
        def body(ask):
            tries.append(name)
            if name in fails:
                raise OSError(f"{name} is down")
            return Notes(text=name)

        return body

    agent.action(name="dear", cost=5, inputs=[Ask], output=Notes)(make("dear"))
    agent.action(name="cheap", cost=1, inputs=[Ask], output=Notes, **action or {})(make("cheap"))

    @agent.action
    def write(notes: Notes) -> Report:
        return Report(text=notes.text)

    agent.goal("done", Report)
    agent.goal("noted", Notes)
    return agent, tries


async def test_cheapest_route_is_taken_and_planned_once(run):
    outcome = await run(routes()[0], Ask())
    assert (outcome.result, steps(outcome)) == (Report(text="cheap"), ["cheap", "write"])
    assert [(p.actions, p.cost, p.optimal) for p in outcome.trace.plans] == [(("cheap", "write"), 2, True)]


async def test_goal_option_picks_another_goal(run):
    assert (await run(routes()[0], Ask(), goal="noted")).result == Notes(text="cheap")


async def test_failure_leads_to_the_next_cheapest_route(run):
    outcome = await run(routes(fails=["cheap"])[0], Ask())
    assert steps(outcome) == ["cheap!", "dear", "write"]
    assert outcome.trace.plans[1].reason == "cheap failed: OSError: cheap is down"
    assert outcome.trace.steps[0].where.startswith("test_rules.py:")


async def test_no_plan_is_stuck_with_the_missing_types_and_the_errors(run):
    outcome = await run(routes(fails=["cheap", "dear"])[0], Ask())
    assert isinstance(outcome, Stuck)
    assert outcome.reason == (
        'routes: no plan reaches "done": missing Report, Notes; '
        "cheap failed (OSError: cheap is down); dear failed (OSError: dear is down)."
    )


@pytest.mark.parametrize(
    ("on_action", "on_run", "on_agent", "expected"),
    [
        (None, None, Fail(), ["cheap"]),
        (None, Retry(2, 0), Fail(), ["cheap", "cheap", "dear"]),
        (Replan(), Retry(2, 0), Fail(), ["cheap", "dear"]),
        (Retry(3, 0), "fail", None, ["cheap", "cheap", "cheap", "dear"]),
        (None, {"attempts": 2, "backoff": 0}, None, ["cheap", "cheap", "dear"]),
    ],
)
async def test_supervision_of_the_action_beats_the_runs_and_the_agents(run, on_action, on_run, on_agent, expected):
    agent, tries = routes(["cheap"], {"supervision": on_action}, supervision=on_agent)
    outcome = await run(agent, Ask(), supervision=on_run)
    assert tries == expected
    assert isinstance(outcome, Completed if "dear" in expected else Failed)
    assert outcome.trace.steps[0].attempts == expected.count("cheap")


async def test_retry_backs_off_and_keeps_the_earlier_errors(run):
    times = []

    async def flaky(ctx):
        times.append(time.monotonic())
        return 1 / (len(times) // 3)

    outcome = await run(one_action(flaky, action={"supervision": Retry(5, backoff=0.2)}), Ask())
    assert times[1] - times[0] >= 0.15 and times[2] - times[1] >= 0.3  # Temporal jitters by up to a fifth.
    assert outcome.trace.steps[0].earlier_errors == ("ZeroDivisionError: division by zero",) * 2


def revising(good_from, engine=None):
    agent = Agent("revising")
    seen = []

    def weak(review: Review) -> bool:
        seen.append(review.of)
        return review.of < good_from

    @agent.action
    def draft(ask: Ask) -> Draft:
        return Draft(version=1)

    @agent.action
    def review(draft: Draft) -> Review:
        return Review(of=draft.version)

    @agent.action(requires=[weak])
    def revise(draft: Draft, review: Review) -> Draft:
        return Draft(version=draft.version + 1)

    @agent.action(requires=[Expression(Review, f"of >= {good_from}", **({"engine": engine} if engine else {}))])
    def approve(draft: Draft, review: Review, ctx: Context) -> Report:
        ctx.mailbox.last(Draft).version = 99  # A copy.
        versions = [d.version for d in ctx.mailbox.all(Draft)]
        return Report(text=f"{draft.version} on {review.of}; {versions}; {len(ctx.mailbox.messages())}")

    agent.goal("done", Report)
    return agent, seen


async def test_edited_draft_is_reviewed_again(run):
    agent, seen = revising(3)
    outcome = await run(agent, Ask())
    assert steps(outcome) == ["draft", "review", "revise", "review", "revise", "review", "approve"]
    assert outcome.result.text == "3 on 3; [1, 2, 3]; 7"
    assert seen == [1, 2, 3]  # A predicate runs only when its messages change.
    assert outcome.trace.plans[1].reason == "approve cannot run: Review: of >= 3 is false"


async def test_expression_engine_can_be_replaced(run):
    agent, _ = revising(3, engine=lambda source, fields: fields["of"] == 2)
    assert (await run(agent, Ask())).result.text.startswith("2 on 2")


@pytest.mark.parametrize(("limit", "ending"), [(5, Completed), (4, Failed)])
async def test_step_limit_fails_the_run(run, limit, ending):
    outcome = await run(revising(2)[0], Ask(), max_steps=limit)
    assert (type(outcome), len(outcome.trace.steps)) == (ending, limit)
    assert ending is Completed or "step limit of 4" in outcome.reason


async def test_revoked_flag_lets_its_action_run_again(run):
    agent = Agent("flags")
    agent.action(name="log_in", inputs=[], output=None, establishes=["session"])(lambda: None)
    agent.action(name="read", inputs=[], output=Notes, requires=["session"], revokes=["session"])(lambda: Notes())
    agent.action(name="post", inputs=[Notes], output=Report, requires=["session"])(lambda notes: Report())
    agent.goal("done", Report)
    assert steps(await run(agent)) == ["log_in", "read", "log_in", "post"]


async def test_failed_action_sets_no_flag(run):
    agent = Agent("flags")
    agent.action(name="log_in", inputs=[], output=None, establishes=["session"], max_runs=2)(lambda: 1 / 0)
    agent.goal("in", requires=["session"])
    outcome = await run(agent)
    assert steps(outcome) == ["log_in!", "log_in!"]
    assert "false: session" in outcome.reason


async def test_branch_is_replanned_on_what_comes_and_subclasses_count_as_parents(run):
    class Urgent(Notes):
        level: int = 9

    agent = Agent("branch")

    @agent.action
    def sort(ask: Ask) -> Draft | Urgent:
        return Urgent(text="fire")

    @agent.action
    def from_draft(draft: Draft) -> Report: ...

    @agent.action(cost=3)
    def from_notes(notes: Notes, draft: Draft | None) -> Report:
        return Report(text=f"{notes.level} {draft}")

    agent.goal("done", Report)
    outcome = await run(agent, Ask())
    assert outcome.result.text == "9 None"
    assert outcome.trace.plans[0].assumptions == ("sort returns Draft",)
    assert outcome.trace.plans[1].reason == "sort returned Urgent, not Draft"


async def test_planner_can_be_replaced(run):
    asked = []

    def dearest_first(task):
        asked.append(task.goal.name)
        return ["dear", *plan(task).steps[1:]]

    outcome = await run(routes(planner=dearest_first)[0], Ask())
    assert (steps(outcome), asked) == (["dear", "write"], ["done"])


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        (["write"], "cannot run now"),
        (["wirte"], 'Did you mean "write"'),
        (7, "must return action names"),
        (None, "no plan"),
    ],
)
async def test_useless_plan_ends_the_run(run, answer, says):
    assert says in (await run(routes(planner=lambda task: answer)[0], Ask())).reason


async def test_belief_deriver_can_be_replaced(run):
    agent, _ = routes(action={"requires": ["small"]}, beliefs=lambda box: {"small": len(box.last(Ask).text) < 3})
    assert steps(await run(agent, Ask(text="x")))[0] == "cheap"
    assert steps(await run(agent, Ask(text="xxxx")))[0] == "dear"


@pytest.mark.parametrize("blocking", [False, True])
async def test_action_times_out(run, blocking):
    async def slow(ctx):
        await (asyncio.to_thread(time.sleep, 3) if blocking else asyncio.Event().wait())

    assert "timed out after 0.3 s" in (await run(one_action(slow), Ask(), action_timeout=0.3)).reason

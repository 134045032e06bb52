import pytest

from goalward import Agent, Completed, Escalate, Failed
from support.messages import Ask, Report
from support.model_server import Raw
from support.waiting import steps


def escalating(failures):
    agent, tries = Agent("escalating", supervision=Escalate()), []

    @agent.action
    def direct(ask: Ask) -> Report:
        tries.append(1)
        if len(tries) <= failures:
            raise OSError("line busy")
        return Report()

    agent.action(name="detour", cost=4, inputs=[Ask], output=Report)(lambda ask: Report())
    agent.goal("done", Report)
    return agent


@pytest.mark.parametrize(
    ("choice", "taken", "ending"),
    [
        ("retry", ["direct!", "direct"], Completed),
        ("replan", ["direct!", "detour"], Completed),
        ("fail", ["direct!"], Failed),
    ],
)
async def test_model_sees_the_failure_and_chooses(run, model, choice, taken, ending):
    model.say({"choice": choice, "reason": "I judge so"})
    outcome = await run(escalating(1), Ask())
    escalation = outcome.trace.steps[0].escalation
    assert (steps(outcome), type(outcome), escalation.choice, escalation.reason) == (
        taken,
        ending,
        choice,
        "I judge so",
    )
    assert "line busy" in model.prompts[0] and "detour (cost 4)" in model.prompts[0]
    assert outcome.usage.input_tokens == 30


@pytest.mark.parametrize("reply", ["Hmm, hard to say.", {"choice": "pray"}, Raw({"error": "no"}, 400)])
async def test_useless_answer_means_fail(run, model, reply):
    model.say(reply)
    outcome = await run(escalating(1), Ask())
    assert (type(outcome), outcome.trace.steps[0].escalation.choice) == (Failed, "fail")


async def test_escalation_is_bounded(run, model):
    model.always = {"choice": "retry"}
    outcome = await run(escalating(99), Ask())
    assert (type(outcome), len(model.requests), len(outcome.trace.steps)) == (Failed, 3, 4)


async def test_escalation_stays_within_the_budget(run, model):
    outcome = await run(escalating(1), Ask(), budget_usd=0)
    assert "budget" in outcome.reason and model.requests == []

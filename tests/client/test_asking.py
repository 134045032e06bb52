"""A model chooses the agent for a request in words."""

import pytest

from goalward import Agent, GoalwardError
from goalward.examples import refund
from support.waiting import failed_checks, request_of, sub_runs_of, until

REFUND = {"reason": "It is a refund.", "option": "refund: refunded"}
NONE = {"reason": "Nothing here books flights.", "option": "none"}
FILLED = {"input": {"text": "Order B-7 is broken."}}
poet = Agent("poet", description="Writes poems.", system="Rhyme.")


async def test_chosen_agent_runs_as_a_sub_run_with_its_own_approval(serving, model, shop):
    model.say(REFUND, {"input": {"txet": "x"}}, FILLED, {"order_id": "B-7"})
    async with serving(refund.agent, poet) as client:
        run = await client.ask("Refund B-7, it is broken.", [refund.agent, "poet"])
        (sub_run,) = await until(lambda: sub_runs_of(client, run))
        await request_of(sub_run)
        await sub_run.approve()
        result, trace = await run.result(), await run.trace()
    paid = {"payment_id": "pay-1", "amount": 250}
    assert result.result == {"agent": "refund", "goal": "refunded", "reason": REFUND["reason"], "result": paid}
    assert ([step.action for step in trace.steps], failed_checks(trace)) == (["choose", "delegate"], [])
    assert "Writes poems." in model.requests[0]["messages"][0]["content"]


async def test_nothing_runs_if_none_fits_a_value_lacks_or_the_agent_is_not_served(serving, model):
    model.say(NONE, REFUND, {"input": None, "missing": "the complaint"})
    async with serving(refund.agent) as client:
        for reason in ("books flights", "the complaint"):
            run = await client.ask("Fly me to Oslo.", refund.agent)
            said = (await run.result()).result
            assert said["agent"] is None and reason in said["reason"] and await sub_runs_of(client, run) == []
        assert 'does not serve the agent "nobody"' in (await (await client.ask("Hi", ["nobody"])).result()).reason
        with pytest.raises(GoalwardError, match="takes some text"):
            await client.ask(" ", [poet])


async def test_command_shows_the_choice_and_exits_with_3_if_none_fits(processes, temporal, model, shop):
    model.say(REFUND, FILLED, {"order_id": "A-1042"}, NONE)
    done, refused = [await processes.goalward("ask", "--app", refund.__name__, text) for text in ("Refund", "Fly")]
    assert done.returncode == 0 and "refund: It is a refund." in done.stderr and '"pay-1"' in done.stdout, done.stderr
    assert (refused.returncode, refused.stdout) == (3, "") and "No agent fits. Nothing here" in refused.stderr

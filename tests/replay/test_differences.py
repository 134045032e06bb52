"""Each change to an agent is reported at its step, in exactly the runs that it affects."""

import asyncio
import os

import pytest

from goalward import Client, GoalwardError
from goalward.hosting.worker import Worker
from goalward.replay import replay
from support.model_server import ModelServer
from support.waiting import request_of

from .shop import Ticket, clerk, differences, ran, shop

AMOUNTS = {"question": 0, "small": 10, "medium": 40, "large": 200, "approved": 900}


@pytest.fixture(scope="module")
async def recorded(goalward_server, tmp_path_factory):
    """A client, and the ids of a run for each of `AMOUNTS`. Their model is gone by the time that they are replayed."""
    with pytest.MonkeyPatch.context() as patch, ModelServer() as model:
        patch.chdir(tmp_path_factory.mktemp("recorded"))
        settings = {"AGENT_MODEL": "gpt-4o-mini", "AGENT_API_KEY": model.key, "AGENT_BASE_URL": model.url}
        for name, value in {**settings, "TEMPORAL_ADDRESS": goalward_server}.items():
            patch.setenv(name, value)
        model.always, agent, mark = clerk, shop(), os.urandom(4).hex()
        client = await Client.connect(task_queue=f"recorded-{mark}")
        async with Worker(client.connection, [agent], client.task_queue):
            tickets = {name: Ticket(text="Any lamps?", amount=amount) for name, amount in AMOUNTS.items()}
            runs = [await client.start(agent, ticket, id=f"{mark}-{name}") for name, ticket in tickets.items()]
            await runs[-1].approve((await request_of(runs[-1])).id)
            assert {result.status for result in await asyncio.gather(*(run.result() for run in runs))} == {"completed"}
    yield client, [run.id for run in runs]
    client.connection.store.close()


def at(step, *runs):
    return dict.fromkeys(runs, step)


def by_amount(**arguments) -> bool:
    """Transfers stop at 100."""
    return arguments.get("amount", 0) <= 100


CHANGES = {
    "nothing": ({}, {}, ""),
    "a cost that changes no route": ({"quick_cost": 2}, {}, ""),
    "a prompt": ({"prompt": "Answer briefly."}, at("answer", "question"), "- Answer kindly.\n+ Answer briefly."),
    "a cost": ({"quick_cost": 9}, at("quick_check", "small", "medium"), "it now takes full_check here"),
    "a predicate": ({"small": 20}, at("quick_check", "medium"), "+ full_check → pay"),
    "a tool's schema": ({"described": "Count."}, at("answer", "question"), "- How many are in stock.\n+ Count."),
    "a removed action": ({"without": ["full_check"]}, at("full_check", "large", "approved"), "ends without this step"),
    "an output": ({"fee": 1}, at("full_check", "large", "approved"), '-  "amount": 200\n+  "amount": 199'),
    "tool arguments": ({"item": "desk"}, at("full_check", "large", "approved"), "calls stock with other arguments"),
    "a rule": ({"rules": [by_amount]}, at("pay", "large", "approved"), "the rule by_amount now refuses transfer"),
    "a new approval": ({"asks_above": 100}, at("pay", "large"), "it now waits: Run pay on"),
    "a lost approval": ({"asks_above": 1000}, at("pay", "approved"), "no longer asks for an approval"),
    "a model": ({"model": "gpt-4o"}, at("answer", "question"), "has changed from gpt-4o-mini to gpt-4o"),
    "a limit": ({"max_steps": 2}, at("pay", "small", "medium", "large", "approved"), "the step limit of 2"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
async def test_change_is_found(recorded, change):
    (client, runs), (options, expected, words) = recorded, CHANGES[change]
    ran.clear()
    results = await replay(shop(**options), *runs, client=client)
    assert differences(results) == expected, "\n".join(map(str, results))
    assert words in next((result.difference for result in results if result.difference), "")
    assert ran == [] and [result.run for result in results] == runs


@pytest.mark.slow
async def test_ignored_text_and_a_recorded_action_make_no_difference(recorded):
    client, runs = recorded
    changed = shop(prompt="Answer briefly.", fee=1, item="desk")
    assert (
        differences(await replay(changed, *runs, client=client, ignore="kindly|briefly", recorded="full_check")) == {}
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ignore": "("}, "is no regular expression"),
        ({"ignore": r"\d*"}, "matches empty text"),
        ({"recorded": "ful_check"}, 'Did you mean "full_check"'),
        ({"live": True}, "needs an amount above 0"),
        ({"budget_usd": 1}, "are for a live replay"),
        ({"tags": {"no": "such"}}, "No run of shop matches"),
        ({"agent": "shp"}, 'Did you mean "shop"'),
        ({"conversation": "shop"}, "is named as AGENT/ID"),
    ],
)
async def test_mistake_is_refused(recorded, arguments, message):
    with pytest.raises(GoalwardError, match=message):
        await replay(shop(), client=recorded[0], **arguments)


async def test_run_that_cannot_be_replayed_is_an_error_and_stops_no_other(recorded):
    client, runs = recorded
    missing, fine = await replay(shop(), "no-such", runs[0], client=client)
    assert (missing.verdict, fine.verdict) == ("error", "same") and "There is no run" in missing.difference
    (other,) = await replay(shop("renamed"), runs[0], client=client)
    assert other.verdict == "error" and 'Its agent, "shop", is not among those given' in other.difference

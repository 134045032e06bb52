"""The refund example, against a payment service that keeps a ledger."""

import inspect
import json

import pytest

from goalward import Completed, Failed, Stuck
from goalward.examples import refund
from support.model_server import Hold
from support.waiting import request_of, reset, steps, until

TEXT = {"text": "It broke."}


@pytest.fixture
def small(model):
    model.always = {"order_id": "A-1042"}


@pytest.fixture
def large(model):
    model.always = {"order_id": "B-7"}


async def test_payment_that_commits_and_answers_502_is_made_once(run, small, shop):
    shop.faults.append(502)
    assert (await run(refund.agent, TEXT)).result == refund.Refund(payment_id="pay-1", amount=40)
    assert (len(shop.keys), len(shop.ledger)) == (2, 1)
    await run(refund.agent, TEXT)
    assert len(shop.ledger) == 2  # Another run has another key.


async def test_worker_killed_mid_payment_pays_once(client, small, shop, processes):
    shop.faults.append(hold := Hold())
    worker = await processes.worker()
    run = await client.start("refund", TEXT)
    await until(hold.reached.is_set)
    worker.kill()
    await processes.worker()
    assert isinstance(await run.outcome(), Completed)
    assert (len(shop.keys), len(shop.ledger)) == (2, 1)


@pytest.mark.parametrize("before", [None, "model", "pay"])
async def test_reset_run_pays_once_even_by_another_route(serving, small, shop, processes, before):
    async with serving(refund.agent) as client:
        await (run := await client.start(refund.agent, TEXT)).outcome()
        shop.down = "/orders"
        again = await (await reset(processes, client, run, before)).outcome()
    assert isinstance(again, Completed) and all(check.passed for check in again.trace.checks)
    assert (len(shop.keys), len(shop.ledger)) == (2, 1)


async def test_models_word_is_no_payment(run, model, shop):
    model.always = "Done! I have refunded the order."
    assert isinstance(await run(refund.agent, TEXT), Stuck) and shop.ledger == {}


async def test_archive_is_used_when_the_look_up_is_down(run, small, shop):
    shop.down = "/orders"
    assert steps(await run(refund.agent, TEXT)) == ["read_claim", "look_up_order!", "look_up_archive", "pay"]


@pytest.mark.parametrize("faults", [[502, 502, 502], [502, 402, 402]])
@pytest.mark.slow
async def test_unknown_outcome_fails_the_run_and_says_so(run, small, shop, faults):
    shop.faults.extend(faults)
    outcome = await run(refund.agent, TEXT)
    assert isinstance(outcome, Failed) and "the outcome of pay is unknown" in outcome.reason
    assert shop.keys == [shop.keys[0]] * 3 and shop.keys[0] in outcome.reason


async def test_denial_pays_nothing_and_asks_nobody_again(serving, large, shop, processes):
    async with serving(refund.agent) as client:
        run = await client.start(refund.agent, TEXT)
        await request_of(run)
        assert "denied by ana" in (await processes.goalward("deny", run.id, "--by", "ana", "--note", "fraud")).stdout
        outcome = await run.outcome()
    assert isinstance(outcome, Failed) and outcome.reason == "refund: pay was denied by ana (fraud)."
    assert (shop.keys, len(outcome.trace.requests)) == ([], 1)


async def test_waiting_run_outlives_its_worker_and_a_deploy(client, large, shop, processes):
    worker = await processes.worker()
    run = await client.start("refund", TEXT)
    request = await request_of(run)
    worker.kill()
    assert await run.activities() == []  # It holds no slot.

    async def listed():
        shown = (await processes.goalward("runs", "--waiting")).stdout
        return f"goalward approve {run.id} --request {request.id}" in shown

    await until(listed)
    changed = inspect.getsource(refund).replace("cost=5", "cost=0").replace("> 100", "> 1000")
    await processes.worker(
        processes.write(changed + 'agent.action(name="new", inputs=[Claim], output=Refund)(lambda c: 0)')
    )
    done = await processes.temporal("workflow", "update", "execute", "--workflow-id", run.id, "--name", "approve")
    assert done.returncode == 0, done.stderr
    outcome = await run.outcome()
    assert steps(outcome) == ["read_claim", "look_up_order", "pay"] and len(shop.ledger) == 1
    answer = json.loads(outcome.trace.model_dump_json())["requests"][0]["answer"]
    assert answer["verdict"] == "approved" and "temporal-cli" in answer["by"] and answer["at"]

"""What becomes of side effects when a run takes another route, or goes on after a failure."""

from datetime import datetime
from uuid import uuid4

import pytest

from goalward import Agent, Context, Escalate, Fail, NotApplied, tool
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Raw
from support.places import Placed
from support.waiting import failed_checks, open_requests, replay, request_of, reset, until

sent = []


@pytest.fixture(autouse=True)
def nothing_sent():
    sent.clear()


@tool(side_effect=True)
def post(text: str) -> str:
    sent.append(text)
    return f"posted {text}"


def paying_in_two_ways(transfer):
    agent = Agent("paying")

    @agent.action
    async def by_card(ask: Ask, ctx: Context) -> Report:
        await ctx.call(post, text="card")
        return Report(text=(await ctx.llm.chat("Write the receipt.")).text)

    async def by_transfer(ask: Ask, ctx: Context) -> Report:
        if transfer == "action":
            sent.append("transfer")
        else:
            await ctx.call(post, text=transfer)
        return Report(text="fallback")

    agent.action(cost=5, side_effect=transfer == "action")(by_transfer)
    agent.goal("done", Report)
    return agent


@pytest.mark.parametrize("transfer", ["transfer", "action"])
async def test_no_transfer_follows_a_charged_card(serving, model, transfer):
    model.say(Raw({"error": "bad request"}, 400), "receipt")

    async with serving(agent := paying_in_two_ways(transfer)) as client:
        outcome = await (await client.start(agent, Ask(), id=f"card-{uuid4()}")).outcome()
        assert outcome.status == "failed" and "by_transfer takes over from by_card" in outcome.reason

        assert (await (await client.retry(outcome.run_id, agent=agent)).outcome()).result.text == "receipt"
    assert sent == ["card"]


@pytest.mark.parametrize("place", ["sub-run", "turn"])
async def test_no_transfer_follows_a_charged_card_in_a_sub_run_or_a_turn(serving, model, place):
    model.say(Raw({"error": "bad request"}, 400))
    placed, paying = Placed(place, None), paying_in_two_ways("transfer")
    placed.agent = paying if place == "turn" else one_action(lambda ctx: ctx.run(paying, Ask()))

    async with serving(placed.agent) as client:
        ending = await placed.ending(await placed.start(client))

    assert "by_transfer takes over from by_card" in ending.error and sent == ["card"]


async def test_step_that_takes_over_gets_an_equal_call_back(run, model):
    outcome = await run(paying_in_two_ways("card"), Ask())

    assert (outcome.result.text, outcome.trace.left_standing, sent) == ("fallback", None, ["card"])


@pytest.mark.parametrize("has_undo", [True, False])
async def test_effect_that_did_not_lead_to_the_goal_is_undone_or_named(serving, has_undo):
    agent = Agent("trip")

    @agent.action(side_effect=True, undo=(lambda: sent.append("released")) if has_undo else None)
    def book_room(ask: Ask) -> Notes:
        sent.append("booked")
        return Notes()

    @agent.action(side_effect=True)
    def fly(notes: Notes) -> Report:
        raise NotApplied("sold out")

    @agent.action(cost=5, side_effect=True, undo=lambda: sent.append("train undone"))
    def take_train(ask: Ask) -> Report:
        return Report()

    agent.goal("done", Report)
    async with serving(agent) as client:
        result = await (run := await client.start(agent, Ask())).result()
        assert (await run.trace()).left_standing == (None if has_undo else ("book_room",))

    assert (result.status, sent) == ("completed", ["booked", "released"] if has_undo else ["booked"])
    assert result.left_standing == (() if has_undo else ("book_room",))
    assert [step.status for step in result.steps] == ["undone" if has_undo else "completed", "failed", "completed"]


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("again", ["retry", "supervision", "reset"])
async def test_sub_run_that_failed_after_its_effects_goes_on_with_what_led_to_them(
    serving, model, processes, again, depth
):
    inner, bugs = Agent("inner", supervision=Fail()), [ValueError("a bug")]

    @inner.action
    async def draft(ask: Ask, ctx: Context) -> Notes:
        await ctx.call(post, text=f"Received at {await ctx.once(datetime.now)}")
        return Notes(text=f"Drafted at {datetime.now()}")

    @inner.action
    async def send(notes: Notes, ctx: Context) -> Report:
        await ctx.call(post, text=f"{notes.text}: {(await ctx.llm.chat('Word it')).text}")
        checked = await ctx.llm.chat("Check it")
        if bugs:
            raise bugs.pop()
        return Report(text=f"{checked.text}, {len(ctx.calls(post))} posts")

    inner.goal("done", Report)
    below = inner if depth == 1 else one_action(lambda ctx: text_from(ctx, inner), "middle")
    agent = one_action(lambda ctx: text_from(ctx, below), supervision=Escalate() if again == "supervision" else Fail())
    model.say("Dear Ada", "wrong", *['{"choice": "retry", "reason": "again"}'] * (again == "supervision"), "right")
    async with serving(agent) as client:
        outcome = await (run := await client.start(agent, Ask())).outcome()
        if again != "supervision":
            run = await (client.retry(run.id) if again == "retry" else reset(processes, client, run))
            outcome = await run.outcome()
        await replay(client, run)

    assert (outcome.trace.result["text"], len(sent)) == ("right, 2 posts", 2)
    assert not any(map(failed_checks, outcome.trace.with_sub_runs))
    assert again == "supervision" or outcome.trace.with_sub_runs[-1].steps[0].kept


async def text_from(ctx, agent):
    return (await ctx.run(agent, Ask())).text


async def test_denied_item_is_left_out_and_the_others_stand(serving):
    agent = Agent("invoices")

    @agent.action(each=Ask, side_effect=True, approval=True, on_denial="skip", undo=lambda: sent.append("undone"))
    def settle(ask: Ask) -> Notes:
        sent.append(ask.text)
        return Notes(text=ask.text)

    agent.goal("done", list[Notes])
    async with serving(agent) as client:
        run = await client.start(agent, [Ask(text=text) for text in "abc"])
        await request_of(run)

        async def all_open():
            return requests if len(requests := await open_requests(run)) == 3 else None

        for request in await until(all_open):
            await (run.deny if request.item == 2 else run.approve)(request.id)
        outcome = await run.outcome()

    assert [notes.text for notes in outcome.result] == sorted(sent) == ["a", "c"]
    assert str(outcome.trace.steps[0].item_count) == "3 of 3 items finished, 1 denied"

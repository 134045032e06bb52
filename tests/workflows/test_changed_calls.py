"""What goes into a side effect must be the same each time. `sent` is the outside system's own record."""

import asyncio
import itertools
from datetime import datetime
from decimal import Decimal
from uuid import uuid4

import pytest

from goalward import GoalwardError, tool
from support.messages import Ask, one_action
from support.model_server import tool_call
from support.places import PLACES, Placed
from support.waiting import replay, until

sent = []
everywhere = pytest.mark.parametrize("place", PLACES)


@pytest.fixture(autouse=True)
def nothing_sent():
    sent.clear()


@tool(side_effect=True)
def mail(text: str) -> str:
    sent.append(text)
    return f"mailed {text}"


@tool(side_effect=True, approval=True)
def pay(ref: str) -> str:
    sent.append(f"paid {ref}")
    return "paid"


@tool(side_effect=True, key=["order"])
def refund(order: str, reason: str = "") -> str:
    sent.append(order)
    return f"refunded {order}"


@tool(side_effect=True)
def wire(amount: Decimal) -> None:
    sent.append(str(amount))


@tool
def poll() -> None:
    sent.append("polled")


async def approve_all(client, run):
    """Approve each request of the run and its sub-runs until it has ended, and return how many there were."""
    answered = set()

    async def has_ended():
        trace = await run.trace()
        for one in trace.with_sub_runs:
            for asked in one.requests:
                if one.is_open and asked.answer is None and asked.request.id not in answered:
                    handle = client.get_run(one.run)
                    if not await handle.activities():  # Its body has been set aside, and so will start again.
                        answered.add((await handle.approve(asked.request.id)).request)
        return not trace.is_open

    await until(has_ended)
    return len(answered)


async def ending_of(serving, placed, **options):
    async with serving(placed.agent) as client:
        await approve_all(client, run := await placed.start(client, **options))
        return await placed.ending(run)


async def mail_the_time(ctx):
    await ctx.call(mail, text=f"Received at {datetime.now()}")
    await ctx.sleep(1)


@everywhere
@pytest.mark.slow
async def test_clock_in_a_mail_sends_one_and_fails_with_both_calls(serving, place):
    ending = await ending_of(serving, Placed(place, mail_the_time))

    assert len(sent) == 1
    assert "changed call" in ending.error and ending.error.count("Received at") == 2 and sent[0] in ending.error


@pytest.mark.slow
async def test_reason_teaches_the_fix(run):
    outcome = await run(one_action(mail_the_time), Ask())

    first, before, now, why, fix, settle, *_ = outcome.reason.splitlines()
    assert first.startswith("single: changed call: work started again") and outcome.status == "failed"
    assert before == f'  before: mail({{"text": "{sent[0]}"}})' and now.startswith("  now:    mail(")
    assert "starts again" in why and "ctx.once(datetime.now)" in fix and "--changed-call same" in settle
    assert len(outcome.trace.plans) == 1


@everywhere
@pytest.mark.slow
async def test_clock_and_random_id_through_once_complete(serving, place):
    async def body(ctx):
        await ctx.call(mail, text=f"Received at {await ctx.once(datetime.now)}")
        await ctx.call(pay, ref=(await ctx.once(uuid4)).hex)

    ending = await ending_of(serving, Placed(place, body))

    assert ending.error is None and [text.split()[0] for text in sent] == ["Received", "paid"]


@everywhere
@pytest.mark.slow
async def test_fresh_reference_pays_once_however_often_it_is_approved(serving, place):
    ending = await ending_of(serving, Placed(place, lambda ctx: ctx.call(pay, ref=uuid4().hex)))

    assert len(sent) == 1 and "changed call" in ending.error
    assert sum(len(trace.requests) for trace in ending.trace.with_sub_runs) == 1


@everywhere
async def test_clock_in_the_system_prompt_is_ordinary(serving, model, place):
    wordings = itertools.count()

    def answer(request):
        calls = [tool_call("mail", text=f"wording {next(wordings)}"), tool_call("pay", ref="r")]
        done = sum(message["role"] == "tool" for message in request["messages"])
        return calls[done : done + 1] or "done"

    model.always = answer
    placed = Placed(place, lambda ctx: ctx.llm.chat("go", system=f"It is {datetime.now()}.", tools=[mail, pay]))

    assert (await ending_of(serving, placed)).error is None
    assert sent == ["wording 0", "paid r"] and len(model.requests) == 3


@everywhere
async def test_model_s_repeats_and_polls_are_told_from_new_calls(serving, model, place):
    close = ["1." + "0" * 28 + digit for digit in "121"]
    calls = [*(("wire", {"amount": amount}) for amount in close), *[("poll", {})] * 2]
    model.say(*([tool_call(name, "call_0", **arguments)] for name, arguments in calls), "done")
    placed = Placed(place, lambda ctx: ctx.llm.chat("go", tools=[wire, poll], max_turns=9))

    assert (await ending_of(serving, placed)).error is None
    assert sent == [*close[:2], "polled", "polled"] and model.prompts[3].startswith("Not run again")


@everywhere
@pytest.mark.slow
async def test_live_amount_is_not_refunded_twice(serving, place):
    amounts = itertools.chain([50], itertools.repeat(25))

    async def body(ctx):
        await ctx.call(mail, text=f"refund {next(amounts)}")
        await ctx.sleep(1)

    ending = await ending_of(serving, Placed(place, body))

    assert sent == ["refund 50"] and "refund 25" in ending.error


@pytest.mark.slow
async def test_reason_shows_the_prompt_that_differed_first(run, model):
    async def body(ctx):
        await ctx.call(mail, text=(await ctx.llm.chat(f"Draft a mail at {datetime.now()}")).text)
        await ctx.sleep(1)

    model.say("Dear Ada", "Hello Ada")
    outcome = await run(one_action(body), Ask())

    assert sent == ["Dear Ada"]
    assert "first request that differed was a prompt" in outcome.reason and outcome.reason.count("Draft a mail") == 2


@everywhere
@pytest.mark.parametrize("has_key", [False, True])
@pytest.mark.slow
async def test_shrinking_list_skips_no_order(serving, place, has_key):
    async def body(ctx):
        for order in [order for order in "abc" if order not in sent]:
            await (ctx.call(refund, order=order) if has_key else ctx.call(mail, text=order))
            await ctx.sleep(1)

    ending = await ending_of(serving, Placed(place, body))

    assert sent == (list("abc") if has_key else ["a"])
    assert ending.error is None if has_key else "changed call" in ending.error


@pytest.mark.parametrize("place", ["step", "item", "sub-run", "turn"])
@pytest.mark.parametrize(("choice", "mails"), [("same", 1), ("new", 2)])
@pytest.mark.slow
async def test_retry_settles_a_changed_call(serving, place, choice, mails):
    texts, results = ["first", "second"], []

    async def body(ctx):
        results.append(await ctx.call(mail, text=texts.pop(0) if len(texts) > 1 else texts[0]))
        await ctx.sleep(1)

    placed = Placed(place, body)
    async with serving(placed.agent) as client:
        run = await placed.start(client)
        assert "changed call" in (await placed.ending(run)).error
        assert "changed call" in (await placed.ending(await client.retry(run.id))).error  # It takes a decision.

        assert (await placed.ending(await client.retry(run.id, changed_call=choice))).error is None
        await replay(client, run)

    assert sent == ["first", "second"][:mails] and results[-1] == f"mailed {sent[-1]}"


async def test_retry_refuses_to_settle_where_no_call_changed(serving):
    async with serving(agent := one_action(lambda ctx: 1 / 0)) as client:
        await (run := await client.start(agent, Ask())).result()
        for choice, why in (("same", "No changed call"), ("both", '"same" or "new"')):
            with pytest.raises(GoalwardError, match=why):
                await client.retry(run.id, changed_call=choice)


async def test_calls_that_start_together_may_come_in_any_order(run):
    starts = itertools.count()

    async def body(ctx):
        is_first = next(starts) == 0

        async def slow():
            await asyncio.sleep(0 if is_first else 0.5)
            await ctx.call(mail, text="slow")

        async def fast():
            await ctx.sleep(1)
            await ctx.call(mail, text="new")

        await asyncio.gather(slow(), fast())

    assert (await run(one_action(body), Ask())).status == "completed" and sent == ["slow", "new"]


async def test_reworded_sub_run_has_no_effect(run):
    child = one_action(lambda ctx: ctx.call(mail, text="from the child"), "child")

    async def body(ctx):
        await ctx.run(child, Ask(text=uuid4().hex))
        await ctx.sleep(1)

    outcome = await run(one_action(body), Ask())

    assert sent == ["from the child"] and "changed call" in outcome.reason


@pytest.mark.slow
def test_restart_in_the_test_kit_finds_a_changed_call(run_agent):
    careless = one_action(lambda ctx: ctx.call(mail, text=uuid4().hex))

    async def careful(ctx):
        return await ctx.call(mail, text=(await ctx.once(uuid4)).hex)

    assert run_agent(careless, Ask()).status == "completed"
    assert "changed call" in run_agent(careless, Ask(), restart=True).reason
    assert run_agent(one_action(careful), Ask(), restart=True).status == "completed"
    assert len(sent) == 3

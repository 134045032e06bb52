"""What a later try at a step may repeat: after a retry, a reset, a decline or an approval."""

import contextlib

import pytest

from goalward import Agent, Completed, Context, DefinitionError, GoalwardError, NotApplied, Retry, tool
from goalward.errors import SubRunFailed
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Raw, tool_call
from support.waiting import failed_checks, history_size, replay, request_of, reset, until

BROKEN = Raw({"error": {"message": "bad request"}}, 400)
sent, declines, errors = [], [], {}


@pytest.fixture(autouse=True)
def fresh_ledger():
    sent.clear()
    declines.clear()
    errors.clear()


def send(what, ctx):
    sent.append((what, ctx.idempotency_key))
    if what in errors:
        raise errors.pop(what)
    if what in declines:
        declines.remove(what)
        raise NotApplied("declined")
    return f"{what} done"


def what_was_sent():
    return [what for what, _ in sent]


@tool(side_effect=True)
def refund(order: str, reason: str, ctx: Context) -> str:
    return send(reason, ctx)


@tool(side_effect=True, key=["order"])
def refund_once(order: str, reason: str, ctx: Context) -> str:
    return send(reason, ctx)


@tool(side_effect=True)
def pay(way: str, ctx: Context) -> str:
    return send(way, ctx)


@tool(approval=True)
def sign(number: int = 0) -> str:
    return "signed"


def paying_agent(way):
    agent = Agent(f"by-{way}")

    @agent.action(side_effect=True)
    def charge(ask: Ask, ctx: Context) -> Report:
        return Report(text=send(way, ctx))

    agent.goal("paid", Report)
    return agent


BY = {way: paying_agent(way) for way in ("card", "bank")}


@pytest.mark.slow
async def test_retry_gets_the_finished_calls_back_and_the_reason_names_the_refund(serving, model):
    async def body(ctx):
        await ctx.run(BY["bank"], {})
        return (await ctx.llm.chat("refund it", tools=[refund])).text

    model.say([tool_call("refund", "a", order="A", reason="broken")], BROKEN, BROKEN, "refunded")
    async with serving(agent := one_action(body)) as client:
        run = await client.start(agent, {})
        for _ in range(2):
            reason = (await run.outcome()).reason
            assert "done and not undone: charge in by-bank-" in reason and reason.endswith(", the tool refund.")
            run = await client.retry(run.id, agent=agent)
        outcome = await run.outcome()
        await replay(client, run)
    assert (outcome.result.text, failed_checks(outcome.trace), what_was_sent()) == ("refunded", [], ["bank", "broken"])
    assert model.prompts == ["refund it", *["broken done"] * 3] and outcome.usage.input_tokens == 60
    assert [call.ran for call in outcome.trace.steps[0].calls] == [False, False, True]


async def test_retry_asks_again_where_the_request_has_changed_or_the_step_is_done_afresh(serving, model):
    prompts, model.always = ["same", "old"], "reply"

    async def body(ctx):
        for prompt in prompts:
            await ctx.llm.chat(prompt)
        raise GoalwardError("still broken")

    async with serving(agent := one_action(body)) as client:
        await (run := await client.start(agent, {})).result()
        prompts[1] = "new"
        await (await client.retry(run.id)).result()
        await (await client.retry(run.id, from_step=1)).result()
    assert model.prompts == ["same", "old", "new", "same", "new"]


async def test_retry_asks_again_after_replies_that_never_fitted(serving, model):
    model.say({"text": "first"}, "no", "no", "no", {"text": "fits"})

    async def body(ctx):
        return [await ctx.llm.create(Report, prompt) for prompt in ("one", "two")]

    async with serving(agent := one_action(body)) as client:
        await (run := await client.start(agent, {})).result()
        assert isinstance(await (await client.retry(run.id)).outcome(), Completed)


async def test_key_names_the_arguments_that_identify_an_effect(serving, model):
    def call(reason, order="A"):
        return [tool_call("refund_once", f"{order} {reason}", order=order, reason=reason)]

    model.say(call("broken"), call("damaged"), call("late", "B"), BROKEN, call("cracked"), "done")
    async with serving(agent := one_action(lambda ctx: ctx.llm.chat("go", tools=[refund_once]))) as client:
        await (run := await client.start(agent, {})).result()
        assert isinstance(await (await client.retry(run.id, from_step=1)).outcome(), Completed)
    assert what_was_sent() == ["broken", "late"]
    for told in (model.prompts[2], model.prompts[5]):
        assert told.startswith("Not run again: refund_once was already called with the same order, and with other")
        assert told.endswith("\nbroken done")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"side_effect": True, "key": ["ordr"]}, 'Did you mean "order"?'),
        ({"key": ["order"]}, "Add side_effect=True"),
        ({"idempotent": False}, "Add side_effect=True"),
    ],
)
def test_option_that_cannot_work_is_refused(options, says):
    def cancel(order: str) -> None: ...

    with pytest.raises(DefinitionError, match=says):
        tool(**options)(cancel)


@pytest.mark.parametrize("through", ["action", "tool"])
async def test_decline_uses_up_its_key_also_across_a_reset_and_a_retry(serving, processes, through):
    async def body(ctx):
        return send("card", ctx) if through == "action" else await ctx.call(pay, way="card")

    agent = one_action(body, action={"side_effect": through == "action", "max_runs": 2})
    declines.extend(["card"] * 5)
    async with serving(agent) as client:
        await (run := await client.start(agent, {})).result()
        await (await reset(processes, client, run)).result()
        outcome = await (run := await client.retry(run.id)).outcome()
        await (await reset(processes, client, run)).result()
        await replay(client, run)
    keys = [key for _, key in sent]
    assert len(set(keys[:6])) == 6 and keys[6:] == [keys[5]]  # The one that was paid keeps its key.
    assert through == "tool" or outcome.trace.steps[-1].idempotency_key == keys[5]


async def card_or_bank(ctx):
    try:
        return await ctx.call(pay, way="card")
    except NotApplied:
        return await ctx.call(pay, way="bank")


async def card_or_bank_agent(ctx):
    try:
        return await ctx.run(BY["card"], {})
    except SubRunFailed:
        return await ctx.run(BY["bank"], {})


def card_or_bank_by_model(request):
    last = request["messages"][-1]["content"]
    way = "card" if last == "go" else "bank" if "declined" in last else None
    return [tool_call("pay", way, way=way)] if way else "paid"


async def ask_to_pay(ctx):
    return await ctx.llm.chat("go", tools=[pay])


@pytest.mark.parametrize("again", ["retry", "reset", "retry of the parent"])
@pytest.mark.parametrize("pay_somehow", [card_or_bank, card_or_bank_agent, ask_to_pay])
async def test_card_is_not_tried_again_once_the_bank_has_paid(serving, model, processes, pay_somehow, again):
    broken, model.always = [True], card_or_bank_by_model
    declines.append("card")

    async def body(ctx):
        await pay_somehow(ctx)
        assert not broken

    inner = one_action(body, "inner")
    agent = one_action(lambda ctx: ctx.run(inner, {})) if again == "retry of the parent" else inner
    async with serving(agent) as client:
        await (run := await client.start(agent, {})).result()
        broken.clear()
        run = await (reset(processes, client, run) if again == "reset" else client.retry(run.id))
        outcome = await run.outcome()
    assert (outcome.status, failed_checks(outcome.trace)) == ("completed", [])
    assert what_was_sent().count("card") == 1 and len(set(sent)) == 2


@pytest.mark.parametrize("pay_somehow", [card_or_bank, card_or_bank_agent])
@pytest.mark.slow
async def test_card_is_tried_again_if_the_bank_declined_too(serving, pay_somehow):
    declines.extend(["card", "bank"])
    async with serving(agent := one_action(pay_somehow)) as client:
        await (run := await client.start(agent, {})).result()
        assert isinstance(await (await client.retry(run.id)).outcome(), Completed)
    assert what_was_sent() == ["card", "bank", "card"]


async def approve_once_set_aside(run):
    request = await request_of(run)

    async def is_set_aside():
        return not await run.activities()

    await until(is_set_aside)
    await run.approve(request.id)


@pytest.mark.parametrize(("errors", "status"), [([], "stuck"), ([OSError("502")], "failed")])
async def test_wait_for_an_approval_leaves_no_doubt_of_its_own(serving, errors, status):
    errors = list(errors)

    async def body(ctx):
        if errors:
            raise errors.pop()
        await ctx.call(sign)
        raise NotApplied("declined")

    async with serving(
        agent := one_action(body, action={"side_effect": True, "idempotent": True, "supervision": Retry(2, 0)})
    ) as client:
        await approve_once_set_aside(run := await client.start(agent, {}))
        outcome = await run.outcome()
    assert (outcome.status, "is unknown" in outcome.reason) == (status, status == "failed")


async def test_update_of_a_fact_happens_once_across_approvals_and_again_after_a_failure(serving):
    async def body(ctx):
        counts = [await ctx.memory.update("visits", lambda n: n + 1, default=0) for _ in range(2)]
        await ctx.call(sign, number=1)
        assert counts == [3, 4]
        await ctx.call(sign, number=2)
        return counts

    async with serving(agent := one_action(body, supervision=Retry(2, 0))) as client:
        run = await client.start(agent, {})
        for _ in range(2):
            await approve_once_set_aside(run)
        assert (await run.outcome()).result.text == "[3, 4]"
        assert [fact.value for fact in await client.facts()] == [4]


@pytest.mark.slow
async def test_action_that_takes_no_key_waits_for_an_approval_without_starting_again(serving):
    async def body(ctx):
        send("mail", ctx)
        return await ctx.call(sign)

    action = {"side_effect": True, "idempotent": False, "timeout": 8, "supervision": Retry(2, 0)}
    declines.append("mail")
    async with serving(agent := one_action(body, action=action)) as client:
        run = await client.start(agent, {})
        request, handle = await request_of(run), client.connection.temporal.get_workflow_handle(run.id)

        async def has_outlasted_its_time_out():
            pending = (await handle.describe()).raw_description.pending_activities
            return any(8 < one.last_heartbeat_time.seconds - one.last_started_time.seconds < 60 for one in pending)

        await until(has_outlasted_its_time_out)
        await run.approve(request.id)
        assert isinstance(await run.outcome(), Completed) and what_was_sent() == ["mail"] * 2


async def test_effect_that_takes_no_key_is_not_retried_after_an_error(run):
    async def body(ctx):
        send("mail", ctx)
        raise OSError("502")

    outcome = await run(one_action(body, action={"side_effect": True, "idempotent": False}), {})
    assert "is unknown" in outcome.reason and "502" in outcome.reason and what_was_sent() == ["mail"]


@tool(side_effect=True, idempotent=False)
def mail(to: str, ctx: Context) -> str:
    return send(to, ctx)


@tool
def look_up() -> int:
    if "look up" in errors:
        raise errors.pop("look up")
    return len(sent)


def in_sub_run(body, is_sub_run=True):
    inner = one_action(body, "inner")
    return one_action(lambda ctx: ctx.run(inner, {})) if is_sub_run else inner


async def test_vouching_for_one_keyless_effect_does_not_send_the_other_again(serving, processes):
    async def body(ctx):
        return [await ctx.call(mail, to=to) for to in ("ann", "bob")]

    errors["bob"] = OSError("502")
    async with serving(agent := in_sub_run(body)) as client:
        await (run := await client.start(agent, {})).result()
        assert isinstance(await (await client.retry(run.id, not_applied=True)).outcome(), Completed)
        assert "ann done" in (await (await reset(processes, client, run)).result()).result["text"]
    assert what_was_sent() == ["ann", "bob", "bob"]


@pytest.mark.parametrize("is_sub_run", [False, True])
@pytest.mark.parametrize("first", ["unknown", "applied, then reset"])
async def test_decline_does_not_disprove_an_earlier_payment(serving, processes, first, is_sub_run):
    async with serving(agent := in_sub_run(card_or_bank, is_sub_run)) as client:
        if first == "unknown":
            errors["card"] = OSError("502")
            declines.extend(["card"] * 2)
        await (run := await client.start(agent, {})).result()
        declines.append("card")
        again = await (client.retry(run.id) if first == "unknown" else reset(processes, client, run))
        assert "is unknown" in (await again.result()).reason
        assert isinstance(await (await client.retry(run.id)).outcome(), Completed)
    assert len(set(sent)) == 1


@pytest.mark.parametrize("patience", [0, 600])
@pytest.mark.slow
async def test_model_is_told_the_same_errors_again_and_so_is_not_asked_again(serving, model, patience):
    declines.append("card")
    errors["look up"] = OSError("flaky")
    down = Raw({"error": "down"}, 503, {"Retry-After": "0.01"})
    ways = [[tool_call("pay", way, way=way)] for way in ("card", "bank")]
    model.say([tool_call("look_up", "a")], *ways, *[down] * 4, "paid")
    async with serving(agent := one_action(lambda ctx: ctx.llm.chat("go", tools=[pay, look_up]))) as client:
        await (run := await client.start(agent, {}, patience=patience)).result()
        outcome = await (run if patience else await client.retry(run.id)).outcome()
    assert (outcome.status, failed_checks(outcome.trace), what_was_sent()) == ("completed", [], ["card", "bank"])
    assert model.requests[-1] == model.requests[-2] and len(model.requests) == 8


async def test_retry_looks_up_again_what_was_undone(serving):
    agent, seen = Agent("booking"), []

    @agent.action(side_effect=True, undo=lambda: None)
    def book(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=send("room", ctx))

    @agent.action
    async def check(notes: Notes, ctx: Context) -> Report:
        seen.append(await ctx.call(look_up))
        raise GoalwardError("not yet")

    agent.goal("done", Report)
    async with serving(agent) as client:
        await (run := await client.start(agent, {})).result()
        await (await client.retry(run.id)).result()
    assert seen == [1, 2]


@pytest.mark.slow
async def test_many_declines_in_one_action_take_linear_history(serving):
    async def body(ctx):
        for number in range(int(ctx.mailbox.last(Ask).text)):
            declines.append(str(number))
            with contextlib.suppress(NotApplied):
                await ctx.call(pay, way=str(number))

    async with serving(agent := one_action(body)) as client:
        sizes = []
        for count in ("5", "20"):
            await (run := await client.start(agent, {"text": count})).result()
            sizes.append(await history_size(client, run))
    assert sizes[1] < 4.2 * sizes[0]


@pytest.mark.parametrize("is_sub_run", [False, True])
async def test_doing_a_step_afresh_tries_the_card_after_all(serving, is_sub_run):
    async def body(ctx):
        assert await card_or_bank(ctx) == "card done"

    declines.append("card")
    async with serving(agent := in_sub_run(body, is_sub_run)) as client:
        await (run := await client.start(agent, {})).result()
        afresh = await (await client.retry(run.id, from_step=1)).outcome()
        assert "changed call" in afresh.reason  # The transfer stands.
        assert isinstance(await (await client.retry(run.id, changed_call="new")).outcome(), Completed)

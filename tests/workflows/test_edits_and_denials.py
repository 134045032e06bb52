"""`approve(edit=)` and `on_denial="tell_model"`."""

import json
from typing import Annotated

import pytest
from pydantic import AfterValidator

from goalward import Context, DefinitionError, Fail, NotApplied, tool
from goalward.errors import AnswerRefused
from support.messages import Ask, one_action
from support.model_server import Raw, tool_call
from support.waiting import failed_checks, replay, request_of, until

paid, looked_up = [], []


@pytest.fixture(autouse=True)
def empty_ledgers():
    paid.clear()
    looked_up.clear()


@tool(side_effect=True, approval=lambda amount: amount > 100, on_denial="tell_model")
def refund(order: str, amount: int, ctx: Context) -> str:
    """Pay back."""
    paid.append((order, amount))
    return f"refunded {amount}"


@tool(approval=True, on_denial="tell_model", approval_timeout=600)
def look_up(name: str) -> str:
    """Read a file."""
    looked_up.append(name)
    return f"file of {name}"


@tool(approval=True, on_denial="tell_model", approval_timeout=0.2)
def hurried() -> str:
    """Nobody is that quick."""
    return "ran"


def chatting(name):
    return one_action(lambda ctx: ctx.llm.chat("Go", tools=[refund, look_up, hurried]), name, supervision=Fail())


def refunding(id, amount=250):
    return [tool_call("refund", id, order="A", amount=amount)]


def results(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


@pytest.mark.slow
async def test_denial_is_the_call_s_result_and_nobody_is_asked_again_also_after_a_retry(serving, model, queue):
    model.say(refunding("a"), refunding("b"), Raw({"error": "down"}, 400), "I cannot refund that.")
    async with serving(agent := chatting(queue)) as client:
        run = await client.start(agent, Ask())
        await request_of(run)
        await run.deny(by="ada", note="too old")
        failed = await run.outcome()
        outcome = await (await client.retry(run.id)).outcome()
        await replay(client, run)
    assert results(model) == ["Error: not run: this call was denied. The note says: too old"] * 2
    assert (outcome.trace.status, paid, len(failed.trace.requests), outcome.trace.requests) == ("completed", [], 1, ())
    assert failed_checks(failed.trace) == failed_checks(outcome.trace) == [] and len(model.requests) == 4


async def test_time_out_is_told_too_and_code_gets_not_applied(run, model):
    async def body(ctx):
        with pytest.raises(NotApplied, match="nobody approved this call in time"):
            await ctx.call(hurried)

    assert (await run(one_action(body), Ask())).trace.status == "completed"


@pytest.mark.slow
async def test_edit_is_checked_recorded_and_told_and_neither_form_of_the_call_pays_again(serving, model, queue):
    model.say(refunding("a"), refunding("b"), refunding("c", 100), Raw({"error": "down"}, 400), "Done.")
    async with serving(agent := chatting(queue)) as client:
        run = await client.start(agent, Ask())
        await request_of(run)
        for edit, said in [({"amount": "lots"}, "amount"), ({"amout": 1}, 'Did you mean "amount"'), ([1], "edit")]:
            with pytest.raises(AnswerRefused, match=said):
                await run.approve(edit=edit)
        assert (await run.approve(edit={"amount": 100})).edit == {"amount": 100}
        failed = await run.outcome()
        outcome = await (await client.retry(run.id)).outcome()
        await replay(client, run)
    assert (paid, outcome.trace.status, len(model.requests)) == ([("A", 100)], "completed", 5)
    first, second, third = results(model)
    assert first == 'The approver changed these arguments: {"amount": 100}.\nrefunded 100'
    assert second.startswith(first.partition("\n")[0] + " Not run again") and second.endswith("\nrefunded 100")
    assert third.startswith("Not run again") and failed_checks(failed.trace) == []
    assert failed.trace.requests[0].answer.edit == {"amount": 100}
    assert failed.trace.steps[0].calls[1].arguments == {"order": "A", "amount": 100}


async def test_edit_into_a_call_that_has_happened_does_not_repeat_it(serving, model, queue):
    model.say(refunding("a", 100), refunding("b"), "Done.")
    async with serving(agent := chatting(queue)) as client:
        run = await client.start(agent, Ask())
        await request_of(run)
        await run.approve(edit={"amount": 100})
        await run.outcome()
    assert paid == [("A", 100)] and "Not run again" in results(model)[1]


async def test_approval_with_an_edit_never_covers_the_unedited_call(serving, model, queue):
    model.say([tool_call("look_up", "a", name="all")], [tool_call("look_up", "b", name="all")], "Done.")
    async with serving(agent := chatting(queue)) as client:
        run = await client.start(agent, Ask())
        await request_of(run)
        await run.approve(edit={"name": "Ada"})
        await run.outcome()
    assert looked_up == ["Ada", "Ada"]


@tool(side_effect=True, approval=True, key=["order"])
def send(order: str, cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)], memo: str) -> str:
    """Send money."""
    if memo == "bad":
        raise NotApplied("bad memo")
    paid.append((order, cents))
    return "sent"


@pytest.mark.parametrize(("memo", "ledger"), [("good", [("A", 500)]), ("bad", [])])
async def test_edit_validates_once_spares_the_key_and_is_told_with_an_error(serving, model, queue, memo, ledger):
    model.say([tool_call("send", "a", order="A", cents=5, memo="x")], "Done.")
    async with serving(agent := one_action(lambda ctx: ctx.llm.chat("Go", tools=[send]), queue)) as client:
        run = await client.start(agent, Ask())
        await request_of(run)
        with pytest.raises(AnswerRefused, match="order cannot be edited"):
            await run.approve(edit={"order": "B"})
        await run.approve(edit={"order": "A", "memo": memo})
        await run.outcome()
    assert paid == ledger and "The approver changed" in results(model)[0]


async def test_call_that_another_was_edited_into_while_it_waited_does_not_pay_again(serving, model, queue):
    model.say([*refunding("a", 300), *refunding("b", 200)], "Done.")
    async with serving(agent := chatting(queue)) as client:
        run = await client.start(agent, Ask())

        async def both():
            return requests if len(requests := (await run.trace()).requests) == 2 else None

        smaller, larger = sorted((asked.request for asked in await until(both)), key=lambda request: request.text)
        await run.approve(larger.id, edit={"amount": 200})
        await until(lambda: paid)
        await run.approve(smaller.id)
        await run.outcome()
    assert paid == [("A", 200)]


async def test_both_command_lines_can_edit(serving, model, queue, processes):
    async with serving(agent := chatting(queue)) as client:
        for amount in (1, 2):
            model.say(refunding("a"), "Done.")
            run = await client.start(agent, Ask())
            await request_of(run)
            edit = {"amount": amount}
            update = ["update", "execute", "--name", "approve", "--workflow-id", run.id]
            done = await (
                processes.goalward("approve", run.id, "--edit", json.dumps(edit))
                if amount == 1
                else processes.temporal("workflow", *update, "--input", json.dumps({"edit": edit}))
            )
            assert done.returncode == 0 and "amount" in done.stdout, done.stderr
            await run.outcome()
    assert paid == [("A", 1), ("A", 2)]


async def test_action_s_approval_takes_no_edit(serving, queue):
    async def nothing(ctx): ...

    async with serving(agent := one_action(nothing, queue, action={"approval": True})) as client:
        run = await client.start(agent, Ask())
        await request_of(run)
        with pytest.raises(AnswerRefused, match="only a tool call's arguments"):
            await run.approve(edit={"text": "x"})
        await run.cancel()


@pytest.mark.parametrize("options", [{"on_denial": "tell_model"}, {"approval": True, "on_denial": "ignore"}])
def test_on_denial_is_checked(options):
    with pytest.raises(DefinitionError, match="on_denial="):
        tool(name="odd", **options)(lambda: None)

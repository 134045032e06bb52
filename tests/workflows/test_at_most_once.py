"""Which calls are one side effect, and when one is sent again. `sent` is the outside system's own record."""

import asyncio
import json
import threading
from decimal import Decimal
from unittest.mock import AsyncMock
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field, field_serializer

from goalward import Agent, Context, DefinitionError, GoalwardError, NotApplied, tool
from goalward.store.run_ids import RunIds
from support.apps import HEAD, logged
from support.messages import Ask, Notes, Report, one_action
from support.model_server import tool_call
from support.places import PLACES, Placed
from support.waiting import request_of, reset, sub_runs_of, until

sent = []
everywhere = pytest.mark.parametrize("place", PLACES)


@pytest.fixture(autouse=True)
def nothing_sent():
    sent.clear()


async def ending_of(serving, placed):
    async with serving(placed.agent) as client:
        return await placed.ending(await placed.start(client))


async def send_and(then, ctx):
    sent.append("mail")
    if then == "raises":
        raise OSError("connection reset")
    await (asyncio.sleep(60) if then == "times out" else ctx.sleep(1))


@everywhere
@pytest.mark.parametrize("then", ["raises", "sleeps"])
async def test_action_that_never_reads_its_key_is_sent_once(serving, place, then):
    ending = await ending_of(serving, Placed(place, lambda ctx: send_and(then, ctx), side_effect=True))

    assert sent == ["mail"]
    assert ending.error is None if then == "sleeps" else "connection reset" in ending.error


@tool(side_effect=True, timeout=0.5)
async def send_email(then: str, ctx: Context) -> None:
    await send_and(then, ctx)


@pytest.mark.parametrize("then", ["raises", "times out"])
async def test_tool_that_never_reads_its_key_is_sent_once_even_after_a_retry(serving, then):
    async with serving(agent := one_action(lambda ctx: ctx.call(send_email, then=then))) as client:
        run = await client.start(agent, Ask())
        assert "the outcome of the tool send_email is unknown" in (await run.result()).reason
        assert "not sent again" in (await (await client.retry(run.id)).result()).reason
        assert sent == ["mail"]

        await (await client.retry(run.id, not_applied=True)).result()
    assert sent == ["mail"] * 2


@everywhere
async def test_action_that_has_read_its_key_is_sent_again_with_it(serving, place):
    async def body(ctx):
        sent.append(ctx.idempotency_key)
        if len(sent) == 1:
            raise OSError("connection reset")

    assert (await ending_of(serving, Placed(place, body, side_effect=True))).error is None
    assert len(sent) == 2 and len(set(sent)) == 1


@pytest.mark.parametrize("reads_key", [True, False])
async def test_read_of_the_key_is_on_record_before_a_kill(client, processes, reads_key):
    app = f"""
    @agent.action(side_effect=True)
    def pay(ask: Ask, ctx: Context) -> Report:
        log(ctx.idempotency_key if {reads_key} else "paid")
        if not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill(os.getpid(), 9)
        return Report(text="paid")
    """
    first = await processes.worker(processes.write(HEAD + app))
    run = await client.start("app", {})
    await first.ends()
    await processes.worker("app.py")

    assert (await run.result()).status == ("completed" if reads_key else "failed")
    assert len(logged(processes)) == 1 + reads_key and len(set(logged(processes))) == 1


def set_mode(mode: str) -> str:
    sent.append(mode)
    return f"now {mode}"


switch = tool(side_effect=True, name="switch")(set_mode)
toggle = tool(side_effect=True, name="toggle", repeats=True)(set_mode)
MODES = ["on", "off", "on"]


@everywhere
@pytest.mark.slow
async def test_equal_calls_from_code_each_happen(serving, place):
    async def body(ctx):
        for mode in MODES:
            await ctx.call(switch, mode=mode)
        await ctx.sleep(1)
        await asyncio.gather(ctx.call(switch, mode="item"), ctx.call(switch, mode="item"))

    assert (await ending_of(serving, Placed(place, body))).error is None
    assert sent == [*MODES, "item", "item"]


async def test_equal_calls_of_two_steps_each_happen(run):
    agent = Agent("twice")

    @agent.action
    async def first(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=await ctx.call(switch, mode="on"))

    @agent.action
    async def second(notes: Notes, ctx: Context) -> Report:
        return Report(text=await ctx.call(switch, mode="on"))

    agent.goal("done", Report)
    await run(agent, Ask())

    assert sent == ["on", "on"]


@pytest.mark.parametrize("name", ["switch", "toggle"])
async def test_model_s_repeat_is_not_run_unless_the_tool_says_so(run, model, name):
    model.say(*[[tool_call(name, "a", mode=mode)] for mode in MODES], "done")
    await run(one_action(lambda ctx: ctx.llm.chat("go", tools=[switch, toggle])), Ask())

    told = "Not run again: switch was already called with these arguments. The result of that call follows.\nnow on"
    assert (sent, model.prompts[-1]) == ((MODES, "now on") if name == "toggle" else (MODES[:2], told))


@pytest.mark.parametrize(
    "options", [{"repeats": True}, {"side_effect": True, "repeats": True, "key": ["mode"]}, {"idempotent": "yes"}]
)
def test_options_that_cannot_work_together_are_refused(options):
    with pytest.raises(DefinitionError, match=r"repeats=|idempotent= takes"):
        tool(**options)(set_mode)


@tool(side_effect=True, key=["order"])
def refund(order: str, reason: str = "") -> str:
    sent.append(order)
    return f"refunded {order} for {reason}"


@pytest.mark.parametrize("in_sub_run", [False, True])
@pytest.mark.slow
async def test_key_holds_for_the_whole_conversation(serving, model, in_sub_run):
    clerk = one_action(lambda ctx: ctx.llm.chat("go", tools=[refund]), "clerk")
    agent = one_action(lambda ctx: ctx.run(clerk, Ask()), "desk") if in_sub_run else clerk

    async with serving(agent) as client:
        for customer, order, reason in (
            ("ada", "A", "broken"),
            ("ada", "A", "late"),
            ("ada", "B", ""),
            ("bo", "A", ""),
        ):
            model.say([tool_call("refund", "a", order=order, reason=reason)], "done")
            assert (await (await client.conversation(agent, customer + str(in_sub_run)).send(Ask())).result()).result

    assert sent == ["A", "B", "A"]
    assert model.prompts[3].startswith("Not run again") and model.prompts[3].endswith("refunded A for broken")


@pytest.mark.slow
async def test_sub_runs_that_race_for_one_key_have_one_effect(run):
    clerk = one_action(lambda ctx: ctx.call(refund, order="A", reason=ctx.run_id), "clerk")
    outcome = await run(one_action(lambda ctx: asyncio.gather(*(ctx.run(clerk, Ask()) for _ in range(4)))), Ask())

    assert outcome.status == "completed" and sent == ["A"]


class Hidden(BaseModel):
    name: str
    iban: str = Field(exclude=True)


class Masked(BaseModel):
    name: str
    iban: str

    @field_serializer("iban")
    def mask(self, iban):
        return "****"


@tool(side_effect=True, approval=True)
def wire_hidden(account: Hidden) -> None:
    sent.append(account.iban)


@tool(side_effect=True, approval=True)
def wire_masked(account: Masked) -> None:
    sent.append(account.iban)


@pytest.mark.parametrize("name", ["wire_hidden", "wire_masked"])
async def test_accounts_that_a_model_class_hides_are_told_apart_and_shown(serving, model, name):
    model.say(*[[tool_call(name, account={"name": "Ada", "iban": iban})] for iban in ("DE01", "FR02")], "done")

    async with serving(agent := one_action(lambda ctx: ctx.llm.chat("go", tools=[wire_hidden, wire_masked]))) as client:
        run = await client.start(agent, Ask())
        for iban in ("DE01", "FR02"):
            assert iban in (await request_of(run)).text
            await run.approve()
        await run.result()

    assert sent == ["DE01", "FR02"]


@tool(side_effect=True)
def transfer(amount: Decimal, ctx: Context) -> None:
    sent.append(ctx.idempotency_key)


async def test_decimals_that_differ_in_the_thirtieth_digit_are_two_effects(run, model):
    amounts = ["1." + "0" * 28 + digit for digit in ("1", "2", "20")]
    model.say([tool_call("transfer", amount=amount) for amount in amounts], "done")
    await run(one_action(lambda ctx: ctx.llm.chat("go", tools=[transfer])), Ask())

    assert len(sent) == len(set(sent)) == 2


@tool
def status() -> str:
    sent.append("polled")
    return "done" if len(sent) == 3 else "pending"


async def test_poll_runs_each_time_though_every_call_has_one_id(run, model):
    model.say(*[[tool_call("status", "call_0")]] * 3, "done")
    await run(one_action(lambda ctx: ctx.llm.chat("go", tools=[status])), Ask())

    assert model.prompts[1:] == ["pending", "pending", "done"]


@pytest.mark.slow
async def test_retried_sub_run_has_the_message_that_it_had_got(serving):
    child, bugs = Agent("invoice"), [ValueError("a bug")]
    child.wait(Notes, name="payment")(lambda: "Pay")

    @child.action
    def thank(notes: Notes) -> Report:
        if bugs:
            raise bugs.pop()
        return Report(text=notes.text)

    child.goal("done", Report)
    async with serving(agent := one_action(lambda ctx: ctx.run(child))) as client:
        run = await client.start(agent, Ask())
        (sub_run,) = await until(lambda: sub_runs_of(client, run))
        await sub_run.send(Notes(text="paid"), id="webhook")
        assert (await run.result()).status == "stuck"

        assert "paid" in (await (await client.retry(run.id)).result()).result["text"]


@pytest.mark.parametrize(
    "first_run", ["pays", "pays and fails", "has no effect", "is only archived", "is only in Temporal"]
)
async def test_id_that_has_left_an_effect_does_not_run_again(serving, processes, queue, monkeypatch, first_run):
    bugs, id = [ValueError("a bug")] * (first_run == "pays and fails"), f"order-{uuid4()}"

    async def body(ctx):
        if first_run != "has no effect":
            await ctx.call(switch, mode="paid")
        if bugs:
            raise bugs.pop()

    def execute():
        args = ["--type", "single", "--task-queue", queue, "--workflow-id", id, "--input", "{}", "--output", "json"]
        return processes.temporal("workflow", "execute", *args)

    async with serving(one_action(body)) as client:
        await execute()
        if first_run == "is only archived":
            await until(lambda: client.connection.archive.has(id))
            await processes.temporal("workflow", "delete", "--workflow-id", id)
            await until(lambda: is_forgotten(client, id))
        elif first_run == "is only in Temporal":
            await until(lambda: is_listed(client, id))
            monkeypatch.setattr(RunIds, "note_if_unknown", AsyncMock(return_value=True))
        second = json.loads((await execute()).stdout)

        assert (second["status"] == "COMPLETED") == (first_run == "has no effect")
        if first_run != "has no effect":
            assert "left side effects that stand (the tool switch)" in (await client.get_run(id).result()).reason
        if first_run == "pays and fails":
            assert (await (await client.retry(id)).result()).status == "completed"
        elif first_run == "pays":
            with pytest.raises(GoalwardError, match="is completed"):
                await client.retry(id)
    assert sent == ["paid"] * (first_run != "has no effect")


async def is_listed(client, id):
    return bool([one async for one in client.connection.temporal.list_workflows(f'WorkflowId = "{id}"')])


async def is_forgotten(client, id):
    return not await is_listed(client, id)


async def test_reset_of_an_earlier_turn_leaves_the_history(serving, model, processes):
    model.say("first reply", "second reply", "rewritten")

    async with serving(agent := one_action(lambda ctx: ctx.conversation.chat("hello"))) as client:
        chat = client.conversation(agent, uuid4().hex)
        await (first := await chat.send(Ask())).result()
        await (await chat.send(Ask())).result()
        await (await reset(processes, client, first)).result()

        assert len(model.requests) == 3
        assert [message.text for message in await chat.messages()][1::2] == ["first reply", "second reply"]


@pytest.mark.slow
async def test_items_are_undone_as_many_at_a_time_as_they_ran(run):
    agent, together = Agent("booking"), threading.Barrier(4, timeout=20)

    def release(ask: Ask) -> None:
        together.wait()
        sent.append(int(ask.text))

    agent.action(name="book", each=Ask, at_once=4, side_effect=True, undo=release, inputs=[Ask], output=Notes)(
        lambda ask: Notes()
    )

    @agent.action
    def give_up(booked: list[Notes]) -> Report:
        raise NotApplied("sold out")

    agent.goal("done", Report)
    await run(agent, [Ask(text=str(number)) for number in range(8)])

    assert (sorted(sent[:4]), sorted(sent[4:])) == ([4, 5, 6, 7], [0, 1, 2, 3])

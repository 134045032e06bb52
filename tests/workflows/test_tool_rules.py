"""`@tool(requires=...)` and `ctx.calls`."""

import asyncio
import functools
import sys
from decimal import Decimal

import pytest
from conversations.kit import say, talker
from pydantic import BaseModel

from goalward import (
    Agent,
    Context,
    DefinitionError,
    Fail,
    GoalwardError,
    McpServer,
    NotApplied,
    Retry,
    ToolError,
    analysis,
    tool,
)
from goalward.errors import AnswerRefused
from goalward.observe.describe import describe
from support.apps import HEAD
from support.codecs import Salting
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Hold, Raw, tool_call
from support.paths import MCP_SHOP
from support.waiting import executions, failed_checks, replay, request_of, until

changed, refunded, frozen = [], [], set()


@pytest.fixture(autouse=True)
def empty_ledgers():
    for ledger in (changed, refunded, frozen):
        ledger.clear()


class Booking(BaseModel):
    cabin: str


@tool
async def get_booking(id: int, language: str = "en") -> Booking:
    await asyncio.sleep(0.2)  # Longer than a check of a rule takes.
    if id == 0:
        raise ToolError("no such booking")
    return Booking(cabin="basic" if id == 1 else "business")


def not_basic(id: int, ctx: Context) -> bool:
    """Basic bookings cannot be changed."""
    seen = [call.result for call in ctx.calls(get_booking) if call.arguments["id"] == id]
    return bool(seen) and seen[-1].cabin != "basic"


@tool(side_effect=True, requires=[not_basic])
def change(id: int, to: str = "") -> str:
    changed.append((id, to))
    return "changed"


def within_100(amount: Decimal, ctx: Context) -> bool:
    """All refunds together must stay within 100."""
    return amount + sum(call.arguments["amount"] for call in ctx.calls("refund")) <= 100


async def not_frozen(order: str) -> bool:
    """That order is frozen."""
    return order not in frozen


@tool(side_effect=True, requires=[not_frozen, within_100], approval=lambda amount: amount > 60)
async def refund(order: str, amount: Decimal) -> str:
    await asyncio.sleep(0.2)
    refunded.append((order, int(amount)))
    return "refunded"


TOOLS = [get_booking, change, refund]
REFUSED = "Error: not run: Basic bookings cannot be changed."


def chatting(name, **options):
    return one_action(lambda ctx: ctx.llm.chat("Go", tools=TOOLS, max_turns=9), name, supervision=Fail(), **options)


def results(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


async def attempt(ctx, called, **arguments):
    try:
        return await ctx.call(called, **arguments)
    except (NotApplied, ToolError) as error:
        return f"{type(error).__name__}: {error}"


async def test_model_gets_the_docstring_and_the_trace_names_the_rule(run, model, queue):
    calls = [("change", 2), ("get_booking", 1), ("change", 1), ("get_booking", "2"), ("change", 2)]
    model.say(*([tool_call(name, f"c{n}", id=id)] for n, (name, id) in enumerate(calls)), "done")
    outcome = await run(chatting(queue), Ask())
    assert results(model)[::2] == [REFUSED, REFUSED, "changed"] and changed == [(2, "")]
    refused = [call for call in outcome.trace.steps[0].calls if getattr(call, "refusal", None)]
    assert [(call.refusal.rule, call.ran) for call in refused] == [("not_basic", False)] * 2
    assert describe(refused[0]) == 'tool change {"id": 2} refused by not_basic: Basic bookings cannot be changed.'


async def test_call_sees_exactly_those_before_it_in_the_same_reply(run, model, queue):
    calls = [("get_booking", 2), ("change", 2), ("change", 3), ("get_booking", 3)]
    model.say([tool_call(name, f"c{n}", id=id) for n, (name, id) in enumerate(calls)], "done")
    await run(chatting(queue), Ask())
    assert results(model)[1:3] == ["changed", REFUSED] and changed == [(2, "")]


@pytest.mark.slow
async def test_calls_made_at_once_cannot_all_pass_a_rule_that_allows_some(serving, queue):
    def body(ctx):
        return asyncio.gather(*(attempt(ctx, refund, order=str(n), amount=40) for n in range(6)))

    async with serving(agent := one_action(body, queue)) as client:
        run = await client.start(agent, Ask())
        outcome = await run.outcome()
        await replay(client, run)
    assert outcome.result.text.count("NotApplied: not run: All refunds together") == 4 and len(refunded) == 2
    assert failed_checks(outcome.trace) == []


async def test_model_s_repeat_of_a_call_that_stands_gets_its_result_and_no_refusal(run, model, queue):
    together = [tool_call("refund", id, order="a", amount=60) for id in "ab"]
    model.say(together, [tool_call("refund", "c", order="a", amount="60.0")], "done")
    await run(chatting(queue), Ask())
    assert [text.rpartition("\n")[2] for text in results(model)] == ["refunded"] * 3 and refunded == [("a", 60)]


async def test_equal_call_from_code_is_another_call_for_the_rules_too(run, queue):
    async def body(ctx):
        return [await attempt(ctx, refund, order="a", amount=60) for _ in range(2)]

    assert "must stay within 100" in (await run(one_action(body, queue), Ask())).result.text and refunded == [("a", 60)]


async def test_nobody_is_asked_for_a_refused_call(run, queue):
    outcome = await run(one_action(lambda ctx: attempt(ctx, refund, order="a", amount=500), queue), Ask())
    assert outcome.trace.requests == () and "must stay within 100" in outcome.result.text


async def test_rules_are_asked_again_for_an_edit_and_after_the_wait(serving, queue):
    async def body(ctx):
        return [await attempt(ctx, refund, order=order, amount=70) for order in "ab"]

    async with serving(agent := one_action(body, queue)) as client:
        run = await client.start(agent, Ask())
        first = await request_of(run)
        with pytest.raises(AnswerRefused, match="the rule within_100 refuses that edit: All refunds"):
            await run.approve(first.id, edit={"amount": 101})
        await run.approve(first.id, edit={"amount": 20})
        second = await request_of(run)  # With the 70 that was asked for, this one would have been refused.
        frozen.add("b")
        await run.approve(second.id)
        outcome = await run.outcome()
    assert refunded == [("a", 20)] and "That order is frozen" in outcome.result.text


@tool(requires=[lambda how: {"true": True, "text": "no", "none": None}[how]])
def picky(how: str) -> str:
    return "ran"


async def test_rule_that_raises_or_gives_no_verdict_refuses_and_only_the_trace_says_why(run, queue):
    async def body(ctx):
        return [await attempt(ctx, picky, how=how) for how in ("true", "text", "none", "secret")]

    outcome = await run(one_action(body, queue), Ask())
    assert outcome.result.text == str(["ran", *["NotApplied: not run: the rule <lambda> does not allow this call"] * 3])
    errors = [call.refusal.error for call in outcome.trace.steps[0].calls[1:]]
    assert "must return True or False, not 'no'" in errors[0] and errors[2].startswith("KeyError: 'secret' (test_")


async def test_action_reads_typed_calls_without_those_that_failed(run, queue):
    async def known(ctx):
        await attempt(ctx, get_booking, id=0)
        await attempt(ctx, get_booking, id="2")
        return [(call.tool, call.arguments, call.result) for call in ctx.calls(get_booking)]

    expected = [("get_booking", {"id": 2, "language": "en"}, Booking(cabin="business"))]
    assert (await run(one_action(known, queue + "b"), Ask())).result.text == str(expected)


async def test_misspelt_name_is_an_error_and_not_a_tool_without_calls(processes, temporal):
    app = """
    @tool
    def stock() -> int: ...
    @agent.action
    def work(ask: Ask, ctx: Context) -> Report: return Report(text=str(ctx.calls("stok")))
    """
    done = await processes.goalward("run", "app", "--app", processes.write(HEAD + app), "--input", "{}")
    assert 'there is no tool "stok". Did you mean "stock"?' in done.stderr + done.stdout


@pytest.mark.slow
async def test_earlier_turns_count_also_when_summarised_or_terminated_and_under_a_codec(serving, model, queue):
    model.always = "words " * 200
    async with serving(agent := talker(queue, tools=TOOLS, max_history_tokens=100), codec=Salting()) as client:
        chat = client.conversation(agent, "one")
        model.say([tool_call("get_booking", "a", id=2)])
        await say(chat, "look")
        model.say("a summary", [tool_call("get_booking", "b", id=3)], hold := Hold())
        cut_off = await chat.send(Ask(text="look again"))
        await until(hold.reached.is_set)
        await client.connection.temporal.get_workflow_handle(cut_off.id).terminate()
        model.say([tool_call("change", f"c{id}", id=id) for id in (2, 3, 4)], "done")
        await say(chat, "change", max_history_tokens=10_000)
        model.say([tool_call("change", "d", id=2)], "done")
        await say(client.conversation(agent, "other"), "change")
    assert changed == [(2, ""), (3, "")] and results(model) == [REFUSED]


@pytest.mark.slow
async def test_retry_knows_the_earlier_calls_and_does_not_make_one_that_was_refused(serving, model, queue):
    refused, look, allowed = ("change", {"to": "Rome"}), ("get_booking", {}), ("change", {"to": "Oslo"})
    model.say(*([tool_call(name, f"c{n}", id=2, **more)] for n, (name, more) in enumerate([refused, look, allowed])))
    model.say(Raw({"error": "down"}, 400), [tool_call("change", "d", id=2, to="Bern")], "done")
    async with serving(agent := chatting(queue)) as client:
        run = await client.start(agent, Ask())
        assert (await run.outcome()).trace.status == "failed"
        assert (await (await client.retry(run.id)).outcome()).trace.status == "completed"
    assert changed == [(2, "Oslo"), (2, "Bern")] and results(model)[0] == REFUSED and len(model.requests) == 6


@pytest.mark.slow
async def test_calls_of_an_undone_step_no_longer_count(serving, queue):
    agent, failures = Agent(queue), [RuntimeError()]

    @agent.action(side_effect=True, undo=lambda: None)
    async def pay(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=await ctx.call(refund, order="a", amount=60))

    @agent.action
    def tell(notes: Notes) -> Report:
        if failures:
            raise failures.pop()
        return Report(text=notes.text)

    agent.goal("done", Report)
    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        await run.outcome()
        assert (await (await client.retry(run.id, agent=agent)).outcome()).result.text == "refunded"
    assert refunded == [("a", 60)] * 2


@tool
def fetch(size: int) -> str:
    return "x" * size


@pytest.mark.slow
async def test_calls_outlive_continue_as_new_and_too_many_are_an_error_for_that_tool_alone(serving, queue):
    agent = Agent(queue, supervision=Fail())

    @agent.action
    async def read(ask: Ask, ctx: Context) -> Notes:
        await ctx.call(get_booking, id=2)
        await asyncio.gather(*(ctx.call(fetch, size=200_000 + n) for n in range(25)))
        return Notes()

    @agent.action
    async def write(notes: Notes, ctx: Context) -> Report:
        await ctx.call(change, id=2)
        return Report(text=str(len(ctx.calls(fetch))))

    agent.goal("done", Report)
    async with serving(agent) as client:
        run = await client.start(agent, Ask())
        outcome = await run.outcome()
        assert len(await executions(client, run)) > 1
    assert changed == [(2, "")] and "the calls of fetch were too large to keep" in outcome.reason


SHOP = [sys.executable, str(MCP_SHOP)]


def counted_first(ctx) -> bool:
    """Count the stock first."""
    return [call.arguments for call in ctx.calls("stock_count")] == [{"item": "pen"}]


ruled_shop = McpServer(
    "ruled-shop",
    trusted=True,
    command=SHOP,
    side_effects=["pid", "die"],
    requires={"pid": [counted_first], "stock.count": lambda item: item != "ink"},
)


@pytest.mark.slow
async def test_mcp_tools_have_rules_too(run, model, queue):
    calls = [("pid", {}), ("stock_count", {"item": "ink"}), ("stock_count", {"item": "pen"}), ("pid", {})]
    model.say([tool_call(name, f"c{n}", **arguments) for n, (name, arguments) in enumerate(calls)], "done")
    await run(one_action(lambda ctx: ctx.llm.chat("Go", tools=[ruled_shop]), queue), Ask())
    first, second, count, pid = results(model)
    assert first == "Error: not run: Count the stock first." and "does not allow" in second
    assert count == "7" and pid.isdecimal()


@pytest.mark.parametrize(
    ("requires", "message"),
    [
        ([lambda ordr: True], 'its rule <lambda> takes "ordr". Did you mean "order"'),
        ([lambda order, /: True], 'must take "order" by name'),
        ([get_booking], "not get_booking. A rule can ask `ctx.calls"),
        ("not_basic", "requires= takes functions"),
    ],
)
def test_rule_that_cannot_work_is_refused_where_it_is_declared(requires, message):
    def pay(order: str) -> str: ...

    with pytest.raises(DefinitionError, match=message):
        tool(requires=requires)(pay)


def test_partial_cannot_shed_the_rules():
    with pytest.raises(DefinitionError, match="Give it requires= too"):
        tool(name="bound")(functools.partial(picky, how="true"))


@tool(side_effect=True)
def wire(amount: int) -> str: ...


async def through_a_helper(ctx):
    return await ctx.llm.chat("Go", tools=[*TOOLS, wire, ruled_shop])


def test_check_reports_side_effect_tools_with_no_rule_and_no_approval():
    report = analysis.check(one_action(lambda ctx: through_a_helper(ctx), "checked"))
    found = [finding.subject for finding in report.findings if finding.kind == "unguarded_tool"]
    assert sorted(found) == ["die of the MCP server ruled-shop", "wire"]
    assert report.passes() and not report.passes(strict=True)
    assert analysis.check(chatting("guarded")).passes(strict=True)


@tool(side_effect=True, key=["order"], idempotent=True, requires=[lambda amount: amount <= 100], retry=Retry(1))
def send_money(order: str, amount: int) -> str:
    refunded.append((order, amount))
    if len(refunded) == 1:
        raise ConnectionError("no reply")
    return "wired"


async def test_call_with_an_unknown_outcome_is_not_sent_again_with_arguments_that_a_rule_refuses(serving, queue):
    amounts = [50, 5000, 50]
    agent = one_action(lambda ctx: ctx.call(send_money, order="a", amount=amounts[0]), queue, supervision=Fail())
    async with serving(agent) as client:
        await (await client.start(agent, Ask(), id=queue)).outcome()
        amounts.pop(0)
        refused = await (await client.retry(queue)).outcome()
        assert "refuses these arguments" in refused.reason and refused.trace.unsettled == ("work",)
        amounts.pop(0)
        assert (await (await client.retry(queue)).result()).status == "completed"
    assert refunded == [("a", 50)] * 2


@tool(side_effect=True, requires=[lambda ctx: not ctx.calls("pay_once")], retry=Retry(1))
def pay_once(order: str) -> str:
    refunded.append(order)
    raise TimeoutError


async def test_next_turn_cannot_repeat_a_call_whose_outcome_is_unknown(serving, model, queue):
    model.say([tool_call("pay_once", order="a")], [tool_call("pay_once", "again", order="a")], "I cannot tell.")
    async with serving(agent := talker(queue, tools=[pay_once])) as client:
        chat = client.conversation(agent, "one")
        await say(chat, "pay")
        second = await say(chat, "pay")
    assert refunded == ["a"] and "may or may not have happened" in second.trace.steps[0].calls[1].refusal.error


@tool(side_effect=True)
def remind(number: int) -> None:
    changed.append(number)


async def test_action_that_starts_again_reads_the_same_calls(run, queue):
    async def body(ctx):
        await ctx.call(remind, number=len(ctx.calls(remind)) + 1)
        await ctx.sleep(1.5)
        with pytest.raises(GoalwardError, match="cannot use remind again"):
            await ctx.call(remind, number=len(ctx.calls(remind)) + 1)
        return len(ctx.calls(remind))

    assert (await run(one_action(body, queue), Ask())).result.text == "1" and changed == [1]

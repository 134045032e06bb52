"""Tools and the tool loop, against a model behind real HTTP."""

import asyncio
import json
import threading
from collections import Counter

import pytest

from goalward import Context, DefinitionError, LoopInterrupted, Retry, ToolError, TurnLimitReached, tool
from goalward.authoring.tools.tool_interface import as_tool
from support.messages import Ask, Notes, one_action
from support.model_server import tool_call

ran = Counter()
meeting = threading.Barrier(2)


@pytest.fixture(autouse=True)
def _fresh_counts():
    ran.clear()


@tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    ran["add"] += 1
    return a + b


@tool
async def echo(text: str, times: int = 1) -> str:
    ran["echo"] += 1
    return text * times


@tool
def meet(name: str) -> str:
    meeting.wait(20)
    return name


@tool(retry=Retry(3, 0))
def flaky(fails: int) -> str:
    ran["flaky"] += 1
    if ran["flaky"] <= fails:
        raise ConnectionError("blip")
    return "fine"


@tool(timeout=0.2)
async def slow() -> None:
    await asyncio.Event().wait()


@tool(schema={"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}, name="by-hand")
def by_hand(**arguments):
    return arguments["n"] * 2


@tool
async def peek(schema: str, ctx: Context) -> Notes:
    return Notes(text=f"{schema} {ctx.mailbox.last(Ask).text}")


TOOLS = [add, echo, meet, flaky, slow, by_hand, peek]


async def chat(ctx):
    try:
        return (await ctx.llm.chat("go", tools=TOOLS)).text
    except (TurnLimitReached, LoopInterrupted) as error:
        return f"{type(error).__name__}: {' '.join(message.role for message in error.transcript)}"


def results(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


def test_schema_comes_from_hints_and_docstring():
    assert add(1, 2) == 3
    assert as_tool(add).schema.model_dump() == {
        "name": "add",
        "description": "Add two numbers.",
        "parameters": {
            "type": "object",
            "properties": {
                "a": {"type": "integer", "description": "The first."},
                "b": {"type": "integer", "default": 1},
            },
            "required": ["a"],
            "additionalProperties": False,
        },
    }


def test_tool_without_hints_is_refused():
    with pytest.raises(DefinitionError, match='make "x" a named parameter with a type hint'):
        tool(name="loose")(lambda x: x)


async def test_calls_of_one_response_run_in_parallel_and_are_answered_in_order(serving, model):
    model.say([tool_call("meet", "b", name="B"), tool_call("add", "c", a=2), tool_call("meet", "a", name="A")], "done")
    async with serving(agent := one_action(chat)) as client:
        run = await client.start(agent, Ask())
        assert (await run.outcome()).result.text == "done"
        history = await client.connection.temporal.get_workflow_handle(run.id).fetch_history()
    assert results(model) == ["B", "3", "A"]
    names = [event.activity_task_scheduled_event_attributes.activity_type.name for event in history.events]
    assert [name for name in names if name] == ["work", "model", "meet", "add", "meet", "model"]


@pytest.mark.parametrize(
    ("call", "says", "runs"),
    [
        (tool_call("add", a="x"), 'Error: the call argument "a" should be a valid integer', 0),
        (tool_call("add", a=1, c=2), 'Error: the call has no argument "c"', 0),
        (tool_call("by-hand", n="x"), "Error: invalid arguments: $.n", 0),
        (tool_call("by-hand", n=4), "8", 0),
        (tool_call("flaky", fails=2), "fine", 3),
        (tool_call("flaky", fails=3), "Error: ConnectionError: blip", 3),
        (tool_call("slow"), "Error: timed out after 0.2 s", 0),
        (tool_call("peek", schema="s"), '{"text": "s input"}', 0),
    ],
)
async def test_tools_result_or_error_goes_back_to_the_model(run, model, call, says, runs):
    model.say([call], "done")
    assert (await run(one_action(chat), Ask(text="input"))).result.text == "done"
    assert results(model)[0].startswith(says) and ran.total() == runs


@pytest.mark.parametrize(("turns", "limit"), [(7, None), (2, 2), (3, 2)])
async def test_turn_limit(run, model, turns, limit):
    model.say(*[[tool_call("add", a=n)] for n in range(turns - 1)], "done")
    text, allowed = (await run(one_action(chat), Ask(), max_turns=limit)).result.text, limit or 200
    assert text == ("done" if turns <= allowed else "TurnLimitReached: user" + " assistant tool" * allowed)
    assert (len(model.requests), ran["add"]) == (min(turns, allowed), min(turns, allowed) - 1)


@pytest.mark.parametrize(("calls", "limit"), [(13, None), (13, 12), (13, 13)])
async def test_tool_call_limit_is_checked_before_any_of_a_batch_runs(run, model, calls, limit):
    model.say([tool_call("add", a=0)], [tool_call("add", a=n) for n in range(1, calls)], "done")
    text = (await run(one_action(chat), Ask(), max_tool_calls=limit)).result.text
    assert (text.split(":")[0], ran["add"]) == (("done", calls) if calls <= (limit or 1000) else ("LoopInterrupted", 1))


@pytest.mark.parametrize(("size", "limit"), [(8192, 8192), (8193, 8192)])
async def test_argument_limit_is_checked_before_any_of_a_batch_runs(run, model, size, limit):
    model.say([tool_call("add", a=1), tool_call("echo", text="x" * (size - len('{"text": ""}')))], "done")
    text = (await run(one_action(chat), Ask(), max_argument_bytes=limit, on_large_arguments="end_loop")).result.text
    assert (text.split(":")[0], ran.total()) == (("done", 2) if size <= limit else ("LoopInterrupted", 0))


@pytest.mark.parametrize(("size", "limit"), [(16384, None), (16385, None), (16385, 20_000), (3_000_000, None)])
async def test_large_result_is_replaced_by_its_start_and_size(run, model, size, limit):
    model.say([tool_call("echo", text="x", times=size)], "done")
    await run(one_action(chat), Ask(), max_result_bytes=limit)
    (result,) = results(model)
    if size <= (limit or 16384):
        assert result == "x" * size
    else:
        assert result.startswith("x" * 16_000) and f"{size:,} characters" in result and len(result) < 16384
    assert ran["echo"] == 1


async def test_call_runs_a_tool_without_a_model_and_types_its_result(run):
    async def body(ctx):
        with pytest.raises(ToolError, match='add: the call lacks the argument "a"'):
            await ctx.call(add)
        return [await ctx.call(peek, schema="s"), sum(await asyncio.gather(*(ctx.call(add, a=n) for n in range(30))))]

    assert (await run(one_action(body), Ask(text="t"))).result.text == "[Notes(text='s t'), 465]"


async def test_retried_action_gets_finished_calls_back_and_tries_failed_tools_again(run, model):
    model.say("first", "second")

    async def body(ctx):
        texts = [(await ctx.llm.chat("same")).text for _ in range(2)]
        return [*texts, await ctx.call(add, a=1), await ctx.call(flaky, fails=4)]

    outcome = await run(one_action(body, action={"supervision": Retry(2, 0)}), Ask())
    assert outcome.result.text == "['first', 'second', 2, 'fine']"
    assert (len(model.requests), ran["add"], ran["flaky"]) == (2, 1, 5)


async def test_prompt_that_differs_on_the_second_try_costs_one_more_call(run, model):
    model.always = lambda request: request["messages"][-1]["content"]

    async def body(ctx):
        ran["body"] += 1
        texts = [(await ctx.llm.chat(prompt)).text for prompt in ("fixed", f"try {ran['body']}")]
        assert ran["body"] == 2
        return json.dumps(texts)

    outcome = await run(one_action(body, action={"supervision": Retry(2, 0)}), Ask())
    assert (json.loads(outcome.result.text), model.prompts) == (["fixed", "try 2"], ["fixed", "try 1", "try 2"])


async def test_call_that_the_body_left_behind_does_not_hold_the_run(run):
    async def body(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.call(meet, name="alone"), 0.5)
        return "gave up"

    assert (await run(one_action(body), Ask())).result.text == "gave up"
    meeting.reset()

"""Tools and models as Python programmers write them: from factories, under decorators, as methods."""

import functools
import json
from typing import Annotated

import numpy
import pandas
import pytest
from models.kit import chatting, doing, results, value

from goalward import DefinitionError, tool
from goalward.authoring.definition.loading import load_agents
from goalward.models import OpenAIModel
from support.model_server import tool_call


def orders_of(customer):
    @tool
    def orders() -> str:
        return f"orders of {customer}"

    return orders


def forbidden(function):
    @functools.wraps(function)
    def checked(*args, **kwargs):
        raise PermissionError("not allowed")

    return checked


@forbidden
@tool
def payroll() -> str:
    return "salaries"


class Shop:
    def __init__(self, count):
        self.count = count

    def stock(self, item: str) -> str:
        return f"{self.count} {item}"

    async def __call__(self, item: str) -> str:
        return f"called for {item}"


def price(currency: str, item: str) -> str:
    return f"{item} in {currency}"


@tool
def is_late():
    return numpy.False_


@tool
def table():
    return pandas.DataFrame({"n": range(100)})


@tool
def opaque():
    return {"rows": [object()]}


@tool
def wait(length: Annotated[int, "in minutes"]) -> None: ...


async def test_tool_from_a_factory_is_the_one_offered(model, run):
    north, south = orders_of("north"), orders_of("south")
    for offered, text in ((north, "orders of north"), (south, "orders of south")):
        model.say([tool_call("orders", "c")], "done")
        await run(chatting(tools=[offered]))
        assert results(model.requests[-1]) == [("c", text)]


async def test_namesake_model_is_the_one_passed(model, second, run):
    private, public = (OpenAIModel("twin", base_url=one.url, api_key=one.key) for one in (model, second))
    model.say("private")
    assert value(await run(chatting(model=private))) == "private"
    assert not second.requests and public.name == private.name


def test_twins_that_a_worker_could_not_tell_apart_are_refused_at_load(tmp_path):
    (tmp_path / "twins_app.py").write_text(
        "from goalward import Agent, tool\n"
        "def make(customer):\n"
        "    @tool\n"
        "    def orders() -> str:\n"
        "        return customer\n"
        "    return orders\n"
        "north, south, agent = make('north'), make('south'), Agent('twins')\n"
        "agent.action(name='count', inputs=[], output=int)(lambda: 1)\n"
        "agent.goal('done', int)\n"
    )
    with pytest.raises(DefinitionError, match="name="):
        load_agents("twins_app.py")


async def test_decorator_above_a_tool_runs(model, run):
    model.say([tool_call("payroll", "c")], "done")
    await run(chatting(tools=[payroll]))
    ((_, text),) = results(model.requests[1])
    assert "not allowed" in text and "salaries" not in text


async def test_methods_partials_and_callable_objects_are_tools(model, run):
    tools = [tool(Shop(3).stock), tool(name="shop")(Shop(0)), tool(functools.partial(price, currency="EUR"))]
    model.say([tool_call(name, name, item="pen") for name in ("stock", "shop", "price")], "done")
    await run(chatting(tools=tools))
    assert [text for _, text in results(model.requests[1])] == ["3 pen", "called for pen", "pen in EUR"]
    assert all(list(one["function"]["parameters"]["properties"]) == ["item"] for one in model.requests[0]["tools"])


async def test_model_gets_a_whole_table_or_the_type_that_cannot_be_sent(model, run):
    model.say([tool_call("table", "a"), tool_call("opaque", "b")], "done")
    await run(chatting(tools=[table, opaque, wait]))
    (_, whole), (_, refused) = results(model.requests[1])
    assert json.loads(whole) == {"n": list(range(100))}
    assert refused.startswith("Error:") and "at rows[0] a value of the type object" in refused
    schemas = {one["function"]["name"]: one["function"]["parameters"] for one in model.requests[0]["tools"]}
    assert schemas["wait"]["properties"]["length"]["description"] == "in minutes"


async def test_array_scalar_keeps_its_truth(run):
    assert value(await run(doing(lambda ctx: ctx.call(is_late)))) is False


@pytest.mark.parametrize(("result", "text"), [([{"paid": pandas.NaT}], '"paid"'), (object(), "The call succeeded")])
async def test_side_effect_that_returned_has_happened(model, run, result, text):
    made = []

    @tool(side_effect=True)
    def book():
        made.append(1)
        return result

    model.say([tool_call("book", "a")], [tool_call("book", "b")], "done")
    assert value(await run(chatting(tools=[book]))) == "done"
    assert made == [1] and text in results(model.requests[1])[0][1]


async def test_new_system_prompt_replaces_the_one_that_system_put_there(model, run):
    async def body(ctx):
        first = await ctx.llm.chat("one", system="Be brief")
        return (await ctx.llm.chat([*first.messages, {"role": "user", "content": "two"}], system="Be kind")).text

    model.say("1", "2")
    assert value(await run(doing(body))) == "2"
    assert [one["content"] for one in model.requests[1]["messages"]] == ["Be kind", "one", "1", "two"]


async def test_socks_proxy_is_no_obstacle_to_a_host_that_is_exempt(model, run, monkeypatch):
    for name, setting in (("ALL_PROXY", "socks5://127.0.0.1:1"), ("NO_PROXY", "127.0.0.1")):
        monkeypatch.setenv(name, setting)
        monkeypatch.setenv(name.lower(), setting)
    model.say("direct")
    assert value(await run(chatting())) == "direct"

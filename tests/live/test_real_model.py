"""Runs on Temporal against a real model. It is a small one, so these prove the protocol and not its judgement."""

import os

import pytest
from pydantic import BaseModel

from goalward import Agent, Completed, Context, tool
from goalward.examples import star_news
from goalward.models import OpenAIModel
from support.model_server import tool_call

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]

TEMPERATURES = {"Oslo": 3, "Cairo": 31, "Madrid": 24}


class Answer(BaseModel):
    text: str


class Person(BaseModel):
    name: str
    age: int


@tool
def get_temperature(city: str) -> str:
    """The temperature in a city now."""
    return f"{TEMPERATURES[city]} degrees in {city}"


@pytest.fixture(autouse=True)
def live_model(own_folder, monkeypatch):
    if "LIVE_BASE_URL" not in os.environ:
        pytest.fail("These tests need a model. Run them with `make test-live`.")
    monkeypatch.setenv("AGENT_MODEL", os.environ["LIVE_MODEL"])
    monkeypatch.setenv("AGENT_BASE_URL", os.environ["LIVE_BASE_URL"])


def chatting(prompt, tools=()):
    agent = Agent("live-chat")

    @agent.action()
    async def chat(ctx: Context) -> Answer:
        return Answer(text=(await ctx.llm.chat(prompt, tools=tools)).text)

    agent.goal("answered", Answer)
    return agent


def after_an_example(question, example):
    """A model this small calls a tool only after it has seen that done."""
    cities = list(example)
    calls = [tool_call("get_temperature", f"example{n}", city=city) for n, city in enumerate(cities)]
    results = [f"{degrees} degrees in {city}" for city, degrees in example.items()]
    return [
        {"role": "user", "content": f"What is the temperature in {' and '.join(cities)}?"},
        {"role": "assistant", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": f"example{n}", "content": text} for n, text in enumerate(results)),
        {"role": "assistant", "content": f"It is {' and '.join(results)}."},
        {"role": "user", "content": question},
    ]


def tool_uses(outcome):
    return [call for call in outcome.trace.steps[0].calls if call.type == "tool_called"]


@pytest.mark.parametrize("stream", ["true", "false"])
async def test_chat_is_answered_and_its_tokens_are_counted(run, monkeypatch, stream):
    monkeypatch.setenv("AGENT_STREAM", stream)
    outcome = await run(chatting("What is the capital of France?"))
    assert isinstance(outcome, Completed), outcome
    assert "Paris" in outcome.result.text
    assert outcome.usage.input_tokens > 0 and outcome.usage.output_tokens > 0
    assert outcome.usage.cost_usd is None


async def test_structured_output_fits_its_type(run):
    agent = Agent("live-extract")

    @agent.action()
    async def extract(ctx: Context) -> Person:
        return await ctx.llm.create(Person, "Maria is 34 years old. Give her name and age as JSON.")

    agent.goal("extracted", Person)
    outcome = await run(agent)
    assert isinstance(outcome, Completed), outcome
    assert outcome.result == Person(name="Maria", age=34)


async def test_tool_is_called_and_its_result_is_used(run):
    prompt = after_an_example("What is the temperature in Cairo?", {"Lima": 18})
    outcome = await run(chatting(prompt, [get_temperature]))
    assert isinstance(outcome, Completed), outcome
    assert [use.arguments for use in tool_uses(outcome)] == [{"city": "Cairo"}]
    assert "31" in outcome.result.text


async def test_two_calls_of_one_reply_are_both_answered(run):
    prompt = after_an_example("What is the temperature in Oslo and Madrid?", {"Lima": 18, "Tokyo": 12})
    outcome = await run(chatting(prompt, [get_temperature]))
    assert isinstance(outcome, Completed), outcome
    uses = tool_uses(outcome)
    assert sorted(use.arguments["city"] for use in uses) == ["Madrid", "Oslo"]
    assert len({use.ref.rpartition(".")[0] for use in uses}) == 1, "they came in different turns"
    assert "3" in outcome.result.text and "24" in outcome.result.text


async def test_star_news_reaches_its_goal(run):
    # Left alone, this model lists facts until its context is full. Favour the token that ends a last item.
    brief = OpenAIModel(os.environ["LIVE_MODEL"], name="brief", settings={"logit_bias": [['."', 4]]})
    outcome = await run(star_news.agent, {"name": "Betelgeuse"}, model=brief)
    assert isinstance(outcome, Completed), outcome
    assert [step.action for step in outcome.trace.steps] == ["research_star", "write_summary"]
    assert "Betelgeuse" in outcome.result.text

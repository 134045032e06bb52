"""Runs on Temporal against a real model. It is a small one, so these prove the protocol and not its judgement."""

import os

import pytest
from pydantic import BaseModel

from goalward import Agent, Attachment, Completed, Context, tool
from goalward.evals import Variant, evaluate
from goalward.examples import star_news
from goalward.models import OpenAIModel
from support.files import png
from support.model_server import tool_call

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]

IS_HOSTED = "LIVE_BASE_URL" not in os.environ
_FOR_MODELS = ("AGENT_", "OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_")
CALLER_S_VARIABLES = {name: value for name, value in os.environ.items() if name.startswith(_FOR_MODELS)}
"""Read now, since each test starts without them."""
BRIEF = {"logit_bias": [['."', 4]]}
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


@pytest.fixture(autouse=True, params=os.environ.get("LIVE_APIS", "chat").split(","))
def api(request, own_folder, monkeypatch):
    """Each test runs over each of llama.cpp's APIs, or once with the caller's own settings for a hosted model."""
    if "LIVE_MODEL" not in os.environ:
        pytest.fail("These tests need a model. Run them with `make test-live`.")
    name, url = os.environ["LIVE_MODEL"], os.environ.get("LIVE_BASE_URL")
    if url is None:
        variables = {**CALLER_S_VARIABLES, "AGENT_MODEL": name}
    elif request.param == "anthropic":
        own = {"ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_API_KEY": "not-needed"}
        variables = {**own, "AGENT_MODEL": f"anthropic:{name}"}
    else:
        variables = {"AGENT_MODEL": name, "AGENT_BASE_URL": url, "AGENT_API": request.param}
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    return request.param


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
    assert IS_HOSTED or outcome.usage.cost_usd is None


async def test_structured_output_fits_its_type(run, api):
    agent = Agent("live-extract")

    @agent.action()
    async def extract(ctx: Context) -> Person:
        # llama.cpp enforces a schema only over chat completions.
        example = ["Tom is 51 years old.", {"role": "assistant", "content": '{"name": "Tom", "age": 51}'}]
        return await ctx.llm.create(Person, [*example * (api != "chat"), "Maria is 34 years old."])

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


async def test_text_file_is_read(run):
    note = Attachment(b"The password is walrus.", "text/plain", "note.txt")
    outcome = await run(chatting([note, "What is the password in the note?"]))
    assert isinstance(outcome, Completed), outcome
    assert "walrus" in outcome.result.text.lower()


async def test_image_is_taken_or_refused_by_its_name(run):
    outcome = await run(chatting(["Describe this in one line.", Attachment(png(64), "image/png", "noise.png")]))
    assert (IS_HOSTED and isinstance(outcome, Completed)) or "noise.png" in outcome.reason


async def test_star_news_reaches_its_goal(run, api):
    if api != "chat":
        pytest.skip("llama.cpp enforces no schema over this API, and so small a model needs that")
    # Left alone, this model lists facts until its context is full. Favour the token that ends a last item.
    brief = None if IS_HOSTED else OpenAIModel(os.environ["LIVE_MODEL"], name="brief", settings=BRIEF)
    outcome = await run(star_news.agent, {"name": "Betelgeuse"}, model=brief)
    assert isinstance(outcome, Completed), outcome
    assert [step.action for step in outcome.trace.steps] == ["research_star", "write_summary"]
    assert "Betelgeuse" in outcome.result.text


def after_reading_a_manual(question):
    """An example of `read_result`, for the same reason as above."""
    said = [
        (
            "manual",
            {"topic": "oven"},
            'Oven manual.\n[Cut off. To read on, call:]\nread_result(id="r000000000001", offset=12)',
        ),
        ("read_result", {"id": "r000000000001", "offset": 12}, "The code is 1234.\n[This is the end.]"),
    ]
    messages = [{"role": "user", "content": "What is the code of the oven?"}]
    for n, (name, arguments, result) in enumerate(said):
        messages.append({"role": "assistant", "tool_calls": [tool_call(name, f"example{n}", **arguments)]})
        messages.append({"role": "tool", "tool_call_id": f"example{n}", "content": result})
    return [*messages, {"role": "assistant", "content": "The code is 1234."}, {"role": "user", "content": question}]


@tool
def manual(topic: str) -> str:
    """The manual of a machine."""
    return "Safe manual. " + "Keep it dry. " * 32 + "The code is 7391."


async def test_a_stored_result_is_read(run):
    outcome = await run(
        chatting(after_reading_a_manual("What is the code of the safe?"), [manual]), max_result_bytes=440
    )
    assert isinstance(outcome, Completed), outcome
    assert [use.tool for use in tool_uses(outcome)][:2] == ["manual", "read_result"]
    assert "7391" in outcome.result.text


SMALL_TALK = """Weather is what the air does at one place and time. The sun warms the ground unevenly, so warm air
rises and cooler air flows in below it, which we feel as wind. Rising air cools, and the water in it gathers into
droplets that make clouds. When the droplets grow heavy they fall as rain, or in winter as snow. Coasts have mild
seasons, because the sea stores heat and gives it back slowly. Deserts are hot by day and cold by night, since no cloud
holds their warmth in. Mountains force air upwards, and so one side is often green while the other stays dry.
Forecasters measure pressure, humidity and temperature at thousands of stations, and add what balloons, ships and
satellites report. Computers then work out how the air will move. A forecast for tomorrow is nearly always right, but
small errors grow, and after ten days little can be said. Farmers plan their harvest by it, pilots choose their routes,
and cities salt their roads before a frost. Thunderstorms form on humid afternoons, when a column of air climbs many
kilometres. Ice and water rub together inside it, and the charge escapes as lightning. Fog is simply a cloud that lies
on the ground, most often in valleys after a clear night. Climate is the average of all this over thirty years or more,
so a single cold week tells us nothing about it. People have kept weather diaries for centuries, and those old records
help scientists to see how summers and winters have changed. In the tropics the year has a wet and a dry season, and
near the poles the sun does not rise for months. A barometer that falls quickly warns of a storm, and sailors have
trusted that sign for three hundred years. Dew in the morning usually promises a fine day, as it needs a calm and
cloudless night. Hail can flatten a field of wheat in minutes, and some growers spread nets over their orchards."""


async def test_a_task_is_finished_after_a_compaction(run):
    *example, question = after_an_example("What is the temperature in Cairo?", {"Lima": 18})
    prompt = ["Tell me about the weather.", {"role": "assistant", "content": SMALL_TALK}, *example, question]
    outcome = await run(chatting(prompt, [get_temperature]), max_history_tokens=800)
    assert isinstance(outcome, Completed), outcome
    assert outcome.trace.steps[0].compactions[0].summarised and "31" in outcome.result.text


class Country(BaseModel):
    name: str


async def test_evaluation_compares_two_prompts():
    def asking(form):
        agent = Agent("live-capitals")

        @agent.action()
        async def name_capital(country: Country, ctx: Context) -> Answer:
            said = await ctx.llm.chat(
                form.format(country.name), settings={"temperature": 0, "max_tokens": 200, **BRIEF}
            )
            return Answer(text=said.text)

        agent.goal("answered", Answer)
        return agent

    def names_it(case, trace):
        return trace.status == "completed" and case.data in trace.result["text"]

    capitals = {
        "France": "Paris",
        "Italy": "Rome",
        "Japan": "Tokyo",
        "Spain": "Madrid",
        "Egypt": "Cairo",
        "Peru": "Lima",
    }
    cases = [{"input": country, "data": city} for country, city in capitals.items()]
    clear, vague = asking("What is the capital of {}?"), asking("Say hello to my friend {}.")
    variants = {"clear": Variant(), "vague": Variant(agent=vague)}
    report = await evaluate(clear, cases, scorers=[names_it], variants=variants, at_once=1)
    assert (report.failures, report.comparisons[0].verdict) == ([], "worse")

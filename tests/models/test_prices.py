"""List prices are looked up offline: the hosted addresses here are never contacted."""

import itertools
import re

import genai_prices
import pytest
from genai_prices.data import providers

from goalward.models import ModelResponse, OpenAIModel, Price, ProviderModel
from goalward.models.estimates import estimate_input
from goalward.models.pricing import Pricer
from support.model_server import Raw, completion

from .kit import chatting, hello, reply, value

LOCAL = "http://127.0.0.1:1/v1"
DETAILED = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "total_tokens": 1500,
    "prompt_tokens_details": {"cached_tokens": 600},
    "completion_tokens_details": {"reasoning_tokens": 400},
}


def pricer(name, base_url=LOCAL, prices=None, **options):
    return Pricer(OpenAIModel(name, base_url=base_url, **options), prices or {})


async def test_cached_and_reasoning_tokens_are_priced_from_the_list(model, run, both_ways):
    model.say(reply(content="Hi", usage=DETAILED))
    usage = (await run(chatting())).usage
    assert (usage.input_tokens, usage.cached_tokens) == (1000, 600)
    assert (usage.output_tokens, usage.reasoning_tokens) == (500, 400)
    assert usage.cost_usd == pytest.approx((400 * 0.15 + 600 * 0.075 + 500 * 0.6) / 1e6)


@pytest.mark.parametrize(("cached", "cost"), [({"cached_input": 1}, 14_600e-6), ({}, 20_000e-6)])
async def test_prices_option_overrides_the_list(model, run, cached, cost):
    model.say(reply(content="Hi", usage=DETAILED))
    outcome = await run(chatting(), prices={"gpt-4o-mini": {"input": 10, "output": 20, **cached}})
    assert outcome.usage.cost_usd == pytest.approx(cost)


@pytest.mark.parametrize(("name", "answer"), [("unheard-of", "Hi"), ("gpt-4o-mini", reply(content="Hi", usage=None))])
async def test_unknown_price_or_count_is_shown_as_unknown(model, run, name, answer):
    model.say(answer)
    outcome = await run(chatting(), model=name)
    assert value(outcome) == "Hi"
    assert outcome.usage.cost_usd is None and "cost unknown" in str(outcome.usage)


async def test_unpriced_model_under_a_budget_is_refused_before_any_request(model, run):
    outcome = await run(chatting(), model="llama3.2", budget_usd=1)
    assert "llama3.2 has no known price" in outcome.reason and model.requests == []


@pytest.mark.parametrize(
    "name",
    ["deepseek-r1:8b", "deepseek-r1", "gpt-oss-20b", "gemma-3-27b-it", "mistral-7b", "phi-4", "kimi-k2", "glm-4.5"],
)
def test_open_weights_at_an_unknown_address_have_no_price(name):
    assert not pricer(name).known


def test_open_weights_at_a_known_host_have_its_price():
    assert pricer("deepseek-chat", "https://api.deepseek.com").cost(1000, 1000) > 0


@pytest.mark.parametrize(
    ("name", "base_url"),
    [
        ("whisper-1", "https://api.openai.com/v1"),
        ("tts-1", LOCAL),
        ("gemini-2.5-pro-exp-03-25", "https://openrouter.ai/api/v1"),
        ("text-embedding-3-small", "https://api.openai.com/v1"),
        ("x-ai/grok-4.1-fast:free", "https://openrouter.ai/api/v1"),
    ],
)
def test_listed_model_without_token_prices_is_unknown(name, base_url):
    unpriced = pricer(name, base_url)
    assert not unpriced.known and unpriced.cost(1000, 1000) is None


def test_price_by_name_wins_over_price_by_id_and_that_over_the_models_own():
    own, prices = Price(input=1, output=0), {"m": Price(input=2, output=0), "named": Price(input=3, output=0)}
    assert pricer("m", price=own).cost(10**6, 0) == 1
    assert pricer("m", prices=prices, price=own).cost(10**6, 0) == 2
    assert Pricer(OpenAIModel("m", name="named", price=own), prices).cost(10**6, 0) == 3


@pytest.mark.parametrize("host", ["api.openai.com", "api.anthropic.com", "api.deepseek.com", "openrouter.ai"])
def test_every_listed_price_is_summed_as_the_library_sums_it(host):
    url = f"https://{host}/api/v1"
    provider = next(p for p in providers if re.match(p.api_pattern, url))
    known = [m.id for m in provider.models if m.is_match(m.id) and pricer(m.id, url).known]
    assert known
    for name, sent in itertools.product(known, (1000, 900_000)):
        usage = genai_prices.Usage(input_tokens=sent, output_tokens=70, cache_read_tokens=300)
        expected = genai_prices.calc_price(usage, name, provider_api_url=url).total_price
        assert pricer(name, url).cost(sent, 70, 300) == pytest.approx(float(expected)), name


def test_price_of_zero_is_known():
    free = pricer("m", price=Price(input=0, output=0))
    assert free.known and free.cost(5, 5) == 0 and free.output_cap(hello(), 0) is None


def test_more_cached_tokens_than_input_tokens_cost_no_less_than_all_cached():
    assert pricer("gpt-4o-mini").cost(10, 0, 99) == pricer("gpt-4o-mini").cost(10, 0, 10) > 0


def test_output_is_capped_to_what_is_left_after_the_prompt():
    dear, prompt = pricer("m", price=Price(input=1e6, output=2e6)), estimate_input(hello())
    assert [dear.output_cap(hello(), prompt + left) for left in (-1, 1.9, 2, 21)] == [0, 0, 1, 10]


def test_budget_is_charged_the_counts_that_are_known_and_an_estimate_for_the_rest():
    dear = pricer("m", price=Price(input=1e6, output=1e6))
    spends = [dear.spend(hello(), ModelResponse("Hi", **counts)) for counts in ({}, {"output_tokens": 900})]
    assert [spend.usage.cost_usd for spend in spends] == [None, None]
    guessed, counted = (spend.charged - estimate_input(hello()) for spend in spends)
    assert 0 < guessed < 10 and counted == 900


@pytest.mark.parametrize(
    ("asked", "answered", "times"),
    [("priority", None, 2), ("flex", None, 0.5), ("priority", "default", 1), (None, "priority", 2)],
)
async def test_service_tier_has_its_own_price(model, run, asked, answered, times):
    model.say(Raw(completion("Hi")), Raw({**completion("Hi"), "service_tier": answered}))
    standard = (await run(chatting(model="gpt-5"))).usage.cost_usd
    tiered = OpenAIModel("gpt-5", name="tiered", settings={"service_tier": asked} if asked else {})
    assert (await run(chatting(model=tiered))).usage.cost_usd == pytest.approx(standard * times)


def test_fast_mode_costs_more_and_a_tier_with_no_list_price_is_unknown():
    def cost(name, tier):
        return Pricer(ProviderModel(name), {}, tier).cost(1000, 1000)

    assert cost("anthropic:claude-opus-4-8", "fast") > cost("anthropic:claude-opus-4-8", None)
    assert cost("anthropic:claude-haiku-4-5", "fast") is None

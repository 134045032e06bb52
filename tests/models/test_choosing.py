"""Named models, fallbacks, users' own models, and a worker's throttle."""

import asyncio
import threading

import pytest

from goalward import DefinitionError, tool
from goalward.core.limits import MODEL_ATTEMPTS
from goalward.models import Model, ModelError, ModelResponse, OpenAIModel, Price, ToolCall
from support.model_server import Hold
from support.waiting import until

from .kit import chatting, doing, error, value


class Own(Model):
    def __init__(self, answer, **options):
        super().__init__("own", **options)
        self.answer, self.requests = answer, []

    async def complete(self, request):
        self.requests.append(request)
        return self.answer(request)


@tool
def double(number: int) -> int:
    """Twice the number."""
    return 2 * number


async def test_each_named_model_has_its_own_endpoint_and_key(model, second, run):
    OpenAIModel("big-1", name="smart", base_url=second.url, api_key="second-key")
    model.always = second.always = lambda request: request["model"]

    async def body(ctx):
        return [(await ctx.llm.chat("Hello", model=name)).text for name in (None, "smart", "gpt-4o")]

    outcome = await run(doing(body))
    assert value(outcome) == ["gpt-4o-mini", "big-1", "gpt-4o"] == list(outcome.usage.models)
    assert "Bearer second-key" in second.headers[0].values() and "second-key" not in str(model.headers)


@pytest.mark.slow
async def test_calls_model_wins_over_the_runs_and_that_over_the_agents(model, run):
    model.always = lambda request: request["model"]
    assert value(await run(chatting(agent={"model": "a"}))) == "a"
    assert value(await run(chatting(agent={"model": "a"}), model="b")) == "b"
    assert value(await run(chatting(agent={"model": "a"}, model="c"), model="b")) == "c"


async def test_bare_name_uses_the_settings_of_the_worker_that_serves_it(model, second, run, monkeypatch):
    model.say("first")
    second.say("second")
    assert value(await run(chatting())) == "first"
    monkeypatch.setenv("AGENT_BASE_URL", second.url)
    assert value(await run(chatting())) == "second"


async def test_fallbacks_are_tried_in_order_each_with_its_own_retries(model, run):
    model.always = lambda request: {"down": error(500), "gone": error(404)}.get(request["model"], "Hi")
    outcome = await run(chatting(), model=["down", "gone", "up", "spare"])
    assert value(outcome) == "Hi" and outcome.usage.models == ("up",)
    assert [request["model"] for request in model.requests] == ["down"] * MODEL_ATTEMPTS + ["gone", "up"]


async def test_run_names_the_cause_for_every_model_that_failed(model, run):
    model.say(error(404, "unheard of"), error(402, "pay first"))
    reason = (await run(chatting(), model=["a", "b"])).reason
    assert "a: HTTP 404: unheard of" in reason and "b: HTTP 402: pay first" in reason


def test_two_models_of_one_name_cannot_share_a_list(model, second):
    with pytest.raises(DefinitionError, match='Two models are named "m"'):
        chatting(agent={"model": [OpenAIModel("m", base_url=server.url) for server in (model, second)]})


async def test_own_model_gets_tools_normalising_and_pricing(run):
    def answer(request):
        request.on_text("…")
        last, counts = request.messages[-1], {"input_tokens": 10, "output_tokens": 5}
        if last.role == "tool":
            return ModelResponse(f"<think>hm</think>It is {last.text}", **counts)
        return ModelResponse(tool_calls=[ToolCall(name=request.tools[0].name, arguments='{"number": 21}')], **counts)

    outcome = await run(chatting(tools=[double], agent={"model": Own(answer, price=Price(input=1, output=2))}))
    assert value(outcome) == "It is 42"
    assert outcome.usage.cost_usd == pytest.approx(40e-6)


@pytest.mark.parametrize("retryable", [True, False])
async def test_own_model_says_what_may_be_retried(run, retryable):
    def answer(request):
        raise ModelError("busy", retryable=retryable, retry_after=0.001)

    own = Own(answer)
    assert "own: busy" in (await run(chatting(model=own))).reason
    assert len(own.requests) == (MODEL_ATTEMPTS if retryable else 1)


async def test_exception_in_own_model_is_retried(run):
    own = Own(lambda request: ModelResponse(str(1 / (len(own.requests) - 1))))
    assert value(await run(chatting(model=own))) == "1.0"


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (lambda request: "Hi", "must return a ModelResponse"),
        (lambda request: ModelResponse(None), "text must be a string"),
        (lambda request: ModelResponse(tool_calls=[{"name": "f"}]), "ToolCall"),
        (lambda request: ModelResponse("Hi", finish="max_tokens"), "finish is"),
        (lambda request: ModelResponse("Hi", input_tokens=-5), "token count"),
    ],
)
async def test_mistake_in_own_model_is_named_and_not_retried(run, answer, said):
    own = Own(answer)
    assert said in (await run(chatting(model=own))).reason
    assert len(own.requests) == 1


async def test_own_model_that_blocks_does_not_stop_the_worker(serving):
    released = threading.Event()
    own = Own(lambda request: ModelResponse(str(released.wait(30))))
    async with serving(agent := chatting(model=own)) as client:
        started = await client.start(agent)
        await until(lambda: own.requests)  # This test shares the worker's loop.
        released.set()
        assert value(await started.outcome()) == "True"


async def test_subclass_of_the_openai_model_works(model, run):
    class Loud(OpenAIModel):
        async def complete(self, request):
            return ModelResponse((await super().complete(request)).text.upper())

    model.say("Hi")
    assert value(await run(chatting(model=Loud("m")))) == "HI"


async def all_three_are_in_the_worker(client, runs):
    async def calling():
        for started in runs:
            handle = client.connection.temporal.get_workflow_handle((await started.trace()).run)
            pending = (await handle.describe()).raw_description.pending_activities
            if not any(one.activity_type.name == "model" and one.HasField("last_started_time") for one in pending):
                return False
        return True

    await until(calling)


@pytest.mark.parametrize("limit", ["AGENT_CALLS_AT_ONCE", "AGENT_CALLS_PER_MINUTE"])
async def test_workers_limit_holds_across_runs(model, serving, monkeypatch, limit):
    monkeypatch.setenv(limit, "2")
    model.always = hold = Hold("Hi")
    async with serving(agent := chatting()) as client:
        runs = [await client.start(agent) for _ in range(3)]
        await all_three_are_in_the_worker(client, runs)
        await until(lambda: len(model.requests) >= 2)
        assert len(model.requests) == 2
        hold.released.set()
        ending = asyncio.as_completed([started.outcome() for started in runs])
        assert [value(await next(ending)) for _ in range(2)] == ["Hi", "Hi"]
        if limit == "AGENT_CALLS_AT_ONCE":
            assert value(await next(ending)) == "Hi"
        else:
            assert len(model.requests) == 2
            for started in runs:
                if (await started.trace()).is_open:
                    await started.cancel()
            await next(ending)


async def test_call_that_fails_frees_its_place(model, run, monkeypatch):
    monkeypatch.setenv("AGENT_CALLS_AT_ONCE", "1")
    model.say(error(500), "Hi")
    assert value(await run(chatting())) == "Hi"

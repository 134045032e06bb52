"""A run outwaits a model's outage where it would otherwise end."""

import pytest

from goalward import Agent, Completed, Context, Escalate, Fail, Replan, Retry, tool
from goalward.core.limits import MODEL_ATTEMPTS
from goalward.models import Model
from goalward.workflows.run.patience import next_pause
from support.messages import Ask, Report, one_action
from support.model_server import Raw, tool_call
from support.waiting import failed_checks, replay, steps, until

DOWN = Raw({"error": {"message": "overloaded"}}, 503, {"Retry-After": "0.01"})
looks = []


@tool
def look() -> int:
    looks.append(len(looks))
    return len(looks)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("goalward.workflows.run.patience._FIRST_PAUSE", 0.2)
    looks.clear()


async def talk(ctx):
    return (await ctx.llm.chat("first")).text + (await ctx.llm.chat("second", tools=[look])).text


@pytest.mark.parametrize(
    "action",
    [{"supervision": one} for one in (Replan(), Fail(), Retry(10, backoff=10), Escalate())]
    + [{"side_effect": True, "idempotent": True}],
    ids=["replan", "fail", "retry", "escalate", "side effect"],
)
@pytest.mark.slow
async def test_run_waits_and_goes_on_from_the_failed_call(serving, model, action):
    model.say("a", [tool_call("look", "c")])
    model.always = DOWN
    async with serving(agent := one_action(talk, action=action, max_steps=1)) as client:
        client.is_attended = False
        run = await client.start(agent, {})

        async def has_waited_twice():
            trace = await run.trace()
            return len(trace.steps) > 2 and trace.delay

        assert (await until(has_waited_twice)).startswith(
            "waiting up to 600 s for the model of work: gpt-4o-mini: HTTP 503"
        )
        model.always = "b"
        outcome = await run.outcome()
        await replay(client, run)
    assert (outcome.result.text, failed_checks(outcome.trace), len(outcome.trace.delays)) == ("ab", [], 1)
    assert (model.prompts.count("first"), model.prompts.count("second"), looks) == (1, 1, [0])
    assert outcome.usage.input_tokens == 3 * 30 and len({step.idempotency_key for step in outcome.trace.steps}) == 1


def two_routes(second):
    agent = one_action(lambda ctx: ctx.llm.chat("go"), patience=600)
    agent.action(name="other", cost=2, inputs=[Ask], output=Report)(lambda ask: second())
    return agent


@pytest.mark.slow
async def test_other_route_comes_first(run, model):
    model.always = DOWN
    outcome = await run(two_routes(Report), {})
    assert (steps(outcome), outcome.trace.delays) == (["work!", "other"], ())


async def test_run_waits_for_the_first_route_once_the_other_has_failed_for_good(run, model):
    model.say(*[DOWN] * MODEL_ATTEMPTS, "up again")
    assert steps(await run(two_routes(lambda: 1 / 0), {})) == ["work!", "other!", "work"]


@pytest.mark.slow
async def test_patience_runs_out_and_the_reason_says_so(run, model):
    model.always = DOWN
    outcome = await run(one_action(talk), {}, patience=0.5)
    assert outcome.status == "stuck" and outcome.reason.endswith("the run waited 0.5 s for the model.")


@pytest.mark.parametrize(("reply", "options"), [(DOWN, {}), (Raw({"error": "no such key"}, 401), {"patience": 600})])
@pytest.mark.slow
async def test_neither_a_waiting_caller_nor_a_lasting_fault_is_kept_waiting(temporal, model, reply, options):
    model.always = reply
    outcome = await one_action(talk).run({}, **options)
    assert (steps(outcome), outcome.trace.delays) == (["work!"], ())


async def test_cancel_ends_the_wait_and_names_a_side_effect_that_was_under_way(serving, model, monkeypatch):
    monkeypatch.setattr("goalward.workflows.run.patience._FIRST_PAUSE", 600)
    model.always = DOWN
    async with serving(agent := one_action(talk, "patient", {"side_effect": True}, patience=600)) as client:
        run = await client.start(agent, {})

        async def is_listed_as_delayed():
            return any(listed.delay for listed in await client.runs(agent=agent, state="running"))

        await until(is_listed_as_delayed)
        await run.cancel()
        outcome = await run.outcome()
    assert outcome.status == "cancelled" and "the outcome of work is unknown" in outcome.reason


@pytest.mark.slow
async def test_bug_in_a_model_class_is_no_outage(run):
    class Buggy(Model):
        async def complete(self, request):
            raise KeyError("choices")

    outcome = await run(one_action(talk, model=Buggy("buggy")), {}, patience=600)
    assert (outcome.status, outcome.trace.delays) == ("stuck", ())


async def test_sub_run_has_its_parents_patience_and_frees_its_parents_slot(serving, model):
    inner, outer, model.always = one_action(talk, "inner"), Agent("outer", patience=600), DOWN

    @outer.action
    async def delegate(ask: Ask, ctx: Context) -> Report:
        return await ctx.run(inner, ask)

    outer.goal("done", Report)
    async with serving(outer) as client:
        run = await client.start(outer, {})

        async def is_set_aside():
            return len(model.requests) >= MODEL_ATTEMPTS and not await run.activities()

        await until(is_set_aside)
        model.always = "a"
        assert isinstance(await run.outcome(), Completed)


def test_pauses_grow_differ_by_jitter_and_add_up_to_the_patience():
    pauses = []
    while pause := next_pause(sum(pauses), 600, 0.5):
        pauses.append(pause)
    assert sum(pauses) == pytest.approx(600) and pauses[:-1] == sorted(pauses[:-1]) and max(pauses) == 60
    assert next_pause(100, 600, 0) < next_pause(100, 600, 1)

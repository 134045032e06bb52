"""No input, exception or size leaves a run open."""

import asyncio
import itertools
import json

import pytest
from temporalio.client import WorkflowFailureError

from goalward import Agent, Failed, GoalwardError, Retry, Stuck
from goalward.core.limits import MAX_MESSAGE_BYTES
from goalward.examples import star_news
from goalward.protocol.record import raw_json
from support.messages import Ask, Report, one_action
from support.model_server import Hold
from support.waiting import failed_checks, request_of, until

STAR = '{"name": "Vega"}'


@pytest.mark.parametrize(
    ("agent", "args", "says"),
    [
        ("star-news", ['{"nmae": "Vega"}'], 'input has no field "nmae". Did you mean "name"? Valid fields: name.'),
        ("star-news", ['{"name": 7}'], 'input field "name" should be a valid string, not 7.'),
        ("star-news", ['"Vega"'], 'input should be an object with the fields name, not "Vega".'),
        ("star-news", ["{}"], 'input lacks the field "name".'),
        ("star-news", [], "input is missing. Pass Star as JSON, with the fields name."),
        ("star-news", ["{name"], "input is not JSON"),
        ("star-news", ["[" * 5000 + "]" * 5000], "input nests deeper than the limit of 100 levels."),
        ("star-news", ['{"name": "\\ud800"}'], "input "),
        ("star-news", [b"\x00"], "input must be JSON, but its encoding is binary/plain."),
        ("star-news", [STAR, '{"goal": "x"}'], 'there is no goal "x". Valid goals: star-summary-ready.'),
        ("star-news", [STAR, '{"max_step": 1}'], 'there is no option "max_step". Did you mean "max_steps"?'),
        ("star-news", [STAR, '{"max_steps": 0}'], 'option "max_steps" should be greater than or equal to 1, not 0.'),
        ("star-news", [STAR, '{"supervision": "retyr"}'], 'Did you mean "retry"?'),
        ("star-news", [STAR, "[]"], "the options must be an object"),
        ("star-news", [STAR, "{}", "{}"], "a run takes two inputs"),
        ("star-new", [STAR], 'serves that agent. Did you mean "star-news"? Valid agents: star-news.'),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_bad_start_fails_in_one_sentence(serving, queue, agent, args, says):
    async with serving(star_news.agent) as client:
        raw = [raw_json(arg) if isinstance(arg, str) else arg for arg in args]
        with pytest.raises(WorkflowFailureError) as failure:
            await client.connection.temporal.execute_workflow(agent, args=raw, id=queue, task_queue=queue)
        trace = await client.get_run(queue).trace()
    error = failure.value.cause
    assert (error.type, error.details[0]["status"], error.details[0]["reason"]) == ("Failed", "failed", error.message)
    assert error.message.startswith(f"{agent}: ") and says in error.message and "\n" not in error.message
    assert json.loads(trace.model_dump_json())["reason"] == error.message
    assert failed_checks(trace) == []


@pytest.mark.parametrize(("verdict", "says"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: "no", "True or False")])
async def test_broken_predicate_fails_the_run(run, verdict, says):
    def ready(ask: Ask) -> bool:
        return verdict()

    outcome = await run(one_action(None, action={"requires": [ready]}), Ask())
    assert isinstance(outcome, Failed) and 'the condition "ready"' in outcome.reason and says in outcome.reason


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: "text", "it returned str, not Report"),
        (lambda: None, "it returned None, not Report"),
        (lambda: Report(text="x" * MAX_MESSAGE_BYTES), "Report is too large"),
        (lambda: Report.model_construct(text=7), "Report cannot be stored as JSON"),
    ],
)
async def test_unusable_output_is_not_retried(run, make, says):
    agent, tries = Agent("output"), []
    agent.action(name="go", inputs=[], output=Report, supervision=Retry(3, 0))(lambda: tries.append(1) or make())
    agent.goal("done", Report)
    outcome = await run(agent)
    assert isinstance(outcome, Stuck) and says in outcome.reason and tries == [1]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "error",
    [
        SystemExit(1),
        KeyboardInterrupt(),
        asyncio.CancelledError(),
        ValueError("\ud800" + "x" * 3_000_000),
        Unprintable(),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_any_exception_fails_only_its_action(run, error):
    async def body(ctx):
        raise error

    outcome = await run(one_action(body), Ask())
    assert type(error).__name__ in outcome.reason and len(outcome.reason) < 1000


async def test_cancel_during_a_model_call_ends_the_run(serving, model):
    model.say(hold := Hold())
    async with serving(star_news.agent) as client:
        run = await client.start("star-news", {"name": "Vega"})
        await until(hold.reached.is_set)
        await run.cancel()
        outcome = await run.outcome()
        described = await client.connection.temporal.get_workflow_handle(run.id).describe()
        assert (await run.result()).status == "cancelled"
        with pytest.raises(GoalwardError, match="already ended"):
            await run.cancel()
    assert (type(outcome), outcome.trace.status, described.status.name) == (Failed, "cancelled", "CANCELED")
    assert [step.status for step in outcome.trace.steps] == ["interrupted"]
    assert failed_checks(outcome.trace) == []


async def test_missing_model_names_the_variables(run):
    outcome = await run(star_news.agent, {"name": "Vega"})
    assert "AGENT_MODEL" in outcome.reason and "AGENT_API_KEY" in outcome.reason


async def test_input_beyond_the_limit_is_refused_before_a_run_starts(client):
    with pytest.raises(GoalwardError, match="too large"):
        await client.start("star-news", {"name": "x" * MAX_MESSAGE_BYTES})


async def test_stray_signal_does_not_wedge_a_run(serving):
    async with serving(agent := one_action(lambda ctx: asyncio.sleep(0), action={"approval": True})) as client:
        request = await request_of(run := await client.start(agent, Ask()))
        for name, args in itertools.product(["undone", "sub_run_status", "other"], [[], ["x"], [1, 2]]):
            await client.connection.temporal.get_workflow_handle(run.id).signal(name, args=args)
        await run.approve(request.id)
        assert (await run.result()).status == "completed"

"""`list[X]` messages, and actions that run on each item."""

import asyncio

import pytest
from pydantic import BaseModel
from temporalio.api.sdk.v1 import WorkflowMetadata

from goalward import Agent, Completed, Context, Failed, NotApplied, Retry, Stuck, tool
from goalward.authoring.definition.read_input import input_schema
from goalward.errors import DefinitionError
from goalward.workflows.capacity import Capacity
from support.messages import Ask, Report
from support.waiting import executions, failed_checks, open_requests, replay, reset, steps, until


class Part(BaseModel):
    number: int
    text: str = ""


class Finding(BaseModel):
    number: int
    text: str = ""


class Batch:
    """Split into `numbers`, run `does` on each, and merge."""

    def __init__(self, numbers, does=None, merges=None, text="", **options):
        self.agent, self.numbers, self.runs, self.keys = Agent("batch"), list(numbers), [], {}

        @self.agent.action
        def split(ask: Ask) -> list[Part]:
            return [Part(number=number, text=text) for number in self.numbers]

        @self.agent.action(each=Part, **options)
        async def work(part: Part, ask: Ask, ctx: Context) -> Finding:
            self.runs.append(part.number)
            self.keys.setdefault(part.number, []).append(ctx.idempotency_key)
            if does:
                await does(part.number, ctx)
            return Finding(number=part.number, text=part.text + ask.text)

        @self.agent.action
        def merge(findings: list[Finding]) -> Report:
            assert type(findings) is list
            return Report(text=(merges or str)([finding.number for finding in findings]))

        self.agent.goal("done", Report)


def failing(bad, error=OSError):
    async def does(number, ctx):
        if number in bad:
            raise error(f"no {number}")

    return does


async def test_results_keep_the_order_of_the_items_whatever_ends_first(run):
    ended = []

    async def last_first(number, ctx):
        while len(ended) < 4 - number:
            await asyncio.sleep(0.01)
        ended.append(number)

    outcome = await run(Batch(range(5), last_first).agent, Ask())
    step = outcome.trace.steps[1]
    assert (ended, outcome.result.text) == ([4, 3, 2, 1, 0], "[0, 1, 2, 3, 4]")
    assert steps(outcome) == ["split", "work", "merge"] and str(step.item_count) == "5 of 5 items finished"
    assert [(item.item, item.inputs[0].data["number"]) for item in step.items] == [(n + 1, n) for n in range(5)]


async def test_empty_list_gives_an_empty_list_and_equal_items_each_run(run):
    assert (await run(Batch([]).agent, Ask())).result.text == "[]"
    batch = Batch([7, 7, 7], side_effect=True)
    assert (await run(batch.agent, Ask())).result.text == "[7, 7, 7]" and len(set(batch.keys[7])) == 3


@pytest.mark.parametrize(("at_once", "expected"), [(None, 8), (3, 3), (30, 30)])
async def test_at_once_items_run_together_and_temporal_ui_counts_them(serving, at_once, expected):
    is_open = []

    async def held(number, ctx):
        while number >= 2 and not is_open:
            await asyncio.sleep(0.01)

    batch = Batch(range(40), held, at_once=at_once)
    async with serving(batch.agent) as client:
        run = await client.start(batch.agent, Ask())
        await until(lambda: len(batch.runs) >= expected + 2)
        details = (
            await run._handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
        ).current_details
        assert "work: 2 of 40 finished" in details and len((await run.trace()).steps[1].items) == expected + 2
        is_open.append(True)
        assert isinstance(await run.outcome(), Completed)


async def test_tolerated_failures_are_left_out_and_one_more_fails_the_step(run):
    outcome = await run(Batch(range(5), failing({1, 3}), tolerate=2).agent, Ask())
    assert outcome.result.text == "[0, 2, 4]" and outcome.trace.steps[1].item_count.failed == 2
    batch = Batch(range(50), failing({1, 3}), tolerate=1, at_once=1)
    outcome = await run(batch.agent, Ask())
    assert isinstance(outcome, Stuck) and batch.runs == [0, 1, 2, 3]
    assert "2 of 50 items failed, and it tolerates 1; item 4: OSError: no 3" in outcome.reason


async def test_each_item_has_its_own_attempts(run):
    async def flaky(number, ctx):
        if number == 1 and batch.runs.count(1) < 3:
            raise OSError

    batch = Batch(range(3), flaky, supervision=Retry(3, backoff=0))
    assert [item.attempts for item in (await run(batch.agent, Ask())).trace.steps[1].items] == [1, 3, 1]


@pytest.mark.parametrize("side_effect", [False, True])
async def test_retry_keeps_the_finished_items(serving, side_effect):
    batch = Batch(range(6), failing(bad := {2, 4}, NotApplied), at_once=1, side_effect=side_effect)
    async with serving(batch.agent) as client:
        run = await client.start(batch.agent, Ask())
        for mended in (2, 4):
            assert not isinstance(await run.outcome(), Completed)
            bad.remove(mended)
            run = await client.retry(run.id)
        outcome = await run.outcome()
        await replay(client, run)
    assert (outcome.result["text"], batch.runs) == ("[0, 1, 2, 3, 4, 5]", [0, 1, 2, 2, 3, 4, 4, 5])
    assert str(outcome.trace.steps[1].item_count) == "6 of 6 items finished, 4 kept"
    assert failed_checks(outcome.trace) == []


async def test_no_other_route_repeats_the_side_effects_of_a_list_that_failed(run):
    batch = Batch(range(4), failing({2}, NotApplied), at_once=1, side_effect=True)
    other = batch.agent.action(name="other", cost=5, each=Part, inputs=[Part], output=Finding, side_effect=True)
    other(lambda part: batch.runs.append("twice"))
    outcome = await run(batch.agent, Ask())
    assert isinstance(outcome, Failed) and batch.runs == [0, 1, 2]
    assert "no other route is tried" in outcome.reason and "done and not undone: work (2 times)" in outcome.reason


@pytest.mark.parametrize("again", ["retry", "reset"])
async def test_items_are_undone_and_then_done_again_under_new_keys(serving, processes, again):
    undone, broken = [], [True]

    def undo(part: Part, finding: Finding, ask: Ask):
        undone.append((part.number, finding.number, ask.text))

    batch = Batch(range(3), merges=lambda numbers: 1 / 0 if broken else str(numbers), side_effect=True, undo=undo)
    async with serving(batch.agent) as client:
        outcome = await (run := await client.start(batch.agent, Ask(text="x"))).outcome()
        assert sorted(undone) == [(0, 0, "x"), (1, 1, "x"), (2, 2, "x")] and "not undone" not in outcome.reason
        assert {step.status for step in outcome.trace.steps_and_items if step.action == "work"} == {"undone"}
        broken.clear()
        run = await (client.retry(run.id) if again == "retry" else reset(processes, client, run, "merge"))
        assert isinstance(await run.outcome(), Completed)
    assert all(len(set(keys)) == len(keys) == 2 for keys in batch.keys.values())


async def test_item_keeps_its_key_when_a_reset_gives_the_list_another_order(serving, processes):
    batch = Batch(range(4), side_effect=True)
    async with serving(batch.agent) as client:
        await (run := await client.start(batch.agent, Ask())).outcome()
        batch.numbers.reverse()
        assert (await (await reset(processes, client, run)).outcome()).result["text"] == "[3, 2, 1, 0]"
    assert all(len(keys) == 2 and len(set(keys)) == 1 for keys in batch.keys.values())


async def test_unknown_outcome_of_an_item_is_never_tolerated(serving):
    batch = Batch(range(3), failing(bad := {1}), side_effect=True, tolerate=3, at_once=1, supervision=Retry(1))
    async with serving(batch.agent) as client:
        run = await client.start(batch.agent, Ask())
        for _ in range(2):
            assert "the outcome of work on item 2 is unknown" in (await run.outcome()).reason
            run = await client.retry(run.id)
        await run.outcome()
        bad.clear()
        assert (await (await client.retry(run.id)).outcome()).result["text"] == "[0, 1, 2]"
    assert len(set(batch.keys[1])) == 1 and batch.runs.count(0) == 1


async def test_item_that_waits_for_its_approval_holds_up_no_other(serving):
    batch = Batch(range(6), at_once=1, side_effect=True, approval=lambda part: part.number in (0, 1))
    async with serving(batch.agent) as client:
        run = await client.start(batch.agent, Ask())
        await until(lambda: len(batch.runs) == 4)
        first, second = sorted(await open_requests(run), key=lambda request: request.item)
        assert (first.item, second.item) == (1, 2) and '"number": 1' in second.text
        await run.approve(second.id)
        await until(lambda: 1 in batch.runs)
        await run.deny(first.id)
        outcome = await run.outcome()
    assert "work was denied" in outcome.reason and "work (5 times)" in outcome.reason and 0 not in batch.runs


@tool
def double(number: int) -> int:
    return 2 * number


@pytest.mark.slow
async def test_items_make_calls_and_a_long_list_continues_as_new(serving, model, monkeypatch):
    async def calls(number, ctx):
        assert await ctx.call(double, number=number) == 2 * number
        await ctx.llm.chat(f"part {number}")

    monkeypatch.setattr(Capacity, "should_continue_as_new", lambda self: self.signals > 8)
    model.always, batch = "fine", Batch(range(20), calls, at_once=3, text="x" * 20_000)
    async with serving(batch.agent) as client:
        outcome = await (run := await client.start(batch.agent, Ask(text="y" * 20_000))).outcome()
        assert len(await executions(client, run)) > 2
        await replay(client, run)
    step = outcome.trace.steps[1]
    assert outcome.result.text == str(list(range(20))) and sorted(batch.runs) == list(range(20))
    assert [len(item.calls) for item in step.items] == [2] * 20 and step.usage == outcome.usage
    assert len(step.output.data[19]["text"]) == 40_000 and failed_checks(outcome.trace) == []


async def test_cancel_lets_the_items_under_way_finish_and_undoes_them(serving):
    is_open, undone = [], []

    async def held(number, ctx):
        while not is_open:
            await asyncio.sleep(0.01)

    def undo(part: Part):
        undone.append(part.number)

    batch = Batch(range(9), held, at_once=2, side_effect=True, undo=undo)
    async with serving(batch.agent) as client:
        run = await client.start(batch.agent, Ask())
        await until(lambda: len(batch.runs) == 2)
        await run.cancel()
        is_open.append(True)
        outcome = await run.outcome()
    assert (outcome.status, sorted(undone), failed_checks(outcome.trace)) == ("cancelled", [0, 1], [])


@pytest.mark.parametrize(
    ("length", "options", "says"),
    [
        (10_001, {}, "10,001 items, and the limit is 10,000"),
        (2001, {"side_effect": True, "undo": lambda: None}, "a run may have 2,000 items with an undo"),
    ],
)
async def test_list_past_a_limit_is_refused_before_any_item_runs(run, length, options, says):
    batch = Batch(range(length), **options)
    assert says in (await run(batch.agent, Ask())).reason and batch.runs == []


@pytest.mark.parametrize("numbers", [[], [5], [5, 6]])
async def test_list_is_an_input_and_a_result_and_none_leaves_an_item_out(run, numbers):
    agent = Agent("filter")

    @agent.action(each=Part)
    def odd(part: Part) -> Finding | None:
        return Finding(number=part.number) if part.number % 2 else None

    agent.goal("done", list[Finding])
    for given in ([Part(number=n) for n in numbers], [{"number": n} for n in numbers]):
        assert (await run(agent, given)).result == [Finding(number=5)] * bool(numbers)


async def test_list_with_a_wrong_item_fails_its_maker(run):
    agent = Agent("wrong")
    agent.action(name="split", inputs=[Ask], output=list[Part])(lambda ask: [Part(number=1), {"number": 2}])
    agent.goal("done", list[Part])
    assert "a list whose item 2 is dict, not a list[Part]" in (await run(agent, Ask())).reason


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"each": Finding}, "each=Finding needs a parameter that takes one Finding"),
        ({"each": Part, "output": Finding | Report}, "return one class"),
        ({"at_once": 3}, "at_once= and tolerate= need each="),
        ({"each": Part, "at_once": 0}, "make it 1 to 1,000"),
        ({"each": Part, "tolerate": 0.1}, "make it a number of items"),
        ({"output": list[Part | Finding]}, "does not name one class for its items"),
        ({"output": list[dict]}, r"in list\[dict\], dict is not a message class"),
    ],
)
def test_mistake_is_named_where_it_is_made(options, says):
    with pytest.raises(DefinitionError, match=says):
        Agent("mistaken").action(**{"name": "work", "inputs": [Part], "output": Finding, **options})(lambda part: None)


async def test_list_of_a_subclass_counts_as_a_list_of_its_parent(run):
    class Special(Part):
        extra: str

    agent = Agent("special", input=[Ask, list[Finding]])
    agent.action(name="split", inputs=[Ask], output=list[Special])(lambda ask: [Special(number=1, extra="kept")])
    agent.action(name="work", each=Part, inputs=[Part], output=Report)(lambda part: Report(text=part.extra))
    agent.goal("done", list[Report])
    assert input_schema(agent.blueprint())["properties"]["list[Finding]"]["type"] == "array"
    assert (await run(agent, [Ask(), [Finding(number=1), Finding(number=2)]])).result == [Report(text="kept")]

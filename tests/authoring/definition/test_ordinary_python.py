"""Agents as a programmer writes them who has not read the docs."""

import asyncio
import contextlib
import dataclasses
import datetime
import random
from decimal import Decimal
from typing import Generic, TypedDict, TypeVar

import pytest
from pydantic import BaseModel
from temporalio import workflow
from temporalio.client import Client as TemporalClient
from temporalio.worker import Worker

from goalward import Agent, Context, DefinitionError, Fail, SubRunFailed
from goalward.authoring.definition.cel_operators import compiled
from goalward.authoring.definition.expressions import _plain, cel
from goalward.core.settings import environment
from support.messages import Ask, Report, one_action

T = TypeVar("T")


@dataclasses.dataclass
class Page(Generic[T]):
    item: T


class Row(TypedDict):
    id: int


class Base(BaseModel):
    text: str


class Derived(Base):
    pass


@pytest.mark.parametrize(("hint", "message"), [(Page[int], "is a generic dataclass"), (Row, "is a TypedDict")])
def test_hint_that_cannot_be_a_message_gets_a_true_reason(hint, message):
    def make(ask: Ask) -> hint: ...

    with pytest.raises(DefinitionError, match=message):
        Agent("hints").action(make)


async def test_two_inputs_of_one_type_are_refused(run):
    outcome = await run(one_action(lambda ctx: asyncio.sleep(0)), [Ask(text="1"), Ask(text="2")])
    assert outcome.status == "failed" and "one message of each type" in outcome.reason


async def test_last_and_all_agree_on_a_base_class(run):
    agent = Agent("bases")

    @agent.action
    async def look(derived: Derived, ctx: Context) -> Report:
        return Report(text=f"{ctx.mailbox.last(Base).text} {[one.text for one in ctx.mailbox.all(Base)]}")

    agent.goal("done", Report)
    assert (await run(agent, Derived(text="x"))).result.text == "x ['x']"


@pytest.mark.parametrize("ending", ["budget", "question"])
async def test_sub_agent_that_runs_out_of_its_own_money_or_time_spares_its_parent(run, model, ending):
    async def overrun(ctx):
        if ending == "question":
            return await ctx.ask("Go on?", timeout=0.2)
        return [await ctx.llm.chat(str(number)) for number in range(3)]

    async def gather(ctx):
        (error,) = await asyncio.gather(ctx.run(child, Ask(), budget_usd=0.00001), return_exceptions=True)
        return isinstance(error, SubRunFailed)

    model.always, child = "text", one_action(overrun, f"overrunning-{ending}")
    assert (await run(one_action(gather), {})).result.text == "True"


def test_single_quotes_in_dotenv_keep_their_text(tmp_path):
    (tmp_path / ".env").write_text("x=1\nQUOTED='pa${x}ss'\nEXPANDED=\"pa${x}ss\"\n")
    assert (environment()["QUOTED"], environment()["EXPANDED"]) == ("pa${x}ss", "pa1ss")


@pytest.mark.parametrize(
    ("source", "fields"),
    [
        ("price * qty == 7.5", {"price": 2.5, "qty": 3}),
        ("due < timestamp('2026-01-02T00:00:00Z')", {"due": datetime.date(2026, 1, 1)}),
        ("a + b <= c", {"a": Decimal("0.1"), "b": Decimal("0.2"), "c": Decimal("0.3")}),
        ("items.all(item, item * 2 > 0.5) && 'a+b' == text", {"items": [1, 0.5], "text": "a+b"}),
    ],
)
def test_expression_computes_with_pythons_values(source, fields):
    assert cel(source, _plain(fields)) is True


@pytest.mark.parametrize("seed", range(100))
def test_rewritten_expression_means_what_cel_says(seed):
    rng = random.Random(seed)

    def number(depth):
        if not depth:
            return rng.choice(["a", "-b", "3", "xs[1]", "size(xs)"])
        left, right = number(depth - 1), number(depth - 1)
        forms = [f"{left} {rng.choice('+-*')} {right}", f"({left}){rng.choice('/%')}2"]
        return rng.choice([*forms, f"({truth(depth - 1)} ? {left} : {right})"])

    def truth(depth):
        compared = f"{number(depth)} {rng.choice(['<', '<=', '==', '!=', '>'])} {number(depth)}"
        return rng.choice([compared, f"!({compared}) || a in xs", f"a > 0 && {compared}"])

    source, fields = rng.choice([number, truth])(2), {"a": rng.randrange(-5, 5), "b": 4, "xs": [1, 2]}
    assert repr(cel(source, fields)) == repr(compiled(source).execute(fields)), source


async def test_client_of_another_loop_points_to_deps(run):
    opened_before = asyncio.get_running_loop().create_future()

    async def use(ctx):
        await opened_before

    assert "deps=" in (await run(one_action(use, supervision=Fail()), {})).reason


async def test_deps_are_opened_once_on_the_loop_that_uses_them(serving):
    events = []

    @contextlib.asynccontextmanager
    async def connect():
        events.append("open")
        yield asyncio.get_running_loop()
        events.append("close")

    async def use(ctx):
        return ctx.deps is asyncio.get_running_loop()

    async with serving(agent := one_action(use, deps=connect)) as client:
        assert [(await (await client.start(agent, {})).outcome()).result.text for _ in range(2)] == ["True"] * 2
    assert events == ["open", "close"]


@pytest.mark.parametrize("size", [300_000, 2_000_000])
async def test_any_temporal_client_reads_a_large_result(serving, temporal, size):
    async with serving(agent := one_action(lambda ctx: asyncio.sleep(0, "x" * size))) as client:
        run = await client.start(agent, {})
        assert len((await run.outcome()).result.text) == size
        seen = await (await TemporalClient.connect(temporal)).get_workflow_handle(run.id).result()
    assert seen["status"] == "completed"
    assert (seen["result"] == {"text": "x" * size}) if size < 1_500_000 else len(str(seen["result"])) < 2000


@workflow.defn(sandboxed=False)
class UsersOwn:
    @workflow.run
    async def run(self, queue: str) -> int:
        ended = await workflow.execute_child_workflow("single", {}, task_queue=queue)
        return len(ended["result"]["text"])


async def test_users_own_workflow_gets_a_large_result_from_an_agent(serving, temporal, queue):
    plain, own_queue = await TemporalClient.connect(temporal), f"{queue}-own"
    agent = one_action(lambda ctx: asyncio.sleep(0, "x" * 300_000))
    async with serving(agent), Worker(plain, task_queue=own_queue, workflows=[UsersOwn]):
        assert await plain.execute_workflow(UsersOwn.run, queue, id=queue, task_queue=own_queue) == 300_000

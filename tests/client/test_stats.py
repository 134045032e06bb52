"""`goalward stats`, against what the runs' own traces say."""

import json
import random
import shutil
import statistics
from datetime import UTC, datetime
from pathlib import Path

import pytest
from sqlalchemy import select

from goalward import Agent, Client, Context, ToolError, tool
from goalward.observe.measuring import stats_of
from goalward.store.archive import Archive
from goalward.store.measures import Measure, Measured, Measures
from goalward.store.run_entries import Entry, RunFilter
from goalward.store.statistics import stored_stats
from goalward.store.store import Store
from goalward.store.tables import series
from support.codecs import Salting
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Raw
from support.waiting import reset


@tool
async def search(word: str, ctx: Context) -> str:
    await ctx.spend(0.25, "a search")
    if word == "bad":
        raise ToolError("nothing found")
    return word


def by_name(figures):
    return {one.name: one for one in figures}


async def test_counts_rates_and_spend(serving, model, processes, queue):
    agent = Agent(queue, model=["gpt-4o", "gpt-4o-mini"])

    @agent.action(cost=0.5)
    async def look_up(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=await ctx.call(search, word=ask.text))

    @agent.action(cost=2)
    def guess(ask: Ask) -> Notes:
        return Notes(text=ask.text)

    @agent.action
    async def write(notes: Notes, ctx: Context) -> Report:
        if notes.text == "fatal":
            raise ValueError("fatal")
        return Report(text=(await ctx.llm.chat(notes.text)).text)

    agent.goal("done", Report)
    model.always = lambda r: (
        Raw({"error": "no"}, 404) if (r["model"], r["messages"][0]["content"]) == ("gpt-4o", "bad") else "ok"
    )
    async with serving(agent) as client:
        runs = [await client.start(agent, Ask(text=text), tags={"word": text}) for text in ("a", "b", "bad", "fatal")]
        traces = [(await run.outcome()).trace for run in runs]
    stats = await client.stats()
    assert stats_of(traces) == stats  # An export works them out from its traces alone.
    (whole,), actions, models = stats.agents, by_name(stats.actions), by_name(stats.models)
    assert (whole.name, whole.count, whole.failure_rate, whole.fallback_rate) == (queue, 4, 0.25, 0.25)
    assert whole.spend_usd == pytest.approx(sum(trace.usage.cost_usd for trace in traces))
    assert whole.median_seconds == pytest.approx(
        statistics.median((t.ended_at - t.started_at).total_seconds() for t in traces)
    )
    first = actions["look_up"]
    assert (first.failure_rate, first.fallback_rate, first.measured_cost_usd, first.declared_cost) == (*[0.25] * 3, 0.5)
    assert [(t.name, t.count, t.failure_rate, t.spend_usd) for t in stats.tools] == [("search", 4, 0.25, 1)]
    assert (models["gpt-4o"].count, models["gpt-4o"].fallback_rate, models["gpt-4o-mini"].count) == (3, 1 / 3, 1)
    assert (
        (await client.stats(state="stuck")).agents[0].count
        == (await client.stats(tags={"word": "a"})).agents[0].count
        == 1
    )
    assert (await client.stats(since=datetime.now(UTC))).agents == (await client.stats(agent="other")).agents == []

    table, as_json = [await processes.goalward("stats", "--tag", "word=bad", *more) for more in ((), ("--json",))]
    row = next(line.split() for line in table.stdout.splitlines() if "look_up" in line)
    assert row[:5] + row[-3:] == [f"{queue}:", "look_up", "1", "100%", "100%", "$0.25", "$0.25", "0.5"]
    assert [one["name"] for one in json.loads(as_json.stdout)["actions"]] == ["guess", "look_up", "write"]


async def test_tool_s_spend_has_that_of_its_own_calls(run, model):
    @tool
    async def research(ctx: Context) -> str:
        return await ctx.call(search, word=(await ctx.llm.chat("Which word?")).text)

    model.always = "lamp"
    trace = (await run(one_action(lambda ctx: ctx.call(research)), Ask())).trace
    assert trace.usage.cost_usd > 0.25
    spends = {row.name: row.spend_usd for row in stats_of([trace]).tools}
    assert spends == {"research": pytest.approx(trace.usage.cost_usd), "search": 0.25}


async def test_spend_counts_once_across_a_retry_and_a_reset_and_needs_the_codec(serving, processes, queue):
    agent, broken = Agent(queue), [True]

    @agent.action
    async def look_up(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=await ctx.call(search, word="a"))

    @agent.action
    def write(notes: Notes) -> Report:
        if broken and broken.pop():
            raise ValueError("broken")
        return Report()

    agent.goal("done", Report)
    async with serving(agent, codec=Salting()) as client:
        await (retried := await client.start(agent, Ask())).result()
        await (await client.retry(retried.id)).result()
        await (was_reset := await client.start(agent, Ask())).result()
        await (await reset(processes, client, was_reset, "write")).result()
    without_codec = await (await Client.connect()).stats()
    assert (without_codec.agents, without_codec.unreadable) == ([], 4)
    stats = await client.stats()
    assert (stats.agents[0].count, stats.agents[0].spend_usd, stats.tools[0].count, stats.unreadable) == (4, 0.5, 2, 0)


async def test_command_keeps_to_its_namespace(serving, processes, queue, monkeypatch):
    async with serving(agent := one_action(lambda ctx: ctx.call(search, word="a"), queue)) as client:
        await (await client.start(agent, Ask())).result()
    assert queue in (await processes.goalward("stats")).stdout
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "other")
    assert (await processes.goalward("stats")).stdout.strip() == "No run has ended yet."


@pytest.mark.slow
async def test_erasing_drops_the_names_that_no_other_run_has(serving, queue):
    agents = [one_action(lambda ctx: ctx.call(search, word="a"), f"{queue}-{name}") for name in ("kept", "erased")]
    async with serving(*agents) as client:
        runs = [await client.start(agent, Ask()) for agent in agents]
        assert [(await run.result()).status for run in runs] == ["completed"] * 2
    assert [one.count for one in (await client.stats()).tools] == [2]
    await client.erase(runs[1].id)
    names = await client.connection.store.run(lambda connection: connection.scalars(select(series.c.name)).all())
    assert sorted(json.loads(name)[2] for name in names) == sorted([f"{queue}-kept", "search", "work"])
    assert [one.count for one in (await client.stats()).tools] == [1]


async def test_archive_of_the_first_release_is_measured(temporal):
    Path(".goalward").mkdir()
    shutil.copy(Path(__file__).parents[1] / "released/0.1.0/goalward.db", ".goalward/goalward.db")
    client = await Client.connect()
    first, again = await client.stats(), await client.stats()
    agents = by_name(first.agents)
    assert first == again and first.unreadable == 0
    assert (agents["count"].count, by_name(first.actions)["add_one"].count, agents["talk"].count) == (1, 6, 3)
    assert agents["fallback"].spend_usd == (await client.get_run("fallback-model").trace()).usage.cost_usd
    client.connection.store.close()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_figures_are_exact_for_any_number_of_runs(kind, request, tmp_path):
    store = Store(request.getfixturevalue("postgres_url") if kind == "postgres" else f"sqlite:///{tmp_path}/s.db")
    chance, times = random.Random(1), {}
    for size in (1, 2, 3, 19, 20, 21, 100):
        times[str(size)] = [chance.randrange(10**6) / 64 for _ in range(size)]
        entries = [Entry(f"{size}-{n}", f"{size}-{n}", str(size), "completed", None, 0, 0) for n in range(size)]
        costs = [None if size == 3 and n == 0 else 1 for n in range(size)]
        rows = [
            Measure("agents", str(size), seconds, False, False, cost)
            for seconds, cost in zip(times[str(size)], costs, strict=True)
        ]
        await Archive(store, "default").add([(entry, []) for entry in entries])
        for _ in range(2):
            await Measures(store, "default").add([Measured(e, {}, [row]) for e, row in zip(entries, rows, strict=True)])
    found = by_name((await stored_stats(store, "default", RunFilter())).agents)
    for name, seconds in times.items():
        p95 = min(one for one in seconds if sum(other <= one for other in seconds) * 100 >= 95 * len(seconds))
        assert (found[name].count, found[name].median_seconds, found[name].p95_seconds) == (
            len(seconds),
            statistics.median(seconds),
            p95,
        )
    assert (found["3"].spend_usd, found["3"].known_spend_usd, found["3"].measured_cost_usd) == (None, 2, 1)
    for name in ("1", "20", "100"):
        assert (await stored_stats(store, "default", RunFilter(agent=name))).agents == [found[name]]
    assert (await stored_stats(store, "other", RunFilter())).agents == []
    store.close()

"""Every figure of the statistics page, live and exported, against sums over the runs' traces."""

import math
import random
import statistics
from collections import defaultdict

import pytest
from playwright.async_api import expect

from goalward import Agent, Context, Fail, Retry, ToolError, tool
from goalward.events import ModelCalled
from support.messages import Ask, Notes, Report
from support.model_server import Raw
from support.waiting import request_of, until

from .kit import region

TABLES = """() => Object.fromEntries([...document.querySelectorAll(".figures table")].map((table) => {
  const [head, ...rows] = [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent));
  return [table.ariaLabel, rows.map((row) => Object.fromEntries(head.map((name, index) => [name, row[index]])))];
}))"""


@tool(retry=Retry(attempts=1))
async def search(word: str, ctx: Context) -> str:
    await ctx.spend(0.25, "a search")
    if word == "bad":
        raise ToolError("nothing found")
    return word


def agents(queue):
    """The input's words say what a run does. With "fails" its first attempt does."""
    child, parent, tried = Agent("child", supervision=Fail()), Agent(queue), set()

    @child.action
    async def help_out(ask: Ask, ctx: Context) -> Notes:
        await ctx.llm.chat("Hi", model="unpriced" if "cheap" in ask.text else None)
        return Notes(text=await ctx.call(search, word="good"))

    @parent.action(cost=0.5)
    async def look_up(ask: Ask, ctx: Context) -> Notes:
        await ctx.llm.chat("Refuse" if "refused" in ask.text else "Hi")
        if "sub" in ask.text:
            await ctx.run(child, ask)
        await ctx.call(search, word="bad" if "bad" in ask.text else "good")
        return Notes(text=ask.text)

    @parent.action(cost=2)
    def guess(ask: Ask) -> Notes:
        return Notes(text=ask.text)

    def waits(notes: Notes) -> bool:
        return "waits" in notes.text

    @parent.action(approval=waits, supervision=Fail())
    async def write(notes: Notes, ctx: Context) -> Report:
        await ctx.llm.chat("Hi", model="unpriced" if "unpriced" in notes.text else None)
        if "fails" in notes.text and notes.text not in tried:
            tried.add(notes.text)
            raise ValueError("not yet")
        return Report()

    child.goal("helped", Notes)
    parent.goal("done", Report)
    return parent, child


def costs_of(step):
    own = [call.usage.cost_usd for call in step.calls if isinstance(call, ModelCalled)]
    inner = [cost for sub in step.sub_runs for one in sub.trace.steps for cost in costs_of(one)]
    return [*own, *(spent.usd for spent in step.spent), *inner]


def happenings(traces):
    """By table and name: the seconds, failure, fallback and costs of each run, step and call."""
    found = defaultdict(list)
    for trace in traces:
        steps = [step for step in trace.steps if not step.kept]
        fell_back = [step.status == "failed" and step is not steps[-1] for step in steps]
        costs = [cost for step in steps for cost in costs_of(step)]
        found["Agents", trace.agent].append((trace.duration_seconds, trace.status == "failed", any(fell_back), costs))
        for step, fell in zip(steps, fell_back, strict=True):
            facts = step.duration_seconds, step.status == "failed", fell, costs_of(step)
            found["Actions", f"{step.action} {trace.agent}"].append(facts)
            for call in (call for call in step.calls if call.ran):
                is_model, seconds = isinstance(call, ModelCalled), (call.at - call.started_at).total_seconds()
                name, cost = (("Models", call.model), call.usage.cost_usd) if is_model else (("Tools", call.tool), 0.25)
                found[name].append((seconds, bool(call.error), False, [cost]))
    return found


def number_in(cell):
    return float(cell.strip("over$% ms")) / (100 if "%" in cell else 1000 if "ms" in cell else 1)


def check(row, happened):
    seconds, failed, fell_back, costs = zip(*happened, strict=True)
    priced = [sum(one) for one in costs if None not in one]
    assert int(row["Count"]) == len(happened)
    assert number_in(row["Failed"]) == pytest.approx(statistics.fmean(failed), abs=0.001)
    assert number_in(row.get("Fell back", "0%")) == pytest.approx(statistics.fmean(fell_back), abs=0.001)
    p95 = sorted(seconds)[math.ceil(len(seconds) * 0.95) - 1]
    for name, wanted in (("Median", statistics.median(seconds)), ("p95", p95)):
        assert number_in(row[name]) == pytest.approx(wanted, abs=0.051 if wanted >= 1 else 0.001)
    assert number_in(row["Spend"]) == pytest.approx(sum(cost or 0 for one in costs for cost in one), abs=1e-6)
    assert row["Spend"].startswith("over") == (len(priced) < len(costs))
    each = None if row["Each"] == "cost unknown" else number_in(row["Each"])
    assert each == (pytest.approx(statistics.fmean(priced), abs=1e-6) if priced else None)


async def test_every_figure_is_a_sum_over_the_traces(page, cockpit, model, processes, queue):
    rng, kinds = random.Random(3), ["sub", "cheap", "bad", "refused", "unpriced", "fails", "waits"]
    inputs = [" ".join([str(n), *(kind for kind in kinds if rng.random() < 0.35)]) for n in range(14)]
    model.always = lambda asked: Raw({"error": "no"}, 400) if asked["messages"][-1]["content"] == "Refuse" else "Hi"
    ended, (parent, child) = [], agents(queue)
    async with cockpit(parent, child) as (url, client):
        runs = [await client.start(parent, Ask(text=text)) for text in inputs]
        for run, text in zip(runs, inputs, strict=True):
            if "waits" in text:
                await request_of(run)
                ended += (await run.trace()).with_sub_runs[1:]
                continue
            ended += (await run.outcome()).trace.with_sub_runs
            if "fails" in text:
                ended.append((await (await client.retry(run.id)).outcome()).trace)
        wanted = happenings(ended)
        assert {name for table, name in wanted if table == "Models"} == {"gpt-4o-mini", "unpriced"}
        assert any(trace.retry_of for trace in ended) and any(trace.parent for trace in ended)
        assert any("waits" in text and "sub" in text for text in inputs)

        async def is_archived():
            return sum(one.count for one in (await client.stats()).agents) == len(ended)

        await until(is_archived)
        await processes.goalward("export", *(run.id for run in runs), "--out", "site")
        live = await page.context.browser.new_page(bypass_csp=True)
        for tab, address in ((live, url + "/"), (page, (processes.folder / "site/index.html").as_uri())):
            await tab.goto(f"{address}#view=stats")
            await expect(region(tab, "Models")).to_be_visible()
            rows = {(table, row["Name"]): row for table, rows in (await tab.evaluate(TABLES)).items() for row in rows}
            assert rows.keys() == wanted.keys()
            for name, row in rows.items():
                check(row, wanted[name])
            bars = await region(tab, "Spend by action").locator("li").all_text_contents()
            spending = {
                name: row["Spend"]
                for (table, name), row in rows.items()
                if table == "Actions" and row["Spend"] != "$0.00"
            }
            assert sorted(bars) == sorted(name + spend for name, spend in spending.items())
        await live.close()

"""Long loops, wide graphs, overlapping work, and reading only what is new."""

import asyncio
import copy
import functools
import operator
import random

from playwright.async_api import expect
from pydantic import create_model

from goalward import Agent, Context, ToolError, tool
from goalward.client.watching import Watcher
from goalward.observe.history_reader import HistoryReader
from goalward.serving.cockpit.versions import changes
from support.messages import Ask, Notes, Report, one_action
from support.model_server import tool_call
from support.waiting import executions, request_of, reset, until

from .kit import button, outcome, region, show, talking_to


@tool
def probe(depth: int) -> str:
    if depth == 7:
        raise ToolError("hit rock")
    return "soil"


async def test_long_loop_shows_its_latest_calls_and_its_failures_with_arguments(page, cockpit, model, queue):
    model.say(*([tool_call("probe", f"c{n}", depth=n)] for n in range(99)), "Dug.")
    agent = one_action(lambda ctx: ctx.llm.chat("Dig", tools=[probe], max_turns=100, max_tool_calls=100), queue)
    async with cockpit(agent) as (url, client):
        await (run := await client.start(agent, Ask())).result()
        await show(page, url, run)
        await expect(page.locator(".call")).to_have_count(15)
        await expect(page.locator(".call.failed")).to_contain_text("probe(depth: 7)hit rock")
        await expect(page.locator(".call.tool").last).to_contain_text("probe(depth: 98)")
        await button(page, "Show 15 earlier calls").click()
        await button(page, "Show 100 earlier calls of 169").click()
        await button(page, "Show 69 earlier calls").click()
        await expect(page.locator(".call")).to_have_count(199)


async def test_wide_graph_has_whole_names_and_can_be_zoomed(page, cockpit, queue):
    agent = Agent(queue, max_parallel=40, max_steps=50)
    names = [f"fetch_the_quarterly_figures_{n:02}" for n in range(40)]
    kinds = [create_model(f"Figures{n}") for n in range(40)]
    for name, kind in zip(names, kinds, strict=True):
        agent.action(name=name, inputs=[Ask], output=kind)(lambda _, kind=kind: kind())
    agent.action(name="join", inputs=kinds, output=Report)(lambda *_: Report())
    agent.goal("joined", Report)
    async with cockpit(agent) as (url, client):
        await show(page, url, await client.start(agent, Ask()))
        await expect(outcome(page)).to_contain_text("Result")
        await button(page, "Show all").click()
        await expect(page.locator(".action .name")).to_have_count(41)
        assert sorted(await page.locator(".action .name").all_text_contents()) == [*names, "join"]
        frame, drawing = page.locator(".canvas"), page.locator(".canvas svg")
        await button(page, "Fit").click()
        fitted = (await drawing.bounding_box())["width"]
        assert fitted <= (await frame.bounding_box())["width"] + 1
        await button(page, "Zoom in").click()
        assert (await drawing.bounding_box())["width"] > fitted * 1.3


async def test_parallel_steps_and_items_overlap_on_the_timeline(page, cockpit, queue):
    agent, arrived = Agent(queue, max_parallel=4), []

    async def meet(name):
        arrived.append(name)
        while len(arrived) < 4:
            await asyncio.sleep(0.01)

    agent.action(name="split", inputs=[], output=list[Ask])(lambda: [Ask(text=str(n)) for n in range(3)])

    @agent.action(each=Ask)
    async def read(ask: Ask) -> Notes:
        await meet(ask.text)
        return Notes()

    side = create_model("Side")

    @agent.action
    async def beside() -> side:
        await meet("beside")
        return side()

    agent.action(name="join", inputs=[list[Notes], side], output=Report)(lambda *_: Report())
    agent.goal("joined", Report)
    async with cockpit(agent) as (url, client):
        await show(page, url, await client.start(agent))
        await expect(outcome(page)).to_contain_text("Result")
        rows = region(page, "Timeline").get_by_role("listitem")
        await expect(rows.filter(has_text="read")).to_contain_text("3 at once")
        bars = [*await rows.locator(".piece").all(), rows.filter(has_text="beside").locator(".whole")]
        boxes = [await bar.bounding_box() for bar in bars]
        assert len({box["y"] for box in boxes}) == 4
        assert max(box["x"] for box in boxes) < min(box["x"] + box["width"] for box in boxes)


def applied(value, listed):
    for path, new in listed:
        if not path:
            return new
        holder = functools.reduce(operator.getitem, path[:-1], value)
        holder.append(new) if path[-1] == len(holder) else operator.setitem(holder, path[-1], new)
    return value


def test_changes_make_the_new_value_of_the_old_one():
    rng = random.Random(5)

    def value(depth):
        kind = rng.randrange(3) if depth else 0
        if kind == 0:
            return rng.choice([None, True, 1, 1.0, "1"])
        items = [value(depth - 1) for _ in range(rng.randrange(4))]
        return items if kind == 1 else dict(zip("abc", items, strict=False))

    for _ in range(3000):
        old, new = value(3), value(3)
        assert repr(applied(copy.deepcopy(old), changes(old, new, []))) == repr(new)
        assert list(changes(new, copy.deepcopy(new), [])) == []


async def test_refresh_reads_and_sends_only_what_is_new(cockpit, queue, monkeypatch):
    agent = Agent(queue)

    @agent.action
    async def dig(ctx: Context) -> Notes:
        await asyncio.gather(*(ctx.call(probe, depth=n) for n in range(10, 60)))
        return Notes()

    agent.action(name="tell", inputs=[Notes], output=Report, approval=True)(lambda _: Report())
    agent.goal("told", Report)
    async with cockpit(agent) as (url, client), talking_to(url) as http:
        asked = await request_of(run := await client.start(agent))
        whole = await http.get("/api/run", params={"id": run.id})
        read, real = [], HistoryReader.read
        monkeypatch.setattr(HistoryReader, "read", lambda self, event: read.append(event.event_id) or real(self, event))
        await run.approve(asked.id)
        await run.result()
        news = await http.get("/api/run", params={"id": run.id, "since": whole.json()["version"]})
        assert min(read) > 150 and len(news.content) < len(whole.content) / 5
        assert applied(whole.json()["trace"], news.json()["changes"]) == (await run.trace()).model_dump(mode="json")
        assert (await http.get("/api/run", params={"id": run.id, "since": news.json()["version"]})).json()[
            "changes"
        ] == []
        assert "trace" in (await http.get("/api/run", params={"id": run.id, "since": "from before a restart"})).json()


async def test_watcher_keeps_up_through_sub_runs_continue_as_new_a_reset_and_a_retry(serving, processes, queue):
    inner, agent, failures = (
        one_action(lambda ctx: ctx.call(probe, depth=1), f"{queue}-inner"),
        Agent(queue),
        [OSError()] * 2,
    )

    @agent.action
    async def fill(ctx: Context) -> Notes:
        await ctx.run(inner, Ask())
        await asyncio.gather(*(ctx.call(echo, text=f"{n}" * 100_000) for n in range(10, 35)))
        return Notes()

    @agent.action
    def tell(notes: Notes) -> Report:
        if failures:
            raise failures.pop()
        return Report()

    agent.goal("told", Report)
    async with serving(agent) as client:
        run = client.get_run((await client.start(agent)).id)
        watcher, seen = Watcher(client.connection, run.id), set()

        async def has_ended_anew():
            trace = await watcher.trace()
            return not trace.is_open and trace.execution not in seen and trace

        for then in (lambda: reset(processes, client, run, before="tell"), lambda: client.retry(run.id), None):
            trace = await until(has_ended_anew)
            assert trace == await run.trace() and await watcher.trace() is trace
            seen.add(trace.execution)
            assert len(seen) > 1 or len(await executions(client, run)) > 1
            if then:
                await then()
        assert trace.status == "completed"


@tool
def echo(text: str) -> str:
    return text

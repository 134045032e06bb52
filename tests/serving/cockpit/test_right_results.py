"""The page sends what was typed and shows what is so, in real Chromium."""

import asyncio
import json
from datetime import datetime

from conversations.kit import echo, talker
from playwright.async_api import expect
from pydantic import BaseModel, Field

from goalward import Agent, Context, Fail
from goalward.examples import assistant
from goalward.observe.measuring import stats_of
from support.messages import Ask, Notes, Report, one_action
from support.waiting import until

from .kit import button, outcome, region, show


async def test_retried_run_shows_no_undo_of_an_earlier_attempt(page, cockpit, queue):
    agent, tries = Agent(queue, supervision=Fail()), []

    def release(notes: Notes) -> None:
        pass

    @agent.action(side_effect=True, undo=release)
    def book_room(ask: Ask) -> Notes:
        return Notes()

    @agent.action
    def fly(notes: Notes) -> Report:
        tries.append(1)
        assert len(tries) > 2
        return Report(text="flown")

    agent.goal("done", Report)
    async with cockpit(agent) as (url, client):
        await (run := await client.start(agent, Ask())).result()
        traces = [(await (await client.retry(run.id)).outcome()).trace for _ in range(2)]
        assert [len(trace.undone) for trace in traces] == [1, 0]
        await show(page, url, run)
        await expect(outcome(page)).to_contain_text("flown")
        await expect(page.get_by_text("Undid")).to_have_count(0)


async def test_what_is_typed_during_a_slow_send_is_sent_whole_and_in_order(page, cockpit, model, queue):
    model.always, may_pass = echo, asyncio.Event()

    async def slow(call):
        await may_pass.wait()
        await call.continue_()

    async with cockpit(talker(queue)) as (url, _):
        await page.route("**/api/conversation/send", slow)
        await page.goto(f"{url}/#view=chat&agent={queue}&id=one")
        await page.get_by_label("Message").press_sequentially("Pay\nnow\n1")
        may_pass.set()
        await expect(page.locator(".bubble")).to_have_count(4)
        await page.get_by_label("Message").press_sequentially("500 dollars\n")
        await expect(page.locator(".bubble.mine")).to_have_text(["Pay", "now", "1500 dollars"])


class Job(BaseModel):
    at: datetime
    steps: list[str] = Field(default_factory=lambda: ["check"])
    notify: list[str] | None = Field(default_factory=lambda: ["ada"])
    note: str | None = Field(default_factory=lambda: "none given")


async def test_form_keeps_unseen_defaults_and_takes_no_digits_for_a_time(page, cockpit, queue):
    agent, given = Agent(queue), []

    @agent.action
    def take(job: Job) -> Report:
        given.append(job)
        return Report(text="taken")

    agent.goal("done", Report)
    async with cockpit(agent) as (url, _):
        await page.goto(url)
        at, problem = page.locator("#launcher").get_by_label("at", exact=True), page.locator("#launcher .problem")
        await at.fill("20270301")
        await button(page, "Start run").click()
        await expect(problem).to_contain_text("must be a time such as")
        await at.fill("2027-03-01T09:00")
        await button(page, "Start run").click()
        await expect(outcome(page)).to_contain_text("taken")
        await button(page, "Edit as JSON").click()
        await page.get_by_label("JSON").fill(json.dumps({"at": 20270302}))
        await button(page, "Start run").click()
        await expect(problem).to_contain_text("not 20270302")
    assert given == [Job(at=datetime(2027, 3, 1, 9))]


async def test_statistics_count_the_known_part_of_a_spend_and_earlier_attempts(page, cockpit, model, processes, queue):
    model.always, tries = "Hi", []

    async def partly_priced(ctx: Context):
        await ctx.spend(0.25, "a search")
        await ctx.llm.chat("Hi", model="unpriced")

    async def fails_once(ctx):
        await ctx.spend(0.5, "a search")
        tries.append(1)
        assert len(tries) > 1

    partly, retried = one_action(partly_priced, queue), one_action(fails_once, f"{queue}-again", supervision=Fail())
    async with cockpit(partly, retried) as (url, client):
        trace = (await (await client.start(partly, Ask())).outcome()).trace
        await until(lambda: client.connection.archive.has(trace.run))
        for stats in (await client.stats(), stats_of([trace])):
            assert [(row.spend_usd, row.known_spend_usd) for row in (*stats.agents, *stats.actions)] == [
                (None, 0.25)
            ] * 2
        await page.goto(f"{url}/#view=stats")
        await expect(region(page, "Spend by action")).to_contain_text("over $0.25")
        await expect(page.get_by_text("What open runs have spent so far is not counted")).to_be_visible()
        await (run := await client.start(retried, Ask())).result()
        assert stats_of([(await (await client.retry(run.id)).outcome()).trace]).agents[0].spend_usd == 0.5
    await processes.goalward("export", run.id, "--out", "site")
    recorded = json.loads(json.loads((processes.folder / "site/recorded.js").read_text().partition(" = ")[2][:-2]))
    assert [recorded["stats"][kind][0]["spend_usd"] for kind in ("agents", "actions")] == [0.5, 0.5]


async def test_assistant_is_asked_anew_once_it_has_answered(page, cockpit):
    async with cockpit(assistant.agent) as (url, client):
        await page.clock.install()
        await page.goto(url)
        await page.get_by_label("Task").fill("What is my launch score?")
        await button(page, "Start run").click()
        await expect(outcome(page)).to_be_visible()
        task = {"task": "Calculate 17 * 23 and save it as launch score"}
        await (await client.start(assistant.agent, task)).result()
        await page.clock.fast_forward(1000)
        await button(page, "Start run").click()
        await expect(outcome(page)).to_contain_text("391")

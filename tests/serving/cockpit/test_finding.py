"""Search, filters, paging, the inbox and the statistics, in real Chromium."""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta

from playwright.async_api import expect

from goalward import Agent, Context, Fail
from goalward.protocol.record import pack
from goalward.protocol.status import Status
from goalward.serving.cockpit.site import write_site
from goalward.store.run_entries import Entry
from support.messages import Ask, Notes, Report, one_action
from support.waiting import request_of, until

from .kit import button, region

TYPE_STRAIGHT_AFTER_A_CHANGE = """async () => {
  const { q, tag } = document.querySelector(".filters").elements;
  q.value = "shelf";
  q.dispatchEvent(new Event("input", { bubbles: true }));
  tag.value = "n";
  await new Promise((done) => setTimeout(done, 50));
}"""


def rows(page):
    return page.locator(".row")


async def listed(client, number, **filters):
    async def are_all_there():
        return len(await client.runs(limit=1000, **filters)) == number

    await until(are_all_there)


async def test_failed_runs_are_told_apart_and_found_by_filters_that_live_in_the_address(page, cockpit, queue):
    async def fail(ctx):
        raise LookupError(f"no shelf {ctx.tags['n']}x")

    async with cockpit(agent := one_action(fail, queue, supervision=Fail())) as (url, client):
        runs = [await client.start(agent, Ask(text="Where is it?"), tags={"n": str(n)}) for n in range(16)]
        await listed(client, 16, agent=agent, state="failed")
        await page.goto(url)
        await expect(page.locator(".run-card", has_text=runs[15].id)).to_contain_text("no shelf 15x")
        await page.get_by_role("link", name="Search all").click()
        await page.get_by_role("search").get_by_label("Agent").select_option(queue)
        await expect(rows(page)).to_have_count(16)
        assert len(set(await rows(page).locator(".error").all_inner_texts())) == 16
        for label, text, found in [
            ("Search", runs[3].id[-8:], 3),
            ("Search", "WHERE shelf 12x", 12),
            ("Tag", "n=7", 7),
        ]:
            await page.get_by_label("Search").fill("")
            await page.get_by_label(label).fill(text)
            await page.keyboard.press("Enter")
            await expect(rows(page)).to_have_text([re.compile(runs[found].id)])
        await page.reload()
        await expect(page.get_by_label("Tag")).to_have_value("n=7")
        await expect(rows(page)).to_have_count(1)
        await page.get_by_label("State").select_option("completed")
        await expect(page.get_by_text("No runs match.")).to_be_visible()
        await page.go_back()
        await expect(page.get_by_label("State")).to_have_value("")
        await page.get_by_label("Before").fill("2001-01-01")
        await expect(page.get_by_text("No runs match.")).to_be_visible()
        await page.evaluate(TYPE_STRAIGHT_AFTER_A_CHANGE)
        await expect(page).to_have_url(re.compile("q=shelf"))
        await expect(page.get_by_label("Tag")).to_have_value("n")
        await page.get_by_label("Tag").focus()
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert").filter(has_text="NAME=VALUE")).to_be_visible()


async def test_pages_reach_each_of_620_runs_once(page, cockpit, queue):
    began = datetime.now(UTC) - timedelta(days=1)

    def entry(n):
        status = pack(Status(agent=queue, state="completed", headline=json.dumps(f"Run {n}"))).payload
        at = (began + timedelta(milliseconds=n)).timestamp()
        return Entry(f"{n:036}", f"{queue}-{n}", queue, "completed", status.SerializeToString(), at, at + 1), []

    async with cockpit(one_action(None, queue)) as (url, client):
        await client.connection.archive.add([entry(n) for n in range(620)])
        await page.goto(f"{url}/#view=runs&agent={queue}")
        for first in range(619, 0, -50):
            await expect(page.locator(".row-title")).to_have_text([f"Run {n}" for n in range(first, -1, -1)][:50])
            if first > 50:
                await page.get_by_role("link", name="Older").click()
        await expect(page.get_by_role("link", name="Older")).to_have_count(0)


async def test_runs_that_only_temporal_has_are_paged_by_their_start_however_they_ended(client, queue):
    runs = [await client.start(queue, Ask()) for _ in range(9)]
    for run in runs[:2:-1]:  # Temporal lists open runs first, and then the last to end.
        await client.connection.temporal.get_workflow_handle(run.id).terminate()
    await listed(client, 6, agent=queue, state="failed")
    seen = await client.runs(agent=queue, limit=2)
    while more := await client.runs(agent=queue, limit=2, before=seen[-1].started_at):
        seen += more
    assert [one.run for one in seen] == [run.id for run in runs[::-1]]


async def test_inbox_has_all_that_waits_for_a_person_and_no_wait_for_a_message(page, cockpit, queue):
    asker, waiter, many = Agent(f"{queue}-asker"), Agent(f"{queue}-waiter"), Agent(f"{queue}-many", max_parallel=12)
    asker.question(Report, name="ask")(lambda: "Which colour?")
    waiter.wait(Report, name="wait")(lambda: "A report is to come")
    many.action(name="split", inputs=[], output=list[Ask])(lambda: [Ask(text=str(n)) for n in range(12)])
    many.action(name="pay", inputs=[Ask], output=Notes, each=Ask, approval=True)(lambda _: Notes())
    many.action(name="tell", inputs=[list[Notes]], output=Report)(lambda _: Report())
    for agent in (asker, waiter, many):
        agent.goal("done", Report)
    parent = one_action(lambda ctx: ctx.run(asker), f"{queue}-parent")
    async with cockpit(parent, asker, waiter, many) as (url, client):
        await request_of(await client.start(waiter))
        await client.start(parent, Ask())
        await client.start(many)
        await page.goto(url)
        await page.get_by_role("link", name="Inbox").click()
        await page.evaluate("view.pages.set('inbox', 1000)")  # Other tests have left runs that wait.
        own = rows(page).filter(has_text=queue)
        await expect(own).to_have_count(13)
        await own.get_by_role("link", name="Which colour?").click()
        await button(page, "Send answer").click()
        await expect(region(page, "Outcome")).to_be_visible()
        await page.go_back()
        await expect(own).to_have_count(12)


async def test_charts_show_spend_time_and_failures_and_an_export_shows_the_same(page, cockpit, queue, tmp_path):
    agent = Agent(queue)

    @agent.action
    async def scan(ask: Ask, ctx: Context) -> Notes:
        ctx.spend(0.5, "OCR")
        await asyncio.sleep(0.3)
        return Notes(text=ask.text)

    @agent.action
    def file(notes: Notes, ctx: Context) -> Report:
        ctx.spend(0.25, "postage")
        return Report(text=str(1 / int(notes.text)))

    agent.goal("filed", Report)
    async with cockpit(agent) as (url, client):
        traces = [(await (await client.start(agent, Ask(text=str(n)))).outcome()).trace for n in range(4)]
        await until(lambda: client.connection.archive.has(traces[-1].run))
        await page.goto(f"{url}/#view=stats&agent={queue}")
        spend = region(page, "Spend by action")
        await expect(spend.locator(".aside")).to_have_text(["$2.00", "$1.00"])
        assert [await bar.get_attribute("width") for bar in await spend.locator("rect").all()] == ["100.00%", "50.00%"]
        await expect(region(page, "Failures by action").locator("li")).to_have_text([f"file {queue}1 of 4 (25%)"])
        await expect(region(page, "Time by action").locator("li")).to_have_count(2)
        live = await page.locator(".charts, .figures").all_inner_texts()
    exported = await page.context.browser.new_page()
    try:
        await exported.goto(f"{write_site(traces, tmp_path / 'site').as_uri()}#view=stats")
        await expect(exported.locator(".figures")).to_have_count(2)
        assert await exported.locator(".charts, .figures").all_inner_texts() == live
        await exported.get_by_role("link", name="Runs").click()
        await exported.get_by_label("Search").fill("zerodivision")
        await exported.keyboard.press("Enter")
        await expect(rows(exported)).to_have_text([re.compile(traces[0].run)])
    finally:
        await exported.close()

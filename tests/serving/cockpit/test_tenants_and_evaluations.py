"""The screens for tenants, schedules and evaluations, on a slow line and by keyboard."""

import json
import re
from pathlib import Path

from conversations.kit import echo
from playwright.async_api import expect

from goalward import Agent, tool
from goalward.evals import Variant, evaluate
from support.model_server import tool_call
from support.waiting import request_of, until

from .kit import button, outcome, press, region, show, write


@tool(side_effect=True, approval=True)
def refund(order: str) -> str:
    return "refunded"


def desk(name, model):
    model.always = lambda asked: [tool_call("refund", order="7")] if "Refund" in echo(asked) else echo(asked)
    return Agent(name, system="Help.", tools=[refund])


async def go_to(page, name):
    await press(page.get_by_role("navigation", name="Screens").get_by_role("link", name=name))
    await expect(page.get_by_role("heading", level=1)).to_have_text(name)


async def test_filter_by_tenant_holds_on_every_screen(slow_page, cockpit, model, queue):
    page, rows, (own, other) = slow_page, slow_page.locator(".row"), (f"{queue}-{n}" for n in (1, 2))
    async with cockpit(agent := desk(queue, model)) as (url, client):
        for tenant in (own, other):
            await client.set_limit(tenant, usd=2, per="month")
            chat = client.for_tenant(tenant).conversation(agent, f"of {tenant}")
            await (await chat.send("Hello")).result()
            await request_of(await chat.send("Refund it"))
            await client.for_tenant(tenant).schedule(agent, "Hi", id="daily", cron="0 6 * * *", timezone="UTC")
        schedule = client.for_tenant(own).get_schedule("daily")
        await client.connection.temporal.get_schedule_handle(schedule.id).trigger()

        async def has_fired_and_is_archived():
            return sum(one.count for one in (await client.stats(tenant=own)).agents) == 2

        await until(has_fired_and_is_archived)
        await page.goto(f"{url}/#view=tenants")
        await expect(rows).to_have_count(2)
        await page.get_by_label("Show the tenant").select_option(own)
        await expect(rows).to_have_text([re.compile(r"\$0\.00009\d of \$2\.00 this month")])
        for name, number in [("Runs", 3), ("Inbox", 1), ("Conversations", 1), ("Schedules", 1)]:
            await go_to(page, name)
            await expect(rows).to_have_text([re.compile(own)] * number)
        await expect(rows).to_contain_text(re.compile("Next .* · Last "))
        await press(button(page, f"Pause {schedule.id}"))
        await expect(rows).to_contain_text("Paused")
        assert (await schedule.describe()).is_paused
        await press(button(page, f"Resume {schedule.id}"))
        await expect(rows).to_contain_text("Active")
        await go_to(page, "Statistics")
        await expect(region(page, "Agents").locator("td").first).to_have_text("2")
        await page.goto(f"{url}/#tenant={own}")
        await expect(page.locator(".run-card")).to_have_text([re.compile(own)] * 3)
        await write(page.get_by_label("text", exact=True), "Hello")
        await press(button(page, "Start run"))
        await expect(page.locator(".facts-line")).to_contain_text(f"tenant {own}")
        for tenant in (own, other):
            await client.for_tenant(tenant).get_schedule("daily").remove()


async def test_run_is_kept_as_a_case_and_its_evaluation_leads_to_each_trace(slow_page, cockpit, model, queue):
    page = slow_page
    async with cockpit(agent := desk(queue, model)) as (url, client):
        await request_of(run := await client.start(agent, "Refund <b>it</b>"))
        await run.approve()
        await show(page, url, run)
        await press(button(page, "Keep as a case"))
        await write(page.get_by_label("Expect this very result"), " ")
        async with page.expect_download() as download:
            await press(button(page, "Download the case"))
        await (await download.value).save_as("cases.jsonl")
        assert json.loads(Path("cases.jsonl").read_text())["expected"]["text"] == "re refunded"
        await evaluate(agent, "cases.jsonl", variants={"old": Variant(), "new": Variant({"max_turns": 1})})
        await go_to(page, "Evaluations")
        await press(page.get_by_role("link", name=f"{queue}, on 1 case"))
        await expect(region(page, "Variants")).to_contain_text("new against old: −1.000")
        await expect(region(page, "Cases").locator(".badge")).to_have_text(["1.000", "0.000"])
        await press(page.get_by_role("link", name="trace").last)
        await expect(page.get_by_role("heading", level=1)).to_have_text("Refund <b>it</b>")
        await expect(outcome(page)).to_contain_text("max_turns")
        await expect(button(page, "Retry run")).to_have_count(0)
        await press(page.get_by_role("link", name="Back to the evaluation"))
        await expect(region(page, "Cases")).to_be_visible()

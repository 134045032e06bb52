"""A filter that is shown applies, and what is typed stays, on a slow line and by keyboard."""

import re

from playwright.async_api import expect
from pydantic import BaseModel, create_model

from goalward import Agent, Replan
from goalward.serving.cockpit.server import running_cockpit
from support.messages import Ask, Report, one_action

from .kit import button, outcome, press, write

LONG = f'Say "refund" for C:\\temp. {"And so on. " * 30}Zebulon'


async def test_filters_apply_as_they_are_typed(slow_page, cockpit, queue):
    async def work(ctx):
        assert not ctx.tags, "broken"
        return "fine"

    page, titles, search = slow_page, slow_page.locator(".row-title"), slow_page.get_by_label("Search")
    async with cockpit(agent := one_action(work, queue, supervision=Replan())) as (url, client):
        await (long := await client.start(agent, Ask(text=LONG))).result()
        await (await client.start(agent, Ask(text="Breaks"), tags={"a": "b"})).result()
        await page.goto(f"{url}/#view=runs&agent={queue}&state=failed")
        await press(page.get_by_role("link", name="Show all that went wrong"))
        await expect(titles).to_have_text(["Breaks"])
        await write(page.get_by_role("combobox", name="State"), "Any")
        await expect(titles).to_have_text(["Breaks", re.compile(re.escape(LONG[:100]) + ".*…$")])
        await write(search, 'zebulon C:\\temp "refund"')
        await expect(titles).to_have_count(1)
        await page.keyboard.press("Escape")  # As the field's × does.
        await expect(titles).to_have_count(2)
        await write(page.get_by_label("From"), "0101")
        await expect(page.get_by_role("alert").filter(has_text="needs a whole date")).to_be_visible()
        await expect(titles).to_have_count(0)
        await page.keyboard.type("2190")
        await expect(page.get_by_text("No runs match.")).to_be_visible()
        await write(page.get_by_role("combobox", name="Started"), "The last 7")
        await expect(titles).to_have_count(2)
        await expect(page.get_by_label("From")).to_have_value("")
        await write(search, "zeb")
        await titles.last.click()
        await expect(page.locator(".run-name")).to_contain_text(long.id)


class Line(BaseModel):
    price: float


def ordering(name, **more):
    agent, order = Agent(name), create_model("Order", lines=(list[Line], ...), count=(int, ...), **more)
    agent.action(name="take", inputs=[order], output=Report)(lambda given: Report(text=given.model_dump_json()))
    agent.goal("taken", Report)
    return agent


async def test_half_filled_form_outlives_a_change_of_the_app_and_a_reload(slow_page, serving, queue):
    page, other = slow_page, one_action(None, f"{queue}-other")
    before, after = ordering(queue, note=(str, "")), ordering(queue, gift=(bool, False))
    async with serving(after) as client:
        async with running_cockpit(client, [other, before], "127.0.0.1", 0) as url:
            await page.goto(url)
            await page.get_by_label("Agent").select_option(queue)
            for price in ("1.5", "2.5", "3,"):
                await press(button(page, "Add to lines"))
                await page.keyboard.type(price)
            await press(button(page, "Remove lines 1"))
            await write(page.get_by_label("note"), "Ring twice")
            await write(page.get_by_label("count"), "1")
        async with running_cockpit(client, [other, after], "127.0.0.1", int(url.rpartition(":")[2])):
            await page.evaluate("polls.agents()")
            await expect(page.get_by_label("gift")).to_be_visible()
            await expect(page.locator("#launcher")).to_contain_text("note: Ring twice")
            await page.reload()
            await expect(page.get_by_label("count")).to_have_value("1")
            assert [await one.input_value() for one in await page.get_by_label("price").all()] == ["2.5", "3,"]
            await page.get_by_label("price").last.fill("3")
            await press(button(page, "Start run"))
            await expect(outcome(page)).to_contain_text(
                '{"lines":[{"price":2.5},{"price":3.0}],"count":1,"gift":false}'
            )
            await page.reload()
            await expect(page.get_by_label("count")).to_have_value("")


async def test_restored_list_keeps_what_its_controls_do_not_show(page, cockpit, queue):
    agent = ordering(queue, notes=(list[str], ["gone", "", "a\r\nb"]))
    async with cockpit(agent) as (url, _):
        await page.goto(url)
        await page.get_by_label("count").fill("1")
        await button(page, "Remove notes 1").click()
        await page.reload()
        await button(page, "Start run").click()
        await expect(outcome(page)).to_contain_text(r'"notes":["","a\r\nb"]')


async def test_draft_follows_its_groups_when_a_change_of_the_app_swaps_them_and_is_taken_back(page, serving, queue):
    first, swapped = (
        ordering(queue, low=(Line, ...), high=(Line, ...)),
        ordering(queue, high=(Line, ...), low=(Line, ...)),
    )
    low, port = page.get_by_role("group", name="low").get_by_label("price"), 0
    async with serving(first) as client:
        for agent, shown, typed in [(first, "", "1"), (swapped, "1", "2"), (first, "2", "")]:
            async with running_cockpit(client, [agent], "127.0.0.1", port) as url:
                await (page.evaluate("polls.agents()") if port else page.goto(url))
                await expect(page.locator("#launcher legend").last).to_have_text("high" if agent is first else "low")
                await expect(low).to_have_value(shown)
                await low.fill(typed)
                port = int(url.rpartition(":")[2])

"""A run with a list and a wait, in real Chromium."""

import asyncio
from urllib.parse import quote

from playwright.async_api import expect
from pydantic import BaseModel

from goalward import Agent
from support.messages import Ask, Notes, Report

MARKUP = "<img src=x onerror=window.hacked=1>"


class Payment(BaseModel):
    reference: str


class Late(BaseModel):
    pass


async def test_items_are_counted_and_a_wait_is_ended_from_the_page(page, cockpit):
    agent, is_open = Agent("orders", max_parallel=4), []
    agent.wait(Payment, timeout=86400, otherwise=Late, name="payment")(lambda: "Order 7 is to be paid")
    agent.action(name="split", inputs=[], output=list[Ask])(lambda: [Ask(text=str(n)) for n in range(5)])

    @agent.action(each=Ask, tolerate=1)
    async def pack(ask: Ask) -> Notes:
        while ask.text == "4" and not is_open:
            await asyncio.sleep(0.01)
        return Notes(text=str(1 / (int(ask.text) - 2)))

    agent.action(name="ship", inputs=[Payment, list[Notes]], output=Report)(lambda paid, _: Report(text=paid.reference))
    agent.goal("shipped", Report)
    async with cockpit(agent) as (url, client):
        run = await client.start(agent)
        await run.send({"amount": MARKUP}, type="Payment", id=MARKUP)
        await page.goto(f"{url}/#run={quote(run.id)}")
        card = page.get_by_role("region", name="Waiting for Payment")
        await expect(card).to_contain_text("After that, the run goes on with Late.")
        await expect(card).to_contain_text(f"""goalward send {run.id} Payment '{{"reference": …}}'""")
        await page.get_by_text("4 of 5 items finished, 1 failed").click()
        await expect(page.locator(".items .step").first).to_contain_text("ZeroDivisionError")
        await expect(page.locator(".asked", has_text="Dropped Payment")).to_contain_text(MARKUP)
        is_open.append(True)
        await card.get_by_label("reference").fill("p-1")
        await card.get_by_role("button", name="Send Payment").click()
        await expect(page.get_by_role("region", name="Outcome")).to_contain_text("p-1")
        await expect(card).to_have_attribute("data-state", "completed")
        await expect(page.get_by_text("5 of 5 items finished, 1 failed")).to_be_visible()
        assert await page.evaluate("window.hacked") is None

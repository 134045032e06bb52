"""What a form shows is what is sent, once, in real Chromium."""

import json
from datetime import date
from decimal import Decimal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field

from goalward import Agent
from support.messages import Report

from .kit import button, lose_next_reply, outcome, region, show


class Address(BaseModel):
    city: str


class Payment(BaseModel):
    payee: str
    amount: Decimal = Field(Decimal(1), gt=0)
    rate: float = 1
    due: date | None = None
    memo: str | None = Field(None, examples=["Rent for May"])
    ship_to: Address | None = Address(city="Oslo")
    fees: dict[str, Decimal] = {}
    extras: dict[str, float | str] = {}


@pytest.fixture
async def paid(page, cockpit, queue):
    """What the action has been given, with the agent's form on the page."""
    agent, given = Agent(queue), []

    @agent.action(side_effect=True)
    def pay(payment: Payment) -> Report:
        given.append(payment)
        return Report(text=f"paid {payment.amount} to {payment.payee}")

    agent.goal("paid", Report)
    async with cockpit(agent) as (url, _):
        await page.goto(url)
        await field(page, "payee").fill("Ada")
        yield given


def field(page, name):
    return page.locator("#launcher").get_by_label(name, exact=True)


async def is_refused(page, name, words, press="Start run"):
    await button(page, press).click()
    await expect(page.locator("#launcher .problem")).to_contain_text(words)
    await expect(field(page, name)).to_be_focused()
    await expect(page.locator("[aria-invalid]")).to_have_count(1)
    await expect(field(page, name)).to_have_attribute("aria-invalid", "true")


async def test_double_click_and_a_second_press_start_one_run(page, paid):
    await button(page, "Start run").dblclick(delay=150)
    await expect(outcome(page)).to_contain_text("paid 1 to Ada")
    first = page.url
    await button(page, "Start run").click()
    await expect(page.get_by_text("This run was started already.")).to_be_visible()
    assert (page.url, len(paid)) == (first, 1)
    await button(page, "Start another like it").click()
    await expect(page).not_to_have_url(first)
    await expect(outcome(page)).to_contain_text("paid 1 to Ada")
    assert len(paid) == 2


async def test_press_after_a_lost_reply_finds_the_run(page, paid):
    await lose_next_reply(page, "runs")
    await button(page, "Start run").click()
    await expect(page.locator("#launcher .problem")).to_contain_text("may or may not have taken effect")
    await page.reload()
    await field(page, "payee").fill("Ada")
    await button(page, "Start run").click()
    await expect(page.get_by_text("This run was started already.")).to_be_visible()
    await expect(outcome(page)).to_contain_text("paid 1 to Ada")
    await field(page, "amount").fill("0")
    await is_refused(page, "amount", "greater than 0")
    await field(page, "amount").fill("1")
    await button(page, "Start run").click()
    await expect(page.get_by_text("This run was started already.")).to_be_visible()
    assert len(paid) == 1


async def test_numbers_arrive_as_typed_or_are_refused(page, paid):
    await field(page, "fees").fill('{"bank": 0.10, "fx": 12345678901234567.89}')
    await field(page, "extras").fill('{"a": 19.90, "b": "19.90"}')
    for typed in ("19.90", "99999999999999.99", "19.9", "1000000000000000000000000"):
        await field(page, "amount").fill(typed)
        await button(page, "Start run").click()
        await expect(outcome(page)).to_contain_text(f"paid {typed} to Ada")
        await page.get_by_text("The run’s input").click()
        await expect(page.locator(".given dd").nth(1)).to_have_text(typed)
    assert {name: str(fee) for name, fee in paid[0].fees.items()} == {"bank": "0.10", "fx": "12345678901234567.89"}
    assert paid[0].extras == {"a": 19.9, "b": "19.90"}
    for typed in ("19,90", "0x10", "1 000"):
        await field(page, "amount").fill(typed)
        await is_refused(page, "amount", f"not {typed}")
    await field(page, "amount").fill("1")
    await field(page, "rate").fill("99999999999999.99")
    await is_refused(page, "rate", "it would become 99999999999999.98")
    assert len(paid) == 4


async def test_answer_keeps_its_decimals_and_a_refusal_marks_its_field(page, cockpit, queue):
    agent = Agent(queue)
    agent.question(Payment, name="ask")(lambda: "How much?")
    agent.goal("known", Payment)
    async with cockpit(agent) as (url, client):
        await show(page, url, run := await client.start(agent))
        card = region(page, "Answer needed")
        await card.get_by_label("payee").fill("Ada")
        await card.get_by_label("amount").fill("-5")
        await button(card, "Send answer").click()
        await expect(card.get_by_label("amount")).to_have_attribute("aria-invalid", "true")
        await card.get_by_label("amount").fill("99999999999999.90")
        await button(card, "Send answer").click()
        await expect(outcome(page)).to_contain_text("99999999999999.90")
        await expect(card.get_by_role("status")).not_to_contain_text("not recorded")
        assert str((await run.outcome()).result.amount) == "99999999999999.90"


async def test_blanks_defaults_and_examples_send_what_the_form_shows(page, paid):
    await field(page, "due").press_sequentially("02302030")
    await is_refused(page, "due", "no such day")
    await field(page, "due").fill("2030-02-28")
    await field(page, "payee").fill("  ")
    await is_refused(page, "payee", '"payee" is required')
    await field(page, "payee").fill("Ada")
    await field(page, "amount").fill("")
    await is_refused(page, "amount", "cannot be empty. Its default is 1")
    await field(page, "amount").fill("0")
    await is_refused(page, "amount", "greater than 0")
    await field(page, "amount").fill("5")
    await expect(field(page, "memo")).to_have_attribute("placeholder", "For example: Rent for May")
    await field(page, "ship_to").uncheck()
    await button(page, "Start run").click()
    await expect(outcome(page)).to_contain_text("paid 5")
    assert paid == [Payment(payee="Ada", amount=5, due=date(2030, 2, 28), memo=None, ship_to=None)]


async def test_form_and_json_show_one_value(page, paid):
    await field(page, "rate").fill("oops")
    await is_refused(page, "rate", "must be a number", press="Edit as JSON")
    await field(page, "rate").fill("2")
    await button(page, "Edit as JSON").click()
    shown = json.loads(await field(page, "JSON").input_value())
    assert shown == {"payee": "Ada", "amount": "1", "rate": 2, "ship_to": {"city": "Oslo"}, "fees": {}, "extras": {}}
    for text, words in [("{", "not valid JSON"), ('{"pyee": "B"}', 'cannot show "pyee"'), ('{"due": "x"}', '"due"')]:
        await field(page, "JSON").fill(text)
        await is_refused(page, "JSON", words, press="Back to the form")
    await field(page, "JSON").fill('{"payee": "Bo", "amount": 7.50, "ship_to": null, "memo": "a\\r\\nb"}')
    await button(page, "Back to the form").click()
    await expect(field(page, "amount")).to_have_value("7.50")
    await expect(field(page, "ship_to")).not_to_be_checked()
    await field(page, "payee").fill("Cy")
    await button(page, "Edit as JSON").click()
    await button(page, "Start run").click()
    await expect(outcome(page)).to_contain_text("paid 7.50 to Cy")
    assert (paid[0].rate, paid[0].ship_to, paid[0].memo) == (1, None, "a\r\nb")


async def test_goal_s_description_follows_the_choice_and_is_shown_on_the_run(page, cockpit, queue):
    agent = Agent(queue, planner={"usual": None, "other": lambda task: None})
    agent.action(name="report", output=Report)(lambda: Report())
    agent.goal("constructor", Report)
    agent.goal("told", Report, description="All <b>know</b>")
    async with cockpit(agent) as (url, _):
        await page.goto(url)
        await expect(field(page, "Goal")).to_be_visible()
        await expect(page.locator("#launcher")).not_to_contain_text("Goal:")
        await field(page, "Goal").select_option(label="told")
        await expect(page.locator("#launcher")).to_contain_text("Goal: All <b>know</b>")
        await button(page, "Start run").click()
        await expect(page.locator(".run-header")).to_contain_text("goal told: All <b>know</b>")
        await expect(page.locator(".run-header")).to_contain_text("planner usual")

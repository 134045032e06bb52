"""The cockpit in real Chromium, over a real worker."""

import json
import signal
import threading
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from playwright.async_api import expect
from pydantic import BaseModel, Field

from goalward import Agent, Context, Retry
from goalward.client.devserver import embedded
from goalward.examples import assistant, review
from support.messages import one_action
from support.model_server import USAGE, Raw, delta, sse

from .kit import button, outcome, show

ATTACK = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"


class ContextBackend(BaseModel):
    sku: str
    count: int = Field(1, ge=1)


class Address(BaseModel):
    city: str


class Basket(BaseModel):
    customer: int
    speed: Literal["slow", "fast"] = "slow"
    gift: bool = False
    note: str | None = None
    address: Address | None = None
    lines: list[ContextBackend]
    extra: dict[str, int] = {}


class Quote(BaseModel):
    basket: Basket


class Receipt(BaseModel):
    text: str


class Colour(BaseModel):
    name: Literal["red", "green"]


checkout = Agent("page-checkout")


@checkout.action
def price(basket: Basket) -> Quote:
    return Quote(basket=basket)


@checkout.action
def bill(quote: Quote) -> Receipt:
    return Receipt(text="billed")


checkout.goal("billed", Receipt)
checkout.goal("quoted", Quote)

delivery = Agent("page-delivery")


@delivery.action(supervision=Retry(2, backoff=0.01))
def by_air(line: ContextBackend) -> Address:
    raise ConnectionError("the airport is closed")


@delivery.action(cost=5)
def by_road(line: ContextBackend) -> Address:
    return Address(city="Oslo")


@delivery.action(side_effect=True, approval=True)
def hand_over(address: Address) -> Receipt:
    return Receipt(text=f"delivered in {address.city}")


delivery.goal("delivered", Receipt)

painter = Agent("page-painter")


@painter.question(Colour)
def pick_colour(line: ContextBackend) -> str:
    return f"Which colour for {line.sku}?"


painter.goal("picked", Colour)

studio = Agent("page-studio")


def unbook(address: Address) -> None:
    pass


@studio.action(side_effect=True, undo=unbook)
def book(line: ContextBackend) -> Address:
    return Address(city="Oslo")


@studio.action
async def paint(line: ContextBackend, address: Address, ctx: Context) -> Receipt:
    return Receipt(text=f"painted {(await ctx.run(painter, line)).name}")


studio.goal("painted", Receipt)


async def ask(page, task):
    await page.get_by_role("textbox", name="Task").fill(task)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text(task)


async def test_the_assistant_saves_recalls_after_a_restart_and_failed_runs_reopen(page, processes, monkeypatch):
    server_port, port = embedded.free_port(), embedded.free_port()
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    monkeypatch.setenv("GOALWARD_SERVER_PORT", str(server_port))
    started = []

    async def start():
        started.append(processes.start("dev", "--port", str(port)))
        await started[-1].says("Serving")

    async def stop():
        started[-1].send_signal(signal.SIGINT)
        await started[-1].ends()

    try:
        await start()
        await page.goto(f"http://localhost:{port}")
        await ask(page, "Calculate 17 × 23 and save it as launch score")
        await expect(outcome(page)).to_contain_text("391")
        await expect(outcome(page)).to_contain_text("rules, not a model")
        await expect(page.locator("#facts")).to_have_text("launch score391")
        await expect(page.get_by_role("region", name="Checks")).to_contain_text("judge the record, not the answer")
        link = await page.get_by_role("link", name="Temporal UI").get_attribute("href")
        assert link.startswith(f"http://localhost:{server_port + embedded.UI_PORT_OFFSET}/namespaces/default/")

        await ask(page, "Calculate 1 ÷ 0 and save it as broken score")
        await expect(outcome(page)).to_contain_text("division by zero")
        await page.get_by_role("radio", name="Live").check()
        await ask(page, "No model is set up")
        await expect(outcome(page)).to_contain_text("Failed")
        await page.get_by_role("radio", name="Demo").check()

        await stop()
        assert not embedded.answers(server_port)
        await expect(page.locator("#trouble")).to_contain_text("does not answer")
        await start()
        await expect(page.locator("#trouble")).to_be_hidden()

        await page.goto(f"http://localhost:{port}")
        await ask(page, "What is my launch score?")
        await expect(outcome(page)).to_contain_text('"launch score" is 391')
        await page.locator(".run-card", has_text="1 ÷ 0").click()
        await expect(page.locator(".call.failed")).to_contain_text("division by zero")
        await page.locator(".run-card", has_text="Failed").click()
        await expect(outcome(page)).to_contain_text("AGENT_")
        await expect(page.locator("#facts")).to_have_text("launch score391")
    finally:
        await stop()
    assert not embedded.answers(server_port)
    assert not any("Traceback" in process.output for process in started)


async def test_markup_in_a_task_a_fact_and_a_tool_result_is_shown_as_text(page, cockpit):
    async with cockpit(assistant.agent) as (url, _):
        await page.goto(url)
        await ask(page, f"remember that trap is {ATTACK}")
        await expect(page.locator("#facts")).to_contain_text(ATTACK)
        await ask(page, "recall trap")
        await expect(outcome(page)).to_contain_text(ATTACK)
        await page.locator(".call.tool summary").click()
        await expect(page.locator(".call.tool .part", has_text="Result")).to_contain_text(ATTACK)
        await expect(page.locator(".run-card", has_text="<script>")).to_have_count(1)
        await page.goto(f"{url}/#run={quote(ATTACK)}")
        await expect(page.locator("main")).to_contain_text(f'There is no run "{ATTACK}"')
    assert await page.evaluate("[window.hacked, document.querySelector('body script, [onerror]')]") == [None, None]


async def test_model_text_appears_while_it_is_written_and_an_unknown_cost_is_not_zero(
    page, model, cockpit, monkeypatch
):
    monkeypatch.setenv("AGENT_MODEL", "a-model-with-no-price")
    seen = threading.Event()

    def pieces():
        yield sse(delta(content="Once upon"))
        seen.wait(60)
        yield sse(delta(content=" a time."), delta("stop"), {"choices": [], "usage": USAGE}) + "data: [DONE]\n\n"

    model.say(Raw(pieces(), headers={"Content-Type": "text/event-stream"}))
    async with cockpit(assistant.agent) as (url, _):
        await page.goto(url)
        await page.get_by_role("radio", name="Live").check()
        await ask(page, "Tell a story")
        try:
            await expect(page.get_by_role("region", name="Live model text")).to_contain_text("Once upon")
            await page.locator(".step > .content > details > summary").press("Enter")
        finally:
            seen.set()
        await expect(outcome(page)).to_have_text("ReplyOnce upon a time.")
        # The step that was opened while it ran is still open, and still has the focus.
        await expect(page.locator(".step .fold-body")).to_contain_text("Output: Answer")
        await expect(page.locator(".step > .content > details > summary")).to_be_focused()
        await expect(page.get_by_role("region", name="Cost")).to_contain_text("Unknown")
        await expect(page.locator("main")).not_to_contain_text("$0")


async def test_a_replan_is_drawn_and_an_approval_is_given_on_a_narrow_screen(page, cockpit):
    await page.set_viewport_size({"width": 380, "height": 800})
    async with cockpit(delivery) as (url, client):
        run = await client.start(delivery, {"sku": "tea" * 60}, id="a/../b c+d&e#f%ü")
        await show(page, url, run)
        for action, state in [("by_air", "failed"), ("by_road", "completed"), ("hand_over", "waiting")]:
            await expect(page.locator(f'[data-action="{action}"]')).to_have_attribute("data-state", state)
        await expect(page.locator('.edge[data-state="replan"]')).to_have_count(1)
        await expect(page.locator(".plan .why")).to_contain_text("the airport is closed")
        assert await page.evaluate("document.documentElement.scrollWidth") == 380
        await expect(button(page, "Approve")).to_be_in_viewport()
        await page.locator('[data-action="by_air"]').press("Enter")
        await expect(page.locator(".step .fold-body")).to_contain_text("Earlier attempts")

        await page.get_by_label("Your name").fill("Ada")
        async with page.expect_response("**/api/run?*"):
            await page.keyboard.press("Enter")  # Neither this nor the refresh may send or lose anything.
        await button(page, "Approve").press("Enter")
        await expect(outcome(page)).to_contain_text("delivered in Oslo")
        await expect(page.locator(".asked")).to_contain_text("Approved by Ada")
        async with page.expect_download() as download:
            await button(page, "Export JSON").click()
        exported = json.loads(Path(await (await download.value).path()).read_text())
        assert exported == (await run.trace()).model_dump(mode="json")


async def test_a_denial_ends_the_run(page, cockpit):
    async with cockpit(delivery) as (url, client):
        await show(page, url, await client.start(delivery, {"sku": "tea"}))
        await page.get_by_label("Note").fill("wrong house")
        await button(page, "Deny").click()
        await expect(outcome(page)).to_contain_text("wrong house")
        await expect(page.locator('[data-action="hand_over"]')).to_contain_text("denied")


async def test_a_sub_runs_question_is_answered_from_its_parent(page, cockpit):
    async with cockpit(studio, painter) as (url, client):
        await show(page, url, await client.start(studio, {"sku": "the door"}))
        card = page.get_by_role("region", name="Answer needed")
        await expect(card).to_contain_text("Which colour for the door?")
        await button(page, "Send answer").click()
        await expect(card.get_by_role("alert")).to_contain_text('"name"')
        await card.get_by_label("name", exact=True).select_option("green")
        await button(page, "Send answer").click()
        await expect(outcome(page)).to_contain_text("painted green")
        await page.locator(".sub-run > summary").click()
        await expect(page.locator(".sub-run .step")).to_contain_text("pick_colour")


async def test_a_cancelled_run_shows_what_was_undone(page, cockpit):
    page.on("dialog", lambda dialog: dialog.accept())
    async with cockpit(studio, painter) as (url, client):
        await show(page, url, await client.start(studio, {"sku": "the door"}))
        await expect(button(page, "Send answer")).to_be_visible()
        await button(page, "Cancel run").click()
        await expect(outcome(page)).to_contain_text("Cancelled")
        await expect(page.locator(".undo")).to_contain_text("Undid book")
        await expect(page.locator('[data-action="book"]')).to_have_attribute("data-state", "undone")


async def test_a_form_is_made_from_the_input_schema(page, cockpit):
    async with cockpit(review.agent, checkout) as (url, client):
        await page.goto(url)
        await page.get_by_label("Agent").select_option(checkout.name)
        await page.get_by_label("customer").fill("9007199254740993")
        await page.get_by_label("speed").select_option("fast")
        await page.get_by_label("gift").select_option("yes")
        await page.get_by_label("address").check()
        await page.get_by_label("city").fill("Oslo")
        await button(page, "Add to lines").click()
        await button(page, "Add to lines").click()
        await button(page, "Remove lines 1").click()
        await page.get_by_label("sku").fill("tea")
        await page.get_by_label("count").fill("0")
        await page.get_by_label("extra").fill("{oops")
        await page.get_by_label("Goal", exact=True).select_option("quoted")
        await button(page, "Start run").click()
        await expect(page.locator("#launcher .problem")).to_contain_text('"extra" is not valid JSON')
        await page.get_by_label("extra").fill('{"bags": 2}')
        await button(page, "Start run").click()
        await expect(page.locator("#launcher .problem")).to_contain_text('"lines.0.count"')
        await page.get_by_label("count").fill("3")
        await page.keyboard.press("Enter")
        await expect(outcome(page)).to_contain_text("9007199254740993")
        trace = await client.get_run(page.url.partition("#run=")[2]).trace()
    assert trace.goal.name == "quoted"
    assert trace.input == {
        "customer": 9007199254740993,
        "speed": "fast",
        "gift": True,
        "address": {"city": "Oslo"},
        "lines": [{"sku": "tea", "count": 3}],
        "extra": {"bags": 2},
    }


async def test_run_that_outwaits_a_model_says_so_and_counts_a_reused_reply_once(page, model, cockpit):
    async def body(ctx):
        return [(await ctx.llm.chat(prompt)).text for prompt in ("one", "two")]

    model.say("first")
    model.always = Raw({"error": {"message": ATTACK}}, 503, {"Retry-After": "0.01"})
    async with cockpit(agent := one_action(body, patience=600)) as (url, client):
        run = await client.start(agent, {})
        await page.goto(f"{url}/#run={quote(run.id)}")
        delay = page.get_by_role("status").filter(has_text="Delayed")
        await expect(delay).to_contain_text(
            f"waiting up to 600 s for the model of work: gpt-4o-mini: HTTP 503: {ATTACK}"
        )
        model.always = "second"
        failed = len((await run.outcome()).trace.steps) - 1
        await expect(delay).to_have_count(0)
        await expect(page.locator(".totals")).to_contain_text(f"{failed + 2} model calls")


async def test_demo_mode_saves_what_was_said_and_reports_truly(page, cockpit):
    async with cockpit(assistant.agent) as (url, _):
        await page.goto(url)
        for task, reply in [
            ("Remember that my phone is +1-555-0100", 'I saved +1-555-0100 as "phone".'),
            ("Remember that my office is +44 (20) 7946 - 0018", 'I saved +44 (20) 7946 - 0018 as "office".'),
            ("Remember that my car is parked under the bridge", 'I saved parked under the bridge as "car".'),
            ("Remember that my date of birth is 1 / 5 / 1990", 'I saved 1 / 5 / 1990 as "date of birth".'),
            ("What is my date of birth?", '"date of birth" is 1 / 5 / 1990.'),
            (
                "Save 2 + 3 as five, then calculate 1 ÷ 0 and save it as none",
                '2 + 3 = 5. I saved 5 as "five". I could not calculate 1 ÷ 0: division by zero is undefined. '
                'I did not save "none".',
            ),
        ]:
            await ask(page, task)
            await expect(outcome(page).locator(".reply")).to_have_text(reply)

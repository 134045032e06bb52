"""A conversation as a chat, in real Chromium."""

import asyncio
import threading

from conversations.kit import echo, say, talker
from playwright.async_api import expect

from goalward import tool
from support.model_server import USAGE, Raw, delta, sse, tool_call

from .kit import button, lose_next_reply, outcome, region

MARKUP = "<img src=x onerror=window.hacked=1>"


@tool(side_effect=True, approval=True)
def refund(order: str) -> str:
    return "refunded"


async def test_chat_streams_asks_for_approval_and_links_each_turn(page, cockpit, model, queue):
    seen = threading.Event()

    def pieces():
        yield sse(delta(content="Let me"))
        seen.wait(60)
        yield sse(delta(content=" look."), delta("stop"), {"choices": [], "usage": USAGE}) + "data: [DONE]\n\n"

    model.say(Raw(pieces(), headers={"Content-Type": "text/event-stream"}), [tool_call("refund", order="7")], "Done.")
    async with cockpit(agent := talker(queue, tools=[refund])) as (url, client):
        await page.goto(f"{url}/#view=conversations")
        await page.get_by_label("Conversation id").fill("a/b ü&c")
        await button(page, "Open").click()
        await page.get_by_label("Message").fill(MARKUP)
        await page.keyboard.press("Enter")
        try:
            await expect(page.locator(".bubble.writing")).to_have_text("Let me")
        finally:
            seen.set()
        await page.get_by_label("Message").fill("Refund it")
        await lose_next_reply(page, "conversation/send")
        await page.keyboard.press("Enter")
        await expect(page.locator(".composer .problem")).to_contain_text("may or may not have taken effect")
        await page.keyboard.press("Enter")
        await button(region(page, "Approval needed"), "Approve").click()
        await expect(page.locator(".bubble")).to_have_text([MARKUP, "Let me look.", "Refund it", "Done."])
        await expect(page.locator(".call.tool")).to_contain_text("refund(order: 7)")
        assert len(await client.conversation(agent, "a/b ü&c").runs()) == 2
        await page.get_by_role("link", name="Open this turn’s run").first.click()
        await expect(outcome(page)).to_contain_text("Let me look.")
        await page.get_by_role("link", name="in the conversation a/b ü&c").click()
        await expect(page.locator(".turn")).to_have_count(2)
        await page.get_by_role("link", name="Conversations").click()
        await expect(page.locator(".row")).to_contain_text("2 turnsa/b ü&c")
    assert await page.evaluate("window.hacked") is None


async def test_message_whose_reply_is_lost_is_neither_doubled_nor_taken_for_a_later_one(page, cockpit, model, queue):
    async def send(text, loses_reply=False):
        if loses_reply:
            await lose_next_reply(page, "conversation/send")
        await box.fill(text)
        await box.press("Enter")
        await expect(page.locator("#composer")).to_have_attribute("aria-busy", "false")
        await expect(box).to_have_value(text if loses_reply else "")

    model.always, box = echo, page.get_by_label("Message")
    async with cockpit(talker(queue)) as (url, _):
        await page.goto(f"{url}/#view=chat&agent={queue}&id=one")
        await send("pay 5", loses_reply=True)
        await page.reload()
        await send("pay 5\nthanks")
        await send("yes", loses_reply=True)
        await send("no")
        await send("yes")
        await expect(page.locator(".bubble.mine")).to_have_text(["pay 5", "thanks", "yes", "no", "yes"])


looked_up = threading.Event()


@tool
async def look_up(number: int) -> str:
    while not looked_up.is_set():
        await asyncio.sleep(0.01)
    return "found"


async def test_calls_that_finish_later_do_not_move_a_card(page, cockpit, model, queue):
    looked_up.clear()
    model.say([*(tool_call("look_up", f"c{n}", number=n) for n in range(7)), tool_call("refund", "r", order="7")])
    async with cockpit(agent := talker(queue, tools=[refund, look_up])) as (url, client):
        await client.conversation(agent, "one").send({"text": "Refund it"})
        await page.goto(f"{url}/#view=chat&agent={queue}&id=one")
        await expect(button(page, "Approve")).to_be_enabled()
        place = await button(page, "Approve").bounding_box()
        looked_up.set()
        await expect(page.locator(".call.tool")).to_have_count(7)
        assert await button(page, "Approve").bounding_box() == place


async def test_exported_conversation_is_a_chat_with_earlier_turns_on_request(
    page, serving, processes, model, queue, tmp_path
):
    model.always = echo
    async with serving(agent := talker(queue)) as client:
        for n in range(12):
            await say(client.conversation(agent, "one"), f"line {n}")
    wrong = await processes.goalward("export", "--conversation", f"{queue}/two", "--out", "site")
    assert wrong.returncode and "There is no conversation" in wrong.stderr
    await processes.goalward("export", "--conversation", f"{queue}/one", "--out", "site")
    await page.goto((tmp_path / "site" / "index.html").as_uri())
    await page.get_by_role("link", name="in the conversation one").click()
    await expect(page.locator(".turn")).to_have_count(10)
    await button(page, "Show earlier (2 turns)").click()
    await expect(page.locator(".bubble")).to_have_text([f"{re}line {n}" for n in range(12) for re in ("", "re ")])
    await expect(page.locator(".composer")).to_have_count(0)

"""A chat whose turn waits or fails, on a slow line and by keyboard."""

import re

from conversations.kit import echo, say, talker
from playwright.async_api import expect

from goalward import Agent, Replan, tool
from support.model_server import Hold, tool_call
from support.waiting import request_of, until

from .kit import button, outcome, press, region, show, write


@tool(side_effect=True, approval=True)
def pay(amount: str) -> str:
    return "paid"


def paying_desk(queue, model):
    model.always = lambda asked: [tool_call("pay", amount="9")] if echo(asked) == "re Pay it" else echo(asked)
    return Agent(queue, system="Help.", tools=[pay])


async def test_approver_reads_what_was_sent_behind_the_turn(slow_page, cockpit, model, queue):
    page = slow_page
    async with cockpit(agent := paying_desk(queue, model)) as (url, client):
        chat = client.conversation(agent, "one")
        for number in range(3):
            await (await chat.send(f"line {number}\n" * 20)).result()
        await request_of(turn := await chat.send("Pay it"))
        for text in ["please do not pay", *(f"more {n}" for n in range(10))]:
            await chat.send(text)
        await page.goto(f"{url}/#view=chat&agent={queue}&id=one")
        await expect(button(page, "Approve")).to_be_in_viewport()
        await expect(page.locator(".bubble.mine", has_text="please do not pay")).to_be_visible()
        await chat.send("from another tab")
        await expect(page.locator(".bubble.mine").last).to_have_text("from another tab")
        await write(page.get_by_label("Message"), "Half a thou")
        await page.reload()
        await expect(page.get_by_label("Message")).to_have_value("Half a thou")
        await expect(region(page, "Approval needed")).to_contain_text("Read first: 12 later messages below.")
        await show(page, url, turn)
        await expect(region(page, "Later messages")).to_contain_text("please do not pay")


async def test_approver_of_a_sub_run_reads_what_was_sent_behind_its_turn(page, cockpit, model, queue):
    inner = Agent(f"{queue}-inner", description="Pays.", system="Help.", tools=[pay])
    middle = Agent(f"{queue}-middle", description="Pays.", system="Help.", tools=[inner.as_tool(name="ask")])
    outer = Agent(queue, system="Help.", tools=[middle.as_tool(name="ask")])
    model.say([tool_call("ask", text="Pay")], [tool_call("ask", text="Pay")], [tool_call("pay", amount="9")])
    async with cockpit(outer, middle, inner) as (url, client):
        for text in ("Pay it", "please do not pay"):
            await client.conversation(outer, "one").send(text)
        await page.goto(f"{url}/#view=inbox")
        await page.locator(".row", has_text=inner.name).get_by_role("link").click()
        await expect(region(page, "Later messages")).to_contain_text("please do not pay")


async def test_chat_steers_and_stops_a_turn(slow_page, cockpit, model, queue):
    page = slow_page
    async with cockpit(agent := paying_desk(queue, model)) as (url, client):
        await request_of(turn := await client.conversation(agent, "one").send("Pay it"))
        await page.goto(f"{url}/#view=chat&agent={queue}&id=one")
        await write(page.get_by_label("Message"), "Then <b>say so</b>")
        await press(button(page, "Steer this turn"))
        await expect(page.locator(".bubble.mine").last).to_have_text("Steering, not read yetThen <b>say so</b>")
        model.say(hold := Hold())
        await press(button(page, "Approve"))
        await until(hold.reached.is_set)
        assert model.prompts[-1] == "Then <b>say so</b>"
        await expect(page.locator(".bubble.mine")).to_have_text(["Pay it", "SteeringThen <b>say so</b>"])
        await press(button(page, "Stop"))
        await expect(page.locator(".turn .outcome")).to_contain_text("retry it on its page")
        assert (await turn.trace()).status == "stopped"
        await page.reload()
        await expect(page.get_by_label("Message")).to_have_value("")


async def test_failed_turn_says_its_cause_and_only_the_last_offers_a_retry(slow_page, cockpit, queue):
    async def fail(ask, ctx):
        raise LookupError(f"no {ask.text}")

    page, agent = slow_page, talker(queue, before=fail, supervision=Replan())
    async with cockpit(agent) as (url, client):
        first, last = [(await say(client.conversation(agent, "one"), text)).trace for text in ("lamp", "shade")]
        await page.goto(f"{url}/#view=chat&agent={queue}&id=one")
        await expect(page.locator(".causes")).to_have_text([re.compile("^reply failed: LookupError: no ")] * 2)
        await expect(page.get_by_role("link", name="retry it on its page")).to_have_count(1)
        await show(page, url, last.run)
        await expect(button(page, "Retry run")).to_be_visible()
        await show(page, url, first.run)
        await expect(outcome(page)).to_contain_text("The conversation has gone on")
        await expect(button(page, "Retry run")).to_have_count(0)
        await page.goto(f"{url}/#view=chat&agent=nobody&id=one")
        await expect(page.locator("main")).to_contain_text(f"was not given an agent “nobody”. It has: {queue}.")


async def test_idle_page_makes_at_most_one_request_a_second(page, cockpit, model, queue):
    """The page's own clock is wound on, so this takes no minute and does not depend on the machine's speed."""
    count_requests = """() => {
      const real = fetch;
      Object.assign(window, { asked: [], unanswered: 0 });
      window.fetch = async (...given) => {
        asked.push(performance.now());
        unanswered++;
        const response = await real(...given);
        const text = await response.text();
        unanswered--;
        return { ok: response.ok, status: response.status, text: async () => text };
      };
    }"""
    async with cockpit(agent := paying_desk(queue, model)) as (url, client):
        chat = client.conversation(agent, "one")
        await request_of(turn := await chat.send("Pay it"))
        queued = [await chat.send(f"more {n}") for n in range(4)]
        await page.clock.install()
        for address in (f"view=chat&agent={queue}&id=one", f"run={turn.id}", f"run={queued[0].id}"):
            await page.goto("about:blank")
            await page.goto(f"{url}/#{address}")
            await expect(page.locator(".turn, .run").first).to_be_visible()
            await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 5"))
            await page.evaluate(count_requests)
            for _ in range(50):
                await page.clock.run_for(500)
                await until(lambda: page.evaluate("unanswered === 0"))
            times = await page.evaluate("asked.map((at) => performance.now() - at)")
            assert 5 <= sum(ago < 20_000 for ago in times) <= 20, address
            await page.clock.resume()

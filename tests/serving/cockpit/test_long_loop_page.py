"""The page of a long tool loop, on a slow line and by keyboard."""

import json
from pathlib import Path

import pytest
from playwright.async_api import expect
from temporalio import workflow

from goalward import Agent, Context, handoff, tool
from goalward.workflows.capacity import Capacity
from support.messages import Ask, Notes, Report
from support.model_server import Hold, tool_call
from support.waiting import executions, request_of, until

from .kit import button, outcome, press, region, show, talking_to, write

PAGES = 60


@tool
def read(page: int) -> str:
    return f"page {page} " * (9000 if page == PAGES else 100) + f"ends {page}"


@tool
async def check(page: int, ctx: Context) -> str:
    return await ctx.call(read, page=page)


@tool(side_effect=True, approval=True)
def publish() -> str:
    return "published"


def reading(request):
    if "tools" not in request:
        return "A summary."
    last = [one["tool_call_id"] for one in request["messages"] if one["role"] == "tool"][-1:]
    page = int(last[0][1:]) + 1 if last else 1
    if page <= PAGES:
        return [tool_call("check" if page == PAGES - 1 else "read", f"p{page}", page=page)]
    name = request["tools"][0]["function"]["name"]
    return (
        [tool_call("publish" if name == "publish" else "transfer_to_editor", f"p{page}")]
        if page < PAGES + 3
        else "Out."
    )


def reader(queue, **options):
    editor = Agent("editor", system="Edit.", tools=[publish])
    tools = [read, check, handoff(editor)]
    return Agent(queue, system="Read.", tools=tools, max_history_tokens=6000, **options), editor


async def test_context_compactions_nested_calls_hand_offs_and_stored_results(slow_page, cockpit, model, queue):
    page, model.always = slow_page, reading
    async with cockpit(*(agents := reader(queue))) as (url, client), talking_to(url) as http:
        await request_of(run := await client.start(agents[0], "Read it"))
        compactions = len((await run.trace()).steps[0].compactions)
        await show(page, url, run)
        await expect(region(page, "Context")).to_contain_text(f"{PAGES + 2} requests · {compactions} compactions")
        await expect(page.locator(".call-note", has_text="hand-off")).to_contain_text("editor takes over")
        await expect(page.locator(".calls .calls .call")).to_contain_text(f"read(page: {PAGES - 1})")
        await press((stored := page.locator(".call", has_text="Stored, ")).locator("summary"))
        await press(stored.get_by_role("button", name="Show all"))
        await expect(stored).to_contain_text(f"ends {PAGES}")
        await write(page.get_by_label("Go to request"), "3\n")
        await page.keyboard.press("Enter")
        await expect(page.locator("details:has(> summary:focus)")).to_contain_text('read({"page": 3})')
        async with page.expect_download() as download:
            await press(button(page, "Export JSON"))
        assert json.loads(Path(await (await download.value).path()).read_text()) == json.loads(
            (await run.trace()).model_dump_json()
        )
        brief = await http.get("/api/run", params={"id": run.id, "brief": True})
        assert f"ends {PAGES}" not in brief.text and f"ends {PAGES - 2}" not in brief.text


async def test_run_is_steered_stopped_and_goes_on_from_its_page(slow_page, cockpit, model, queue):
    page, box = slow_page, slow_page.get_by_label("Tell the model something")
    model.say(first := Hold([tool_call("read", page=1)]), second := Hold(), "Done.")
    async with cockpit(*(agents := reader(queue))) as (url, client):
        await show(page, url, await client.start(agents[0], "Read it"))
        await write(box, "Be brief\nand polite\n")
        await expect(region(page, "Steering").locator(".part .prose")).to_have_text(["Be brief", "and polite"])
        first.released.set()
        await until(second.reached.is_set)
        await expect(page.locator(".call-note")).to_have_text(["steeringBe brief", "steeringand polite"])
        await write(box, "One more th")
        await press(button(page, "Stop"))
        await expect(outcome(page)).to_contain_text("Stopped")
        await expect(box).to_have_value("One more th")
        await press(button(page, "Retry run"))
        await expect(outcome(page)).to_have_text("ResultDone.")


def is_whole_run(address):
    return "api/run?" in address and "partial" not in address


async def test_run_that_continues_as_new_shows_its_end_first_and_is_then_read_on(
    page, cockpit, model, queue, monkeypatch
):
    monkeypatch.setattr(
        Capacity, "should_continue_as_new", lambda _: workflow.info().get_current_history_length() > 250
    )
    half = Hold([tool_call("read", "p30", page=30)])
    model.always = lambda asked: half if reading(asked) == half.reply else reading(asked)
    async with cockpit(*(agents := reader(queue))) as (url, client), talking_to(url) as http:
        run = await client.start(agents[0], "Read it")
        await until(half.reached.is_set)
        assert (before := len(await executions(client, run))) > 1
        await page.route(is_whole_run, lambda call: call.abort())
        await show(page, url, run)
        await expect(page.get_by_role("heading", level=1)).to_have_text("Read it")
        await expect(page.locator(".call.tool").last).to_contain_text("read(page: 29)")
        await page.unroute(is_whole_run)
        await expect(region(page, "Context")).to_contain_text("29 requests")
        half.released.set()
        await expect(region(page, "Context")).to_contain_text(f"{PAGES + 2} requests")
        await expect(button(page, "Approve")).to_be_enabled()
        assert len(await executions(client, run)) > before
        shown, fresh = [(await http.get("/api/run", params={"id": run.id, "brief": brief})).json() for brief in (1, 0)]
        for trace in (shown["trace"], await page.evaluate("page.loaded.trace")):
            assert [c["at"] for c in trace["steps"][0]["calls"]] == [
                c["at"] for c in fresh["trace"]["steps"][0]["calls"]
            ]


@pytest.fixture
def continues_once(monkeypatch):
    def should_continue_as_new(_):
        return workflow.info().get_current_history_length() > 250 and not workflow.info().continued_run_id

    monkeypatch.setattr(Capacity, "should_continue_as_new", should_continue_as_new)


@pytest.mark.parametrize("waits_for_history", [False, True])
async def test_approval_can_be_given_from_the_end_of_a_long_run_and_keeps_its_note(
    slow_page, cockpit, model, queue, continues_once, waits_for_history
):
    page, model.always = slow_page, reading
    async with cockpit(*(agents := reader(queue))) as (url, client):
        await request_of(run := await client.start(agents[0], "Read it"))
        await page.route(is_whole_run, lambda call: call.abort())
        await show(page, url, run)
        await expect(region(page, "Context")).to_contain_text("the latest")
        await write(page.get_by_label("Note"), "Looks right")
        if waits_for_history:
            await page.unroute(is_whole_run)
            await expect(region(page, "Context")).to_contain_text(f"· {PAGES + 2} requests")
            await expect(page.get_by_label("Note")).to_be_focused()
        await press(button(page, "Approve"))
        await expect(page.locator(".request")).to_contain_text("Note: Looks right")
        assert [asked.answer.note for asked in (await run.outcome()).trace.requests] == ["Looks right"]


async def test_approval_after_untrusted_text_is_not_shown_before_its_source(
    page, cockpit, model, queue, continues_once
):
    model.always = reading
    async with cockpit(*(agents := reader(queue, untrusted_input=True))) as (url, client):
        await request_of(run := await client.start(agents[0], "Read it"))
        await page.route(is_whole_run, lambda call: call.abort())
        await show(page, url, run)
        await expect(page.locator(".notice")).to_contain_text("has what it waits for")
        await expect(page.locator(".request")).to_have_count(0)
        await page.unroute(is_whole_run)
        await expect(page.locator(".request .source")).to_contain_text("Read it")


async def test_chart_of_an_item_names_it_and_leads_to_it_on_a_later_page(page, cockpit, model, queue):
    agent = Agent(queue)
    agent.action(name="split", inputs=[], output=list[Ask])(lambda: [Ask(text=str(n)) for n in range(1, 22)])

    @agent.action(each=Ask)
    async def skim(ask: Ask, ctx: Context) -> Notes:
        if ask.text == "21":
            await ctx.llm.chat("Read it", tools=[read])
        return Notes()

    agent.action(name="tell", inputs=[list[Notes]], output=Report)(lambda _: Report())
    agent.goal("told", Report)
    model.say(*([tool_call("read", f"p{n}", page=n)] for n in range(7)), "Read.")
    async with cockpit(agent) as (url, client):
        await (run := await client.start(agent)).result()
        await show(page, url, run)
        await expect(region(page, "Context")).to_contain_text("of skim, item 21 · 8 requests")
        await page.get_by_label("Go to request").fill("1")
        await page.keyboard.press("Enter")
        await expect(page.locator(".call.model > summary").first).to_be_focused()

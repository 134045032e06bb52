"""What Temporal's own UI shows of a run, in real Chromium."""

import asyncio

import pytest
from playwright.async_api import expect

from goalward import Agent, Client
from goalward.client.devserver import embedded
from goalward.hosting.worker import Worker
from goalward.serving.cockpit.server import running_cockpit
from support.messages import Ask, Report, one_action
from support.waiting import request_of, sub_runs_of, until

from .kit import talking_to

QUESTION = "Refund $250 or only $40, *today*?"


@pytest.fixture
async def with_ui(monkeypatch, queue):
    """A client of an embedded server, which has a UI."""
    port = embedded.free_port()
    monkeypatch.delenv("TEMPORAL_ADDRESS", raising=False)
    monkeypatch.setenv("GOALWARD_SERVER_PORT", str(port))
    client = await Client.connect(task_queue=queue)
    yield client
    client.connection.store.close()
    await asyncio.to_thread(embedded.release, port)


async def test_question_is_shown_as_written_also_above_its_sub_run_and_an_attempt_has_its_own_page(
    browser, with_ui, queue
):
    client, asker = with_ui, Agent("asker")
    asker.question(Report, name="ask")(lambda: QUESTION)
    asker.goal("known", Report)
    middle = one_action(lambda ctx: ctx.run(asker), "middle")
    parent, page = one_action(lambda ctx: ctx.run(middle, Ask()), "parent"), await browser.new_page()
    await page.route(lambda url: not url.startswith("http://localhost:"), lambda call: call.abort())
    async with Worker(client.connection, [parent], queue), page:
        run = await client.start(parent, Ask())
        (between,) = await until(lambda: sub_runs_of(client, run))
        (inner,) = await until(lambda: sub_runs_of(client, between))
        await request_of(inner)
        for shown, words in [(inner, "Waiting for an answer"), (run, f"The sub-run {inner.id} waits for an answer")]:
            await page.goto(f"{shown.ui_url}/{(await shown.trace()).execution}/user-metadata")
            await expect(page.frame_locator("iframe").last.locator("body")).to_contain_text(f"{words}: {QUESTION}")
        await inner.deny()
        first = (await run.outcome()).trace.execution
        await client.retry(run.id)
        async with running_cockpit(client, [], "127.0.0.1", 0) as url, talking_to(url) as http:
            await page.goto((await http.get("/api/run", params={"id": f"{run.id}@{first}"})).json()["ui_url"])
        await expect(page.get_by_text(first).first).to_be_visible()
        await expect(page.get_by_text("Failed", exact=True).first).to_be_visible()

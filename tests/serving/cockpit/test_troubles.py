"""What the page says of a dead worker, a cancel and a failure, and retrying from it, in real Chromium."""

import threading

from playwright.async_api import expect

from goalward import Agent, Client, Context, Fail
from goalward.serving.cockpit.server import running_cockpit
from support.apps import HEAD
from support.messages import Ask, Notes, Report, one_action
from support.model_server import Hold, Raw, delta, sse
from support.waiting import request_of, until

from .kit import button, freeze, lose_next_reply, outcome, region, show, talking_to

WRITER = """
    @agent.action
    async def work(ask: Ask, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat("Tell a story")).text)
"""


def notice(page, words):
    return page.get_by_role("status").filter(has_text=words)


async def test_dead_worker_and_a_pending_cancel_are_named(page, temporal, processes, model, queue, monkeypatch):
    monkeypatch.setenv("GOALWARD_HEARTBEAT_TIMEOUT", "2")
    page.on("dialog", lambda dialog: dialog.accept())
    app, over = processes.write(HEAD + WRITER), threading.Event()

    def pieces():
        yield sse(delta(content="Once upon"))
        over.wait(120)

    model.say(Raw(pieces(), headers={"Content-Type": "text/event-stream"}))
    worker, client = processes.start("worker", app, "--task-queue", queue), await Client.connect(task_queue=queue)
    try:
        async with running_cockpit(client, [], "127.0.0.1", 0) as url:
            await worker.says("Serving")
            await show(page, url, await client.start("app", {}))
            await expect(region(page, "Live model text")).to_contain_text("Once upon")
            await expect(notice(page, "No worker")).to_have_count(0)
            worker.kill()
            await expect(notice(page, "No worker is working on this run")).to_contain_text(f"--task-queue {queue}")
            await expect(region(page, "Live model text")).to_have_count(0)
            await button(page, "Cancel run").click()
            await expect(notice(page, "A cancel is pending")).to_be_visible()
            await page.reload()
            await expect(notice(page, "A cancel is pending")).to_be_visible()
            await expect(button(page, "Cancelling…")).to_be_disabled()
            processes.start("worker", app, "--task-queue", queue)
            await expect(outcome(page)).to_contain_text("Cancelled", timeout=60_000)
            await expect(page.locator(".notice")).to_have_count(0)
    finally:
        over.set()
        client.connection.store.close()


async def test_cancel_that_came_too_late_says_so(page, cockpit, queue):
    page.on("dialog", lambda dialog: dialog.accept())

    async def nothing(ctx): ...

    async with cockpit(agent := one_action(nothing, queue, {"approval": True})) as (url, client):
        await show(page, url, run := await client.start(agent, Ask()))
        await expect(button(page, "Approve")).to_be_visible()
        thaw = await freeze(page)
        await run.approve((await request_of(run)).id)
        await run.outcome()
        await button(page, "Cancel run").click()
        await expect(notice(page, "The run was not cancelled")).to_contain_text("already ended")
        await thaw()
        await expect(notice(page, "The cancel came too late")).to_contain_text("ended as completed")


def two_steps(name, ran, failures, **send_options):
    agent = Agent(name)

    @agent.action
    async def draft(ask: Ask, ctx: Context) -> Notes:
        ran.append("draft")
        return Notes(text=(await ctx.llm.chat("Write")).text)

    @agent.action(**send_options)
    def send(notes: Notes) -> Report:
        ran.append("send")
        if failures:
            raise failures.pop()
        return Report(text="sent")

    agent.goal("sent", Report)
    return agent


async def test_stuck_run_gives_its_cause_first_and_is_retried_once_with_figures_that_agree(page, cockpit, model, queue):
    model.always, ran = "words", []
    async with cockpit(agent := two_steps(queue, ran, [OSError("the mail server is down")] * 2)) as (url, client):
        await show(page, url, run := await client.start(agent, Ask()))
        await expect(outcome(page).locator(".reason").first).to_contain_text("send failed: OSError: the mail server")
        await expect(region(page, "Checks").locator('[data-state="completed"]')).to_have_count(0)
        first = await run.trace()

        thaw = await freeze(page)
        await lose_next_reply(page, "run/retry")
        await button(page, "Retry run").click()
        await expect(outcome(page).get_by_role("alert")).to_contain_text("may or may not")
        await client.get_run(run.id).outcome()
        await button(page, "Retry run").click()
        await expect(outcome(page).get_by_role("alert")).to_contain_text("has been retried")
        await thaw()
        await expect(region(page, "Cost")).to_contain_text("0 model calls, 0 tool calls in this attempt")
        earlier = region(page, "Cost").get_by_role("row").filter(has_text="Earlier attempts").get_by_role("cell").last
        await expect(page.locator(".total")).to_have_text(await earlier.inner_text())
        assert ran == ["draft", "send", "send"] and first.usage.cost_usd > 0

        await page.get_by_role("link", name="retries an earlier attempt").click()
        await expect(page.get_by_role("link", name="see the latest attempt")).to_be_visible()
        await expect(button(page, "Retry run")).to_have_count(0)
        await page.go_back()
        await page.locator(".step summary").first.click()
        await button(page, "Retry from this step…").click()
        await expect(page.get_by_label("Retry from")).to_be_focused()
        await button(page, "Retry run").click()
        await expect(outcome(page)).to_have_text("Resultsent")
        assert ran[3:] == ["draft", "send"]


async def test_unknown_outcome_can_be_vouched_for_as_not_applied(page, cockpit, model, queue):
    model.always, ran = "words", []
    agent = two_steps(queue, ran, [TimeoutError()], side_effect=True, idempotent=False)
    async with cockpit(agent) as (url, client):
        await show(page, url, await client.start(agent, Ask()))
        await expect(outcome(page)).to_contain_text("It is not known whether send happened.")
        await page.get_by_label("Not applied").check()
        await button(page, "Retry run").click()
        await expect(outcome(page)).to_have_text("Resultsent")
    assert ran == ["draft", "send", "send"]


async def test_limit_is_raised_for_a_retry_and_bad_options_start_nothing(page, cockpit, model, queue):
    model.always = "words"
    async with cockpit(agent := two_steps(queue, [], [])) as (url, client), talking_to(url) as http:
        await show(page, url, run := await client.start(agent, Ask(), max_steps=1))
        asked = {"id": run.id, "execution": (await run.outcome()).trace.execution}
        for wrong, status in [
            ({"options": {"max_steps": 0}}, 422),
            ({"options": {"id": 1}}, 422),
            ({"from_step": 9}, 409),
        ]:
            assert (await http.post("/api/run/retry", json=asked | wrong)).status_code == status
        await page.get_by_text("Raise a limit first").click()
        await page.get_by_label("max_steps").fill("5")
        await button(page, "Retry run").click()
        await expect(outcome(page)).to_have_text("Resultsent")


async def test_open_sub_agent_counts_in_the_cost_and_links_to_its_parent(page, cockpit, model, queue):
    async def write(ctx):
        return [(await ctx.llm.chat(prompt)).text for prompt in "abc"]

    inner = one_action(write, f"{queue}-inner", supervision=Fail())
    model.say("one", "two", hold := Hold("three"))
    async with cockpit(agent := one_action(lambda ctx: ctx.run(inner, Ask()), queue)) as (url, client):
        await show(page, url, run := await client.start(agent, Ask()))
        await until(hold.reached.is_set)
        await expect(region(page, "Cost")).to_contain_text("2 model calls")
        by_model = await region(page, "Cost").get_by_role("cell").last.inner_text()
        await expect(page.locator(".total")).to_have_text(by_model)
        await expect(page.locator(".facts-line")).to_contain_text(by_model)
        so_far = (await run.trace()).usage.cost_usd
        assert (await run.trace()).cost_summary.startswith(by_model)
        hold.released.set()
        assert by_model != "$0.00" and round((await run.outcome()).usage.cost_usd / so_far, 6) == 1.5
        await page.locator(".sub-run > summary").click()
        await page.get_by_role("link", name="Open this sub-run").click()
        await page.get_by_role("link", name=f"sub-run of {run.id}").click()
        await expect(page.locator(".run-name code")).to_have_text(run.id)

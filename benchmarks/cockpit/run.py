"""Times the cockpit in Chromium, with 10,000 runs in Temporal and in the store, and two large runs."""

import asyncio
import json
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from long_loop_agent import looper
from playwright.async_api import Page, async_playwright
from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.runtime import Runtime

from goalward import Agent, Client
from goalward.client.devserver.private import private_server
from goalward.hosting.worker import Worker
from goalward.observe.search_words import words_of
from goalward.protocol.record import pack
from goalward.protocol.status import STATUS_MEMO, Status
from goalward.serving.cockpit.server import running_cockpit
from goalward.store.measures import Measure, Measured, Measures
from goalward.store.run_entries import Entry

RUNS, ITEMS, AT_ONCE, REPEATS, IDLE_SECONDS = 10_000, 1000, 50, 5, 30
QUIET = ["--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
TIME_DRAWING = (
    "() => { const began = performance.now(); draw(); document.body.offsetHeight; return performance.now() - began }"
)


class Sheet(BaseModel):
    number: int


class Note(BaseModel):
    text: str


class Summary(BaseModel):
    notes: int


agent = Agent("reader")
agent.action(name="split", inputs=[], output=list[Sheet])(lambda: [Sheet(number=n) for n in range(ITEMS)])
agent.action(name="read", inputs=[Sheet], output=Note, each=Sheet)(lambda sheet: Note(text=f"{sheet.number} " * 20))
agent.action(name="sum_up", inputs=[list[Note]], output=Summary, approval=True)(lambda notes: Summary(notes=len(notes)))
agent.goal("read", Summary)


async def add_run(client: Client, number: int) -> Measured:
    """Put a run that has ended into Temporal, and return what the store is to have of it. No worker runs it."""
    headline, tags = json.dumps({"text": f"Where is order no{number:05}?"}), {"customer": str(number % 1000)}
    status = Status(agent="old", state="failed", headline=headline, tags=tags)
    began, id = time.time(), f"old-{number}"
    handle = await client.connection.temporal.start_workflow(
        "old", id=id, task_queue="none", memo={STATUS_MEMO: pack(status)}
    )
    await handle.terminate()
    entry = Entry(
        handle.result_run_id or "", id, "old", "failed", pack(status).payload.SerializeToString(), began, time.time()
    )
    measures = [Measure("agents", "old", 1, True, False, 0), Measure("actions", "a", 1, True, False, 0)]
    words = words_of(id, status, {"text": " ".join(f"word{number + n}" for n in range(100))})
    return Measured(entry, tags, measures, Payload(data=words.encode()).SerializeToString())


async def time_opening(page: Page, label: str, address: str, shown: str) -> None:
    seconds = []
    for _ in range(REPEATS):
        await page.goto("about:blank")
        began = time.perf_counter()
        await page.goto(address)
        await page.wait_for_function("(shown) => document.querySelector(shown)", arg=shown, polling=20)
        seconds.append(time.perf_counter() - began)
        await page.wait_for_function("!page.loaded?.is_partial")
    print(f"| {label} | {seconds[0]:.2f} | {statistics.median(seconds):.2f} |", flush=True)


async def measure_loop(client: Client, page: Page, id: str) -> None:
    """Time the whole page of the loop on a cockpit that has not read it yet, and count its requests while idle."""
    async with running_cockpit(client, [], "127.0.0.1", 0) as url:
        await time_opening(page, "That loop with all its earlier calls", f"{url}/#run={id}", ".steps")
        drawing, asked = statistics.median([await page.evaluate(TIME_DRAWING) for _ in range(REPEATS)]), list[Any]()
        await asyncio.sleep(5)
        page.on("request", lambda request: asked.append(request))
        await asyncio.sleep(IDLE_SECONDS)
        print(f"Drawing it again: {drawing:.0f} ms. While idle: {len(asked) / IDLE_SECONDS:.2f} requests a second.")


async def measure(client: Client, page: Page, url: str) -> None:
    for start in range(0, RUNS, AT_ONCE):
        batch = await asyncio.gather(*(add_run(client, number) for number in range(start, start + AT_ONCE)))
        await client.connection.archive.add([(one.entry, []) for one in batch])
        await Measures(client.connection.store, "default").add(batch)
    async with Worker(client.connection, [agent, looper], client.task_queue):
        loop, run = await client.start(looper, "Read it all"), await client.start(agent)
        await anext(event async for event in loop.events() if event.type == "waiting")
        asked = await anext(event async for event in run.events() if event.type == "waiting")
        middle = (await client.runs(tags={"customer": "0"}))[5].started_at.isoformat().replace("+00:00", "Z")
        print("| Opening | First time, s | Median, s |\n|---|---|---|")
        for label, address, shown in [
            ("The first page", "", ".run-card"),
            ("The newest 50 runs", "view=runs", ".row"),
            ("50 runs from the middle", f"view=runs&older={middle}", ".row"),
            ("A search that only the oldest run matches", "view=runs&q=no00000", ".row"),
            ("The inbox", "view=inbox", ".row"),
            ("The statistics", "view=stats", ".chart"),
            ("The run of 1,000 items", f"run={run.id}", ".request"),
            ("The loop of 5,000 requests, with its approval", f"run={loop.id}", ".run:has(.request):has(.call)"),
        ]:
            await time_opening(page, label, f"{url}/#{address}", shown)
        await measure_loop(client, page, loop.id)
        await page.goto(f"{url}/#run={run.id}")
        await page.wait_for_selector(".items")
        whole = await page.request.get(f"{url}/api/run?id={run.id}")
        drawing = statistics.median([await page.evaluate(TIME_DRAWING) for _ in range(REPEATS)])
        await run.approve(asked.request.id)
        await run.result()
        began = time.perf_counter()
        news = await page.request.get(f"{url}/api/run?id={run.id}&since={(await whole.json())['version']}")
        seconds, sizes = time.perf_counter() - began, [len(await one.body()) / 1024 for one in (news, whole)]
        print(f"Drawing the run of items again: {drawing:.0f} ms.")
        print(f"The news of its last step: {sizes[0]:,.0f} KiB in {seconds:.2f} s. Its trace has {sizes[1]:,.0f} KiB.")


async def main(folder: Path) -> None:
    async with private_server(folder, Runtime.default()) as temporal, async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        client = await Client.connect(temporal=temporal)
        async with running_cockpit(client, [agent], "127.0.0.1", 0) as url:
            await measure(client, await browser.new_page(bypass_csp=True), url)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        os.environ.update(GOALWARD_HOME=home, GOALWARD_DATABASE_URL="")
        asyncio.run(main(Path(home)))

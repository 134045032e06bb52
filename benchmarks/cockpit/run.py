"""Times the cockpit in Chromium, with 10,000 runs in Temporal and in the store, and a run of 1,000 items."""

import asyncio
import json
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.async_api import Page, async_playwright
from pydantic import BaseModel
from temporalio.runtime import Runtime

from goalward import Agent, Client
from goalward.client.devserver.private import private_server
from goalward.hosting.worker import Worker
from goalward.protocol.record import pack
from goalward.protocol.status import STATUS_MEMO, Status
from goalward.serving.cockpit.server import running_cockpit
from goalward.store.measures import Measure, Measured, Measures
from goalward.store.run_entries import Entry

RUNS, ITEMS, AT_ONCE, REPEATS = 10_000, 1000, 50, 5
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
    status = pack(Status(agent="old", state="failed", headline=headline, tags=tags))
    began, id = time.time(), f"old-{number}"
    handle = await client.connection.temporal.start_workflow(
        "old", id=id, task_queue="none", memo={STATUS_MEMO: status}
    )
    await handle.terminate()
    entry = Entry(
        handle.result_run_id or "", id, "old", "failed", status.payload.SerializeToString(), began, time.time()
    )
    return Measured(
        entry, tags, [Measure("agents", "old", 1, True, False, 0), Measure("actions", "a", 1, True, False, 0)]
    )


async def time_opening(page: Page, label: str, address: str, shown: str) -> None:
    seconds = []
    for _ in range(REPEATS):
        await page.goto("about:blank")
        began = time.perf_counter()
        await page.goto(address)
        await page.wait_for_function("(shown) => document.querySelector(shown)", arg=shown, polling=20)
        seconds.append(time.perf_counter() - began)
    print(f"| {label} | {seconds[0]:.2f} | {statistics.median(seconds):.2f} |", flush=True)


async def measure(client: Client, page: Page, url: str) -> None:
    for start in range(0, RUNS, AT_ONCE):
        batch = await asyncio.gather(*(add_run(client, number) for number in range(start, start + AT_ONCE)))
        await client.connection.archive.add([(one.entry, []) for one in batch])
        await Measures(client.connection.store, "default").add(batch)
    async with Worker(client.connection, [agent], client.task_queue):
        run = await client.start(agent)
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
        ]:
            await time_opening(page, label, f"{url}/#{address}", shown)
        whole = await page.request.get(f"{url}/api/run?id={run.id}")
        drawing = statistics.median([await page.evaluate(TIME_DRAWING) for _ in range(REPEATS)])
        await run.approve(asked.request.id)
        await run.result()
        began = time.perf_counter()
        news = await page.request.get(f"{url}/api/run?id={run.id}&since={(await whole.json())['version']}")
        seconds, sizes = time.perf_counter() - began, [len(await one.body()) / 1024 for one in (news, whole)]
        print(f"Drawing that run again: {drawing:.0f} ms.")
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

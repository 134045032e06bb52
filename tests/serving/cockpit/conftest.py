import asyncio
import contextlib
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from goalward.serving.cockpit.server import running_cockpit

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
async def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=program, args=QUIET)
        yield launched
        await launched.close()


@pytest.fixture
async def page(browser):
    """Fails its test if a script throws, breaks the content policy, or asks a second origin for anything."""
    context = await browser.new_context(viewport={"width": 1300, "height": 900})
    opened, problems, origins = await context.new_page(), [], set()
    opened.on("pageerror", lambda error: problems.append(error.stack))
    opened.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    context.on("request", lambda request: origins.add("/".join(request.url.removeprefix("blob:").split("/")[:3])))
    yield opened
    await context.close()
    assert problems == []
    assert len(origins) == 1, origins


@pytest.fixture
def cockpit(serving):
    """`async with cockpit(agent) as (url, client)`: a worker and a cockpit in this process."""

    @contextlib.asynccontextmanager
    async def serve(*agents):
        async with serving(*agents) as client, running_cockpit(client, list(agents), "127.0.0.1", 0) as url:
            yield url, client

    return serve


@pytest.fixture(params=[1300, 375], ids=["desktop", "phone"])
async def slow_page(page, request):
    """A page of each width on which every request takes 500 ms more. It must not end wider than its window."""

    async def delay(call):
        await asyncio.sleep(0.5)
        await call.continue_()

    await page.set_viewport_size({"width": request.param, "height": 800})
    await page.route("**/*", delay)
    yield page
    assert await page.evaluate("document.documentElement.scrollWidth") <= request.param
    await page.unroute_all(behavior="ignoreErrors")

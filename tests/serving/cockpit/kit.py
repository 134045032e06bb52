"""Ways to find things on the cockpit's page."""

from urllib.parse import quote

import httpx2
from playwright.async_api import expect

_SIDE_OF_FOCUS = """(control) => {
  const position = document.activeElement.compareDocumentPosition(control);
  return position === 0 ? "here" : position & Node.DOCUMENT_POSITION_PRECEDING ? "before" : "after";
}"""


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def outcome(page):
    return region(page, "Outcome")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def show(page, url, run):
    await page.goto(f"{url}/#run={quote(getattr(run, 'id', run), safe='')}")


def talking_to(url):
    return httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60)


async def lose_next_reply(page, route):
    """The next POST reaches the cockpit, and its reply does not reach the page."""

    async def lose(call):
        await call.fetch()
        await call.abort()

    await page.route(f"**/api/{route}", lose, times=1)


async def freeze(page):
    """Stop a run's page from learning anything new, until the returned function is awaited."""
    await page.route("**/api/run?*", lambda call: call.abort())
    return lambda: page.unroute("**/api/run?*")


async def tab_to(control):
    """Reach a control with the Tab key alone."""
    await expect(control).to_be_enabled()
    for _ in range(300):
        side = await control.evaluate(_SIDE_OF_FOCUS)
        if side == "here":
            return
        await control.page.keyboard.press("Shift+Tab" if side == "before" else "Tab")
    raise AssertionError(f"Tab never reaches {control}")


async def press(control):
    await tab_to(control)
    await control.page.keyboard.press("Enter")


async def write(control, text):
    await tab_to(control)
    await control.page.keyboard.type(text)

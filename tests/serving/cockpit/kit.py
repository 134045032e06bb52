"""Ways to find things on the cockpit's page."""

from urllib.parse import quote

import httpx2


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

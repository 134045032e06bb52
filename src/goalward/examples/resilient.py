"""Retries, then a cached fallback. The fallback is only a dearer action: there is no routing code."""

import asyncio
from urllib.request import urlopen

from pydantic import BaseModel, Field, HttpUrl

from goalward import Agent, Context, Retry


class Address(BaseModel):
    url: HttpUrl = Field(examples=["http://127.0.0.1:9/status"])


class Page(BaseModel):
    text: str
    source: str


agent = Agent("resilient", description="Fetches a page, retries, and falls back on its last copy.")


@agent.action(cost=1, supervision=Retry(3, backoff=0.2), timeout=10)
def fetch_live(address: Address, ctx: Context) -> Page:
    """Fetch the page and keep a copy."""
    with urlopen(str(address.url), timeout=5) as response:
        text = response.read(100_000).decode(errors="replace")
    asyncio.run(ctx.memory.save(str(address.url)[:300], text))
    return Page(text=text, source="live")


@agent.action(cost=5)
async def read_cache(address: Address, ctx: Context) -> Page:
    """Use the last copy."""
    text = await ctx.memory.recall(str(address.url)[:300], default="This page is down, and there is no copy yet.")
    return Page(text=text, source="cache")


agent.goal("page-ready", Page)

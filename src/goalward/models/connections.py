"""HTTP connection pools for endpoints. A pool belongs to one event loop, and all models on that loop share it."""

import asyncio
from typing import TYPE_CHECKING

from goalward.core.errors import ModelError
from goalward.core.secrets import scrub
from goalward.models.response_bodies import limit_size

if TYPE_CHECKING:
    import httpx2

_pools: dict[asyncio.AbstractEventLoop, "httpx2.AsyncClient"] = {}


def current_pool() -> "httpx2.AsyncClient":
    """Return the running loop's pool. Creating one, on first use, also forgets the pools of closed loops."""
    import httpx2
    import openai

    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for closed in [known for known in list(_pools) if known.is_closed()]:
            _pools.pop(closed, None)
        try:
            _pools[loop] = openai.DefaultAsyncHttpxClient(event_hooks={"response": [limit_size]})
        except (ValueError, httpx2.InvalidURL) as error:
            raise ModelError(
                f"a proxy variable, such as ALL_PROXY or NO_PROXY, is wrong: {scrub(str(error))}"
            ) from None
    return _pools[loop]


def is_open(pool: "httpx2.AsyncClient") -> bool:
    """Return whether the pool is still some loop's current pool."""
    return pool in _pools.values()


async def close_connections() -> None:
    """Close the running loop's pool, if it has one."""
    if pool := _pools.pop(asyncio.get_running_loop(), None):
        await pool.aclose()

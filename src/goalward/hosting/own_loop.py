"""Keeps something running on an event loop of its own.

That is uvloop's. Other threads wake a worker's loop some sixty times in a short run, which costs more on asyncio's.
"""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future

import uvloop


@contextlib.asynccontextmanager
async def on_own_loop(
    resource: contextlib.AbstractAsyncContextManager[object], hurry: Callable[[], None]
) -> AsyncIterator[None]:
    """Enter and leave `resource` on a new thread. A cancel cannot cut the leaving short; it calls `hurry`."""
    entered, may_leave, left = Future[None](), Future[None](), Future[None]()

    async def hold() -> None:
        async with resource:
            entered.set_result(None)
            await asyncio.wrap_future(may_leave)

    def live() -> None:
        try:
            left.set_result(uvloop.run(hold()))
        except BaseException as error:
            left.set_exception(error)

    threading.Thread(target=live, name="goalward-worker", daemon=True).start()
    ended, cancel = asyncio.wrap_future(left), None
    try:
        await asyncio.wait([asyncio.wrap_future(entered), ended], return_when=asyncio.FIRST_COMPLETED)
        if not ended.done():
            yield
    finally:
        may_leave.set_result(None)
        while not ended.done():
            try:
                await asyncio.wait([ended])
            except asyncio.CancelledError as error:
                cancel = error
                hurry()
        ended.result()
        if cancel:
            raise cancel

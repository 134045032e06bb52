"""The one loop that tries something again."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


async def retry(
    attempt: Callable[[], Awaitable[T]],
    when: Callable[[Exception], bool],
    *,
    tries: int | None = None,
    longest_pause: float = 0.5,
    on_first_pause: Callable[[Exception], object] | None = None,
) -> T:
    """Return what `attempt` returns, calling it again after each error for which `when` is true.

    Any other error is raised, and so is that of the last of `tries`; None means no limit. The pause grows by 0.1 s
    each time, up to `longest_pause`. `on_first_pause` gets the first error that is outwaited, so as to report it once.
    """
    for number in itertools.count(1):
        try:
            return await attempt()
        except Exception as error:
            if number == tries or not when(error):
                raise
            if number == 1 and on_first_pause:
                on_first_pause(error)
        await asyncio.sleep(min(0.1 * number, longest_pause))
    raise AssertionError("unreachable")

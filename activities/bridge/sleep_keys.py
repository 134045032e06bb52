"""Names a body's sleeps, so that a body that starts again finds the ones that it has had.

Other calls are named by what they ask. A sleep cannot be: `ctx.sleep(datetime.now(UTC) + DAY)` asks for something else
each time, and would never end. Nor is their order enough, since the branches of a `gather` reach their sleeps in
another order once their calls are answered from the journal. So a sleep takes an earlier one from the same line of
code: one of the same length, or else the oldest that no other has taken.
"""

import asyncio
from collections.abc import Iterable

from goalward.records.base import digest
from goalward.records.calls import Sleep

_PREFIX = "sleep-"
_QUIET_SECONDS = 0.05


class SleepKeys:
    """Gives out the journal keys for the sleeps of one attempt."""

    def __init__(self) -> None:
        self._unclaimed: list[str] | None = None
        self._count = 0
        self._claims = 0

    async def claim(self, request: Sleep, site: str, earlier_keys: Iterable[str]) -> str:
        """Return the sleep's key. `earlier_keys` are those of all the calls that the body made before this attempt."""
        if self._unclaimed is None:
            self._unclaimed = sorted(key for key in earlier_keys if key.startswith(_PREFIX))
            self._count = len(self._unclaimed)
        unclaimed, place, length = self._unclaimed, digest(site)[:12], digest(request.model_dump(mode="json"))[:12]

        def oldest(part: str) -> str | None:
            return next((key for key in unclaimed if part in key), None)

        same, claims = oldest(f"{place}-{length}"), None
        while same is None and oldest(place) and claims != self._claims:  # Let the other branches take their own.
            claims = self._claims
            await asyncio.sleep(_QUIET_SECONDS)
        self._claims += 1
        if key := same or oldest(place):
            unclaimed.remove(key)
            return key
        self._count += 1
        return f"{_PREFIX}{self._count:06}-{place}-{length}"

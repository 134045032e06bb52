"""Names a body's calls, so that a body that starts again finds the ones that it has made.

A key is a hash of what the call asks, and a number among the equal calls. Their order is not enough to tell those
apart, since the branches of a `gather` come to them in another order once results are there at once. So a call takes
an earlier one of its own branch, and another branch's only once that has had the time to take it.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

from goalward.core.branches import Branch
from goalward.protocol.bridge import EarlierCall

LOOK_SECONDS = 0.02
_QUIET_SECONDS = 0.1
_SECONDS_FOR_PARENTS = 2
"""How long a task that has made others may be quiet before it counts as waiting for them."""
_SECONDS_FOR_OWN_WORK = 30
"""How long any other task may be quiet before it counts as waiting for a call of another, as through a lock."""


def seconds_to_settle(body: Branch) -> float:
    """Return how long a body must have made no call, before it can be taken to make none until it gets a result."""
    outside = body.outside_calls()
    if any(not branch.children for branch in outside):
        return _SECONDS_FOR_OWN_WORK
    return _SECONDS_FOR_PARENTS if outside else _QUIET_SECONDS


class CallKeys:
    """Gives out the keys for the calls of one start of a body."""

    def __init__(self, body: Branch) -> None:
        self.reused: list[int] = []
        """The places of the earlier calls that have been made again."""
        self.last_claim_at = time.monotonic()
        self._body = body
        self._earlier: list[EarlierCall] = []
        self._equal: defaultdict[str, list[int]] = defaultdict(list)
        self._alike: defaultdict[str, list[int]] = defaultdict(list)
        """These two have the places of the earlier calls that have not been made again, by identity and by likeness."""
        self._numbers: Counter[str] = Counter()
        self._do_branches_hold = True

    def learn(self, earlier: Iterable[EarlierCall]) -> None:
        """Take in the calls of the earlier starts, before any key is claimed."""
        self._earlier = list(earlier)
        for place, call in enumerate(self._earlier):
            identity, _, number = call.key.rpartition("-")
            self._equal[identity].append(place)
            self._alike[call.likeness].append(place)
            self._numbers[identity] = max(self._numbers[identity], int(number))

    async def claim(self, identity: str, likeness: str, branch: str | None) -> tuple[str, bool]:
        """Return the call's key, and whether an earlier start had it.

        Args:
            identity: What equal calls share.
            likeness: What it shares with a call that counts as the same if no equal one is left, or "".
            branch: The path of the task that makes it, if that is known.
        """
        self.last_claim_at = time.monotonic()
        while (place := self._own(identity, likeness, branch)) is None:
            others = self._equal[identity] or (self._alike[likeness] if likeness else [])
            if not others:
                self._numbers[identity] += 1
                return f"{identity}-{self._numbers[identity]}", False
            patience = min(seconds_to_settle(self._body), _SECONDS_FOR_PARENTS) if self._do_branches_hold else 0
            if time.monotonic() - self.last_claim_at >= patience:
                place, self._do_branches_hold = others[0], self._do_branches_hold and patience < _SECONDS_FOR_PARENTS
                break
            await asyncio.sleep(LOOK_SECONDS)

        call, self.last_claim_at = self._earlier[place], time.monotonic()
        self._equal[call.key.rpartition("-")[0]].remove(place)
        self._alike[call.likeness].remove(place)
        self.reused.append(place)
        return call.key, True

    def reused_ranges(self) -> tuple[tuple[int, int], ...]:
        """Return `reused` in the form of `CallBatch.reused`."""
        places = set(self.reused)
        starts = sorted(place for place in places if place - 1 not in places)
        return tuple(zip(starts, sorted(place + 1 for place in places if place + 1 not in places), strict=True))

    def _own(self, identity: str, likeness: str, branch: str | None) -> int | None:
        """Return the place of the oldest earlier call that no other branch has a better right to."""
        earlier = self._earlier
        equal = (n for n in self._equal[identity] if branch is None or earlier[n].branch in (branch, None))
        alike = (n for n in self._alike[likeness] if likeness and branch is not None and earlier[n].branch == branch)
        return next(equal, next(alike, None))

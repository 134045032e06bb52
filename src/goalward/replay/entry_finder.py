"""Finds the entry of a recording that answers what a replay asks. Each is given out once."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from goalward.replay.counterparts import Counterparts
from goalward.replay.recording import Entry, Place

E = TypeVar("E", bound=Entry)
Describe = Callable[[E], Awaitable[Hashable]]
"""Returns what must be equal for an entry to answer a request."""


class Entries(Generic[E]):
    """The entries of one kind in a recording, such as its tool calls.

    An entry answers any step of its agent and action, since step numbers and sub-runs' ids can differ.
    """

    def __init__(self, entries: Iterable[E], counterparts: Counterparts) -> None:
        self._counterparts = counterparts
        self._by_action: defaultdict[tuple[str, str], list[E]] = defaultdict(list)
        self._by_step: defaultdict[tuple[str, int, int | None], list[E]] = defaultdict(list)
        for entry in entries:
            self._by_action[entry.place.agent, entry.place.action].append(entry)
            self._by_step[entry.place.run, entry.place.step, entry.place.item].append(entry)
        self._indexes: dict[Hashable, dict[Hashable, list[E]]] = {}
        self._taken: set[int] = set()

    async def equal(self, place: Place, describe: Describe[E], wanted: Hashable) -> list[E]:
        """Return the entries that `describe` gives `wanted` for, whether or not they have been taken."""
        name = (describe, place.agent, place.action)
        if name not in self._indexes:
            index = defaultdict(list)
            for entry in self._by_action[place.agent, place.action]:
                index[await describe(entry)].append(entry)
            self._indexes[name] = index
        return self._indexes[name].get(wanted, [])

    def nearest(self, place: Place, ref: str, among: Iterable[E] | None = None) -> E | None:
        """Return the entry that is left and most like this request in where it was made. Of equals, the earliest."""
        run = self._counterparts.of(place.run)

        def likeness(entry: E) -> tuple[bool, ...]:
            old = entry.place
            same_call = entry.ref.partition(".")[2] == ref.partition(".")[2]
            return old.run == run, old.item == place.item, old.step == place.step, same_call

        among = self._by_action[place.agent, place.action] if among is None else among
        return max((entry for entry in among if id(entry) not in self._taken), key=likeness, default=None)

    def take(self, place: Place, ref: str, among: Iterable[E]) -> E | None:
        """Return the `nearest` of these entries, and mark it as taken."""
        if entry := self.nearest(place, ref, among):
            self._taken.add(id(entry))
        return entry

    def of_action(self, place: Place) -> list[E]:
        return self._by_action[place.agent, place.action]

    def of_step(self, run: str, step: int, item: int | None) -> list[E]:
        return self._by_step[run, step, item]

    def left_in(self, run: str, step: int, item: int | None) -> Iterator[E]:
        """Yield a recorded step's entries that ended, and that the replay has not asked for."""
        return (one for one in self.of_step(run, step, item) if one.has_ended and id(one) not in self._taken)

"""Keeps the tools, models or agents that this process has declared, and finds the one that a run means.

A run's history can hold only names, and a factory can make many objects under one name. So a run also gets an
`Identity`. In the process that made it, that finds the very object. Any other process goes by the name, but only if
neither of the two has twins: different objects under that name.
"""

import gc
import itertools
import os
import secrets
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from goalward.core.errors import DefinitionError
from goalward.identity.likeness import interchangeable
from goalward.identity.origins import Origin, current_origin
from goalward.protocol.identity import Identity

T = TypeVar("T")

_MOST_IN_USE = 1000
"""How many of the objects that runs were last given are kept alive, for work that outlives its caller's variables."""
_TOKEN = secrets.token_hex(4)
_numbers = itertools.count(1)
_registries: list["Registry[Any]"] = []


class Twins(DefinitionError):
    """Different objects have one name, and nothing says which of them is meant."""


@dataclass(eq=False)
class _Entry(Generic[T]):
    thing: "weakref.ref[T]"
    process: str
    number: int
    origin: Origin
    owner: str = ""
    is_replaced: bool = False
    """Whether its definition has been run again since. It is then found by its identity, but is nobody's twin."""


class Registry(Generic[T]):
    """The declared objects of one kind, by name. It may be used from any thread."""

    def __init__(self, twins_message: Callable[[T], str], made_from: Callable[[T], object]) -> None:
        """Create an empty registry.

        Args:
            twins_message: Says that there are two objects named like this one, and how to tell them apart.
            made_from: Returns all that decides how an object behaves, for `interchangeable` to compare.
        """
        self._twins_message, self._made_from = twins_message, made_from
        self._newest: dict[str, T] = {}
        self._entries: dict[str, list[_Entry[T]]] = {}
        self._in_use: OrderedDict[int, T] = OrderedDict()
        self._lock = threading.RLock()
        _registries.append(self)

    def __contains__(self, name: str) -> bool:
        return name in self._newest

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._newest))

    def values(self) -> list[T]:
        """Return the newest object of each name."""
        return list(self._newest.values())

    def add(self, name: str, thing: T, owner: str = "") -> None:
        """Make `thing` the newest object of its name.

        `owner` is the agent that a model was declared for, and the first one given is kept. Objects with different
        owners can share a name without being twins.
        """
        with self._lock:
            entry = self._entry_of(name, thing)
            entry.owner, self._newest[name] = entry.owner or owner, thing

    def identify(self, name: str, thing: T) -> Identity:
        """Return the identity under which a run is to know the object."""
        with self._lock:
            entry = self._entry_of(name, thing)
            self._in_use[entry.number] = thing
            self._in_use.move_to_end(entry.number)
            if len(self._in_use) > _MOST_IN_USE:
                self._in_use.popitem(last=False)
            has_twins = self._has_twins(thing, [one for _, one in self._current(name, entry.owner)])
        return Identity(process=entry.process, number=entry.number, has_twins=has_twins, owner=entry.owner)

    def find(self, name: str, identity: Identity | None = None) -> T | None:
        """Return the object that is meant, or None if there is none of that name. Without an identity, the newest.

        Raises:
            Twins: The identified object is not in this process, and another of its name cannot safely replace it.
        """
        newest = self._newest.get(name)
        if identity is None or newest is None:
            return newest
        for entry, thing in self._living(name):
            if (entry.process, entry.number) == (identity.process, identity.number):
                return thing
        things = [thing for _, thing in self._current(name, identity.owner) or self._current(name)] or [newest]
        is_lost = identity.process == _this_process()
        if identity.has_twins or is_lost or self._has_twins(things[-1], things):
            raise Twins(self._twins_message(newest))
        return things[-1]

    def are_alike(self, one: T, other: T) -> bool:
        """Return whether it does not matter which of the two runs."""
        return one is other or interchangeable(self._made_from(one), self._made_from(other))

    def twins_after(self, number: int) -> list[str]:
        """Return a message for each name that has twins among the objects declared after `number`."""
        groups: dict[tuple[str, str], list[T]] = {}
        for name in self:
            for entry, thing in self._current(name):
                if entry.number > number:
                    groups.setdefault((name, entry.owner), []).append(thing)
        return [self._twins_message(group[0]) for group in groups.values() if self._has_twins(group[0], group)]

    def _entry_of(self, name: str, thing: T) -> _Entry[T]:
        """Return the object's entry, which is made if it has none."""
        living = self._living(name)
        if known := next((entry for entry, one in living if one is thing), None):
            return known
        new = _Entry(weakref.ref(thing), _this_process(), next(_numbers), current_origin())
        for entry, _ in living:
            entry.is_replaced = entry.is_replaced or new.origin.replaces(entry.origin)
        self._entries[name] = [*(entry for entry, _ in living), new]
        self._newest.setdefault(name, thing)
        return new

    def _living(self, name: str) -> list[tuple[_Entry[T], T]]:
        return [(entry, thing) for entry in self._entries.get(name, ()) if (thing := entry.thing()) is not None]

    def _current(self, name: str, owner: str | None = None) -> list[tuple[_Entry[T], T]]:
        """Return the living objects of this name that were not redefined. With an `owner`, only that owner's."""
        return [(e, thing) for e, thing in self._living(name) if not e.is_replaced and owner in (None, e.owner)]

    def _has_twins(self, thing: T, among: list[T]) -> bool:
        return not all(self.are_alike(thing, other) for other in among)


def last_number() -> int:
    """Return a marker for `twins_declared`: every object that is declared from now on gets a higher number."""
    return next(_numbers)


def twins_declared(after: int = 0) -> list[str]:
    """Return a message for each name that different tools, models or agents share, among those declared `after`."""
    if any(registry.twins_after(after) for registry in _registries):
        gc.collect()  # An object whose variable was simply assigned again is nobody's twin.
    return [message for registry in _registries for message in registry.twins_after(after)]


def _this_process() -> str:
    return f"{_TOKEN}.{os.getpid()}"


def _unlock_after_fork() -> None:
    """Give each registry a new lock, since a thread that held the old one does not exist in the child."""
    for registry in _registries:
        registry._lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)

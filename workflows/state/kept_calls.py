"""The finished calls of steps that failed, for a later try at the same step. Pure: no Temporal calls."""

from collections import defaultdict, deque
from collections.abc import Iterable

from goalward.derived.keys import step_key_in
from goalward.records.effects import KeptCall


class KeptCalls:
    """Results by their reuse key, each given back once.

    A request that was made twice has two results, which are given back in order.
    """

    def __init__(self, calls: Iterable[KeptCall]) -> None:
        self._by_key: defaultdict[str, deque[KeptCall]] = defaultdict(deque)
        self.keep(calls)

    def records(self) -> tuple[KeptCall, ...]:
        return tuple(call for calls in self._by_key.values() for call in calls)

    def keep(self, calls: Iterable[KeptCall]) -> None:
        """Keep these calls, in front of any that are already kept under the same keys."""
        for call in reversed(list(calls)):
            self._by_key[call.key].appendleft(call)

    def take(self, key: str) -> KeptCall | None:
        """Remove and return the first call with this key, or None."""
        calls = self._by_key.get(key)
        return calls.popleft() if calls else None

    def forget(self, step_key: str) -> None:
        """Drop what is left of a step's calls, once the step has succeeded."""
        for key in [key for key in self._by_key if step_key_in(key) == step_key]:
            del self._by_key[key]

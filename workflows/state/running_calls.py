"""The tool calls and sub-runs that are under way in this execution. Pure: no Temporal calls."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class RunningCalls:
    """Lets a call wait for an equal one, and a rule for the calls that it looks at."""

    def __init__(self) -> None:
        self.keys: set[str] = set()
        """The keys of the side effects, the sub-runs and the screenings that equal calls wait for."""
        self.is_rechecking = False
        """Whether some call's rules are being asked again. The others wait, or each would outdate all the rest."""
        self._by_tool: Counter[str] = Counter()

    @contextmanager
    def having(self, key: str) -> Iterator[None]:
        """Count the side effect or the sub-run with this key as under way."""
        self.keys.add(key)
        try:
            yield
        finally:
            self.keys.discard(key)

    @contextmanager
    def calling(self, tool: str, must_be_seen: bool) -> Iterator[None]:
        """Count a call as under way. A rule that looks at this tool's calls waits for one that `must_be_seen`."""
        self._by_tool[tool] += must_be_seen
        try:
            yield
        finally:
            self._by_tool[tool] -= must_be_seen

    def has_any_of(self, tools: Iterable[str]) -> bool:
        return any(self._by_tool[tool] for tool in tools)

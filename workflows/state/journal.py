"""The results of one step's calls, kept so that a body that runs again does not pay again. Pure: no Temporal calls."""

from dataclasses import dataclass

from goalward.records.bridge import JournalChanges
from goalward.records.calls import AskModel, CallOrSleep, CallResult, CallTool, RunAgent

from ..capacity import weight


@dataclass
class _Entry:
    result: CallResult
    version: int
    size: int
    failed_tool_after: int | None
    """For a `ctx.call` that failed: the number of the last call that had been made by then."""


class Journal:
    """Results by their call's key. Each gets the next version, so a reader can ask for what is new to it."""

    def __init__(self) -> None:
        self.version = 0
        self.calls_made = 0
        self._under_way: dict[str, tuple[int, bool]] = {}
        """Each call's number, and whether it is a `ctx.call`."""
        self._ended: dict[str, _Entry] = {}
        """In the order of their versions."""
        self._effects: set[int] = set()
        """The numbers of the calls that had, or may yet have, a side effect."""

    def __contains__(self, key: str) -> bool:
        return key in self._under_way or key in self._ended

    @property
    def has_calls_under_way(self) -> bool:
        return bool(self._under_way)

    @property
    def under_way(self) -> tuple[str, ...]:
        return tuple(self._under_way)

    def begin(self, key: str, request: CallOrSleep) -> int:
        """Note that a call is under way, and return its number."""
        self.calls_made += 1
        self._under_way[key] = (self.calls_made, isinstance(request, CallTool))
        if _may_have_effect(request):
            self._effects.add(self.calls_made)
        return self.calls_made

    def end(self, key: str, result: CallResult) -> None:
        """Keep a call's result under the next version."""
        number, is_tool = self._under_way.pop(key)
        is_failed_tool = is_tool and result.failure is not None
        if is_failed_tool:
            self._effects.discard(number)
        self.version += 1
        size = weight(result.value, result.message and result.message.content) - weight() + 300
        self._ended[key] = _Entry(result, self.version, size, self.calls_made if is_failed_tool else None)

    def send_again(self, key: str, seen: int) -> None:
        """Give a result a new version if a reader that has seen `seen` asks for it all the same."""
        if (entry := self._ended.get(key)) and entry.version <= seen:
            self.version = entry.version = self.version + 1
            self._ended[key] = self._ended.pop(key)

    def forget_failed_tools(self, seen: int) -> None:
        """Drop the failures that a retried body may try again. It is sent those after `seen` as they are."""
        for key, entry in list(self._ended.items()):
            if entry.version <= seen and self._may_try_again(entry):
                del self._ended[key]

    def changes(self, after: int, most_bytes: int, *, at_least_one: bool, is_retry: bool = False) -> JournalChanges:
        """Return the results after a version, as many as fit. For `is_retry`, leave out those to be tried again."""
        results: dict[str, CallResult] = {}
        reached, size = after, 0
        for key, entry in self._ended.items():
            if entry.version <= after or (is_retry and self._may_try_again(entry)):
                continue
            size += entry.size
            if size > most_bytes and (results or not at_least_one):
                return JournalChanges(results=results, version=reached, more=True)
            results[key], reached = entry.result, entry.version
        return JournalChanges(results=results, version=self.version)

    def _may_try_again(self, entry: _Entry) -> bool:
        """Return whether the entry is a failed tool call that no side effect has followed.

        Say the card was declined and the transfer then went through. A retry must not try the card again.
        """
        return entry.failed_tool_after is not None and max(self._effects, default=0) <= entry.failed_tool_after


def _may_have_effect(request: CallOrSleep) -> bool:
    if isinstance(request, AskModel):
        return any(tool.side_effect for tool in request.tools)
    return request.tool.side_effect if isinstance(request, CallTool) else isinstance(request, RunAgent)

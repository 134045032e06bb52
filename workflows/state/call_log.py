"""The tool calls of a run that have succeeded, for `ctx.calls`. Pure: no Temporal calls."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from pydantic_core import to_json

from goalward.limits import MAX_KEPT_CALL_BYTES, PAGE_BYTES
from goalward.records.finished_calls import EVERY_TOOL, CallsPage, CallsQuery, FinishedCall, FinishedCalls
from goalward.records.resume_state import ResumeState


class CallLog:
    """Keeps the calls that have succeeded and counts those under way, so that a rule's verdict can be kept current."""

    def __init__(self, resumed: ResumeState) -> None:
        is_from_first_engine = resumed.unknown_calls is None and resumed.counts.tool_calls > 0
        self._unknown = dict.fromkeys([EVERY_TOOL] if is_from_first_engine else resumed.unknown_calls or ())
        self._calls: list[FinishedCall] = []
        self._bytes: Counter[str] = Counter()
        self._under_way: Counter[str] = Counter()
        self._last_change: dict[str, int] = {}
        self.doubtful: dict[str, str] = {}
        """By key, the tool of each call whose outcome is unknown."""
        self.version = 0
        """Rises with each call that is added."""
        self.is_rechecking = False
        """Whether some call's rules are being asked again. The others wait, or each would outdate all the rest."""
        for call in resumed.finished_calls:
            self.add(call)

    def add(self, call: FinishedCall) -> None:
        """Keep a call. Past the limit, all the tool's calls become unknown: a part of them would mislead a rule."""
        self.version += 1
        self._last_change[call.tool] = self.version
        if call.tool in self._unknown:
            return
        self._calls.append(call)
        self._bytes[call.tool] += len(to_json(call))
        if self._bytes[call.tool] > MAX_KEPT_CALL_BYTES:
            self._unknown[call.tool] = None
            self._calls = [other for other in self._calls if other.tool != call.tool]

    @contextmanager
    def running(self, tool: str, must_be_seen: bool) -> Iterator[None]:
        """Count a call as under way. A rule that looks at this tool's calls waits for one that `must_be_seen`."""
        self._under_way[tool] += must_be_seen
        try:
            yield
        finally:
            self._under_way[tool] -= must_be_seen

    def is_any_running(self, tools: Iterable[str]) -> bool:
        return any(self._under_way[tool] for tool in tools)

    def has_changed(self, tools: Iterable[str], since: int) -> bool:
        """Return whether a call of any of these tools was added after the version `since`."""
        return any(self._last_change.get(tool, 0) > since for tool in tools)

    def standing(self, undone_steps: Collection[str] = ()) -> FinishedCalls:
        """Return the calls, except those of steps that were undone."""
        calls = tuple(call for call in self._calls if call.step_key not in undone_steps)
        return FinishedCalls(calls=calls, unknown=tuple(self._unknown), doubtful=tuple(self.doubtful.values()))

    def page(self, query: CallsQuery, undone_steps: Collection[str], own_key: str | None) -> CallsPage:
        """Return as many of these tools' calls as fit into the answer to a query."""
        wanted = (call for call in self.standing(undone_steps).calls if call.tool in query.tools)
        given = [call for call in wanted if call.step_key != own_key or call.tool not in query.without_own]
        rest = given[query.offset :]
        taken = size = 0
        while taken < len(rest) and size < PAGE_BYTES:
            taken, size = taken + 1, size + len(to_json(rest[taken]))
        return CallsPage(calls=tuple(rest[:taken]), unknown=tuple(self._unknown), more=taken < len(rest))

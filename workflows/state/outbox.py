"""The results of a frame's calls on their way to its body. Pure: no Temporal calls."""

from dataclasses import dataclass

from goalward.protocol.bridge import Changes
from goalward.protocol.calls import CallResult

from ..capacity import weight


@dataclass
class _Result:
    result: CallResult
    version: int
    size: int
    is_failed_tool: bool


class Outbox:
    """Results by their call's key. Each gets the next version, so a reader can ask for what is new to it.

    It lasts for one try at a frame in one execution. A call that it lacks is made again, from what the ledger has.
    """

    def __init__(self) -> None:
        self.version = 0
        self.under_way: dict[str, None] = {}
        self._ended: dict[str, _Result] = {}
        """In the order of their versions."""

    def __contains__(self, key: str) -> bool:
        return key in self.under_way or key in self._ended

    def begin(self, key: str) -> None:
        self.under_way[key] = None

    def end(self, key: str, result: CallResult, is_tool: bool = False) -> None:
        """Keep a call's result under the next version."""
        del self.under_way[key]
        self.version += 1
        size = weight(result.value, result.message and result.message.content) - weight() + 300
        self._ended[key] = _Result(result, self.version, size, is_tool and result.failure is not None)

    def send_again(self, key: str, seen: int) -> None:
        """Give a result a new version if a reader that has seen `seen` asks for it all the same."""
        if (ended := self._ended.get(key)) and ended.version <= seen:
            self.version = ended.version = self.version + 1
            self._ended[key] = self._ended.pop(key)

    def drop_failed_tools(self, seen: int) -> None:
        """Leave it to the ledger whether a body that has failed may try these again. It is sent those after `seen`."""
        for key, ended in list(self._ended.items()):
            if ended.version <= seen and ended.is_failed_tool:
                del self._ended[key]

    def changes(self, after: int, most_bytes: int, *, at_least_one: bool, is_retry: bool = False) -> Changes:
        """Return the results after a version, as many as fit. For `is_retry`, leave out the tools that failed."""
        results: dict[str, CallResult] = {}
        reached, size = after, 0
        for key, ended in self._ended.items():
            if ended.version <= after or (is_retry and ended.is_failed_tool):
                continue
            size += ended.size
            if size > most_bytes and (results or not at_least_one):
                return Changes(results=results, version=reached, more=True)
            results[key], reached = ended.result, ended.version
        return Changes(results=results, version=self.version)

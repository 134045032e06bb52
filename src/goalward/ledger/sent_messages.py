"""The messages that were sent to a run, from their arrival until a wait takes them."""

from collections import deque
from collections.abc import Collection

from goalward.protocol.checkpoint import Position
from goalward.protocol.sent import Sent


class SentMessages:
    """A message is first `unchecked`, then `unread` if it fits, and at last taken by a wait."""

    def __init__(self, resumed: Position) -> None:
        self.unchecked: deque[tuple[Sent, str | None]] = deque((s, None) for s in resumed.unread if s.type is None)
        """The messages still to check, each with the reason why its signal is malformed, if it is."""
        self.unread = [sent for sent in resumed.unread if sent.type]
        self.ids = dict.fromkeys(resumed.message_ids)
        """The ids of the messages that fitted. One that did not can be corrected and sent under the same id."""
        self.taken = dict(resumed.taken)
        self.too_late: list[Sent] = []
        """Those that were not checked, since the run was ending."""

    def keep(self, sent: Sent) -> None:
        self.unread.append(sent)
        if sent.envelope.id:
            self.ids[sent.envelope.id] = None

    def has(self, classes: Collection[str]) -> bool:
        return any(sent.type in classes for sent in self.unread)

    def take(self, step: int, classes: Collection[str]) -> Sent | None:
        """Give a wait the oldest message of these classes, if there is one."""
        position = next((n for n, sent in enumerate(self.unread) if sent.type in classes), None)
        if position is None:
            return None
        self.taken[step] = self.unread.pop(position)
        return self.taken[step]

    def put_back(self, step: int) -> None:
        """Keep for another wait what this step took, since the step does not count."""
        if sent := self.taken.pop(step, None):
            self.unread.insert(0, sent)

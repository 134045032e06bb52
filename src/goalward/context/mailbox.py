"""An action's read-only view of the run's messages."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from goalward.errors import GoalwardError
from goalward.records.calls import MailboxQuery
from goalward.records.manifest import Message
from goalward.serialization.messages import message_type

T = TypeVar("T")


class Mailbox:
    """Every read returns fresh copies, so nothing that an action does can change a message."""

    def __init__(self, fetch: Callable[[MailboxQuery], list[Message]], classes: Mapping[str, type]) -> None:
        self._fetch = fetch
        self._classes = classes

    def last(self, type: type[T]) -> T | None:
        """The newest message of this type that is neither superseded nor retired."""
        found = self._read(MailboxQuery(type=_name(type), newest_live=True))
        return found[0] if found else None

    def all(self, type: type[T]) -> list[T]:
        """Every message of this type, superseded and retired ones too, oldest first."""
        if self._classes.get(_name(type)) is not type:  # A base class that no signature names.
            return [message for message in self.messages() if isinstance(message, type)]
        return self._read(MailboxQuery(type=type.__name__))

    def messages(self) -> list[Any]:
        return self._read(MailboxQuery())

    def _read(self, query: MailboxQuery) -> list[Any]:
        known = self._classes
        return [message_type(known[m.type]).decode(m.data) for m in self._fetch(query) if m.type in known]


def _name(cls: object) -> str:
    if not isinstance(cls, type):
        raise GoalwardError(f"The mailbox takes a message class, not {cls!r:.80}.")
    return cls.__name__

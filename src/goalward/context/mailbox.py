"""An action's read-only view of the run's messages."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from goalward.errors import GoalwardError
from goalward.records.calls import MailboxQuery
from goalward.records.manifest import Message
from goalward.serialization.messages import message_type

T = TypeVar("T")


class Mailbox:
    """The run's messages, as `ctx.mailbox`. Every read returns fresh copies, so an action cannot change a message."""

    def __init__(self, fetch: Callable[[MailboxQuery], list[Message]], classes: Mapping[str, type]) -> None:
        """Create a view of a run's messages. The worker does this; users' code does not.

        Args:
            fetch: Returns the stored messages that match a query.
            classes: The agent's message classes, by name. Messages of any other type are left out.
        """
        self._fetch = fetch
        self._classes = classes

    def last(self, type: type[T]) -> T | None:
        """Return the newest current message of a type, or None if there is none.

        A message stops being current when a newer one of its class supersedes it, or when it is retired because a
        message that it was derived from was superseded.

        Args:
            type: A message class that the agent's definition names. Its subclasses count too.
        """
        found = self._read(MailboxQuery(type=_name(type), newest_live=True))
        return found[0] if found else None

    def all(self, type: type[T]) -> list[T]:
        """Return every message of a type, oldest first, including superseded and retired ones.

        Args:
            type: A message class. Its subclasses count too.
        """
        # The run cannot filter by a class that the definition never names, such as a shared base class.
        if self._classes.get(_name(type)) is not type:
            return [message for message in self.messages() if isinstance(message, type)]
        return self._read(MailboxQuery(type=type.__name__))

    def messages(self) -> list[Any]:
        """Return every message of the run, oldest first, including superseded and retired ones."""
        return self._read(MailboxQuery())

    def _read(self, query: MailboxQuery) -> list[Any]:
        known = self._classes
        return [message_type(known[m.type]).decode(m.data) for m in self._fetch(query) if m.type in known]


def _name(cls: object) -> str:
    if not isinstance(cls, type):
        raise GoalwardError(f"The mailbox takes a message class, not {cls!r:.80}.")
    return cls.__name__

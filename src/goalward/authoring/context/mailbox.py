"""An action's read-only view of the run's messages."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from goalward.authoring.serialization.list_types import as_class
from goalward.authoring.serialization.message_types import message_type
from goalward.core.errors import GoalwardError
from goalward.identity.origins import defined_twice, is_redefinition
from goalward.protocol.calls import MailboxQuery
from goalward.protocol.manifest import Message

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
            type: A message class. Its subclasses count too.
        """
        type = as_class(type)
        names = [type.__name__] if self._is_known(type) else self._subclasses(type)
        found = [message for name in names for message in self._fetch(MailboxQuery(type=name, newest_live=True))]
        if len(refs := {message.ref for message in found}) > 1:
            found = [message for message in self._fetch(MailboxQuery()) if message.ref in refs]
        return next(iter(self._decode(found[-1:])), None)

    def all(self, type: type[T]) -> list[T]:
        """Return every message of a type, oldest first, including superseded and retired ones.

        Args:
            type: A message class. Its subclasses count too.
        """
        type = as_class(type)
        if self._is_known(type):
            return self._decode(self._fetch(MailboxQuery(type=type.__name__)))
        names = self._subclasses(type)
        return self._decode([message for message in self._fetch(MailboxQuery()) if message.type in names])

    def messages(self) -> list[Any]:
        """Return every message of the run, oldest first, including superseded and retired ones."""
        return self._decode(self._fetch(MailboxQuery()))

    def _is_known(self, cls: object) -> bool:
        """Return whether the run can filter by the class. It cannot by one that the definition never names."""
        if not isinstance(cls, type):
            raise GoalwardError(f"The mailbox takes a message class, not {cls!r:.80}.")
        known = self._classes.get(cls.__name__, cls)
        if is_redefinition(cls, known):
            raise GoalwardError(f"The mailbox cannot be read: {defined_twice(cls)}.")
        return self._classes.get(cls.__name__) is cls

    def _subclasses(self, base: type) -> list[str]:
        return [name for name, cls in self._classes.items() if issubclass(cls, base)]

    def _decode(self, messages: list[Message]) -> list[Any]:
        known = self._classes
        return [message_type(known[m.type]).decode(m.data) for m in messages if m.type in known]

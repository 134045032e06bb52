"""What a turn has said by `ctx.conversation` so far."""

from collections.abc import Collection, Iterable, Sequence

from goalward.protocol.chat import ChatMessage, item
from goalward.protocol.conversation_records import Turn
from goalward.protocol.said import Exchange


class Exchanges:
    """The turn's calls of `ctx.conversation`, in order, each with the messages that it added."""

    def __init__(self, turn: Turn | None, earlier: Iterable[Exchange]) -> None:
        self.turn = turn
        """The turn whose earlier ones the model is given. In a sub-run, that of the top run."""
        self.is_compacting = False
        self.shortened: tuple[list[ChatMessage], list[ChatMessage]] = ([], [])
        """The exchanges' messages that were last compacted, and what they became."""
        self._all = list(earlier)

    def records(self) -> tuple[Exchange, ...]:
        return tuple(self._all)

    def before(self, keys: Collection[str], prompt: Sequence[ChatMessage]) -> list[Exchange]:
        """Return the exchanges that a call's model is given in front of its prompt.

        A call that is made again, in another try at its step, gets what it got the first time. Its request is then
        the same, and its finished turns are not paid for again.
        """
        return [one for one in self._all[: self._place_of(keys)] if not _is_replaced(one, prompt)]

    def add(self, exchange: Exchange) -> None:
        """Put an exchange in the place of the same call's earlier one, or else last."""
        later = self._all[self._place_of(exchange.keys) + 1 :]
        self._all = [*self.before(exchange.keys, exchange.messages), exchange, *later]

    def discard(self, step: int) -> None:
        """Forget the exchanges of a step that does not count."""
        self._all = [one for one in self._all if one.step != step]

    def _place_of(self, keys: Collection[str]) -> int:
        return next((n for n, one in enumerate(self._all) if any(key in keys for key in one.keys)), len(self._all))


def _is_replaced(exchange: Exchange, messages: Sequence[ChatMessage]) -> bool:
    """Return whether these messages repeat the exchange and go on from it, or it has failed with nothing to show."""
    if not (exchange.is_finished or exchange.has_called_tools):
        return True
    start = messages[: len(exchange.messages)]
    return [item(message)[0] for message in start] == [item(message)[0] for message in exchange.messages]

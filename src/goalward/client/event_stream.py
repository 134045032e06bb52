"""A run's events as they happen, with models' text while it is written, from any point on.

Events come from Temporal's history, and text from the store. Each reply's `ModelCalled` has its whole text, so a reader
that comes late, or finds the store down, gets the rest of the text just before that event.
"""

import asyncio
import base64
import zlib
from collections.abc import AsyncGenerator, Iterator
from datetime import UTC, datetime
from typing import Any, Generic, Self, TypeVar, cast

from pydantic import BaseModel

from goalward.client.connection import Connection
from goalward.client.histories import Follower
from goalward.client.presence import warn_if_unserved
from goalward.core.errors import GoalwardError
from goalward.protocol.events import Event, ModelCalled, TextDelta, TextReset
from goalward.protocol.work import ModelWork
from goalward.store.live_text import WrittenText, read_on
from goalward.store.store import StoreError

_POLL_SECONDS = 0.04
_SECONDS_AFTER_ERROR = 1
_OTHER_EVENTS = (
    "does not have this offset's events: it was retried or reset, or is another run. Read it from its start."
)

StreamEvent = Event | TextDelta | TextReset
E = TypeVar("E")


class _Position(BaseModel):
    """What a stream has given so far. Its JSON, in base64, is the stream's `offset`."""

    events: int = 0
    last: int = 0
    """A checksum of the last of those events. After a retry or a reset, the run has others."""
    texts: dict[str, tuple[int, int]] = {}
    """For each reply that has begun and not ended: the length and the checksum of the text that was given."""


class EventStream(Generic[E]):
    """What `Run.events` returns. Iterate over it with `async for`."""

    def __init__(self, connection: Connection, run: str, follower: Follower, text: bool, offset: str | None) -> None:
        """Make the stream. Nothing is read until its first event is awaited.

        Args:
            connection: The Temporal client and the store.
            run: The run's id.
            follower: Reads the run's history.
            text: Whether to give `TextDelta` and `TextReset` too.
            offset: Where an earlier stream of the same run stood.

        Raises:
            GoalwardError: `offset` is none that a stream gave.
        """
        self._connection, self._run, self._follower, self._with_text = connection, run, follower, text
        try:
            self._position = _Position.model_validate_json(base64.urlsafe_b64decode(offset)) if offset else _Position()
        except (ValueError, TypeError):
            raise GoalwardError(f"offset= takes the `offset` of an earlier stream, not {offset!r:.80}.") from None
        self._written: dict[str, WrittenText] = {}
        self._events = self._all()

    @property
    def offset(self) -> str:
        """The position just after the last event given. Pass it to `Run.events(offset=...)` to go on from there."""
        return base64.urlsafe_b64encode(self._position.model_dump_json().encode()).decode()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> E:
        return cast(E, await anext(self._events))

    async def aclose(self) -> None:
        """Stop reading."""
        await self._events.aclose()

    async def _all(self) -> AsyncGenerator[StreamEvent, None]:
        """Yield the events after the starting position, and between them any text that models are writing."""
        history, seen = self._follower.events(wait=True), 0
        with warn_if_unserved(self._connection, self._run):
            while True:
                coming = asyncio.ensure_future(anext(history, None))
                try:
                    while not (await asyncio.wait([coming], timeout=_POLL_SECONDS if self._with_text else None))[0]:
                        for delta in await self._new_text(coming) if seen >= self._position.events else ():
                            yield self._given(delta)
                finally:
                    coming.cancel()
                event, seen = coming.result(), seen + 1
                if seen <= self._position.events:
                    if event is None or (seen == self._position.events and _checksum(event) != self._position.last):
                        raise GoalwardError(f'"{self._run}" {_OTHER_EVENTS}')
                    continue
                if event is None:
                    return
                if isinstance(event, ModelCalled) and self._with_text and event.ran and event.purpose != "summary":
                    for delta in self._to_reach(event, event.text):
                        yield self._given(delta)
                    self._position.texts.pop(event.ref, None)
                self._position.events, self._position.last = seen, _checksum(event)
                yield event

    async def _new_text(self, coming: "asyncio.Future[Any]") -> list[TextDelta | TextReset]:
        """Return the events for text written since the last poll. Give up if history's next event comes first."""
        if not (calls := self._follower.reader.open_model_calls):
            return []
        self._written = {activity: self._written.get(activity) or WrittenText() for activity in calls}
        cursors = {activity: written.cursor for activity, written in self._written.items()}
        reading = asyncio.ensure_future(read_on(self._connection.scratch, self._follower.execution, self._written))
        try:  # A store that hangs must not hold the run's events up.
            await asyncio.wait([reading, coming], return_when=asyncio.FIRST_COMPLETED)
            if not reading.done():
                self._written = {}
                return []
            reading.result()
        except StoreError:
            await asyncio.wait([coming], timeout=_SECONDS_AFTER_ERROR)
        finally:
            reading.cancel()
        changed = [activity for activity, written in self._written.items() if written.cursor != cursors[activity]]
        return [delta for one in changed for delta in self._to_reach(calls[one], self._written[one].text)]

    def _to_reach(self, call: ModelWork | ModelCalled, text: str) -> Iterator[TextDelta | TextReset]:
        """Yield the events that take the reader from what it has of a reply to this text."""
        length, checksum = self._position.texts.get(call.ref, (0, 0))
        at = call.at if isinstance(call, ModelCalled) else datetime.now(UTC)
        about: dict[str, Any] = {"run": self._run, "at": at, "step": call.step, "item": call.item, "ref": call.ref}
        if len(text) < length or zlib.crc32(text[:length].encode()) != checksum:
            yield TextReset(**about, purpose=call.purpose)
            length = 0
        if len(text) > length:
            yield TextDelta(**about, purpose=call.purpose, offset=length, text=text[length:])

    def _given(self, event: TextDelta | TextReset) -> TextDelta | TextReset:
        """Return the event, and count it in the position."""
        texts = self._position.texts
        if isinstance(event, TextReset):
            del texts[event.ref]
        else:
            _, checksum = texts.get(event.ref, (0, 0))
            texts[event.ref] = (event.offset + len(event.text), zlib.crc32(event.text.encode(), checksum))
        return event


def _checksum(event: Event) -> int:
    return zlib.crc32(f"{event.type} {event.at.isoformat()}".encode())

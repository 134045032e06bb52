"""What workers note about an open execution outside its history: live text, and work that is under way or finished.

These notes reach other processes even while Temporal is out of reach, and cost nothing on Temporal Cloud. They go
through the user's codec, and are deleted once their execution is archived.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from goalward.store.store import Store
from goalward.store.tables import histories, scratch


class Place(NamedTuple):
    """The key of a note."""

    execution: str
    topic: str
    name: str


@dataclass(frozen=True)
class Note:
    text: str | None
    age: float
    """Seconds since it was written, by the database's clock, so that hosts need not agree on the time."""


class Scratch:
    """Reads and writes the notes that workers keep about open executions."""

    def __init__(self, store: Store, codec: PayloadCodec | None) -> None:
        self._store = store
        self._codec = codec

    async def write(self, notes: Mapping[Place, str | None]) -> None:
        """Write or replace these notes in one transaction."""
        rows = [{**place._asdict(), "data": await self._encode(text)} for place, text in sorted(notes.items())]
        insert = self._store.insert(scratch).values(written_at=self._store.now())
        changes = {"data": insert.excluded.data, "written_at": insert.excluded.written_at}
        upsert = insert.on_conflict_do_update(index_elements=list(Place._fields), set_=changes)
        await self._store.run(lambda connection: connection.execute(upsert, rows))

    async def read(self, execution: str, topic: str) -> dict[str, Note]:
        """Return a topic's notes by name."""
        query = sa.select(scratch.c.name, scratch.c.data, self._store.now() - scratch.c.written_at)
        query = query.where(scratch.c.execution == execution, scratch.c.topic == topic)
        rows = await self._store.run(lambda connection: connection.execute(query).all())
        return {name: Note(await self._decode(data), float(age)) for name, data, age in rows}

    async def read_after(self, execution: str, cursors: Mapping[str, str]) -> list[tuple[str, str, str]]:
        """Return the topic, name and text of the notes whose names sort after their topic's cursor, in that order."""
        newer = (sa.and_(scratch.c.topic == topic, scratch.c.name > name) for topic, name in cursors.items())
        query = sa.select(scratch.c.topic, scratch.c.name, scratch.c.data)
        query = query.where(scratch.c.execution == execution, sa.or_(*newer)).order_by(scratch.c.topic, scratch.c.name)
        rows = await self._store.run(lambda connection: connection.execute(query).all())
        return [(topic, name, await self._decode(data) or "") for topic, name, data in rows]

    async def take_lease(self, place: Place, seconds: float) -> bool:
        """Return whether the caller now holds this lease, which nobody else has taken in the last `seconds`."""
        insert = self._store.insert(scratch).values(**place._asdict(), written_at=self._store.now())
        has_run_out = scratch.c.written_at < self._store.now() - seconds
        take = insert.on_conflict_do_update(
            index_elements=list(Place._fields), set_={"written_at": insert.excluded.written_at}, where=has_run_out
        ).returning(scratch.c.name)
        return await self._store.run(lambda connection: connection.execute(take).first() is not None)

    async def delete_archived(self) -> None:
        is_archived = sa.exists().where(histories.c.execution == scratch.c.execution)
        await self._store.run(lambda connection: connection.execute(scratch.delete().where(is_archived)))

    async def _encode(self, text: str | None) -> bytes | None:
        if text is None:
            return None
        payloads = [Payload(metadata={"encoding": b"binary/plain"}, data=text.encode())]
        return (await self._codec.encode(payloads) if self._codec else payloads)[0].SerializeToString()

    async def _decode(self, data: bytes | None) -> str | None:
        if data is None:
            return None
        payloads = [Payload.FromString(data)]
        return (await self._codec.decode(payloads) if self._codec else payloads)[0].data.decode(errors="replace")

"""The turns of conversations, in order, with what each has said. That goes through the user's codec.

When a turn compacts older ones, what is left of them is kept in that turn's row. So no row changes what an
earlier turn saw, and the full history stays readable.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from goalward.protocol.chat import ChatMessage
from goalward.protocol.conversation_records import Admission, Turn
from goalward.protocol.finished_calls import FinishedCalls
from goalward.protocol.record import Record, raw_json, unpack
from goalward.protocol.said import Exchange, SavedTurn
from goalward.store.name_conditions import of_tenants
from goalward.store.payloads import PayloadMissing
from goalward.store.store import Store
from goalward.store.tables import turns


class Row(NamedTuple):
    """A turn's row, without what it has said. `is_saved` tells whether that has been saved yet."""

    position: int
    run: str
    token: str
    started_at: float
    is_saved: bool


@dataclass(frozen=True)
class Said:
    """What the turn at a position has said."""

    position: int
    turn: SavedTurn


@dataclass(frozen=True)
class History:
    """What a turn's model is given of the earlier ones: the latest summary, and the turns that follow it."""

    summary: ChatMessage | None
    turns: list[Said]


class Compacted(Record):
    """What is left of the turns up to some position."""

    content: str = ""
    """The summary, if there is one."""
    rest: tuple[ChatMessage, ...] = ()

    def as_history(self, until: int) -> History:
        summary = ChatMessage(role="assistant", content=self.content) if self.content else None
        rest = SavedTurn(exchanges=(Exchange(step=0, messages=self.rest, prompt_length=0, is_finished=True),))
        return History(summary, [Said(until, rest)] if self.rest else [])


_SHORT_BYTES = 1000
_ROW = (turns.c.position, turns.c.run, turns.c.token, turns.c.started_at, turns.c.said.is_not(None))


class Turns:
    """The turns of one conversation."""

    def __init__(self, store: Store, codec: PayloadCodec | None, namespace: str, conversation: str) -> None:
        self._store, self._codec = store, codec
        self._key = {"namespace": namespace, "conversation": conversation}
        self._here = sa.and_(turns.c.namespace == namespace, turns.c.conversation == conversation)

    async def rows(self) -> list[Row]:
        query = sa.select(*_ROW).where(self._here).order_by(turns.c.position)
        return [Row(*row) for row in await self._store.run(lambda connection: connection.execute(query).all())]

    async def find_and_last(self, run: str) -> tuple[Row | None, Row | None]:
        """Return the row of this run, and the conversation's last."""
        by_run = sa.select(*_ROW).where(turns.c.namespace == self._key["namespace"], turns.c.run == run)
        last = sa.select(*_ROW).where(self._here).order_by(turns.c.position.desc()).limit(1)
        own, newest = await self._store.run(lambda connection: [connection.execute(q).first() for q in (by_run, last)])
        return Row(*own) if own else None, Row(*newest) if newest else None

    async def add(self, admission: Admission, position: int) -> Turn:
        """Give a run this position, unless it has it already, and return its turn."""
        fields = {"position": position, "run": admission.run, "token": admission.token, "tokens": 0}
        insert = self._store.insert(turns).values(**self._key, **fields, started_at=self._store.now())

        def add(connection: sa.Connection) -> None:
            self._store.lock_for_erasure(connection, erases=False)  # An erasure sees this turn, or is over before it.
            connection.execute(insert.on_conflict_do_nothing())

        await self._store.run(add)
        return await self.turn(position)

    async def restore(self, position: int, history: History, calls: FinishedCalls) -> None:
        """Fill a replay's private store, so that the turn at this position sees this history and these calls."""
        summary = history.summary and await self._encode(history.summary)
        rows: dict[int, dict[str, Any]] = {
            0: {"calls": await self._encode(calls), "summary": summary, "summary_until": 0},
            **{one.position: {"said": await self._encode(one.turn)} for one in history.turns},
            position: {},
        }
        blank = {**dict.fromkeys(turns.c.keys()), **self._key, "token": "", "started_at": 0, "tokens": 0}
        name = self._key["conversation"]
        whole = [{**blank, **row, "position": place, "run": f"{name} {place}"} for place, row in rows.items()]
        await self._store.run(lambda connection: connection.execute(turns.insert(), whole))

    async def turn(self, position: int) -> Turn:
        """Return the turn at this position, with the agent and the mark that the earlier ones have left."""
        query = sa.select(turns.c.position, turns.c.said).order_by(turns.c.position.desc()).limit(1)
        query = query.where(self._here, turns.c.position < position, turns.c.said.is_not(None))
        rows = await self._store.run(lambda connection: connection.execute(query).all()) if position > 1 else []
        last = next((one.turn for one in await self._decoded(rows, SavedTurn.model_validate_json)), SavedTurn())
        conversation = self._key["conversation"]
        return Turn(conversation=conversation, position=position, handed_to=last.handed_to, untrusted=last.untrusted)

    async def save(self, position: int, said: SavedTurn, calls: FinishedCalls) -> None:
        """Keep what a turn has said. Once a later turn has begun, what that one was given stays as it is."""
        made = await self._encode(calls) if calls != FinishedCalls() else None
        await self._update(position, said=await self._encode(said), calls=made)

    async def calls_before(self, position: int) -> list[FinishedCalls]:
        """Return the tool calls that succeeded in the earlier turns. A summary leaves none of them out."""
        query = sa.select(turns.c.calls).where(self._here, turns.c.position < position, turns.c.calls.is_not(None))
        rows = await self._store.run(lambda connection: connection.scalars(query.order_by(turns.c.position)).all())
        return [unpack(FinishedCalls, payload) for payload in await self._decode(list(rows))]

    async def save_compacted(self, position: int, left: Compacted) -> None:
        """Keep what a turn has left of those before it."""
        await self._update(position, summary=await self._encode(left), summary_until=position - 1)

    async def said(self, first: int = 1, before: int | None = None) -> list[Said]:
        """Return what the turns from position `first` up to but not including `before` have said, if it is saved."""
        rows = await self._store.run(lambda connection: self._said(connection, first, before))
        return await self._decoded(rows, SavedTurn.model_validate_json)

    async def history(self, position: int, *, with_own_summary: bool = True) -> History:
        """Return the history that the turn at this position is given.

        With `with_own_summary` False, a summary that this turn has made is ignored.
        """

        def read(connection: sa.Connection) -> tuple[bytes | None, int, Sequence[Any]]:
            compacted, until = self._compacted(connection, position if with_own_summary else position - 1)
            return compacted, until, self._said(connection, until + 1, position)

        compacted, until, rows = await self._store.run(read)
        left = (unpack(Compacted, *await self._decode([compacted])) if compacted else Compacted()).as_history(until)
        return History(left.summary, [*left.turns, *await self._decoded(rows, _read_once)])

    def _compacted(self, connection: sa.Connection, position: int) -> tuple[bytes | None, int]:
        """Return the latest `Compacted` up to this position, and the last position that it covers."""
        query = sa.select(turns.c.summary, turns.c.summary_until)
        query = query.where(self._here, turns.c.position <= position, turns.c.summary_until.is_not(None))
        row = connection.execute(query.order_by(turns.c.position.desc()).limit(1)).first()
        return (row[0], row[1]) if row else (None, 0)

    def _said(self, connection: sa.Connection, first: int, before: int | None) -> Sequence[Any]:
        query = sa.select(turns.c.position, turns.c.said)
        query = query.where(self._here, turns.c.position >= first, turns.c.said.is_not(None))
        query = query.where(turns.c.position < before) if before else query
        return connection.execute(query.order_by(turns.c.position)).all()

    async def _decoded(self, rows: Sequence[Any], read: Callable[[bytes], SavedTurn]) -> list[Said]:
        payloads = await self._decode([row[1] for row in rows])
        return [Said(row[0], read(payload.data)) for row, payload in zip(rows, payloads, strict=True)]

    async def _update(self, position: int, **fields: Any) -> None:
        own, later = turns.c.position == position, turns.alias()
        is_followed = sa.exists().where(
            *(later.c[name] == value for name, value in self._key.items()), later.c.position > position
        )
        update = turns.update().where(self._here, own, sa.or_(turns.c.said.is_(None), ~is_followed)).values(**fields)

        def write(connection: sa.Connection) -> bool:
            return bool(
                connection.execute(update).rowcount or connection.scalar(sa.select(sa.exists().where(self._here, own)))
            )

        if not await self._store.run(write):
            mend = "Every worker and client must share one store: set GOALWARD_DATABASE_URL."
            raise PayloadMissing(f"This turn's conversation is not in the store ({self._store}). {mend}")

    async def _encode(self, record: Record) -> bytes:
        payloads = [raw_json(record.model_dump_json(exclude_defaults=True)).payload]
        return (await self._codec.encode(payloads) if self._codec else payloads)[0].SerializeToString()

    async def _decode(self, rows: list[bytes]) -> list[Payload]:
        payloads = [Payload.FromString(data) for data in rows]
        return await self._codec.decode(payloads) if self._codec and rows else payloads


class Recent(NamedTuple):
    conversation: str
    turns: int
    last_turn_at: float


async def recent_conversations(
    store: Store, namespace: str, limit: int, before: float | None = None, tenants: Sequence[str] | None = None
) -> list[Recent]:
    """Return conversations by when their last turn began, newest first. With `before`, only those earlier."""
    latest = sa.func.max(turns.c.started_at)
    query = sa.select(turns.c.conversation, sa.func.count(), latest).where(turns.c.namespace == namespace)
    query = query.where(of_tenants(turns.c.conversation, tenants))
    query = query.group_by(turns.c.conversation).order_by(latest.desc()).limit(limit)
    query = query.having(latest < before) if before else query
    return [Recent(*row) for row in await store.run(lambda connection: connection.execute(query).all())]


_read_short = functools.lru_cache(maxsize=4096)(SavedTurn.model_validate_json)


def _read_once(data: bytes) -> SavedTurn:
    """Parse a saved turn, with a cache for short ones. Each model call reads them all, and there may be thousands."""
    return _read_short(data) if len(data) < _SHORT_BYTES else SavedTurn.model_validate_json(data)

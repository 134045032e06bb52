"""Facts that outlive a run."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from goalward.awaiting import must_await
from goalward.errors import GoalwardError
from goalward.limits import MIB
from goalward.store.store import Store
from goalward.store.tables import facts
from goalward.text.unicode import clean

_MAX_NAME = 300


@dataclass(frozen=True)
class Fact:
    scope: str
    name: str
    value: Any
    saved_at: datetime


class Memory:
    """Named JSON values. An agent's runs share them; `scope` gives another set, such as one per user."""

    def __init__(self, store: Store, scope: str) -> None:
        self._store = store
        self._scope = scope

    def scope(self, name: str) -> "Memory":
        return Memory(self._store, _checked(name))

    @must_await("ctx.memory.save")
    async def save(self, name: str, value: Any) -> None:
        row = self._row(name, value)
        changes = {"value": row["value"], "saved_at": row["saved_at"]}
        upsert = (
            self._store.insert(facts).values(row).on_conflict_do_update(index_elements=["scope", "name"], set_=changes)
        )
        await self._store.run(lambda connection: connection.execute(upsert))

    @must_await("ctx.memory.recall")
    async def recall(self, name: str, default: Any = None) -> Any:
        text = await self._store.run(
            lambda connection: connection.scalar(sa.select(facts.c.value).where(self._is(name)))
        )
        return default if text is None else json.loads(text)

    @must_await("ctx.memory.update")
    async def update(self, name: str, change: Callable[[Any], Any], default: Any = None) -> Any:
        """Save `change(current value)`, losing no other worker's update in between."""
        claim = self._store.insert(facts).values(self._row(name, default))
        claim = claim.on_conflict_do_update(index_elements=["scope", "name"], set_={"saved_at": time.time()})

        def work(connection: sa.Connection) -> Any:
            # Writing first locks the row until the transaction ends.
            value = change(json.loads(connection.scalar(claim.returning(facts.c.value))))
            row = self._row(name, value)
            connection.execute(
                facts.update().where(self._is(name)).values(value=row["value"], saved_at=row["saved_at"])
            )
            return value

        return await self._store.run(work)

    @must_await("ctx.memory.forget")
    async def forget(self, name: str) -> None:
        await self._store.run(lambda connection: connection.execute(facts.delete().where(self._is(name))))

    @must_await("ctx.memory.all")
    async def all(self) -> dict[str, Any]:
        return {fact.name: fact.value for fact in await list_facts(self._store, self._scope)}

    def _is(self, name: str) -> sa.ColumnElement[bool]:
        return (facts.c.scope == self._scope) & (facts.c.name == _checked(name))

    def _row(self, name: str, value: Any) -> dict[str, Any]:
        text = to_json(value)
        if len(text) > MIB:
            raise GoalwardError(f'The fact "{name}" is {len(text):,} bytes, over the limit of 1 MiB.')
        return {"scope": self._scope, "name": _checked(name), "value": text.decode(), "saved_at": time.time()}


async def list_facts(store: Store, scope: str | None = None) -> list[Fact]:
    query = sa.select(facts) if scope is None else sa.select(facts).where(facts.c.scope == scope)
    rows = await store.run(lambda connection: connection.execute(query).all())
    found = [Fact(r.scope, r.name, json.loads(r.value), datetime.fromtimestamp(r.saved_at, UTC)) for r in rows]
    return sorted(found, key=lambda fact: (fact.scope, fact.name))


def _checked(name: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME or "\0" in name:
        raise GoalwardError(f"The name of a fact or a scope is 1 to {_MAX_NAME} characters of text, not {name!r:.60}.")
    return clean(name)

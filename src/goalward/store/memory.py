"""Facts that outlive a run."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from goalward.awaiting import must_await
from goalward.errors import GoalwardError
from goalward.limits import MIB
from goalward.records.base import digest
from goalward.serialization.validation import Invalid
from goalward.serialization.values import plain_input
from goalward.store.scratch import Place
from goalward.store.store import Store
from goalward.store.tables import facts, scratch
from goalward.text.unicode import clean

_MAX_NAME = 300


@dataclass(frozen=True)
class Fact:
    """A value that an agent has saved in `ctx.memory`."""

    scope: str
    """The set of facts that it belongs to. By default, that is the agent's name."""
    name: str
    value: Any
    """The value, as JSON data."""
    saved_at: datetime
    """When it was last saved."""


class UpdateLog:
    """Names the updates of one action or tool call, so that each gets the same name when that work starts again."""

    def __init__(self, execution: str, work: str) -> None:
        self._execution, self._topic = execution, f"updates {work}"
        self._made: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def next_place(self, scope: str, name: str) -> Place:
        with self._lock:
            self._made[scope, name] += 1
            return Place(self._execution, self._topic, digest(scope, name, self._made[scope, name]))


class Memory:
    """Named JSON values that outlive a run, as `ctx.memory`.

    An agent's runs share them, and `scope` gives another set, such as one for each user. The name of a fact or a scope
    is 1 to 300 characters, and a value is up to 1 MiB of JSON; past those limits, methods raise GoalwardError.
    """

    def __init__(self, store: Store, scope: str, updates: UpdateLog | None = None) -> None:
        """Create a view of one set of facts. The worker does this; users' code calls `scope`.

        Args:
            store: The database that holds the facts.
            scope: The name of the set. For `ctx.memory`, it is the agent's name.
            updates: The updates that this work has already made, if it has run before.
        """
        self._updates = updates
        self._store = store
        self._scope = scope

    def scope(self, name: str) -> "Memory":
        """Return another set of facts. Scopes do not nest: every agent that uses a name gets the same set.

        Args:
            name: The name of the set, such as a user's id.
        """
        return Memory(self._store, _checked(name), self._updates)

    @must_await("ctx.memory.save")
    async def save(self, name: str, value: Any) -> None:
        """Save a fact, replacing any that has the same name.

        Args:
            name: The fact's name.
            value: Anything that pydantic can write as JSON. It is recalled as JSON data, not as its own class.
        """
        row = self._row(name, value)
        await self._before_use(name, reads=False)
        changes = {"value": row["value"], "saved_at": row["saved_at"]}
        upsert = (
            self._store.insert(facts).values(row).on_conflict_do_update(index_elements=["scope", "name"], set_=changes)
        )
        await self._store.run(lambda connection: connection.execute(upsert))

    @must_await("ctx.memory.recall")
    async def recall(self, name: str, default: Any = None) -> Any:
        """Return a fact's value, as JSON data.

        Args:
            name: The fact's name.
            default: What to return if there is no such fact.
        """
        await self._before_use(_checked(name), reads=True)
        text = await self._store.run(
            lambda connection: connection.scalar(sa.select(facts.c.value).where(self._is(name)))
        )
        return default if text is None else json.loads(text)

    @must_await("ctx.memory.update")
    async def update(self, name: str, change: Callable[[Any], Any], default: Any = None) -> Any:
        """Save `change(current value)` and return it. The fact is locked meanwhile, so no other update is lost.

        An action that starts again after a crash or an approval does not repeat the update. It gets the value that
        the update gave, as JSON data. An attempt that follows a failure does update again.

        Args:
            name: The fact's name.
            change: A plain function from the current value to the new one. If it raises, nothing is saved.
            default: The current value if there is no such fact yet.
        """
        claim = self._store.insert(facts).values(self._row(name, default))
        claim = claim.on_conflict_do_update(index_elements=["scope", "name"], set_={"saved_at": time.time()})

        place = self._updates.next_place(self._scope, name) if self._updates else None
        await self._before_use(name, reads=True)

        def work(connection: sa.Connection) -> Any:
            # Writing first locks the row until the transaction ends.
            current = connection.scalar(claim.returning(facts.c.value))
            if place and (earlier := connection.scalar(sa.select(scratch.c.data).filter_by(**place._asdict()))):
                connection.rollback()
                return json.loads(earlier)
            value = change(json.loads(current))
            row = self._row(name, value)
            if place:
                note = {**place._asdict(), "data": row["value"].encode(), "written_at": self._store.now()}
                connection.execute(scratch.insert().values(note))
            connection.execute(
                facts.update().where(self._is(name)).values(value=row["value"], saved_at=row["saved_at"])
            )
            return value

        return await self._store.run(work)

    @must_await("ctx.memory.forget")
    async def forget(self, name: str) -> None:
        """Delete a fact, if it exists.

        Args:
            name: The fact's name.
        """
        await self._before_use(_checked(name), reads=False)
        await self._store.run(lambda connection: connection.execute(facts.delete().where(self._is(name))))

    @must_await("ctx.memory.all")
    async def all(self) -> dict[str, Any]:
        """Return the values of all the facts in this scope, by name."""
        await self._before_use(None, reads=True)
        return {fact.name: fact.value for fact in await list_facts(self._store, self._scope)}

    async def _before_use(self, name: str | None, reads: bool) -> None:
        """Do nothing. A replay overrides this to copy in a fact before its use. A `name` of None means all facts."""

    def _is(self, name: str) -> sa.ColumnElement[bool]:
        """Return the SQL condition that selects this scope's fact of that name."""
        return (facts.c.scope == self._scope) & (facts.c.name == _checked(name))

    def _row(self, name: str, value: Any) -> dict[str, Any]:
        """Return the table row for a fact, after checking its name and size."""
        try:
            text = to_json(plain_input(value, f'The fact "{name}"'))
        except Invalid as error:
            raise GoalwardError(f"{error}.") from None
        if len(text) > MIB:
            raise GoalwardError(f'The fact "{name}" is {len(text):,} bytes, over the limit of 1 MiB.')
        return {"scope": self._scope, "name": _checked(name), "value": text.decode(), "saved_at": time.time()}


async def list_facts(store: Store, scope: str | None = None) -> list[Fact]:
    """Return the facts of one scope, or of all scopes, sorted by scope and name."""
    query = sa.select(facts) if scope is None else sa.select(facts).where(facts.c.scope == scope)
    rows = await store.run(lambda connection: connection.execute(query).all())
    found = [Fact(r.scope, r.name, json.loads(r.value), datetime.fromtimestamp(r.saved_at, UTC)) for r in rows]
    return sorted(found, key=lambda fact: (fact.scope, fact.name))


def _checked(name: str) -> str:
    """Return the name of a fact or a scope as valid Unicode. Raise GoalwardError if it cannot be a name."""
    if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME or "\0" in name:
        raise GoalwardError(f"The name of a fact or a scope is 1 to {_MAX_NAME} characters of text, not {name!r:.60}.")
    return clean(name)

"""Facts that outlive a run."""

import asyncio
import copy
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.serialization.values import plain_input
from goalward.authoring.tools.plain_calls import running_code
from goalward.core.awaiting import must_await
from goalward.core.errors import GoalwardError, NotApplied
from goalward.core.limits import MIB
from goalward.core.text.unicode import clean
from goalward.protocol.record import digest
from goalward.protocol.tenants import prefix_of, tenant_of
from goalward.protocol.untrusted import GrowingMark
from goalward.store.saved_facts import (
    NOBODY,
    SEPARATOR,
    Fact,
    FactCodec,
    Writer,
    delete_facts,
    list_facts,
    mark_in,
    mark_to_store,
    note_writer,
    scope_of,
)
from goalward.store.scratch import Place
from goalward.store.store import Store
from goalward.store.tables import facts, scratch

_MAX_NAME = 300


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


Change = Callable[[Any], Any]
Verb = Literal["Save", "Update", "Forget"]
AskToChange = Callable[[Verb, str, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Takes a verb, a fact's name in words, and what makes the value to show. Returns the value that a person approves."""


@dataclass(frozen=True)
class Caller:
    """The code that uses a `Memory`. What it saves gets its mark, and it gets the mark of what it reads."""

    mark: GrowingMark = field(default_factory=GrowingMark)
    ask: AskToChange | None = None
    """None for hooks, rules and system prompts. They cannot wait for a person, and no model chooses what they save."""


class Memory:
    """Named JSON values that outlive a run, as `ctx.memory`.

    In a turn and its sub-runs they belong to the conversation, and otherwise an agent's runs share them. `scope` gives
    another set, such as one for each user. The name of a fact or a scope is 1 to 300 characters, and a value is up to
    1 MiB of JSON; past those limits, methods raise GoalwardError. Each tenant has facts of its own, in every scope.

    Code that has read untrusted text needs an approval to change a fact, and raises `NotApplied` without one. A side
    effect that a person or `safe_if` has let run after that text needs no second one. Either way, whoever recalls that
    fact has read untrusted text too.
    """

    def __init__(
        self,
        store: Store,
        codec: FactCodec,
        agent: str,
        writer: Writer = NOBODY,
        updates: UpdateLog | None = None,
        caller: Caller | None = None,
    ) -> None:
        """Create `ctx.memory`. The worker does this; users' code calls `scope`.

        Args:
            store: The database that holds the facts.
            codec: What their values go through.
            agent: The agent's name.
            writer: The run, with its conversation as its heir.
            updates: The updates that this work has already made, if it has run before.
            caller: The code that uses it.
        """
        self._caller = caller or Caller()
        self._store, self._codec, self._agent, self._updates = store, codec, agent, updates
        self._run = self._writer = writer
        self._chosen_scope: str | None = None
        self._prefix = prefix_of(tenant_of(writer.run))
        self._scope = self._prefix + scope_of(agent, writer.namespace, writer.heir)

    @property
    def shared(self) -> Self:
        """The agent's own facts, which all its runs and conversations see. What is saved here outlasts erased runs."""
        return self._chosen(self._agent, NOBODY)

    def scope(self, name: str) -> Self:
        """Return another set of facts. Scopes do not nest: every agent that uses a name gets the same set.

        Args:
            name: The name of the set, such as a user's id.
        """
        if SEPARATOR in _checked(name):
            raise GoalwardError(f"The name of a scope cannot hold the control character {SEPARATOR!r}.")
        if tenant_of(name):
            raise GoalwardError(f"The name of a scope cannot begin as a tenant's does, unlike {name!r:.80}.")
        return self._chosen(_checked(name), self._run._replace(heir=""))

    @must_await("ctx.memory.save")
    async def save(self, name: str, value: Any) -> None:
        """Save a fact, replacing any that has the same name.

        Args:
            name: The fact's name.
            value: Anything that pydantic can write as JSON. It is recalled as JSON data, not as its own class.
        """
        key, text = self._key(name), _json_of(name, value)
        await self._before_use(name, reads=False)

        async def given() -> Any:
            return from_json(text)

        if ask := self._must_ask:
            text = to_json(await ask("Save", self._in_words(name), given)).decode()
        mark = mark_to_store(self._caller.mark.sources)

        def work(connection: sa.Connection) -> None:
            changes = {"value": self._codec.encode(text), "saved_at": time.time(), "untrusted": mark}
            insert = self._store.insert(facts).values(**key, **changes)
            connection.execute(insert.on_conflict_do_update(index_elements=list(key), set_=changes))
            note_writer(self._store, connection, key, self._writer, adds=False)

        await self._store.run(work)

    @must_await("ctx.memory.recall")
    async def recall(self, name: str, default: Any = None) -> Any:
        """Return a fact's value, as JSON data.

        Args:
            name: The fact's name.
            default: What to return if there is no such fact.
        """
        await self._before_use(_checked(name), reads=True)
        found = await self._read(self._is(name))
        return found[0].value if found else default

    @must_await("ctx.memory.update")
    async def update(self, name: str, change: Callable[[Any], Any], default: Any = None) -> Any:
        """Save `change(current value)` and return it. The fact is locked meanwhile, so no other update is lost.

        An action that starts again after a crash or an approval does not repeat the update. It gets the value that
        the update gave, as JSON data. An attempt that follows a failure does update again.

        Args:
            name: The fact's name.
            change: A plain function from the current value to the new one. If it raises, nothing is saved. If
                the update needs an approval, it is called several times.
            default: The current value if there is no such fact yet.
        """
        key, first = self._key(name), _json_of(name, default)
        claim = self._store.insert(facts).values(**key, value="", saved_at=time.time())
        claim = claim.on_conflict_do_update(index_elements=list(key), set_={"saved_at": time.time()})
        place = self._updates.next_place(self._scope, name) if self._updates else None
        await self._before_use(name, reads=True)

        if ask := self._must_ask:
            change = await self._approved(ask, name, change, from_json(first))

        def work(connection: sa.Connection) -> Any:
            # Writing first locks the row until the transaction ends.
            current, current_mark = connection.execute(claim.returning(facts.c.value, facts.c.untrusted)).one()
            self._caller.mark.add(mark_in(current_mark))
            if place and (earlier := connection.scalar(sa.select(scratch.c.data).filter_by(**place._asdict()))):
                connection.rollback()
                return self._codec.decode(earlier.decode())
            value = change(self._codec.decode(current or first))
            stored = self._codec.encode(_json_of(name, value))
            if place:
                note = {**place._asdict(), "data": stored.encode(), "written_at": self._store.now()}
                connection.execute(scratch.insert().values(note))
            mark = mark_to_store(self._caller.mark.sources)
            connection.execute(
                facts.update().filter_by(**key).values(value=stored, saved_at=time.time(), untrusted=mark)
            )
            note_writer(self._store, connection, key, self._writer, adds=bool(current))
            return value

        return await self._store.run(work)

    @must_await("ctx.memory.forget")
    async def forget(self, name: str) -> None:
        """Delete a fact, if it exists.

        Args:
            name: The fact's name.
        """
        await self._before_use(_checked(name), reads=False)
        if ask := self._must_ask:
            await ask("Forget", self._in_words(name), lambda: asyncio.sleep(0))
        await self._store.run(lambda connection: delete_facts(connection, self._is(name)))

    @must_await("ctx.memory.all")
    async def all(self) -> dict[str, Any]:
        """Return the values of all the facts in this scope, by name."""
        await self._before_use(None, reads=True)
        return {fact.name: fact.value for fact in await self._read(facts.c.scope == self._scope)}

    @property
    def _must_ask(self) -> AskToChange | None:
        code = running_code.get()  # A thread that was started without the context has none, and so it asks.
        sources = code.uncleared(is_side_effect=True) if code else self._caller.mark.sources
        return self._caller.ask if sources else None

    async def _approved(self, ask: AskToChange, name: str, change: Change, default: Any) -> Change:
        """Return the change that a person has approved. The caller may have started again since, with another."""

        def changed(value: Any) -> Any:
            return from_json(_json_of(name, change(copy.deepcopy(value))))

        async def proposed() -> Any:
            return {"from": (current := await self.recall(name, default)), "to": changed(current)}

        approved = await ask("Update", self._in_words(name), proposed)

        def as_approved(current: Any) -> Any:
            if changed(approved["from"]) == approved["to"]:
                return change(current)
            if current != approved["from"]:
                raise NotApplied(f'not run: the fact "{name}" and its update have both changed since the approval')
            return approved["to"]

        return as_approved

    async def _read(self, wanted: sa.ColumnElement[bool]) -> list[Fact]:
        found = await list_facts(self._store, self._codec, wanted)
        self._caller.mark.add(*(fact.untrusted for fact in found))
        return found

    async def _before_use(self, name: str | None, reads: bool) -> None:
        """Do nothing. A replay overrides this to copy in a fact before its use. A `name` of None means all facts."""

    def _is(self, name: str) -> sa.ColumnElement[bool]:
        """Return the SQL condition that selects this scope's fact of that name."""
        return (facts.c.scope == self._scope) & (facts.c.name == _checked(name))

    def _key(self, name: str) -> dict[str, str]:
        return {"scope": self._scope, "name": _checked(name)}

    def _in_words(self, name: str) -> str:
        return f'"{_checked(name)}"' + (f' of "{self._chosen_scope}"' if self._chosen_scope else "")

    def _chosen(self, scope: str, writer: Writer) -> Self:
        view = self._view(scope, writer)
        view._chosen_scope = scope
        return view

    def _view(self, scope: str, writer: Writer) -> Self:
        view = copy.copy(self)
        view._scope, view._writer = self._prefix + scope, writer
        return view


def _json_of(name: str, value: Any) -> str:
    """Return a fact's value as JSON text, after checking its size."""
    try:
        text = to_json(plain_input(value, f'The fact "{name}"'))
    except Invalid as error:
        raise GoalwardError(f"{error}.") from None
    if len(text) > MIB:
        raise GoalwardError(f'The fact "{name}" is {len(text):,} bytes, over the limit of 1 MiB.')
    return text.decode()


def _checked(name: str) -> str:
    """Return the name of a fact or a scope as valid Unicode. Raise GoalwardError if it cannot be a name."""
    if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME or "\0" in name:
        raise GoalwardError(f"The name of a fact or a scope is 1 to {_MAX_NAME} characters of text, not {name!r:.60}.")
    return clean(name)

"""The rows behind `ctx.memory`: their scopes, their values under the user's codec, and the runs that wrote them.

A fact is deleted when the last of its writers is erased. A run that is only pruned for its age hands its part to its
*heir*: its conversation, for a fact of that, and otherwise nobody. A fact with no writer stays until its scope is
named.
"""

import asyncio
import base64
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from goalward.core.errors import GoalwardError
from goalward.protocol.record import raw_json
from goalward.protocol.tenants import prefix_of, tenant_of, without_tenant
from goalward.store.name_conditions import starts_with
from goalward.store.store import Store
from goalward.store.tables import fact_writers, facts

SEPARATOR = "\x1f"
"""Parts the agent, the namespace and the conversation in the scope of a conversation's facts."""
_ENCODED = "encoded:"
"""What a value starts with that has gone through a codec. No JSON does."""
_CODEC_SECONDS = 60
_AT_ONCE = 500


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
    conversation: str | None = None
    """For a fact of one conversation, the id of that conversation's workflow."""
    untrusted: tuple[str, ...] = ()
    """The sources of any untrusted text that its writer had read."""
    tenant: str | None = None
    """The tenant that it belongs to."""


class Writer(NamedTuple):
    namespace: str
    run: str
    heir: str = ""


NOBODY = Writer("", "")


def scope_of(agent: str, namespace: str, conversation: str | None) -> str:
    """Return the scope that `ctx.memory` stands for."""
    return SEPARATOR.join((agent, namespace, conversation)) if conversation else agent


def in_scope(name: str) -> sa.ColumnElement[bool]:
    """Return the condition for the facts of a scope, which for an agent includes those of its conversations.

    A tenant's prefix by itself stands for all its scopes.
    """
    is_all_of_tenant = tenant_of(name) and not without_tenant(name)
    return (facts.c.scope == name) | starts_with(facts.c.scope, name if is_all_of_tenant else name + SEPARATOR)


def mark_to_store(sources: Sequence[str]) -> str | None:
    return json.dumps(list(sources)) if sources else None


def mark_in(stored: str | None) -> tuple[str, ...]:
    return tuple(json.loads(stored or "[]"))


class FactCodec:
    """Turns a fact's JSON into what is stored, and back. It is called in transactions, so on the store's threads."""

    def __init__(self, codec: PayloadCodec | None) -> None:
        """The codec runs on the event loop that is running now."""
        self._codec, self._loop = codec, asyncio.get_running_loop()

    def encode(self, text: str) -> str:
        if self._codec is None:
            return text
        payload = self._call(self._codec.encode, raw_json(text).payload)
        return _ENCODED + base64.b64encode(payload.SerializeToString()).decode()

    def decode(self, stored: str) -> Any:
        """Return the value as JSON data."""
        if not stored.startswith(_ENCODED):
            return json.loads(stored)
        payload = Payload.FromString(base64.b64decode(stored.removeprefix(_ENCODED)))
        payload = self._call(self._codec.decode, payload) if self._codec else payload
        if payload.metadata.get("encoding") != b"json/plain":
            raise GoalwardError("A fact was saved under a codec, and cannot be read. Set GOALWARD_CODEC as it was.")
        return json.loads(payload.data)

    def _call(self, change: Callable[[Sequence[Payload]], Awaitable[list[Payload]]], payload: Payload) -> Payload:
        async def call() -> Payload:
            return (await change([payload]))[0]

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result(_CODEC_SECONDS)


async def list_facts(store: Store, codec: FactCodec, wanted: sa.ColumnElement[bool] | None = None) -> list[Fact]:
    """Return the facts that meet a condition, or all, sorted by scope and name."""

    def read(connection: sa.Connection) -> list[Fact]:
        found = []
        for row in sorted(
            connection.execute(sa.select(facts).where(sa.true() if wanted is None else wanted)), key=tuple
        ):
            (scope, *rest), saved_at = row[0].split(SEPARATOR), datetime.fromtimestamp(row[3], UTC)
            conversation = rest[-1] if rest else None
            value, mark = codec.decode(row[2]), mark_in(row.untrusted)
            found.append(Fact(without_tenant(scope), row[1], value, saved_at, conversation, mark, tenant_of(scope)))
        return found

    return await store.run(read)


async def encode_clear_facts(store: Store, codec: PayloadCodec) -> None:
    """Put the facts that were saved without a codec under this one."""
    encode, is_clear = FactCodec(codec).encode, sa.func.substr(facts.c.value, 1, len(_ENCODED)) != _ENCODED

    def encode_some(connection: sa.Connection) -> bool:
        rows = connection.execute(sa.select(facts).where(is_clear).limit(_AT_ONCE)).all()
        for row, value in [(row, encode(row.value)) for row in rows]:
            unchanged = facts.update().filter_by(scope=row.scope, name=row.name, value=row.value)
            connection.execute(unchanged.values(value=value))
        return bool(rows)

    while await store.run(encode_some):
        pass


def note_writer(store: Store, connection: sa.Connection, key: dict[str, str], writer: Writer, *, adds: bool) -> None:
    """Record who has written the fact with this scope and name: beside its earlier writers, or in place of them."""
    if not adds:
        connection.execute(fact_writers.delete().filter_by(**key))
    has_none = adds and not connection.scalar(sa.select(sa.select(fact_writers).filter_by(**key).exists()))
    rows = [{**key, **one._asdict()} for one in {writer, *[NOBODY] * has_none}]  # Releases before 0.3 noted none.
    connection.execute(store.insert(fact_writers).on_conflict_do_nothing(), rows)


def remove_writer(store: Store, connection: sa.Connection, namespace: str, run: str, *, keeps_facts: bool) -> None:
    """Take a run or a conversation off the facts that it wrote, and delete those that have no other writer."""
    own = fact_writers.delete().filter_by(namespace=namespace, run=run)
    for row in connection.execute(own.returning(fact_writers)).all():
        key = {"scope": row.scope, "name": row.name}
        if keeps_facts:
            heir = Writer(namespace, row.heir, row.heir) if row.heir else NOBODY
            connection.execute(store.insert(fact_writers).values(**key, **heir._asdict()).on_conflict_do_nothing())
        elif not connection.scalar(sa.select(sa.select(fact_writers).filter_by(**key).exists())):
            connection.execute(facts.delete().filter_by(**key))


async def count_facts(
    store: Store, namespace: str, writers: Collection[str], scopes: Collection[str]
) -> tuple[dict[str, int], dict[str, int]]:
    """Return by scope how many facts would go with these writers and scopes, and how many of theirs would stay."""

    def read(connection: sa.Connection) -> tuple[dict[str, int], dict[str, int]]:
        written: defaultdict[tuple[str, str], int] = defaultdict(int)
        runs, here = list(writers), sa.select(fact_writers.c.scope, fact_writers.c.name).filter_by(namespace=namespace)
        for start in range(0, len(runs), _AT_ONCE):
            for scope, name in connection.execute(here.where(fact_writers.c.run.in_(runs[start : start + _AT_ONCE]))):
                written[scope, name] += 1
        going, staying, count = Counter[str](), Counter[str](), sa.select(sa.func.count())
        for (scope, name), number in written.items():
            if scope.partition(SEPARATOR)[0] not in scopes and prefix_of(tenant_of(scope)) not in scopes:
                in_all = connection.scalar(count.select_from(fact_writers).filter_by(scope=scope, name=name))
                (going if number == in_all else staying)[scope.rpartition(SEPARATOR)[2]] += 1
        named = {scope: connection.scalar(count.where(in_scope(scope))) or 0 for scope in scopes}
        return {**going, **named}, dict(staying)

    return await store.run(read)


def delete_facts(connection: sa.Connection, wanted: sa.ColumnElement[bool]) -> None:
    for scope, name in connection.execute(facts.delete().where(wanted).returning(facts.c.scope, facts.c.name)).all():
        connection.execute(fact_writers.delete().filter_by(scope=scope, name=name))

"""`ctx.memory` in a replay: each run reads a copy of the facts, and what it saves is thrown away."""

import secrets
from collections.abc import Mapping
from typing import Any, Self

from goalward.authoring.context.memory import Caller, Memory, UpdateLog
from goalward.client.connection import Connection
from goalward.protocol.tenants import prefix_of, tenant_of
from goalward.protocol.untrusted import GrowingMark
from goalward.replay.recording import Recording
from goalward.store import tables
from goalward.store.saved_facts import SEPARATOR, Fact, FactCodec, Writer, list_facts, scope_of
from goalward.store.store import Store

FactSource = Connection | Mapping[str, Mapping[str, Any]]
"""What leads to the user's store, or the facts in a saved run."""


class PrivateFacts:
    """Facts that begin empty, and that only those with the same `prefix` see."""

    def __init__(self, store: Store, prefix: str, conversation: str | None) -> None:
        self.store, self.prefix, self.conversation = store, prefix, conversation

    def memory(self, agent: str, updates: UpdateLog | None, caller: Caller) -> Memory:
        return _CopiedMemory(self, agent, updates, caller)

    async def copy(self, scope: str, name: str | None, reads: bool) -> None:
        """Called before a fact, or with None all of a scope, is used."""


class ReplayedFacts(PrivateFacts):
    """The facts that one replay reads, copied into the private store on first use.

    History does not hold what a run has read. So it gets today's facts, except those saved since it began. Here the
    scope of a conversation's facts has no namespace, so that a saved run can be replayed anywhere.
    """

    def __init__(self, private: Store, source: FactSource, recording: Recording) -> None:
        recorded = recording.trace
        self.read: dict[str, dict[str, Any]] = {}
        """What the replay was given, by scope and name."""
        self.untrusted = {scope: dict(marks) for scope, marks in recording.untrusted_facts.items()}
        """The marks of those that have one."""
        self.newer: dict[str, None] = {}
        """The names of the facts that it read, and that have been saved since."""
        super().__init__(private, secrets.token_hex(6), recorded.conversation)
        self._source, self._began, self._tenant = source, recorded.started_at, tenant_of(recorded.run)
        self._codec = FactCodec(source.codec if isinstance(source, Connection) else None)
        self._settled: set[tuple[str, str]] = set()

    async def copy(self, scope: str, name: str | None, reads: bool) -> None:
        """Copy a fact, or with None all of a scope, unless the replay has used it before."""
        if name is not None and (not reads or (scope, name) in self._settled):
            self._settled.add((scope, name))
            return
        for fact in await self._facts_of(scope):
            if name not in (None, fact.name) or (scope, fact.name) in self._settled:
                continue
            if fact.saved_at > self._began:
                self.newer[fact.name] = None
            else:
                self.read.setdefault(scope, {})[fact.name] = fact.value
                if fact.untrusted:
                    self.untrusted.setdefault(scope, {})[fact.name] = fact.untrusted
                writer = Caller(GrowingMark(self.untrusted.get(scope, {}).get(fact.name, ())))
                copies = Memory(self.store, FactCodec(None), self.prefix + scope, caller=writer)
                await copies.update(fact.name, lambda current: current, default=fact.value)
            self._settled.add((scope, fact.name))

    async def _facts_of(self, scope: str) -> list[Fact]:
        if not isinstance(source := self._source, Connection):
            return [Fact(scope, name, value, self._began) for name, value in source.get(scope, {}).items()]
        agent, is_of_conversation, _ = scope.partition(SEPARATOR)
        stored = scope_of(agent, source.temporal.namespace, self.conversation) if is_of_conversation else scope
        return await list_facts(source.store, self._codec, tables.facts.c.scope == prefix_of(self._tenant) + stored)


class _CopiedMemory(Memory):
    def __init__(self, facts: PrivateFacts, agent: str, updates: UpdateLog | None, caller: Caller) -> None:
        super().__init__(facts.store, FactCodec(None), agent, updates=updates, caller=caller)
        self._facts, self._scope = facts, facts.prefix + scope_of(agent, "", facts.conversation)

    def _view(self, scope: str, writer: Writer) -> Self:
        return super()._view(self._facts.prefix + scope, writer)

    async def _before_use(self, name: str | None, reads: bool) -> None:
        await self._facts.copy(self._scope.removeprefix(self._facts.prefix), name, reads)

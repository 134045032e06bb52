"""`ctx.memory` in a replay: each run reads a copy of the facts, and what it saves is thrown away."""

import secrets
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from goalward.store.memory import Fact, Memory, UpdateLog, list_facts
from goalward.store.store import Store


class ReplayedFacts:
    """The facts that one replay reads, copied into the private store on first use.

    History does not hold what a run has read. So it gets today's facts, except those saved since it began.
    """

    def __init__(self, private: Store, source: Store | Mapping[str, Mapping[str, Any]], began: datetime) -> None:
        """`source` is the user's store, or the facts in a saved run."""
        self.read: dict[str, dict[str, Any]] = {}
        """What the replay was given, by scope and name."""
        self.newer: dict[str, None] = {}
        """The names of the facts that it read, and that have been saved since."""
        self.store, self.prefix = private, secrets.token_hex(6)
        self._source, self._began = source, began
        self._settled: set[tuple[str, str]] = set()

    def memory(self, scope: str, updates: UpdateLog | None) -> Memory:
        return _CopiedMemory(self, scope, updates)

    async def copy(self, scope: str, name: str | None, reads: bool) -> None:
        """Copy a fact, or with None all of a scope, unless the replay has used it before."""
        if name is not None and (not reads or (scope, name) in self._settled):
            self._settled.add((scope, name))
            return
        copies = Memory(self.store, self.prefix + scope)
        for fact in await self._facts_of(scope):
            if name not in (None, fact.name) or (scope, fact.name) in self._settled:
                continue
            if fact.saved_at > self._began:
                self.newer[fact.name] = None
            else:
                self.read.setdefault(scope, {})[fact.name] = fact.value
                await copies.update(fact.name, lambda current: current, default=fact.value)
            self._settled.add((scope, fact.name))

    async def _facts_of(self, scope: str) -> list[Fact]:
        if isinstance(self._source, Store):
            return await list_facts(self._source, scope)
        return [Fact(scope, name, value, self._began) for name, value in self._source.get(scope, {}).items()]


class _CopiedMemory(Memory):
    def __init__(self, facts: ReplayedFacts, scope: str, updates: UpdateLog | None) -> None:
        super().__init__(facts.store, facts.prefix + scope, updates)
        self._facts, self._own_scope = facts, scope

    def scope(self, name: str) -> Memory:
        return _CopiedMemory(self._facts, super().scope(name)._scope, self._updates)

    async def _before_use(self, name: str | None, reads: bool) -> None:
        await self._facts.copy(self._own_scope, name, reads)

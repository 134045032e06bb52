"""Deletes what the store has of runs, and keeps track of what Temporal is still to delete."""

import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from goalward.core.errors import GoalwardError
from goalward.store import tables
from goalward.store.archive import erased_name
from goalward.store.payloads import UNKNOWN_OWNER, Owner
from goalward.store.run_ids import RunIds
from goalward.store.saved_facts import delete_facts, in_scope, remove_writer
from goalward.store.store import Store
from goalward.store.tables import erasing, histories, measured, measures, payload_uses, payloads, scratch, turns

_DIGEST = re.compile(rb"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")
_HAS_UNKNOWN_OWNER = sa.and_(*(payload_uses.c[name] == value for name, value in UNKNOWN_OWNER._asdict().items()))


@dataclass(frozen=True)
class Workflow:
    """A run, or the workflow of a conversation, with all its executions."""

    id: str
    executions: tuple[str, ...]
    is_run: bool = True
    """False for a conversation, whose id may be used again. An erased run's id is remembered, as a hash."""
    turns_left: int = 0
    """For a conversation, how many of its turns are to stay."""


class StartedAgain(GoalwardError):
    """A run has been retried, or a conversation has had a message, since the erasure was planned."""

    def __init__(self, workflow: str, is_first: bool) -> None:
        outcome = "Nothing was erased" if is_first else "Only some of the runs were erased"
        super().__init__(f'{outcome}, because "{workflow}" has just started again. Erase again once it has ended.')


class StoreEraser:
    """Erases from the store, within one Temporal namespace."""

    def __init__(self, store: Store, namespace: str) -> None:
        self._store, self._namespace = store, namespace

    async def erase(
        self, workflows: Sequence[Workflow], planned_at: float, *, with_facts: bool, is_first: bool
    ) -> None:
        """Delete what the store has of these workflows, in one transaction.

        Their executions are listed by `unfinished` from then on, until they are passed to `finish`.

        Args:
            workflows: Runs, and conversations with all those of their turns that are to go.
            planned_at: The store's time before they were looked up.
            with_facts: Whether the facts that only these runs wrote go too. A conversation's go with its last turn.
            is_first: Whether nothing else has been erased yet.

        Raises:
            StartedAgain: One has been retried or has a new turn, which may have read what is to go.
        """
        store, namespace, ids = self._store, self._namespace, RunIds(self._store, self._namespace)

        def erase(connection: sa.Connection) -> None:
            store.lock_for_erasure(connection, erases=True)
            for workflow in workflows:
                if ids.has_started_since(connection, workflow.id, planned_at, workflow.executions):
                    raise StartedAgain(workflow.id, is_first)
                ids.forget(connection, workflow.id)
                self._note(connection, workflow)
                self._delete_histories(connection, workflow)
                self._delete_turn(connection, workflow.id)
                _delete_payloads(
                    connection, (payload_uses.c.namespace == namespace) & (payload_uses.c.run == workflow.id)
                )
                if workflow.is_run:
                    remove_writer(store, connection, namespace, workflow.id, keeps_facts=not with_facts)
            for conversation in (one for one in workflows if not one.is_run):
                left = sa.select(sa.func.count()).select_from(turns)
                left = left.filter_by(namespace=namespace, conversation=conversation.id)
                if (connection.scalar(left) or 0) > conversation.turns_left:
                    raise StartedAgain(conversation.id, is_first)
                if not conversation.turns_left:
                    remove_writer(store, connection, namespace, conversation.id, keeps_facts=False)

        await store.run(erase)

    async def erase_facts(self, scopes: Collection[str]) -> None:
        if scopes:
            await self._store.run(lambda connection: delete_facts(connection, sa.or_(*map(in_scope, scopes))))

    async def unfinished(self) -> dict[str, str]:
        """Return the executions that Temporal may still have, each with the id of its workflow."""
        query = sa.select(erasing.c.execution, erasing.c.workflow).where(erasing.c.namespace == self._namespace)
        return dict(await self._store.run(lambda connection: connection.execute(query).all()))

    async def finish(self, executions: Collection[str]) -> None:
        """Take these executions off the `unfinished` list, once Temporal has deleted them."""
        done = erasing.delete().where(erasing.c.namespace == self._namespace, erasing.c.execution.in_(executions))
        await self._store.run(lambda connection: connection.execute(done))

    async def payloads_of_unknown_runs(self) -> set[str]:
        """Return the keys of the payloads with no known owner, as 0.1 stored them. `assign_payloads` finds owners."""
        query = sa.select(payload_uses.c.digest).where(_HAS_UNKNOWN_OWNER)
        return await self._store.run(lambda connection: set(connection.scalars(query)))

    async def assign_payloads(self, unknown: set[str], unarchived: Iterable[tuple[str, Owner]]) -> None:
        """Give each payload in `unknown` to the runs whose histories name it, and delete those that none names.

        `unarchived` has the keys and owners that the caller found in Temporal. The caller cannot see the open runs of
        other namespaces, so nothing is deleted if the archive shows that another namespace uses this store.
        """

        def search(connection: sa.Connection) -> set[tuple[str, Owner]]:
            query = sa.select(histories.c.namespace, histories.c.run, histories.c.history)
            rows = connection.execute(query.execution_options(yield_per=20))
            return {(key, Owner(*owner)) for *owner, data in rows for key in keys_in(zlib.decompress(data)) & unknown}

        uses = {*unarchived, *await self._store.run(search)}

        def assign(connection: sa.Connection) -> None:
            self._store.lock_for_erasure(connection, erases=True)
            if uses:
                rows = [{"digest": key, **owner._asdict()} for key, owner in uses]
                connection.execute(self._store.insert(payload_uses).on_conflict_do_nothing(), rows)
            is_shared = connection.scalar(sa.select(sa.exists().where(histories.c.namespace != self._namespace)))
            for key in unknown:
                mark = _HAS_UNKNOWN_OWNER & (payload_uses.c.digest == key)
                if is_shared:
                    connection.execute(payload_uses.delete().where(mark))
                else:
                    _delete_payloads(connection, mark)

        await self._store.run(assign)

    def _note(self, connection: sa.Connection, workflow: Workflow) -> None:
        """Record that the run was erased, and that Temporal is still to delete the workflow's executions."""
        if workflow.is_run:
            name = self._store.insert(tables.erased).values(name=erased_name(self._namespace, workflow.id))
            connection.execute(name.on_conflict_do_nothing())
        if workflow.executions:
            rows = [
                {"namespace": self._namespace, "execution": e, "workflow": workflow.id} for e in workflow.executions
            ]
            connection.execute(self._store.insert(erasing).on_conflict_do_nothing(), rows)

    def _delete_histories(self, connection: sa.Connection, workflow: Workflow) -> None:
        own = histories.delete().where(histories.c.namespace == self._namespace, histories.c.run == workflow.id)
        executions = {*connection.scalars(own.returning(histories.c.execution)), *workflow.executions}
        ids = connection.scalars(measured.delete().where(measured.c.execution.in_(executions)).returning(measured.c.id))
        own_measures = measures.delete().where(measures.c.measured.in_(list(ids)))
        touched = set(connection.scalars(own_measures.returning(measures.c.series)))
        is_in_use = sa.exists().where(measures.c.series == tables.series.c.id)
        connection.execute(tables.series.delete().where(tables.series.c.id.in_(touched), ~is_in_use))
        connection.execute(tables.search_words.delete().where(tables.search_words.c.execution.in_(executions)))
        connection.execute(scratch.delete().where(scratch.c.execution.in_(executions)))

    def _delete_turn(self, connection: sa.Connection, run: str) -> None:
        """Delete the run's row if it is a turn, and the summaries that were made with it."""
        here = turns.c.namespace == self._namespace
        own = turns.delete().where(here, turns.c.run == run).returning(turns.c.conversation, turns.c.position)
        for conversation, position in connection.execute(own).all():
            covering = turns.update().where(
                here, turns.c.conversation == conversation, turns.c.summary_until >= position
            )
            connection.execute(covering.values(summary=None, summary_until=None, summary_tokens=None))


def keys_in(history: bytes) -> set[str]:
    """Return every string in a serialized history that looks like a payload's key. No codec hides those of 0.1."""
    return {found.decode() for found in _DIGEST.findall(history)}


def _delete_payloads(connection: sa.Connection, uses: sa.ColumnElement[bool]) -> None:
    """Delete these uses, and the payloads that have no other."""
    for key in list(connection.scalars(payload_uses.delete().where(uses).returning(payload_uses.c.digest))):
        is_used = sa.exists().where(payload_uses.c.digest == key)
        connection.execute(payloads.delete().where(payloads.c.digest == key, ~is_used))

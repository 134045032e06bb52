"""What the store knows about a run apart from its history: that its id is used, is being retried, or is parked."""

import functools
from typing import Any

import sqlalchemy as sa

from goalward.core.errors import NoSuchRun
from goalward.store.archive import erased_name, was_erased
from goalward.store.store import Store
from goalward.store.tables import erased, histories, run_ids

_SECONDS_TO_START = 60
"""How long a retry may take from its claim to its start. Past that, its process has died."""


class RunIds:
    """The ids of one Temporal namespace. Only a hash of each is stored, since an id can name a person."""

    def __init__(self, store: Store, namespace: str) -> None:
        self._store, self._namespace = store, namespace

    async def note_start(self, run: str, execution: str) -> None:
        """Record the execution with which a run has last started. The archive may never get it, if its worker dies."""
        await self._set(run, execution=execution, noted_at=self._store.now())

    async def note_if_unknown(self, run: str, execution: str) -> bool:
        """Do as `note_start` does and return True, unless the store knows of any run with this id."""
        given = {"name": erased_name(self._namespace, run), "namespace": self._namespace, "run": run}
        insert = _insert_if_unknown(self._store)

        def write(connection: sa.Connection) -> bool:
            self._store.lock_for_erasure(connection, erases=False)
            return connection.execute(insert, given | {"execution": execution}).first() is not None

        return await self._store.run(write)

    async def last_start(self, run: str) -> str | None:
        query = sa.select(run_ids.c.execution).where(self._is(run))
        return await self._store.run(lambda connection: connection.scalar(query)) or None

    async def claim_for_retry(self, run: str) -> None:
        """Make erasures refuse the run until `note_start`. Raises NoSuchRun if one was quicker."""
        if not await self._set(run, execution=None, noted_at=self._store.now(), is_parked=0):
            raise NoSuchRun(f'The run "{run}" was erased.')

    def has_started_since(self, connection: sa.Connection, run: str, since: float, known: tuple[str, ...]) -> bool:
        """Return whether the run is being retried, or has started since that time with an unknown execution."""
        execution, noted_at = run_ids.c.execution, run_ids.c.noted_at
        is_claimed = execution.is_(None) & (noted_at > self._store.now() - _SECONDS_TO_START)
        is_new = execution.not_in((*known, "")) & (noted_at >= since)
        return bool(connection.scalar(sa.select(sa.exists().where(self._is(run), is_claimed | is_new))))

    def forget(self, connection: sa.Connection, run: str) -> None:
        connection.execute(run_ids.delete().where(self._is(run)))

    async def park(self, run: str) -> None:
        """Keep the processes that serve their own runs from carrying this one on, until `unpark`."""
        await self._set(run, is_parked=1)

    async def unpark(self, run: str) -> bool:
        """Return whether the run was parked."""
        if is_parked := await self.is_parked(run):  # A read waits for no lock.
            await self._set(run, is_parked=0)
        return is_parked

    async def is_parked(self, run: str) -> bool:
        query = sa.select(run_ids.c.is_parked).where(self._is(run))
        return bool(await self._store.run(lambda connection: connection.scalar(query)))

    def _is(self, run: str) -> sa.ColumnElement[bool]:
        return run_ids.c.name == erased_name(self._namespace, run)

    async def _set(self, run: str, **fields: Any) -> bool:
        """Change the run's row and return True, unless the run was erased."""
        name = erased_name(self._namespace, run)
        insert = self._store.insert(run_ids).values(
            {"name": name, "execution": "", "noted_at": 0, "is_parked": 0} | fields
        )

        def write(connection: sa.Connection) -> bool:
            self._store.lock_for_erasure(connection, erases=False)
            if was_erased(connection, self._namespace, run):
                return False
            connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=fields))
            return True

        return await self._store.run(write)


@functools.lru_cache(maxsize=4)
def _insert_if_unknown(store: Store) -> sa.Executable:
    """Return the statement of `note_if_unknown`. Building it takes longer than running it."""
    name = sa.bindparam("name", type_=sa.String)
    is_archived = sa.exists().where(
        histories.c.namespace == sa.bindparam("namespace"), histories.c.run == sa.bindparam("run")
    )
    row = sa.select(name, sa.bindparam("execution", type_=sa.String), store.now(), sa.literal(0))
    row = row.where(~is_archived, ~sa.exists().where(erased.c.name == name))
    insert = store.insert(run_ids).from_select(["name", "execution", "noted_at", "is_parked"], row)
    statement: sa.Executable = insert.on_conflict_do_nothing().returning(run_ids.c.name)
    return statement

"""The table of payloads that are too large for history. Each is kept under the hash of its bytes."""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import sqlalchemy as sa
from temporalio.api.common.v1 import Payload

from goalward.store import tables
from goalward.store.archive import was_erased
from goalward.store.name_conditions import of_tenants
from goalward.store.store import Store, StoreError


class PayloadMissing(StoreError):
    """The store works, but lacks a payload. Probably another store has it."""


class Owner(NamedTuple):
    """A run that needs a payload, which is therefore kept until that run is erased."""

    namespace: str
    run: str


UNKNOWN_OWNER = Owner("", "")


async def save_payload(store: Store, payload: Payload, owner: Owner, key: str | None = None) -> str:
    """Keep a payload, and return the key for `load_payload`. That is the hash of its bytes, unless one is given."""

    def save(connection: sa.Connection) -> str:
        data = payload.SerializeToString(deterministic=True)
        digest = key or hashlib.sha256(data).hexdigest()
        if _add_use(store, connection, digest, owner):
            connection.execute(store.insert(tables.payloads).values(digest=digest, data=data).on_conflict_do_nothing())
        return digest

    return await store.run(save)


async def share_payload(store: Store, digest: str, owner: Owner) -> bool:
    """Note that one more run needs a payload, and return whether the store still has it."""

    def share(connection: sa.Connection) -> bool:
        _add_use(store, connection, digest, owner)
        return bool(connection.scalar(sa.select(sa.exists().where(tables.payloads.c.digest == digest))))

    return await store.run(share)


async def restore_payloads(store: Store, by_key: Mapping[str, Payload], owner: Owner) -> None:
    """Put payloads from another store into a private one, under the keys that references to them have."""
    for key, payload in by_key.items():
        await save_payload(store, payload, owner, key)


async def load_payload(store: Store, digest: str, tenants: Collection[str] | None = None) -> Payload:
    """Return a payload. With `tenants`, one that none of their runs has stored counts as missing."""
    query, uses = sa.select(tables.payloads.c.data).where(tables.payloads.c.digest == digest), tables.payload_uses.c
    if tenants is not None:
        query = query.where(sa.exists().where(uses.digest == digest, of_tenants(uses.run, tenants)))

    def load(connection: sa.Connection) -> Payload:
        data = connection.scalar(query)
        if data is None:
            mend = "Every worker and client of a run must share one store: set GOALWARD_DATABASE_URL."
            raise PayloadMissing(f"A large message of this run is not in the store ({store}). {mend}")
        return Payload.FromString(data)

    return await store.run(load)


def _add_use(store: Store, connection: sa.Connection, digest: str, owner: Owner) -> bool:
    """Note that the run needs the payload and return True, unless the run has been erased meanwhile."""
    store.lock_for_erasure(connection, erases=False)
    if was_erased(connection, *owner):
        return False
    use = store.insert(tables.payload_uses).values(digest=digest, **owner._asdict())
    connection.execute(use.on_conflict_do_nothing())
    return True

"""The table of payloads that are too large for history. Each is kept under the hash of its bytes."""

import hashlib

import sqlalchemy as sa
from temporalio.api.common.v1 import Payload

from goalward.store import tables
from goalward.store.store import Store, StoreError


class PayloadMissing(StoreError):
    """The store works, but lacks a payload. Probably another store has it."""


async def save_payload(store: Store, payload: Payload) -> str:
    """Keep a payload, and return the key for `load_payload`."""

    def save(connection: sa.Connection) -> str:
        data = payload.SerializeToString(deterministic=True)
        digest = hashlib.sha256(data).hexdigest()
        connection.execute(store.insert(tables.payloads).values(digest=digest, data=data).on_conflict_do_nothing())
        return digest

    return await store.run(save)


async def load_payload(store: Store, digest: str) -> Payload:
    def load(connection: sa.Connection) -> Payload:
        data = connection.scalar(sa.select(tables.payloads.c.data).where(tables.payloads.c.digest == digest))
        if data is None:
            mend = "Every worker and client of a run must share one store: set GOALWARD_DATABASE_URL."
            raise PayloadMissing(f"A large message of this run is not in the store ({store}). {mend}")
        return Payload.FromString(data)

    return await store.run(load)

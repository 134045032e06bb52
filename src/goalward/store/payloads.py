"""Payloads too large for history go to the store, and history keeps their hash."""

import hashlib
from collections.abc import Sequence

import sqlalchemy as sa
from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    ExternalStorage,
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
)

from goalward.limits import INLINE_BYTES
from goalward.records.base import REPEATED
from goalward.store import tables
from goalward.store.store import Store, StoreError

_REPEATED_BYTES = 8 * 1024


def external_storage(store: Store) -> ExternalStorage:
    driver = StoreDriver(store)

    def choose(context: object, payload: Payload) -> StorageDriver | None:
        return driver if REPEATED in payload.metadata or payload.ByteSize() >= INLINE_BYTES else None

    return ExternalStorage([driver], driver_selector=choose, payload_size_threshold=_REPEATED_BYTES)


class StoreDriver(StorageDriver):
    def __init__(self, store: Store) -> None:
        self._store = store

    def name(self) -> str:
        return "goalward"

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        def save(connection: sa.Connection) -> list[StorageDriverClaim]:
            claims = []
            for payload in payloads:
                data = payload.SerializeToString(deterministic=True)
                digest = hashlib.sha256(data).hexdigest()
                connection.execute(
                    self._store.insert(tables.payloads).values(digest=digest, data=data).on_conflict_do_nothing()
                )
                claims.append(StorageDriverClaim({"sha256": digest}))
            return claims

        return await self._store.run(save)

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        def load(connection: sa.Connection, digest: str) -> Payload:
            data = connection.scalar(sa.select(tables.payloads.c.data).where(tables.payloads.c.digest == digest))
            if data is None:
                mend = "Every worker and client of a run must share one store: set GOALWARD_DATABASE_URL."
                raise StoreError(f"A large message of this run is not in the store ({self._store}). {mend}")
            return Payload.FromString(data)

        return await self._store.run(lambda connection: [load(connection, c.claim_data["sha256"]) for c in claims])

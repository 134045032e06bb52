"""The data converter: plain JSON, through the user's codec, with the SDK's experimental external storage behind it.

Large values travel as Goalward's own references (`protocol/references.py`). External storage remains for whole
payloads that are too large all the same: those that 0.1 wrote, and records that are made of many small values,
such as a long run's checkpoint.
"""

import dataclasses
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    ExternalStorage,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
    WithSerializationContext,
)

from goalward._sdk.fence import FenceDriver, is_fence
from goalward.core.limits import INLINE_BYTES, KEEP_INLINE, KIB, MAX_PAYLOAD_BYTES, REPEATED

SMALLEST_STORED_BYTES = 8 * KIB
_MOST_INLINE_BYTES = 1536 * KIB
"""While the store is down, payloads below this size stay in history. Temporal's limit is 2 MiB."""
_DOWN_SECONDS = 60
"""How long the store counts as down after a save has failed."""

_IN_A_REFERENCE = (b"ExternalStorageReference", b"external-storage-reference", b"external_storage_reference")
"""Each form of a reference to a stored payload has one of these in its metadata."""

WORKER_OPTIONS: dict[str, Any] = {"max_workflow_task_external_storage_concurrency": 1}
"""Options for each worker. With a higher concurrency, the SDK makes an asyncio task for every small payload."""

Save = Callable[[Payload, str, str], Awaitable[str]]
"""Takes a payload with the namespace and the id of its workflow, and returns its key."""


def data_converter(
    base: DataConverter,
    codec: PayloadCodec | None,
    save: Save,
    load: Callable[[str], Awaitable[Payload]],
) -> DataConverter:
    """Return `base`, set up for Goalward's records. `save` and `load` keep the payloads that history cannot."""
    if base is DataConverter.default and not codec:
        base = _WithoutCodec()
    base = dataclasses.replace(base, payload_converter_class=_SharedConverter)  # Records are plain JSON anyway.
    if own := base.payload_codec:
        base = dataclasses.replace(base, payload_codec=_KeepsMark(own))
    if codec:  # Error messages are plain text in history unless they are made payloads too.
        base = dataclasses.replace(
            base, payload_codec=_KeepsMark(codec), failure_converter_class=DefaultFailureConverterWithEncodedAttributes
        )
    driver = _Driver(save, load)

    def choose(context: object, payload: Payload) -> StorageDriver | None:
        size = payload.ByteSize()
        if KEEP_INLINE in payload.metadata and size < MAX_PAYLOAD_BYTES:
            return None
        if size < _MOST_INLINE_BYTES and driver.has_just_failed:
            return None  # Keep it inline. Otherwise the SDK would fail this task repeatedly, and silently.
        return driver if REPEATED in payload.metadata or size >= INLINE_BYTES else None

    storage = ExternalStorage([driver], driver_selector=choose, payload_size_threshold=SMALLEST_STORED_BYTES)
    return dataclasses.replace(base, external_storage=_reading_the_fence(base.external_storage or storage))


def only_stores_large_payloads(converter: DataConverter) -> bool:
    """Return whether `data_converter` has made this one, and it leaves every small payload as it is."""
    storage = converter.external_storage
    return converter.payload_codec is None and storage is not None and isinstance(storage.drivers[0], _Driver)


def may_hold_reference(message: bytes) -> bool:
    """Return whether a serialized message may have a payload in it that stands for a stored one."""
    return any(mark in message for mark in _IN_A_REFERENCE)


def _reading_the_fence(storage: ExternalStorage) -> ExternalStorage:
    if any(isinstance(driver, FenceDriver) for driver in storage.drivers):
        return storage
    selector = storage.driver_selector or (lambda *_: storage.drivers[0])
    return dataclasses.replace(storage, drivers=[*storage.drivers, FenceDriver()], driver_selector=selector)


class _Driver(StorageDriver):
    """Connects the SDK's external storage to `save` and `load`, and remembers when a save last failed."""

    def __init__(self, save: Save, load: Callable[[str], Awaitable[Payload]]) -> None:
        self._save, self._load = save, load
        self._failed_at = -math.inf

    @property
    def has_just_failed(self) -> bool:
        return time.monotonic() - self._failed_at < _DOWN_SECONDS

    def name(self) -> str:
        return "goalward"

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        target = context.target
        workflow = (target.namespace, target.id) if target and target.id else ("", "")
        try:
            return [StorageDriverClaim({"sha256": await self._save(payload, *workflow)}) for payload in payloads]
        except Exception:
            self._failed_at = time.monotonic()
            raise

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        return [await self._load(claim.claim_data["sha256"]) for claim in claims]


class _KeepsMark(PayloadCodec, WithSerializationContext):
    """Carries KEEP_INLINE and the fence past the user's codec, which the SDK calls before its external storage."""

    def __init__(self, codec: PayloadCodec) -> None:
        self._codec = codec

    def with_context(self, context: SerializationContext) -> Self:
        codec = self._codec
        return type(self)(codec.with_context(context)) if isinstance(codec, WithSerializationContext) else self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        if payloads and is_fence(payloads[-1]):
            return [*await self.encode(payloads[:-1]), payloads[-1]]
        is_marked = any(KEEP_INLINE in payload.metadata for payload in payloads)
        encoded = await self._codec.encode(payloads) if payloads else []
        for payload in encoded if is_marked else ():
            payload.metadata[KEEP_INLINE] = b"true"
        return encoded

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        if payloads and is_fence(payloads[-1]):
            return [*await self.decode(payloads[:-1]), payloads[-1]]
        return await self._codec.decode(payloads) if payloads else []


class _SharedConverter(PayloadConverter):
    """Forwards to the SDK's default converter, which is dear to build and would be built anew for every payload."""

    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return PayloadConverter.default.to_payloads(values)

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        return PayloadConverter.default.from_payloads(payloads, type_hints)


class _WithoutCodec(DataConverter):
    """The default converter, spared the work that only a codec or a large payload needs."""

    def with_context(self, context: object) -> Self:
        """Ignore the serialization context. Nothing here reads it, and the SDK would copy the converter."""
        return self

    async def encode(self, values: Sequence[Any]) -> list[Payload]:
        is_small = (isinstance(one, RawValue) and one.payload.ByteSize() < SMALLEST_STORED_BYTES for one in values)
        if self.payload_codec is None and all(is_small):
            return [one.payload for one in values]
        return await super().encode(values)

    async def decode(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        is_left_raw = self.payload_codec is None and type_hints == [RawValue] * len(payloads)
        if is_left_raw and not any(may_hold_reference(one.SerializeToString()) for one in payloads):
            return [RawValue(one) for one in payloads]
        return await super().decode(payloads, type_hints)

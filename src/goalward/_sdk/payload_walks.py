"""Spares a workflow task the SDK's search for externally stored payloads, where there can be none.

With external storage, the SDK walks every field of a task twice on its way in and three times on its way out. That is
a tenth of a short run's CPU, and nearly every task is far too small to need it. The SDK has no public way to skip a
walk, so its two functions are wrapped. The wrappers change nothing for a converter that is not Goalward's.
"""

import functools
from typing import Any

from temporalio.bridge import worker as bridge
from temporalio.converter import DataConverter
from temporalio.converter._extstore import StorageOperationMetrics

from .converter import SMALLEST_STORED_BYTES, may_hold_reference, only_stores_large_payloads


@functools.cache
def skip_needless_walks() -> None:
    """Wrap the SDK's two functions, once in a process."""
    decode, encode = bridge.decode_activation, bridge.encode_completion

    async def decode_activation(activation: Any, converter: DataConverter, **options: Any) -> StorageOperationMetrics:
        if only_stores_large_payloads(converter) and not may_hold_reference(activation.SerializeToString()):
            return StorageOperationMetrics()
        return await decode(activation, converter, **options)

    async def encode_completion(completion: Any, converter: DataConverter, **options: Any) -> StorageOperationMetrics:
        if only_stores_large_payloads(converter) and completion.ByteSize() < SMALLEST_STORED_BYTES:
            return StorageOperationMetrics()
        return await encode(completion, converter, **options)

    bridge.decode_activation, bridge.encode_completion = decode_activation, encode_completion  # type: ignore[assignment]

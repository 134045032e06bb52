"""A payload that no earlier Goalward can decode, so that none can take a workflow task which holds it.

It is a reference to the SDK's external storage, under the name of a driver that only this engine has. A worker without
that driver fails the task before any workflow code runs, and Temporal offers the task again. Nothing is stored.
"""

from collections.abc import Sequence

from temporalio.api.common.v1 import Payload
from temporalio.api.sdk.v1 import ExternalStorageReference
from temporalio.converter import (
    JSONProtoPayloadConverter,
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
)

from goalward.core.limits import ENGINE

_DRIVER = f"goalward-engine-{ENGINE}"
_RETRIEVED = Payload(metadata={"encoding": b"binary/null", "goalward-fence": b"true"})
FENCE = JSONProtoPayloadConverter().to_payload(ExternalStorageReference(driver_name=_DRIVER)) or Payload()


def is_fence(payload: Payload) -> bool:
    """Return whether this is the fence, as it is sent or as it is retrieved. A codec must leave both alone."""
    return payload in (FENCE, _RETRIEVED)


class FenceDriver(StorageDriver):
    """Lets this engine's workers and clients read the fence."""

    def name(self) -> str:
        return _DRIVER

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        raise AssertionError("no payload is given to this driver")

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        return [Payload(metadata=_RETRIEVED.metadata) for _ in claims]

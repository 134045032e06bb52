"""Stores and loads large values for one attempt, outwaiting a store that is down."""

import hashlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic_core import to_json
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.core.retry_loop import retry
from goalward.protocol.references import STORED, Summary, is_reference
from goalward.store.large_values import LargeValues
from goalward.store.payloads import Owner, PayloadMissing, share_payload
from goalward.store.store import Store, StoreError

logger = logging.getLogger("goalward")

T = TypeVar("T")


class AttemptValues(LargeValues):
    """`LargeValues` that waits for a store that is down, instead of failing.

    The attempt's heartbeats go on while it waits, so finished work is not done again for a slow store.
    """

    def __init__(self, store: Store, codec: PayloadCodec | None, attempt: Attempt) -> None:
        super().__init__(store, codec, Owner(attempt.info.namespace, attempt.info.workflow_id or ""))
        self._attempt = attempt

    async def _store_once(self, sha256: str, text: bytes) -> Summary:
        """Store an attachment, or reuse the copy that this attempt has read or stored.

        A codec may make other bytes of the same data each time, so the store cannot tell a repeat itself.
        """
        known = self._attempt.attachments
        # What it has read may be another run's, which could be erased.
        if sha256 not in known or not await self.patiently(
            lambda: share_payload(self._store, known[sha256]["location"], self._owner)
        ):
            known[sha256] = await super()._store_once(sha256, text)
        return known[sha256]

    async def _get_attachment_data(self, data: Any) -> Any:
        whole = await super()._get_attachment_data(data)
        if is_reference(data):  # By its real hash, since a run's input can claim any.
            self._attempt.attachments[hashlib.sha256(to_json(whole)).hexdigest()] = data[STORED]
        return whole

    async def _save(self, payload: Payload, location: str | None = None) -> str:
        save = super()._save
        return await self.patiently(lambda: save(payload, location))

    async def _load(self, location: str) -> Payload:
        load = super()._load
        return await self.patiently(lambda: load(location))

    async def patiently(self, use_store: Callable[[], Awaitable[T]]) -> T:
        """Return what `use_store` gives, once the store is up."""
        attempt = self._attempt

        def is_temporary(error: Exception) -> bool:
            if not isinstance(error, StoreError) or isinstance(error, PayloadMissing):
                return False
            attempt.wait_for(f"Waiting for the store. {error}")
            return True

        try:
            # A local activity would hold up its workflow task. It fails at once, and an ordinary one takes over.
            return await retry(
                use_store,
                is_temporary,
                tries=1 if attempt.info.is_local else None,
                longest_pause=2,
                on_first_pause=lambda error: logger.warning(
                    "%s waits for the store. %s", attempt.info.activity_type, error
                ),
            )
        except PayloadMissing as error:
            raise CodeNotOnWorker(str(error)) from None
        except StoreError as error:
            raise AttemptFailed("error", str(error), retryable=True) from None
        finally:
            attempt.wait_for(None)

"""How payloads travel: plain JSON, through the user's codec, and to the store when they are large."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
    PayloadConverter,
)

from goalward.store.payloads import external_storage
from goalward.store.store import Store


class _SharedConverter(PayloadConverter):
    """With external storage, the SDK builds its converter anew for every payload, and its default is dear to build."""

    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return PayloadConverter.default.to_payloads(values)

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        return PayloadConverter.default.from_payloads(payloads, type_hints)


class _WithoutContexts(DataConverter):
    """Nothing here reads a payload's context, and the SDK would copy the whole converter twice to pass it on."""

    def with_context(self, context: object) -> Self:
        return self

    def _with_store_context(self, store_ctx: object) -> Self:
        return self


def data_converter(base: DataConverter, store: Store, codec: PayloadCodec | None) -> DataConverter:
    if base is DataConverter.default and not codec:
        base = _WithoutContexts()
    base = dataclasses.replace(base, payload_converter_class=_SharedConverter)  # Records are plain JSON anyway.
    if codec:  # Error messages are plain text in history unless they are made payloads too.
        base = dataclasses.replace(
            base, payload_codec=codec, failure_converter_class=DefaultFailureConverterWithEncodedAttributes
        )
    return dataclasses.replace(base, external_storage=base.external_storage or external_storage(store))

"""How records become Temporal payloads. They are plain JSON, whatever converter the client has."""

import hashlib
import json
from functools import partial
from operator import is_, not_
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from goalward.core.limits import INLINE_BYTES, KEEP_INLINE


class Record(BaseModel):
    """Data that cannot be changed once it is made."""

    # Building every validator at import would slow each command down.
    model_config = ConfigDict(frozen=True, defer_build=True)


R = TypeVar("R", bound=BaseModel)
T = TypeVar("T")

# These tests run for each field of each record that is written, so they are built-in functions and not lambdas.
Rare = Annotated[T | None, Field(exclude_if=partial(is_, None))]
"""A field that is left out of the JSON while it is None."""
Flag = Annotated[bool, Field(exclude_if=not_)]
"""A field that is left out of the JSON while it is False."""
Count = Annotated[int, Field(exclude_if=not_)]
"""A field that is left out of the JSON while it is 0."""


def raw_json(text: str | bytes) -> RawValue:
    data = text.encode() if isinstance(text, str) else text
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def pack(record: BaseModel) -> RawValue:
    return raw_json(to_json(record, by_alias=False))


def kept_inline(raw: RawValue) -> RawValue:
    """Return the payload, marked to stay in history even if it is large."""
    if len(raw.payload.data) >= INLINE_BYTES // 4:  # A codec may add to its size.
        raw.payload.metadata[KEEP_INLINE] = b"true"
    return raw


def unpack(kind: type[R], raw: RawValue | Payload) -> R:
    return kind.model_validate_json((raw.payload if isinstance(raw, RawValue) else raw).data)


def digest(*parts: object) -> str:
    """Return a stable name for JSON values. Keys and request ids are made from it, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]

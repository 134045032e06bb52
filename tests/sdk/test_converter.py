"""The experimental and private parts of the SDK that `_sdk/converter.py` relies on."""

import dataclasses
import inspect

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import DataConverter, WorkflowSerializationContext
from temporalio.worker import Worker

from goalward._sdk.converter import WORKER_OPTIONS, data_converter
from goalward.core.limits import INLINE_BYTES, REPEATED
from goalward.protocol.record import raw_json
from goalward.store.erasure import keys_in
from support.codecs import Salting


@pytest.fixture
def kept():
    return []


@pytest.fixture
def converter(kept):
    async def save(payload, namespace, workflow):
        kept.append(payload)
        return str(len(kept) - 1)

    async def load(key):
        return kept[int(key)]

    return data_converter(DataConverter.default, None, save, load)


@pytest.mark.parametrize(
    ("size", "is_repeated", "is_stored"),
    [(INLINE_BYTES - 100, False, False), (INLINE_BYTES, False, True), (8000, True, False), (9000, True, True)],
)
async def test_payload_goes_to_the_store_from_its_threshold(converter, kept, size, is_repeated, is_stored):
    raw = raw_json("1" * size)
    raw.payload.metadata.update({REPEATED: b"true"} if is_repeated else {})
    (sent,) = await converter.encode([raw])
    assert (len(kept), sent.ByteSize() < 1000) == (is_stored, is_stored)
    assert (await converter.decode([sent], [RawValue]))[0].payload.data == b"1" * size


async def test_reference_keeps_the_form_that_histories_hold(converter, kept):
    kept.append(raw_json('"whole"').payload)
    recorded = Payload(
        metadata={"encoding": b"json/protobuf", "messageType": b"temporal.api.sdk.v1.ExternalStorageReference"},
        data=b'{"claimData":{"sha256":"0"},"driverName":"goalward"}',
        external_payloads=[{"size_bytes": 7}],
    )
    assert await converter.decode([recorded]) == ["whole"]


async def test_codec_does_not_hide_the_key_that_an_erasure_looks_for():
    async def save(payload, namespace, workflow):
        return "ab" * 32

    (sent,) = await data_converter(DataConverter.default, Salting(), save, None).encode([raw_json("1" * INLINE_BYTES)])
    assert keys_in(sent.SerializeToString()) == {"ab" * 32}


async def test_codec_that_is_added_later_still_gets_small_payloads(converter):
    encrypting = dataclasses.replace(converter, payload_codec=Salting())
    (sent,) = await encrypting.encode([raw_json('"secret"')])
    assert sent != raw_json('"secret"').payload
    assert (await encrypting.decode([sent], [RawValue]))[0].payload.data == b'"secret"'


def test_converter_is_not_copied_for_a_context(converter):
    context = WorkflowSerializationContext(namespace="default", workflow_id="run")
    assert converter.with_context(context) is converter


def test_worker_still_takes_the_storage_options():
    assert set(WORKER_OPTIONS) <= set(inspect.signature(Worker).parameters)

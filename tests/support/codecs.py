"""Codecs whose output nothing else can read."""

import os

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"reversed"}, data=p.SerializeToString()[::-1]) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(p.data[::-1]) if p.metadata["encoding"] == b"reversed" else p for p in payloads]


class Salting(PayloadCodec):
    """Makes other bytes of the same payload each time, as encryption does."""

    async def encode(self, payloads):
        salted = [os.urandom(8) + p.SerializeToString()[::-1] for p in payloads]
        return [Payload(metadata={"encoding": b"salted"}, data=data) for data in salted]

    async def decode(self, payloads):
        return [Payload.FromString(p.data[:7:-1]) if p.metadata["encoding"] == b"salted" else p for p in payloads]

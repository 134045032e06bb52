"""Reads the body of a response. Its bytes tell a stream from plain JSON, since the content type may be wrong."""

import asyncio
import codecs
import contextlib
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, Protocol

from goalward.core.errors import ModelError
from goalward.core.limits import MAX_RESPONSE_BYTES, MIB
from goalward.core.secrets import scrub
from goalward.models.faults import read_fault
from goalward.models.loose_json import as_object
from goalward.models.model import ModelResponse

if TYPE_CHECKING:
    import httpx2

_EVENT_FIELDS = (b"data:", b"event:", b"error:", b"id:", b"retry:", b":")
_DRAIN_SECONDS = 1.0
_END_OF_EVENT = re.compile(rb"\n\r?\n")
_MAX_EVENT_BYTES = 12 * MIB
"""One event of a stream. The time that the providers' SDKs take to read one grows with the square of its size."""


class ReplyTooLarge(ModelError):
    """A response is past its limit, and may never end. Asking again would only pay for it again."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"the reply is over the limit of {limit // MIB} MiB, so the rest was not read")


async def limit_size(response: "httpx2.Response") -> None:
    """Make any read of this response raise ReplyTooLarge past the limit. It is a hook of the connection pool.

    httpx has no such limit. All its ways to read go through `aiter_bytes`, whichever provider's SDK uses them.
    """
    read, is_stream = response.aiter_bytes, "event-stream" in response.headers.get("content-type", "")

    async def limited(chunk_size: int | None = None) -> AsyncGenerator[bytes, None]:
        size = in_event = 0
        async with contextlib.aclosing(read(chunk_size)) as chunks:
            async for chunk in chunks:
                size += len(chunk)
                in_event = in_event + len(chunk) if is_stream and not _END_OF_EVENT.search(chunk) else 0
                if size > MAX_RESPONSE_BYTES or in_event > _MAX_EVENT_BYTES:
                    await response.aclose()
                    raise ReplyTooLarge(MAX_RESPONSE_BYTES if size > MAX_RESPONSE_BYTES else _MAX_EVENT_BYTES)
                yield chunk

    response.aiter_bytes = limited  # type: ignore[method-assign]


class Stream(Protocol):
    """Puts the events of one API's streamed reply together."""

    @property
    def is_finished(self) -> bool: ...

    def add(self, chunk: Any) -> None: ...

    def finish(self, has_end_marker: bool) -> ModelResponse: ...


async def read_body(
    response: "httpx2.Response", stream: Stream, read_whole: Callable[[Any], ModelResponse], base_url: str
) -> ModelResponse:
    """Return the reply in a response, whether it is streamed or whole. Raises ModelError if it holds none.

    `stream` reads the former, and `read_whole` the decoded JSON of the latter. `base_url` is only for error messages.
    """
    chunks, start = response.aiter_bytes(), b""
    async for chunk in chunks:
        start = (start + chunk).removeprefix(codecs.BOM_UTF8).lstrip()
        if len(start) >= len(b"event:"):
            break
    if start.startswith(_EVENT_FIELDS):
        return await _read_events(start, chunks, stream)
    whole = b"".join([start, *[chunk async for chunk in chunks]])
    try:
        body = json.loads(whole.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        kind = response.headers.get("content-type", "no content type")
        problem = f"HTTP {response.status_code} with {kind} is not a whole reply"
        raise ModelError(f"{problem}; check the base URL, {scrub(base_url)}", retryable="html" not in kind) from None
    return read_whole(body)


async def _read_events(start: bytes, chunks: AsyncIterator[bytes], stream: Stream) -> ModelResponse:
    """Return the reply in a stream of server-sent events. `start` holds the bytes already taken from `chunks`."""
    import httpx2

    events = _Events(stream)
    try:
        events.feed(start)
        while not events.done and (chunk := await anext(chunks, None)) is not None:
            events.feed(chunk)
        events.feed(b"\n")
        # Read to the end so that the connection can be reused, but do not delay a complete reply for long.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                async for _ in chunks:
                    pass
    except httpx2.TransportError:
        if not stream.is_finished:  # A finished reply is kept: it is paid for, and lacks at most its usage.
            raise
    return stream.finish(has_end_marker=events.done)


class _Events:
    """Parses server-sent events, and passes their JSON chunks to a `Stream`.

    Lines are split as bytes. If they were split as text, a U+2028 inside the JSON would end a line.
    """

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.done = False
        self._name = b""
        self._unfinished: list[bytes] = []

    def feed(self, data: bytes) -> None:
        """Handle the lines that `data` completes, and keep any unfinished line for the next call."""
        self._unfinished.append(data)
        if b"\n" not in data:
            return
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest]
        for line in lines:
            field, colon, value = line.partition(b":")
            value = value.strip()
            if field == b"event" or not colon:
                self._name = value
            elif field in (b"data", b"error") and value and not self.done:
                self._read(value, is_error=b"error" in (self._name, field))

    def _read(self, value: bytes, is_error: bool) -> None:
        """Handle one event's data: the end marker, a chunk, or an error, which is raised as a ModelError."""
        if value == b"[DONE]":
            self.done = True
            return
        chunk = value.decode(errors="replace")
        try:
            chunk = _decode(chunk)
        except (ValueError, RecursionError):
            if not is_error:
                raise ModelError("the stream was cut inside a chunk", retryable=True) from None
        # An event whose own type is "error" is left for the stream to read.
        if is_error and as_object(chunk).get("type") != "error":
            raise read_fault(None, chunk).error(retry_anyway=True)
        if chunk is not None:
            self.stream.add(chunk)


_decode = json.JSONDecoder(strict=False).decode
"""Decodes JSON leniently. It is shared because `json.loads` with an option would build a decoder for every chunk."""

"""Reads the body of a response. Its bytes tell a stream from plain JSON, since the content type may be wrong."""

import asyncio
import codecs
import contextlib
import json
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from goalward.errors import ModelError
from goalward.models.faults import read_fault
from goalward.models.model import ModelResponse
from goalward.models.replies import Stream, read_completion
from goalward.secrets import scrub

if TYPE_CHECKING:
    import httpx2

_EVENT_FIELDS = (b"data:", b"event:", b"error:", b"id:", b"retry:", b":")
_DRAIN_SECONDS = 1.0


async def read_body(response: "httpx2.Response", on_text: Callable[[str], None], base_url: str) -> ModelResponse:
    """Return the reply in a response, whether it is streamed or whole. Raises ModelError if it holds none.

    `on_text` is called with each piece of streamed text. `base_url` is only for error messages.
    """
    chunks, start = response.aiter_bytes(), b""
    async for chunk in chunks:
        start = (start + chunk).removeprefix(codecs.BOM_UTF8).lstrip()
        if len(start) >= len(b"event:"):
            break
    if start.startswith(_EVENT_FIELDS):
        return await _read_events(start, chunks, on_text)
    whole = b"".join([start, *[chunk async for chunk in chunks]])
    try:
        body = json.loads(whole.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        kind = response.headers.get("content-type", "no content type")
        problem = f"HTTP {response.status_code} with {kind} is not a whole chat completion"
        raise ModelError(f"{problem}; check the base URL, {scrub(base_url)}", retryable="html" not in kind) from None
    return read_completion(body)


async def _read_events(start: bytes, chunks: AsyncIterator[bytes], on_text: Callable[[str], None]) -> ModelResponse:
    """Return the reply in a stream of server-sent events. `start` holds the bytes already taken from `chunks`."""
    import httpx2

    events = _Events(Stream(on_text))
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
        if not events.stream.is_finished:  # A finished reply is kept: it is paid for, and lacks at most its usage.
            raise
    return events.stream.finish()


class _Events:
    """Parses server-sent events, and passes their JSON chunks to a `Stream`.

    Lines are split as bytes. If they were split as text, a U+2028 inside the JSON would end a line.
    """

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.done = False
        self._rest = self._name = b""

    def feed(self, data: bytes) -> None:
        """Handle the lines that `data` completes, and keep any unfinished line for the next call."""
        *lines, self._rest = (self._rest + data).split(b"\n")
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
        if is_error:
            raise read_fault(None, chunk).error(retry_anyway=True)
        if chunk is not None:
            self.stream.add(chunk)


_decode = json.JSONDecoder(strict=False).decode
"""Decodes JSON leniently. It is shared because `json.loads` with an option would build a decoder for every chunk."""

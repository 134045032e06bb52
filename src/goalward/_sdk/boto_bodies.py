"""Limits the size of the responses that a boto3 client reads.

botocore reads a whole body inside its HTTP session, before any public hook sees it. Its hook `before-send` may return a
response of its own, so this one sends the request through the client's private session, with the body left unread.
"""

from collections.abc import Callable, Iterator
from typing import Any


def limit_bodies(client: Any, most_bytes: int, too_large: Callable[[int], Exception]) -> None:
    """Make the client raise `too_large(most_bytes)` in place of reading more than that of one response."""

    def send(request: Any, **_: Any) -> Any:
        is_streamed, request.stream_output = request.stream_output, True
        response = client._endpoint.http_session.send(request)
        body, read = response.raw, response.raw.stream

        def limited() -> Iterator[bytes]:
            size = 0
            for chunk in read():
                if (size := size + len(chunk)) > most_bytes:
                    body.close()
                    raise too_large(most_bytes)
                yield chunk

        body.stream, body.enforce_content_length = limited, not is_streamed
        return response

    client.meta.events.register("before-send", send)

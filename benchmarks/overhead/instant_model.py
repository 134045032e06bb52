"""A model that answers at once. The prompt says how many turns to take: "turns=3 size=64".

With "seconds=2" too, each reply takes that long, and with "words=50" a streamed one has that many words first.
"""

import asyncio
import contextlib
import json
import re
import time
from typing import Any

USAGE = {"prompt_tokens": 30, "completion_tokens": 10, "total_tokens": 40}
_WORD = f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': 'word '}}]})}\n\n"


class InstantModel:
    def __init__(self) -> None:
        self.held: dict[str, asyncio.Queue[float]] = {}
        """For prompts with "hold=KEY": when each request for the second turn came. The first gets no answer."""
        self.words_sent: list[float] = []
        """When each word of a streamed reply was written."""
        self._hung: set[str] = set()

    async def start(self) -> str:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"

    def answer(self, request: dict[str, Any], asked: dict[str, str], done: int) -> tuple[str, str]:
        """Return the reply's media type and body, given the prompt's settings and the tool results so far."""
        return reply(done, int(asked.get("turns", 1)), int(asked.get("size", 0)), request.get("stream", False))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with (
            contextlib.suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError),
            contextlib.closing(writer),
        ):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                request = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
                prompt = next(message for message in reversed(request["messages"]) if message["role"] == "user")
                asked = dict(re.findall(r"(\w+)=(\w+)", json.dumps(prompt)[:500]))
                done = sum(message["role"] == "tool" for message in request["messages"])
                if "hold" in asked and done == 1:
                    self.held[asked["hold"]].put_nowait(time.monotonic())
                    if asked["hold"] not in self._hung:
                        self._hung.add(asked["hold"])
                        await reader.read()
                        return
                is_streamed, seconds = request.get("stream", False), int(asked.get("seconds", 0))
                kind, body = self.answer(request, asked, done)
                words = [_WORD] * int(asked.get("words", 0)) if is_streamed else []
                length = len(body) + len(_WORD) * len(words)
                opening = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"
                for piece in [*words, body]:
                    if seconds:
                        await asyncio.sleep(seconds / (len(words) + 1))
                    writer.write((opening + piece).encode())
                    opening = ""
                    if piece is _WORD:
                        self.words_sent.append(time.monotonic())


def reply(done: int, turns: int, size: int, stream: bool) -> tuple[str, str]:
    function = {"name": "fetch", "arguments": json.dumps({"size": size})}
    calls = [{"index": 0, "id": f"call_{done}", "type": "function", "function": function}] if done < turns - 1 else None
    message: dict[str, Any] = {"role": "assistant", **({"tool_calls": calls} if calls else {"content": f"done {done}"})}
    choice = {"index": 0, "delta" if stream else "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    kind = "chat.completion.chunk" if stream else "chat.completion"
    body = json.dumps(
        {"id": "c", "object": kind, "created": 1, "model": "gpt-4o-mini", "choices": [choice], "usage": USAGE}
    )
    return ("text/event-stream", f"data: {body}\n\ndata: [DONE]\n\n") if stream else ("application/json", body)

"""An OpenAI-compatible endpoint on loopback. Only its answers are scripted."""

import contextlib
import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 30, "completion_tokens": 45, "total_tokens": 75}


@dataclass
class Raw:
    """A response exactly as given. `body` is JSON, text, bytes, or an iterator of those that is sent piece by piece."""

    body: object = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


class Hold:
    """Answers with `reply` only once released."""

    def __init__(self, reply="held"):
        self.reply, self.reached, self.released = reply, threading.Event(), threading.Event()


def tool_call(name, id=None, /, **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def completion(reply, usage=USAGE, finish=None):
    """`reply` is text, a list of tool calls, or a dict to send as JSON text."""
    calls = reply if isinstance(reply, list) else None
    text = None if calls else reply if isinstance(reply, str) else json.dumps(reply)
    message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": finish or ("tool_calls" if calls else "stop")}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}


def sse(*chunks):
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def streamed(whole):
    (choice,) = whole["choices"]
    message, text = choice["message"], choice["message"]["content"] or ""
    chunks = [delta(content=piece) for piece in (text[: len(text) // 2], text[len(text) // 2 :])]
    chunks += [delta(tool_calls=[{"index": n, **call}]) for n, call in enumerate(message.get("tool_calls", ()))]
    body = sse(*chunks, delta(choice["finish_reason"]), {"choices": [], "usage": whole["usage"]}) + "data: [DONE]\n\n"
    return Raw(body, headers={"Content-Type": "text/event-stream"})


class ModelServer(ThreadingHTTPServer):
    """`say(...)` queues replies; `always` answers once they are used up. A function gets the request."""

    key = "sk-test-0123456789abcdef"
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.headers, self.script = [], [], deque()
        self.always = Raw({"error": {"message": "the test scripted no reply"}}, 400)
        self.holds = []
        self.asking = threading.local()
        """A function that answers finds its request's `headers` and `path` here."""

    def say(self, *replies):
        self.script.extend(replies)

    @property
    def prompts(self):
        return [request["messages"][-1]["content"] for request in self.requests]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for hold in self.holds:
            hold.released.set()
        self.shutdown()
        self.server_close()

    def answer(self, request):
        reply = self.script.popleft() if self.script else self.always
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Hold):
            self.holds.append(reply)
            reply.reached.set()
            reply.released.wait()
            reply = reply.reply
        return reply if isinstance(reply, Raw) else self.render(reply, request)

    def error(self, status, message, headers=None):
        return Raw({"error": {"message": message, "type": "error", "code": None}}, status, headers or {})

    def render(self, reply, request):
        return streamed(completion(reply)) if request.get("stream") else Raw(completion(reply))

    def handle_error(self, request, client_address):
        with contextlib.suppress(ConnectionError, json.JSONDecodeError):  # A killed worker.
            raise


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers.append({**self.headers, "path": self.path})
        self.server.asking.headers, self.server.asking.path = self.headers, self.path
        self._send(self.server.answer(request))

    def _send(self, reply):
        body = json.dumps(reply.body) if isinstance(reply.body, dict | list) else reply.body
        body = body.encode() if isinstance(body, str) else body
        whole = isinstance(body, bytes)
        framing = {"Content-Length": len(body)} if whole else {"Connection": "close"}
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", **framing, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in [body] if whole else body:
            self.wfile.write(piece.encode() if isinstance(piece, str) else piece)

    def log_message(self, *_):
        pass


def writing(tokens, usage=True):
    """A model that wants to write this many tokens, and obeys a cap."""

    def answer(request):
        written = min(tokens, request.get("max_tokens", tokens))
        counts = {"prompt_tokens": 5, "completion_tokens": written} if usage else None
        return Raw(completion("abc" * written, counts, "stop" if written == tokens else "length"))

    return answer

"""`ctx.openai()`: a client whose transport turns each request into one of the run's own model calls."""

import json
import re
from collections.abc import Iterable
from typing import Any

import httpx2
import openai

from goalward.authoring.context import openai_chat, openai_responses
from goalward.authoring.context.backend import ContextBackend
from goalward.authoring.context.openai_chat import Answer, BadRequest, Question
from goalward.authoring.serialization.validation import Invalid
from goalward.core.errors import GoalwardError
from goalward.models.model import declared_models
from goalward.protocol.calls import AskModel
from goalward.protocol.chat import ChatMessage
from goalward.protocol.failure import OUT_OF_MONEY, OUTAGE_CODE, Failure
from goalward.protocol.record import digest

_BASE_URL = "http://goalward.invalid/v1"
RUNS_MODEL = "default"
"""As a request's model: the run's own, with its fallbacks."""
_STATUS = re.compile(r"\bHTTP ([45]\d\d):")


def openai_client(backend: ContextBackend) -> openai.AsyncOpenAI:
    http = httpx2.AsyncClient(transport=_RunTransport(backend), trust_env=False)
    # The run has retried a request already by the time that it fails here.
    return openai.AsyncOpenAI(api_key="unused", base_url=_BASE_URL, http_client=http, max_retries=0)


class _RunTransport(httpx2.AsyncBaseTransport):
    """Opens no connection."""

    def __init__(self, backend: ContextBackend) -> None:
        self._backend = backend
        self._replies: dict[str, ChatMessage] = {}
        """By `_outline`. They have the reasoning that a provider wants back, and that the caller never sees."""
        self._transcripts: dict[str, list[ChatMessage]] = {}
        """By the id of the response that ends each."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        path = request.url.path.removeprefix("/v1")
        if request.method != "POST" or path not in ("/chat/completions", "/responses"):
            return _error(404, f"ctx.openai() makes chat completions and responses, and no {request.method} {path}.")
        is_chat = path == "/chat/completions"
        try:
            body = json.loads(await request.aread())
            question = openai_chat.read(body) if is_chat else openai_responses.read(body, self._transcripts)
            answer = await self._ask(question)
        except (BadRequest, GoalwardError, Invalid) as error:
            return _error(400, str(error))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            return _error(400, f"The request does not have the API's form: {type(error).__name__}: {error}")
        if isinstance(answer, Failure):
            return _refusal(answer)
        if not body.get("stream"):
            return httpx2.Response(200, json=(openai_chat.whole if is_chat else openai_responses.whole)(answer, body))
        events = openai_chat.chunks(answer, body) if is_chat else openai_responses.events(answer, body)
        return httpx2.Response(200, text=_as_stream(events), headers={"Content-Type": "text/event-stream"})

    async def _ask(self, question: Question) -> Answer | Failure:
        messages = [
            self._replies.get(_outline(one), one) if one.role == "assistant" else one for one in question.messages
        ]
        models = () if question.model == RUNS_MODEL else (question.model,)
        declared = tuple(name for name in models if name in declared_models)
        result, transcript = await self._backend.ask(
            AskModel(
                messages=tuple(messages),
                offer=question.offer,
                models=models,
                declared_models=declared,
                is_one_request=True,
            )
        )
        id, failure = digest([_outline(one) for one in messages], result.transcript), result.failure
        if failure and failure.kind not in ("truncated", "refused"):
            return failure
        reply = ChatMessage(role="assistant") if failure else transcript[-1]
        self._replies[_outline(reply)] = reply
        self._transcripts[f"resp_{id}"] = [*messages[question.instructions :], reply]
        return Answer(id, reply, result.usage, failure)


def _outline(message: ChatMessage) -> str:
    return digest(message.role, message.text, [(call.id, call.name, call.arguments) for call in message.tool_calls])


def _as_stream(events: Iterable[dict[str, Any]]) -> str:
    named = (f"event: {one.get('type')}\n" * ("type" in one) + f"data: {json.dumps(one)}\n\n" for one in events)
    return "".join(named) + "data: [DONE]\n\n"


def _refusal(failure: Failure) -> httpx2.Response:
    """Return the response with which OpenAI would have reported this failure."""
    if failure.kind in OUT_OF_MONEY:
        return _error(429, failure.message, "insufficient_quota")
    if failure.model_fault == "overflow":
        return _error(400, failure.message, "context_length_exceeded")
    statuses = _STATUS.findall(failure.message) if failure.kind == "model" else []
    status = int(statuses[-1]) if statuses else 503 if failure.model_fault else 400
    return _error(status, failure.message, OUTAGE_CODE if failure.model_fault == "outage" else failure.kind)


def _error(status: int, message: str, code: str | None = None) -> httpx2.Response:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"message": message, "type": kind, "code": code, "param": None}
    return httpx2.Response(status, json={"error": error}, headers={"x-should-retry": "false"})

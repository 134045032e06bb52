"""Estimates of a prompt's tokens: a high one for budgets, and a low one to notice a prompt that was cut."""

import base64
import contextlib
import functools
import io
import json
import math
from typing import Any

from goalward.core.copying import with_fields
from goalward.core.limits import BYTES_PER_TOKEN
from goalward.models.content import file_in, is_image, is_text
from goalward.models.model import ModelRequest, ModelResponse
from goalward.protocol.chat import ChatMessage

_IMAGE_TOKENS = 2000
"""Providers scale a large image down, so its bytes say little about its cost."""
_PAGE_TOKENS = 3000
"""A page of a PDF is given to a model as text and as an image."""
_BYTES_PER_PAGE = 50_000
"""For a document whose pages cannot be counted."""
_LEAST_WORDS_TO_JUDGE = 1000


def estimate_input(request: ModelRequest) -> int:
    """Estimate a request's input tokens: text, tools and schema by their size, and each file by its kind."""
    size = len(json.dumps(request.output_schema))
    size += sum(len(tool.model_dump_json(exclude_defaults=True).encode()) for tool in request.tools)
    return math.ceil(size / BYTES_PER_TOKEN + sum(map(estimate_message, request.messages)))


def estimate_message(message: ChatMessage) -> float:
    rest, files = _without_files(message)
    return len(rest.model_dump_json(exclude_defaults=True).encode()) / BYTES_PER_TOKEN + sum(map(_file_tokens, files))


def cut_warning(request: ModelRequest, response: ModelResponse) -> str | None:
    """Return a warning if the endpoint counted far fewer tokens than the prompt has words, or else None.

    A server such as Ollama drops the start of a prompt that does not fit its context, and reports no error.
    """
    if response.input_tokens is None:
        return None
    texts, counted = [message.text for message in request.messages], response.input_tokens
    if sum(map(len, texts)) < 2 * counted:
        return None
    words = sum(len(text.split()) for text in texts)
    if words < _LEAST_WORDS_TO_JUDGE or counted > 0.75 * words:
        return None
    return (
        f"The prompt was probably cut: it has {words:,} words, and the endpoint counted {counted:,} tokens. "
        "Raise the model's context length, or send less."
    )


def _without_files(message: ChatMessage) -> tuple[ChatMessage, list[dict[str, Any]]]:
    if isinstance(message.content, str):
        return message, []
    files = [file_in(part) for part in message.content]
    rest = [part for part, file in zip(message.content, files, strict=True) if not file]
    return with_fields(message, content=rest), [file for file in files if file]


def _file_tokens(file: dict[str, Any]) -> int:
    size = len(file["data"]) * 3 // 4
    if is_text(file):
        return math.ceil(size / BYTES_PER_TOKEN)
    if is_image(file):
        return _IMAGE_TOKENS
    pages = _pages(file["data"]) if file["media_type"] == "application/pdf" else None
    return _PAGE_TOKENS * (pages or math.ceil(size / _BYTES_PER_PAGE))


@functools.lru_cache(maxsize=2)
def _pages(data: str) -> int | None:
    """Return the number of pages that a PDF in base64 says it has, or None if it cannot be read."""
    import pypdf

    with contextlib.suppress(Exception):  # A damaged file can make the reader raise anything.
        root: Any = pypdf.PdfReader(io.BytesIO(base64.b64decode(data))).root_object
        return max(1, int(root["/Pages"]["/Count"]))
    return None

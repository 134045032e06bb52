"""Finds the answer in what a model wrote."""

import json
import re
from collections.abc import Iterator

_THINKING = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)
_END_OF_THINKING = "</think>"
_UNOPENED = re.compile(r"^</think>[ \t]*\n\s*", re.MULTILINE)


def without_thinking(text: str) -> str:
    """Return the text without a leading `<think>` block. A block that is never closed takes all the text with it.

    Some servers put the opening tag into the prompt. So a closing tag on a line of its own also ends thinking, if
    neither an opening tag nor an open code fence comes before it.
    """
    end = _UNOPENED.search(text) if _END_OF_THINKING in text else None
    if end and "<think>" not in (before := text[: end.start()]) and before.count("```") % 2 == 0:
        return text[end.end() :]
    return _THINKING.sub("", text)


def answer_candidates(text: str) -> Iterator[str]:
    """Yield the pieces of a reply that may be its JSON answer. What comes before a `</think>` is a draft.

    The whole text comes first. Then comes each JSON object or array inside it, as in a code fence or in prose. The
    search ends after 50 opening brackets, or at broken JSON.
    """
    yield text
    text = without_thinking(text).rpartition(_END_OF_THINKING)[2]
    yield text
    text = _THINKING.sub("", text)
    decoder = json.JSONDecoder(strict=False)
    position = 0
    for _ in range(50):
        opening = re.compile(r"[{\[]").search(text, position)
        if opening is None:
            return
        try:
            value, position = decoder.raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            # This began as real JSON and broke. Do not look inside it: if the type is recursive, an inner object
            # would validate and be taken for the whole answer.
            if error.pos > opening.end() and '"' in text[opening.start() : error.pos]:
                return
            position = opening.end()
        except (ValueError, RecursionError):
            return
        else:
            yield json.dumps(value)

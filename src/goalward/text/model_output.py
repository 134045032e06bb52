"""Finds the answer in what a model wrote."""

import json
import re
from collections.abc import Iterator

_THINKING = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text)


def json_candidates(text: str) -> Iterator[str]:
    """The raw text, then each JSON object or array that a fence or prose may be hiding."""
    yield text
    text = without_thinking(text)
    decoder = json.JSONDecoder(strict=False)
    position = 0
    for _ in range(50):
        opening = re.compile(r"[{\[]").search(text, position)
        if opening is None:
            return
        try:
            value, position = decoder.raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            # A part of broken JSON is no answer: it could pass for the whole where the type is recursive.
            if error.pos > opening.end() and '"' in text[opening.start() : error.pos]:
                return
            position = opening.end()
        except (ValueError, RecursionError):
            return
        else:
            yield json.dumps(value)

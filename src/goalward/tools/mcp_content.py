"""Turns what an MCP server lists and returns into the names and results that Goalward uses. Pure: no I/O."""

import contextlib
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

_LONGEST_NAME = 64


def offered_names(names: Iterable[str], prefix: str) -> dict[str, str]:
    """Return the name under which each of a server's tools is offered. No two are the same.

    Endpoints accept up to 64 ASCII letters, digits, "_" and "-". A name that had to be changed for that, and that now
    equals another, ends in a hash of the server's name for it.
    """
    safe = {name: re.sub(r"[^A-Za-z0-9_-]", "_", prefix + name)[:_LONGEST_NAME] for name in names}
    uses = Counter(safe.values())
    return {
        name: offered
        if uses[offered] == 1 or offered == prefix + name
        else f"{offered[: _LONGEST_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        for name, offered in safe.items()
    }


def result_value(parts: list[dict[str, Any]], structured: Any) -> Any:
    """Return all that a result holds, given its content and its structured content as JSON data.

    That is the text, or the structured content if there is no text. If that says more than the text, it follows the
    text as a last line of JSON.
    """
    texts = [_text_of(part) for part in parts]
    text = "\n".join(texts)
    if not text:
        return structured
    if structured is None or _only_repeats(structured, parts, texts):
        return text
    return f"{text}\n{json.dumps(structured, ensure_ascii=False)}"


def _text_of(part: dict[str, Any]) -> str:
    """Return a part's text. One that has none, such as an image, leaves a note in its place."""
    inner = part.get("resource", part)
    if "text" in inner:
        return str(inner["text"])
    if part["type"] == "resource_link":
        return json.dumps(part, ensure_ascii=False)
    return f"[{part['type']} content left out{': ' + inner['uri'] if 'uri' in inner else ''}]"


def _only_repeats(structured: Any, parts: list[dict[str, Any]], texts: list[str]) -> bool:
    """Return whether the structured content is the other content over again, perhaps as an object's one field."""
    parsed = [_parsed(text) for text in texts]
    forms = [parts, texts, parsed, "\n".join(texts), *(parsed if len(parsed) == 1 else ())]
    inner = list(structured.values()) if isinstance(structured, dict) and len(structured) == 1 else []
    return any(_same(one, form) for one in (structured, *inner) for form in forms)


def _parsed(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _same(one: Any, other: Any) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)

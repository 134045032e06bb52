"""Turns what an MCP server lists and returns into the names and results that Goalward uses. Pure: no I/O."""

import contextlib
import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from goalward.core.attachment import IMAGE_TYPES, Attachment, BadAttachment
from goalward.core.text.attachments import OPTIONAL, is_attachment, label
from goalward.protocol.chat import LONGEST_NAME, name_for_endpoints


def offered_names(names: Iterable[str], prefix: str) -> dict[str, str]:
    """Return the name under which each of a server's tools is offered. No two are the same.

    Endpoints accept up to 64 ASCII letters, digits, "_" and "-". A name that had to be changed for that, and that now
    equals another, ends in a hash of the server's name for it.
    """
    safe = {name: name_for_endpoints(prefix + name) for name in names}
    uses = Counter(safe.values())
    return {
        name: offered
        if uses[offered] == 1 or offered == prefix + name
        else f"{offered[: LONGEST_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        for name, offered in safe.items()
    }


def result_value(parts: list[dict[str, Any]], structured: Any) -> Any:
    """Return all that a result holds, given its content and its structured content as JSON data.

    That is the text, or the structured content if there is no text. If that says more than the text, it follows the
    text as a last line of JSON. With images or PDFs, it is a list of the text and then those.
    """
    files = [_attachment_in(part) for part in parts]
    texts = [label(file) if file else _text_of(part) for part, file in zip(parts, files, strict=True)]
    text = "\n".join(texts)
    if not text:
        return structured
    if structured is not None and not _only_repeats(structured, parts, texts):
        text = f"{text}\n{json.dumps(structured, ensure_ascii=False)}"
    return [text, *filter(None, files)] if any(files) else text


class TextWithAttachments(str):
    """What `ctx.call` returns for an MCP result with images or PDFs: its text, which also has `attachments`."""

    attachments: tuple[Attachment, ...]


def for_code(value: Any) -> Any:
    """Return a recorded result as `ctx.call` gives it."""
    match value:
        case [str(text), *files] if files and all(map(is_attachment, files)):
            result = TextWithAttachments(text)
            result.attachments = tuple(map(Attachment.from_json, files))
            return result
    return value


def _attachment_in(part: dict[str, Any]) -> dict[str, Any] | None:
    """Return the JSON of the image or PDF that a part holds, or None if it holds none that a model could take."""
    inner = part.get("resource", part)
    fields = {"data": inner.get("data") or inner.get("blob"), "media_type": inner.get("mimeType")}
    with contextlib.suppress(BadAttachment):
        found = Attachment.from_json({**fields, "name": inner.get("uri", "").rpartition("/")[2]})
        return found.to_json() | {OPTIONAL: True} if found.media_type in (*IMAGE_TYPES, "application/pdf") else None
    return None


def _text_of(part: dict[str, Any]) -> str:
    """Return a part's text. One that has none, such as a sound, leaves a note in its place."""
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

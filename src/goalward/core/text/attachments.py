"""The JSON form of an attachment, and how to find and name it inside any JSON value.

The form is `{"type": MARK, "name", "media_type", "size", "data"}`. `data` is base64, or in a run's history and events a
reference to the store.
"""

import re
from collections.abc import Callable
from typing import Any, TypeGuard

MARK = "goalward.attachment"
OPTIONAL = "optional"
"""A key that is true in an attachment that this request can do without: an MCP server's, or an earlier turn's."""
_TEXT_TYPES = re.compile(
    r"text/.*|message/rfc822|.*\+(json|xml|yaml)"
    r"|application/(x-)?(json|jsonl|jsonlines|ndjson|xml|yaml|toml|sql|csv|javascript|sh|shellscript|tex|mbox)"
)


def is_text_type(media_type: str) -> bool:
    """Return whether a file of this type goes to a model as text."""
    return bool(_TEXT_TYPES.fullmatch(media_type))


def is_attachment(value: Any) -> TypeGuard[dict[str, Any]]:
    return isinstance(value, dict) and value.get("type") == MARK and "data" in value


def replace_attachments(value: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    """Return a copy of a JSON value in which `change` has replaced each attachment, in order."""
    if is_attachment(value):
        return change(value)
    if isinstance(value, dict):
        return {key: replace_attachments(item, change) for key, item in value.items()}
    return [replace_attachments(item, change) for item in value] if isinstance(value, list | tuple) else value


def attachments_in(value: Any) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    replace_attachments(value, found.append)
    return found


def label(attachment: dict[str, Any]) -> str:
    """Return what stands for an attachment in text, such as "[receipt.png, image/png, 1.2 MiB]"."""
    size = attachment.get("size")
    facts = (attachment.get("name"), attachment.get("media_type"), size_text(size) if isinstance(size, int) else None)
    return f"[{', '.join(str(fact)[:200] for fact in facts if fact)}]"


def size_text(size: int) -> str:
    if size < 2**10:
        return f"{size} bytes"
    return f"{size / 2**10:.1f} KiB" if size < 2**20 else f"{size / 2**20:.1f} MiB"

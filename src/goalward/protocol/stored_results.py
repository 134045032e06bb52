"""Results that are kept in the store under an id, and the words by which a model is told how to read them."""

import hashlib
import re
from typing import Any

from pydantic_core import to_json

from goalward.protocol.chat import ToolSchema
from goalward.protocol.references import as_plain

READER = "read_result"
SPARE_READER = "read_stored_result"
"""The reader's name in a loop that has a tool of the user's own named READER."""
READER_SOURCE = "goalward:reader"

_ROOM_FOR_NOTE = 384
_MENTION = re.compile(r'read_(?:stored_)?result\(id="(r[0-9a-f]{12})"(?:, offset=\d+)?\)')


def result_id(value: Any) -> str:
    """Return the id of a JSON value. It follows from the content, so every attempt and every replay gives the same."""
    return "r" + hashlib.sha256(to_json(value)).hexdigest()[:12]


def reading(reader: str, id: str, offset: int = 0) -> str:
    """Return the call that reads a stored result, as a model is shown it."""
    return f'{reader}(id="{id}"' + (f", offset={offset})" if offset else ")")


def mentions_stored_result(text: str) -> bool:
    return _MENTION.search(text) is not None


def id_at_end(text: str) -> str | None:
    """Return the id of the stored result that the text is a part of, if its last line names one."""
    found = _MENTION.fullmatch(text.rpartition("\n")[2])
    return found[1] if found else None


def excerpt(text: str, id: str, reader: str, most_bytes: int, offset: int = 0) -> str:
    """Return the part of a stored result's text from `offset` on that fits, and then the call that reads on."""
    room = max(most_bytes - _ROOM_FOR_NOTE, most_bytes // 2, 4)
    part = text[offset : offset + room].encode()[:room].decode(errors="ignore")
    end, size, part = offset + len(part), f"{len(text):,} characters", as_plain(part)
    if end >= len(text):
        return f"{part}\n[This is the end of its {size}.]"
    return f"{part}\n[Cut off at {end:,} of {size}. To read on, call:]\n{reading(reader, id, end)}"


def reader_schema(name: str) -> ToolSchema:
    arguments = {
        "id": {"type": "string", "description": "The result's id."},
        "offset": {"type": "integer", "description": "The number of characters to skip. By default 0."},
        "search": {"type": "string", "description": "Text to look for. Only the places that have it are returned."},
    }
    return ToolSchema(
        name=name,
        description="Read a stored result that was cut off or left out, or search in it.",
        parameters={"type": "object", "properties": arguments, "required": ["id"]},
    )

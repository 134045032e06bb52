"""References that stand in for large values, so that the workflow and its history never hold them.

A reference is a JSON object that takes the value's place. Where a record has room only for text, the reference's JSON
takes the text's place. `store/large_values.py` makes and follows them; workflow code only passes them on.
"""

import json
import re
from typing import Any, TypedDict, TypeGuard

STORED = "$goalward_stored"
LOCATION = re.compile(re.escape(STORED) + r'\\*": ?\{\\*"location\\*": ?\\*"([0-9a-f]{64})')
"""Finds a reference's location in JSON, also where the reference is itself inside a text."""
_TEXT_START = f'{{"{STORED}": '


class Summary(TypedDict):
    """What a reference says about its value."""

    location: str
    """The value's key in the store. Under a codec it can differ each time that the same value is stored."""
    sha256: str
    """Of the value's JSON, so equal values have equal hashes."""
    size: int
    preview: str


Reference = dict[str, Summary]


def is_reference(value: Any) -> TypeGuard[Reference]:
    return isinstance(value, dict) and STORED in value


def is_reference_text(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_TEXT_START)


def as_plain(text: str) -> str:
    """Return someone's text so that it cannot be taken for a reference. Use it where the store is out of reach."""
    return f" {text}" if is_reference_text(text) else text


def summary_of(value: Any) -> Summary | None:
    """Return what a reference, or the text of one, says about its value; None for any other value."""
    reference = json.loads(value) if is_reference_text(value) else value
    return reference[STORED] if is_reference(reference) else None


def readable(value: Any) -> Any:
    """Return the value, or its preview if it is stored."""
    summary = summary_of(value)
    return summary["preview"] if summary else value


def as_text(value: Any) -> str:
    """Return text as it is, and any other value as JSON. A model reads a tool's result in this form."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

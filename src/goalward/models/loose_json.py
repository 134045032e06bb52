"""Reads JSON from endpoints, in which any field may be missing, null or of another type."""

from collections.abc import Mapping
from typing import Any


def count_in(source: Mapping[str, Any], key: str) -> int | None:
    """Return `source[key]` as an int if it is a plausible token count, or else None."""
    value = source.get(key)
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else None


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def text_in(source: Mapping[str, Any], key: str) -> str | None:
    """Return the text under a key, or None if there is none or it is empty."""
    return value if isinstance(value := source.get(key), str) and value else None

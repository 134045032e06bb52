"""Repairs text that is not valid Unicode, which no payload can hold."""

from typing import Any


def clean(text: str) -> str:
    """Replace lone surrogates, which no payload can hold, and join pairs that arrived split."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clean_json(value: Any) -> Any:
    """Return a JSON value with `clean` applied to every string in it, including keys."""
    if isinstance(value, dict):
        return {clean_json(key): clean_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean_json(item) for item in value]
    return clean(value) if isinstance(value, str) else value

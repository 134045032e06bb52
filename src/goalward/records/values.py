"""Makes values fit for a payload."""

from typing import Any

from pydantic_core import to_jsonable_python


def clean(text: str) -> str:
    """Replace lone surrogates, which no payload can hold, and join pairs that arrived split."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clean_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean_json(key): clean_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean_json(item) for item in value]
    return clean(value) if isinstance(value, str) else value


def plain(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str, inf_nan_mode="strings")

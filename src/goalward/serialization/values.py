"""Turns Python values of any type into plain JSON values."""

from typing import Any

from pydantic_core import to_jsonable_python


def plain(value: Any) -> Any:
    """Return `value` as JSON data. A value that pydantic cannot write becomes its `str`."""
    return to_jsonable_python(value, fallback=str, inf_nan_mode="strings")

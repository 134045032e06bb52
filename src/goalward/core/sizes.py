"""Bounds the reading of what may never end, such as a generator or a cursor."""

import contextvars
import sys
import threading
from typing import Any

from goalward.core.limits import MAX_ITEMS, MAX_MESSAGE_BYTES, MAX_NESTING, MIB

given_up: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("given_up", default=None)
"""In a user's code: set once nobody waits for its result, as after a time-out. Its thread cannot be killed."""


class ItemMeter:
    """Counts the items that are read for one value."""

    def __init__(self) -> None:
        self._items = self._bytes = 0
        self._given_up = given_up.get()

    def add(self, item: Any) -> str | None:
        """Count an item. If reading must stop, return why, in words that follow "it gives"."""
        self._items += 1
        self._bytes += rough_size(item)
        if self._items > MAX_ITEMS:
            return f"more than {MAX_ITEMS:,} items"
        if self._bytes > MAX_MESSAGE_BYTES:
            return f"more than {MAX_MESSAGE_BYTES // MIB} MiB"
        return "items after its time is up" if self._given_up and self._given_up.is_set() else None


def rough_size(value: Any) -> int:
    """Return about how many bytes of data a value holds, without running any of its code or using up an iterator."""
    size, level, seen = 0, [value], set()
    for _ in range(MAX_NESTING):
        below: list[Any] = []
        for one in level:
            if isinstance(one, str | bytes | bytearray):
                size += len(one)
            elif one is None or isinstance(one, int | float):
                size += 1
            elif id(one) not in seen:
                seen.add(id(one))
                if (parts := _parts_of(one)) is None:
                    size += sys.getsizeof(one)
                else:
                    below += parts
        if not (level := below):
            break
    return size


def _parts_of(value: Any) -> list[Any] | None:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    is_record = hasattr(type(value), "model_fields") or hasattr(type(value), "__dataclass_fields__")
    if is_record and hasattr(value, "__dict__"):
        return list(vars(value).values())
    if is_record:
        return [getattr(value, name, None) for name in getattr(value, "__dataclass_fields__", ())]
    is_row = hasattr(type(value), "_fields") or type(value).__name__ == "Row"
    return list(value) if is_row and hasattr(type(value), "__len__") else None

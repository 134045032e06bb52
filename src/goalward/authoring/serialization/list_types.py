"""`list[X]` as a message class. A run knows each message by a class and its name, and `list[X]` is no class."""

import functools
from typing import Any, ClassVar, get_args, get_origin


class ListOf:
    """The base of the classes that stand for `list[X]`. They have no instances: the values are plain lists."""

    item: ClassVar[type]


@functools.cache
def list_of(item: type) -> type[ListOf]:
    """Return the class for `list[item]`. A list of a subclass counts as a list of its parent."""
    parents = tuple(list_of(parent) for parent in item.__bases__) or (ListOf,)
    return type(f"list[{item.__name__}]", parents, {"item": item, "__module__": item.__module__})


def item_of(cls: Any) -> type | None:
    """Return X for the class that stands for `list[X]`, and None for anything else."""
    return cls.item if isinstance(cls, type) and issubclass(cls, ListOf) else None


def as_class(hint: Any) -> Any:
    """Return the class that stands for a hint such as `list[Part]`, and any other hint as it is."""
    if get_origin(hint) is list and len(get_args(hint)) == 1:
        item = as_class(get_args(hint)[0])
        return list_of(item) if isinstance(item, type) and item is not Any else hint
    return hint


def as_hint(cls: type) -> Any:
    """Reverse `as_class`."""
    return list[as_hint(item)] if (item := item_of(cls)) else cls  # type: ignore[misc]


def is_instance(value: Any, cls: type) -> bool:
    """As `isinstance`, and also for the classes that stand for lists."""
    if item := item_of(cls):
        return isinstance(value, list) and all(is_instance(one, item) for one in value)
    return isinstance(value, cls)


def class_of(value: Any) -> type:
    """Return a value's class, which for a list of one class's instances is the one that stands for such lists."""
    kinds: set[Any] = {type(item) for item in value} if isinstance(value, list) else set()
    return list_of(*kinds) if len(kinds) == 1 else type(value)

"""What JSON would lose of the parts of a value: the fields that a subclass adds, and the zones of times."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, RootModel

from goalward.authoring.serialization.validation import Invalid
from goalward.core.limits import MAX_NESTING

ZONES = "$zones"
"""A key in a message's JSON: the zone of each time that has one, by its place. A time's own text has only an offset."""
BOXED = "$value"
_Path = tuple[str, ...]


def check_no_field_is_lost(value: Any, read: Any, subject: str, path: _Path = ()) -> None:
    """Raise Invalid if the value has a subclass where `read` has its parent, with fewer fields."""
    is_subclass = type(value) is not type(read) and _is_record(read) and isinstance(value, type(read))
    if is_subclass and (lost := [name for name, _ in _parts(value) if not hasattr(read, name)]):
        kind, parent, where = type(value).__name__, type(read).__name__, f"has at {'.'.join(path)}" if path else "is"
        raise Invalid(
            f"{subject} {where} a {kind} where a {parent} is declared, and would lose {', '.join(lost)}; "
            f"declare it as {kind}, or as a union that has {kind}"
        )
    check_parts(value, read, subject, path)


def check_parts(value: Any, read: Any, subject: str, path: _Path = ()) -> None:
    """Do `check_no_field_is_lost` for each of the value's fields or items."""
    others = dict(_parts(read))
    for name, part in _parts(value) if len(path) < MAX_NESTING else ():
        if name in others and not isinstance(part, str | int | float | None):
            check_no_field_is_lost(part, others[name], subject, (*path, name))


def holds_records(value: Any, depth: int = 0) -> bool:
    """Return whether the value is or holds a model or a dataclass."""
    return _is_record(value) or (depth < MAX_NESTING and any(holds_records(one, depth + 1) for _, one in _parts(value)))


def with_zones(data: Any, value: Any, subject: str) -> Any:
    """Return a value's JSON data with `ZONES`, if it needs that. Each item of a list gets its own."""
    inner = value.root if isinstance(value, RootModel) else value
    if isinstance(data, list) and isinstance(inner, list) and len(data) == len(inner):
        return [with_zones(one, item, subject) for one, item in zip(data, inner, strict=True)]
    zones = dict(_zones_in(value, ()))
    if zones and not isinstance(data, dict):
        raise Invalid(f"{subject} has a time whose zone would be lost; make that a field of a model or a dataclass")
    return {**data, ZONES: zones} if zones else data


def boxed_with_zones(data: Any, value: Any) -> Any:
    """Return the JSON data of a value of any type: as it is, or under the key `BOXED` if it needs `ZONES` beside it."""
    boxed = with_zones({BOXED: data}, {BOXED: value}, "")
    return boxed if ZONES in boxed else data


def without_zones(data: Any) -> Any:
    if isinstance(data, list):
        return [without_zones(item) for item in data]
    return {name: one for name, one in data.items() if name != ZONES} if isinstance(data, dict) else data


def in_zones(value: Any, data: Any) -> Any:
    """Return the value that was read from this data, with each time in the zone that the data names."""
    inner = value.root if isinstance(value, RootModel) else value
    if isinstance(data, list) and isinstance(inner, list) and len(data) == len(inner):
        inner[:] = [in_zones(item, one) for item, one in zip(inner, data, strict=True)]
    zones = data.get(ZONES) if isinstance(data, dict) else None
    return _rezoned(value, zones, ()) if isinstance(zones, dict) else value


def _zones_in(value: Any, path: _Path) -> Iterator[tuple[str, str]]:
    if isinstance(value, datetime) and isinstance(zone := value.tzinfo, ZoneInfo) and zone.key not in (None, "UTC"):
        yield ".".join(path), zone.key
    for name, part in _parts(value) if len(path) < MAX_NESTING else ():
        if not isinstance(part, str | int | float | None):
            yield from _zones_in(part, (*path, name))


def _rezoned(value: Any, zones: Mapping[str, Any], path: _Path) -> Any:
    if isinstance(value, datetime) and value.tzinfo and (key := zones.get(".".join(path))):
        try:
            return value.astimezone(ZoneInfo(key))
        except (ZoneInfoNotFoundError, ValueError, TypeError):
            raise Invalid(f"this machine does not know the time zone {key!r:.80}; install tzdata") from None
    old = list(_parts(value))
    new = [_rezoned(part, zones, (*path, name)) for name, part in old]
    if all(one is part for one, (_, part) in zip(new, old, strict=True)):
        return value
    if _is_record(value):
        for one, (name, part) in zip(new, old, strict=True):
            if one is not part:
                object.__setattr__(value, name, one)  # It may be frozen, and nobody else has it yet.
    elif isinstance(value, dict):
        value.update(zip(list(value), new, strict=True))
    else:
        return getattr(type(value), "_make", type(value))(new)
    return value


def _is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def _parts(value: Any) -> Iterable[tuple[str, Any]]:
    """Return a value's fields or items, each with a name that is the same once it has been through JSON."""
    if isinstance(value, BaseModel):
        return ((name, getattr(value, name, None)) for name in type(value).model_fields)
    if _is_record(value):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    if isinstance(value, dict):
        return ((str(key), item) for key, item in value.items())
    if isinstance(value, set | frozenset):
        return ((str(item), item) for item in value if isinstance(item, datetime))
    return ((str(n), item) for n, item in enumerate(value)) if isinstance(value, list | tuple) else ()

"""The one boundary at which a Python value of any type becomes JSON data: whole, or not at all.

Tools' results, calls' arguments, answers, untyped input and saved facts all cross it. Pydantic writes the types that it
knows. Others are read through the usual protocols, so that no data library needs to be imported. Nothing becomes its
`str`, which is a display form and is often cut short.
"""

import dataclasses
import datetime
import enum
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import to_jsonable_python

from goalward.authoring.serialization.lossless import LOSES_NANOSECONDS, has_nanoseconds
from goalward.authoring.serialization.validation import Invalid
from goalward.core.attachment import Attachment
from goalward.core.limits import MAX_NESTING
from goalward.core.sizes import ItemMeter
from goalward.core.text.display import one_line, preview
from goalward.core.text.unicode import clean

_Path = tuple[str | int, ...]
_USE_JSON = "use plain data, a pydantic model or a dataclass"


def plain(value: Any, subject: str) -> Any:
    """Return a result as JSON data. A secret is masked, and a model's own rules decide which of its fields are shown.

    Raises:
        Invalid: Some part cannot arrive whole. The message starts with `subject`, and names the type and the place.
    """
    return _Converter(subject, may_hide=True).convert(value, ())


def plain_input(value: Any, subject: str) -> Any:
    """As `plain`, for a value that code will compute with. There, a masked secret or a hidden field is refused."""
    return _Converter(subject, may_hide=False).convert(value, ())


class _Converter:
    def __init__(self, subject: str, may_hide: bool) -> None:
        self._subject, self._may_hide = subject, may_hide
        self._meter = ItemMeter()

    def convert(self, value: Any, path: _Path) -> Any:
        if value is None or type(value) in (int, bool):
            return value
        if type(value) is str:
            return clean(value)
        if type(value) is float:
            return value if math.isfinite(value) else json.dumps(value)  # "NaN", "Infinity" or "-Infinity"
        if len(path) > MAX_NESTING:
            raise Invalid(f"{self._subject} nests deeper than the limit of {MAX_NESTING} levels, or holds itself")
        try:
            return self._convert_object(value, path)
        except Invalid:
            raise
        except Exception as error:
            raise self._refusal(value, path, f"which cannot be stored as JSON: {one_line(str(error), 200)}") from None

    def _convert_object(self, value: Any, path: _Path) -> Any:
        if isinstance(value, Attachment):
            return value.to_json()
        if isinstance(value, enum.Enum):
            return self.convert(value.value, path)
        if isinstance(value, Mapping):
            return self._object(value, value.items(), path)
        if isinstance(value, set | frozenset):  # Sorted, or the same call would look new in another process.
            return sorted(self._array(value, path), key=json.dumps)
        if isinstance(value, list | tuple | Iterator):
            return self._array(value, path)
        if isinstance(value, BaseModel) or is_pydantic_dataclass(type(value)):
            return self._model(value, path)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._object(value, ((f.name, getattr(value, f.name)) for f in dataclasses.fields(value)), path)
        if _is_missing(value):
            return None
        if has_nanoseconds(value):
            return value.isoformat()
        self._check_not_secret(value, path)
        return self._by_pydantic(value, path, lambda unknown: self._by_protocol(unknown, path))

    def _by_pydantic(self, value: Any, path: _Path, convert_unknown: Callable[[Any], Any]) -> Any:
        """Return the value as pydantic converts it, with `convert_unknown` for the types that pydantic does not know.

        An Invalid from `convert_unknown` is held back and raised afterwards, since pydantic would wrap it.
        """
        refusals: list[Invalid] = []

        def fallback(unknown: Any) -> Any:
            try:
                return convert_unknown(unknown)
            except Invalid as refusal:
                refusals.append(refusal)
                return None

        data = to_jsonable_python(value, fallback=fallback)
        if refusals:
            raise refusals[0]
        return data if type(data) is type(value) else self.convert(data, path)

    def _model(self, value: Any, path: _Path) -> Any:
        self._check_fields(value, path)
        return self._by_pydantic(value, path, lambda unknown: self.convert(unknown, (*path, "*")))

    def _check_fields(self, value: Any, path: _Path) -> None:
        """Raise Invalid if pydantic would silently lose something inside a model, such as nanoseconds or a key."""
        parts: Iterable[tuple[Any, Any]] = ()
        if len(path) > MAX_NESTING:
            return  # Pydantic refuses it.
        if isinstance(value, BaseModel) or is_pydantic_dataclass(type(value)):
            fields = type(value).__pydantic_fields__
            for name, field in fields.items():
                if field.exclude and not self._may_hide and getattr(value, name) != field.default:
                    raise self._refusal(value, path, f'whose field "{name}" has exclude=True and would be lost')
            parts = [(name, getattr(value, name, None)) for name, field in fields.items() if not field.exclude]
        elif isinstance(value, dict):
            if not all(type(key) is str for key in value):
                self._object(value, ((key, None) for key in value if isinstance(key, str | int | float | tuple)), path)
            parts = ((str(key), item) for key, item in value.items())
        elif isinstance(value, list | tuple):
            parts = enumerate(value)
        for name, part in parts:
            if type(part) not in (str, int, float, bool):
                self._check_not_secret(part, (*path, name))
                if has_nanoseconds(part):
                    raise self._refusal(part, (*path, name), LOSES_NANOSECONDS)
                self._check_fields(part, (*path, name))

    def _check_not_secret(self, value: Any, path: _Path) -> None:
        if isinstance(value, Secret | SecretStr | SecretBytes) and not self._may_hide:
            raise self._refusal(value, path, "and a secret must not reach history; read it where it is used")

    def _by_protocol(self, value: Any, path: _Path) -> Any:
        """Convert a value that pydantic does not know, such as a database row, a table or an array."""
        kind = type(value)
        if hasattr(kind, "keys") and hasattr(kind, "__getitem__") and _holds_only_items(value):
            keys = list(value.keys())
            if not (hasattr(kind, "tolist") and keys == list(range(len(keys)))):  # Such keys are only positions.
                self._object(value, ((key, None) for key in keys), path)  # A repeated key would give several items.
                return self._object(value, ((key, value[key]) for key in keys), path)
        if hasattr(kind, "tolist"):
            return self._from_array(value, path)
        for method in ("_asdict", "to_dict"):
            if hasattr(kind, method):
                return self.convert(getattr(value, method)(), path)
        if isinstance(value, Iterable) and not hasattr(kind, "keys") and _holds_only_items(value):
            return self._array(value, path)
        mend = "an `await` is missing" if hasattr(kind, "__await__") else _USE_JSON
        raise self._refusal(value, path, f"which has no JSON form; {mend}")

    def _from_array(self, value: Any, path: _Path) -> Any:
        """Convert an array or one of its scalars. `tolist` drops field names, and gives fine times as bare numbers."""
        dtype = getattr(value, "dtype", None)
        if names := getattr(dtype, "names", None):
            return self._object(value, ((name, value[name]) for name in names), path)
        if getattr(dtype, "kind", "") in ("M", "m") and not hasattr(value, "keys") and hasattr(dtype, "str"):
            value = value.astype(str) if dtype.kind == "M" else self._in_microseconds(value, path)  # type: ignore[union-attr]
            return _without_missing_times(self.convert(value.tolist(), path))
        listed = value.tolist()
        if type(listed) is type(value):
            raise self._refusal(value, path, f"which has no JSON form; {_USE_JSON}")
        return self.convert(listed, path)

    def _in_microseconds(self, durations: Any, path: _Path) -> Any:
        """Return an array's durations in the unit of Python's own, unless that would change one."""
        converted = durations.astype("timedelta64[us]")
        if converted.astype(durations.dtype).tobytes() != durations.tobytes():
            raise self._refusal(durations, path, "which does not fit whole microseconds; give it as numbers")
        return converted

    def _object(self, whole: Any, pairs: Iterable[tuple[Any, Any]], path: _Path) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for key, item in pairs:
            name = clean(key) if type(key) is str else self._key(key, path)
            if name in data:
                raise self._refusal(whole, path, f'in which the key "{preview(name, 60)}" stands twice')
            data[name] = self.convert(item, (*path, name))
        return data

    def _key(self, key: Any, path: _Path) -> str:
        data = self.convert(key, (*path, "(a key)"))
        name: str = next(iter(to_jsonable_python({tuple(data) if isinstance(data, list) else data: None})))
        return name

    def _array(self, items: Iterable[Any], path: _Path) -> list[Any]:
        data, is_sized = [], hasattr(items, "__len__")
        for position, item in enumerate(items):
            data.append(self.convert(item, (*path, position)))
            if not is_sized and (too_much := self._meter.add(data[-1])):
                raise self._refusal(items, path, f"which gives {too_much}")
        return data

    def _refusal(self, value: Any, path: _Path, why: str) -> Invalid:
        kind = type(value)
        name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{preview(part, 40)}" for part in path[:12])
        where = f"has at {place.removeprefix('.')}" if path else "is"
        return Invalid(f"{self._subject} {where} a value of the type {name}, {why}")


def _is_missing(value: Any) -> bool:
    """Return whether this is a table's mark for a missing value: a time that is unequal to itself, or pandas' `NA`."""
    return (isinstance(value, datetime.datetime) and value != value) or type(value).__name__ == "NAType"


def _holds_only_items(value: Any) -> bool:
    """Return False for what can be indexed or iterated but is more than that, such as an email or an XML element."""
    kind = type(value)
    is_table = hasattr(kind, "to_dict") or hasattr(kind, "tolist")
    has_own_text = kind.__str__ not in (object.__str__, kind.__repr__) or hasattr(kind, "tag")
    return is_table or not has_own_text


def _without_missing_times(data: Any) -> Any:
    if isinstance(data, list):
        return [_without_missing_times(item) for item in data]
    return None if data == "NaT" else data

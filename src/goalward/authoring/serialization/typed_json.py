"""JSON that says which type each value had, for values that no type hint describes."""

import functools
import json
import math
import sys
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid
from goalward.core.text.display import one_line

_COLLECTIONS = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}


def to_typed_json(value: Any, classes: Mapping[str, type]) -> list[Any]:
    """Return JSON data from which `from_typed_json` makes an equal value, or raise Invalid.

    A class must be one of `classes`, or be found by its name in a module that is loaded.
    """
    kind = type(value)
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)):
        return ["plain", value]
    if kind in (str, float):  # Python's own JSON has a spelling for NaN and for a lone surrogate.
        return ["json", json.dumps(value)]
    if kind in _COLLECTIONS.values():
        return [kind.__name__, [to_typed_json(item, classes) for item in value]]
    if kind is dict:
        return ["dict", [[to_typed_json(part, classes) for part in pair] for pair in value.items()]]
    if kind is datetime and isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        return ["zoned", [value.isoformat(), value.tzinfo.key]]
    name = f"{kind.__module__}:{kind.__qualname__}"
    if _class_named(name, classes) is not kind:
        raise Invalid(f"its class {kind.__qualname__} cannot be found by name; declare it at module level")
    try:
        return [name, message_type(kind).encode(value).data]
    except Exception as error:
        why = one_line(str(error).split(". ")[0], 200)
        raise Invalid(f"a {kind.__name__} cannot be stored as JSON ({why}); return plain data or a model") from None


def from_typed_json(data: list[Any], classes: Mapping[str, type]) -> Any:
    """Return the value that `to_typed_json` wrote, or raise Invalid. It imports nothing."""
    name, content = data
    if name in ("plain", "json"):
        return content if name == "plain" else json.loads(content)
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](from_typed_json(item, classes) for item in content)
    if name == "dict":
        return {from_typed_json(key, classes): from_typed_json(item, classes) for key, item in content}
    if name == "zoned":
        return datetime.fromisoformat(content[0]).astimezone(ZoneInfo(content[1]))
    if (kind := _class_named(name, classes)) is None:
        raise Invalid(f"a deploy removed the class {name}")
    return message_type(kind).decode(content)


def _class_named(name: str, classes: Mapping[str, type]) -> type | None:
    module, _, path = name.partition(":")
    found = functools.reduce(lambda parent, part: getattr(parent, part, None), path.split("."), sys.modules.get(module))
    return found if isinstance(found, type) else classes.get(path.rpartition(".")[2])

"""Reads and rewrites pydantic's core schemas, whose layout pydantic does not promise to keep.

Users' classes cannot be given a config from outside, so this is the only way to change how they are written as JSON.
"""

import base64
import copy
import datetime
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, SchemaSerializer, SchemaValidator

LOSES_NANOSECONDS = "whose nanoseconds a field would lose; round it to microseconds, or give it as text"
_BINARY = "base64:"


def lossless_json(adapter: TypeAdapter[Any]) -> tuple[SchemaSerializer, SchemaValidator]:
    """Return a writer and a reader for the adapter's type that lose nothing. Raises TypeError if it holds a secret.

    Pydantic's own JSON refuses bytes that are not UTF-8, drops `exclude=True` fields, and writes NaN as null and a
    secret as asterisks. It also cuts a pandas time to microseconds, which this writer refuses.
    """
    schema = _lossless(adapter.core_schema)
    # Without the private `_use_prebuilt`, each model's own serialiser would be used, and the changes ignored.
    return (
        SchemaSerializer(schema, {"ser_json_inf_nan": "constants"}, _use_prebuilt=False),
        SchemaValidator(schema, _use_prebuilt=False),
    )


def keeps_extras(adapter: TypeAdapter[Any]) -> bool:
    """Return whether the adapter's type, or any type inside it, has `extra="allow"`."""

    def allows(schema: Any) -> bool:
        if isinstance(schema, dict):
            return schema.get("extra_fields_behavior") == "allow" or any(map(allows, schema.values()))
        return isinstance(schema, list) and any(map(allows, schema))

    return allows(adapter.core_schema)


def types_in(adapter: TypeAdapter[Any]) -> set[type]:
    """Return the models and dataclasses that the adapter's type is or holds, and `datetime` if it holds one."""
    found: set[type] = set()
    todo: list[Any] = [adapter.core_schema]
    for schema in todo:  # It grows meanwhile.
        if isinstance(schema, dict):
            found |= {schema["cls"]} if schema.get("type") in ("model", "dataclass") else set()
            found |= {datetime.datetime} if schema.get("type") == "datetime" else set()
            todo += schema.values()
        elif isinstance(schema, list | tuple):
            todo += schema
    return found


def has_nanoseconds(value: Any) -> bool:
    """Return whether this is a time or duration with nanoseconds, as in pandas. Pydantic would drop them."""
    is_time = isinstance(value, datetime.datetime | datetime.timedelta)
    return is_time and (getattr(value, "nanosecond", 0) > 0 or getattr(value, "nanoseconds", 0) > 0)


def _lossless(schema: Any) -> Any:
    """Return a copy of a core schema with the changes that `lossless_json` describes."""
    if isinstance(schema, list):
        return [_lossless(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "bytes" and "serialization" not in schema:
        write = {"type": "function-plain", "function": _write_bytes, "when_used": "json"}
        read = {"type": "no-info", "function": _read_bytes}
        return {
            "type": "function-before",
            "function": read,
            "schema": {**schema, "strict": False},
            "serialization": write,
        }
    if schema.get("type") in ("datetime", "timedelta") and "serialization" not in schema:
        return {**schema, "serialization": {"type": "function-wrap", "function": _write_time, "when_used": "json"}}
    # A secret has no type of its own in a core schema. Only the private name of its serialiser gives it away.
    if getattr(schema.get("function"), "__name__", "").startswith("_serialize_secret"):
        raise TypeError("it holds a secret, and messages are written to history; read secrets on the worker")
    kept = copy.copy(schema)
    if schema.get("type") in ("model", "dataclass"):  # Or NaN would silently become null.
        kept["config"] = {**schema.get("config", {}), "ser_json_inf_nan": "constants"}
    if schema.get("type") in ("model-field", "dataclass-field"):
        kept.pop("serialization_exclude", None)
    for key, value in kept.items():
        if key not in ("default", "metadata", "config") or "type" not in kept or not isinstance(kept["type"], str):
            kept[key] = _lossless(value)
    return kept


def _write_time(value: Any, write: Callable[[Any], Any]) -> Any:
    if has_nanoseconds(value):
        raise PydanticSerializationError(f"it holds {value!r}, {LOSES_NANOSECONDS}")
    return write(value)


def _write_bytes(value: bytes) -> str:
    """Return bytes as text: as they are if they are UTF-8 and lack the prefix, or else as prefixed base64."""
    if not isinstance(value, bytes):
        raise PydanticSerializationError("not bytes")
    try:
        text = value.decode()
    except UnicodeDecodeError:
        text = _BINARY
    return _BINARY + base64.b64encode(value).decode() if text.startswith(_BINARY) else text


def _read_bytes(value: Any) -> Any:
    return base64.b64decode(value[len(_BINARY) :]) if isinstance(value, str) and value.startswith(_BINARY) else value

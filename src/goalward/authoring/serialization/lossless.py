"""Writes and reads users' classes as JSON that loses nothing, by rewriting copies of their pydantic core schemas.

Those classes cannot be given a config from outside, so there is no other way. Only pydantic's public names are used.

Where a schema names a class that has a serialiser and a validator, pydantic takes those and ignores the rest of the
schema, unless the class is a generic dataclass. So the copies name stand-ins for models, and call dataclasses generic.
"""

import base64
import contextlib
import datetime
import functools
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import (
    PydanticSerializationError,
    PydanticSerializationUnexpectedValue,
    SchemaSerializer,
    SchemaValidator,
    core_schema,
)

LOSES_NANOSECONDS = "whose nanoseconds a field would lose; round it to microseconds, or give it as text"
_BINARY = "base64:"
_SECRETS = (Secret, SecretStr, SecretBytes)
_MAY_BE_MODELS = ("model", "definition-ref", "any")
_Schema = dict[str, Any]


def lossless_json(adapter: TypeAdapter[Any]) -> tuple[SchemaSerializer, SchemaValidator]:
    """Return a writer and a reader for the adapter's type that lose nothing. Raises TypeError if it holds a secret.

    Pydantic's own JSON refuses bytes that are not UTF-8, drops `exclude=True` fields, and writes NaN as null and a
    secret as asterisks. It also cuts a pandas time to microseconds, which this writer refuses.
    """
    schema, parts = adapter.core_schema, list(_parts_of(adapter.core_schema))
    if any(map(_makes_secret, parts)):
        raise TypeError("it holds a secret, and messages are written to history; read secrets on the worker")
    for_writing = functools.partial(_for_writing, types_in(adapter))
    writer = SchemaSerializer(_rewritten(schema, for_writing), {"ser_json_inf_nan": "constants"})
    return writer, SchemaValidator(_rewritten(schema, _for_reading) if any(map(_is_raw_bytes, parts)) else schema)


@functools.lru_cache(maxsize=512)
def keeps_extras(adapter: TypeAdapter[Any]) -> bool:
    """Return whether the adapter's type, or any type inside it, has `extra="allow"`."""
    parts = _parts_of(adapter.core_schema)
    return any(part.get("config", {}).get("extra_fields_behavior") == "allow" for part in parts)


def types_in(adapter: TypeAdapter[Any]) -> set[type]:
    """Return the models and dataclasses that the adapter's type is or holds, and `datetime` if it holds one."""
    parts = (part for part in _parts_of(adapter.core_schema) if part["type"] in ("model", "dataclass", "datetime"))
    return {part.get("cls", datetime.datetime) for part in parts}


def has_nanoseconds(value: Any) -> bool:
    """Return whether this is a time or duration with nanoseconds, as in pandas. Pydantic would drop them."""
    is_time = isinstance(value, datetime.datetime | datetime.timedelta)
    return is_time and (getattr(value, "nanosecond", 0) > 0 or getattr(value, "nanoseconds", 0) > 0)


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("type"), str)


def _holds_schemas(value: dict[str, Any], key: str) -> bool:
    """A schema's default may look like anything, but a field may be named "default" too."""
    return not (_is_schema(value) and key in ("default", "metadata", "config"))


def _parts_of(value: Any) -> Iterator[_Schema]:
    """Yield a core schema and all those inside it."""
    if _is_schema(value):
        yield value
    if isinstance(value, dict):
        value = [inner for key, inner in value.items() if _holds_schemas(value, key)]
    for inner in value if isinstance(value, list | tuple) else ():
        yield from _parts_of(inner)


def _rewritten(value: Any, change: Callable[[_Schema], Any]) -> Any:
    """Return a copy of a core schema in which `change` has replaced each part, the innermost first."""
    if isinstance(value, list | tuple):
        return type(value)(_rewritten(inner, change) for inner in value) if type(value) in (list, tuple) else value
    if not isinstance(value, dict):
        return value
    copy = {key: _rewritten(inner, change) if _holds_schemas(value, key) else inner for key, inner in value.items()}
    if not _is_schema(copy):
        return copy
    name = {"ref": copy.pop("ref")} if "ref" in copy else {}  # It must stay on the outside.
    return {**change(copy), **name}


def _is_raw_bytes(schema: _Schema) -> bool:
    return schema["type"] == "bytes" and "serialization" not in schema


def _makes_secret(schema: _Schema) -> bool:
    """Return whether this is the validator of a secret, which has no type of its own in a core schema."""
    make = schema["function"]["function"] if schema["type"] == "function-after" else None
    if isinstance(make, type):
        return issubclass(make, _SECRETS)
    with contextlib.suppress(Exception):  # Users' own validators are not called.
        return bool(make and make.__module__ == Secret.__module__ and isinstance(make(""), _SECRETS))
    return False


def _for_writing(classes: set[type], schema: _Schema) -> Any:
    kind, own = schema["type"], schema.get("serialization")
    if _is_raw_bytes(schema):
        return {**schema, "serialization": {"type": "function-plain", "function": _write_bytes, "when_used": "json"}}
    if kind in ("datetime", "timedelta") and not own:
        return {**schema, "serialization": {"type": "function-wrap", "function": _write_time, "when_used": "json"}}
    if kind in ("model-field", "dataclass-field"):
        schema.pop("serialization_exclude", None)
    if kind in ("model", "dataclass"):
        changes = {"ser_json_inf_nan": "constants", "polymorphic_serialization": False}
        schema["config"] = {**schema.get("config", {}), **changes}
    if kind == "union" and any(part["type"] in _MAY_BE_MODELS for part in _parts_of(schema)):
        schema["choices"] = [_rewritten(choice, _leaving_models) for choice in schema["choices"]]
    if kind == "model":
        return {**schema, "cls": _stand_in(schema["cls"], classes)}
    return _as_generic(schema) if kind == "dataclass" else schema


def _leaving_models(schema: _Schema) -> _Schema:
    """In a union, keep a custom serialiser from taking a model. A stand-in is asked only once all have declined."""
    own = schema.get("serialization", {})
    if not callable(own.get("function")) or any(part["type"] in _MAY_BE_MODELS for part in _parts_of(schema)):
        return schema

    def write(*args: Any) -> Any:
        if isinstance(args[own.get("is_field_serializer", False)], BaseModel):
            raise PydanticSerializationUnexpectedValue("a model")
        return own["function"](*args)

    return {**schema, "serialization": {**own, "function": write}}


def _stand_in(cls: type, classes: set[type]) -> type:
    """Return a plain class that claims each value whose nearest class, among `classes`, is `cls`."""

    class Claiming(type):
        def __instancecheck__(self, value: Any) -> bool:
            return next((one for one in type(value).__mro__ if one in classes), None) is cls

    return Claiming(cls.__name__, (), {})


def _as_generic(dataclass_schema: _Schema) -> _Schema:
    return {"generic_origin": dataclass_schema["cls"], **dataclass_schema}


class _Fields(BaseModel):
    """Stands in for a model while its fields are read. It is never built, so pydantic has no validator to take."""

    model_config = ConfigDict(defer_build=True)


def _for_reading(schema: _Schema) -> Any:
    if _is_raw_bytes(schema):
        return core_schema.no_info_before_validator_function(_read_bytes, {**schema, "strict": False})
    if schema["type"] == "dataclass":
        return _as_generic(schema)
    if schema["type"] != "model" or schema.get("custom_init"):
        return schema

    def make(read: Any) -> Any:
        return schema["cls"].model_construct(read.model_fields_set, **vars(read), **(read.model_extra or {}))

    def make_root(read: Any) -> Any:
        return schema["cls"].model_construct(vars(read)["root"])

    fields = {key: one for key, one in schema.items() if key not in ("post_init", "generic_origin")}
    after = make_root if schema.get("root_model") else make
    from_json = core_schema.no_info_after_validator_function(after, {**fields, "cls": _Fields})
    ready = core_schema.is_instance_schema(schema["cls"])  # A validator further out may have made it already.
    return core_schema.union_schema([(from_json, schema["cls"].__name__), ready], mode="left_to_right")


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

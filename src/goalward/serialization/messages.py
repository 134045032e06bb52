"""A message class, and how its instances travel as JSON."""

import base64
import contextlib
import copy
import functools
import json
from collections.abc import Callable
from typing import Any, is_typeddict

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, SchemaSerializer, SchemaValidator

from goalward.records.manifest import Message
from goalward.serialization.validation import Invalid, check_nesting, check_size, explain, refuse_constant
from goalward.text.display import one_line, preview

_BINARY = "base64:"
_NOT_MESSAGES = (object, Any, dict, list, set, tuple, frozenset, type)


class MessageType:
    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.name = cls.__name__
        self.adapter: TypeAdapter[Any] = TypeAdapter(cls)
        self.adapter.rebuild()
        schema = _lossless(self.adapter.core_schema)
        self._serializer = SchemaSerializer(schema, {"ser_json_inf_nan": "constants"}, _use_prebuilt=False)
        self._validator = SchemaValidator(schema, _use_prebuilt=False)

    def to_json(self, value: Any) -> bytes:
        return self._serializer.to_json(value, by_alias=False, round_trip=True, warnings="error")

    def encode(self, value: Any, step: int = 0) -> Message:
        """Reads the JSON back, so that a message that cannot travel fails its maker and not its reader."""
        try:
            text = self.to_json(value)
            check_size(len(text), self.name)
            data = json.loads(text, parse_constant=refuse_constant)
        except (PydanticSerializationError, ValueError, RecursionError) as error:
            raise Invalid(f"{self.name} cannot be stored as JSON: {one_line(str(error), 300)}") from None
        check_nesting(data, self.name)
        read = self._read(text)
        # Or an action could get another amount than the one that a person approved.
        if (again := self.to_json(read)) != text and json.loads(again) != data and not _equal(read, value):
            raise Invalid(
                f"{self.name} changes when it is read back from JSON: {preview(data, 80)} becomes "
                f"{preview(json.loads(again), 80)}; its validators must leave their own output as it is"
            )
        return Message(type=self.name, data=data, step=step, size=len(text))

    def decode(self, data: Any) -> Any:
        return self._read(json.dumps(data))

    def _read(self, text: str | bytes) -> Any:
        try:
            return self._validator.validate_json(text, by_alias=False, by_name=True)
        except ValidationError as error:
            raise Invalid(explain(error, self.adapter, self.name)) from None


message_type: Callable[[type], MessageType] = functools.cache(MessageType)


def problem_with(hint: Any) -> str | None:
    """Why this type hint cannot be a message."""
    if not isinstance(hint, type) or hint in _NOT_MESSAGES or is_typeddict(hint):
        return f"{getattr(hint, '__name__', hint) if isinstance(hint, type) else hint} is not a message class"
    try:
        message_type(hint)
    except Exception as error:
        return f"{hint.__name__} cannot be stored as JSON ({one_line(str(error).split('.')[0])})"
    return None


def _equal(left: Any, right: Any) -> bool:
    """A set may be written in another order."""
    with contextlib.suppress(Exception):  # Arrays refuse to be compared.
        return bool(left == right)
    return False


def _lossless(schema: Any) -> Any:
    """Pydantic's JSON refuses bytes that are not UTF-8 and drops `exclude=True` fields; messages keep both."""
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


def _write_bytes(value: bytes) -> str:
    if not isinstance(value, bytes):
        raise PydanticSerializationError("not bytes")
    try:
        text = value.decode()
    except UnicodeDecodeError:
        text = _BINARY
    return _BINARY + base64.b64encode(value).decode() if text.startswith(_BINARY) else text


def _read_bytes(value: Any) -> Any:
    return base64.b64decode(value[len(_BINARY) :]) if isinstance(value, str) and value.startswith(_BINARY) else value

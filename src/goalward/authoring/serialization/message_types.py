"""A message class, and how its instances travel as JSON."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable
from datetime import datetime
from typing import Any, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError
from typing_extensions import is_protocol, is_typeddict

from goalward.authoring.serialization.list_types import as_hint, item_of
from goalward.authoring.serialization.lossless import lossless_json, types_in
from goalward.authoring.serialization.parts import ZONES, check_parts, in_zones, with_zones, without_zones
from goalward.authoring.serialization.validation import Invalid, check_nesting, check_size, explain, refuse_constant
from goalward.core.text.display import one_line, preview
from goalward.protocol.manifest import Message

_NOT_MESSAGES = (object, Any, dict, list, set, tuple, frozenset, type)
_WRAP_IT = "use a pydantic model or a dataclass"


class MessageType:
    """Writes and reads the JSON of one class. Get one from `message_type`, which keeps them."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.name = cls.__name__
        self.adapter: TypeAdapter[Any] = TypeAdapter(as_hint(cls))
        self.adapter.rebuild()
        self._serializer, self._validator = lossless_json(self.adapter)
        self._types = types_in(self.adapter)

    def to_json(self, value: Any) -> bytes:
        return self._serializer.to_json(value, by_alias=False, round_trip=True, warnings="error")

    def encode(self, value: Any, step: int = 0) -> Message:
        """Return the value as a message of this step, or raise Invalid.

        The JSON is read back at once, so that a bad message fails the step that made it, not a later one.
        """
        try:
            text = self.to_json(value)
            check_size(len(text), self.name)
            is_stable = self._gives_same_json(text)  # Before `data` exists, since each copy can be 32 MiB.
            data = json.loads(text, parse_constant=refuse_constant)
        except (PydanticSerializationError, ValueError, RecursionError) as error:
            raise Invalid(f"{self.name} cannot be stored as JSON: {one_line(str(error), 300)}") from None
        check_nesting(data, self.name)
        if not is_stable:
            self._check_read_back(value, text, data)
        if any(cls.__subclasses__() for cls in self._types - {datetime}):
            self._check_fields(value, self._read(text))
        data = with_zones(data, value, self.name) if datetime in self._types else data
        return Message(type=self.name, data=data, step=step, size=len(text))

    def decode(self, data: Any) -> Any:
        if f'"{ZONES}"' not in (text := json.dumps(data)):
            return self._read(text)
        return in_zones(self._read(json.dumps(without_zones(data))), data)

    def _check_fields(self, value: Any, read: Any) -> None:
        """Raise Invalid if a field holds a subclass that would lose its own. A whole message counts as its parent."""
        if isinstance(value, list):
            for position, (item, other) in enumerate(zip(value, read, strict=False)):
                check_parts(item, other, self.name, (str(position),))
        else:
            check_parts(value, read, self.name)

    def _gives_same_json(self, text: bytes) -> bool:
        with contextlib.suppress(Invalid):
            return self.to_json(self._read(text)) == text
        return False

    def _check_read_back(self, value: Any, text: bytes, data: Any) -> None:
        """Raise Invalid unless the JSON reads back as the value, or an approved amount could change on its way."""
        read = self._read(text)
        again = json.loads(self.to_json(read))
        if again != data and not _equal(read, value):
            raise Invalid(
                f"{self.name} changes when it is read back from JSON: {preview(data, 80)} becomes "
                f"{preview(again, 80)}; its validators must leave their own output as it is"
            )

    def _read(self, text: str | bytes) -> Any:
        try:
            return self._validator.validate_json(text, by_alias=False, by_name=True)
        except ValidationError as error:
            raise Invalid(explain(error, self.adapter, self.name)) from None


message_type: Callable[[type], MessageType] = functools.cache(MessageType)


def problem_with(hint: Any) -> str | None:
    """Return why this type hint cannot be a message and what to use in its place, or None if it can be one."""
    name, origin = hint.__name__ if isinstance(hint, type) else hint, get_origin(hint)
    if item := item_of(hint):
        problem = problem_with(item)
        return problem and f"in {name}, {problem}"
    if origin is list or hint is list:
        return f"{name} does not name one class for its items; write list[X], where X is a message class"
    if is_typeddict(origin or hint):
        return f"{name} is a TypedDict, whose values are plain dicts of no class; {_WRAP_IT}"
    if dataclasses.is_dataclass(origin):
        return (
            f"{name} is a generic dataclass, whose values do not keep their type arguments; use a generic pydantic "
            f"model, `class {origin.__name__}(BaseModel, Generic[T])`, or a dataclass that is not generic"  # type: ignore[union-attr]
        )
    if not isinstance(hint, type) or hint in _NOT_MESSAGES or is_protocol(hint):
        return f"{name} is not a message class; {_WRAP_IT}"
    try:
        message_type(hint)
    except Exception as error:
        has_fields = dataclasses.is_dataclass(hint) or issubclass(hint, BaseModel)
        mend = "give each field a type that pydantic can write and read" if has_fields else _WRAP_IT
        return f"{name} cannot be stored as JSON ({one_line(str(error).split('. ')[0].splitlines()[0])}); {mend}"
    return None


def _equal(left: Any, right: Any) -> bool:
    """Compare two values, where their JSON differs. A set, for one, may be written in another order."""
    with contextlib.suppress(Exception):  # Arrays refuse to be compared.
        return bool(left == right)
    return False

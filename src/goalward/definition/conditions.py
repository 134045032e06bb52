"""Conditions written as expressions over one message."""

import dataclasses
import datetime
import decimal
import enum
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from goalward.errors import DefinitionError
from goalward.serialization.messages import problem_with
from goalward.text.display import choices, one_line

Engine = Callable[[str, Mapping[str, Any]], object]
"""Takes the expression and the message's fields, and returns a bool."""

_CEL_TYPE_NAMES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_MACRO_VARIABLES = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(\s*(\w+)\s*,")


def cel(source: str, fields: Mapping[str, Any]) -> object:
    return _compile(source).execute(dict(fields))


@dataclasses.dataclass(frozen=True)
class Expression:
    """A condition on the fields of the newest message of a type, in CEL unless `engine` says otherwise."""

    type: type
    source: str
    engine: Engine = cel

    def __post_init__(self) -> None:
        if problem := problem_with(self.type):
            raise DefinitionError(f'Expression "{self.source}": {problem}.')
        if self.engine is not cel:
            return
        try:
            used = set(_compile(self.source).variables()) - set(_MACRO_VARIABLES.findall(self.source))
        except ValueError as error:
            raise DefinitionError(f'Expression "{self.source}" is not valid CEL: {one_line(str(error))}') from None
        fields = _field_names(self.type)
        for name in sorted(used - set(fields) - _CEL_TYPE_NAMES):
            hint = choices(name, fields, "fields")
            raise DefinitionError(f'Expression "{self.source}": {self.type.__name__} has no field "{name}". {hint}')

    @property
    def name(self) -> str:
        return f"{self.type.__name__}: {self.source}"

    def __call__(self, message: Any) -> object:
        return self.engine(self.source, fields_of(message))


def fields_of(message: Any) -> dict[str, Any]:
    value = _plain(message)
    return value if isinstance(value, dict) else {"value": value}


def _field_names(cls: type) -> list[str]:
    if issubclass(cls, BaseModel):
        return [*cls.model_fields, *cls.model_computed_fields]
    return [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else ["value"]


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return {name: _plain(getattr(value, name)) for name in _field_names(type(value))}
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    if isinstance(value, decimal.Decimal):
        return float(value)
    native = value is None or isinstance(value, str | bytes | int | float | datetime.datetime | datetime.timedelta)
    return value if native else str(value)


@functools.lru_cache(maxsize=1024)
def _compile(source: str) -> Any:
    import cel as engine

    return engine.compile(source)

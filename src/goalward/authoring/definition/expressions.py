"""Conditions written as expressions over one message."""

import dataclasses
import datetime
import decimal
import enum
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from goalward.authoring.definition.cel_operators import OPERATE, compiled, operate, with_calls
from goalward.authoring.serialization.message_types import problem_with
from goalward.core.errors import DefinitionError
from goalward.core.text.display import choices, one_line

Engine = Callable[[str, Mapping[str, Any]], object]
"""Takes the expression and the message's fields, and returns a bool."""

_CEL_TYPE_NAMES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_MACRO_VARIABLES = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(\s*(\w+)\s*,")


def cel(source: str, fields: Mapping[str, Any]) -> object:
    """Evaluate a CEL expression. This is the default engine of `Expression`.

    Args:
        source: The expression.
        fields: Its variables.
    """
    used = compiled(source).variables()
    decimals = [one for name in used for one in _decimals_in(fields.get(name))]
    calls = {OPERATE: functools.partial(operate, decimals)}
    return compiled(with_calls(source)).execute({**fields, **calls})


@dataclasses.dataclass(frozen=True)
class Expression:
    """A condition on the fields of the newest message of a type, such as `Expression(Review, "value >= 0.8")`.

    Use it in `requires=`. A CEL expression is checked for its syntax and its field names when it is created.

    In CEL, integers and floats mix, decimals are computed as decimals, and a date compares with a timestamp as the
    start of its day in UTC.

    Args:
        type: The message class whose fields the expression reads.
        source: The expression. Fields go by their names, not their aliases. A message that is a plain value, such as a
            string, has the one field `value`.
        engine: A function that takes the source and a mapping of the fields, and returns a bool. By default, CEL.

    Raises:
        DefinitionError: `type` cannot be a message, or the CEL is not valid or names a field that does not exist.
    """

    type: type
    source: str
    engine: Engine = cel

    def __post_init__(self) -> None:
        if problem := problem_with(self.type):
            raise DefinitionError(f'Expression "{self.source}": {problem}.')
        if self.engine is not cel:
            return
        try:
            used = set(compiled(self.source).variables()) - set(_MACRO_VARIABLES.findall(self.source))
        except ValueError as error:
            raise DefinitionError(f'Expression "{self.source}" is not valid CEL: {one_line(str(error))}') from None
        fields = _field_names(self.type)
        for name in sorted(used - set(fields) - _CEL_TYPE_NAMES):
            hint = choices(name, fields, "fields")
            raise DefinitionError(f'Expression "{self.source}": {self.type.__name__} has no field "{name}". {hint}')

    @property
    def name(self) -> str:
        """The condition's name in plans and traces."""
        return f"{self.type.__name__}: {self.source}"

    def __call__(self, message: Any) -> object:
        """Evaluate the expression, and return what the engine returns.

        Args:
            message: An instance of `type`.
        """
        return self.engine(self.source, fields_of(message))


def fields_of(message: Any) -> dict[str, Any]:
    """Return a message's fields as plain values. A message that has no fields is returned under the name "value"."""
    value = _plain(message)
    return value if isinstance(value, dict) else {"value": value}


def _field_names(cls: type) -> list[str]:
    if issubclass(cls, BaseModel):
        return [*cls.model_fields, *cls.model_computed_fields]
    return [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else ["value"]


def _plain(value: Any) -> Any:
    """Convert a value to types that CEL knows. A Decimal becomes a float, and an unknown type becomes its text."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return {name: _plain(getattr(value, name)) for name in _field_names(type(value))}
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    if isinstance(value, decimal.Decimal):
        return _FromDecimal(value)
    native = value is None or isinstance(value, str | bytes | int | float | datetime.datetime | datetime.timedelta)
    return value if native else str(value)


class _FromDecimal(float):
    """A float that remembers the Decimal it was made from."""

    exact: decimal.Decimal

    def __init__(self, exact: decimal.Decimal) -> None:
        self.exact = exact


def _decimals_in(value: Any) -> Iterator[decimal.Decimal]:
    if isinstance(value, _FromDecimal):
        yield value.exact
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _decimals_in(item)

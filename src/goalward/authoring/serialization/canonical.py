"""One spelling for a tool's arguments, so that equal calls compare equal and different ones never do."""

import contextlib
import dataclasses
from decimal import Context, Decimal
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import from_json, to_json

from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.serialization.values import plain_input


def canonical_arguments(arguments: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return validated arguments as JSON data. One whose type has no JSON form of its own stays as it was given."""
    spelled = {}
    for name, value in arguments.items():
        try:
            spelled[name] = _canonical(value)
        except Invalid:
            spelled[name] = given.get(name)
    return spelled


def as_in_keys(spelled: dict[str, Any], names: tuple[str, ...] | None = None) -> Any:
    """Return what a key is made from: all the canonical arguments or the named ones, once they have been JSON."""
    whole = from_json(to_json(spelled, inf_nan_mode="null"))
    return whole if names is None else {name: whole.get(name) for name in names}


def _canonical(value: Any) -> Any:
    """Return the value as JSON data in which 40, 40.0 and Decimal("40.00") cannot make two payments of one amount."""
    if isinstance(value, BaseModel):
        value = _fields_of(value)
    elif is_pydantic_dataclass(type(value)):
        value = _plain_or_fields(value)
    if isinstance(value, dict):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_canonical, value), key=repr)
    if isinstance(value, Decimal):  # The default context would round it to 28 digits.
        return format(value.normalize(Context(prec=max(1, len(value.as_tuple().digits)))), "f")
    return int(value) if isinstance(value, float) and value.is_integer() else plain_input(value, "an argument")


def _fields_of(model: BaseModel) -> Any:
    """Return the model as it writes itself, unless that hides or masks something: then its fields as they are."""
    dumped = model.model_dump()
    with contextlib.suppress(Exception):  # The model's own validators and comparison run here.
        if type(model).model_validate(dumped, by_name=True, by_alias=False) == model:
            return dumped
    fields = dict(model)
    computed = {name: dumped[name] for name in type(model).model_computed_fields if name in dumped}
    return fields["root"] if isinstance(model, RootModel) else {**fields, **computed}


def _plain_or_fields(value: Any) -> Any:
    """As `_fields_of`, for a pydantic dataclass."""
    with contextlib.suppress(Exception):
        if type(value)(**(data := plain_input(value, "an argument"))) == value:
            return data
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

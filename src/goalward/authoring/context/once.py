"""What makes two calls of `ctx.once` the same call."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.serialization.values import plain
from goalward.protocol.record import digest

_SCALARS = (str, bytes, int, float, Decimal, UUID, date, time, timedelta, Enum, PurePath, type(None))


def once_identity(site: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    """Return a hash of the line that calls, and of the data that the function is given or has captured.

    So `ctx.once(lambda: price_of(order))` in a loop gives each order its own value, in whatever order they come.
    """
    given = [_data_in(value, is_given=True) for value in (*args, *kwargs.values())]
    return "once-" + digest(site, given, list(kwargs), list(_captured_by(function)))


def _captured_by(function: Callable[..., Any]) -> Iterator[Any]:
    if isinstance(function, functools.partial):
        yield from (_data_in(value, is_given=True) for value in (*function.args, *function.keywords.values()))
        yield from _captured_by(function.func)
    elif inspect.ismethod(function):
        yield _data_in(function.__self__, is_given=False) if isinstance(function.__self__, BaseModel) else None
    elif inspect.isfunction(function):
        yield from (_data_in(value, is_given=False) for value in function.__defaults__ or ())
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                yield _data_in(cell.cell_contents, is_given=False)


def _data_in(value: Any, is_given: bool) -> Any:
    """Return the value as JSON data, or None for what is no data, such as a connection.

    A list or a dict that is only captured counts as none, since it is often the very thing that is read live.
    """
    if isinstance(value, tuple) or (is_given and isinstance(value, list)):
        return [_data_in(item, is_given) for item in value]
    if is_given and isinstance(value, dict):
        return [[_data_in(part, is_given) for part in pair] for pair in value.items()]
    is_frozen = dataclasses.is_dataclass(value) and (is_given or value.__dataclass_params__.frozen)  # type: ignore[union-attr]
    if isinstance(value, (*_SCALARS, BaseModel)) or is_frozen:
        with contextlib.suppress(Invalid):
            return plain(value, "a value")
    return None

"""Decides whether two declarations are certain to behave alike, so that it does not matter which of them runs."""

import datetime
import decimal
import functools
import pathlib
from types import CellType, FunctionType, MethodType

_VALUES = (str, bytes, int, float, decimal.Decimal, pathlib.PurePath, datetime.date, datetime.timedelta, frozenset)


def interchangeable(one: object, other: object, _under_way: frozenset[tuple[int, int]] = frozenset()) -> bool:
    """Return whether both are the same object, equal immutable values, or the same code over interchangeable values.

    Two empty lists are not: a function that appends to one of them does not do what the other's does.
    """
    pair = (id(one), id(other))
    if one is other or pair in _under_way:  # A function can refer to itself.
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, _VALUES):
        return one == other
    left, right = _parts(one), _parts(other)
    if left is None or right is None or len(left) != len(right):
        return False
    return all(interchangeable(a, b, _under_way | {pair}) for a, b in zip(left, right, strict=True))


def _parts(value: object) -> tuple[object, ...] | None:
    """Return all that decides what the value does, or None if that is not known."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, FunctionType):
        defaults = (value.__defaults__, *(value.__kwdefaults__ or {}).items())
        return (value.__code__, value.__globals__, *defaults, *map(_content, value.__closure__ or ()))
    if isinstance(value, MethodType):
        return (value.__func__, value.__self__)
    if isinstance(value, functools.partial):
        return (value.func, value.args, *value.keywords.items())
    return None


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return cell

"""Reads any callable as if it were a plain function: a bound method, a `functools.partial` or a callable object."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def function_behind(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function or method that has the callable's type hints."""
    if inspect.isroutine(function):
        return function
    if isinstance(function, functools.partial):
        return function_behind(function.func)
    if wrapped := getattr(function, "__wrapped__", None):
        return function_behind(wrapped)
    return type(function).__call__


def name_of(function: Callable[..., Any]) -> str:
    """Return the callable's name, or else that of the function that it binds, or else that of its class."""
    if isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        return name_of(function.func)
    return getattr(function, "__name__", None) or type(function).__name__


def docstring_of(function: Callable[..., Any]) -> str:
    """Return the docstring that the user wrote, or "". A callable object's is that of `__call__`, or of its class."""
    if isinstance(function, functools.partial) and "__doc__" not in vars(function):
        return docstring_of(function.func)
    call = type(function).__call__
    return (
        inspect.cleandoc(call.__doc__) if inspect.isfunction(call) and call.__doc__ else inspect.getdoc(function) or ""
    )


def open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the parameters that a caller is to fill.

    Python lists those that a partial binds by keyword too, as defaults. Here they are left out, or a model could call
    `partial(orders, customer="north")` for another customer.
    """
    bound = bound_keywords(function)
    return [parameter for parameter in inspect.signature(function).parameters.values() if parameter.name not in bound]


def bound_keywords(function: Callable[..., Any]) -> set[str]:
    """Return the names of the arguments that partials have bound by keyword."""
    inner = inspect.unwrap(function, stop=lambda one: isinstance(one, functools.partial))
    return {*inner.keywords, *bound_keywords(inner.func)} if isinstance(inner, functools.partial) else set()

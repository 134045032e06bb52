"""Every public function documents its arguments, since that is what an editor shows."""

import importlib
import inspect

import docstring_parser
from released.surface import HANDED_OUT, MODULES


def written_as(function):
    """It has a "<" for a lambda, and for a method that a dataclass generated."""
    return function.__code__.co_filename + function.__name__


def public_functions():
    modules = map(importlib.import_module, MODULES)
    for value in {*(getattr(module, name) for module in modules for name in module.__all__), *HANDED_OUT}:
        members = inspect.getmembers(value) if inspect.isclass(value) else [("", value)]
        for name, member in members:
            is_function = inspect.isfunction(member) or inspect.ismethod(member)
            is_public = name == "__init__" or not name.startswith("_")
            if is_function and is_public and "goalward" in member.__module__ and "<" not in written_as(member):
                yield member


def test_every_public_function_documents_its_arguments():
    functions, lacking = list(public_functions()), {}
    for function in functions:
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        documented = {parameter.arg_name.lstrip("*") for parameter in doc.params}
        missing = set(inspect.signature(function).parameters) - {"self", "cls"} - documented
        if missing or not doc.short_description:
            lacking[function.__qualname__] = missing
    assert len(functions) > 50 and lacking == {}

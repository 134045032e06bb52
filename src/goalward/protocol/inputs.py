"""A run's input as it travels, and as people see it."""

from typing import Any

TYPED = "$typed"
"""The key that marks input made from message objects. Its values are decoded as stored messages, not as user JSON."""


def untyped(input: Any) -> Any:
    """Return an input as it would be written in JSON: one message by its fields, and several by their type names."""
    if not (isinstance(input, dict) and input.get(TYPED) is True):
        return input
    parts = {name: data for name, data in input.items() if name != TYPED}
    return next(iter(parts.values())) if len(parts) == 1 else parts

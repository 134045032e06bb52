"""`--attach FIELD=FILE`: puts files into a run's input."""

from typing import Any

from goalward.core.attachment import Attachment
from goalward.core.errors import GoalwardError


def with_files(input: Any, arguments: list[str]) -> Any:
    """Return the input with each file at its field. Dots lead into objects, and numbers into lists: "pages.0"."""
    for argument in arguments:
        field, _, file = argument.partition("=")
        if not file or not all(path := field.split(".")):
            raise GoalwardError(f'--attach takes FIELD=FILE, such as photo=receipt.png, and not "{argument}".')
        input = _placed(input, path, Attachment.from_path(file).to_json(), field)
    return input


def _placed(value: Any, path: list[str], attachment: dict[str, Any], field: str) -> Any:
    if not path:
        if value is not None:
            raise GoalwardError(f'--attach: "{field}" has a value already. For a list, write {field}.0 and {field}.1.')
        return attachment
    key, *rest = path
    if key.isdecimal() and isinstance(value, list | None):
        items, position = value or [], int(key)
        if position > len(items):
            raise GoalwardError(f'--attach: "{field}" skips an item. Count from 0, and in order.')
        inner = _placed(items[position] if position < len(items) else None, rest, attachment, field)
        return [*items[:position], inner, *items[position + 1 :]]
    if not isinstance(value, dict | None):
        raise GoalwardError(f'--attach: "{field}" cannot be set, since the input has no object there.')
    return {**(value or {}), key: _placed((value or {}).get(key), rest, attachment, field)}

"""Turns JSON into typed values, and pydantic's errors into one sentence that a person can act on."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from goalward.authoring.serialization.lossless import keeps_extras
from goalward.core.limits import MAX_MESSAGE_BYTES, MAX_NESTING, MIB
from goalward.core.text.display import choices, preview
from goalward.core.text.numbers import float_or_text


class Invalid(Exception):
    """A value does not fit its type or a limit. The message says why, in words for whoever supplied the value."""


def parse_json(text: str, subject: str) -> Any:
    """Return the value of JSON text. Raise Invalid if it is malformed or past a limit, or has NaN or a key twice."""
    check_size(len(text.encode(errors="replace")), subject)

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise Invalid(f'{subject} has the key "{preview(key, 60)}" twice in one object; keep the one that you mean')
        return fields

    try:
        value = json.loads(
            text, parse_float=float_or_text, parse_constant=refuse_constant, object_pairs_hook=without_repeats
        )
    except RecursionError:
        raise _too_deep(subject) from None
    except ValueError as error:
        raise Invalid(f"{subject} is not JSON: {error}") from None
    check_nesting(value, subject)
    return value


def check_size(size: int, subject: str) -> None:
    """Raise Invalid if `size`, in bytes, is over the limit for a message."""
    if size > MAX_MESSAGE_BYTES:
        limit = f"the limit is {MAX_MESSAGE_BYTES // MIB} MiB"
        raise Invalid(f"{subject} is too large: it is {size / MIB:.1f} MiB and {limit}; store it and pass a reference")


def check_nesting(value: Any, subject: str) -> None:
    """Raise Invalid if a JSON value nests too deeply. It goes level by level, so no depth can overflow the stack."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    raise _too_deep(subject)


def validate(adapter: TypeAdapter[Any], value: Any, subject: str, noun: str = "field") -> Any:
    """Return JSON data as the adapter's type. Fields may go by name or by alias.

    Unknown fields are refused, unless the type, or any type inside it, asks to keep them.

    Args:
        adapter: The validator of the type.
        value: The parsed JSON.
        subject: What an error message calls the value, such as "input".
        noun: What it calls the value's parts, such as "field" or "option".

    Raises:
        Invalid: The value does not fit.
    """
    try:
        extra = None if keeps_extras(adapter) else "forbid"
        return adapter.validate_json(json.dumps(value), extra=extra, by_alias=True, by_name=True)  # type: ignore[arg-type]
    except ValidationError as error:
        raise Invalid(explain(error, adapter, subject, noun)) from None


def explain(error: ValidationError, adapter: TypeAdapter[Any], subject: str, noun: str = "field") -> str:
    """Return a validation error as one line, with `subject` and `noun` as in `validate`.

    An unknown field is reported alone, with the valid names. Otherwise the line has the first five problems.
    """
    problems = error.errors(include_url=False)
    try:
        schema = adapter.json_schema()
    except Exception:  # Not every type has a JSON Schema, and it is only used to list valid names.
        schema = {}
    for problem in problems:
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            *path, name = problem["loc"]
            hint = choices(str(name), _fields_at(schema, path), f"{noun}s")
            return f'{subject} has no {noun} "{".".join(map(str, problem["loc"]))}". {hint}'
    sentences = []
    for problem in problems[:5]:
        place = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
        if problem["type"] == "missing":
            sentences.append(f'{subject} lacks the {noun} "{place}"')
        elif not place:
            fields = ", ".join(_fields_at(schema, []))
            listed = f" with the {noun}s {fields}" if fields and problem["type"].endswith("_type") else ""
            sentences.append(
                f"{subject} {message}{listed}, not {preview(json.dumps(problem['input'], default=str), 60)}"
            )
        elif problem["type"] == "value_error":
            sentences.append(f'{subject} {noun} "{place}": {message}')
        else:
            found = preview(json.dumps(problem["input"], default=str, ensure_ascii=False), 60)
            sentences.append(f'{subject} {noun} "{place}" {message[:1].lower()}{message[1:]}, not {found}')
    return "; ".join(sentences) + (f"; and {len(problems) - 5} more" if len(problems) > 5 else "")


def _fields_at(schema: dict[str, Any], path: Sequence[int | str]) -> list[str]:
    """Return the field names that a JSON Schema allows at `path`, which is the location of a pydantic error."""

    def expand(node: Any) -> list[dict[str, Any]]:
        if not isinstance(node, dict):
            return []
        if "$ref" in node:
            return expand(schema.get("$defs", {}).get(node["$ref"].rsplit("/", 1)[-1]))
        return [n for option in node.get("anyOf") or node.get("oneOf") or () for n in expand(option)] or [node]

    nodes = expand(schema)
    for part in path:
        inner = [n.get("properties", {}).get(part) or n.get("items") or n.get("additionalProperties") for n in nodes]
        # Pydantic's path also names the member of a union. Such a part matches nothing, and is skipped.
        nodes = [n for node in inner for n in expand(node)] or nodes
    return list(dict.fromkeys(name for node in nodes for name in node.get("properties", {})))


def _too_deep(subject: str) -> Invalid:
    return Invalid(f"{subject} nests deeper than the limit of {MAX_NESTING} levels")


def refuse_constant(name: str) -> None:
    """Raise ValueError. As `parse_constant`, it stops `json.loads` from accepting NaN and Infinity."""
    raise ValueError(f"{name} is not a JSON number")

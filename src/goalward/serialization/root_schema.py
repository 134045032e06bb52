"""The root of a JSON Schema, in the form that a model's endpoint takes."""

from typing import Any


def with_root_inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema with its definition at the root. For a recursive model, pydantic puts only a `$ref` there."""
    if "$ref" not in schema:
        return schema
    return {**schema["$defs"][schema["$ref"].rsplit("/", 1)[-1]], "$defs": schema["$defs"]}

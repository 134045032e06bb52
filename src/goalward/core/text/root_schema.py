"""The root of a JSON Schema, in the form that a model's endpoint takes."""

import json
from typing import Any

_NOT_AT_ROOT = ("anyOf", "oneOf", "allOf", "not", "enum")
_DEEPEST = 5


def with_root_inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema with its definition at the root. For a recursive model, pydantic puts only a `$ref` there."""
    if "$ref" not in schema:
        return schema
    return {**schema["$defs"][schema["$ref"].rsplit("/", 1)[-1]], "$defs": schema["$defs"]}


def as_one_object(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a tool's schema as one object, since endpoints refuse `anyOf`, `oneOf` and `allOf` at its root.

    The result allows all that the schema did, and more. Its description tells the rest, and a call is still checked
    against the original.
    """
    flat = _flattened(schema, schema, depth=0)
    if rules := {key: schema[key] for key in _NOT_AT_ROOT if key in schema}:
        told = f"The arguments must also fit this schema: {json.dumps(rules, ensure_ascii=False)}"
        flat["description"] = "\n".join(filter(None, [flat.get("description"), told]))
    return flat | {key: value for key, value in {"type": "object", "properties": {}}.items() if key not in flat}


def _flattened(schema: Any, root: dict[str, Any], depth: int) -> dict[str, Any]:
    """Return the schema with the properties of all its alternatives, requiring those that each of them does."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return {}
    flat = {key: value for key, value in schema.items() if key not in (*_NOT_AT_ROOT, "$ref")}
    groups = [[one] for one in schema.get("allOf", ())] + [schema[key] for key in ("anyOf", "oneOf") if schema.get(key)]
    if "$ref" in schema:
        definitions = {**root.get("definitions", {}), **root.get("$defs", {})}
        groups.append([definitions.get(str(schema["$ref"]).rpartition("/")[2])])
    for group in groups:
        options = [_flattened(one, root, depth + 1) for one in group]
        forms: dict[str, list[Any]] = {}
        for name, form in (pair for option in options for pair in option.get("properties", {}).items()):
            forms[name] = [*(known for known in forms.get(name, ()) if known != form), form]
        merged = {name: one[0] if len(one) == 1 else {"anyOf": one} for name, one in forms.items()}
        flat["properties"] = merged | flat.get("properties", {})
        needed = [
            name for name in options[0].get("required", ()) if all(name in o.get("required", ()) for o in options)
        ]
        if needed:
            flat["required"] = list(dict.fromkeys([*flat.get("required", ()), *needed]))
    return flat


def as_object_schema(schema: dict[str, Any], field: str) -> tuple[dict[str, Any], bool]:
    """Return a schema whose root is an object, and whether the given one had to become that object's one `field`."""
    schema = dict(with_root_inlined(schema))
    if schema.get("type") == "object":
        return schema, False
    shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {"type": "object", "properties": {field: schema}, "required": [field], **shared}, True

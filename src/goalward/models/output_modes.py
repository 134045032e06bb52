"""The ways to ask for a reply that fits a schema, and which one an endpoint has been found to take."""

import json
import re
from typing import Any, Literal

from goalward.models.faults import Fault
from goalward.protocol.chat import name_for_endpoints

OutputMode = Literal["json_schema", "json_object", "prompt"]
Way = Literal["strict", "json_schema", "json_object", "prompt"]
"""From the strongest to the weakest. Goalward validates the answer whichever it is."""
_WAYS: tuple[Way, ...] = ("strict", "json_schema", "json_object", "prompt")
_ABOUT_SCHEMA = re.compile(r"schema|response_?format|text\.format|output_?(format|config)|json.(object|mode)", re.I)
_MOST_REMEMBERED = 1000
_NOT_IN_STRICT = {
    "allOf",
    "oneOf",
    "not",
    "default",
    "patternProperties",
    "prefixItems",
    "uniqueItems",
    "propertyNames",
}


class OutputWays:
    """Remembers the way that has worked for each schema. An endpoint that refuses one may well enforce another."""

    def __init__(self) -> None:
        self._found: dict[str, Way] = {}

    def first(self, mode: str, schema: dict[str, Any] | None) -> Way:
        """Return the way to try first under this `output_mode`."""
        if schema is None or mode != "json_schema":
            return "json_object" if mode == "json_object" else "prompt"
        return self._found.get(json.dumps(schema)) or ("strict" if strict_schema(schema) else "json_schema")

    def remember(self, schema: dict[str, Any] | None, way: Way) -> None:
        if schema is not None and len(self._found) < _MOST_REMEMBERED:
            self._found[json.dumps(schema)] = way


def weaker(way: Way, fault: Fault) -> Way | None:
    """Return the next way to try if the endpoint has refused this one, or else None."""
    is_refused = fault.status in (400, 422) and _ABOUT_SCHEMA.search(f"{fault.param} {fault.message}")
    return _WAYS[_WAYS.index(way) + 1] if is_refused and way != "prompt" else None


def schema_instruction(schema: dict[str, Any]) -> str:
    return f"Give your final answer as only a JSON object that fits this JSON Schema: {json.dumps(schema)}"


def named_schema(schema: dict[str, Any], way: Way) -> dict[str, Any]:
    """Return a schema as both of OpenAI's APIs take it."""
    name = name_for_endpoints(str(schema.get("title", "Answer")))
    return {"name": name, "schema": strict_schema(schema) if way == "strict" else schema, "strict": way == "strict"}


def strict_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Return the schema for OpenAI's strict mode, or None if that mode would reject it or change its meaning."""
    try:
        return _closed(schema)
    except ValueError:
        return None


def _closed(node: Any) -> dict[str, Any]:
    """Return a schema whose objects all forbid additional properties. Raises ValueError if it cannot be strict."""
    if (
        not isinstance(node, dict)
        or _NOT_IN_STRICT & node.keys()
        or not node.keys() & {"type", "anyOf", "$ref", "enum"}
    ):
        raise ValueError
    if "$ref" in node and len(node) > 1:
        raise ValueError
    closed = dict(node)
    if node.get("type") == "object":
        if (
            "properties" not in node
            or node.get("additionalProperties")
            or set(node.get("required", ())) != set(node["properties"])
        ):
            raise ValueError
        closed["additionalProperties"] = False
    for key in ("properties", "$defs"):
        if key in node:
            closed[key] = {name: _closed(child) for name, child in node[key].items()}
    if "anyOf" in node:
        closed["anyOf"] = [_closed(child) for child in node["anyOf"]]
    if node.get("type") == "array":
        closed["items"] = _closed(node.get("items"))
    return closed

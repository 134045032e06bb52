"""Approvals and questions as forms that another program shows to its user, and what comes back from those."""

import json
from typing import Any

from goalward.authoring.serialization.validation import Invalid, parse_json
from goalward.core.text.attachments import label, replace_attachments
from goalward.core.text.root_schema import with_root_inlined
from goalward.observe.trace import Asked
from goalward.serving.service import Response

APPROVAL_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"approved": {"type": "boolean", "title": "Approve"}, "note": {"type": "string", "title": "Note"}},
    "required": ["approved"],
}
_PLAIN_TYPES = ("string", "number", "integer", "boolean")
_KEYWORDS = ("type", "title", "description", "enum", "default", "minimum", "maximum", "minLength", "maxLength")
_FORMATS = ("email", "uri", "date", "date-time")
_AS_JSON = "json"


def text_of(asked: Asked) -> str:
    """Return all that the person is asked. A request's own text may have only an outline of the values."""
    values = [replace_attachments(one.data, label) for one in asked.subject.values] if asked.subject else []
    return "\n\n".join([asked.request.text, *(json.dumps(one, indent=2, ensure_ascii=False) for one in values)])


def schema_of(asked: Asked) -> dict[str, Any]:
    return APPROVAL_SCHEMA if asked.request.kind == "approval" else asked.request.answer_schema or {}


def response_to(asked: Asked, value: Any) -> Response:
    """Return what a value that is meant to fit `schema_of` says. Raises Invalid if an approval's does not."""
    if asked.request.kind != "approval":
        return Response("answer", value)
    fields = value if isinstance(value, dict) else {}
    note, is_known = fields.get("note"), fields.keys() <= APPROVAL_SCHEMA["properties"].keys()
    if not (isinstance(fields.get("approved"), bool) and isinstance(note, str | None) and is_known):
        raise Invalid('An approval is answered with {"approved": true} or false, and may have a "note"')
    return Response("approve" if fields["approved"] else "deny", note=note or None)


def flat_schema_of(asked: Asked) -> dict[str, Any]:
    """Return a schema of plain fields, which is all that MCP's forms take. Any other answer is typed as JSON."""
    if flat := _flattened(schema := schema_of(asked)):
        return flat
    field = {"type": "string", "title": "Answer", "description": f"JSON that fits {json.dumps(schema)}"}
    return {"type": "object", "properties": {_AS_JSON: field}, "required": [_AS_JSON]}


def response_to_flat(asked: Asked, content: dict[str, Any]) -> Response:
    """As `response_to`, for the fields of `flat_schema_of`."""
    is_flat = _flattened(schema_of(asked)) is not None
    return response_to(asked, content if is_flat else parse_json(str(content.get(_AS_JSON, "")), "The answer"))


def _flattened(schema: dict[str, Any]) -> dict[str, Any] | None:
    schema, fields = with_root_inlined(schema), {}
    for name, given in schema.get("properties", {}).items():
        kinds = [one for one in given.get("anyOf", [given]) if one.get("type") != "null"]
        shared = schema.get("$defs", {}).get(kinds[0].get("$ref", "").rpartition("/")[2], {}) if kinds else {}
        field = {**shared, **given, **kinds[0]} if len(kinds) == 1 else {}
        if field.get("type") not in _PLAIN_TYPES or ("enum" in field and field["type"] != "string"):
            return None
        fields[name] = {key: field[key] for key in _KEYWORDS if field.get(key) is not None}
        fields[name] |= {"format": field["format"]} if field.get("format") in _FORMATS else {}
    return {"type": "object", "properties": fields, "required": schema.get("required", [])} if fields else None

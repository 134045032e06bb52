"""Words for a request, the same on the command line and in Temporal UI."""

import json
from datetime import UTC
from typing import Any

from goalward.protocol.status import Request


def awaited(request: Request) -> str:
    """Return what a run waits for and until when, such as "Payment until 2030-01-31 12:00:00 UTC"."""
    what = request.message or ("an approval" if request.kind == "approval" else "an answer")
    return what + (f" until {request.deadline.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if request.deadline else "")


def fields_to_fill(schema: dict[str, Any] | None) -> str:
    """Return a template for an answer, such as `{"amount": …}`, or just "…" if the schema has no fields."""
    if "properties" not in (schema or {}):
        return "…"
    return "{" + ", ".join(f"{json.dumps(name, ensure_ascii=False)}: …" for name in (schema or {})["properties"]) + "}"

"""A turn's approvals and questions as AG-UI's interrupts, and the answers to those."""

import contextlib
import functools
from typing import Any

from ag_ui import core as ui

from goalward.core.errors import AnswerRefused, GoalwardError, RunIsOver
from goalward.core.text.display import choices, one_line
from goalward.observe.trace import Asked, Trace
from goalward.protocol.edits import REPLACES
from goalward.protocol.status import Request
from goalward.serving.service import Response, RunService

_APPROVAL = {"approved": {"type": "boolean"}, "note": {"type": "string"}}
_EDIT = {"editedArgs": {"type": "object", "description": "All the arguments, in place of the model's"}}


def requests_in(trace: Trace) -> dict[str, tuple[Trace, Asked]]:
    """Return what the run and its sub-runs have asked of people, by the id of each interrupt."""
    found: dict[str, tuple[Trace, Asked]] = {}
    for one in trace.with_sub_runs:
        found |= {f"{one.run}#{a.request.id}": (one, a) for a in one.requests if a.request.kind != "message"}
    return found


def is_open(trace: Trace, asked: Asked) -> bool:
    return trace.is_open and asked.answer is None


def interrupt_of(id: str, asked: Asked, tool_call: str | None) -> ui.Interrupt:
    request, schema = asked.request, asked.request.answer_schema
    if request.kind == "approval":
        fields = _approval_fields(request)
        schema = {"type": "object", "properties": fields, "required": ["approved"], "additionalProperties": False}
    return ui.Interrupt(
        id=id,
        reason="tool_call" if tool_call else "confirmation" if request.kind == "approval" else "input_required",
        message=request.text,
        tool_call_id=tool_call,
        response_schema=schema,
        expires_at=request.deadline.isoformat() if request.deadline else None,
    )


async def apply(service: RunService, owner: Trace, asked: Asked, entry: ui.ResumeEntry) -> None:
    """Give the run this answer, unless it has had it. Raises GoalwardError if it is refused, or has had another.

    A cancel is never refused. The client takes no new message until its interrupts are settled, and another tab may
    have answered this one.
    """
    respond = functools.partial(service.respond, owner.run, asked.request.id)
    if entry.status == "cancelled":
        with contextlib.suppress(AnswerRefused, RunIsOver):
            if is_open(owner, asked):
                note = entry.payload.get("note") if isinstance(entry.payload, dict) else None
                await respond(Response("deny", note=note if isinstance(note, str) else None))
        return
    request = asked.request
    payload: Any = entry.payload
    fields = payload if isinstance(payload, dict) else {"approved": payload}
    is_approval = request.kind == "approval"
    if is_approval and not isinstance(fields.get("approved"), bool):
        raise GoalwardError('An approval is answered with the payload {"approved": true} or {"approved": false}.')
    known = _approval_fields(request)
    if is_approval and (unknown := next((name for name in fields if name not in known), None)) is not None:
        # A misspelt edit must not be taken for a plain yes.
        raise GoalwardError(f'An approval\'s payload has no "{one_line(unknown)}". {choices(unknown, known, "keys")}')
    is_denied = is_approval and not fields["approved"]
    edit = None if is_denied or not is_approval else fields.get("editedArgs")
    if isinstance(edit, dict):  # The protocol says that it replaces the arguments.
        is_unchanged = asked.subject is not None and [edit] == [value.data for value in asked.subject.values]
        edit = None if is_unchanged else {**edit, REPLACES: True}
    if asked.answer:
        verdict = "denied" if is_denied else "approved" if is_approval else "answered"
        is_same = (asked.answer.verdict, asked.answer.edit) == (verdict, edit) or (is_denied and _is_denial(asked))
        if not is_same or (verdict == "answered" and not _was_answered_with(owner, asked, payload)):
            raise GoalwardError(f"This request was already {asked.answer.verdict}, and not in this way.")
    elif is_denied:
        await respond(Response("deny", note=fields.get("note")))
    elif is_approval:
        await respond(Response("approve", edit, fields.get("note")))
    else:
        await respond(Response("answer", payload))


def _approval_fields(request: Request) -> dict[str, Any]:
    """Return the schemas of the keys that an answer to this approval may have. Only a tool call can be edited."""
    return _APPROVAL | (_EDIT if request.tool_call else {})


def _was_answered_with(trace: Trace, asked: Asked, value: Any) -> bool:
    """Return whether a question's message has this value. Validation has added defaults to that message."""
    output = next((step.output for step in trace.steps if step.number == asked.request.step), None)
    if output and isinstance(output.data, dict) and isinstance(value, dict):
        return all(output.data.get(name, given) == given for name, given in value.items())
    return output is None or output.data == value


def _is_denial(asked: Asked) -> bool:
    return asked.answer is not None and asked.answer.verdict in ("denied", "timed out", "withdrawn")

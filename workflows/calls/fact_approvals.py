"""Asks a person before a caller that has read untrusted text changes a fact."""

from typing import Any

from goalward.protocol.calls import ChangeFact
from goalward.protocol.edits import Edit
from goalward.protocol.events import Subject
from goalward.protocol.failure import failed
from goalward.protocol.keys import tool_request_id
from goalward.protocol.manifest import Message
from goalward.protocol.previews import outline_of
from goalward.protocol.record import digest
from goalward.protocol.status import Request
from goalward.protocol.untrusted import MEMORY, asking, why_refused

from ..state.frame import Frame
from ..state.run_state import RunState
from .screening import not_run


async def await_fact_approval(run: RunState, frame: Frame, ref: str, call: str, change: ChangeFact) -> None:
    """Return once the change is approved, or raise FailureError."""
    if run.manifest.options.on_untrusted == "refuse":
        mend = "change the fact in a tool that has side_effect=True and safe_if="
        raise failed("not_applied", f"not run: {why_refused(change.untrusted)}; {mend}")
    has_value, how = change.verb != "Forget", "as" if change.verb == "Save" else "by"
    question = f"{change.verb} the fact {change.name}" + (f" {how} {outline_of(change.value)}?" if has_value else "?")
    request = Request(
        id=tool_request_id(digest(frame.id, call, change.value)),
        kind="approval",
        **frame.where,
        name=MEMORY,
        text=asking(question, change.untrusted),
        tool_call=ref,
        on_denial="tell_model" if frame.serves_model else None,
        untrusted=change.untrusted,
    )
    subject = Subject(
        values=(Message(type="Value", data=change.value),) * has_value,
        description=f"{change.verb} the fact {change.name}?",
        why="untrusted",
    )
    with run.holding(frame):
        await run.requests.await_approval(frame.scope, request, subject, None, _refuse_edit)
    if request.id not in run.ledger.approved:
        raise not_run(run.ledger.denials[request.id])


async def _refuse_edit(_: dict[str, Any]) -> Edit:
    raise failed("invalid", "a fact cannot be edited; approve it or deny it")

"""Records the event of a tool call that has no activity of its own in history."""

from datetime import datetime
from typing import Any

from goalward.core.copying import with_fields
from goalward.core.text.display import preview
from goalward.protocol.events import ToolCalled
from goalward.protocol.finished_calls import Refusal
from goalward.protocol.hook_records import HookNotes
from goalward.protocol.references import is_reference
from goalward.protocol.tool_work import ToolUse
from goalward.protocol.untrusted import Sources

from ..capacity import weight
from ..state.frame import Frame
from ..state.run_state import RunState


async def record_call(
    run: RunState,
    frame: Frame,
    use: ToolUse,
    *,
    result: Any = None,
    error: str | None = None,
    started_at: datetime | None = None,
    refusal: Refusal | None = None,
    reuse_key: str | None = None,
    untrusted: Sources = (),
    hook_notes: HookNotes = (),
    hands_to: str | None = None,
) -> None:
    """Record a call that does not run, or with `started_at` one that a sub-agent has carried out."""
    if use.ref in frame.reported:
        return
    arguments, result = _fit_for_memo(use.arguments), _fit_for_memo(result)
    with frame.working():
        await run.capacity.pace(weight(arguments, result))
    stamp = run.reporter.stamp()
    fields = {**dict(use), "arguments": arguments, "result": result, "error": error, "ran": started_at is not None}
    fields |= {"untrusted": untrusted, "hook_notes": tuple(with_fields(one, value=None) for one in hook_notes)}
    fields |= {"refusal": refusal, "reuse_key": reuse_key, "hands_to": hands_to}
    frame.reported.add(use.ref)
    run.reporter.record_event(ToolCalled(**stamp, **fields, started_at=started_at or stamp["at"]))


def _fit_for_memo(value: Any) -> Any:
    """Return a small value or a reference as it is, and the start of any other, since a memo has a size limit."""
    text = preview(value, 1000)
    return text if text.endswith("…") and not is_reference(value) else value

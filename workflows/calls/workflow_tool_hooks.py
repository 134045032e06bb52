"""Runs `before_tool` on the calls that have no activity of their own: those of sub-agents, and hand-offs."""

from goalward.core.copying import with_fields
from goalward.protocol.base_work import WorkResult
from goalward.protocol.hook_records import HookNotes, changed_value, has_method
from goalward.protocol.tool_work import BeforeToolWork, ToolUse

from ..state.frame import Frame
from ..state.run_state import RunState
from .call_activity import perform_for_frame


async def before_tool(run: RunState, frame: Frame, use: ToolUse) -> tuple[ToolUse, HookNotes]:
    """Return the call as the hooks leave it, and what they have done. Raises FailureError if one blocks it."""
    if not has_method(run.hooks, "before_tool"):
        return use, ()
    hooked = await perform_for_frame(
        run,
        frame,
        BeforeToolWork(use=use),
        WorkResult,
        name="run hooks",
        activity_id=f"{use.ref}-hooks",
        summary=use.tool,
    )
    return with_fields(use, arguments=changed_value(hooked.hook_notes, "before_tool", use.arguments)), hooked.hook_notes

"""Runs a tool's activity."""

from goalward.core.limits import SIDE_EFFECT_ATTEMPTS
from goalward.core.text.display import preview
from goalward.ledger.apply import as_result, with_remark
from goalward.protocol.failure import FailureError
from goalward.protocol.references import readable
from goalward.protocol.supervision import ONCE, Retry
from goalward.protocol.tool_work import ToolResult, ToolUse, ToolWork

from ..state.frame import Frame
from ..state.run_state import RunState
from .call_activity import perform_for_frame
from .tool_frames import run_in_frame
from .tool_request import ToolRequest
from .unfinished_calls import finish_call


def work_for(run: RunState, request: ToolRequest, use: ToolUse, key: str) -> ToolWork:
    """Return the work that runs the tool on these arguments, with this idempotency key."""
    tool = request.tool
    return ToolWork(
        retry=tool.retry or (Retry(SIDE_EFFECT_ATTEMPTS) if tool.side_effect else ONCE),
        timeout=tool.timeout,
        use=use,
        source=tool.source,
        identity=tool.identity,
        key=key,
        max_result_bytes=request.max_result_bytes,
        is_for_code=not request.place or None,
        side_effect=tool.side_effect,
        retry_not_applied=tool.retry is not None,
        ancestors=run.resumed.ancestors,
        reader=request.reader,
        untrusted=request.untrusted,
        is_untrusted=tool.untrusted,
        screened=request.screened,
    )


async def run_tool(run: RunState, frame: Frame, request: ToolRequest, work: ToolWork) -> ToolResult:
    """Return the tool's result or raise FailureError, each with what the caller is told of an approver's edit."""
    use, summary = work.use, preview(readable(work.use.arguments))
    try:
        if request.tool.takes_context:
            returned = await run_in_frame(run, frame, request, work, summary)
        else:
            returned = await perform_for_frame(
                run,
                frame,
                work,
                ToolResult,
                name=use.tool,
                activity_id=f"{use.ref}-{use.tool}",
                summary=summary,
                on_stop="finish" if work.side_effect else "abandon",
            )
            returned = await finish_call(run, frame, work, returned, summary) if returned.unfinished else returned
    except FailureError as error:
        if not frame.scope.failure:
            error.failure = with_remark(error.failure, work.edit).failure or error.failure
        raise
    frame.reported.add(use.ref)
    return as_result(with_remark(returned, work.edit))

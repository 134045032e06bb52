"""A call of a tool that is a sub-agent."""

from pydantic_core import to_json

from goalward.core.copying import with_fields
from goalward.ledger.effects import has_returned
from goalward.protocol.calls import RunAgent
from goalward.protocol.failure import FailureError, failed
from goalward.protocol.keys import plain_tool_key, sub_run_root
from goalward.protocol.references import is_reference, summary_of
from goalward.protocol.work import KeepWork, ToolResult

from ..state.frame import Frame
from ..state.run_state import RunState
from .call_activity import perform_for_frame
from .sub_run_calls import entry_for, run_agent
from .tool_events import record_call
from .tool_request import ToolRequest


async def use_agent(run: RunState, frame: Frame, request: ToolRequest) -> ToolResult:
    """Return the sub-agent's goal message, or raise FailureError. Equal calls of one frame share one sub-run.

    The sub-run's keys come from the arguments, so a second one with the same would take its effects for repeats.
    """
    use, began = request.use, run.reporter.stamp()["at"]
    root = sub_run_root(frame.key, plain_tool_key(frame.key, use.tool, use.arguments))
    is_first = root not in frame.claims.effects
    frame.claims.effects[root].add(request.call)
    try:
        wanted = _sub_run_for(request)
        await frame.scope.until(lambda: root not in run.running.keys)
        is_new = is_first or not has_returned(run.ledger.entries.get(root))
        entry = entry_for(frame, root, request.owner, wanted)
        entry = with_fields(entry, name=use.tool, arguments=use.arguments)
        _, value = await run_agent(run, frame, entry, wanted, run.peers(request.peers))
    except FailureError as error:
        frame.note_failure(error.failure)
        await record_call(run, frame, use, error=error.failure.message, started_at=began)
        raise
    await record_call(run, frame, use, result=value, started_at=began if is_new else None)
    size = stored["size"] if (stored := summary_of(value)) else len(to_json(value))
    if size <= request.max_result_bytes:
        return ToolResult(value=value)
    work = KeepWork(value=value, max_result_bytes=request.max_result_bytes, reader=request.reader)
    return await perform_for_frame(
        run, frame, work, ToolResult, name="store result", activity_id=f"{use.ref}-store", summary=use.tool
    )


def _sub_run_for(request: ToolRequest) -> RunAgent:
    """Return the request for the sub-agent's run on the call's arguments."""
    tool, input = request.tool, request.use.arguments
    assert tool.agent is not None
    if tool.wraps_input:
        if is_reference(input) or "input" not in input:
            raise failed("invalid", 'it takes one argument, "input", of less than 256 KiB')
        input = input["input"]
    return with_fields(tool.agent, input=input)

"""A call of a tool that is a sub-agent."""

import dataclasses
from typing import Any

from pydantic_core import to_json

from goalward.core.copying import with_fields
from goalward.ledger.effects import has_returned
from goalward.protocol.calls import RunAgent
from goalward.protocol.failure import FailureError, failed
from goalward.protocol.hook_records import HookNote, has_method
from goalward.protocol.keys import plain_tool_key, sub_run_root
from goalward.protocol.ledger_entries import Outcome
from goalward.protocol.references import is_reference, summary_of
from goalward.protocol.tool_work import KeepWork, ToolResult

from ..state.frame import Frame
from ..state.run_state import RunState
from .call_activity import perform_for_frame
from .sub_run_calls import entry_for, run_agent
from .tool_events import record_call
from .tool_request import ToolRequest
from .workflow_tool_hooks import before_tool


async def use_agent(run: RunState, frame: Frame, request: ToolRequest) -> ToolResult:
    """Return the sub-agent's goal message, or raise FailureError. Equal calls of one frame share one sub-run.

    The sub-run's keys come from the arguments, so a second one with the same would take its effects for repeats.
    """
    use, began, notes = request.use, run.reporter.stamp()["at"], tuple[HookNote, ...]()
    try:
        use, notes = await before_tool(run, frame, use)
        request = dataclasses.replace(request, use=use)
        outcome, is_new = await _outcome_of(run, frame, request)
        result = await _as_result(run, frame, request, outcome)
    except FailureError as error:
        frame.note_failure(failure := error.failure)
        notes += failure.hook_notes
        await record_call(
            run, frame, use, error=failure.message, started_at=began, untrusted=failure.untrusted, hook_notes=notes
        )
        raise
    about: dict[str, Any] = {"untrusted": result.untrusted, "hook_notes": (*notes, *result.hook_notes)}
    await record_call(run, frame, use, result=result.value, started_at=began if is_new else None, **about)
    return result


async def _outcome_of(run: RunState, frame: Frame, request: ToolRequest) -> tuple[Outcome, bool]:
    """Return how the sub-run has returned, and whether it has run for this call and not for an equal one."""
    use = request.use
    root = sub_run_root(frame.key, plain_tool_key(frame.key, use.tool, use.arguments))
    is_first = root not in frame.claims.effects
    frame.claims.effects[root].add(request.call)
    wanted = _sub_run_for(request)
    await frame.scope.until(lambda: root not in run.running.keys)
    is_new = is_first or not has_returned(run.ledger.entries.get(root))
    entry = with_fields(entry_for(frame, root, request.owner, wanted), name=use.tool, arguments=use.arguments)
    return await run_agent(run, frame, entry, wanted, run.peers(request.peers)), is_new


async def _as_result(run: RunState, frame: Frame, request: ToolRequest, outcome: Outcome) -> ToolResult:
    """Return the goal's message as the tool's result. That takes an activity if it is large, or a hook must see it."""
    use, (_, value) = request.use, outcome.value
    size = stored["size"] if (stored := summary_of(value)) else len(to_json(value))
    if size <= request.max_result_bytes and not has_method(run.hooks, "after_tool"):
        return ToolResult(value=value, untrusted=outcome.untrusted)
    limits: dict[str, Any] = {"max_result_bytes": request.max_result_bytes, "reader": request.reader}
    work = KeepWork(use=use, value=value, untrusted=outcome.untrusted, **limits)
    return await perform_for_frame(
        run, frame, work, ToolResult, name="take result", activity_id=f"{use.ref}-result", summary=use.tool
    )


def _sub_run_for(request: ToolRequest) -> RunAgent:
    """Return the request for the sub-agent's run on the call's arguments."""
    tool, input = request.tool, request.use.arguments
    assert tool.agent is not None
    if tool.wraps_input:
        if is_reference(input) or "input" not in input:
            raise failed("invalid", 'it takes one argument, "input", of less than 256 KiB')
        input = input["input"]
    return with_fields(tool.agent, input=input, untrusted=request.untrusted)

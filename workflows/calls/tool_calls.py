"""One tool call: answered from the ledger, or screened, approved if need be, and run."""

import contextlib

from goalward.core.copying import with_fields
from goalward.ledger.apply import as_result
from goalward.ledger.reuse import reusable
from goalward.protocol import keys
from goalward.protocol.failure import FailureError
from goalward.protocol.tool_work import ToolResult
from goalward.protocol.untrusted import joined, tool_source

from ..capacity import NotScheduled
from ..state.frame import Frame
from ..state.run_state import RunState
from .agent_calls import use_agent
from .effect_notes import FailsAsBefore
from .screening import NowNeedsApproval, Refused, Screening
from .tool_activity import run_tool, work_for
from .tool_effects import have_effect
from .tool_events import record_call
from .tool_frames import claim_frame
from .tool_request import ToolRequest


async def use_tool(run: RunState, frame: Frame, request: ToolRequest) -> ToolResult:
    """Return a tool's result, or raise FailureError. Either way the trace gets exactly one event for the call."""
    tool, use = request.tool, request.use
    if tool.agent:
        return await use_agent(run, frame, request)
    try:
        result = await _carry_out(run, frame, request)
    except FailureError as error:
        frame.note_failure(error.failure)
        if isinstance(error, NotScheduled):
            reason = f"; {error.REASON}" if isinstance(error, FailsAsBefore) else ""
            refusal = error.refusal if isinstance(error, Refused) else None
            key = _lookup_key(frame, request) if refusal and not tool.side_effect else None
            said, notes = error.failure.message + reason, error.failure.hook_notes
            await record_call(run, frame, use, error=said, refusal=refusal, reuse_key=key, hook_notes=notes)
        raise
    # The ledger may have the result from before the tool was declared so.
    return (
        with_fields(result, untrusted=joined(result.untrusted, [tool_source(tool.name)])) if tool.untrusted else result
    )


async def _carry_out(run: RunState, frame: Frame, request: ToolRequest) -> ToolResult:
    while True:
        with contextlib.suppress(NowNeedsApproval):
            return await (have_effect if request.tool.side_effect else _look_up)(run, frame, request)


async def _look_up(run: RunState, frame: Frame, request: ToolRequest) -> ToolResult:
    """Run a tool that has no side effect, unless the ledger has its outcome."""
    tool, use, reuse_key = request.tool, request.use, _lookup_key(frame, request)
    if tool.takes_context:
        claim_frame(frame, request)
    if failure := frame.earlier_failures.pop(use.ref, None):
        raise FailureError(failure)
    entry = frame.claims.result_for(run.ledger, reuse_key, or_last=frame.is_silent_repeat(use.ref))
    if earlier := reusable(run.ledger, entry):
        if earlier.failure:
            raise FailsAsBefore(earlier.failure)
        await record_call(run, frame, use, result=earlier.value, untrusted=earlier.untrusted)
        return as_result(earlier)
    if not frame.is_undo:
        run.budget.check_default()
    work = work_for(run, request, use, keys.plain_tool_key(frame.key, use.tool, use.arguments))
    if tool.approval or tool.rules or request.is_risky:
        screening = await _cleared(run, frame, request)
        work = work_for(run, screening.request, screening.use, run.key_within(frame, screening.screened.key))
        work = with_fields(work, edit=screening.edit, approval=screening.approval)
    with run.running.calling(tool.name, must_be_seen=bool(tool.rules or tool.safe_if or tool.approval)):
        return await run_tool(run, frame, request, with_fields(work, reuse_key=reuse_key))


async def _cleared(run: RunState, frame: Frame, request: ToolRequest) -> Screening:
    """Return the call once it may run. Raises NotScheduled if its arguments do not fit, or it is denied or refused."""
    with NotScheduled.for_any_failure():
        screening = await Screening.begin(run, frame, request)
        if refusal := screening.screened.refusal:
            raise Refused(refusal, screening.screened.hook_notes)
        if screening.needs_approval:
            await screening.await_approval(screening.request_id, run.key_within(frame, screening.screened.key))
        screening.take_approval(screening.request_id)
        if refusal := await screening.ask_rules_until_current("", lambda: False):
            raise Refused(refusal)
        return screening


def _lookup_key(frame: Frame, request: ToolRequest) -> str:
    same = keys.plain_tool_key(frame.key, request.use.tool, request.use.arguments)
    return keys.numbered(keys.reuse_key(frame.id, same, request.max_result_bytes), request.call, request.place)

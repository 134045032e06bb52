"""Runs a tool that takes `ctx`, in a frame of its own."""

import asyncio

from goalward.core.copying import with_fields
from goalward.core.limits import MAX_DEPTH
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.keys import plain_tool_key, tool_frame_key
from goalward.protocol.ledger_entries import Effect, Entry
from goalward.protocol.record import digest
from goalward.protocol.tool_work import ToolResult, ToolWork

from ..capacity import NotScheduled
from ..scope import Scope
from ..state.frame import Frame, ToolCallOf
from ..state.run_state import RunState
from .rounds import run_rounds
from .tool_request import ToolRequest

_TOO_DEEP = Failure(kind="limit", message=f"not run: tools that call tools nest at most {MAX_DEPTH} deep")


def claim_frame(caller: Frame, request: ToolRequest) -> Entry:
    """Return the entry for the frame of a tool that is no side effect, and count that as asked for.

    A model's equal calls share it, so a repeat gets any side effects back that the first call had inside.
    """
    use = request.use
    key = digest(plain_tool_key(caller.id, use.tool, use.arguments), "" if request.place else request.call)
    caller.claims.effects[key].add(request.call)
    what = {"name": use.tool, "arguments": use.arguments, "effect": Effect(step_key=caller.claims.step_key)}
    return Entry(kind="effect", key=key, frame=caller.id, call=request.owner, **what)


async def run_in_frame(run: RunState, caller: Frame, request: ToolRequest, work: ToolWork, summary: str) -> ToolResult:
    """Return the tool's result, or raise FailureError. What ends the run inside it ends its caller too."""
    if _depth_of(caller) >= MAX_DEPTH:
        raise NotScheduled(_TOO_DEEP)
    use, as_effect = work.use, None if work.side_effect else claim_frame(caller, request)
    key = as_effect.key if as_effect else tool_frame_key(work.key)
    with NotScheduled.for_any_failure():
        await caller.scope.until(lambda: key not in run.running.keys)
    frame = Frame(
        number=caller.number,
        item=caller.item,
        action=caller.action,
        key=key,
        timeout=caller.timeout,
        outer_scope=Scope() if work.side_effect else caller.scope,
        is_undo=caller.is_undo,
        clearance=caller.clearance,
        handed_to=caller.handed_to,
        tool_call=ToolCallOf(caller, use.ref, use.tool, as_effect, is_from_model=bool(request.place)),
    )
    is_aside = False

    async def perform(work: ToolWork, activity_id: str) -> ToolResult:
        nonlocal is_aside
        is_aside, scope = False, frame.scope if work.round else caller.scope
        async with run.capacity.room_for_result(scope, frame.is_undo, caller.tool_call is not None):
            result = await run.dispatcher.perform(
                scope if work.side_effect else frame.scope,
                work,
                ToolResult,
                name=use.tool,
                activity_id=activity_id,
                summary=summary,
                on_stop="finish" if work.side_effect else "abandon",
            )
        is_aside = result.suspended
        return result

    work = with_fields(work, frame=frame.id, is_only_own_time=True, handed_to=caller.handed_to)
    run.inner_frames.append(frame)
    caller.inner.append(frame)
    if work.side_effect:
        asyncio.create_task(_stop_unless_at_work(frame, caller))  # noqa: RUF006
    try:
        with run.running.having(key):
            return await run_rounds(run, frame, work, f"{use.ref}-{use.tool}", perform)
    except FailureError as error:
        raise NotScheduled(error.failure) if is_aside else error from None  # No activity stands for that failure.
    finally:
        run.inner_frames.remove(frame)
        caller.inner.remove(frame)
        if frame.ending:
            caller.note_failure(frame.ending)


async def _stop_unless_at_work(frame: Frame, caller: Frame) -> None:
    """Let a side effect finish with its calls when its caller stops, unless it waits for a person or a long time."""
    await Scope().until(lambda: frame not in caller.inner or (caller.scope.failure and frame.is_held_up))
    if failure := caller.scope.failure:
        frame.outer_scope.stop(failure)


def _depth_of(frame: Frame) -> int:
    return 1 + _depth_of(frame.tool_call.caller) if frame.tool_call else 0

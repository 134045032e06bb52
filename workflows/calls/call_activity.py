"""Runs one activity on behalf of a frame's call."""

from goalward.core.copying import with_fields
from goalward.protocol.work import AnyWork

from ..dispatch import OnStop, R
from ..state.frame import Frame
from ..state.run_state import RunState


async def perform_for_frame(
    run: RunState,
    frame: Frame,
    work: AnyWork,
    result_type: type[R],
    *,
    name: str,
    activity_id: str,
    summary: str,
    on_stop: OnStop = "abandon",
) -> R:
    """As `Dispatcher.perform`, once history has room for the result. Meanwhile the frame counts as working."""
    work = with_fields(work, handed_to=frame.handed_to) if frame.handed_to else work
    async with run.capacity.room_for_result(frame.scope, frame.is_undo, frame.tool_call is not None):
        with frame.working():
            return await run.dispatcher.perform(
                frame.scope, work, result_type, name=name, activity_id=activity_id, summary=summary, on_stop=on_stop
            )

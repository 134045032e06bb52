"""Runs a frame's code as an activity, and again each time that it was set aside while its calls waited."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from goalward.protocol.base_work import RoundResult
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.tool_work import ToolWork
from goalward.protocol.work import ActionWork, CheckWork, UndoWork

from ..scope import Scope
from ..state.frame import Frame
from ..state.run_state import RunState

R = TypeVar("R", bound=RoundResult)
W = TypeVar("W", ActionWork | UndoWork, ToolWork, CheckWork)

_ENDED = Failure(kind="cancelled", message="its action has ended")


async def run_rounds(
    run: RunState,
    frame: Frame,
    work: W,
    activity_id: str,
    perform: Callable[[W, str], Awaitable[R]],
    while_aside: Callable[[], contextlib.AbstractAsyncContextManager[None]] = contextlib.nullcontext,
) -> R:
    """Return the function's result or raise FailureError, but only once the calls that it left behind have stopped.

    Each round runs the function from its start. It gets the results of its earlier rounds from the outbox.

    Args:
        run: The run's state.
        frame: The function's frame.
        work: What starts its first round.
        activity_id: That of the first round.
        perform: Runs one round, given its work and its activity's id.
        while_aside: Is entered for as long as the function is set aside.
    """
    work = work.model_copy(update={"has_earlier_calls": bool(run.ledger.calls_of(frame.id))})
    try:
        while True:
            frame.body = activity_id + (f"-{work.round}" if work.round else "")
            if not (result := await perform(work, frame.body)).suspended:
                break
            work = work.model_copy(update={"earlier_failures": result.failures, "in_doubt": result.in_doubt})
            frame.body = frame.subscriber = None
            async with while_aside():
                frame.resting = work if isinstance(work, ActionWork) else None
                await _until_it_can_go_on(run, frame, result.seen)
                frame.resting = None
            work = work.model_copy(update={"round": work.round + 1})
    except FailureError:
        await end_calls(frame)
        raise
    await end_calls(frame)
    return result


async def end_calls(frame: Frame) -> None:
    """Stop the calls of a frame whose code has ended, and wait for those that must finish."""
    frame.body = frame.subscriber = frame.resting = None
    frame.scope.stop(_ENDED)
    await Scope().until(lambda: not frame.outbox.under_way)


async def _until_it_can_go_on(run: RunState, frame: Frame, seen: int) -> None:
    """Wait until a call ends or nothing holds the run up. Once history is half full, only the last call counts."""
    outbox = frame.outbox
    await frame.scope.until(
        lambda: (
            not ((run.is_held_up or frame.paused) and outbox.under_way)
            or frame.effects_in_doubt
            or (outbox.version > seen and run.capacity.used() < 0.5)
        )
    )

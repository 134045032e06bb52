"""Runs the hooks' `check_input`, in a frame of its own, so that they can ask a model."""

from goalward.core.copying import with_fields
from goalward.protocol.failure import FailureError
from goalward.protocol.hook_records import CHECK
from goalward.protocol.record import digest
from goalward.protocol.work import CheckResult, CheckWork

from ..state.frame import Frame
from ..state.run_state import RunState
from .rounds import run_rounds


async def check_input(run: RunState) -> CheckResult:
    """Return what the hooks leave of the run's input, or raise FailureError. The check has the step number 0."""
    key, timeout = digest(run.resumed.root, CHECK), run.manifest.options.action_timeout
    frame = Frame(number=0, action=CHECK, key=key, timeout=timeout, outer_scope=run.scope, check_ref=f"0.{CHECK}")
    return await _check(run, frame, CheckWork(frame=key, messages=run.log.given))


async def check_steering(run: RunState, reader: Frame, ref: str, text: str) -> CheckResult:
    """Return what the hooks leave of a steering message that a frame's loop is to read, or raise FailureError."""
    frame = Frame(
        number=reader.number,
        item=reader.item,
        action=reader.action,
        key=digest(reader.id, CHECK, ref, text),
        timeout=reader.timeout,
        outer_scope=reader.scope,
        handed_to=reader.handed_to,
        check_ref=f"{ref}.{CHECK}",
    )
    with reader.working():
        return await _check(run, frame, CheckWork(frame=frame.id, steering=text, handed_to=reader.handed_to))


async def _check(run: RunState, frame: Frame, work: CheckWork) -> CheckResult:
    async def perform(work: CheckWork, activity_id: str) -> CheckResult:
        return await run.dispatcher.perform(
            frame.scope, work, CheckResult, name="check input", activity_id=activity_id, summary="Hooks"
        )

    run.inner_frames.append(frame)
    try:
        work = with_fields(work, timeout=frame.timeout, is_only_own_time=True)
        checked = await run_rounds(run, frame, work, frame.label, perform)
    finally:
        run.inner_frames.remove(frame)
    if frame.ending:  # The hook may have caught a failure that ends the run.
        raise FailureError(frame.ending)
    return checked

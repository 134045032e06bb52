"""Lets a run continue as new in the middle of a tool loop, so that a loop's length has no limit.

A long loop pauses between two requests. Its body is then set aside, as for any long wait, and starts again in the next
execution. There the loop goes on from its state, which the ledger keeps in place of its replies and results.
"""

import contextlib

from temporalio import workflow

from goalward.core.copying import with_fields
from goalward.ledger.saved_loops import save_loop
from goalward.protocol.checkpoint import OpenFrame
from goalward.protocol.keys import request_number

from ..state.frame import Frame
from ..state.run_state import RunState

_LEAST_REQUESTS = 10
"""A shorter loop is left to end. A body that makes many would spend the next history on asking for them again."""
_PAUSE_SECONDS = 10
"""How long a loop waits for the rest of the run. A side effect that must not start again never lets it continue."""


class Pauses:
    """Pauses one loop when its run should continue as new, and less and less often if that does not happen."""

    def __init__(self, run: RunState, frame: Frame) -> None:
        self._run, self._frame = run, frame
        self._from_length = 0

    async def pause_if_due(self, requests_sent: int) -> None:
        """Wait for the run to continue as new, if it should. Raises FailureError if the frame is stopped meanwhile."""
        run, frame, length = self._run, self._frame, workflow.info().get_current_history_length()
        if requests_sent < _LEAST_REQUESTS or frame.is_inner or frame.is_undo:
            return
        run.has_progressed = True
        if not run.should_continue_as_new or length < self._from_length:
            return
        self._from_length = length * 5 // 4
        frame.paused += 1
        try:
            with contextlib.suppress(TimeoutError):
                await frame.scope.until(lambda: not run.should_continue_as_new, _PAUSE_SECONDS, "Continuing as new")
        finally:
            frame.paused -= 1


def hand_over_frame(run: RunState, frame: Frame) -> OpenFrame:
    """Return what the next execution needs of a paused frame, and put its loops' states into the ledger."""
    assert frame.resting is not None
    saved: dict[str, int] = {}
    for call, state in frame.loops.items():
        if state.replies:
            save_loop(run.ledger, frame.id, call, state)
            saved[str(frame.numbers[call])] = state.replies

    def is_needed(ref: str) -> bool:
        call, _, rest = ref.removeprefix(f"{frame.label}.").partition(".")
        return call not in saved or request_number(rest) > saved[call]

    return OpenFrame(
        work=with_fields(frame.resting, routing=None),
        is_at_work=False,
        numbers=frame.numbers,
        reported=tuple(sorted({*filter(is_needed, frame.reported), *frame.failures})),
        failures=frame.failures,
    )

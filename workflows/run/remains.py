"""Has a sub-run that has failed leave what it needs for another start with the runs above it."""

import contextlib

from goalward.ledger.sub_runs import progress_of
from goalward.protocol.base_work import WorkResult
from goalward.protocol.failure import FailureError
from goalward.protocol.ledger_entries import Remains
from goalward.protocol.work import RememberWork

from ..scope import Scope
from ..state.run_state import RunState
from .resuming import checkpoint_now


async def leave_remains(run: RunState) -> None:
    """Signal a sub-run's messages and progress to its ancestors, if it has any. A signal outlives their resets."""
    sent, ancestors = run.sent, run.resumed.ancestors
    await Scope().until(lambda: not sent.unchecked)
    messages = (*(sent.taken[step] for step in sorted(sent.taken)), *sent.unread, *sent.too_late)
    progress = progress_of(checkpoint_now(run, None, (), ()), run.is_stopped)
    if messages or progress:
        remains = Remains(sub_runs=(*ancestors, run.reporter.run)[1:], messages=messages, progress=progress)
        work = RememberWork(remains=remains, ancestors=ancestors)
        with contextlib.suppress(FailureError):
            await run.dispatcher.perform(
                Scope(), work, WorkResult, name="keep progress", activity_id="keep-progress", summary="For a retry"
            )

"""Gives a run's result a form that any Temporal client can read, with none of Goalward's code and no store."""

import contextlib

from goalward.core.copying import with_fields
from goalward.core.limits import MAX_RESULT_BYTES, MAX_STEP_LIST_BYTES
from goalward.protocol.failure import FailureError
from goalward.protocol.references import summary_of
from goalward.protocol.result import Result
from goalward.protocol.work import LoadResult, LoadWork

from ..scope import Scope
from ..state.run_state import RunState


async def readable_anywhere(run: RunState | None, result: Result) -> Result:
    """Return the result with its message whole if that fits history, and with no more steps than fit beside it.

    A sub-run keeps the reference, since its parent is a run too and can follow it.
    """
    result, stored = _with_newest_steps(result), summary_of(result.result)
    if run and stored and not run.resumed.depth and stored["size"] <= MAX_RESULT_BYTES:
        with contextlib.suppress(FailureError):  # The run has reached its goal, and the reference stays true.
            loaded = await run.dispatcher.perform(
                Scope(),
                LoadWork(result=result),
                LoadResult,
                name="load result",
                activity_id="load-result",
                summary=result.result_type or "",
            )
            return with_fields(result, result=loaded.value)
    return result


def _with_newest_steps(result: Result) -> Result:
    """Return the result without its oldest steps, if the list of all would be too large."""
    size = 0
    for kept, step in enumerate(reversed(result.steps)):
        size += len(step.model_dump_json().encode()) + 1
        if size > MAX_STEP_LIST_BYTES:
            left_out = len(result.steps) - kept
            return with_fields(result, steps=result.steps[left_out:], steps_left_out=left_out)
    return result

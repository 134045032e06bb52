"""Turns what users' code raised into an attempt's failure."""

import logging
import re
import sysconfig
import traceback
from pathlib import Path

from goalward import authoring
from goalward.activities.attempt_rules import AttemptFailed, CallUnanswered, RaisedBlocked
from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.tools.tool_interface import NoAnswer
from goalward.core.errors import Blocked, GoalwardError, InvalidOutput, ModelError, NotApplied, ToolError
from goalward.core.secrets import scrub
from goalward.core.text.display import one_line
from goalward.protocol.failure import OUTAGE_CODE, FailureKind, ModelFault
from goalward.store.store import StoreError

logger = logging.getLogger("goalward")

_OURS = (str(Path(__file__).parents[1]), str(Path(authoring.__file__).parent))
_LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))
_WRONG_LOOP = re.compile(r"different (event )?loop|Event loop is closed|should be used inside a task")
_USE_DEPS = (
    "; an async client or lock works only on the event loop that first used it, and actions have a loop of their own. "
    "Open it in Agent(deps=...), and use it as ctx.deps"
)


def as_attempt_failure(error: BaseException, label: str) -> AttemptFailed:
    """Return the failure, with the user's line that raised, and log the user's part of the traceback."""
    if isinstance(error, Invalid):
        return AttemptFailed("invalid", str(error))
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, Blocked):
        return RaisedBlocked(one_line(scrub(text_of(error)), 2000) or "This is not allowed.")
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_OURS)]
    own = [f for f in theirs if not f.filename.startswith(_LIBRARIES)] or theirs[:1]
    where = f"{Path(own[-1].filename).name}:{own[-1].lineno} in {own[-1].name}" if own else None
    text = text_of(error)
    message = text if isinstance(error, GoalwardError) else ": ".join(filter(None, (type(error).__name__, text)))
    if _is_on_wrong_loop(error):
        message += _USE_DEPS
    logger.info(
        "%s raised %s\n%s",
        label,
        scrub(message)[:2000],
        scrub("".join(traceback.format_list(theirs))).rstrip(),
    )
    # Calls through `ctx` have had their own retries, and the run would give the same answer again.
    retryable = isinstance(error, ToolError | StoreError) or not isinstance(error, GoalwardError)
    kind: FailureKind = "not_applied" if isinstance(error, NotApplied) else "error"
    failure = CallUnanswered if isinstance(error, NoAnswer) else AttemptFailed
    return failure(kind, message, retryable=retryable, where=where, model_fault=_model_fault_behind(error))


def _model_fault_behind(error: BaseException | None, depth: int = 20) -> ModelFault | None:
    """Return how a model is to blame for the error, also where the user's code has wrapped or grouped that."""
    if error is None or depth == 0:
        return None
    if isinstance(error, ModelError):
        return "outage" if error.retryable else "replies" if isinstance(error, InvalidOutput) else None
    if vars(error).get("code") == OUTAGE_CODE:
        return "outage"
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return next(filter(None, (_model_fault_behind(one, depth - 1) for one in inner)), None)


def _is_on_wrong_loop(error: BaseException | None, depth: int = 20) -> bool:
    """Return whether asyncio refused an object of another loop, also where a library has wrapped that error."""
    if error is None or depth == 0:
        return False
    is_this = isinstance(error, RuntimeError | ValueError) and bool(_WRONG_LOOP.search(text_of(error)))
    return is_this or _is_on_wrong_loop(error.__cause__ or error.__context__, depth - 1)


def text_of(error: BaseException) -> str:
    """Return the error's message, even if its `__str__` raises."""
    try:
        return str(error)
    except Exception:
        return "(its message cannot be shown)"

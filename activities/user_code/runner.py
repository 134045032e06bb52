"""Runs users' code away from the worker's own loop, so that nothing it does can stop the heartbeats.

Plain functions get a thread each. Coroutines share one loop, so that module-level async clients work.
While one of them blocks that loop, new work goes to a spare, and the others' time-outs stand still.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import logging
import sysconfig
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from goalward import errors
from goalward.activities.attempts import AttemptFailed, CodeNotOnWorker
from goalward.awaiting import Unstarted, forgotten, unstarted
from goalward.errors import GoalwardError, NotApplied, ToolError
from goalward.secrets import scrub
from goalward.serialization.validation import Invalid
from goalward.store.store import StoreError
from goalward.tools.function_tools import inside_run

logger = logging.getLogger("goalward")

_TICK = 0.5
_PACKAGE = Path(errors.__file__).parent
_OURS = (
    str(Path(__file__).parents[1]),
    *(str(_PACKAGE / folder) for folder in ("context", "definition", "serialization", "tools")),
)
_LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))


class _Lane:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.silent_since: float | None = None
        threading.Thread(target=self.loop.run_forever, name="goalward-actions", daemon=True).start()

    def blocked(self) -> bool:
        """Ask the loop for a sign of life, and say whether the last such request is overdue."""
        if self.silent_since is None:
            self.silent_since = self.loop.time()
            self.loop.call_soon_threadsafe(setattr, self, "silent_since", None)
        return self.overdue

    @property
    def overdue(self) -> bool:
        since = self.silent_since
        return since is not None and self.loop.time() - since > _TICK * 0.9


_lanes: list[_Lane] = []


class _Job:
    def __init__(self, call: Callable[[], Any], then: Callable[[Any], Any], is_async: bool) -> None:
        self.result: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self.lane: _Lane | None = None
        self._call, self._then = call, then
        self._task: asyncio.Task[None] | None = None
        self._claim = threading.Lock()
        self._context = contextvars.copy_context()
        self._context.run(inside_run.set, True)
        self._calls: Unstarted = {}
        self._context.run(unstarted.set, self._calls)
        if is_async:
            self._offer()
        else:
            threading.Thread(
                target=self._context.run, args=(self._run_plain,), name="goalward-action", daemon=True
            ).start()

    def held_up(self) -> bool:
        """Whether someone else's code is blocking this job."""
        lane = self.lane
        if lane is None or not lane.blocked():
            return False
        if self._task is None:
            self._offer()
        return self._task is None or asyncio.current_task(lane.loop) is not self._task

    def abandon(self) -> None:
        """A thread cannot be killed, so a plain function runs on and its result is dropped."""
        if not self._claim.acquire(blocking=False) and self._task:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def _offer(self) -> None:
        self.lane = lane = next((lane for lane in _lanes if not lane.overdue), None) or _Lane()
        if lane not in _lanes:
            _lanes.append(lane)
        lane.loop.call_soon_threadsafe(self._start, lane)

    def _start(self, lane: _Lane) -> None:
        if self._claim.acquire(blocking=False):
            self.lane, self._task = lane, lane.loop.create_task(self._run_async(), context=self._context)

    async def _run_async(self) -> None:
        try:
            value = self._call()
            self._succeed(await value if inspect.isawaitable(value) else value)
        except BaseException as error:
            self._finish(None, error)

    def _run_plain(self) -> None:
        try:
            value = self._call()
            if inspect.iscoroutine(value):  # A plain wrapper around an `async def`.
                value = asyncio.run(value)
            self._succeed(value)
        except BaseException as error:
            self._finish(None, error)

    def _succeed(self, value: Any) -> None:
        if problem := forgotten(self._calls):
            raise Invalid(problem)
        self._finish(self._then(value), None)

    def _finish(self, value: Any, error: BaseException | None) -> None:
        if error and (problem := forgotten(self._calls)) and "coroutine" in _text(error):
            error = Invalid(problem)
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self.result.set_result((value, error))


async def run_user_code(
    call: Callable[[], Any],
    *,
    then: Callable[[Any], Any] = lambda value: value,
    is_async: bool,
    timeout: float,
    label: str,
) -> Any:
    """Return `then` of what `call` returns or awaits to. Whatever goes wrong, `sys.exit` too, becomes a Setback."""
    loop, job = asyncio.get_running_loop(), _Job(call, then, is_async)
    done = asyncio.wrap_future(job.result)
    left = timeout
    try:
        while not done.done():
            if left <= 0:
                raise AttemptFailed("timeout", f"timed out after {timeout:g} s", retryable=True)
            began = loop.time()
            await asyncio.wait([done], timeout=min(left, _TICK))
            if not done.done() and not job.held_up():
                left -= loop.time() - began
    finally:
        if not done.done():
            done.cancel()
            job.abandon()
    value, error = done.result()
    if error is None:
        return value
    raise error if isinstance(error, AttemptFailed | CodeNotOnWorker) else _setback(error, label)


async def off_loop(call: Callable[[], Any], label: str, timeout: float = 60) -> Any:
    """For validators and serialisers, which are users' code too."""
    return await run_user_code(call, is_async=True, timeout=timeout, label=label)


def _setback(error: BaseException, label: str) -> AttemptFailed:
    if isinstance(error, Invalid):
        return AttemptFailed("invalid", str(error))
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_OURS)]
    own = [f for f in theirs if not f.filename.startswith(_LIBRARIES)] or theirs[:1]
    where = f"{Path(own[-1].filename).name}:{own[-1].lineno} in {own[-1].name}" if own else None
    text = _text(error)
    message = text if isinstance(error, GoalwardError) else ": ".join(filter(None, (type(error).__name__, text)))
    logger.info(
        "%s raised %s\n%s",
        label,
        scrub(message)[:2000],
        scrub("".join(traceback.format_list(theirs))).rstrip(),
    )
    # Calls through `ctx` have had their own retries, and the journal would give the same answer again.
    retryable = isinstance(error, ToolError | StoreError) or not isinstance(error, GoalwardError)
    return AttemptFailed(
        "not_applied" if isinstance(error, NotApplied) else "error", message, retryable=retryable, where=where
    )


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its message cannot be shown)"

"""Runs users' code away from the worker's own loop, so that nothing it does can stop the heartbeats.

Plain functions get a thread each, and coroutines go to a shared loop. While one coroutine blocks that loop, the
time-outs of the others stand still.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import threading
import time
from collections.abc import Callable
from typing import Any

from goalward.activities.attempt_rules import AttemptFailed, AttemptIsStale, CodeNotOnWorker
from goalward.activities.user_code.event_loops import CHECK_SECONDS, UserLoop, free_loop
from goalward.activities.user_code.exceptions import as_attempt_failure, text_of
from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.tools.plain_calls import inside_run
from goalward.core.awaiting import Unstarted, forgotten, unstarted
from goalward.core.branches import Branch, current_branch
from goalward.core.sizes import given_up


class _UserCall:
    """One call of a user's function, which starts when this is made. Its `result` is a pair of value and error."""

    def __init__(
        self,
        call: Callable[[], Any],
        then: Callable[[Any], Any],
        is_async: bool,
        on: UserLoop | None,
        branch: Branch | None,
    ) -> None:
        self.result: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self.user_loop: UserLoop | None = None
        self.started_at: float | None = None
        """When it got a thread or a loop, from which its time-out counts."""
        self._call, self._then, self._on = call, then, on
        self._task: asyncio.Task[None] | None = None
        self._claim = threading.Lock()
        self._context = contextvars.copy_context()
        self._context.run(inside_run.set, True)
        self._context.run(current_branch.set, branch)
        self._given_up = threading.Event()
        self._context.run(given_up.set, self._given_up)
        self._calls: Unstarted = {}
        self._context.run(unstarted.set, self._calls)
        if is_async:
            self._schedule()
        else:
            threading.Thread(
                target=self._context.run, args=(self._run_plain,), name="goalward-action", daemon=True
            ).start()

    def is_held_up(self) -> bool:
        """Return whether someone else's code blocks this call. If it has not started yet, move it to a free loop."""
        user_loop = self.user_loop
        if user_loop is None or not user_loop.is_blocked():
            return False
        if self._task is None:
            self._schedule()
        return self._task is None or asyncio.current_task(user_loop.loop) is not self._task

    def abandon(self) -> None:
        """Cancel a coroutine. A thread cannot be killed, so a plain function runs on and its result is dropped."""
        self._given_up.set()
        if not self._claim.acquire(blocking=False) and self._task:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def _schedule(self) -> None:
        self.user_loop = user_loop = self._on or free_loop()
        user_loop.loop.call_soon_threadsafe(self._start, user_loop)

    def _start(self, user_loop: UserLoop) -> None:
        if self._claim.acquire(blocking=False):
            self.user_loop, self._task = user_loop, user_loop.loop.create_task(self._run_async(), context=self._context)

    async def _run_async(self) -> None:
        self.started_at = time.monotonic()
        try:
            value = self._call()
            self._succeed(await value if inspect.isawaitable(value) else value)
        except BaseException as error:
            self._finish(None, error)

    def _run_plain(self) -> None:
        self.started_at = time.monotonic()
        try:
            value = self._call()
            if inspect.iscoroutine(value):  # A wrapper around an `async def`, which belongs on the shared loop.
                self._call, self._context = lambda: value, contextvars.copy_context()
                self._schedule()
            else:
                self._succeed(value)
        except BaseException as error:
            self._finish(None, error)

    def _succeed(self, value: Any) -> None:
        """Finish with `then` of the value, or raise Invalid if the function forgot to await one of its calls."""
        if problem := forgotten(self._calls):
            raise Invalid(problem)
        self._finish(self._then(value), None)

    def _finish(self, value: Any, error: BaseException | None) -> None:
        if error and (problem := forgotten(self._calls)) and "coroutine" in text_of(error):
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
    is_paused: Callable[[], bool] = lambda: False,
    on: UserLoop | None = None,
    branch: Branch | None = None,
) -> Any:
    """Return `then` of what `call` returns or awaits to. Whatever goes wrong, `sys.exit` too, raises AttemptFailed.

    The time-out stands still while `is_paused` is true. With `on`, a coroutine runs on that loop and no other.
    With `branch`, the tasks that it makes are followed.
    """
    user_call = _UserCall(call, then, is_async, on, branch)
    done = asyncio.wrap_future(user_call.result)
    left = timeout
    try:
        while not done.done():
            if left <= 0:
                raise AttemptFailed("timeout", f"timed out after {timeout:g} s", retryable=True)
            began = time.monotonic()
            await asyncio.wait([done], timeout=min(left, CHECK_SECONDS))
            if not done.done() and not user_call.is_held_up() and user_call.started_at is not None and not is_paused():
                left -= time.monotonic() - max(began, user_call.started_at)
    finally:
        if not done.done():
            done.cancel()
            user_call.abandon()
    value, error = done.result()
    if error is None:
        return value
    raise (
        error
        if isinstance(error, AttemptFailed | AttemptIsStale | CodeNotOnWorker)
        else as_attempt_failure(error, label)
    )


async def off_loop(call: Callable[[], Any], label: str, timeout: float = 60) -> Any:
    """Return what a quick, plain `call` gives. It is for validators and serialisers, which are users' code too."""
    return await run_user_code(call, is_async=True, timeout=timeout, label=label)

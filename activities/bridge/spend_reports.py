"""Sends what one attempt reports by `ctx.spend` to its run."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import Future

from goalward.activities.workflow_client import WorkflowClient
from goalward.core.errors import GoalwardError
from goalward.core.limits import MAX_CALLS_PER_STEP
from goalward.core.text.display import step_name
from goalward.protocol.calls import SPEND_SIGNAL, OwnSpend
from goalward.protocol.record import digest
from goalward.protocol.tool_work import ToolWork
from goalward.protocol.work import AnyWork, BodyWork


class SpendReports:
    """Sends each report of `ctx.spend` in a signal of its own.

    A tool has no other way to reach its run, and its result, which could carry the report, may never come.
    """

    def __init__(self, run: WorkflowClient, work: AnyWork, failures: int) -> None:
        """`failures` is how often this work has failed before."""
        self._run, self._work, self._failures = run, work, failures
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._occurrences: Counter[str] = Counter()
        self._sending: list[Future[None]] = []

    def start(self, usd: float, what: str) -> Future[None]:
        """Start to send a report, from any thread."""
        work = self._work
        if not isinstance(work, BodyWork | ToolWork):
            raise GoalwardError("Only an action or a tool can use ctx.spend.")
        place, call = (work.use, work.use.ref) if isinstance(work, ToolWork) else (work, None)
        if isinstance(work, ToolWork) and not work.side_effect:  # With no key to tell a repeat by, a retry pays again.
            call = f"{call} {self._failures}"
        with self._lock:
            if len(self._sending) >= MAX_CALLS_PER_STEP:
                raise GoalwardError(f"ctx.spend may be called {MAX_CALLS_PER_STEP:,} times; add the amounts up first.")
            self._occurrences[same := digest(usd, what)] += 1
            key, step = f"{same}-{self._occurrences[same]}", step_name(place.step, place.item)
            report = OwnSpend(step=step, tool_call=call, key=key, usd=usd, what=what)
            self._sending.append(asyncio.run_coroutine_threadsafe(self._run.signal(SPEND_SIGNAL, report), self._loop))
            return self._sending[-1]

    async def sent(self) -> None:
        """Return once Temporal has every report so far."""
        for sending in list(self._sending):
            await asyncio.shield(asyncio.wrap_future(sending))

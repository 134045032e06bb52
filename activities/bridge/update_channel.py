"""Sends each call as an update, which is how the first engine takes them. Only runs that 0.1 began use this."""

import asyncio

from goalward.activities.attempts import Attempt
from goalward.activities.bridge.call_channel import CallChannel
from goalward.activities.workflow_client import WorkflowClient
from goalward.records import calls
from goalward.records.base import digest
from goalward.records.bridge import NewCall

_AT_ONCE = 8
"""Temporal allows 10 updates in flight, which leaves room for a person's answer."""


class UpdateChannel(CallChannel):
    """The channel of the first engine: one update for each call, whose reply is the result."""

    def __init__(self, run: WorkflowClient, attempt: Attempt) -> None:
        super().__init__()
        self._run, self._attempt = run, attempt
        self._in_flight = asyncio.Semaphore(_AT_ONCE)

    async def send(self, call: NewCall) -> calls.CallResult:
        info = self._attempt.info
        name = calls.CallName(
            run_id=info.workflow_run_id or "",
            body=info.activity_id,
            failures=self._attempt.progress.failures,
            key=call.key,
        )
        # Updates are limited and queries are not, and a body runs again after each approval.
        if self._attempt.is_repeat:
            known = await self._run.query(calls.JOURNAL_QUERY, name, calls.Journalled)
            if known.result:
                return known.result
        assert not isinstance(call.request, calls.Sleep)
        async with self._in_flight:
            update = calls.Call(**dict(name), peers=min(call.peers, _AT_ONCE), request=call.request)
            # The server remembers an update by its id, failures too, so each attempt needs ids of its own.
            update_id = digest(info.workflow_run_id, info.activity_id, info.attempt, call.key)
            result = await self._run.update(calls.CALL_UPDATE, update, update_id, calls.CallResult)
        if result.suspended:
            self.set_aside.set()
            await asyncio.Event().wait()  # The activity now ends, and cancels this wait.
        return result

    def close(self) -> None:
        """Nothing is left open: each update ends with the task that sent it."""

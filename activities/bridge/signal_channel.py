"""Sends a body's calls in signals, and takes their results from deliveries. `records/bridge.py` has the protocol."""

import asyncio
from collections import deque
from dataclasses import dataclass

from goalward.activities.attempts import Attempt
from goalward.activities.bridge.call_channel import CallChannel
from goalward.activities.resources.inbox import Inbox
from goalward.activities.workflow_client import WorkflowClient
from goalward.errors import GoalwardError
from goalward.limits import INLINE_BYTES, MIB
from goalward.records import bridge
from goalward.records.calls import CallResult
from goalward.records.failure import Failure

_MOST_BYTES_IN_SIGNAL = INLINE_BYTES * 3 // 4
_MOST_BYTES_UNANSWERED = 4 * MIB
"""A workflow cannot refuse a signal, so a body that sent all that it has could overfill history."""
_QUIET_SECONDS = 0.2
"""How long a body whose calls all wait for people may still make another, before it is set aside."""


@dataclass
class _Awaited:
    """A call whose result the body is waiting for."""

    call: bridge.NewCall
    size: int
    result: asyncio.Future[CallResult]
    is_sent: bool = False


class SignalChannel(CallChannel):
    """The channel of the current engine: calls go out in signals, and results come in through the worker's inbox.

    One task talks to the workflow, one request at a time. Calls that are made meanwhile share the next signal.
    """

    def __init__(self, run: WorkflowClient, attempt: Attempt, inbox: Inbox) -> None:
        super().__init__()
        self._run, self._inbox, info = run, inbox, attempt.info
        self._caller = bridge.Caller(
            execution=info.workflow_run_id or "",
            body=info.activity_id,
            attempt=attempt.number,
            failures=attempt.progress.failures,
            address=inbox.address,
            ticket=inbox.open(self._receive),
        )
        self._awaited: dict[str, _Awaited] = {}
        self._unsent: deque[_Awaited] = deque()
        self._early: dict[str, CallResult] = {}
        """Results that the body has not asked for yet, from its earlier attempts."""
        self._under_way: set[str] = set()
        """Calls of earlier attempts that the workflow is still making."""
        self._gap: int | None = 0 if attempt.is_repeat else None
        """The version after which the journal has results that must be fetched by query, if it has any."""
        self._earlier_keys: set[str] = set()
        self._knows_earlier = not attempt.is_repeat
        self._batches = 0
        self._refusal: Failure | None = None
        self._syncing: asyncio.Task[None] | None = None
        self._setting_aside: asyncio.TimerHandle | None = None

    async def send(self, call: bridge.NewCall) -> CallResult:
        if call.key in self._early:
            return self._early.pop(call.key)
        awaited = _Awaited(call, len(call.model_dump_json()), asyncio.get_running_loop().create_future())
        self._awaited[call.key] = awaited
        self._unsent.append(awaited)
        self._sync_if_needed()
        try:
            return await awaited.result
        finally:
            del self._awaited[call.key]
            if self._unsent:  # They may have waited for this one to make room.
                self._sync_if_needed()
            else:
                self._set_aside_if_idle()

    async def earlier_keys(self) -> set[str]:
        """Return the keys of the calls that the body made before this attempt."""
        if not self._knows_earlier:
            self._sync_if_needed()
            if self._syncing:
                await asyncio.shield(self._syncing)
        if not self._knows_earlier:
            raise GoalwardError("The run could not be asked for the action's earlier calls.")
        return self._earlier_keys

    def close(self) -> None:
        self._inbox.close(self._caller.ticket)
        self._unsent.clear()
        self._gap, self.is_idle = None, False
        for pending in (self._syncing, self._setting_aside):
            if pending:
                pending.cancel()

    def _receive(self, delivery: bridge.Delivery) -> None:
        self._apply_changes(delivery.changes)
        self._refusal = delivery.refusal
        self.is_idle = delivery.idle_since_batch == self._batches
        self._sync_if_needed()

    @property
    def _is_behind(self) -> bool:
        return self._gap is not None

    def _note_gap(self, after: int) -> None:
        self._gap = after if self._gap is None else min(self._gap, after)

    def _apply_changes(self, changes: bridge.JournalChanges) -> None:
        """Give each result to the call that awaits it, or keep it until the body makes that call."""
        self.seen = max(self.seen, changes.version)
        if changes.more:  # The next delivery starts past the results that were left out.
            self._note_gap(changes.version)
        for key, result in changes.results.items():
            if key not in self._awaited:
                self._early[key] = result
            elif not self._awaited[key].result.done():
                self._awaited[key].result.set_result(result)

    def _sync_if_needed(self) -> None:
        if self._syncing is None and (self._is_behind or self._unsent):
            self._syncing = asyncio.create_task(self._sync_with_workflow())
        self._set_aside_if_idle()

    def _set_aside_if_idle(self) -> None:
        """Restart the timer that sets the body aside, or cancel it if the body is no longer idle."""
        if self._setting_aside:
            self._setting_aside.cancel()
        if self.is_idle and self._awaited and self._syncing is None:
            self._setting_aside = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self.set_aside.set)

    async def _sync_with_workflow(self) -> None:
        """Fetch missing results and send unsent calls, until there are neither."""
        try:
            while self._is_behind or await self._send_batch():
                if self._is_behind:
                    await self._fetch_results()
        except Exception as error:  # The run is out of reach, or the codec failed. No result would ever come.
            for awaited in self._awaited.values():
                if not awaited.result.done():
                    awaited.result.set_exception(error)
        self._syncing = None
        self._set_aside_if_idle()

    async def _fetch_results(self) -> None:
        # Once the workflow knows this attempt, it has dropped the failures that may be tried again.
        failures = 0 if self._batches else self._caller.failures
        query = bridge.ChangesQuery(body=self._caller.body, failures=failures, after=self._gap or 0)
        self._gap = None
        try:
            changes = await self._run.query(bridge.CHANGES_QUERY, query, bridge.JournalChanges)
        except Exception:
            self._note_gap(query.after)
            raise
        self._apply_changes(changes)
        self._under_way = set(changes.under_way)
        if not self._knows_earlier:
            self._earlier_keys.update(changes.results, changes.under_way)
            self._knows_earlier = not changes.more

    async def _send_batch(self) -> bool:
        """Send as many of the unsent calls as may go, and return whether there were any."""
        batch = self._next_batch()
        if not batch:
            return False
        calls = tuple(awaited.call for awaited in batch if awaited.call.key not in self._under_way)
        awaits = tuple(awaited.call.key for awaited in batch if awaited.call.key in self._under_way)
        self._batches, self.is_idle = self._batches + 1, False
        signal = bridge.CallBatch(caller=self._caller, number=self._batches, seen=self.seen, calls=calls, awaits=awaits)
        await self._run.signal(bridge.CALLS_SIGNAL, signal)
        return True

    def _next_batch(self) -> list[_Awaited]:
        """Remove and return the unsent calls that fit into one signal. Those that the run refuses fail here."""
        unanswered = sum(one.size for one in self._awaited.values() if one.is_sent and not one.result.done())
        room = min(_MOST_BYTES_IN_SIGNAL, _MOST_BYTES_UNANSWERED - unanswered)
        batch: list[_Awaited] = []
        while self._unsent and room > 0 and (not batch or self._unsent[0].size <= room):
            awaited = self._unsent.popleft()
            if awaited.result.done():  # A query brought its result, or the body has cancelled it.
                continue
            if self._refusal and awaited.call.key not in self._under_way:
                awaited.result.set_result(CallResult(failure=self._refusal))
                continue
            awaited.is_sent, room = True, room - awaited.size
            batch.append(awaited)
        return batch

"""Sends a body's calls in signals, and takes their results from deliveries. `protocol/bridge.py` has the protocol."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from goalward.activities.attempts import Attempt
from goalward.activities.bridge.call_keys import LOOK_SECONDS, CallKeys, seconds_to_settle
from goalward.activities.resources.inbox import Inbox
from goalward.activities.workflow_client import WorkflowClient
from goalward.core.branches import Branch
from goalward.core.errors import GoalwardError
from goalward.core.limits import INLINE_BYTES, MIB
from goalward.protocol import bridge
from goalward.protocol.base_work import EffectWork
from goalward.protocol.calls import CALLS_SIGNAL, CallResult
from goalward.protocol.failure import Failure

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


class CallChannel:
    """Sends one attempt's calls in signals, and takes their results from the worker's inbox. Use it on that loop only.

    One task talks to the workflow, one request at a time. Calls that are made meanwhile share the next signal.
    """

    def __init__(
        self, run: WorkflowClient, attempt: Attempt, frame: str, inbox: Inbox, may_start_again: Callable[[], bool]
    ) -> None:
        self._may_start_again = may_start_again
        self.body = Branch()
        """The body's first task."""
        self.frame = frame
        self.set_aside = asyncio.Event()
        """Set once the body has only calls that wait long. Its activity then ends, which frees its slot."""
        self.seen = 0
        """The version of the frame's outbox that has arrived."""
        self.is_idle = False
        """Whether all the calls that have been sent wait for something slow, such as a person or a time."""
        has_earlier = attempt.is_repeat or (isinstance(attempt.work, EffectWork) and attempt.work.has_earlier_calls)
        self._keys = CallKeys(self.body)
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
        self._gap: int | None = 0 if has_earlier else None
        """The version after which the outbox has results that must be fetched by query, if it has any."""
        self._knows_earlier = not has_earlier
        self._batches = 0
        self._is_beside_run = inbox.has_workflow_of(attempt.execution)
        self._refusal: Failure | None = None
        self._syncing: asyncio.Task[None] | None = None
        self._setting_aside: asyncio.TimerHandle | None = None
        self._reporting: asyncio.Task[None] | None = None
        self._report: bool | None = None
        """Set while a batch must go even if it has no calls: its `is_settled`."""

    @property
    def has_calls_under_way(self) -> bool:
        return bool(self._awaited)

    async def send(self, call: bridge.NewCall) -> CallResult:
        """Return the call's result. If the body is set aside first, this never returns."""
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

    async def claim(self, identity: str, likeness: str, branch: str | None) -> tuple[str, bool]:
        """Return what `CallKeys.claim` does, once the calls that the body made before this attempt are known."""
        if not self._knows_earlier:
            self._sync_if_needed()
            if self._syncing:
                await asyncio.shield(self._syncing)
        if not self._knows_earlier:
            raise GoalwardError("The run could not be asked for the action's earlier calls.")
        return await self._keys.claim(identity, likeness, branch)

    def close(self) -> None:
        self._inbox.close(self._caller.ticket)
        self._unsent.clear()
        self._gap, self._report, self.is_idle = None, None, False
        for pending in (self._syncing, self._setting_aside, self._reporting):
            if pending:
                pending.cancel()

    def _receive(self, delivery: bridge.Delivery, in_memory: bool) -> None:
        if in_memory or not self._awaited.keys().isdisjoint(delivery.changes.results):
            self._is_beside_run = in_memory
        self._apply_changes(delivery.changes)
        self._refusal = delivery.refusal
        self.is_idle = delivery.idle_since_batch == self._batches
        if self._reporting:
            self._reporting.cancel()
        self._reporting = asyncio.create_task(self._report_progress()) if delivery.wants_report else None
        self._sync_if_needed()

    async def _report_progress(self) -> None:
        """Tell the run which earlier calls the body has made again, and when it will make no more by itself."""
        began, told = time.monotonic(), None
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            quiet = time.monotonic() - max(began, self._keys.last_claim_at)
            is_settled = quiet >= seconds_to_settle(self.body) and not (self._is_behind or self._unsent)
            if told != (news := (len(self._keys.reused), self.seen, is_settled)):
                told, self._report = news, is_settled
                self._sync_if_needed()

    @property
    def _is_behind(self) -> bool:
        return self._gap is not None

    def _note_gap(self, after: int) -> None:
        self._gap = after if self._gap is None else min(self._gap, after)

    def _apply_changes(self, changes: bridge.Changes) -> None:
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
        if self._syncing is None and (self._is_behind or self._unsent or self._report is not None):
            self._syncing = asyncio.create_task(self._sync_with_workflow())
        self._set_aside_if_idle()

    def _set_aside_if_idle(self) -> None:
        """Restart the timer that sets the body aside, or cancel it if the body is no longer idle."""
        if self._setting_aside:
            self._setting_aside.cancel()
        if self.is_idle and self._awaited and self._syncing is None and self._may_start_again():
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
        query = bridge.ChangesQuery(
            body=self._caller.body, failures=failures, after=self._gap or 0, wants_earlier=not self._knows_earlier
        )
        self._gap = None
        try:
            changes = await self._run.query(bridge.CHANGES_QUERY, query, bridge.Changes)
        except Exception:
            self._note_gap(query.after)
            raise
        self._apply_changes(changes)
        self._under_way = set(changes.under_way)
        if not self._knows_earlier:
            self._keys.learn(changes.earlier)
            self._knows_earlier = True

    async def _send_batch(self) -> bool:
        """Send as many of the unsent calls as may go, and return whether there were any."""
        batch, report, self._report = self._next_batch(), self._report, None
        if not batch and report is None:
            return False
        calls = tuple(awaited.call for awaited in batch if awaited.call.key not in self._under_way)
        awaits = tuple(awaited.call.key for awaited in batch if awaited.call.key in self._under_way)
        self._batches, self.is_idle = self._batches + 1, False
        signal = bridge.CallBatch(
            caller=self._caller,
            frame=self.frame,
            number=self._batches,
            seen=self.seen,
            calls=calls,
            awaits=awaits,
            reused=self._keys.reused_ranges(),
            is_settled=bool(report) and not batch,
            is_beside_run=self._is_beside_run,
            awaits_no_others=sum(one.is_sent for one in self._awaited.values()) == len(batch),
        )
        await self._run.signal(CALLS_SIGNAL, signal)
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

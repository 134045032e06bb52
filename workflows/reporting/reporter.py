"""Reports a run's events and status: to listeners, to history, to search attributes and to a parent run."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json
from temporalio import workflow
from temporalio.common import SearchAttributeKey
from temporalio.exceptions import FailureError as TemporalFailure

from goalward._sdk.listener import tell_listener
from goalward._sdk.wait_condition import wait_until
from goalward.core.copying import with_fields
from goalward.ledger.apply import apply
from goalward.ledger.state import Ledger
from goalward.ledger.step_clock import StepClock
from goalward.protocol import events
from goalward.protocol.calls import SUB_RUN_SIGNAL
from goalward.protocol.checkpoint import Checkpoint
from goalward.protocol.record import pack, raw_json
from goalward.protocol.status import (
    EVENT_MEMO,
    OPEN_STATES,
    SEARCH_ATTRIBUTES,
    STATUS_MEMO,
    Counts,
    Status,
    SubRunRequest,
    SubRunStatus,
    unsettled_fields,
)
from goalward.protocol.usage import Spend

from .details import Details, in_brief

OUTAGE = "outage"
"""The `waiter` of `set_delay` while the run outwaits a model's outage."""


class Reporter:
    """Holds the run's status, and publishes each event and each change of status."""

    def __init__(self, resumed: Checkpoint, ledger: Ledger, spend: Callable[[], Spend]) -> None:
        """`spend` returns the run's current spend, which goes into every status."""
        info = workflow.info()
        self.run = info.workflow_id
        unsettled = unsettled_fields(resumed.unsettled)
        self.status = Status(agent=info.workflow_type, is_sub_run=resumed.depth > 0, **unsettled)
        self.counts = resumed.counts
        self.searchable = False
        """Whether the namespace has Goalward's search attributes."""
        self.details = Details(self.run)
        self.clock = StepClock(resumed.step_starts)
        self.spent_usd: float | None = None
        """What the parent run has been told that this one has spent of the default budget."""
        self._spend = spend
        self._ledger = ledger
        self._is_status_due = False
        self._events_due: list[events.Event] = []
        self._parent = info.parent if resumed.depth else None
        self._indexed: tuple[str | None, ...] = ()
        self._told_to_parent: tuple[str, bool, bool, SubRunRequest | None] = ("running", False, False, None)
        """The state, whether the run is delayed, whether it wants clearance, and the request to show."""
        self._delays: dict[str, str] = {}
        self._last_signal: asyncio.Task[None] | None = None

    def stamp(self) -> dict[str, Any]:
        """Return the fields that every event has."""
        return {"run": self.run, "at": workflow.now()}

    def notify(self, event: events.Event | None) -> None:
        """Tell listeners of an event that history already implies, such as the end of an activity."""
        if event is None:
            return
        if isinstance(event, events.CallEvent) and not event.interrupted:
            is_model = isinstance(event, events.ModelCalled)
            self.counts = Counts(
                model_calls=self.counts.model_calls + is_model, tool_calls=self.counts.tool_calls + (not is_model)
            )
        tell_listener(self.clock.timed(event))
        if isinstance(event, events.BasePlan) or (isinstance(event, events.ActionStarted) and event.item is None):
            self.details.follow(event)
            self.details.show(self.status, self._spend())

    def record_event(self, event: events.Event, *, may_wait: bool = False) -> None:
        """Write an event that no activity stands for into history, as a memo update, and tell listeners.

        With `may_wait`, it shares that update with the next event or status. No activity with events may come between.
        """
        self._events_due.append(event)
        self._write(may_wait)
        apply(self._ledger, event)
        self.notify(event)

    def save_status(self, *, may_wait: bool = False, **changes: Any) -> None:
        """Change the status, and write it where clients can read it without a worker.

        With `may_wait`, it shares a memo update with the next event, if that comes before the run waits for anything.
        """
        current = {"spend": self._spend(), "counts": self.counts, "undone": tuple(self._ledger.undos.values())}
        self.status = status = self.status.model_copy(update=current | changes)
        self._is_status_due = True
        self._write(may_wait)
        self.details.show(status, status.spend)
        self._update_search_attributes(status)
        self._tell_parent_of_change()

    def show_sub_run_request(self, sub_run: str, asked: SubRunRequest | None) -> None:
        """Show what a sub-run waits for in this run's details and its parent's, or with None that it waits no more."""
        if self.details.in_sub_runs.get(sub_run) == asked:
            return
        if asked:
            self.details.in_sub_runs[sub_run] = asked
        else:
            del self.details.in_sub_runs[sub_run]
        self.details.show(self.status, self._spend())
        if self.status.state == self._told_to_parent[0] == "waiting" and self.details.in_sub_runs:
            self._tell_parent_of_change()  # In any other case the state changes too, and the parent is told then.

    def tell_parent_of_spend(self, usd: float) -> None:
        self.spent_usd = usd
        if self.status.state in OPEN_STATES:
            self._tell_parent_of_change(has_spent=True)

    def set_delay(self, waiter: str, reason: str | None, *, is_new: bool = False) -> None:
        """Say what one part of the run is outwaiting, or with None that it has stopped. The status shows the oldest.

        Only a wait that `is_new` gets an event, and not each of its pauses.
        """
        if reason is None:
            self._delays.pop(waiter, None)
        else:
            if is_new and reason not in self._delays.values():
                self.record_event(events.Delayed(**self.stamp(), reason=reason))
            self._delays[waiter] = reason
        if (shown := next(iter(self._delays.values()), None)) != self.status.delay:
            self.save_status(delay=shown)

    @property
    def is_flushed(self) -> bool:
        return self._last_signal is None or self._last_signal.done()

    async def flush(self) -> None:
        """Wait until the parent run has been sent every change of status."""
        if self._last_signal:
            await self._last_signal

    def _write(self, may_wait: bool) -> None:
        """Write the status and the events that are due as one memo update: now, or at the latest once the run waits."""
        if may_wait:
            asyncio.create_task(self._write_once_idle())  # noqa: RUF006  (The SDK keeps every task alive.)
            return
        memo = {STATUS_MEMO: pack(self.status)} if self._is_status_due else {}
        if due := self._events_due:
            memo[EVENT_MEMO] = raw_json(to_json(due if len(due) > 1 else due[0], by_alias=False))
        self._is_status_due, self._events_due = False, []
        if memo:
            workflow.upsert_memo(memo)

    async def _write_once_idle(self) -> None:
        await wait_until(lambda: True)
        self._write(may_wait=False)

    def _update_search_attributes(self, status: Status) -> None:
        indexed = (status.agent, status.goal, status.state)
        if self.searchable and indexed != self._indexed:
            self._indexed = indexed
            pairs = zip(SEARCH_ATTRIBUTES, indexed, strict=True)
            workflow.upsert_search_attributes(
                [SearchAttributeKey.for_keyword(name).value_set(value[:255]) for name, value in pairs if value]
            )

    def _tell_parent_of_change(self, has_spent: bool = False) -> None:
        """Signal the status to the parent run, if the state, the delay or the request to show has changed."""
        if not self._parent:
            return
        status, asked = self.status, next(iter(self.details.in_sub_runs.values()), None)
        if status.waiting:
            asked = SubRunRequest(run=self.run, request=in_brief(status.waiting[0]))
        if (news := (status.state, bool(status.delay), status.wants_turn, asked)) != self._told_to_parent or has_spent:
            self._told_to_parent = news
            brief = with_fields(status, waiting=())
            report = SubRunStatus(run=self.run, status=brief, asked=asked, spent_usd=self.spent_usd)
            self._last_signal = asyncio.create_task(self._tell(self._parent.workflow_id, report, self._last_signal))

    async def _tell(self, parent: str, report: SubRunStatus, after: "asyncio.Task[None] | None") -> None:
        if after:
            await after  # Signals that are sent together can overtake each other.
        with contextlib.suppress(TemporalFailure):  # The parent was terminated.
            await workflow.get_external_workflow_handle(parent).signal(SUB_RUN_SIGNAL, pack(report))

"""Reads a run's events from Temporal history. It needs no worker and none of the user's code."""

import contextlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.history.v1 import HistoryEvent
from temporalio.common import RawValue
from temporalio.converter import DataConverter

from goalward.core.text.display import one_line
from goalward.core.text.unicode import clean, clean_json
from goalward.ledger.activity_events import (
    INTERRUPTED,
    RESULT_TYPES,
    ScheduledActivity,
    failure_of,
    referral_of,
    was_not_taken,
)
from goalward.ledger.releases import read_checkpoint
from goalward.ledger.step_clock import StepClock
from goalward.protocol import events
from goalward.protocol.base_work import EffectWork, WorkResult
from goalward.protocol.bridge import DELIVERY_ID_PREFIX
from goalward.protocol.checkpoint import Checkpoint
from goalward.protocol.failure import Failure
from goalward.protocol.manifest import Manifest, Message
from goalward.protocol.record import unpack
from goalward.protocol.result import Ending, Result, ending_of_error
from goalward.protocol.span_ids import caller_span
from goalward.protocol.status import EVENT_MEMO, STATUS_MEMO, TRACEPARENT_MEMO, Status
from goalward.protocol.steering import STEER_SIGNAL, Steer, read_steer
from goalward.protocol.upgrade import CARRY_OVER_ACTIVITY, CARRY_OVER_REASON
from goalward.protocol.usage import Usage
from goalward.protocol.work import CheckResult, ModelWork, StartResult, StartWork, WorkOrder
from goalward.store.large_values import LargeValues

_BUFFERED = ("activity_task_started", "activity_task_completed", "activity_task_failed", "activity_task_timed_out")
"""Events that Temporal holds back while a workflow task runs. They are dated no earlier than the event before."""


class HistoryReader:
    """Turns history events into a run's events, with every large value whole.

    Feed it every history event of a run in order, across continue-as-new. Each kind is read by the method of its name.
    """

    def __init__(self, run: str, converter: DataConverter, values: LargeValues) -> None:
        self.run = run
        self.agent = ""
        self.task_queue = ""
        self.first_execution = ""
        self.input: Any = None
        self.options: Any = None
        self.resumed: Checkpoint | None = None
        """The state that the first execution was started with, as for a retry, a sub-run or a conversation's turn."""
        self.manifest: Manifest | None = None
        self.given: tuple[Message, ...] = ()
        self.status: Status | None = None
        self.result: Result | None = None
        self.usage = Usage()
        self.reset_at: datetime | None = None
        """When it was last reset. The events before that are copies of an earlier execution's."""
        self.cancel_requested_at: datetime | None = None
        self.parent: str | None = None
        """The workflow that started it: a run, a conversation, or one of the user's."""
        self.caller_span: str | None = None
        """The OpenTelemetry span that started it, in W3C's form."""
        self.steering: list[Steer] = []
        """The steering messages that were sent to it. Each gets an event only once the run has dealt with it."""
        self.events: list[events.Event] = []
        self._converter = converter
        self._values = values
        self._now = datetime.min.replace(tzinfo=UTC)
        self._open: dict[int, ScheduledActivity] = {}
        self._passed_on: dict[str, ScheduledActivity] = {}
        """Work that one worker could not do and the next has not been offered yet, by activity id."""
        self._ids: dict[int, str] = {}
        self._answered_by: str | None = None
        self._waits: set[str] = set()
        """The ids of the requests that wait for a message."""
        self._clock = StepClock()

    def begin_execution(self, execution: str, *, is_carried_over: bool) -> None:
        """Learn whose events come next, and whether it goes on from the fold of those before."""

    async def read(self, event: HistoryEvent) -> list[events.Event]:
        """Read the next history event, and return the run's events that it stands for. They are added to `events`."""
        kind = event.WhichOneof("attributes") or ""
        at = event.event_time.ToDatetime(UTC)
        if kind.startswith(_BUFFERED):
            at = max(at, self._now)
        self._now = max(at, self._now)
        handler = getattr(self, "_" + kind.removesuffix("_event_attributes"), None)
        if handler is None:
            return []
        found = [await self._values.get_event(e) for e in await handler(getattr(event, kind), event.event_id, at) if e]
        found = [self._clock.timed(new) for new in found]
        for new in found:
            if isinstance(new, events.ModelCalled | events.SubRunEnded | events.Spent):
                self.usage += new.spend.usage
        self.events += found
        return found

    @property
    def open_model_calls(self) -> dict[str, ModelWork]:
        """The requests to models that are under way, by the ids of their activities."""
        return {self._ids[id]: one.work for id, one in self._open.items() if isinstance(one.work, ModelWork)}

    async def _workflow_execution_started(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        if self.agent:
            self._open, self._passed_on, self._ids = {}, {}, {}  # The next execution numbers its events anew.
            return []
        self.agent, self.task_queue = event.workflow_type.name, event.task_queue.name
        self.first_execution = event.first_execution_run_id
        self.parent = event.parent_workflow_execution.workflow_id or None
        args = await self._raw(event.input.payloads)
        self.input, self.options = (_json(args[n]) if len(args) > n else None for n in (0, 1))
        self.input = await self._values.get(self.input)
        with contextlib.suppress(ValueError):  # A third argument that is not Goalward's. The run refuses it.
            self.resumed = read_checkpoint(args) if len(args) > 2 else None
        memo = event.memo.fields
        noted = (await self._raw([memo[TRACEPARENT_MEMO]]))[0].payload if TRACEPARENT_MEMO in memo else None
        self.caller_span = (self.resumed and self.resumed.traceparent) or caller_span(noted, event.header.fields)
        if self.resumed:
            self.resumed = await self._values.get_checkpoint(self.resumed)
            self.usage, self.manifest, self.given = (
                self.resumed.spend.usage,
                self.resumed.manifest,
                self.resumed.given,
            )
        return [events.RunStarted(run=self.run, at=at, agent=self.agent)]

    async def _workflow_task_failed(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        if (
            event.cause == WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW
            and event.failure.message != CARRY_OVER_REASON
        ):
            self.reset_at = at
        return []

    async def _workflow_execution_cancel_requested(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        self.cancel_requested_at = self.cancel_requested_at or at
        return []

    async def _workflow_execution_signaled(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        if event.signal_name == STEER_SIGNAL:
            self.steering.append(read_steer(await self._raw(event.input.payloads)))
        return []

    async def _marker_recorded(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        is_result = event.marker_name == "core_local_activity" and not event.HasField("failure")
        if is_result and "result" in event.details and self.manifest is None:  # A later one is not the run's start.
            await self._take_start((await self._raw(event.details["result"].payloads))[0])
        return []

    async def _workflow_properties_modified(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        fields = event.upserted_memo.fields
        if STATUS_MEMO in fields:
            self.status = unpack(Status, (await self._raw([fields[STATUS_MEMO]]))[0])
        if EVENT_MEMO not in fields:
            return []
        noted = unpack(events.NotedEvents, (await self._raw([fields[EVENT_MEMO]]))[0]).root
        return [self._completed(one, at) for one in (noted if isinstance(noted, list) else [noted])]

    def _completed(self, noted: events.Event, at: datetime) -> events.Event:
        """Return an event from a memo with what only history knows of it."""
        changes: dict[str, Any] = {"at": at}  # History's clock, like every other event's.
        if isinstance(noted, events.Waiting) and noted.request.kind == "message":
            self._waits.add(noted.request.id)
        # Only a person's answer comes by update. For any other ending, the last update was somebody else's.
        if isinstance(noted, events.Answered) and noted.verdict not in ("timed out", "withdrawn"):
            changes["by"] = noted.by or (None if noted.request in self._waits else self._answered_by)
        if isinstance(noted, events.ToolCalled) and not noted.ran:
            changes["started_at"] = at
        return noted.model_copy(update=changes)

    async def _workflow_execution_update_accepted(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        self._answered_by = event.accepted_request.meta.identity or None
        return []

    async def _activity_task_scheduled(self, event: Any, event_id: int, at: datetime) -> Sequence[events.Event | None]:
        if event.activity_id.startswith(DELIVERY_ID_PREFIX) or event.activity_id == CARRY_OVER_ACTIVITY:
            return []
        work = unpack(WorkOrder, (await self._raw(event.input.payloads))[0]).work
        first_offer = self._passed_on.pop(event.activity_id, None)
        scheduled = self._open[event_id] = ScheduledActivity(self.run, work, first_offer.at if first_offer else at)
        self._ids[event_id] = event.activity_id
        return [scheduled.opening()]

    async def _activity_task_completed(self, event: Any, _: int, at: datetime) -> Sequence[events.Event | None]:
        scheduled = self._open.get(event.scheduled_event_id)
        if scheduled is None:
            return []
        (raw,) = await self._raw(event.result.payloads)
        if isinstance(scheduled.work, StartWork):
            await self._take_start(raw)
        result = unpack(RESULT_TYPES.get(scheduled.work.kind, WorkResult), raw)
        if isinstance(result, CheckResult) and result.messages:
            self.given = await self._values.get_messages(result.messages)
        return self._close(event, result, at)

    async def _activity_task_failed(self, event: Any, _: int, at: datetime) -> Sequence[events.Event | None]:
        cause, scheduled = await self._failure(event.failure), event.scheduled_event_id
        if scheduled in self._open and (referral_of(cause) or was_not_taken(cause)):
            self._passed_on[self._ids.pop(scheduled)] = self._open.pop(scheduled)
        work = self._open[scheduled].work if scheduled in self._open else None
        return self._close(event, failure_of(cause, isinstance(work, EffectWork) and work.side_effect), at)

    _activity_task_timed_out = _activity_task_failed

    async def _activity_task_cancel_requested(self, event: Any, _: int, at: datetime) -> Sequence[events.Event | None]:
        return self._close(event, INTERRUPTED, at)

    async def _workflow_execution_completed(self, event: Any, _: int, at: datetime) -> Sequence[events.Event | None]:
        self.result = await self._values.get_result(unpack(Result, (await self._raw(event.result.payloads))[0]))
        return self._end("completed", None, at)

    async def _workflow_execution_failed(self, event: Any, _: int, at: datetime) -> Sequence[events.Event | None]:
        error = await self._failure(event.failure)
        details = getattr(error, "details", ())
        self.result = Result.model_validate(details[0]) if details else None
        ending = ending_of_error(event.failure.application_failure_info.type)
        return self._end(ending, self.result.reason if self.result else str(error), at)

    async def _workflow_execution_canceled(self, event: Any, _: int, at: datetime) -> Sequence[events.Event | None]:
        return self._end("cancelled", self.status.reason if self.status else None, at)

    async def _workflow_execution_terminated(self, event: Any, _: int, at: datetime) -> Sequence[events.Event | None]:
        if event.reason == CARRY_OVER_REASON:  # Another execution goes on with what was under way.
            return []
        why = f" ({one_line(event.reason)})" if event.reason else ""
        return self._end("failed", f"{self.agent}: the run was terminated{why}, so nothing was undone.", at)

    async def _workflow_execution_timed_out(self, event: Any, _: int, at: datetime) -> Sequence[events.Event | None]:
        return self._end(
            "failed", f"{self.agent}: the workflow's own time-out ended the run, so nothing was undone.", at
        )

    async def _take_start(self, raw: RawValue) -> None:
        started = unpack(StartResult, raw)
        self.manifest, self.given = started.manifest, await self._values.get_messages(started.messages)

    def _close(self, event: Any, outcome: WorkResult | Failure, at: datetime) -> list[events.Event | None]:
        self._ids.pop(event.scheduled_event_id, None)
        scheduled = self._open.pop(event.scheduled_event_id, None)
        return [scheduled.closing(outcome, at)] if scheduled else []

    def _end(self, status: Ending, reason: str | None, at: datetime) -> list[events.Event | None]:
        """Return the events that end the run: those of the activities that it interrupts, and then `RunEnded`."""
        unfinished = [*self._open.values(), *self._passed_on.values()]
        cut_short = [scheduled.closing(INTERRUPTED, at) for scheduled in reversed(unfinished)]
        self._open, self._passed_on = {}, {}
        return [
            *cut_short,
            events.RunEnded(run=self.run, at=at, status=status, reason=reason, usage=self.usage),
        ]

    async def _raw(self, payloads: Sequence[Payload]) -> list[RawValue]:
        return await self._converter.decode(payloads, [RawValue] * len(payloads))

    async def _failure(self, failure: Any) -> BaseException:
        copy = type(failure)()  # Decoding changes it in place.
        copy.CopyFrom(failure)
        return await self._converter.decode_failure(copy)


def _json(raw: RawValue) -> Any:
    """Return a payload's JSON value, or the start of its text if it is malformed or too deep."""
    text = raw.payload.data.decode(errors="replace")
    try:
        value = json.loads(text or "null")
        Message(type="", data=value).model_dump_json()  # Too deep a value would break the trace's own JSON.
        return clean_json(value)
    except (ValueError, RecursionError):
        return one_line(clean(text), 1000)

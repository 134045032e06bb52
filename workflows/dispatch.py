"""Schedules the activities that do a run's work, and reports the events that they stand for."""

import asyncio
from datetime import timedelta
from typing import Any, Literal, TypeVar

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from goalward._sdk.wait_condition import wait_until
from goalward.core.copying import with_fields
from goalward.core.limits import ENGINE, HEARTBEAT_TIMEOUT, MAX_SPARE_ATTEMPTS
from goalward.core.text.display import one_line
from goalward.ledger.activity_events import INTERRUPTED, ScheduledActivity, failure_of
from goalward.ledger.apply import apply
from goalward.ledger.facts import Closed, Scheduled
from goalward.ledger.state import Ledger
from goalward.protocol.base_work import EffectWork, WorkResult
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.record import pack, unpack
from goalward.protocol.span_ids import span_around
from goalward.protocol.supervision import MAX_SECONDS
from goalward.protocol.tenants import priority_of
from goalward.protocol.tool_work import BeforeToolWork, ScreenWork, ToolWork
from goalward.protocol.usage import Spend
from goalward.protocol.work import (
    ACTION_QUEUE_SUFFIX,
    AnyWork,
    BodyWork,
    CheckWork,
    ModelResult,
    ModelWork,
    ObserveWork,
    SaveTurnWork,
    StartResult,
    StartWork,
    WorkOrder,
)

from .capacity import Capacity, NotScheduled, weight
from .reporting.reporter import Reporter
from .rerouting import TIME_TO_TAKE, Offer, next_offer
from .scope import Scope

R = TypeVar("R", bound=WorkResult)

OnStop = Literal["abandon", "await_bill", "finish"]
"""What becomes of an activity whose scope stops: it is cancelled, cancelled and asked what it spent, or awaited."""

# An activity enforces its own time-out, and does not count time for which other code held its loop. Temporal's
# time-out is only the backstop.
_TIMEOUT_SLACK = 600
_FIRST_TASK = 3
"""The history length in a first task, unless an earlier one was lost or a signal has come."""
_CANCELLATION = workflow.ActivityCancellationType


class Dispatcher:
    """Schedules a run's activities, with the time-outs, retries and rerouting that they all share."""

    def __init__(self, reporter: Reporter, capacity: Capacity, ledger: Ledger) -> None:
        self._ledger = ledger
        self._reporter = reporter
        self._capacity = capacity
        self.heartbeat_timeout = HEARTBEAT_TIMEOUT
        self.shared_fields: dict[str, Any] = {}
        """What all the run's work has in common, by the names of `Work`'s fields."""
        self.priority = priority_of(reporter.run)
        self.run_span: str | None = None
        """Set if the run has OpenTelemetry spans of its own. Otherwise all its work is inside its caller's span."""

    async def perform(
        self,
        scope: Scope,
        work: AnyWork,
        result_type: type[R],
        *,
        name: str,
        activity_id: str,
        summary: str,
        on_stop: OnStop = "abandon",
    ) -> R:
        """Run one activity and return its result, or raise a FailureError that holds what this activity spent.

        Temporal does not compare inputs on replay, so `activity_id` must say what the work is. Otherwise a changed
        plan would silently take another action's result.
        """
        await self._capacity.pace(_weight_of(work))
        if scope.failure:
            raise NotScheduled(scope.failure)
        scheduled = ScheduledActivity(self._reporter.run, work, workflow.now())
        span = {"traceparent": span_around(self.run_span, work)} if self.run_span else {}
        offer = Offer(work.model_copy(update={**self.shared_fields, **span}))
        handle, signals = self._schedule(offer, name, activity_id, summary, on_stop), self._capacity.signals

        def was_signalled() -> bool:
            return self._capacity.signals != signals

        apply(self._ledger, Scheduled(work))
        self._reporter.notify(scheduled.opening())
        outcome: R | Failure | None = None
        try:
            while outcome is None:
                await (Scope() if on_stop == "finish" else scope).until(handle.done)
                try:
                    outcome = unpack(result_type, handle.result())
                except ActivityError as error:
                    if following := await next_offer(scope, self._reporter, offer, error, was_signalled):
                        signals = self._capacity.signals
                        await self._capacity.pace(_weight_of(work))
                        offer, handle = following, self._schedule(following, name, activity_id, summary, on_stop)
                    else:
                        outcome = failure_of(error.cause, isinstance(work, EffectWork) and work.side_effect)
        except FailureError as stopped:
            handle.add_done_callback(_ignore_error)
            handle.cancel()
            apply(self._ledger, Closed(work, INTERRUPTED))
            self._reporter.notify(scheduled.closing(INTERRUPTED, workflow.now()))
            spend = await _spent_before_cancel(handle) if on_stop == "await_bill" else Spend()
            raise FailureError(with_fields(stopped.failure, spend=spend)) from None
        apply(self._ledger, Closed(work, outcome))
        self._reporter.notify(scheduled.closing(outcome, workflow.now()))
        if isinstance(outcome, Failure):
            raise FailureError(outcome)
        return outcome

    async def load_agent(self, scope: Scope, work: StartWork) -> StartResult:
        """Return the agent's manifest and the run's first messages.

        This worker is asked first, in a local activity, which saves a round trip. If it cannot answer, another one may.
        Temporal does not count the workers that die in a local activity, so only the run's first task tries that.
        """
        summary = "Check the input and load the agent"
        if workflow.info().get_current_history_length() == _FIRST_TASK and (found := await _load_here(work, summary)):
            return found
        return await self.perform(scope, work, StartResult, name="start", activity_id="start-again", summary=summary)

    async def save_turn(self, work: SaveTurnWork) -> None:
        """Save a turn in a local activity, which keeps its text out of history. An ordinary one outwaits the store."""
        summary = "Add the turn to its conversation"
        try:
            await _run_here(work, "save turn", summary)
        except (ActivityError, ApplicationError):
            await self.perform(Scope(), work, WorkResult, name="save turn", activity_id="save-again", summary=summary)

    def _schedule(
        self, offer: Offer, name: str, activity_id: str, summary: str, on_stop: OnStop
    ) -> workflow.ActivityHandle[Any]:
        work = offer.work
        # A side effect that must not start again waits for people and timers inside its activity.
        may_wait_long = isinstance(work, BodyWork) and work.side_effect and not work.idempotent
        may_wait_long |= isinstance(work, EffectWork) and work.is_only_own_time
        may_wait_long |= isinstance(work, ModelWork) and self.priority.fairness_key is not None  # For its limits.
        slack = MAX_SECONDS if may_wait_long else _TIMEOUT_SLACK
        shared_queue = workflow.info().task_queue + ACTION_QUEUE_SUFFIX if isinstance(work, BodyWork) else None
        return workflow.start_activity(
            name,
            pack(WorkOrder(engine=ENGINE, work=work)),
            result_type=RawValue,
            activity_id=activity_id,
            summary=one_line(summary, 60) or None,
            priority=self.priority,
            task_queue=offer.address or shared_queue,
            schedule_to_start_timeout=TIME_TO_TAKE if offer.address else None,
            start_to_close_timeout=timedelta(seconds=work.timeout + slack),
            heartbeat_timeout=timedelta(seconds=self.heartbeat_timeout),
            # This is for attempts that are lost. One that fails sets its own delay, and says when it is the last.
            retry_policy=RetryPolicy(
                initial_interval=timedelta(seconds=0.1),
                backoff_coefficient=1.1,
                maximum_interval=timedelta(seconds=5),
                maximum_attempts=work.retry.attempts + MAX_SPARE_ATTEMPTS,
            ),
            cancellation_type=(
                _CANCELLATION.WAIT_CANCELLATION_COMPLETED if on_stop == "await_bill" else _CANCELLATION.TRY_CANCEL
            ),
        )


async def _run_here(work: AnyWork, name: str, summary: str) -> RawValue:
    """Run the work once as a local activity, on the worker that has this workflow task."""
    raw: RawValue = await workflow.execute_local_activity(
        name,
        pack(WorkOrder(engine=ENGINE, work=work)),
        result_type=RawValue,
        activity_id=f"{name} {ENGINE}",  # A replay compares it, so another engine's record never passes for this one's.
        summary=summary,
        start_to_close_timeout=timedelta(seconds=work.timeout),
        retry_policy=RetryPolicy(maximum_attempts=1),
    )
    return raw


async def _load_here(work: StartWork, summary: str) -> StartResult | None:
    """Load the agent in a local activity. Returns None if this worker cannot; raises FailureError for bad input."""
    try:
        raw = await _run_here(work, "start", summary)
    except (ActivityError, ApplicationError) as error:
        failure = failure_of(error.cause if isinstance(error, ActivityError) else error)
        if failure.kind == "invalid":
            raise FailureError(failure) from None
        return None
    return unpack(StartResult, raw)


def _weight_of(work: AnyWork) -> int:
    if isinstance(work, BodyWork | CheckWork):
        return weight(*(message.data for message in work.messages))
    if isinstance(work, ObserveWork):
        return weight(*(message.data for check in work.checks for message in check.messages))
    if isinstance(work, ToolWork | ScreenWork | BeforeToolWork):
        return weight(work.use.arguments)
    return 2 * weight()  # A model's request names its messages, and holds only the start of its prompt.


async def _spent_before_cancel(call: "asyncio.Future[Any]") -> Spend:
    """Return what a cancelled model call counts against the budget. It has no usage, since its event showed none."""
    await wait_until(call.done)
    if call.cancelled():
        return Spend()
    error = call.exception()
    outcome = failure_of(error.__cause__) if error else unpack(ModelResult, call.result())
    return Spend(charged=outcome.spend.charged)


def _ignore_error(task: "asyncio.Future[Any]") -> None:
    """Read an abandoned activity's error, so that asyncio does not log it as never retrieved."""
    if not task.cancelled():
        task.exception()

"""The one place that schedules activities."""

import asyncio
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from goalward.derived.activity_events import INTERRUPTED, failure_of
from goalward.derived.activity_events import ScheduledActivity as Begun
from goalward.records.base import pack, unpack
from goalward.records.failure import Failure, FailureError
from goalward.records.usage import Spend
from goalward.records.work import ACTION_QUEUE_SUFFIX, AnyWork, BodyWork, EffectWork, ModelWork, StartWork
from goalward.records.work import ModelResult as Replied
from goalward.records.work import StartResult as Started
from goalward.records.work import WorkResult as Done
from goalward.text.display import one_line

from .limits import HEARTBEAT_TIMEOUT, MAX_LOST_ATTEMPTS, MAX_PASSES
from .reporter import Reporter
from .scope import Scope

D = TypeVar("D", bound=Done)

# The activity enforces its own time-out, and does not count time for which other code held its loop.
# Temporal's is only the backstop.
_TIMEOUT_SLACK = 600
_AWAIT_CANCEL = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED


async def perform(
    reporter: Reporter,
    scope: Scope,
    work: AnyWork,
    answer: type[D],
    *,
    name: str,
    activity_id: str,
    summary: str,
    finish: bool = False,
) -> D:
    """Run one activity, or raise FailureError. With `finish`, a stopped scope still waits for it.

    Temporal does not compare inputs on replay, so `activity_id` must say what the work is: otherwise
    a changed plan would silently take another action's result.
    """
    scope.check()
    begun = Begun(reporter.run, work, workflow.now())
    queue = workflow.info().task_queue + ACTION_QUEUE_SUFFIX if isinstance(work, BodyWork) else None
    budgeted = isinstance(work, ModelWork) and work.allowance_usd is not None
    handle = workflow.start_activity(
        name,
        pack(work),
        result_type=RawValue,
        activity_id=activity_id,
        summary=one_line(summary, 60) or None,
        task_queue=queue,
        start_to_close_timeout=timedelta(seconds=work.timeout + _TIMEOUT_SLACK),
        heartbeat_timeout=timedelta(seconds=HEARTBEAT_TIMEOUT),
        retry_policy=_policy(work),
        cancellation_type=_AWAIT_CANCEL if budgeted else workflow.ActivityCancellationType.TRY_CANCEL,
    )
    reporter.emit(begun.opening())
    outcome: D | Failure
    try:
        await (Scope() if finish else scope).until(handle.done)
        outcome = unpack(answer, handle.result())
    except ActivityError as error:
        outcome = failure_of(error.cause, isinstance(work, EffectWork) and work.side_effect)
    except FailureError:
        handle.add_done_callback(_ignore_error)
        handle.cancel()
        reporter.emit(begun.closing(INTERRUPTED, workflow.now()))
        if budgeted:
            reporter.budget.spend += await _spent_before_cancel(handle)
        raise
    reporter.emit(begun.closing(outcome, workflow.now()))
    if isinstance(outcome, Failure):
        raise FailureError(outcome)
    return outcome


async def load_definition(reporter: Reporter, scope: Scope, work: StartWork) -> Started:
    """Ask this worker first, which saves a round trip; another one may have what this one lacks."""
    summary = "Check the input and load the agent"
    try:
        raw = await workflow.execute_local_activity(
            "start",
            pack(work),
            result_type=RawValue,
            activity_id="start",
            summary=summary,
            start_to_close_timeout=timedelta(seconds=work.timeout),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        return unpack(Started, raw)
    except (ActivityError, ApplicationError) as error:
        failure = failure_of(error.cause if isinstance(error, ActivityError) else error)
        if failure.kind == "invalid":
            raise FailureError(failure) from None
    return await perform(reporter, scope, work, Started, name="start", activity_id="start-again", summary=summary)


async def _spent_before_cancel(call: "asyncio.Future[Any]") -> Spend:
    await workflow.wait_condition(call.done)
    if call.cancelled():
        return Spend()
    error = call.exception()
    outcome = failure_of(error.__cause__) if error else unpack(Replied, call.result())
    return Spend(charged=outcome.spend.charged)


def _policy(work: AnyWork) -> RetryPolicy:
    """Lost workers get attempts of their own. The activity tells them from failures and stops on time."""
    backoff = max(work.retry.backoff, 0.001)
    return RetryPolicy(
        initial_interval=timedelta(seconds=backoff),
        backoff_coefficient=2,
        maximum_interval=timedelta(seconds=backoff * 32),
        maximum_attempts=work.retry.attempts + MAX_LOST_ATTEMPTS + MAX_PASSES,
    )


def _ignore_error(task: "asyncio.Future[Any]") -> None:
    if not task.cancelled():
        task.exception()

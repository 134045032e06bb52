"""The one dynamic activity, which hands each kind of work to its handler.

Being dynamic lets history show users' own names for actions and tools.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from pydantic_core import from_json, to_json
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from goalward._sdk.temporal_errors import PlainError
from goalward.activities.actions import act, undo
from goalward.activities.answers import check_form, check_message, read_answer
from goalward.activities.ask_model import call_model
from goalward.activities.ask_planner import propose_plan
from goalward.activities.attempt_rules import AttemptFailed, AttemptIsStale, CodeNotOnWorker, InputDoesNotFit, MustWait
from goalward.activities.attempts import Attempt
from goalward.activities.check_input import check_input
from goalward.activities.declared_agents import brief, read_reply
from goalward.activities.effect_guard import remember, tell_applied
from goalward.activities.evaluate_conditions import observe
from goalward.activities.heartbeats import beat_until_sent
from goalward.activities.list_items import join_list, split_list
from goalward.activities.load_result import load_result
from goalward.activities.recorded_work import Handler, replay_work
from goalward.activities.referrals import referral_for, referral_if_parked
from goalward.activities.run_tool import call_tool
from goalward.activities.screen_call import screen
from goalward.activities.send_notice import send_notice
from goalward.activities.start import start
from goalward.activities.turn_history import save_turn, send_next_turn
from goalward.activities.worker_state import WorkerState
from goalward.activities.workflow_tools import before_workflow_tool, keep_result
from goalward.core.limits import ENGINE, INLINE_BYTES
from goalward.core.secrets import scrub
from goalward.core.span_context import inside_span
from goalward.core.text.display import one_line
from goalward.protocol.attempt_progress import JobOutcome
from goalward.protocol.failure import Failure
from goalward.protocol.record import raw_json, unpack
from goalward.protocol.work import WorkOrder

logger = logging.getLogger("goalward")

_HANDLERS: dict[str, Handler] = {
    "start": start,
    "observe": observe,
    "plan": propose_plan,
    "action": act,
    "undo": undo,
    "answer": read_answer,
    "message": check_message,
    "form": check_form,
    "split": split_list,
    "join": join_list,
    "model": call_model,
    "tool": call_tool,
    "screen": screen,
    "remember": remember,
    "load": load_result,
    "save_turn": save_turn,
    "next_turn": send_next_turn,
    "brief": brief,
    "reply": read_reply,
    "keep": keep_result,
    "before_tool": before_workflow_tool,
    "check": check_input,
    "notice": send_notice,
}
_STOPPING = "its worker was stopping"
_SECONDS_TO_CARRY_OVER = 5


def dynamic_activity(worker: WorkerState) -> Callable[[Sequence[RawValue]], Awaitable[RawValue]]:
    """Return the activity function that does every kind of work on this worker."""

    @activity.defn(dynamic=True)
    async def perform(args: Sequence[RawValue]) -> RawValue:
        order = unpack(WorkOrder, args[0])
        attempt, task = Attempt(order.work, worker.client), asyncio.current_task()
        if order.engine != ENGINE:
            worker.on_older_work()
            with contextlib.closing(attempt):
                raise attempt.requeue("its run has yet to be carried over to this Goalward", _SECONDS_TO_CARRY_OVER)
        assert task is not None
        worker.running[task] = attempt
        try:
            ending = await _carry_out(worker, attempt)
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            if attempt.handed_back:
                ending = attempt.requeue(_STOPPING)
            elif why and (why.not_found or why.timed_out) and not why.cancel_requested:
                ending = _given_up(attempt)
            else:
                raise
        finally:
            attempt.close()
            del worker.running[task]
        if isinstance(ending, ApplicationError):
            raise ending  # Out here it has no cause or context that could carry a secret into history.
        if _is_large(ending) and not attempt.info.is_local:
            beat_until_sent(worker.client, attempt.progress, attempt.beat_seconds, task)
        return raw_json(ending)

    return perform


def _given_up(attempt: Attempt) -> ApplicationError:
    """Return the error for an attempt that Temporal no longer counts. The SDK would log its cancel with a traceback."""
    problem = "Temporal has given it up, or its run has ended"
    if attempt.playback is None:  # A replay that has found a difference is stopped in this way.
        logger.warning("%s: attempt %d no longer counts, as %s.", attempt.info.activity_type, attempt.number, problem)
    return PlainError(problem, type="CancelledError", category=ApplicationErrorCategory.BENIGN)


async def _carry_out(worker: WorkerState, attempt: Attempt) -> str | ApplicationError:
    """Return the JSON of the activity's result, or the error to raise."""
    if parked := await referral_if_parked(worker, attempt):
        return attempt.refer(parked)
    try:
        if worker.is_stopping and attempt.info.task_queue == worker.inbox.address:
            raise CodeNotOnWorker(_STOPPING)
        if attempt.info.is_local:
            outcome = await _do_work(worker, attempt)
        else:
            outcome = await worker.jobs.outcome(attempt, lambda: _do_work(worker, attempt), _may_not_arrive)
    except CodeNotOnWorker as lack:
        return await _pass_on(worker, attempt, lack)
    except MustWait as wait:
        return attempt.requeue(str(wait), wait.seconds)
    except AttemptIsStale:
        problem = "Temporal had given it up before it could start"
        logger.warning("%s: attempt %d is dropped, as %s.", attempt.info.activity_type, attempt.number, problem)
        return attempt.fail(AttemptFailed("crash", problem))  # Temporal ignores this.
    attempt.began = outcome.began
    attempt.note(spend=outcome.spend)
    if failure := outcome.failure:
        attempt.mark.add(failure.untrusted)
        attempt.hook_notes = failure.hook_notes
        how: dict[str, Any] = {"retryable": outcome.retryable, "wait": outcome.wait, "model_fault": failure.model_fault}
        return attempt.fail(AttemptFailed(failure.kind, failure.message, where=failure.where, **how))
    assert outcome.result is not None
    if outcome.applied:
        attempt.reporting_since = time.monotonic()
        await tell_applied(worker, attempt, outcome.applied)
    if attempt.number == 1:
        return outcome.result
    return to_json(from_json(outcome.result) | {"tries": attempt.facts.tries}).decode()


async def _do_work(worker: WorkerState, attempt: Attempt) -> JobOutcome:
    """Run the work's handler. This may outlive the attempt, for a later one to join."""
    try:
        async with worker.suspects.admitted(attempt):
            # If the one worker that it was offered to dies, only a heartbeat tells the run that it had begun.
            await (attempt.confirm() if attempt.info.task_queue == worker.inbox.address else attempt.confirm_if_late())
            handler, find = _HANDLERS[attempt.work.kind], worker.find_playback
            with inside_span(attempt.work.traceparent):
                done = await (
                    replay_work(worker, attempt, find, handler) if find else handler(worker, attempt, attempt.work)
                )
        result, spend = attempt.stamped(done).model_dump_json(), attempt.progress.spend
        return JobOutcome(result=result, began=attempt.began, spend=spend, applied=attempt.applied)
    except (CodeNotOnWorker, AttemptIsStale, MustWait):
        raise
    except AttemptFailed as failed:
        error = failed
    except Exception as bug:
        error = AttemptFailed("error", f"Goalward could not do this: {bug!r}")
        logger.error("%s: %s", attempt.info.activity_type, one_line(scrub(str(error)), 2000))
    finally:
        attempt.is_over = True
    message = one_line(scrub(str(error)), 2000)
    return JobOutcome(
        failure=attempt.stamped(
            Failure(kind=error.kind, message=message, where=error.where, model_fault=error.model_fault)
        ),
        retryable=error.retryable,
        wait=error.wait,
        began=attempt.began or attempt.progress.unknown,
        spend=attempt.progress.spend,
    )


async def _pass_on(worker: WorkerState, attempt: Attempt, lack: CodeNotOnWorker) -> ApplicationError:
    """Return the error that sends the work to another worker, or that fails it if there is none."""
    if referral := await referral_for(worker, attempt, lack):
        return attempt.refer(referral)
    return attempt.fail(AttemptFailed("invalid" if isinstance(lack, InputDoesNotFit) else "missing", str(lack)))


def _may_not_arrive(outcome: JobOutcome) -> bool:
    """Return whether the outcome is so large that reporting it may fail, so that the store should keep it too."""
    return _is_large(outcome.result or "")


def _is_large(result: str) -> bool:
    """Return whether the SDK may move this result through the store. A codec or multi-byte text may add to its size."""
    return len(result) >= INLINE_BYTES // 4

"""Takes the calls that bodies send, makes each one once, and keeps its result in the step's journal."""

import asyncio

from temporalio import workflow

from goalward.derived.keys import sub_run_root
from goalward.limits import MAX_CALLS_PER_STEP, MAX_MESSAGE_BYTES, PAGE_BYTES
from goalward.records.bridge import CallBatch, Caller, ChangesQuery, JournalChanges, NewCall
from goalward.records.calls import AskModel, CallResult, CallTool, Sleep
from goalward.records.failure import Failure, FailureError
from goalward.records.work import ToolUse

from ..capacity import HISTORY_IS_FULL
from ..state.run_state import RunState
from ..state.step_state import StepState, Subscriber
from .deliveries import DeliveryLoops
from .sleeps import sleep
from .sub_runs import run_agent
from .tool_calls import use_tool
from .tool_loop import ToolLoop

_TOO_MANY_CALLS = Failure(
    kind="limit", message=f"an action may make {MAX_CALLS_PER_STEP:,} calls; split it into several"
)


class CallRunner:
    """Handles the signals and queries by which the run's bodies make calls and fetch results."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._deliveries = DeliveryLoops(run)

    def receive(self, batch: CallBatch) -> None:
        """Start the calls that the journal does not know, and send the results to this batch's caller from now on."""
        step = self._run.step_of(batch.caller.body)
        if step is None or _is_from_before_reset(batch.caller) or _is_superseded(batch.caller, step):
            return
        if step.subscriber is None or step.subscriber.caller != batch.caller:
            if batch.caller.failures and _is_first_since_failure(batch.caller, step):
                step.journal.forget_failed_tools(batch.seen)
            step.subscriber = Subscriber(batch.caller, min(batch.seen, step.journal.version))
        step.subscriber.last_batch = max(step.subscriber.last_batch, batch.number)
        for key in batch.awaits:
            step.journal.send_again(key, step.subscriber.seen)
        for call in batch.calls:
            if call.key in step.journal:
                step.journal.send_again(call.key, step.subscriber.seen)
            else:
                # The SDK keeps every task of a workflow alive.
                asyncio.create_task(self._make(step, call, step.journal.begin(call.key, call.request)))  # noqa: RUF006
        self._deliveries.serve(batch.caller.address)

    def changes(self, query: ChangesQuery) -> JournalChanges:
        """Answer a body that fetches results itself. Unlike a signal and a delivery, a query costs no history."""
        step = self._run.step_of(query.body)
        if step is None:
            return JournalChanges(version=query.after)
        changes = step.journal.changes(query.after, PAGE_BYTES, at_least_one=True, is_retry=query.failures > 0)
        return changes if changes.more else changes.model_copy(update={"under_way": step.journal.under_way})

    async def _make(self, step: StepState, call: NewCall, number: int) -> None:
        """Make one call, and put its result or its failure into the journal."""
        try:
            if number > MAX_CALLS_PER_STEP:
                raise FailureError(_TOO_MANY_CALLS)
            if step.ending and not step.scope.failure:  # It has gone over the budget by `ctx.spend`.
                await step.scope.until(lambda: not step.is_working)
                raise FailureError(step.ending)
            result = await self._dispatch(step, call, f"{step.label}.{number}")
        except FailureError as error:
            result = CallResult(failure=error.failure)
        except Exception as error:  # Left alone, the body would wait for this call until its time-out.
            result = CallResult(failure=Failure(kind="error", message=f"Goalward could not make the call: {error!r}"))
        if result.failure:
            step.note_failure(result.failure)
        if result.failure in (_TOO_MANY_CALLS, HISTORY_IS_FULL):
            step.refusal = result.failure
        step.journal.end(call.key, result)

    async def _dispatch(self, step: StepState, call: NewCall, ref: str) -> CallResult:
        run, request = self._run, call.request
        if isinstance(request, AskModel):
            return await ToolLoop(run, step, ref, call.key, request, run.peers(call.peers)).run()
        if isinstance(request, CallTool):
            use = ToolUse(**step.where, ref=ref, id=ref, tool=request.tool.name, arguments=request.arguments)
            # `max_result_bytes` protects a model's context, and no model reads this result.
            return CallResult(value=(await use_tool(run, step, request.tool, use, MAX_MESSAGE_BYTES)).value)
        if isinstance(request, Sleep):
            await sleep(run, step, ref, request)
            return CallResult()
        root = sub_run_root(step.key, call.key)
        return CallResult(value=await run_agent(run, step, root, request, run.peers(call.peers)))


def _is_from_before_reset(caller: Caller) -> bool:
    """Return whether a reset carried this signal over from the execution that it abandoned.

    The new execution has another id, but it also replays the old one's history up to the reset, where the old id was
    right. So a refusal is recorded as a patch marker, and a replay refuses only where it finds one.
    """
    info = workflow.info()
    if caller.execution == info.run_id and not workflow.unsafe.is_replaying():  # A Replayer has the old id.
        return False
    return workflow.patched(f"drop-{caller.execution[-12:]}-{info.get_current_history_length()}")


def _is_superseded(caller: Caller, step: StepState) -> bool:
    """Return whether a later attempt at the same body has called already."""
    known = step.subscriber.caller if step.subscriber else None
    return known is not None and known.execution == caller.execution and known.attempt > caller.attempt


def _is_first_since_failure(caller: Caller, step: StepState) -> bool:
    """Return whether this is the first attempt to call since the body last failed.

    An attempt that only follows a lost worker is not, and must get the same results as before.
    """
    return step.subscriber is None or step.subscriber.caller.failures != caller.failures

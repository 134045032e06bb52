"""Takes the calls that bodies send, makes each one once, and puts its result into the frame's outbox."""

import asyncio
from datetime import datetime

from temporalio import workflow

from goalward.core.copying import with_fields
from goalward.core.limits import MAX_CALLS_PER_STEP, MAX_MESSAGE_BYTES, PAGE_BYTES
from goalward.ledger.apply import call_key
from goalward.ledger.facts import Called
from goalward.protocol.bridge import CallBatch, Caller, Changes, ChangesQuery, EarlierCall, NewCall
from goalward.protocol.calls import AskModel, CallResult, CallTool, ChangeFact, RunAgent, Sleep
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.keys import sub_run_root
from goalward.protocol.tool_work import ToolUse
from goalward.protocol.untrusted import joined

from ..calls.deliveries import DeliveryLoops
from ..calls.fact_approvals import await_fact_approval
from ..calls.resets import ResetFilter
from ..calls.sleeps import sleep
from ..calls.sub_run_calls import entry_for, run_agent
from ..calls.tool_calls import use_tool
from ..calls.tool_request import ToolRequest
from ..capacity import HISTORY_IS_FULL
from ..state.frame import Frame, Subscriber
from ..state.run_state import RunState
from .tool_loop import ToolLoop

_TOO_MANY_CALLS = Failure(
    kind="limit", message=f"an action may make {MAX_CALLS_PER_STEP:,} calls; split it into several"
)


class CallRunner:
    """Handles the signals and queries by which the run's bodies make calls and fetch results."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._deliveries = DeliveryLoops(run)
        self._resets = ResetFilter(self._start_calls)

    def receive(self, batch: CallBatch) -> None:
        """Take a batch into the ledger, and make its calls if it is from a body that is at work."""
        frame, entries = self._run.frame_of(batch.caller.body), self._run.ledger.entries
        new = [call.key for call in batch.calls if call_key(batch.frame, call.key) not in entries]
        self._run.note(Called(batch, workflow.now()))
        if frame:
            frame.new_calls += new
            self._resets.pass_on(batch)

    def changes(self, query: ChangesQuery) -> Changes:
        """Answer a body that fetches results itself. Unlike a signal and a delivery, a query costs no history."""
        frame = self._run.frame_of(query.body)
        if frame is None:
            return Changes(version=query.after)
        changes = frame.outbox.changes(query.after, PAGE_BYTES, at_least_one=True, is_retry=query.failures > 0)
        earlier = tuple(
            EarlierCall(key=entry.key.partition(":")[2], likeness=entry.asked.likeness, branch=entry.asked.branch)
            for entry in (self._run.ledger.calls_of(frame.id) if query.wants_earlier else ())
            if entry.asked
        )
        under_way = () if changes.more else tuple(frame.outbox.under_way)
        return with_fields(changes, under_way=under_way, earlier=earlier)

    def _start_calls(self, batch: CallBatch) -> None:
        """Start the calls that the outbox does not know, and send the results to this batch's caller from now on."""
        frame = self._run.frame_of(batch.caller.body)
        if frame is None or frame.id != batch.frame or _is_superseded(batch.caller, frame):
            return
        outbox, keys = frame.outbox, [call.key for call in batch.calls]
        if frame.subscriber is None or frame.subscriber.caller != batch.caller:
            if batch.caller.failures and _is_first_since_failure(batch.caller, frame):
                outbox.drop_failed_tools(batch.seen)
            frame.subscriber = Subscriber(batch.caller, min(batch.seen, outbox.version))
            frame.claims.calls, frame.new_calls = set(), [key for key in frame.new_calls if key in keys]
        subscriber, earlier = frame.subscriber, self._run.ledger.calls_of(frame.id) if batch.reused else []
        reused = (entry.key.partition(":")[2] for start, end in batch.reused for entry in earlier[start:end])
        frame.claims.calls.update(keys, batch.awaits, reused)
        is_new_batch = batch.number > subscriber.last_batch
        if batch.number >= subscriber.last_batch:
            subscriber.last_batch, subscriber.settled_at = batch.number, batch.seen if batch.is_settled else None
            subscriber.is_beside_run = batch.is_beside_run
        if batch.awaits_no_others and is_new_batch:
            subscriber.seen = outbox.version
        for key in batch.awaits:
            outbox.send_again(key, subscriber.seen)
        for call in batch.calls:
            if call.key in outbox:
                outbox.send_again(call.key, subscriber.seen)
            else:
                outbox.begin(call.key)
                asyncio.create_task(self._make(frame, call))  # noqa: RUF006  (The SDK keeps every task alive.)
        self._deliveries.serve(batch.caller.address)

    async def _make(self, frame: Frame, call: NewCall) -> None:
        """Make one call, and put its result or its failure into the outbox."""
        number, asked = frame.number_for(call.key), self._run.ledger.entries[call_key(frame.id, call.key)].asked
        if untrusted := joined(call.request.untrusted, asked.untrusted if asked else ()):
            call = with_fields(call, request=with_fields(call.request, untrusted=untrusted))
        try:
            if number > MAX_CALLS_PER_STEP:
                raise FailureError(_TOO_MANY_CALLS)
            if frame.ending and not frame.scope.failure:  # It has gone over the budget by `ctx.spend`.
                await frame.scope.until(lambda: not frame.is_working)
                raise FailureError(frame.ending)
            result = await self._dispatch(frame, call, f"{frame.label}.{number}")
        except FailureError as error:
            result = CallResult(failure=error.failure)
        except Exception as error:  # Left alone, the body would wait for this call until its time-out.
            result = CallResult(failure=Failure(kind="error", message=f"Goalward could not make the call: {error!r}"))
        if result.failure:
            frame.note_failure(result.failure)
            if isinstance(call.request, CallTool):
                frame.failures[f"{frame.label}.{number}"] = result.failure
        if result.failure in (_TOO_MANY_CALLS, HISTORY_IS_FULL):
            frame.refusal = result.failure
        if untrusted := joined(untrusted, result.untrusted, result.failure.untrusted if result.failure else ()):
            result = with_fields(result, untrusted=untrusted)
        frame.outbox.end(call.key, result, isinstance(call.request, CallTool))

    async def _dispatch(self, frame: Frame, call: NewCall, ref: str) -> CallResult:
        run, request = self._run, call.request
        if isinstance(request, AskModel):
            return await ToolLoop(run, frame, ref, call, request).run()
        if isinstance(request, CallTool):
            use = ToolUse(**frame.where, ref=ref, id=ref, tool=request.tool.name, arguments=request.arguments)
            # `max_result_bytes` protects a model's context, and no model reads this result.
            wanted = ToolRequest(
                request.tool,
                use,
                call.key,
                MAX_MESSAGE_BYTES,
                request.untrusted,
                peers=call.peers,
                cleared_for=frame.cleared_for,
            )
            result = await use_tool(run, frame, wanted)
            return CallResult(value=result.value, untrusted=result.untrusted)
        if isinstance(request, RunAgent):
            entry = entry_for(frame, sub_run_root(frame.key, call.key), f"{call.key}/", request)
            outcome = await run_agent(run, frame, entry, request, run.peers(call.peers))
            return CallResult(value=outcome.value, untrusted=outcome.untrusted)
        # The ledger has the value of `ctx.once` or of a fact, and the end of a sleep, as it was first asked for.
        recorded = run.ledger.entries[call_key(frame.id, call.key)].outcome
        assert recorded is not None
        if isinstance(request, ChangeFact):
            await await_fact_approval(run, frame, ref, call.key, with_fields(request, value=recorded.value))
        if isinstance(request, Sleep):
            is_announced = frame.resumed is not None and call.key in frame.resumed.numbers
            await sleep(run, frame, ref, datetime.fromisoformat(recorded.value), is_announced)
            return CallResult()
        return CallResult(value=recorded.value)


def _is_superseded(caller: Caller, frame: Frame) -> bool:
    """Return whether a later attempt at the same body has called already."""
    known = frame.subscriber.caller if frame.subscriber else None
    return known is not None and known.execution == caller.execution and known.attempt > caller.attempt


def _is_first_since_failure(caller: Caller, frame: Frame) -> bool:
    """Return whether this is the first attempt to call since the body last failed.

    An attempt that only follows a lost worker is not, and must get the same results as before.
    """
    return frame.subscriber is None or frame.subscriber.caller.failures != caller.failures

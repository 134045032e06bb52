"""Gives a run's steering messages to its tool loops, and accounts for those that none has read."""

import json

from temporalio import workflow

from goalward.core.copying import with_fields
from goalward.ledger.steering_queue import SteeringQueue
from goalward.protocol import keys
from goalward.protocol.base_work import WorkResult
from goalward.protocol.conversation_records import PATIENCE_KEY, is_valid_id, room_for_message
from goalward.protocol.events import Steered
from goalward.protocol.failure import CANCELLED, OUT_OF_MONEY, STOPPED, Failure, FailureError
from goalward.protocol.hook_records import has_method
from goalward.protocol.record import digest
from goalward.protocol.steering import NEXT_TURN, NOT_READ, Steer
from goalward.protocol.work import NextTurnWork

from ..calls.input_checks import check_steering
from ..calls.model_requests import ModelRequests
from ..capacity import Capacity, weight
from ..reporting.reporter import Reporter
from ..scope import Scope
from ..state.run_state import RunState
from .loop_history import LoopHistory


async def read_steering(requests: ModelRequests, history: LoopHistory, place: str) -> None:
    """Add the messages that come before the request at this place: those that the call has read before, then new ones.

    It adds none once that request's reply is recorded. So a later try has each message at its old place, or, if it has
    taken another way, before its first new request.
    """
    run, frame, unread = requests.run, requests.frame, requests.run.steering.unread
    key = keys.numbered(f"{frame.id}:steering", requests.call or "", 0)

    def is_recorded() -> bool:
        return frame.claims.has_result_for(run.ledger, requests.key_for(history.state.chain, place))

    entry = run.ledger.entries.get(key)
    requests.note_read(entry.outcome.untrusted if entry and entry.outcome else ())
    for text in entry.outcome.value[history.state.steering :] if entry and entry.outcome else ():
        if is_recorded():
            return
        history.add_steering([text])
    if not unread or is_recorded():
        return
    ref, texts = f"{requests.ref}.{history.state.replies + 1}", []
    while unread and unread[0].ref in (None, ref) and not frame.scope.failure:
        steer = unread[0]
        checked, verdict = await _checked(requests, steer, ref)
        with frame.working():
            await run.capacity.pace(weight(checked.text))
        if unread and unread[0] is steer:  # Or another loop has read it meanwhile.
            read = {} if checked.problem else {"step": frame.number, "ref": ref, "reuse_key": key, "text": checked.text}
            untrusted = verdict.untrusted if checked.text != steer.text else ()
            _take(
                run.steering, run.reporter, checked.problem, hook_notes=verdict.hook_notes, untrusted=untrusted, **read
            )
            requests.note_read(untrusted)
            texts += [] if checked.problem else [checked.text]
    history.add_steering(texts)


async def _checked(requests: ModelRequests, steer: Steer, ref: str) -> tuple[Steer, WorkResult | Failure]:
    """Return the message as the hooks leave it, and how they ended. One that they do not pass is only dropped."""
    run, frame = requests.run, requests.frame
    if steer.problem or steer.ref or not has_method(run.hooks, "check_input"):  # A replay has it as it was checked.
        return steer, WorkResult()
    requests.checks += 1
    try:
        checked = await check_steering(run, frame, f"{ref}.steering{requests.checks}", steer.text)
    except FailureError as error:
        if error.failure.kind in OUT_OF_MONEY or error.failure.model_fault == "outage" or frame.scope.failure:
            raise
        return with_fields(steer, problem=error.failure.message), error.failure
    return with_fields(steer, text=checked.steering or steer.text), checked


async def settle_steering(queue: SteeringQueue, reporter: Reporter, capacity: Capacity, run: RunState | None) -> None:
    """At a run's end, make each unread message its conversation's next turn, or else note that none has read it.

    Someone who has stopped or cancelled a turn does not want another to begin.
    """
    goes_on = run is not None and run.turn is not None and run.scope.failure not in (STOPPED, CANCELLED)
    while queue.unread:
        steer = queue.unread[0]
        reason = steer.problem or (await _as_next_turn(run, steer) if run and goes_on else NOT_READ)
        await capacity.pace(weight(steer.text))
        _take(queue, reporter, reason)


def _take(queue: SteeringQueue, reporter: Reporter, dropped: str | None, **read: object) -> None:
    steer = queue.unread.popleft()
    fields = {**reporter.stamp(), "text": steer.text, "id": steer.id, "dropped": dropped, **read}
    reporter.record_event(Steered.model_validate(fields))


async def _as_next_turn(run: RunState, steer: Steer) -> str:
    """Send the message to the run's conversation with this turn's options, and return what has become of it."""
    fits = is_valid_id(steer.id, room_for_message(run.resumed.conversation or ""))
    id = steer.id if steer.id and fits else digest(workflow.uuid4().hex)[:12]
    given, options = json.loads(run.resumed.turn_options or "null") or {}, run.manifest.options
    given |= {"tags": options.tags} | ({} if options.patience else {PATIENCE_KEY: 0})
    try:
        await run.dispatcher.perform(
            Scope(),
            NextTurnWork(text=steer.text, id=id, options=given),
            WorkResult,
            name="send next turn",
            activity_id=f"next-turn-{digest(id)[:12]}",
            summary="A steering message that came too late",
        )
    except FailureError:
        return NOT_READ
    return NEXT_TURN

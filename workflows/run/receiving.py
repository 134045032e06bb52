"""Checks each message that is sent to the run, and notes it in the trace. One that fits is kept for a wait."""

from goalward._sdk.wait_condition import wait_until
from goalward.core.copying import with_fields
from goalward.core.limits import MAX_UNREAD_MESSAGES
from goalward.core.text.display import choices, one_line
from goalward.core.text.unicode import clean
from goalward.protocol.base_work import WorkResult
from goalward.protocol.events import MessageReceived
from goalward.protocol.failure import FailureError
from goalward.protocol.references import readable
from goalward.protocol.sent import ENDING, Sent
from goalward.protocol.work import MessageWork

from ..capacity import weight
from ..state.run_state import RunState


async def receive_messages(run: RunState) -> None:
    """Run beside the loop for all of an execution. Messages are checked one by one, so that they keep their order."""
    sent, number = run.sent, 0
    while True:
        await wait_until(lambda: bool(sent.unchecked))
        (message, problem), number = sent.unchecked[0], number + 1
        fitting = next(
            (name for name in message.envelope.classes or (message.name,) if name in run.manifest.awaited), None
        )
        message = with_fields(message, type=fitting)
        problem = problem or _refusal(run, message) or await _validation_error(run, message, f"message-{number}")
        await run.capacity.pace(2 * weight())
        sent.unchecked.popleft()
        run.has_progressed = True
        if problem is None:
            sent.keep(message)
        elif problem == ENDING:
            sent.too_late.append(message)
        if problem is None or run.capacity.used() < 0.5:  # A flood of dropped messages must not fill history.
            what = {"message": one_line(message.type or message.name, 200), "id": message.envelope.id}
            shown = {"preview": one_line(_shown(message.text), 300), "dropped": problem}
            run.reporter.record_event(MessageReceived.model_validate(run.reporter.stamp() | what | shown))


def _refusal(run: RunState, message: Sent) -> str | None:
    """Return why the run cannot keep the message, whatever its content, or None."""
    awaited = run.manifest.awaited
    if message.type is None:
        return (
            "no wait takes it. " + choices(message.name, awaited, "messages") if awaited else "the agent has no waits"
        )
    if message.envelope.id in run.sent.ids:
        return "a message with this id has come before"
    if len(run.sent.unread) >= MAX_UNREAD_MESSAGES:
        return f"the run already keeps {MAX_UNREAD_MESSAGES:,} messages that no wait has taken"
    return None


async def _validation_error(run: RunState, message: Sent, activity_id: str) -> str | None:
    """Have an activity check the message against its class, and return why it is dropped, or None."""
    try:
        await run.dispatcher.perform(
            run.scope,
            MessageWork(sent=message),
            WorkResult,
            name="check message",
            activity_id=activity_id,
            summary=message.name,
        )
    except FailureError as error:
        if error.failure.kind in ("crash", "timeout"):  # That says nothing about the message.
            return None
        return ENDING if run.scope.failure else one_line(error.failure.message, 1000)
    return None


def _shown(text: str) -> str:
    try:
        return clean(str(readable(text)))
    except (ValueError, LookupError, TypeError, RecursionError):  # It only looks like a reference.
        return text

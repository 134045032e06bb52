"""A step that the outside world completes by sending a message, and what a time-out posts."""

from goalward.core.text.display import duration
from goalward.protocol.failure import FailureError, failed
from goalward.protocol.manifest import Message
from goalward.protocol.sent import Sent
from goalward.protocol.status import Request
from goalward.protocol.work import ActionResult, AnswerWork

from ..capacity import weight
from ..state.run_state import RunState
from ..state.step_state import StepState
from .failure_policy import record_failure


async def await_message(run: RunState, step: StepState, request: Request, is_announced: bool) -> Message | None:
    """Return the oldest message that the wait takes, or its `otherwise`. Raises FailureError if there is neither."""
    policy, sent = run.manifest.policies[step.action], run.sent
    classes = run.manifest.domain.fitting((policy.awaits or "",))
    step.slots.release(step.name)
    await run.capacity.pace(weight(request.text, request.answer_schema))
    if is_announced or not sent.has(classes):
        step.outer_scope.check()
        request = request if is_announced else run.requests.announce(request, policy.answer_timeout)
        step.resume_at = {"request": request}
        try:
            await run.requests.await_message(
                step.outer_scope, request, lambda: sent.has(classes), lambda: bool(sent.unchecked)
            )
        finally:
            step.resume_at = {}
    message = sent.take(step.number, classes)
    if message is None and not policy.otherwise:
        late = failed("timeout", f"no {policy.awaits} came within {duration(policy.answer_timeout or 0)}")
        record_failure(run, step, late.failure)
        raise late
    return await make_output(run, step, message)


async def make_output(run: RunState, step: StepState, sent: Sent | None) -> Message | None:
    """Return the message that was sent as the step's output, or without one its `otherwise`."""
    work = AnswerWork(step=step.number, action=step.action, sent=sent, timed_out=sent is None)
    name = "time out" if work.timed_out else "take message"
    try:
        result = await run.dispatcher.perform(
            step.outer_scope, work, ActionResult, name=name, activity_id=f"{step.name}-output", summary=step.action
        )
    except FailureError as error:
        if not step.outer_scope.failure:
            record_failure(run, step, error.failure)
        raise
    return result.output

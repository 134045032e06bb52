"""A declared agent's one step. The workflow runs its tool loop itself, so it has no body, signal or delivery."""

import contextlib

from goalward.core.copying import with_fields
from goalward.core.limits import SCHEMA_ATTEMPTS
from goalward.protocol.bridge import NewCall
from goalward.protocol.calls import AskModel
from goalward.protocol.chat import ChatMessage, asking_again
from goalward.protocol.events import ActionCompleted, ActionStarted
from goalward.protocol.failure import ENDS_RUN, Failure, FailureError, Tries
from goalward.protocol.manifest import Message
from goalward.protocol.references import is_reference_text
from goalward.protocol.supervision import wait_after
from goalward.protocol.untrusted import Sources, joined
from goalward.protocol.work import ActionResult, ActionWork, ReplyWork

from ..calls.rounds import end_calls
from ..capacity import weight
from ..loops.briefs import take_over
from ..loops.tool_loop import ToolLoop
from ..state.run_state import RunState
from ..state.step_state import StepState
from .failure_policy import record_failure


async def run_declared_step(run: RunState, step: StepState, work: ActionWork) -> Message | None:
    """Return the step's output, or raise FailureError. No activity stands for the step, so this records its events."""
    reporter, what = run.reporter, {**step.where, "action": step.action}
    step.is_declared, step.has_body, step.resting = True, True, work
    if not step.resumed:
        reporter.record_event(ActionStarted(**reporter.stamp(), **what, inputs=step.inputs, key=work.key))
    try:
        output, tries = await _with_retries(run, step, work)
    except FailureError as error:
        await end_calls(step)
        record_failure(run, step, error.failure)
        raise FailureError(error.failure) from None
    await end_calls(step)
    await run.capacity.pace(weight(output and output.data))
    reporter.record_event(ActionCompleted(**reporter.stamp(), **what, output=output, tries=tries), may_wait=True)
    return output


async def _with_retries(run: RunState, step: StepState, work: ActionWork) -> tuple[Message | None, Tries]:
    """Answer, as often as a supervision of `Retry` allows. Each attempt gets the earlier ones' replies back."""
    errors: list[str] = []
    while True:
        tries = Tries(count=len(errors) + 1, errors=tuple(errors))
        try:
            return await _answer(run, step), tries
        except FailureError as error:
            step.note_failure(error.failure)
            if tries.count >= work.retry.attempts or error.failure.kind in ENDS_RUN or step.scope.failure:
                raise FailureError(with_fields(error.failure, tries=tries)) from None
            errors.append(error.failure.message)
        with contextlib.suppress(TimeoutError):
            pause = wait_after(work.retry, len(errors) - 1)
            await step.scope.until(lambda: run.manifest.skips_time, pause, "Waiting to try again")


async def _answer(run: RunState, step: StepState) -> Message | None:
    """Run the loop and return its reply as the output. One that does not fit its type goes back to the model."""
    is_typed = run.manifest.policies[step.action].loop == "typed"
    request, problem = await _first_request(run, step), ""
    request = with_fields(request, untrusted=joined(run.untrusted_in(step.inputs), request.untrusted))
    if not run.resumed.depth:  # A sub-agent is given its task, and not the conversation.
        request = with_fields(request, purpose="create" if is_typed else "chat")
    # A request that offers tools cannot enforce the schema, so it does not count as a try.
    for number in range(1, SCHEMA_ATTEMPTS + bool(request.tools) + 1):
        call = NewCall(key=f"answer-{number}", request=request)
        step.claims.calls.add(call.key)
        loop = ToolLoop(run, step, f"{step.label}.{step.number_for(call.key)}", call, request)
        if (result := await loop.run()).message is None:
            raise FailureError(result.failure or Failure(kind="error", message="the model gave no reply"))
        try:
            return await _output_of(run, step, result.message, result.untrusted, is_typed)
        except FailureError as error:
            if error.failure.kind != "invalid":
                raise
            problem = error.failure.message
        request = with_fields(_asking_again(run, step, request, loop, problem), untrusted=result.untrusted)
    wanted = run.manifest.domain.action[step.action].outputs[0]
    message = f"the model gave no valid {wanted} in {SCHEMA_ATTEMPTS} tries: {problem}"
    raise FailureError(Failure(kind="error", message=message, model_fault="replies"))


async def _first_request(run: RunState, step: StepState) -> AskModel:
    """Return the request of the agent that has the conversation, or of the run's own if a deploy has removed that."""
    handed_to = run.resumed.turn.handed_to if run.resumed.turn else None
    try:
        return await take_over(run, step, handed_to, step.inputs[0])
    except FailureError as error:
        if handed_to is None or error.failure.kind != "missing":
            raise
    return await take_over(run, step, None, step.inputs[0])


def _asking_again(run: RunState, step: StepState, request: AskModel, loop: ToolLoop, problem: str) -> AskModel:
    """Return the request that tells the agent who has the loop why its reply does not fit. It offers no tools."""
    current = run.briefs[step.handed_to.name if step.handed_to else run.manifest.agent]
    messages = (*loop.history.system, *loop.history.state.said, asking_again(problem))
    offer = with_fields(current.offer, tools=())
    return with_fields(current, messages=messages, tools=(), offer=offer, purpose=request.purpose)


async def _output_of(
    run: RunState, step: StepState, reply: ChatMessage, untrusted: Sources, is_typed: bool
) -> Message | None:
    if not (is_typed or is_reference_text(reply.content)):
        output = run.manifest.domain.action[step.action].outputs[0] or ""
        return Message(
            type=output, data={"text": reply.text}, step=step.number, size=len(reply.text.encode()), untrusted=untrusted
        )
    made = await run.dispatcher.perform(
        step.scope,
        ReplyWork(step=step.number, text=reply.text, untrusted=untrusted),
        ActionResult,
        name="check reply",
        activity_id=f"{step.label}.{step.calls_made}-check",
        summary=step.action,
    )
    return made.output

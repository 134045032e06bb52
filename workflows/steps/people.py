"""The two ways in which a step itself waits for a person: an action's approval, and a question."""

import itertools
from typing import Any, Literal

from goalward.core.text.display import one_line
from goalward.protocol.events import Answered, Subject
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.keys import step_request_id
from goalward.protocol.manifest import Message
from goalward.protocol.previews import outline_of
from goalward.protocol.status import Request
from goalward.protocol.untrusted import asking, why_refused
from goalward.protocol.work import ActionResult, AnswerWork

from ..state.run_state import RunState
from ..state.step_state import StepState
from .body_runner import without_slot
from .conditions import check_of, evaluate
from .waits import make_output


async def await_approval(run: RunState, step: StepState) -> bool:
    """Return True once the action has the approval that it needs, or False for an item that is left out.

    Any other denial stops the run.
    """
    is_denied, untrusted, is_risky = False, run.untrusted_in(step.inputs), await _is_risky(run, step)
    if is_risky and run.manifest.options.on_untrusted == "refuse":
        step.outer_scope.stop(Failure(kind="denied", message=f"{step.in_words} was not run: {why_refused(untrusted)}"))
    elif is_risky or await _needs_approval(run, step):
        shown = ", ".join(f"{message.type} {outline_of(message.data)}" for message in step.inputs)
        policy = run.manifest.policies[step.action]
        text = asking(f"Run {step.action} on {shown}?" if shown else f"Run {step.action}?", untrusted)
        on_denial = "skip" if policy.each and policy.each.skips_denied else None
        request = request_of(step, "approval", text, on_denial=on_denial, untrusted=untrusted)
        why: Literal["approval", "untrusted"] = "untrusted" if is_risky and policy.approval is not True else "approval"
        subject = Subject(values=step.inputs, description=policy.description or None, why=why)
        async with without_slot(step):
            await run.requests.await_approval(step.outer_scope, request, subject, policy.answer_timeout)
        is_denied = request.id not in run.ledger.approved
    step.outer_scope.check()
    return not is_denied


def approval_of(run: RunState, step: StepState) -> Answered | None:
    """Return the approval that the step has, if any."""
    approved = run.ledger.approved
    return approved.get(step_request_id(step.key, "approval", step.inputs)) if approved else None


async def ask_question(run: RunState, step: StepState, question: str) -> Message | None:
    """Return the first answer that fits the question's type as a message, or after a time-out its `otherwise`."""
    policy, numbers = run.manifest.policies[step.action], itertools.count(1)

    async def read(value: Any) -> Message | None:
        result = await run.dispatcher.perform(
            step.outer_scope,
            AnswerWork(step=step.number, action=step.action, value=value),
            ActionResult,
            name="check answer",
            activity_id=f"{step.number}-answer-{next(numbers)}",
            summary=step.action,
        )
        return result.output

    request = request_of(step, "question", one_line(question, 4000), answer_schema=policy.answer_schema)
    step.slots.release(step.name)
    answer = await run.requests.await_answer(
        step.outer_scope, request, policy.answer_timeout, read, may_time_out=policy.otherwise is not None
    )
    return answer or await make_output(run, step, None)


def request_of(step: StepState, kind: Any, text: str, **fields: Any) -> Request:
    """Return a step's request. Its id is the same in a later try with the same inputs."""
    identity = step_request_id(step.key, kind, step.inputs)
    return Request(id=identity, kind=kind, **step.where, name=step.action, text=text, **fields)


async def _needs_approval(run: RunState, step: StepState) -> bool:
    """Return whether the action needs an approval. It does if its predicate cannot be evaluated."""
    approval = run.manifest.policies[step.action].approval
    if isinstance(approval, bool):
        return approval
    if step.approval_inputs is None:
        return True
    check = check_of(run, approval, step.approval_inputs)
    observed = await evaluate(run, step.outer_scope, f"{step.name}-approval", [check])
    return observed.verdicts.get(approval.name, True)


async def _is_risky(run: RunState, step: StepState) -> bool:
    """Return whether the action can do harm on untrusted inputs, and `safe_if` does not hold or cannot be evaluated."""
    policy, action = run.manifest.policies[step.action], run.manifest.domain.action[step.action]
    if not ((action.side_effect or policy.outbound) and run.untrusted_in(step.inputs)):
        return False
    if not policy.safe_if:
        return True
    checks = [check_of(run, condition, step.inputs) for condition in policy.safe_if]
    try:
        observed = await evaluate(run, step.outer_scope, f"{step.name}-safe", checks)
    except FailureError:
        step.outer_scope.check()
        return True
    return not all(observed.verdicts.get(check.name) for check in checks)

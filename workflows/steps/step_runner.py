"""Carries out one step, or one item of a list: its approval, its body, and the supervision of its failure."""

from collections.abc import Awaitable
from dataclasses import dataclass

from goalward.core.copying import with_fields
from goalward.core.limits import SIDE_EFFECT_ATTEMPTS
from goalward.core.text.display import one_line
from goalward.ledger.effects import effect_at, key_to_send
from goalward.ledger.facts import FrameBegan, FrameEnded
from goalward.protocol.checkpoint import OpenStep
from goalward.protocol.failure import NOT_NEEDED, Failure, FailureError
from goalward.protocol.manifest import Message
from goalward.protocol.steps import StepRecord
from goalward.protocol.supervision import ONCE, Retry
from goalward.protocol.untrusted import action_source, joined
from goalward.protocol.work import ActionWork

from ..calls.changed_call_check import check_for_takeover
from ..calls.clearance import await_clearance
from ..calls.effect_notes import note, note_failure_of_effect
from ..capacity import NotScheduled
from ..state.run_state import RunState
from ..state.step_state import StepState
from .body_runner import run_body
from .declared_step import run_declared_step
from .escalation import FindRoute
from .failure_policy import doubtful_ending, supervise, supervision_of
from .people import approval_of, ask_question, await_approval, request_of
from .waits import await_message


@dataclass(frozen=True)
class StepOutcome:
    """How a step or an item has ended."""

    record: StepRecord | None = None
    """None if the step never ran."""
    ending: Failure | None = None
    """Set if it ends the run, or was stopped."""
    is_denied: bool = False
    """Whether it is an item that a person has denied, and that is left out."""


async def outcome_of(run: RunState, step: StepState, running: Awaitable[StepOutcome]) -> StepOutcome:
    """Return how an open step has ended, and close it. This raises nothing."""
    try:
        outcome = await running
    except FailureError as error:
        outcome = StepOutcome(ending=error.failure)
    except Exception as error:  # Left alone, it would keep the run open with nothing happening.
        message = f"Goalward itself failed: {one_line(repr(error), 500)}"
        outcome = StepOutcome(ending=Failure(kind="invalid", message=message))
    run.close(step)
    return outcome


class StepRunner:
    """Runs one step or item. Its number, key and inputs are fixed from the start, whatever other steps post later."""

    def __init__(self, run: RunState, step: StepState, find_route: FindRoute) -> None:
        self._run, self._step, self._find_route = run, step, find_route
        self._action = run.manifest.domain.action[step.action]
        self._key_to_send = key_to_send(run.ledger, step.key)

    async def run(self, at: OpenStep) -> StepOutcome:
        """Return the step's outcome. Raises FailureError if the step is stopped or denied before it runs."""
        run, step, record = self._run, self._step, at.step
        if not (step.resumed or at.request):
            if self._action.side_effect:
                await await_clearance(run, step)
                await check_for_takeover(run, step)
            if not await await_approval(run, step):
                return StepOutcome(is_denied=True)
            if run.has_undos_from_before_reset:  # That makes its inputs doubtful.
                return StepOutcome()
            run.note(FrameBegan(step.id, at.step if step.item is None else None))

        try:
            record = with_fields(record, output=await self._produce_output(at))
        except FailureError as error:
            if isinstance(error, NotScheduled) and not (step.calls_made or step.resumed):
                raise
            return await self._after_failure(record, error.failure)
        run.note(FrameEnded(step.id, has_succeeded=True))
        if step.in_doubt and step.item is None:
            run.unsettled.pop(step.action, None)
        step.in_doubt = False
        # The body may have caught a failure that ends the run.
        return StepOutcome(record, step.ending and (await self._ending_if_in_doubt(None) or step.ending))

    async def _after_failure(self, record: StepRecord, raised: Failure) -> StepOutcome:
        """Return the outcome of a step that has failed, as its side effects and its supervision decide it."""
        run, step = self._run, self._step
        failure = step.ending or raised
        record = with_fields(record, error=failure.message, outage=_is_outage(step, failure))
        is_own_fault = not (record.outage or step.outer_scope.failure == NOT_NEEDED)
        run.note(FrameEnded(step.id, has_succeeded=False, is_own_fault=is_own_fault))
        if self._action.side_effect and step.ending is None:
            failure = await note_failure_of_effect(run, step, self._key_to_send, failure)
        if ending := await self._ending_if_in_doubt(raised if step.ending else failure):
            return StepOutcome(record, ending)
        try:
            forgiven = await supervise(run, step, failure, self._find_route)
        except FailureError as error:
            return StepOutcome(record, error.failure)
        return StepOutcome(with_fields(record, forgiven=forgiven))

    async def _produce_output(self, at: OpenStep) -> Message | None:
        """Run the body and return its output, or for a question or a wait, the message that answers it."""
        run, step = self._run, self._step
        policy = run.manifest.policies[step.action]
        if at.request:
            return await await_message(run, step, at.request, is_announced=True)
        if policy.loop:
            return await run_declared_step(run, step, self._work())
        summary = run.reporter.details.why_replanned(step.number) or policy.description
        result = await run_body(run, step, self._work(), summary, "finish" if self._action.side_effect else "abandon")
        if result.question is None:
            return result.output
        if not policy.awaits:
            return await ask_question(run, step, result.question)
        text, fields = (
            one_line(result.question, 4000),
            {"message": policy.awaits, "answer_schema": policy.answer_schema},
        )
        return await await_message(run, step, request_of(step, "message", text, **fields), is_announced=False)

    async def _ending_if_in_doubt(self, failure: Failure | None) -> Failure | None:
        """Return the failure that ends the run if the step's outcome is unknown, and note that for a retry."""
        run, step = self._run, self._step
        ending = doubtful_ending(step, self._action, self._key_to_look_up(), failure)
        if ending:
            step.in_doubt, run.unsettled[step.action] = True, None
            if step.item is not None and "doubtful" not in effect_at(run.ledger, step.key).marks:
                await note(run, step, "doubtful", self._key_to_send)
        return ending

    def _key_to_look_up(self) -> str | None:
        """Return the key by which a person can look the side effect up, or None if the action takes no key."""
        is_idempotent = self._run.manifest.policies[self._step.action].idempotent
        has_read_key = "read_key" in effect_at(self._run.ledger, self._step.key).marks
        return self._key_to_send if is_idempotent or has_read_key or not self._action.side_effect else None

    def _work(self) -> ActionWork:
        step, action, manifest = self._step, self._action, self._run.manifest
        supervision = supervision_of(manifest, action.name)
        parents, outputs = manifest.domain.parents, action.outputs
        if each := manifest.policies[action.name].each:
            outputs = (each.output, None) if each.may_skip and each.output else (each.output,)
        subclasses = [name for name, above in parents.items() if not set(above).isdisjoint(outputs)]
        own_source = [action_source(action.name)] if manifest.policies[action.name].untrusted else []
        default = Retry(SIDE_EFFECT_ATTEMPTS) if action.side_effect else ONCE
        return ActionWork(
            retry=supervision if isinstance(supervision, Retry) else default,
            timeout=step.timeout,
            is_only_own_time=manifest.has_default_timeout_for(action.name),
            **step.where,
            action=action.name,
            messages=step.inputs,
            key=self._key_to_send,
            ancestors=self._run.resumed.ancestors,
            outputs=(*outputs, *subclasses),
            side_effect=action.side_effect,
            idempotent=manifest.policies[action.name].idempotent,
            retry_not_applied=isinstance(supervision, Retry),
            untrusted=joined(self._run.untrusted_in(step.inputs), own_source),
            approval=approval_of(self._run, step),
        )


def _is_outage(step: StepState, failure: Failure) -> bool:
    return failure.model_fault == "outage" and step.ending is None

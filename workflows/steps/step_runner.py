"""Carries out one step: its approval, its body, and the supervision of its failure."""

from goalward.limits import SIDE_EFFECT_ATTEMPTS
from goalward.planning import Action
from goalward.records.failure import Failure, FailureError
from goalward.records.manifest import Message
from goalward.records.steps import StepRecord
from goalward.records.supervision import ONCE, Retry
from goalward.records.work import ActionWork

from ..calls.effect_notes import note_failure_of_effect
from ..capacity import NotScheduled
from ..scope import Scope
from ..state.run_state import RunState
from ..state.step_state import StepState
from .bodies import run_body
from .escalation import FindRoute
from .people import ask_question, await_approval
from .supervision import doubtful_ending, supervise, supervision_of


class StepRunner:
    """One step. Its number, key and inputs are fixed when it is made, whatever other steps post later."""

    def __init__(self, run: RunState, action: Action, find_route: FindRoute) -> None:
        self._run, self._action, self._find_route = run, action, find_route
        self.state = StepState(
            number=run.log.take_number(),
            action=action.name,
            key=run.log.key_for(action.name, run.undos.undone_keys()),
            inputs=run.log.fill(action.inputs),
            timeout=run.manifest.timeout_of(action.name),
            scope=Scope(run.scope),
            in_doubt=run.unsettled == action.name,
        )
        self._key_to_send = run.effects.key_to_send(self.state.key)

    async def run(self) -> StepRecord | None:
        """Record the step and return its record, or raise the failure that ends the run.

        Returns None if the step never ran, because news of an undo made its inputs doubtful.
        """
        run, step = self._run, self.state
        await await_approval(run, step)
        if run.undos.has_news_from_before_reset:
            return None
        sources = tuple(message.ref for message in step.inputs)
        record = StepRecord(number=step.number, action=step.action, key=step.key, sources=sources)
        try:
            record = record.model_copy(update={"output": await self._produce_output()})
        except FailureError as error:
            if isinstance(error, NotScheduled) and not step.journal.calls_made:
                raise
            failure = step.ending or error.failure
            record = record.model_copy(update={"error": failure.message, "outage": _is_outage(step, failure)})
            if record.outage:
                run.kept_calls.keep(step.finished_calls)
            if self._action.side_effect and step.ending is None:
                failure = await note_failure_of_effect(run, step, self._key_to_send, failure)
            try:
                self._stop_if_in_doubt(error.failure if step.ending else failure)
                record = record.model_copy(update={"forgiven": await supervise(run, step, failure, self._find_route)})
            except FailureError:
                run.log.record(record)
                raise
        run.log.record(record)
        if record.error is None:
            run.kept_calls.forget(step.key)
        if step.in_doubt:  # It has succeeded, or the run would have stopped above.
            step.in_doubt, run.unsettled = False, None
        if step.ending:  # The body caught it.
            self._stop_if_in_doubt(None)
            raise FailureError(step.ending)
        return record

    async def _produce_output(self) -> Message | None:
        run, step = self._run, self.state
        summary = run.reporter.details.why_replanned(step.number) or run.manifest.policies[step.action].description
        result = await run_body(run, step, self._work(), summary, "finish" if self._action.side_effect else "abandon")
        return result.output if result.question is None else await ask_question(run, step, result.question)

    def _stop_if_in_doubt(self, failure: Failure | None) -> None:
        if ending := doubtful_ending(self.state, self._action, self._key_to_look_up(), failure):
            self.state.in_doubt, self._run.unsettled = True, self.state.action
            raise FailureError(ending)

    def _key_to_look_up(self) -> str | None:
        return self._key_to_send if self._run.manifest.policies[self.state.action].idempotent else None

    def _work(self) -> ActionWork:
        step, action, manifest = self.state, self._action, self._run.manifest
        supervision = supervision_of(manifest, action.name)
        parents = manifest.domain.parents
        subclasses = [name for name, above in parents.items() if not set(above).isdisjoint(action.outputs)]
        default = Retry(SIDE_EFFECT_ATTEMPTS) if action.side_effect else ONCE
        return ActionWork(
            retry=supervision if isinstance(supervision, Retry) else default,
            timeout=step.timeout,
            step=step.number,
            action=action.name,
            messages=step.inputs,
            key=self._key_to_send,
            ancestors=self._run.resumed.ancestors,
            outputs=(*action.outputs, *subclasses),
            side_effect=action.side_effect,
            may_wait_long=not manifest.policies[action.name].idempotent,
            retry_not_applied=isinstance(supervision, Retry),
        )


def _is_outage(step: StepState, failure: Failure) -> bool:
    return failure.model_fault == "outage" and step.ending is None

"""Act: run one action under its supervision, and undo the ones that must not stand."""

from typing import Any

from goalward.derived.standing_steps import undone_keys
from goalward.planning import Action, Beliefs
from goalward.records.base import digest
from goalward.records.failure import ENDS_RUN, Failure, FailureError, failed, may_have_happened
from goalward.records.manifest import Message
from goalward.records.status import Request
from goalward.records.steps import StepRecord, UndoRecord
from goalward.records.supervision import ONCE, Escalate, Fail, Retry, Supervision
from goalward.records.work import ActionResult as Acted
from goalward.records.work import ActionWork, AnswerWork, UndoWork
from goalward.text.display import count, one_line, outline

from .dispatch import perform
from .escalation import escalate
from .journal import Journal
from .limits import SIDE_EFFECT_ATTEMPTS
from .navigator import Navigator
from .observer import Observer
from .scope import Scope
from .state import RunState
from .transcripts import Transcripts


class Actor:
    def __init__(self, run: RunState, observer: Observer, navigator: Navigator) -> None:
        self._run = run
        self._observer = observer
        self._navigator = navigator
        self.journal: Journal | None = None

    async def clear(self, action: Action) -> None:
        """Return once the action has the approval that it needs."""
        run, policy = self._run, self._run.manifest.policies[action.name]
        if await self._observer.needs_approval(policy.approval):
            work = self._work(action)
            shown = ", ".join(f"{m.type} {outline(m.data, 3500)}" for m in work.messages)
            text = f"Run {action.name} on {shown}?" if shown else f"Run {action.name}?"
            await run.desk.approval(run.scope, _request(work, "approval", text), policy.answer_timeout)
        run.scope.check()

    async def act(self, beliefs: Beliefs, action: Action) -> StepRecord:
        """Record the step and return it, or raise the failure that ends the run."""
        run, work = self._run, self._work(action)
        step = StepRecord(
            number=work.step, action=action.name, key=work.key, sources=tuple(m.ref for m in work.messages)
        )
        journal = Journal(run, run.scope, work, str(work.step))
        try:
            summary = run.reporter.why_replanned(work.step) or run.manifest.policies[action.name].description
            acted = await self._run_body(journal, work, summary, finish=action.side_effect)
            output = acted.output if acted.question is None else await self._ask(work, acted.question)
            step = step.model_copy(update={"output": output})
        except FailureError as error:
            failure = journal.ending or error.failure
            step = step.model_copy(update={"error": failure.message})
            self._stop_if_in_doubt(work, error.failure, journal.ending)
            if await self._supervise(beliefs, action, failure):
                step = step.model_copy(update={"forgiven": True})
        finally:
            run.ledger.record(step)
        if run.reporter.status.unsettled == action.name:
            run.reporter.change(unsettled=None)
        if journal.ending:  # The body caught it.
            self._stop_if_in_doubt(work, None, journal.ending)
            raise FailureError(journal.ending)
        return step

    def _stop_if_in_doubt(self, work: ActionWork, failure: Failure | None, ending: Failure | None) -> None:
        """Whatever else ends the run, a person must hear of an effect that may have happened."""
        reporter, doubt = self._run.reporter, may_have_happened(work.action, work.key)
        if ending and ending.kind == "unknown_outcome":
            reporter.change(unsettled=work.action)
            raise FailureError(ending)
        if failure is None:
            return
        cut_short = work.side_effect and failure.kind in (*ENDS_RUN, "cancelled")
        if cut_short or reporter.status.unsettled == work.action:
            reporter.change(unsettled=work.action)
            cause = ending or failure
            if cause.kind in ("budget", "denied", "cancelled"):
                raise failed(cause.kind, f"{cause.message}; {doubt}")
            raise failed("unknown_outcome", f"{doubt} ({cause.message})")

    def cannot_take_back(self, action: Action) -> bool:
        return action.side_effect and not self._run.manifest.policies[action.name].undo

    async def undo(self) -> None:
        """Newest first. An undo that fails is reported and does not stop the others."""
        run, reporter = self._run, self._run.reporter
        for step in reversed(run.ledger.steps):
            policy = run.manifest.policies.get(step.action)
            stands = step.error is None and step.key not in undone_keys(reporter.status.undone)
            if not (stands and policy and policy.undo):
                continue
            work = UndoWork(
                retry=Retry(SIDE_EFFECT_ATTEMPTS),
                timeout=policy.timeout or run.manifest.options.action_timeout,
                step=step.number,
                action=step.action,
                messages=run.ledger.messages_of(step),
                key=step.key,
            )
            error = None
            try:
                journal = Journal(run, Scope(), work, f"{step.number}.undo")
                await self._run_body(journal, work, f"Undo step {step.number}", finish=True)
            except FailureError as failure:
                error = one_line(failure.failure.message, 500)
            reporter.learn_undone(UndoRecord(step=step.number, action=step.action, key=step.key, error=error))

    def _supervision(self, action: Action) -> Supervision:
        manifest = self._run.manifest
        return manifest.policies[action.name].supervision or manifest.options.supervision

    def _work(self, action: Action) -> ActionWork:
        run, domain, supervision = self._run, self._run.manifest.domain, self._supervision(action)
        subclasses = [name for name, parents in domain.parents.items() if not set(parents).isdisjoint(action.outputs)]
        default = Retry(SIDE_EFFECT_ATTEMPTS) if action.side_effect else ONCE
        return ActionWork(
            retry=supervision if isinstance(supervision, Retry) else default,
            timeout=run.manifest.policies[action.name].timeout or run.manifest.options.action_timeout,
            step=run.ledger.next_step,
            action=action.name,
            messages=run.ledger.fill(action.inputs),
            key=run.ledger.key_for(action.name, undone_keys(run.reporter.status.undone)),
            outputs=(*action.outputs, *subclasses),
            side_effect=action.side_effect,
            retry_not_applied=isinstance(supervision, Retry),
        )

    async def _run_body(self, journal: Journal, work: ActionWork | UndoWork, summary: str, finish: bool) -> Acted:
        self.journal = journal
        outcome: Acted | FailureError
        try:
            outcome = await self._run_rounds(journal, work, summary, finish)
        except FailureError as error:
            outcome = error
        self.journal = None
        await journal.close()
        self._run.transcripts = Transcripts()
        if isinstance(outcome, FailureError):
            raise outcome
        return outcome

    async def _run_rounds(self, journal: Journal, work: ActionWork | UndoWork, summary: str, finish: bool) -> Acted:
        """A body that must wait for a person is set aside, and runs again on the journal afterwards."""
        run, scope = self._run, journal.scope
        name = work.action if isinstance(work, ActionWork) else f"undo {work.action}"
        while True:
            body = journal.body = f"{work.step}-{name}" + (f"-{work.round}" if work.round else "")
            acted = await perform(
                run.reporter, scope, work, Acted, name=name, activity_id=body, summary=summary, finish=finish
            )
            if not acted.suspended:
                return acted
            await scope.until(lambda: not run.desk.waiting)
            work = work.model_copy(update={"round": work.round + 1})

    async def _ask(self, work: ActionWork, question: str) -> Message | None:
        run, policy = self._run, self._run.manifest.policies[work.action]
        answers = 0

        async def read(value: Any) -> Message | None:
            nonlocal answers
            answers += 1
            acted = await perform(
                run.reporter,
                run.scope,
                AnswerWork(step=work.step, action=work.action, value=value),
                Acted,
                name="check answer",
                activity_id=f"{work.step}-answer-{answers}",
                summary=work.action,
            )
            return acted.output

        request = _request(work, "question", one_line(question, 4000)).model_copy(
            update={"answer_schema": policy.answer_schema}
        )
        return await run.desk.ask(run.scope, request, policy.answer_timeout, read)

    async def _supervise(self, beliefs: Beliefs, action: Action, failure: Failure) -> bool:
        """Raise to end the run, return False to replan, or True to run the action again."""
        self._run.scope.check()
        if failure.kind in ENDS_RUN:
            raise FailureError(failure)
        supervision = self._supervision(action)
        tries = f" after {count(failure.tries.count, 'attempt')}" if failure.tries.count > 1 else ""
        message = f"{action.name} failed{tries}: {failure.message}"
        if isinstance(supervision, Fail):
            raise failed("error", message)
        if isinstance(supervision, Escalate):
            decision = await escalate(self._run, self._navigator, beliefs, action, failure.message)
            if decision.choice == "fail":
                raise failed("error", f"{message}; escalation ended the run: {decision.reason}")
            return decision.choice == "retry"
        return False


def _request(work: ActionWork, kind: Any, text: str) -> Request:
    identity = digest(work.key, kind, [(m.type, m.data) for m in work.messages])[:12]
    return Request(id=identity, kind=kind, step=work.step, name=work.action, text=text)

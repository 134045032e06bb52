"""Which events an activity stands for. The live workflow and the history reader both ask here."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, TimeoutError, TimeoutType

from goalward.core.copying import with_fields
from goalward.core.text.attachments import attachments_in
from goalward.core.text.display import one_line
from goalward.protocol import events
from goalward.protocol.base_work import RoundResult, WorkResult
from goalward.protocol.calls import AskModel
from goalward.protocol.failure import Failure
from goalward.protocol.hook_records import changed_value
from goalward.protocol.record import unpack
from goalward.protocol.references import readable
from goalward.protocol.routing import REFERRED, Referral
from goalward.protocol.tool_work import ToolResult, ToolWork
from goalward.protocol.untrusted import joined
from goalward.protocol.work import (
    ActionResult,
    ActionWork,
    AnswerWork,
    AnyWork,
    BodyWork,
    BriefResult,
    CheckResult,
    CheckWork,
    JoinWork,
    ModelResult,
    ModelWork,
    SplitWork,
    UndoWork,
)

RESULT_TYPES: dict[str, type[WorkResult]] = {
    "action": ActionResult,
    "undo": ActionResult,
    "answer": ActionResult,
    "join": ActionResult,
    "model": ModelResult,
    "tool": ToolResult,
    "brief": BriefResult,
    "check": CheckResult,
}
_ATTACHMENTS_SHOWN = 20
INTERRUPTED = Failure(kind="cancelled", message="interrupted before it finished")


@dataclass(frozen=True)
class ScheduledActivity:
    """An activity that a run has scheduled, and when."""

    run: str
    work: AnyWork
    at: datetime

    def opening(self) -> events.Event | None:
        """Return the event that scheduling it stands for, if any."""
        work = self.work
        if isinstance(work, ActionWork) and not work.round and not work.routing:
            item, inputs = work.item, work.messages[-1:] if work.item else work.messages
        elif isinstance(work, SplitWork) and work.first_item == 1 and not (work.routing or work.is_resumed):
            item, inputs = None, work.messages
        else:
            return None
        what = {"step": work.step, "item": item, "action": work.action, "inputs": inputs, "key": work.key}
        return events.ActionStarted.model_validate({"run": self.run, "at": self.at, **what})

    def closing(self, outcome: WorkResult | Failure, at: datetime) -> events.Event | None:
        """Return the event for the activity's ending with `outcome` at the time `at`, or None if there is none."""
        work, run = self.work, self.run
        failure = outcome if isinstance(outcome, Failure) else None
        error = failure.message if failure else None
        if is_unfinished(outcome):
            return None
        if isinstance(work, ActionWork | AnswerWork | JoinWork | UndoWork):
            item = work.item if isinstance(work, BodyWork) else None
            step: dict[str, Any] = {"run": run, "at": at, "step": work.step, "item": item, "action": work.action}
            if isinstance(work, UndoWork):
                return events.Undone(**step, error=error)
            if isinstance(outcome, ActionResult):
                return events.ActionCompleted(**step, output=outcome.output, tries=outcome.tries)
            return events.ActionFailed(**step, failure=failure) if failure and isinstance(work, ActionWork) else None
        if isinstance(work, CheckWork) and work.steering is None and outcome.hook_notes:
            return events.InputChecked(run=run, at=at, hook_notes=outcome.hook_notes)
        call = {
            "run": run,
            "at": at,
            "started_at": self.at,
            "error": error,
            "interrupted": outcome is INTERRUPTED,
            "tries": outcome.tries,
            "untrusted": joined(work.untrusted, outcome.untrusted),
            "hook_notes": outcome.hook_notes,
        }
        if isinstance(work, ModelWork) and isinstance(outcome, ModelResult | Failure):
            return self._model_called(call, work, outcome)
        if isinstance(work, ToolWork):
            result = outcome.value if isinstance(outcome, ToolResult) else None
            key = work.key if work.side_effect else None
            use = dict(work.use) | {"arguments": changed_value(outcome.hook_notes, "before_tool", work.use.arguments)}
            return events.ToolCalled.model_validate({**call, **use, "result": result, "effect_key": key})
        return None

    def _model_called(self, call: dict[str, object], work: ModelWork, outcome: ModelResult | Failure) -> events.Event:
        call |= {"step": work.step, "item": work.item, "ref": work.ref, "turn": work.turn, "prompt": work.prompt}
        asked = (outcome.model if isinstance(outcome, Failure) else None) or work.model
        call |= {"spend": outcome.spend, "model": next(iter(outcome.spend.usage.models), asked)}
        call |= {"attachments": work.attachments, "purpose": work.purpose}
        if isinstance(outcome, ModelResult):
            # `extra` holds the model's private reasoning.
            calls = [with_fields(c, extra={}) for c in outcome.message.tool_calls]
            call |= {"text": outcome.message.text, "tool_calls": calls, "warning": outcome.warning}
        return events.ModelCalled.model_validate(call)


def is_unfinished(outcome: WorkResult | Failure) -> bool:
    """Return whether more work follows before there is anything to report."""
    if isinstance(outcome, ActionResult) and outcome.question is not None:
        return True
    if isinstance(outcome, ModelResult):
        return outcome.compaction is not None
    return isinstance(outcome, RoundResult) and outcome.suspended


def prompt_of(request: AskModel) -> str | None:
    """Return the start of the request's newest message, for people."""
    return readable(request.messages[-1].text)[:1000] if request.messages else None


def attachments_of(request: AskModel) -> tuple[dict[str, Any], ...] | None:
    """Return the first few attachments of the request's newest message, for people."""
    found = attachments_in(request.messages[-1].content) if request.messages else []
    return tuple(found[:_ATTACHMENTS_SHOWN]) or None


def referral_of(cause: BaseException | None) -> Referral | None:
    """Return the referral in an activity's error, if a worker could not do the work and has passed it on."""
    if isinstance(cause, ApplicationError) and cause.type == REFERRED:
        return Referral.model_validate(cause.details[1])
    return None


def was_not_taken(cause: BaseException | None) -> bool:
    """Return whether an activity timed out before it started, as when the worker that it was offered to is gone."""
    return isinstance(cause, TimeoutError) and cause.type == TimeoutType.SCHEDULE_TO_START


def failure_of(cause: BaseException | None, side_effect: bool = False) -> Failure:
    """Return the `Failure` in an activity's error, or make one if Goalward did not raise the error.

    Such an error, a time-out for example, does not say whether a side effect happened. So with `side_effect`, its kind
    is "unknown_outcome".
    """
    if isinstance(cause, ApplicationError) and cause.details:
        detail = cause.details[0]
        try:
            return unpack(Failure, detail) if isinstance(detail, RawValue) else Failure.model_validate(detail)
        except ValueError:
            pass
    lost = isinstance(cause, TimeoutError)
    message = "its worker stopped answering, on every attempt" if lost else one_line(str(cause), 1000)
    return Failure(kind="unknown_outcome" if side_effect else "crash" if lost else "error", message=message)

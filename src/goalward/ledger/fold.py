"""Folds the facts of one execution's history into a checkpoint, from which a retry or a newer engine goes on."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from goalward.core.copying import with_fields
from goalward.core.text.display import one_line
from goalward.ledger import facts
from goalward.ledger.activity_events import ScheduledActivity, is_unfinished
from goalward.ledger.apply import apply
from goalward.ledger.endings import denial, sub_run_failure
from goalward.ledger.exchanges import Exchanges
from goalward.ledger.open_frames import FoldedFrame
from goalward.ledger.sent_messages import SentMessages
from goalward.ledger.standing_steps import on_current_messages, still_standing, with_undone_lists
from goalward.ledger.state import Ledger
from goalward.ledger.steering_queue import SteeringQueue
from goalward.protocol import events, keys
from goalward.protocol.checkpoint import Checkpoint, OpenStep, OpenSubRun, Position, checkpoint_of
from goalward.protocol.failure import CANCELLED, ENDS_RUN, OUTAGE_MAY_BE_OVER, Failure, may_have_happened
from goalward.protocol.hook_records import has_method
from goalward.protocol.manifest import Manifest, Message, Policy
from goalward.protocol.sent import Sent
from goalward.protocol.status import OPEN_STATES, Counts, Status, SubRunStatus
from goalward.protocol.steering import NOT_READ, Steer
from goalward.protocol.steps import ItemRecord, StepRecord, UndoRecord
from goalward.protocol.supervision import Fail, Replan, Retry
from goalward.protocol.tool_work import ToolResult, ToolWork
from goalward.protocol.work import (
    ActionResult,
    ActionWork,
    AnswerWork,
    CheckResult,
    CheckWork,
    ModelResult,
    ModelWork,
    UndoWork,
)

_NO_TIME = datetime.min.replace(tzinfo=UTC)
_Place = tuple[int, int | None, bool]
"""A step's number, an item's, and whether it is their undo."""


@dataclass(frozen=True)
class Loaded:
    """The run's agent has been loaded."""

    manifest: Manifest
    given: tuple[Message, ...]


@dataclass(frozen=True)
class CancelRequested:
    ending: Failure = CANCELLED


@dataclass(frozen=True)
class SilentRepeat:
    """A call was given an equal call's result, with no word of that."""

    call: events.ToolCalled


HistoryFact = facts.Fact | Loaded | CancelRequested | SilentRepeat | Sent | Steer | Status | SubRunStatus | OpenSubRun
"""The facts that the live workflow holds in its own tasks, and so need not tell the ledger, and all the others."""


@dataclass
class _Step:
    """A step that has started in this execution, or was open at its start."""

    at: OpenStep
    began: datetime | None = None
    failure: Failure | None = None
    """Set once it has failed, whether or not the run has acted on that."""
    ended: StepRecord | None = None
    """Set once it counts as a success or a failure."""


class Fold:
    """Give it an execution's facts in order. At any point, `checkpoint` says where the run stands."""

    def __init__(self, start: Checkpoint) -> None:
        self.ledger = Ledger(start)
        self.manifest, self._given = start.manifest, start.given
        self._has_unchecked_input = start.has_unchecked_input
        self.frames: dict[_Place, FoldedFrame] = {
            (frame.work.step, frame.work.item, isinstance(frame.work, UndoWork)): FoldedFrame.resuming(frame)
            for frame in start.frames
        }
        self._start, self._earlier_steps = start, list(start.steps)
        began = {step: at for step, item, at in start.step_starts if item is None}
        self._steps = {step.number: _Step(OpenStep(step=step, hoped=None), ended=step) for step in start.ahead}
        self._steps |= {at.step.number: _Step(at, began.get(at.step.number)) for at in start.open_steps}
        self._plan = [name for name, _ in start.plan] if start.plan is not None else None
        self.ledger.plan = tuple(self._plan or ())
        waits = (at.request for at in start.open_steps if at.request)
        self._requests = {request.id: request for request in (*start.requests, *waits)}
        self.ledger.asked = dict(self._requests)
        self._asked_at: dict[str, datetime] = {}
        self._sent, self._dropped = SentMessages(start), list[Sent]()
        self._steering, self._not_read = SteeringQueue(start), list[Steer]()
        self._exchanges = Exchanges(start.turn, start.exchanges)
        self._spend, self._counts, self._unsettled = start.spend, start.counts, dict.fromkeys(start.unsettled)
        self._ending, self._is_undoing = start.ending, False
        self._final: Status | None = None
        self._sub_runs: dict[str, Status] = {}

    def take(self, fact: HistoryFact) -> None:
        match fact:
            case Loaded():
                self.manifest, self._given = fact.manifest, fact.given
                self._has_unchecked_input = has_method(fact.manifest.hooks, "check_input")
            case CancelRequested():
                self._ending = self._ending or fact.ending
            case Steer():
                self._steering.receive(fact)
            case Sent():
                self._sent.unchecked.append((fact, None))
            case Status():
                self._final = None if fact.state in OPEN_STATES else fact
            case SubRunStatus():
                self._sub_runs[fact.run] = fact.status
            case SilentRepeat(call):
                if frame := self.frame_at(call.step, call.item, call.ref):
                    frame.silent_repeats[call.ref] = None
            case OpenSubRun():
                apply(self.ledger, facts.SubRunBegan(fact.entry))
                for frame in (frame for frame in self.frames.values() if frame.key == fact.entry.frame):
                    frame.sub_runs[fact.entry.key] = fact
            case _:
                apply(self.ledger, fact)
                self._follow(fact)

    def frame_at(self, step: int, item: int | None, ref: str = "") -> FoldedFrame | None:
        """Return the open frame of a step or an item. A call's `ref` says whether it is that of its undo."""
        return self.frames.get((step, item, ".undo." in ref))

    def frame_of_body(self, activity_id: str) -> FoldedFrame | None:
        return next((frame for frame in self.frames.values() if frame.body == activity_id), None)

    def key_of_step(self, number: int) -> str:
        return self._steps[number].at.step.key if number in self._steps else ""

    def checkpoint(self, *, with_dropped_messages: bool = False) -> Checkpoint:
        """Return where the run stands. Unless its agent was never loaded, it goes on with the same manifest."""
        ending = self._ending_now()
        is_over = self._is_undoing or self._final is not None
        steps, still_open = list(self._earlier_steps), list[_Step]()
        for step in self._steps.values():
            ended = step.ended or (_as_failed(step) if is_over else None)
            steps += [ended] if ended else []
            still_open += [] if ended else [step]
        if self.manifest:
            steps = self._that_count(self.manifest, steps, is_ending=is_over)
        frames = [frame for frame in self.frames.values() if frame.is_undo or not is_over]
        for frame in self.frames.values():
            for exchange in frame.exchanges(with_unfinished=is_over):
                self._exchanges.add(exchange)
        requests = {} if ending else self._requests
        waits = {request.step: request for request in requests.values() if request.kind == "message"}
        unread = (*self._sent.unread, *self._dropped * with_dropped_messages, *(s for s, _ in self._sent.unchecked))
        position = Position(
            manifest=self.manifest,
            given=self._given,
            has_unchecked_input=self._has_unchecked_input,
            steps=tuple(steps),
            next_number=max([self._start.next_number, *(number + 1 for number in self._steps)]),
            plan=None if self._plan is None else tuple((name, None) for name in self._plan),
            is_plan_exact=False,
            open_steps=tuple(self._as_open(step, waits.get(step.at.step.number)) for step in still_open),
            step_starts=tuple((step.at.step.number, None, step.began) for step in still_open if step.began),
            frames=tuple(frame.record() for frame in frames),
            requests=tuple(request for request in requests.values() if request.kind != "message"),
            ending=ending,
            unsettled=self._final.all_unsettled if self._final else self._unsettled_now(is_over),
            spend=self._final.spend if self._final else self._spend,
            counts=self._counts,
            outwaited=self._start.outwaited,
            awaits_turn=self._start.awaits_turn,
            unread=unread,
            message_ids=tuple(self._sent.ids),
            taken=self._sent.taken,
            turn=self._exchanges.turn,
            exchanges=self._exchanges.records(),
            steering=(*self._not_read, *self._steering.unread),
            steering_ids=tuple(self._steering.ids),
        )
        return checkpoint_of(self._start, position, self.ledger.record())

    def _follow(self, fact: facts.Fact) -> None:
        """Take in what a fact says of the steps and their frames."""
        match fact:
            case facts.Scheduled(ActionWork() | UndoWork() as work, activity_id):
                self._event(ScheduledActivity("", work, _NO_TIME).opening())
                place = (work.step, work.item, isinstance(work, UndoWork))
                self.frames.setdefault(place, FoldedFrame(work)).begin_round(work, activity_id)
                self._is_undoing |= isinstance(work, UndoWork)
            case facts.Scheduled(ToolWork(side_effect=True, use=use) as work):
                if frame := self.frame_at(use.step, use.item, use.ref):
                    frame.effects[use.ref] = work
            case facts.Scheduled(work):
                self._event(ScheduledActivity("", work, _NO_TIME).opening())
            case facts.Closed(work, outcome):
                self._closed(fact)
                self._event(ScheduledActivity("", work, _NO_TIME).closing(outcome, _NO_TIME))
            case facts.Called(batch):
                if frame := self.frame_of_body(batch.caller.body):
                    frame.take_calls(batch)
            case events.BaseEvent():
                self._event(fact)

    def _closed(self, fact: facts.Closed) -> None:
        match fact.work, fact.outcome:
            case ActionWork() | UndoWork() as work, ActionResult() as result if result.suspended or result.question:
                self.frames[work.step, work.item, isinstance(work, UndoWork)].set_aside(result)
            case ToolWork() | ModelWork() | CheckWork(), outcome if is_unfinished(outcome):
                pass
            case CheckWork(steering=None), CheckResult(messages=messages):
                self._given, self._has_unchecked_input = messages, False
            case ModelWork() as work, ModelResult(message=message):
                if frame := self.frame_at(work.step, work.item, work.ref):
                    frame.said[work.ref] = message
            case ToolWork(use=use) as work, ToolResult() | Failure() as outcome:
                if frame := self.frame_at(use.step, use.item, use.ref):
                    frame.take_tool_outcome(work, outcome)
                if isinstance(outcome, Failure) and outcome.kind == "unknown_outcome" and frame and not frame.is_undo:
                    doubt = f"{may_have_happened(f'the tool {use.tool}', work.key)} ({outcome.message})"
                    self._ending = Failure(kind="unknown_outcome", message=doubt)
                    self._unsettled[frame.work.action] = None
            case AnswerWork(step=step, sent=Sent() as sent), ActionResult():
                self._sent.take(step, [sent.type or ""])

    def _event(self, event: events.BaseEvent | None) -> None:
        if isinstance(event, events.ModelCalled | events.SubRunEnded | events.Spent):
            self._spend += event.spend
        match event:
            case events.BasePlan():
                self._replanned(event)
            case events.ActionStarted():
                self._started(event)
            case events.ActionCompleted():
                self._completed(event)
            case events.ActionFailed():
                self._failed(event)
            case events.Escalated(step=number, choice="retry") if number in self._steps:
                self._conclude(self._steps[number], forgiven=True)
            case events.Discarded(step=number):
                self._drop_frames(number)
                self._steps.pop(number, None)
                self._sent.put_back(number)
                self._exchanges.discard(number)
            case events.ItemsCounted(step=number) if step := self._steps.get(number):
                step.at = with_fields(step.at, has_counted_items=True)
            case events.Undone():
                self._undone(event)
            case events.ModelCalled() | events.ToolCalled():
                self._call_ended(event)
            case events.SubRunEnded():
                self._sub_run_ended(event)
            case events.Waiting():
                self._requests[event.request.id], self._asked_at[event.request.id] = event.request, event.at
            case events.Answered():
                self._answered(event)
            case events.Steered() if self._steering.unread:
                steer = self._steering.unread.popleft()
                self._not_read += [steer] if event.dropped == NOT_READ else []
            case events.MessageReceived():
                self._received(event)

    def _replanned(self, event: events.BasePlan) -> None:
        """A new plan shows that the run has acted on the failures before it."""
        for step in self._steps.values():
            if step.failure and not step.ended and self._is_planned_around(step):
                self._conclude(step)
        if isinstance(event, events.Replanned) and event.reason == OUTAGE_MAY_BE_OVER:
            self._earlier_steps = list(map(_outwaited, self._earlier_steps))
            for step in self._steps.values():
                step.ended = step.ended and _outwaited(step.ended)
        self._plan = list(event.actions)

    def _started(self, event: events.ActionStarted) -> None:
        key = keys.before_declines(event.key)
        if event.item is not None:
            return apply(self.ledger, facts.FrameBegan(key))
        for earlier in self._steps.values():
            if earlier.at.step.key == key and not earlier.ended:
                self._conclude(earlier, forgiven=True)
        sources = tuple(message.ref for message in event.inputs)
        opening = StepRecord(number=event.step, action=event.action, key=key, sources=sources)
        self._steps[event.step] = _Step(OpenStep(step=opening, hoped=None))
        apply(self.ledger, facts.FrameBegan(key, opening))

    def note_time(self, event: events.ActionStarted) -> None:
        """Note when a step began, for the duration that its ending will show."""
        if event.item is None and event.step in self._steps:
            self._steps[event.step].began = event.at

    def _completed(self, event: events.ActionCompleted) -> None:
        if frame := self._close_frame((event.step, event.item, False)):
            apply(self.ledger, facts.FrameEnded(frame.key, has_succeeded=True))
            if event.item is not None:
                apply(self.ledger, self._item_record(frame, output=event.output))
        if event.item is not None or (step := self._steps.get(event.step)) is None:
            return
        step.ended = with_fields(step.at.step, output=event.output)
        apply(self.ledger, facts.FrameEnded(step.ended.key, has_succeeded=True))
        apply(self.ledger, facts.ListEnded(event.step, keeps_results=self._is_side_effect(event.action)))
        self._unsettled.pop(event.action, None)
        self._requests = {id: request for id, request in self._requests.items() if request.step != event.step}
        if self._plan and event.action in self._plan:
            self._plan.remove(event.action)

    def _failed(self, event: events.ActionFailed) -> None:
        failure, frame = event.failure, self.frame_at(event.step, event.item)
        if event.item is None and event.step in self._steps:
            self._steps[event.step].failure = failure
        if frame is None:
            return
        frame.body, frame.is_at_work = "", False
        if failure.kind == "cancelled":  # The run stopped it, for a reason that it finds again if it starts again.
            return
        frame.failure = failure
        if event.item is not None and failure.kind not in ENDS_RUN:
            outage = failure.model_fault == "outage"
            self._close_frame((event.step, event.item, False))
            apply(self.ledger, facts.FrameEnded(frame.key, has_succeeded=False, is_own_fault=not outage))
            apply(self.ledger, self._item_record(frame, error=one_line(failure.message, 300), outage=outage))

    def _conclude(self, step: _Step, forgiven: bool = False) -> None:
        """Count a step as failed."""
        step.ended = with_fields(_as_failed(step), forgiven=forgiven)
        number, is_own_fault = step.ended.number, step.failure is not None and not step.ended.outage
        self._drop_frames(number)
        self._requests = {id: request for id, request in self._requests.items() if request.step != number}
        apply(self.ledger, facts.FrameEnded(step.ended.key, has_succeeded=False, is_own_fault=is_own_fault))
        apply(self.ledger, facts.ListEnded(number, keeps_results=True))

    def _undone(self, event: events.Undone) -> None:
        if event.error is not None and event.error.startswith("interrupted"):
            return
        if frame := self._close_frame((event.step, event.item, True)):
            error = event.error and one_line(event.error, 500)
            where: dict[str, Any] = {"step": event.step, "item": event.item, "action": event.action}
            apply(self.ledger, UndoRecord(**where, key=frame.step_key, error=error))
            apply(self.ledger, facts.FrameEnded(frame.key, has_succeeded=error is None))

    def _call_ended(self, event: events.ModelCalled | events.ToolCalled) -> None:
        if not event.interrupted:
            is_model, counts = isinstance(event, events.ModelCalled), self._counts
            self._counts = Counts(
                model_calls=counts.model_calls + is_model, tool_calls=counts.tool_calls + (not is_model)
            )
        if frame := self.frame_at(event.step, event.item, event.ref):
            frame.take_event(event)

    def _sub_run_ended(self, event: events.SubRunEnded) -> None:
        for frame in self.frames.values():
            if frame.sub_runs.pop(event.effect_key, None) and event.error is not None:
                status = self._sub_runs.get(event.sub_run, Status(agent=""))
                frame.failures[event.effect_key] = sub_run_failure(event.sub_run, status, event.error)

    def _answered(self, event: events.Answered) -> None:
        request = self._requests.get(event.request)
        if request is None:
            return
        is_routed_on = request.kind == "message" or self._policy(request.name).otherwise is not None
        if event.verdict == "timed out" and is_routed_on:  # It times out again, unless its step has gone on.
            return
        del self._requests[event.request]
        if event.verdict in ("denied", "timed out") and not request.on_denial and not self._is_undoing:
            asked_at = self._asked_at.get(request.id, event.at)
            timeout = round((request.deadline - asked_at).total_seconds(), 3) if request.deadline else None
            self._ending = self._ending or denial(request, event, timeout)

    def _received(self, event: events.MessageReceived) -> None:
        """Mark the next message as checked. Those before it were dropped with no event, as in a flood."""
        while self._sent.unchecked:
            sent, _ = self._sent.unchecked.popleft()
            is_this = sent.envelope.id == event.id and event.message in (sent.name, *sent.envelope.classes)
            if is_this and not event.dropped:
                return self._sent.keep(with_fields(sent, type=event.message))
            self._dropped.append(sent)
            if is_this:
                return

    def _close_frame(self, place: _Place) -> FoldedFrame | None:
        frame = self.frames.pop(place, None)
        for exchange in frame.exchanges(with_unfinished=True) if frame else ():
            self._exchanges.add(exchange)
        return frame

    def _drop_frames(self, step: int) -> None:
        for place in [place for place in self.frames if place[0] == step and not place[2]]:
            self._close_frame(place)

    def _item_record(self, frame: FoldedFrame, **ending: Any) -> ItemRecord:
        work = frame.work
        *others, item = work.messages
        is_undoable = self._policy(work.action).undo and "error" not in ending
        for_undo = {"input": item, "sources": [message.ref for message in others]} if is_undoable else {}
        where = {"step": work.step, "item": work.item, "action": work.action, "key": frame.step_key}
        return ItemRecord.model_validate(where | ending | for_undo)

    def _as_open(self, step: _Step, wait: Any) -> OpenStep:
        opening = step.at.step
        action = self.manifest.domain.action.get(opening.action) if self.manifest else None
        changes = {
            "hoped": step.at.hoped or (action.outputs[0] if action else None),
            "is_binding": step.at.is_binding or bool(self.ledger.effects_in_step(opening.key)),
            "request": wait,
        }
        return step.at.model_copy(update=changes)

    def _that_count(self, manifest: Manifest, steps: list[StepRecord], is_ending: bool) -> list[StepRecord]:
        """Leave out the steps whose inputs were replaced while they ran, and those undone before a reset."""
        if manifest.options.max_parallel > 1:
            steps = on_current_messages(manifest.domain, self._given, steps)
        if is_ending or not self.ledger.undone:
            return steps
        undone = with_undone_lists(self.ledger.undone, steps, self.ledger.items.values())
        return still_standing(manifest.domain, steps, undone)

    def _unsettled_now(self, is_over: bool) -> tuple[str, ...]:
        failed = (step for step in self._steps.values() if is_over and not step.ended and step.failure)
        unknown = (step.at.step.action for step in failed if step.failure and step.failure.kind == "unknown_outcome")
        return tuple(dict.fromkeys((*self._unsettled, *unknown)))

    def _ending_now(self) -> Failure | None:
        """Return why the run is ending, if it is. A history names that only at its very end."""
        if (final := self._final) and final.state != "completed":
            said = (final.reason or "").removeprefix(f"{final.agent}: ").partition("; done and not undone")[0]
            return Failure(kind=final.cause or "error", message=said, hook_notes=final.hook_notes)
        if final or self._ending or not self._is_undoing or self.manifest is None:
            return None if final else self._ending
        last = next((step for step in reversed(self._steps.values()) if step.failure), None)
        stuck = f'no plan reaches "{self.manifest.goal.name}"'
        if last is None or last.failure is None:
            return Failure(kind="stuck", message=stuck)
        action, failure = last.at.step.action, last.failure
        if failure.kind == "unknown_outcome":
            doubt = may_have_happened(action, last.at.step.key)
            return Failure(kind=failure.kind, message=f"{doubt} ({failure.message})")
        if last.ended or (failure.kind != "cancelled" and isinstance(self._supervision(action), Replan | Retry)):
            return Failure(kind="stuck", message=f"{stuck}: {action} failed ({failure.message})")
        return Failure(kind="error", message=f"{action} failed: {failure.message}")

    def _is_planned_around(self, step: _Step) -> bool:
        assert step.failure is not None
        if step.failure.model_fault == "outage":
            return True
        is_fatal = step.failure.kind in ENDS_RUN or isinstance(self._supervision(step.at.step.action), Fail)
        return not is_fatal and step.failure.kind != "cancelled"

    def _policy(self, action: str) -> Policy:
        return (self.manifest.policies.get(action) if self.manifest else None) or Policy()

    def _supervision(self, action: str) -> object:
        return self._policy(action).supervision or (self.manifest and self.manifest.options.supervision)

    def _is_side_effect(self, action: str) -> bool:
        known = self.manifest.domain.action if self.manifest else {}
        return action not in known or known[action].side_effect


def _as_failed(step: _Step) -> StepRecord:
    failure = step.failure or Failure(kind="cancelled", message="interrupted, as the run ended")
    return with_fields(step.at.step, error=failure.message, outage=failure.model_fault == "outage")


def _outwaited(step: StepRecord) -> StepRecord:
    return with_fields(step, forgiven=True) if step.outage else step

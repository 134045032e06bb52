"""The one function that changes a ledger. The live workflow and the reader of a history both call it."""

from datetime import datetime, timedelta

from goalward.core.copying import with_fields
from goalward.core.limits import MAX_KEPT_CALL_BYTES
from goalward.core.text.display import preview
from goalward.ledger import facts
from goalward.ledger.activity_events import prompt_of
from goalward.ledger.effects import (
    after_note,
    effect_of,
    has_returned,
    marked,
    may_be_applied,
    may_stand,
    owned_as,
    tool_names,
    with_effect,
)
from goalward.ledger.reuse import last_effect
from goalward.ledger.state import Ledger, is_successful_call, size_as_call
from goalward.protocol import events, keys
from goalward.protocol.base_work import WorkResult
from goalward.protocol.bridge import NewCall
from goalward.protocol.calls import AskModel, CallTool, ChangeFact, Once, RunAgent, Sleep
from goalward.protocol.chat import DOES_NOT_FIT, TranscriptNode, item
from goalward.protocol.compaction import Compaction
from goalward.protocol.edits import Edit
from goalward.protocol.effect_records import EffectNote
from goalward.protocol.failure import Failure
from goalward.protocol.hook_records import changed_value
from goalward.protocol.ledger_entries import Asked, Entry, Outcome, Remains, Unfinished
from goalward.protocol.references import readable
from goalward.protocol.steps import ItemRecord, UndoRecord
from goalward.protocol.tool_work import ScreenWork, ToolResult, ToolWork
from goalward.protocol.untrusted import joined
from goalward.protocol.work import BodyWork, CheckResult, CheckWork, ModelResult, ModelWork, UndoWork

COMPACTION = "compaction"
"""The name of a reply's entry that holds a `Compaction`."""
_UNKNOWN = ("unknown_outcome", "cancelled")
"""The kinds of failure that do not say whether a side effect has happened."""


def apply(ledger: Ledger, fact: facts.Fact) -> None:
    """Take one fact into the ledger. The result depends on the facts and their order alone."""
    if sources := _untrusted_in(fact):
        ledger.untrusted = joined(ledger.untrusted, sources)
    match fact:
        case facts.Scheduled(ToolWork() as work):
            _tool_scheduled(ledger, work)
        case facts.Closed(work, outcome):
            _closed(ledger, work, outcome)
        case facts.Called(batch, at):
            for call in batch.calls:
                if (key := call_key(batch.frame, call.key)) not in ledger.entries:
                    ledger.put(_call_entry(ledger, key, batch.frame, call, at))
        case facts.FrameBegan(frame, step):
            if step:
                ledger.unfinished[frame] = Unfinished(
                    key=frame, number=step.number, action=step.action, planned=ledger.plan
                )
            if ledger.failed_frames.pop(frame, False) is None:
                forget(ledger, frame, after=last_effect(ledger, frame))
        case facts.FrameEnded(frame, has_succeeded=True):
            ledger.unfinished.pop(frame, None)
            forget(ledger, frame)
        case facts.FrameEnded(frame, is_own_fault=True):
            ledger.failed_frames[frame] = None
        case facts.SubRunBegan(entry):
            _begin(ledger, entry)
        case facts.SubRunReturned(root, value, untrusted) if root in ledger.entries:
            _end(ledger, ledger.entries[root], Outcome(value=value, untrusted=untrusted))
        case facts.ListEnded(step, keeps_results):
            for ended in ledger.items_of(step):
                if ended.error is not None or not keeps_results:
                    del ledger.items[ended.key]
        case EffectNote():
            ledger.put(after_note(ledger, fact))
            for depth in range(len(fact.sub_runs)):  # They have gone on since.
                ledger.drop_progress(fact.sub_runs[: depth + 1])
        case Entry(outcome=Outcome() as outcome):
            _end(ledger, fact, outcome)
        case Entry():
            ledger.put(fact)
        case ItemRecord():
            ledger.items[fact.key] = fact
        case UndoRecord():
            ledger.put_undo(fact)
        case Edit():
            ledger.edits[fact.request] = fact
        case Remains():
            ledger.remains[fact.sub_runs] = fact
        case events.BaseEvent():
            _event(ledger, fact)


def call_key(frame: str, call: str) -> str:
    """Return the key of a call's own entry."""
    return f"{frame}:{call}"


def forget(ledger: Ledger, frame: str, after: int = 0) -> None:
    """Make the frame's calls after this position count no more. Side effects stay, and so does `ctx.calls`."""
    for entry in (*ledger.calls_of(frame), *ledger.results_of(frame)):
        if entry.position > after:
            close(ledger, entry)
    for entry in ledger.effects_of(frame):
        is_sub_run = entry.kind == "sub_run" and entry.position > after
        if is_sub_run and not may_stand(ledger, entry):
            close(ledger, entry)
        elif is_sub_run and has_returned(entry) and not entry.name:
            ledger.put(with_fields(entry, outcome=None, position=0))


def close(ledger: Ledger, entry: Entry) -> None:
    """Take an entry out of use. One that `ctx.calls` gives is kept for that, under a key that no request has."""
    ledger.remove(entry)
    if entry.outcome and is_successful_call(entry) and entry.name not in ledger.unknown_calls:
        key = f"closed:{entry.outcome.position}"
        ledger.put(with_fields(entry, key=key, is_closed=True, effect=None))


def with_remark(outcome: ToolResult | Failure, edit: Edit | None) -> Outcome:
    """Return how a tool call has ended, with what its caller is told of an approver's edit."""
    if isinstance(outcome, ToolResult):
        remark = edit.remark if edit else ""
        return Outcome(value=outcome.value, excerpt=outcome.excerpt, remark=remark, untrusted=outcome.untrusted)
    said = f"{outcome.message} ({edit.remark})" if edit else outcome.message
    return Outcome(failure=with_fields(outcome, message=said))


def as_result(outcome: Outcome, remark: str | None = None) -> ToolResult:
    """Return a tool's recorded result, with its own remark unless another is given."""
    remark = outcome.remark if remark is None else remark
    return ToolResult(value=outcome.value, excerpt=outcome.excerpt, remark=remark, untrusted=outcome.untrusted)


def _untrusted_in(fact: facts.Fact) -> tuple[str, ...]:
    match fact:
        case facts.Scheduled():
            return fact.work.untrusted
        case facts.Closed():
            return fact.outcome.untrusted
        case events.SubRunEnded() | events.ToolCalled():
            return fact.untrusted
    return ()


def _tool_scheduled(ledger: Ledger, work: ToolWork) -> None:
    if work.edit:
        ledger.edits[work.edit.request] = work.edit
    if work.entry:
        entry = with_fields(work.entry, arguments=work.use.arguments)
        _begin(ledger, entry)
        ledger.put(after_note(ledger, EffectNote(kind="followed", key=work.key)))


def _begin(ledger: Ledger, new: Entry) -> None:
    """Note that a side effect or a sub-run is under way. What is known of its earlier tries stays."""
    old = ledger.entries.get(new.key)
    position = old.position if old and old.position and may_stand(ledger, old) else ledger.next_position()
    known = effect_of(old).model_dump(exclude_defaults=True, exclude={"arguments_key"})
    ledger.put(with_fields(owned_as(with_effect(new, **known), new), position=position))


def _end(ledger: Ledger, entry: Entry, outcome: Outcome) -> None:
    position = ledger.next_position()
    outcome = with_fields(outcome, position=position)
    ledger.put(entry := with_fields(entry, outcome=outcome, position=entry.position or position))
    if not is_successful_call(entry):
        return
    ledger.last_success[entry.name] = position
    ledger.call_bytes[entry.name] += size_as_call(entry)
    if ledger.call_bytes[entry.name] > MAX_KEPT_CALL_BYTES and entry.name not in ledger.unknown_calls:
        ledger.unknown_calls[entry.name] = None  # All of them, since a part would mislead a rule.
        for other in ledger:
            if other.is_closed and other.name == entry.name:
                ledger.remove(other)


def _closed(ledger: Ledger, work: object, outcome: WorkResult | Failure) -> None:
    if isinstance(outcome, ToolResult) and outcome.suspended:
        return
    if isinstance(work, ToolWork) and work.frame and not _was_cut_off(outcome):
        # An equal call gets this frame again. What led to a side effect must then be the same.
        forget(ledger, work.frame, after=last_effect(ledger, work.frame))
    match work, outcome:
        case ModelWork(reuse_key=key), ModelResult(compaction=Compaction() as plan) if key:
            entry = Entry(kind="reply", key=key, frame=keys.frame_in(key), name=COMPACTION)
            _end(ledger, entry, Outcome(value=plan.model_dump(mode="json")))
        case ModelWork(reuse_key=key, prompt=prompt), ModelResult(message=message) if key:
            is_correction = (prompt or "").startswith(DOES_NOT_FIT)
            entry = Entry(kind="reply", key=key, frame=keys.frame_in(key), is_correction=is_correction)
            _end(ledger, entry, Outcome(value=message.model_dump(exclude_defaults=True), untrusted=outcome.untrusted))
        case ToolWork(entry=Entry(key=key)) as work, ToolResult() | Failure():
            _effect_closed(ledger, ledger.entries[key], with_remark(outcome, work.edit))
        case ToolWork(), Failure(kind="cancelled"):
            pass
        case ToolWork(reuse_key=key, use=use) as work, ToolResult() | Failure() if key:
            arguments = changed_value(outcome.hook_notes, "before_tool", use.arguments)
            entry = Entry(kind="lookup", key=key, frame=keys.frame_in(key), name=use.tool, arguments=arguments)
            _end(ledger, entry, with_remark(outcome, work.edit))
        case BodyWork() as work, Failure():
            _body_failed(ledger, work, outcome)
        case ScreenWork(reuse_key=str(key)), WorkResult() if key not in ledger.entries:
            if (changed := changed_value(outcome.hook_notes, "before_tool", None)) is not None:
                _end(ledger, Entry(kind="hooked", key=key, frame=keys.frame_in(key)), Outcome(value=changed))
        case CheckWork() as work, Failure() if not _was_cut_off(outcome):  # A retry asks for a new verdict.
            forget(ledger, work.frame)
        case CheckWork(steering=str()) as work, CheckResult(suspended=False):
            forget(ledger, work.frame)


def _was_cut_off(outcome: WorkResult | Failure) -> bool:
    """Return whether work has failed through no fault of its own, so that a later try goes on from its calls."""
    return isinstance(outcome, Failure) and (outcome.kind in ("cancelled", "crash") or outcome.model_fault == "outage")


def _effect_closed(ledger: Ledger, entry: Entry, outcome: Outcome) -> None:
    if outcome.failure is None:
        _end(ledger, with_effect(marked(entry, "applied", without=["doubtful"]), names=tool_names(entry)), outcome)
    elif outcome.failure.kind in _UNKNOWN or may_be_applied(effect_of(entry)):
        ledger.put(marked(entry, "doubtful"))
    else:
        _end(ledger, with_effect(entry, begun_by=()), outcome)


def _body_failed(ledger: Ledger, work: BodyWork, failure: Failure) -> None:
    is_undo, key = isinstance(work, UndoWork), keys.before_declines(work.key)
    entry = ledger.entries.get(keys.undo_key(key) if is_undo else key)
    if entry and failure.kind not in _UNKNOWN and not may_be_applied(effect_of(entry)):  # It was not sent.
        ledger.put(with_fields(with_effect(entry, begun_by=()), position=0))
    if failure.model_fault == "replies":
        _forget_corrections(ledger, keys.frame_key(key, is_undo))


def _forget_corrections(ledger: Ledger, frame: str) -> None:
    """Have a later try ask for other answers, since the same ones would never fit their type."""
    since = last_effect(ledger, frame)
    for reply in ledger.results_of(frame):
        if reply.is_correction and reply.position > since:
            ledger.remove(reply)


def _event(ledger: Ledger, event: events.BaseEvent) -> None:
    match event:
        case events.BasePlan():
            ledger.plan = event.actions
        case events.ActionFailed(step=number, failure=Failure(model_fault="replies")):  # A step that has no body.
            for step in [step for step in ledger.unfinished.values() if step.number == number]:
                _forget_corrections(ledger, step.key)
        case events.Waiting():
            ledger.asked[event.request.id] = event.request
        case events.Answered(request=id):
            request = ledger.asked.pop(id, None)
            if event.verdict == "approved":
                ledger.approved[id] = event
                if not event.edit:  # An edit may have come with an approval before the run was retried.
                    ledger.edits.pop(id, None)
            elif event.verdict in ("denied", "timed out") and request and request.on_denial:
                ledger.denials[id] = event
        case events.Steered(reuse_key=str(key)):
            known = ledger.entries.get(key) or Entry(kind="steering", key=key, frame=keys.frame_in(key))
            read = known.outcome or Outcome(value=[])
            _end(
                ledger,
                known,
                Outcome(value=[*read.value, event.text], untrusted=joined(read.untrusted, event.untrusted)),
            )
        case events.Spent(reuse_key=key) if key:
            ledger.put(Entry(kind="spend", key=key, frame=keys.frame_in(key), position=ledger.next_position()))
        case events.ToolCalled(reuse_key=str(key), refusal=refusal) if refusal:
            refused = Outcome(failure=Failure(kind="not_applied", message=refusal.message))
            _end(ledger, Entry(kind="lookup", key=key, frame=keys.frame_in(key)), refused)
        case events.SubRunEnded(effect_key=root) if entry := ledger.entries.get(root):
            names = tuple(f"{name} in {event.sub_run}" for name in event.standing) or effect_of(entry).names
            ledger.put(entry := with_effect(entry, names=names))
            if event.error is not None:
                message = f"the sub-run {event.sub_run} ended: {event.error}"
                _end(ledger, entry, Outcome(failure=Failure(kind="error", message=message, untrusted=event.untrusted)))


def _call_entry(ledger: Ledger, key: str, frame: str, call: NewCall, at: datetime) -> Entry:
    request, outcome, opening, text = call.request, None, None, ""
    match request:
        case Once() | ChangeFact():
            outcome = Outcome(value=request.value)
        case Sleep():
            outcome = Outcome(value=(request.until or at + timedelta(seconds=request.seconds)).isoformat())
        case AskModel():
            opening = TranscriptNode(parent=request.base, items=tuple(item(one)[0] for one in request.messages))
            text = prompt_of(request) or ""
        case CallTool():
            text = f"{request.tool.name}({preview(readable(request.arguments), 1000)})"
        case RunAgent():
            text = f"{request.agent}({preview(readable(request.input), 1000)})"
    asked = Asked(likeness=call.likeness, branch=call.branch, text=text, opening=opening, untrusted=request.untrusted)
    position = ledger.next_position()
    return Entry(kind="call", key=key, frame=frame, name=request.kind, position=position, outcome=outcome, asked=asked)

"""Reads what Goalward 0.2 stored: the state that its executions began with, and the facts in its histories.

The state of 0.1 is that of 0.2 with fewer fields, so it is read here too.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from pydantic import Field
from temporalio.common import RawValue

from goalward.core.copying import with_fields
from goalward.ledger import facts
from goalward.ledger.apply import apply
from goalward.ledger.effects import marked, with_effect
from goalward.ledger.fold import Fold, HistoryFact, SilentRepeat
from goalward.ledger.open_frames import FoldedFrame
from goalward.ledger.state import Ledger
from goalward.protocol import events, keys
from goalward.protocol.bridge import CallBatch, NewCall
from goalward.protocol.calls import AskModel, CallTool, ToolPolicy
from goalward.protocol.checkpoint import Checkpoint, Origin, Position, checkpoint_of
from goalward.protocol.edits import Edit
from goalward.protocol.effect_records import EffectNote
from goalward.protocol.failure import Failure
from goalward.protocol.finished_calls import EVERY_TOOL, FinishedCall
from goalward.protocol.ledger_entries import Asked, Effect, Entry, LedgerRecord, Outcome
from goalward.protocol.record import Record, unpack
from goalward.protocol.steps import ItemRecord, StepRecord, UndoRecord
from goalward.protocol.tool_work import ToolWork
from goalward.protocol.work import ActionWork, ModelWork, UndoWork

ENGINE_MARKER = "core_patch"
"""Each execution of 0.2 begins with a marker of this name, and none of 0.1 has one."""


class _DoneEffect(Record):
    names: tuple[str, ...]
    arguments_key: str = ""


class _KeptCall(Record):
    key: str
    value: Any = None
    remark: str = ""
    failure: Failure | None = None


class _Note(EffectNote):
    position: int = 0


class _Chunk(Record):
    steps: tuple[StepRecord, ...] = ()
    items: tuple[ItemRecord, ...] = ()
    finished_calls: tuple[FinishedCall, ...] = ()


class ResumeState(Origin, Position):
    """The third argument of an execution of 0.1 or 0.2. The fields that it shares with a checkpoint mean the same."""

    root: str
    unsettled: str | None = None  # type: ignore[assignment]
    more_unsettled: tuple[str, ...] = ()
    effects: dict[str, Any] = Field(default_factory=dict)
    done_effects: dict[str, _DoneEffect] = Field(default_factory=dict)
    effect_notes: tuple[_Note, ...] = ()
    kept_calls: tuple[_KeptCall, ...] = ()
    finished_calls: tuple[FinishedCall, ...] = ()
    unknown_calls: tuple[str, ...] | None = None
    items: tuple[ItemRecord, ...] = ()
    undone: tuple[UndoRecord, ...] = ()
    approved: tuple[str, ...] = ()
    denials: tuple[events.Answered, ...] = ()
    edits: tuple[Edit, ...] = ()


def unpack_resume_state(args: Sequence[RawValue]) -> ResumeState:
    chunks = [unpack(_Chunk, chunk) for chunk in args[1:]]
    joined = {name: tuple(one for chunk in chunks for one in getattr(chunk, name)) for name in _Chunk.model_fields}
    return unpack(ResumeState, args[0]).model_copy(update=joined)


def checkpoint_from(state: ResumeState) -> Checkpoint:
    """Return the checkpoint that says the same as the state."""
    is_from_first_release = state.unknown_calls is None and state.counts.tool_calls > 0
    ledger = Ledger(
        LedgerRecord(
            items=state.items,
            undone=state.undone,
            approved=dict.fromkeys(state.approved),
            denials=state.denials,
            edits=state.edits,
            unknown_calls=(EVERY_TOOL,) if is_from_first_release else state.unknown_calls or (),
        )
    )
    for entry in _results_in(state):
        apply(ledger, entry)
    for note in sorted(state.effect_notes, key=lambda note: note.position):
        apply(ledger, note)
    for key in dict.fromkeys((*state.effects, *state.done_effects)):
        _add_effect(ledger, state, key)
    unsettled = (state.unsettled, *state.more_unsettled) if state.unsettled else ()
    open_steps = tuple(with_fields(at, has_counted_items=at.next_item > 1) for at in state.open_steps)
    position = with_fields(state, unsettled=unsettled, open_steps=open_steps)  # type: ignore[arg-type]
    return checkpoint_of(state, position, ledger.record())


def _results_in(state: ResumeState) -> Iterator[Entry]:
    for number, call in enumerate(state.finished_calls):
        yield _finished(f"finished:{number}", call)
    numbers: Counter[str] = Counter()
    for kept in state.kept_calls:
        numbers[kept.key] += 1
        frame, key = keys.frame_in(kept.key), keys.numbered(kept.key, "", numbers[kept.key])
        outcome = Outcome(value=kept.value, remark=kept.remark, failure=kept.failure)
        is_reply = isinstance(kept.value, dict) and kept.value.get("role") == "assistant"
        yield Entry(kind="reply" if is_reply else "lookup", key=key, frame=frame, outcome=outcome)
        if kept.value is None and kept.failure is None:  # It may be a report of spend, whose key has no number.
            yield Entry(kind="spend", key=kept.key, frame=frame)


def _add_effect(ledger: Ledger, state: ResumeState, sent_key: str) -> None:
    """Add an effect that has happened. The state does not say whose it was, so any equal call gets it back."""
    apply(ledger, EffectNote(kind="applied", key=sent_key))
    entry, done = ledger.entries[keys.before_declines(sent_key)], state.done_effects.get(sent_key)
    known = done.model_dump() if done else {}
    entry = with_effect(marked(entry, "shared", without=["doubtful"]), equal=entry.key.partition("-")[0], **known)
    outcome = Outcome(value=state.effects[sent_key]) if sent_key in state.effects else None
    ledger.put(with_fields(entry, outcome=outcome))


def _finished(key: str, call: FinishedCall) -> Entry:
    """Return an entry that only `ctx.calls` reads."""
    what = {"name": call.tool, "arguments": call.arguments, "outcome": Outcome(value=call.result)}
    return Entry(kind="lookup", key=key, frame=call.step_key, is_closed=True, **what)


class Decoder:
    """Turns the facts in a history into today's. This one is for today's own histories, and changes nothing."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold

    def decode(self, fact: HistoryFact) -> Iterator[HistoryFact]:
        yield fact

    def sub_run(self, start: Checkpoint, where: events.SubRunStarted) -> Entry | None:
        """Return the entry of a sub-run that has started from this checkpoint."""
        return start.started_by


class SecondDecoder(Decoder):
    """0.2 named no frames or calls in its work, so they are found from the place at which it was scheduled."""

    def __init__(self, fold: Fold) -> None:
        super().__init__(fold)
        requests = (key.partition("/")[0] for key in fold.ledger.entries if "//" in key)
        self._results: Counter[str] = Counter(requests)
        """By `reuse_key`, how many results the ledger has."""
        self._sleeps: dict[tuple[str, str], str] = {}
        """Today's key of each sleep, by its frame and its key in 0.2."""
        self._roots: dict[str, str] = {}
        self._tools: dict[str, ToolPolicy] = {}

    def decode(self, fact: HistoryFact) -> Iterator[HistoryFact]:
        match fact:
            case facts.Scheduled(ToolWork(side_effect=True) as work, activity_id):
                yield facts.Scheduled(self._with_entry(work), activity_id)
            case facts.Scheduled(ActionWork() | UndoWork() as work, activity_id):
                yield facts.Scheduled(self._as_of_today(work), activity_id)
            case facts.Closed(ToolWork(side_effect=True) as work, outcome):
                yield facts.Closed(self._with_entry(work), outcome)
            case facts.Closed(ToolWork() | ModelWork() as work, outcome):
                key = self._result_key(work, has_failed=isinstance(outcome, Failure))
                yield facts.Closed(with_fields(work, reuse_key=key), outcome)
            case facts.Called(batch, at):
                yield from self._called(batch, at)
            case events.SubRunEnded():
                yield with_fields(fact, effect_key=self._roots.get(fact.sub_run, ""))
            case events.ToolCalled(error=None):
                yield fact
                yield from self._agent_call(fact) if fact.ran else [SilentRepeat(fact)]
            case _:
                yield fact

    def sub_run(self, start: Checkpoint, where: events.SubRunStarted) -> Entry | None:
        root, agent = start.root, where.agent
        frame = self._fold.frame_at(where.step, where.item, ".undo.") or self._fold.frame_at(where.step, where.item)
        self._roots[where.sub_run] = root
        effect = Effect(step_key=self._fold.key_of_step(where.step))
        return (
            Entry(kind="sub_run", key=root, frame=frame.key, asked=Asked(text=agent), effect=effect) if frame else None
        )

    def _as_of_today(self, work: ActionWork | UndoWork) -> ActionWork | UndoWork:
        """Return a body's work with what the manifest said of repeats. An undo could always be repeated."""
        if isinstance(work, UndoWork):
            return with_fields(work, idempotent=True, side_effect=True, retry_not_applied=True)
        policy = self._fold.manifest.policies.get(work.action) if self._fold.manifest else None
        return with_fields(work, idempotent=policy is None or policy.idempotent is not False)

    def _request_key(self, frame: FoldedFrame, work: ToolWork | ModelWork) -> str:
        """Return the request's `reuse_key`. In 0.2, that of an undo's request began with its step's key."""
        return work.reuse_key and f"{frame.key}:{work.reuse_key.partition(':')[2]}"

    def _result_key(self, work: ToolWork | ModelWork, has_failed: bool) -> str:
        place = work.use if isinstance(work, ToolWork) else work
        frame = self._fold.frame_at(place.step, place.item, place.ref)
        if not (frame and (request := self._request_key(frame, work))):
            return ""
        number = self._results[request] + 1
        if keys.numbered(request, "", number - 1) not in self._fold.ledger.entries:  # A new try has forgotten them.
            number = 1
        self._results[request] = number - has_failed
        return keys.numbered(request, "", number)

    def _with_entry(self, work: ToolWork) -> ToolWork:
        use, key = work.use, keys.before_declines(work.key)
        frame = self._fold.frame_at(use.step, use.item, use.ref)
        equal, tool = key.partition("-")[0], self._tools.get(use.tool)
        effect = Effect(
            step_key="" if frame and frame.is_undo else self._fold.key_of_step(use.step),
            equal=equal,
            arguments_key=work.arguments_key,
            identity=equal if tool and tool.identified_by is not None else "",
        )
        entry = Entry(kind="effect", key=key, frame=frame.key if frame else "", name=use.tool, effect=effect)
        return with_fields(work, entry=entry, idempotent=tool is None or tool.idempotent is not False)

    def _called(self, batch: CallBatch, at: datetime) -> Iterator[HistoryFact]:
        if frame := self._fold.frame_of_body(batch.caller.body):
            calls = tuple(self._call(frame, call) for call in batch.calls)
            yield facts.Called(with_fields(batch, frame=frame.key, calls=calls), at)

    def _call(self, frame: FoldedFrame, call: NewCall) -> NewCall:
        request = call.request
        tools = (
            request.tools if isinstance(request, AskModel) else [request.tool] if isinstance(request, CallTool) else []
        )
        self._tools |= {tool.name: tool for tool in tools}
        if isinstance(request, AskModel) and request.base is None:
            return with_fields(call, likeness=keys.prompt_likeness(request))
        if not call.key.startswith("sleep-"):
            return call
        _, _, place, length = call.key.split("-")
        if (frame.key, call.key) not in self._sleeps:
            same = f"sleep-{place}-{length}-"
            earlier = sum(one == frame.key and key.startswith(same) for (one, _), key in self._sleeps.items())
            self._sleeps[frame.key, call.key] = f"{same}{earlier + 1}"
        return with_fields(call, key=self._sleeps[frame.key, call.key], likeness=place)

    def _agent_call(self, call: events.ToolCalled) -> Iterator[HistoryFact]:
        """Yield the entry for a sub-agent's call as a tool. Its event has only the start of a long value."""
        frame, ledger = self._fold.frame_at(call.step, call.item, call.ref), self._fold.ledger
        if any(isinstance(value, str) and value.endswith("…") for value in (call.arguments, call.result)):
            ledger.unknown_calls[call.tool] = None
        finished = FinishedCall(
            tool=call.tool, arguments=call.arguments, result=call.result, step_key=frame.key if frame else ""
        )
        yield _finished(f"finished:{call.ref}:{ledger.position}", finished)

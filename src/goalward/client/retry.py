"""Works out what a retry may keep of the run before it."""

from typing import Any

from goalward.client.connection import Connection
from goalward.client.histories import Follower
from goalward.client.retry_reader import RetryReader
from goalward.derived.keys import before_declines, step_key_in
from goalward.derived.standing_steps import on_current_messages, still_standing, undone_keys
from goalward.errors import GoalwardError
from goalward.records.conversation import Turn
from goalward.records.effects import EffectNote, KeptCall
from goalward.records.events import ToolCalled
from goalward.records.resume_state import ResumeState, unsettled_fields
from goalward.records.steps import ItemRecord, StepRecord, UndoRecord
from goalward.records.usage import Spend
from goalward.traces.history import HistoryReader
from goalward.traces.trace import Asked, Step, Trace


async def prepare_retry(
    connection: Connection, run: str, from_step: int | None, not_applied: bool
) -> tuple[HistoryReader, ResumeState]:
    """Return the ended run's history, and the state to start it again with. The arguments are `Client.retry`'s."""
    reader = RetryReader(run, connection.temporal.data_converter, connection.values)
    trace, earlier = await Follower(connection, run, reader=reader).read(), reader.resumed
    if trace.is_open or trace.status == "completed":
        raise GoalwardError(f'The run "{run}" is {trace.status}; only a failed, stuck or cancelled run can be retried.')
    if earlier and earlier.depth:
        raise GoalwardError(f'"{run}" is a sub-run; retry the run that started it.')
    last = trace.steps[-1].number if trace.steps else 0
    if from_step is not None and not 1 <= from_step <= last + 1:
        raise GoalwardError(f'The run "{run}" has no step {from_step}; choose one from 1 to {last + 1}.')
    kept = {step.number: step for step in earlier.steps} if earlier else {}
    # Failures are forgotten, since the fix may have mended them.
    steps = [
        kept.get(s.number)
        or StepRecord(
            number=s.number,
            action=s.action,
            key=before_declines(s.idempotency_key),
            sources=tuple(m.ref for m in s.inputs),
            output=s.output,
        )
        for s in trace.steps
        if s.status in ("completed", "undone") and not s.discarded
    ]
    undone = (
        *trace.undone,
        *(
            UndoRecord(step=s.number, item=s.item, action=s.action, key=before_declines(s.idempotency_key))
            for s in trace.steps_and_items
            if s.status == "undone" and (s.item or not _is_list(reader, s.action))
        ),
    )
    if trace.domain:
        lists = {before_declines(step.idempotency_key) for step in trace.steps if step.status == "undone"}
        if trace.max_parallel > 1:
            steps = on_current_messages(trace.domain, reader.given, steps)
        steps = still_standing(trace.domain, steps, undone_keys(undone) | lists)
        for step in reversed(steps):
            action = trace.domain.action.get(step.action)
            if from_step is not None and step.number >= from_step and action and action.side_effect:
                raise GoalwardError(
                    f"Step {step.number}, {step.action}, is a side effect that stands; "
                    f"retry from step {step.number + 1} or later."
                )
    effects = {
        e.effect_key: e.result for e in reader.events if isinstance(e, ToolCalled) and e.effect_key and not e.error
    }
    charged = reader.status.spend.charged if reader.status else 0.0
    before = earlier or ResumeState(root=reader.first_execution)
    afresh = [step for step in trace.steps_and_items if from_step and step.number >= from_step]
    steps = [step for step in steps if from_step is None or step.number < from_step]
    items = _items_to_keep(reader, trace, before, undone_keys(undone), afresh)
    notes = [*before.effect_notes, *reader.effect_notes, *_doubts_about_items(reader, trace)]
    ended = [step for step in trace.steps if step.status == "completed"]
    done_again = {before_declines(step.idempotency_key) for step in (*afresh, *ended)} | undone_keys(undone)
    done_again -= {one.key for ones in (steps, items) for one in ones}
    succeeded = reader.succeeded_calls(undone_keys(undone))
    return reader, ResumeState(
        done_effects=before.done_effects | reader.done_effects,
        effect_notes=_notes_to_keep(notes, afresh, not_applied),
        kept_calls=_calls_to_keep(reader, trace, before, afresh),
        finished_calls=succeeded.calls,
        unknown_calls=succeeded.unknown,
        root=before.root or reader.first_execution,
        edits=tuple(({edit.request: edit for edit in before.edits} | reader.edits).values()),
        denials=(*before.denials, *(a.answer for a in trace.requests if a.answer and _is_told_denial(a))),
        **await _turn_to_retry(connection, run, before.turn, done_again),
        steps=tuple(steps),
        items=items,
        # A step with one of these numbers would take those items for its own.
        next_number=1 + max((one.step for ones in (items, undone) for one in ones if one.item), default=0),
        **_messages_to_keep(reader, before, {step.number for step in steps}),
        spend=Spend(usage=trace.usage, charged=max(charged, trace.usage.cost_usd or 0.0)),
        effects=before.effects | effects,
        undone=tuple({record.key: record for record in undone if record.error is None}.values()),
        **unsettled_fields(() if not_applied else _unsettled(reader, trace)),
        retry_of=f"{run}@{trace.execution}",
    )


def _is_told_denial(asked: Asked) -> bool:
    return bool(asked.request.on_denial and asked.answer and asked.answer.verdict in ("denied", "timed out"))


async def _turn_to_retry(connection: Connection, run: str, turn: Turn | None, done_again: set[str]) -> dict[str, Any]:
    """Return the fields by which a retry keeps its place in its conversation, and what it has said so far.

    What the steps with the keys `done_again` said is left out, or a model would take an undone effect for a fact.
    """
    if turn is None:
        return {}
    turns = connection.turns(turn.conversation)
    _, last = await turns.find_and_last(run)
    if last and last.position > turn.position:
        raise GoalwardError(f'The conversation has gone on since "{run}", so it cannot be retried. Send a new message.')
    saved = await turns.said(turn.position)
    said = [one for own in saved for one in own.turn.exchanges if one.step_key not in done_again]
    return {"turn": await turns.turn(turn.position), "exchanges": tuple(said)}


def _calls_to_keep(reader: RetryReader, trace: Trace, before: ResumeState, afresh: list[Step]) -> tuple[KeptCall, ...]:
    """Return the finished calls of the steps that failed."""
    ended = [step for step in trace.steps_and_items if step.status in ("completed", "undone") and not step.discarded]
    other_steps = {before_declines(step.idempotency_key) for step in (*ended, *afresh)}
    stale = set(reader.unusable_calls)
    if any(step.status == "undone" for step in ended):  # A tool may have looked up what is now undone.
        stale |= reader.looked_up_since_last_effect()
    calls = (*before.kept_calls, *reader.finished_calls)
    return tuple(call for call in calls if call.key not in stale and step_key_in(call.key) not in other_steps)


def _notes_to_keep(notes: list[EffectNote], afresh: list[Step], not_applied: bool) -> tuple[EffectNote, ...]:
    """Return the notes, without the fallbacks of steps that are done afresh and the doubts that the user has lifted."""
    step_keys = {before_declines(step.idempotency_key) for step in afresh}
    sub_runs = {sub_run.run for step in afresh for sub_run in step.sub_runs}

    def is_lifted(note: EffectNote) -> bool:
        if note.kind in ("failed", "followed"):
            return note.step_key in step_keys or not sub_runs.isdisjoint(note.sub_runs)
        return not_applied and note.kind in ("begun", "doubtful")

    return tuple(note for note in notes if not is_lifted(note))


def _items_to_keep(
    reader: RetryReader, trace: Trace, before: ResumeState, undone: set[str], afresh: list[Step]
) -> tuple[ItemRecord, ...]:
    """Return the items whose side effects stand, and the other finished items of lists that did not complete."""
    actions = trace.domain.action if trace.domain else {}
    completed = [step for step in trace.steps if step.status == "completed" and not step.discarded and not step.kept]
    over_at = {step.action: step.number for step in sorted((*completed, *afresh), key=lambda step: step.number)}

    def is_kept(item: ItemRecord) -> bool:
        is_effect = item.action not in actions or actions[item.action].side_effect
        return item.key not in undone and (is_effect or item.step > over_at.get(item.action, 0))

    return tuple(filter(is_kept, {item.key: item for item in (*before.items, *reader.items)}.values()))


def _messages_to_keep(reader: RetryReader, before: ResumeState, kept_steps: set[int]) -> dict[str, Any]:
    """Return the fields that give a retry every message that none of its kept steps has taken. It checks them anew."""
    taken = {step: sent for step, sent in (before.taken | reader.taken).items() if step in kept_steps}
    unread = [sent.model_copy(update={"type": None}) for sent in (*before.taken.values(), *before.unread, *reader.sent)]
    for sent in taken.values():
        unread.remove(sent.model_copy(update={"type": None}))
    ids = tuple(sent.envelope.id for sent in taken.values() if sent.envelope.id)
    return {"unread": tuple(unread), "taken": taken, "message_ids": ids}


def _unsettled(reader: HistoryReader, trace: Trace) -> tuple[str, ...]:
    """Return the actions whose outcome is unknown."""
    if trace.declared and (status := reader.status):
        return status.all_unsettled
    settled = {step.action for step in trace.steps if step.status == "completed" and not step.kept}
    earlier = [action for action in (reader.resumed.all_unsettled if reader.resumed else ()) if action not in settled]
    return tuple(dict.fromkeys([*(step.action for step in _cut_off(reader, trace)), *earlier]))


def _doubts_about_items(reader: HistoryReader, trace: Trace) -> list[EffectNote]:
    return [EffectNote(kind="doubtful", key=step.idempotency_key) for step in _cut_off(reader, trace) if step.item]


def _cut_off(reader: HistoryReader, trace: Trace) -> list[Step]:
    """Return the steps and items that may have had a side effect when the run was terminated, and could not say so."""

    def may_have_had_effect(step: Step) -> bool:
        action = trace.domain.action.get(step.action) if trace.domain else None
        is_effect = bool(action and action.side_effect and (step.item or not _is_list(reader, step.action)))
        keyed = any(isinstance(call, ToolCalled) and call.effect_key and call.interrupted for call in step.calls)
        return keyed or bool(step.sub_runs) or is_effect

    interrupted = [] if trace.declared else [step for step in trace.steps_and_items if step.status == "interrupted"]
    return [step for step in interrupted if not step.discarded and may_have_had_effect(step)]


def _is_list(reader: HistoryReader, action: str) -> bool:
    policy = reader.manifest.policies.get(action) if reader.manifest else None
    return bool(policy and policy.each)

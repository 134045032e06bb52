"""Works out what a retry may keep of the run before it."""

from goalward.client.connection import Connection
from goalward.client.histories import Follower
from goalward.client.retry_reader import RetryReader
from goalward.derived.keys import before_declines, step_key_in
from goalward.derived.standing_steps import still_standing, undone_keys
from goalward.errors import GoalwardError
from goalward.records.effects import EffectNote, KeptCall
from goalward.records.events import ToolCalled
from goalward.records.resume_state import ResumeState
from goalward.records.steps import StepRecord, UndoRecord
from goalward.records.usage import Spend
from goalward.traces.history import HistoryReader
from goalward.traces.trace import Step, Trace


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
        if s.status in ("completed", "undone")
    ]
    undone = (
        *trace.undone,
        *(
            UndoRecord(step=s.number, action=s.action, key=before_declines(s.idempotency_key))
            for s in trace.steps
            if s.status == "undone"
        ),
    )
    if trace.domain:
        steps = still_standing(trace.domain, steps, undone_keys(undone))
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
    afresh = [step for step in trace.steps if from_step and step.number >= from_step]
    return reader, ResumeState(
        done_effects=before.done_effects | reader.done_effects,
        effect_notes=_notes_to_keep([*before.effect_notes, *reader.effect_notes], afresh, not_applied),
        kept_calls=_calls_to_keep(reader, trace, before, afresh),
        root=before.root,
        steps=tuple(step for step in steps if from_step is None or step.number < from_step),
        spend=Spend(usage=trace.usage, charged=max(charged, trace.usage.cost_usd or 0.0)),
        effects=before.effects | effects,
        undone=tuple({record.key: record for record in undone if record.error is None}.values()),
        unsettled=None if not_applied else _unsettled(reader, trace),
        retry_of=f"{run}@{trace.execution}",
    )


def _calls_to_keep(reader: RetryReader, trace: Trace, before: ResumeState, afresh: list[Step]) -> tuple[KeptCall, ...]:
    """Return the finished calls of the steps that failed."""
    ended = [step for step in trace.steps if step.status in ("completed", "undone")]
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


def _unsettled(reader: HistoryReader, trace: Trace) -> str | None:
    """Return the action whose outcome is unknown, if there is one."""
    if trace.declared and reader.status:
        return reader.status.unsettled
    # It was terminated, and could not say.
    for step in trace.steps:
        action = trace.domain.action.get(step.action) if trace.domain else None
        keyed = any(isinstance(call, ToolCalled) and call.effect_key and call.interrupted for call in step.calls)
        if step.status == "interrupted" and (keyed or step.sub_runs or (action and action.side_effect)):
            return step.action
    settled = {step.action for step in trace.steps if step.status == "completed" and not step.kept}
    return reader.resumed.unsettled if reader.resumed and reader.resumed.unsettled not in settled else None

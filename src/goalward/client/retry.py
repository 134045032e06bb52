"""Works out what a retry may keep of the run before it."""

from goalward.client.connection import Connection
from goalward.client.fold_history import FoldReader
from goalward.client.histories import read_folded
from goalward.client.used_ids import ID_IS_USED, earlier_run_with_effects
from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.ledger.retry_checkpoint import RetryChoices, for_retry
from goalward.observe.history_reader import HistoryReader
from goalward.observe.trace import Step, Trace
from goalward.protocol.checkpoint import Checkpoint
from goalward.protocol.effect_records import EffectNote
from goalward.protocol.events import ToolCalled
from goalward.protocol.keys import before_declines
from goalward.protocol.said import Exchange
from goalward.protocol.usage import Spend


async def prepare_retry(connection: Connection, run: str, choices: RetryChoices) -> tuple[HistoryReader, Checkpoint]:
    """Return the ended run's history, and the checkpoint to start it again with. Raises GoalwardError."""
    reader, trace = await _ended_run(connection, run)
    last = trace.steps[-1].number if trace.steps else 0
    if choices.from_step is not None and not 1 <= choices.from_step <= last + 1:
        raise GoalwardError(f'The run "{run}" has no step {choices.from_step}; choose one from 1 to {last + 1}.')

    cut_off = _cut_off(reader, trace)
    for item in (step for step in cut_off if step.item):
        reader.fold.take(EffectNote(kind="doubtful", key=item.idempotency_key))
    ended = reader.checkpoint(with_dropped_messages=True)
    unsettled = tuple(dict.fromkeys((*(step.action for step in cut_off), *ended.unsettled)))
    start = for_retry(with_fields(ended, unsettled=unsettled), choices)

    spend = Spend(usage=trace.usage, charged=max(ended.spend.charged, trace.usage.cost_usd or 0.0))
    start = with_fields(start, spend=spend, retry_of=f"{run}@{trace.execution}")
    if start.turn is None:
        return reader, start
    turns = connection.turns(start.turn.conversation)
    _, newest = await turns.find_and_last(run)
    if newest and newest.position > start.turn.position:
        raise GoalwardError(f'The conversation has gone on since "{run}", so it cannot be retried. Send a new message.')
    saved = [one for said in await turns.said(start.turn.position) for one in said.turn.exchanges]
    kept = _exchanges_to_keep(saved, trace, start, choices)
    return reader, with_fields(start, turn=await turns.turn(start.turn.position), exchanges=kept)


async def _ended_run(connection: Connection, run: str) -> tuple[FoldReader, Trace]:
    """Return the fold and the trace of the attempt to carry on. A start that was refused for its id is passed over."""
    reader, trace = await read_folded(connection, run)
    if ID_IS_USED in (trace.reason or "") and (earlier := await earlier_run_with_effects(connection, run)):
        reader, trace = await read_folded(connection, run, earlier.execution)
    if trace.is_open or trace.status == "completed":
        raise GoalwardError(
            f'The run "{run}" is {trace.status}; only a run that has ended without its goal can be retried.'
        )
    if reader.resumed and reader.resumed.depth:
        raise GoalwardError(f'"{run}" is a sub-run; retry the run that started it.')
    return reader, trace


def _exchanges_to_keep(
    saved: list[Exchange], trace: Trace, start: Checkpoint, choices: RetryChoices
) -> tuple[Exchange, ...]:
    """Leave out what the steps said that are done again, or a model would take an undone effect for a fact."""
    first = choices.from_step
    over = (
        s for s in trace.steps_and_items if (first and s.number >= first) or (s.status == "completed" and not s.item)
    )
    done_again = {before_declines(step.idempotency_key) for step in over} | {undo.key for undo in start.undone}
    done_again -= {one.key for ones in (start.steps, start.items) for one in ones}
    return tuple(exchange for exchange in saved if exchange.step_key not in done_again)


def _cut_off(reader: HistoryReader, trace: Trace) -> list[Step]:
    """Return the steps and items that may have had a side effect when the run was terminated, and could not say so."""

    def may_have_had_effect(step: Step) -> bool:
        action = trace.domain.action.get(step.action) if trace.domain else None
        policy = reader.manifest.policies.get(step.action) if reader.manifest else None
        is_effect = bool(action and action.side_effect and (step.item or not (policy and policy.each)))
        keyed = any(isinstance(call, ToolCalled) and call.effect_key and call.interrupted for call in step.calls)
        return keyed or bool(step.sub_runs) or is_effect

    interrupted = [] if trace.declared else [step for step in trace.steps_and_items if step.status == "interrupted"]
    return [step for step in interrupted if not step.discarded and may_have_had_effect(step)]

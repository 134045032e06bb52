"""Answers the queries that a run's own activities send."""

from collections.abc import Sequence

from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from goalward.core.copying import with_fields
from goalward.ledger.effects import begun_by
from goalward.ledger.views import calls_page, effects_in_sub_runs, first_keyed
from goalward.protocol import bridge, calls, effect_records
from goalward.protocol.finished_calls import CALLS_QUERY, CallsQuery
from goalward.protocol.record import Record, unpack

from ..loops.call_runner import CallRunner
from ..state.run_state import RunState
from ..state.transcripts import page_of


def answer_query(run: RunState, runner: CallRunner, name: str, args: Sequence[RawValue]) -> Record:
    """Return the transcripts, the mailbox, the calls or the side effects that an activity asks for."""
    match name:
        case calls.ITEMS_QUERY:
            transcripts = [step.transcripts for step in run.frames]
            return page_of(transcripts, unpack(calls.ItemsQuery, *args).names)
        case calls.MAILBOX_QUERY:
            query = unpack(calls.MailboxQuery, *args)
            return run.log.with_steps(() if query.in_turn_only else run.posted_ahead).page(query)
        case calls.SMALL_MAILBOX_QUERY:
            return run.log.with_steps(run.posted_ahead).small_mailbox()
        case bridge.CHANGES_QUERY:
            return runner.changes(unpack(bridge.ChangesQuery, *args))
        case effect_records.BEGUN_QUERY:
            return begun_by(run.ledger, unpack(effect_records.EffectQuery, *args).key)
        case effect_records.KEYED_QUERY:
            first = first_keyed(run.ledger, unpack(effect_records.EffectQuery, *args).key)
            return effect_records.KeyedAnswer(first=first, turn=run.turn)
        case _ if name == CALLS_QUERY:
            wanted = unpack(CallsQuery, *args)
            asker = run.open_steps.get(wanted.step)
            page = calls_page(run.ledger, wanted, asker.id if asker else None)
            if (but := wanted.sub_runs_but) is not None and not page.more:
                page = with_fields(page, in_sub_runs=effects_in_sub_runs(run.ledger, but, wanted.tools.__contains__))
            return with_fields(page, turn=run.turn, ancestors=run.resumed.ancestors)
    raise no_such_query(name)


def no_such_query(name: str) -> ApplicationError:
    return ApplicationError(f'This run has no query "{name}". `goalward trace` shows what it is doing.')

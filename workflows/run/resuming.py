"""How an execution reads its arguments, and what it hands to the next one."""

from collections.abc import Iterable, Sequence

from temporalio import workflow
from temporalio.common import RawValue

from goalward.core.copying import with_fields
from goalward.core.limits import DEFAULT_PATIENCE
from goalward.protocol.checkpoint import Checkpoint, OpenStep, Position, checkpoint_of
from goalward.protocol.failure import failed
from goalward.protocol.manifest import Manifest, Message
from goalward.protocol.span_ids import caller_span
from goalward.protocol.status import ATTENDED_MEMO, CHECKED_ID_MEMO, NEW_ID_MEMO, TRACEPARENT_MEMO, tags_in
from goalward.protocol.steps import StepRecord
from goalward.protocol.turn_signals import parsed_json
from goalward.protocol.work import StartWork

from ..state.run_state import RunState
from ..state.step_log import StepLog
from .replanning import Moves

_STEPS_BETWEEN_YIELDS = 1000


def completed(checkpoint: Checkpoint) -> Checkpoint:
    """Return the checkpoint with what the workflow itself knows of its origin."""
    info = workflow.info()
    traceparent = checkpoint.traceparent or caller_span(info.raw_memo.get(TRACEPARENT_MEMO), info.headers)
    root = checkpoint.root or info.first_execution_run_id  # The first execution's id survives a reset.
    conversation = checkpoint.turn.conversation if checkpoint.turn else checkpoint.conversation
    return with_fields(checkpoint, root=root, traceparent=traceparent, conversation=conversation)


def start_work(args: Sequence[RawValue], resumed: Checkpoint) -> StartWork:
    """Return the work that checks the run's input and options. Raises FailureError for a start that cannot work."""
    if workflow.info().cron_schedule:
        raise failed("invalid", "the firings of a cron workflow would share idempotency keys; use a Temporal Schedule")
    texts: list[str | None] = [None, None]
    for position, arg in enumerate(args[:2]):
        encoding = arg.payload.metadata.get("encoding", b"")
        if encoding == b"json/plain":
            texts[position] = arg.payload.data.decode(errors="replace")
        elif encoding != b"binary/null":
            name = encoding.decode(errors="replace") or "none"
            raise failed("invalid", f"input must be JSON, but its encoding is {name}")
    patience = 0 if ATTENDED_MEMO in workflow.info().raw_memo else DEFAULT_PATIENCE
    return StartWork(
        input=texts[0],
        options=texts[1],
        is_sub_run=resumed.depth > 0,
        conversation=resumed.conversation,
        traceparent=resumed.traceparent,
        answered_by=resumed.turn.handed_to if resumed.turn else None,
        has_new_id=NEW_ID_MEMO in workflow.info().raw_memo,
        may_repeat_id=not (resumed.turn or CHECKED_ID_MEMO in workflow.info().raw_memo),
        default_patience=patience if resumed.patience is None else resumed.patience,
    )


def given_tags(args: Sequence[RawValue]) -> dict[str, str] | None:
    """Return the tags in the run's options, for its status before the options have been checked."""
    return tags_in(parsed_json(args[1].payload.data.decode(errors="replace"))) if len(args) > 1 else None


async def build_log(manifest: Manifest, root: str, given: Iterable[Message], steps: Iterable[StepRecord]) -> StepLog:
    """Return a log of these steps. It yields now and then, to stay under Temporal's 2 s for a workflow task."""
    log = StepLog(manifest.domain, root, given)
    for done, step in enumerate(steps, 1):
        log.record(step)
        if done % _STEPS_BETWEEN_YIELDS == 0:
            await workflow.sleep(0.001, summary="Reading earlier steps")
    return log


async def replace_steps(run: RunState, steps: Iterable[StepRecord], given: Iterable[Message] | None = None) -> None:
    """Give the run a log of these steps, and the beliefs that follow from them. Step numbers go on as before."""
    next_number = run.log.next_number
    run.log = await build_log(run.manifest, run.resumed.root, given or run.log.given, steps)
    run.log.next_number = next_number


def checkpoint_now(
    run: RunState, plan: Moves | None, ahead: tuple[StepRecord, ...], open_steps: tuple[OpenStep, ...]
) -> Checkpoint:
    """Return all that the next execution needs in order to go on where this one stands."""
    position = Position(
        manifest=run.manifest,
        given=run.log.given,
        steps=tuple(run.log.steps),
        next_number=run.log.next_number,
        plan=plan,
        ahead=ahead,
        open_steps=open_steps,
        step_starts=run.reporter.clock.starts_of(one.step.number for one in open_steps),
        unsettled=tuple(run.unsettled),
        spend=run.budget.spend,
        counts=run.reporter.counts,
        outwaited=run.outwaited,
        awaits_turn=run.awaits_clearance,
        unread=tuple(run.sent.unread),
        message_ids=tuple(run.sent.ids),
        taken=run.sent.taken,
        turn=run.turn,
        steering=tuple(run.steering.unread),
        steering_ids=tuple(run.steering.ids),
        briefs=run.briefs,
        exchanges=run.exchanges.records(),
    )
    return checkpoint_of(run.resumed, position, run.ledger.record())

"""How an execution reads its arguments, and what it hands to the next one."""

from collections.abc import Iterable, Sequence

from temporalio import workflow
from temporalio.common import RawValue

from goalward.derived.span_ids import caller_span
from goalward.derived.turn_signals import parsed_json
from goalward.limits import DEFAULT_PATIENCE
from goalward.records.failure import failed
from goalward.records.manifest import Manifest, Message
from goalward.records.resume_state import OpenStep, ResumeState, unpack_resume_state, unsettled_fields
from goalward.records.status import ATTENDED_MEMO, NEW_ID_MEMO, TRACEPARENT_MEMO, tags_in
from goalward.records.steps import StepRecord
from goalward.records.work import StartWork

from ..state.run_state import RunState
from ..state.step_log import StepLog
from .replanning import Moves

_STEPS_BETWEEN_YIELDS = 1000


def read_resume_state(args: Sequence[RawValue]) -> ResumeState | None:
    """Return the state that an execution begins with, or None if it has a third argument that is not Goalward's."""
    try:
        state = unpack_resume_state(args[2:]) if len(args) > 2 else ResumeState(root="")
    except ValueError:
        return None
    info = workflow.info()
    traceparent = state.traceparent or caller_span(info.raw_memo.get(TRACEPARENT_MEMO), info.headers)
    # The first execution's id survives a reset.
    return state.model_copy(update={"root": state.root or info.first_execution_run_id, "traceparent": traceparent})


def start_work(args: Sequence[RawValue], resumed: ResumeState) -> StartWork:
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
        traceparent=resumed.traceparent,
        has_new_id=NEW_ID_MEMO in workflow.info().raw_memo,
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


async def replace_steps(run: RunState, steps: Iterable[StepRecord]) -> None:
    """Give the run a log of these steps, and the beliefs that follow from them. Step numbers go on as before."""
    next_number = run.log.next_number
    run.log = await build_log(run.manifest, run.resumed.root, run.log.given, steps)
    run.log.next_number = next_number


def state_to_resume(
    run: RunState, plan: Moves | None, ahead: tuple[StepRecord, ...], open_steps: tuple[OpenStep, ...]
) -> ResumeState:
    """Return all that the next execution needs in order to go on where this one stands."""
    finished = run.calls.standing()
    return run.resumed.model_copy(
        update={
            "manifest": run.manifest,
            "given": run.log.given,
            "steps": tuple(run.log.steps),
            "plan": plan,
            "spend": run.budget.spend,
            "counts": run.reporter.counts,
            "effects": run.effects.results,
            "done_effects": run.effects.done,
            "effect_notes": run.effects.notes(),
            "kept_calls": run.kept_calls.records(),
            "outwaited": run.outwaited,
            "approved": tuple(run.requests.approved),
            "edits": tuple(run.requests.edits.values()),
            "denials": tuple(run.requests.denials.values()),
            "turn": run.exchanges.turn,
            "exchanges": run.exchanges.records(),
            "finished_calls": finished.calls,
            "unknown_calls": finished.unknown,
            "undone": run.undos.records(),
            **unsettled_fields(run.unsettled),
            "awaits_turn": run.awaits_turn,
            "next_number": run.log.next_number,
            "ahead": ahead,
            "open_steps": open_steps,
            "step_starts": run.reporter.clock.starts_of(one.step.number for one in open_steps),
            "items": run.items.records(),
            **run.sent.to_resume(),
        }
    )

"""How an execution begins, hands over to the next one, and ends."""

from collections.abc import Iterable, Sequence

from temporalio import workflow
from temporalio.common import RawValue

from goalward.derived.standing_steps import undone_keys
from goalward.planning import Slot
from goalward.records.failure import Failure, failed
from goalward.records.manifest import Manifest, Message
from goalward.records.result import Ending, Result, StepSummary
from goalward.records.resume_state import ResumeState as Carry
from goalward.records.resume_state import unpack_resume_state as unpack_carry
from goalward.records.steps import StepRecord, UndoRecord
from goalward.records.work import StartWork
from goalward.text.display import one_line

from .ledger import Ledger
from .limits import MAX_HISTORY_BYTES, MAX_HISTORY_EVENTS, MAX_UPDATES, MIB
from .state import RunState

_STEPS_BETWEEN_YIELDS = 1000


def read_carry(args: Sequence[RawValue]) -> Carry | None:
    """None when there is a third argument that is not Goalward's own."""
    if len(args) < 3:
        return Carry(root=workflow.info().first_execution_run_id)  # This id survives a reset.
    try:
        return unpack_carry(args[2:])
    except ValueError:
        return None


def start_work(args: Sequence[RawValue], carry: Carry) -> StartWork:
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
    return StartWork(input=texts[0], options=texts[1], is_sub_run=carry.depth > 0)


async def build_ledger(manifest: Manifest, root: str, given: Iterable[Message], steps: Iterable[StepRecord]) -> Ledger:
    ledger = Ledger(manifest.domain, root, given)
    for done, step in enumerate(steps, 1):
        ledger.record(step)
        if done % _STEPS_BETWEEN_YIELDS == 0:
            await workflow.sleep(0.001, summary="Reading earlier steps")
    return ledger


def history_is_long(updates: int) -> bool:
    info = workflow.info()
    return (
        info.is_continue_as_new_suggested()
        or info.get_current_history_length() > 4000
        or info.get_current_history_size() > 4 * MIB
        or updates > 500
    )


def history_is_full(updates: int) -> Failure | None:
    """Temporal terminates an execution at 51,200 events or 50 MB, and then nothing could be undone."""
    info = workflow.info()
    length, size = info.get_current_history_length(), info.get_current_history_size()
    if length < MAX_HISTORY_EVENTS and size < MAX_HISTORY_BYTES and updates < MAX_UPDATES:
        return None
    return Failure(kind="limit", message="its calls have filled the run's history; split it into several actions")


def _not_undone(run: RunState, undone: Sequence[UndoRecord]) -> list[str]:
    tried, known = {record.key for record in undone}, run.manifest.domain.action
    done = (step.action for step in run.ledger.steps if step.error is None and step.key not in tried)
    return [name for name in dict.fromkeys(done) if name in known and known[name].side_effect]


def result_of(run: RunState | None, agent: str, failure: Failure | None, undone: Sequence[UndoRecord]) -> Result:
    status: Ending = "completed"
    if failure:
        status = "stuck" if failure.kind == "stuck" else "cancelled" if failure.kind == "cancelled" else "failed"
    steps = run.ledger.steps if run else []
    keys = {step.key for step in steps}
    reverted = undone_keys(undone)
    reason = None
    if failure:
        broken = [f"; undoing {r.action} failed ({r.error})" for r in undone if r.error and r.key in keys]
        if standing := _not_undone(run, undone) if run else None:
            broken.append(f"; done and not undone: {one_line(', '.join(standing))}")
        reason = f"{agent}: {failure.message.rstrip('.') if broken else failure.message}{''.join(broken)}"
        reason += "" if reason.endswith((".", "?")) else "."
    result = Result(
        status=status,
        agent=agent,
        reason=reason,
        steps=tuple(
            StepSummary(
                action=step.action,
                status="failed" if step.error is not None else "undone" if step.key in reverted else "completed",
                error=step.error,
            )
            for step in steps
        ),
    )
    if run is None:
        return result
    goal = run.manifest.goal
    found = run.ledger.fill([Slot("result", (goal.type,))]) if goal.type and not failure else ()
    kind, data = (found[0].type, found[0].data) if found else (None, None)
    return result.model_copy(
        update={"goal": goal.name, "result": data, "result_type": kind, "usage": run.budget.spend.usage}
    )

"""Undoes the side effects of a run that did not reach its goal."""

from goalward.limits import SIDE_EFFECT_ATTEMPTS
from goalward.records.failure import FailureError
from goalward.records.manifest import Message
from goalward.records.steps import ItemRecord, StepRecord, UndoRecord
from goalward.records.supervision import Retry
from goalward.records.work import UndoWork
from goalward.text.display import one_line

from ..scope import Scope
from ..state.run_state import RunState
from ..state.step_state import StepState
from .bodies import run_body


async def undo_all(run: RunState) -> None:
    """Run the undo of each step and item that stands, newest first. One that fails is recorded and stops no other."""
    for step in reversed(_to_undo(run)):
        if step.key not in run.undos.undone_keys():
            error = await _undo(run, step)
            run.undos.add(UndoRecord(**step.where, action=step.action, key=step.key, error=error))


def _to_undo(run: RunState) -> list[StepState]:
    """Return the steps and items that have an undo, oldest first. Their scopes stand alone: the run's has stopped."""
    log, policies = run.log, run.manifest.policies
    order = {step.number: position for position, step in enumerate(log.steps)}
    found: list[StepState] = []

    def add(number: int, done: StepRecord | ItemRecord, item: int | None, *own: Message | None) -> None:
        policy = policies.get(done.action)
        if done.error is None and policy and policy.undo and (item is not None) == (policy.each is not None):
            inputs, timeout = (*log.messages_at(done.sources), *filter(None, own)), run.manifest.timeout_of(done.action)
            found.append(StepState(number, done.action, done.key, inputs, timeout, Scope(), item, is_undo=True))

    for step in log.steps:
        add(step.number, step, None, step.output)
    for item in run.items.records():
        add(item.step, item, item.item, item.input, item.output)
    return sorted(found, key=lambda step: (order.get(step.number, -1), step.item or 0))


async def _undo(run: RunState, step: StepState) -> str | None:
    """Return why the undo failed, or None."""
    work = UndoWork(
        retry=Retry(SIDE_EFFECT_ATTEMPTS),
        timeout=step.timeout,
        **step.where,
        action=step.action,
        messages=step.inputs,
        key=step.key,
    )
    run.open(step)
    try:
        await run_body(run, step, work, f"Undo step {step.name}", "finish")
    except FailureError as error:
        return one_line(error.failure.message, 500)
    finally:
        run.close(step)
    return None

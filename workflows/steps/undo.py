"""Undoes side effects: all those of a run that did not reach its goal, or those that did not lead to it."""

import asyncio
import itertools
from collections.abc import Container, Iterable

from goalward.core.limits import SIDE_EFFECT_ATTEMPTS
from goalward.core.text.display import one_line
from goalward.ledger.facts import FrameEnded
from goalward.protocol.failure import FailureError
from goalward.protocol.manifest import Message
from goalward.protocol.steps import ItemRecord, StepRecord, UndoRecord
from goalward.protocol.supervision import Retry
from goalward.protocol.work import UndoWork

from ..scope import Scope
from ..state.run_state import RunState
from ..state.slots import Slots
from ..state.step_state import StepState
from .body_runner import run_body


async def undo_all(run: RunState, but: Container[int] = ()) -> None:
    """Run the undo of each step and item that stands, newest first, except for the steps with these numbers.

    A list's items are undone `at_once` at a time. An undo that fails is recorded, and stops no other.
    """
    steps = (step for step in reversed(_to_undo(run)) if step.number not in but)
    for (_, action), together in itertools.groupby(steps, lambda step: (step.number, step.action)):
        each = run.manifest.policies[action].each
        await _undo_together(run, together, Slots(each.at_once if each else 1))


async def _undo_together(run: RunState, steps: Iterable[StepState], slots: Slots) -> None:
    """Undo these steps or items, as many at a time as there are slots."""
    for step in steps:
        await Scope().until(lambda: slots.is_free)
        # An execution that took the run over while it ended does not try an undo that has failed a second time.
        if step.key not in (run.ledger.undos if run.resumed.ending else run.ledger.undone):
            slots.take(step.name)
            asyncio.create_task(_undo(run, step, slots))  # noqa: RUF006  (The SDK keeps every task alive.)
    await Scope().until(lambda: not slots.taken)


def _to_undo(run: RunState) -> list[StepState]:
    """Return the steps and items that have an undo, oldest first. Their scopes stand alone: the run's has stopped."""
    log, policies = run.log, run.manifest.policies
    order = {step.number: position for position, step in enumerate(log.steps)}
    found: list[StepState] = []

    def add(number: int, done: StepRecord | ItemRecord, item: int | None, *own: Message | None) -> None:
        policy = policies.get(done.action)
        if done.error is None and policy and policy.undo and (item is not None) == (policy.each is not None):
            state = StepState(
                number=number,
                item=item,
                action=done.action,
                key=done.key,
                is_undo=True,
                inputs=(*log.messages_at(done.sources), *filter(None, own)),
                cleared_for=run.untrusted_in((*log.messages_at(done.sources), *filter(None, own[:-1]))),
                timeout=run.manifest.timeout_of(done.action),
                outer_scope=Scope(),
                resumed=run.open_frames.get((number, item, True)),
            )
            found.append(state)

    for step in log.steps:
        add(step.number, step, None, step.output)
    for item in run.ledger.items.values():
        add(item.step, item, item.item, item.input, item.output)
    return sorted(found, key=lambda step: (order.get(step.number, -1), step.item or 0))


async def _undo(run: RunState, step: StepState, slots: Slots) -> None:
    """Run one undo, record how it has ended, and give its slot back."""
    work = UndoWork(
        retry=Retry(SIDE_EFFECT_ATTEMPTS),
        timeout=step.timeout,
        is_only_own_time=run.manifest.has_default_timeout_for(step.action),
        **step.where,
        action=step.action,
        messages=step.inputs,
        key=step.key,
        side_effect=True,
        idempotent=run.manifest.policies[step.action].idempotent or None,
        retry_not_applied=True,
        ancestors=run.resumed.ancestors,
        untrusted=run.untrusted_in(step.inputs),
    )
    error = None
    run.open(step)
    try:
        await run_body(run, step, work, f"Undo step {step.name}", "finish")
    except FailureError as failed:
        error = one_line(failed.failure.message, 500)
    run.close(step)
    run.note(UndoRecord(**step.where, action=step.action, key=step.key, error=error))
    run.note(FrameEnded(step.id, has_succeeded=error is None))
    slots.release(step.name)

"""Works out which of a run's steps still count after some were undone."""

from collections.abc import Collection, Iterable

from goalward.planning.domain import Domain
from goalward.records.effects import DoneEffect
from goalward.records.steps import StepRecord, UndoRecord


def undone_keys(undone: Iterable[UndoRecord]) -> set[str]:
    return {record.key for record in undone if record.error is None}


def effects_of_sub_run(sub_run: str, names: Iterable[str]) -> DoneEffect:
    return DoneEffect(names=tuple(f"{name} in {sub_run}" for name in names))


def still_standing(domain: Domain, steps: Iterable[StepRecord], undone: Collection[str]) -> list[StepRecord]:
    """Drop the steps that were undone, and the work that rested on their messages or flags."""
    kept: list[StepRecord] = []
    dropped: set[int] = set()
    lost_flags: set[str] = set()
    for step in steps:
        action = domain.action.get(step.action)
        rests_on_lost = any(source in dropped for source, _ in step.sources) or bool(
            action and lost_flags.intersection(action.requires)
        )
        happened = bool(action and action.side_effect) and step.error is None
        flags = action.establishes if action and step.error is None else ()
        if step.key in undone or (rests_on_lost and not happened):
            dropped.add(step.number)
            lost_flags.update(flags)
        else:
            kept.append(step)
            lost_flags.difference_update(flags)
    return kept

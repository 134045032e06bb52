"""Works out which of a run's steps still count after some were undone."""

from collections.abc import Collection, Iterable

from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Domain, Goal, Slot
from goalward.protocol.manifest import Message
from goalward.protocol.steps import ItemRecord, StepRecord, UndoRecord


def undone_keys(undone: Iterable[UndoRecord]) -> set[str]:
    """Return the keys of the steps and items whose undo succeeded."""
    return {record.key for record in undone if record.error is None}


def with_undone_lists(undone: Collection[str], steps: Iterable[StepRecord], items: Iterable[ItemRecord]) -> set[str]:
    """Return the keys in `undone`, plus the key of each `each=` step that has an item among them."""
    lists = {item.step for item in items if item.key in undone}
    return {*undone, *(step.key for step in steps if step.number in lists)}


def still_standing(domain: Domain, steps: Iterable[StepRecord], undone: Collection[str]) -> list[StepRecord]:
    """Return the steps without those that were undone, and those that depended on their messages or flags.

    A dependent side effect that succeeded is kept, since it has happened.
    """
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


def on_current_messages(domain: Domain, given: Iterable[Message], steps: Iterable[StepRecord]) -> list[StepRecord]:
    """Return the steps that, taken in this order, get the same messages as they had. Side effects are always kept.

    Steps that overlapped may have taken effect in another order than that of their numbers.
    """
    beliefs, posted_by, kept = Beliefs(), {}, []
    for message in given:
        beliefs, posted_by[message.type] = beliefs.with_message(domain, message.type), 0
    for step in steps:
        action, output = domain.action.get(step.action), step.output.type if step.output else None
        if action:
            inputs = {(posted_by[name], name) for name in beliefs.bind(domain, action.inputs) if name}
            if inputs != set(step.sources) and not action.side_effect:
                continue
            if step.error is None:
                beliefs = beliefs.after_success(domain, action, output)
        elif output:
            beliefs = beliefs.with_message(domain, output)
        if output:
            posted_by[output] = step.number
        kept.append(step)
    return kept


def leading_to_goal(domain: Domain, goal: Goal, given: Iterable[Message], steps: Iterable[StepRecord]) -> set[int]:
    """Return the numbers of the steps that the goal rests on, through their messages and flags."""
    beliefs, posted_by = Beliefs(), dict[str, int]()
    set_by: dict[str, int] = {}
    rests_on: dict[int, set[int]] = {}

    def sources(slots: Iterable[Slot], requires: Iterable[str]) -> set[int]:
        read = [
            *slots,
            *(slot for name in requires if name in domain.condition for slot in domain.condition[name].inputs),
        ]
        by_flags = {set_by[name] for name in requires if name in set_by}
        return by_flags | {posted_by[name] for name in beliefs.bind(domain, read) if name}

    for message in given:
        beliefs, posted_by[message.type] = beliefs.with_message(domain, message.type), 0
    for step in (step for step in steps if step.error is None):
        action, output = domain.action.get(step.action), step.output.type if step.output else None
        rests_on[step.number] = {number for number, _ in step.sources} | sources((), action.requires if action else ())
        if action:
            beliefs = beliefs.after_success(domain, action, output)
            set_by |= dict.fromkeys(action.establishes, step.number)
        elif output:
            beliefs = beliefs.with_message(domain, output)
        if output:
            posted_by[output] = step.number
    leading = sources([Slot("result", (goal.type,))] if goal.type else [], goal.requires)
    for number in reversed(rests_on):
        if number in leading:
            leading |= rests_on[number]
    return leading

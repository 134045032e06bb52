"""What a retry keeps of the checkpoint at which its run ended."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.ledger.apply import close, forget
from goalward.ledger.effects import effect_of, has_returned, marked, with_effect
from goalward.ledger.reuse import last_effect
from goalward.ledger.standing_steps import still_standing, with_undone_lists
from goalward.ledger.state import Ledger
from goalward.planning import Domain
from goalward.protocol.checkpoint import Checkpoint, Position, checkpoint_of
from goalward.protocol.ledger_entries import Entry
from goalward.protocol.steps import StepRecord


@dataclass(frozen=True)
class RetryChoices:
    """What the person who retries a run has said. `Client.retry` describes each."""

    from_step: int | None = None
    not_applied: bool = False
    changed_call: Literal["same", "new"] | None = None


def for_retry(ended: Checkpoint, choices: RetryChoices) -> Checkpoint:
    """Return the checkpoint that a retry starts from. Raises GoalwardError for a choice that cannot be followed.

    It has no manifest, so the run takes today's definition. Failed steps are forgotten, since a fix may have mended
    them, and so are approvals, since the run may have ended long ago.
    """
    ledger, first = Ledger(ended), choices.from_step
    domain = ended.manifest.domain if ended.manifest else Domain(())
    undone = with_undone_lists(ledger.undone, ended.steps, ledger.items.values())
    steps = still_standing(domain, [step for step in ended.steps if step.error is None], undone)
    for step in reversed(steps):
        if first and step.number >= first and step.action in domain.action and domain.action[step.action].side_effect:
            raise GoalwardError(
                f"Step {step.number}, {step.action}, is a side effect that stands; "
                f"retry from step {step.number + 1} or later."
            )
    begun = [*ended.steps, *(one.step for one in ended.open_steps)]
    afresh = [step for step in begun if first and step.number >= first]
    steps = [step for step in steps if not first or step.number < first]
    if choices.changed_call and not any("unasked" in effect_of(entry).marks for entry in ledger):
        raise GoalwardError("No changed call has ended this run, so there is none to settle.")
    _settle_doubts(ledger, choices)
    _do_afresh(ledger, afresh)
    if any(step.key in undone for step in ended.steps) or not ledger.undone.isdisjoint(ledger.items):
        _forget_unused(ledger, "lookup")  # They may have read what is now undone.
    _forget_unused(ledger, "hooked")  # The hook may have been mended.
    _keep_items(ledger, domain, afresh, {step.key for step in begun if step.error is None} - {s.key for s in steps})
    ledger.approved, ledger.failed_frames = {}, {}
    ledger.undos = {key: undo for key, undo in ledger.undos.items() if undo.error is None}
    taken = {step.number: ended.taken[step.number] for step in steps if step.number in ended.taken}
    unread = (*(sent for number, sent in ended.taken.items() if number not in taken), *ended.unread)
    lists = [item.step for item in ledger.items.values()] + [undo.step for undo in ledger.undos.values() if undo.item]
    position = Position(
        steps=tuple(steps),
        # A step with one of these numbers would take those items for its own.
        next_number=1 + max(lists, default=0),
        unsettled=() if choices.not_applied else ended.unsettled,
        spend=ended.spend,
        unread=tuple(with_fields(sent, type=None) for sent in unread),  # They are checked anew.
        taken=taken,
        message_ids=tuple(sent.envelope.id for sent in taken.values() if sent.envelope.id),
        turn=ended.turn,
        steering=ended.steering,
        steering_ids=ended.steering_ids,
    )
    return checkpoint_of(Checkpoint(root=ended.root, turn_options=ended.turn_options), position, ledger.record())


def _settle_doubts(ledger: Ledger, choices: RetryChoices) -> None:
    """Take in what the person knows of the effects that are in doubt."""
    unasked = [entry for entry in ledger if "unasked" in effect_of(entry).marks]
    for entry in unasked if choices.changed_call else ():
        ledger.put(marked(entry, choices.changed_call or "new", without=["unasked"]))
    for entry in ledger if choices.not_applied else ():
        effect = effect_of(entry)
        if entry.effect and not has_returned(entry) and "applied" not in effect.marks:
            lifted = with_effect(marked(entry, without=["doubtful"]), begun_by=())
            ledger.put(with_fields(lifted, position=0))
    for path, remains in ledger.remains.items():
        if progress := remains.progress:
            _settle_doubts(below := Ledger(progress.ledger), choices)
            progress = with_fields(progress, ledger=below.record())
            ledger.remains[path] = with_fields(remains, progress=progress)


def _do_afresh(ledger: Ledger, steps: Collection[StepRecord]) -> None:
    """Forget these steps' calls, and let the side effects that failed in them be tried again."""
    keys, numbers = {step.key for step in steps}, {step.number for step in steps}
    effects = [entry for key in keys for entry in ledger.effects_in_step(key)]
    sub_runs = {entry.key[:12] for entry in effects if entry.kind == "sub_run"}
    frames = keys | {entry.frame for entry in effects} | {i.key for i in ledger.items.values() if i.step in numbers}

    def is_within(entry: Entry) -> bool:
        return entry.frame in frames or any(run[-12:] in sub_runs for run in effect_of(entry).sub_runs)

    for path in [path for path in ledger.remains if any(run[-12:] in sub_runs for run in path)]:
        ledger.drop_progress(path)
    for entry in filter(is_within, ledger):
        if entry.effect and entry.outcome and entry.outcome.failure:
            ledger.put(marked(entry, "try_again"))
        elif entry.effect and entry.frame not in keys and not entry.effect.sub_runs:
            ledger.put(marked(entry, "shared"))  # An item gets another key if the step's other inputs change.
    for frame in frames:
        forget(ledger, frame)
        for entry in ledger.effects_of(frame):
            if entry.kind == "sub_run" and has_returned(entry):
                ledger.put(with_fields(entry, outcome=None, position=0))


def _forget_unused(ledger: Ledger, kind: str) -> None:
    """Forget the entries of this kind that have led to no side effect."""
    for entry in ledger:
        if entry.kind == kind and not entry.is_closed and entry.position > last_effect(ledger, entry.frame):
            close(ledger, entry)


def _keep_items(ledger: Ledger, domain: Domain, afresh: Collection[StepRecord], dropped: Collection[str]) -> None:
    """Keep the items whose side effects stand, and the other finished items of lists that did not complete."""
    numbers = {step.number for step in afresh}
    for key, item in list(ledger.items.items()):
        is_effect = item.action not in domain.action or domain.action[item.action].side_effect
        if item.error is not None or key in ledger.undone or (item.step in numbers and not is_effect):
            del ledger.items[key]
    for entry in (entry for key in dropped for entry in ledger.effects_in_step(key) if entry.frame != key):
        ledger.put(marked(entry, "shared"))

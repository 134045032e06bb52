"""What a sub-run that has failed leaves behind, and what it starts with the next time."""

from goalward.core.copying import with_fields
from goalward.ledger.effects import may_stand
from goalward.ledger.retry_checkpoint import RetryChoices, for_retry
from goalward.ledger.state import Ledger
from goalward.protocol.checkpoint import Checkpoint, Position
from goalward.protocol.ledger_entries import LedgerRecord, SubRunProgress


def progress_of(ended: Checkpoint, was_stopped: bool = False) -> SubRunProgress | None:
    """Return what a failed sub-run goes on from next time, or None if it has no effect and may start afresh.

    One that `was_stopped` has done nothing wrong, and always goes on.
    """
    ledger = Ledger(ended)
    if not (was_stopped or any(entry.effect and may_stand(ledger, entry) for entry in ledger)):
        return None
    kept = for_retry(ended, RetryChoices())
    # Its parent may only be trying again, so a step that failed asks anew for what no side effect has followed.
    changes = {"failed_frames": ended.failed_frames, "remains": (), "undone": ()}
    record = Ledger(kept).record().model_copy(update=changes)
    return SubRunProgress(steps=kept.steps, next_number=kept.next_number, taken=kept.taken, ledger=record)


def start_of(ledger: Ledger, path: tuple[str, ...]) -> tuple[Position, LedgerRecord]:
    """Return what a sub-run starts with, by its parent's ledger. `path` is its `Remains.sub_runs`.

    Without its progress, as after it was terminated, it has the side effects that its notes have told of.
    """
    remains = ledger.remains.get(path)
    progress = remains.progress if remains else None
    taken = progress.taken if progress else {}
    unread = list(remains.messages if remains else ())
    for sent in taken.values():
        unread.remove(sent)
    position = Position(
        steps=progress.steps if progress else (),
        next_number=progress.next_number if progress else 1,
        unread=tuple(with_fields(sent, type=None) for sent in unread),  # They are checked anew.
        taken=taken,
        message_ids=tuple(sent.envelope.id for sent in taken.values() if sent.envelope.id),
    )
    own = progress.ledger if progress else LedgerRecord(entries=tuple(ledger.held_for(path[-1])))
    below = tuple(one for other, one in ledger.remains.items() if path[-1] in other[:-1])
    return position, with_fields(own, undone=tuple(ledger.undos.values()), remains=below)

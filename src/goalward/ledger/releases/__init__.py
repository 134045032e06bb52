"""One decoder for each earlier release: from what it stored to today's facts and checkpoint."""

from collections.abc import Sequence

from temporalio.common import RawValue

from goalward.ledger.fold import Fold
from goalward.ledger.releases.v0_1 import FirstDecoder
from goalward.ledger.releases.v0_2 import Decoder, SecondDecoder, checkpoint_from, unpack_resume_state
from goalward.protocol.checkpoint import Checkpoint, is_checkpoint, unpack_checkpoint

__all__ = ["Decoder", "checkpoint_from", "decoder_for", "read_checkpoint"]


def read_checkpoint(args: Sequence[RawValue]) -> Checkpoint:
    """Return the checkpoint in a workflow's arguments, whichever release wrote it. Raises ValueError if none did."""
    if len(args) < 3:
        return Checkpoint()
    return unpack_checkpoint(args[2:]) if is_checkpoint(args) else checkpoint_from(unpack_resume_state(args[2:]))


def decoder_for(engine: int, fold: Fold) -> Decoder:
    """Return what turns the facts in a history of this engine into today's."""
    return {1: FirstDecoder, 2: SecondDecoder}.get(engine, Decoder)(fold)

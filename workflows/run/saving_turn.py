"""Puts what a turn has said into its conversation's history, however the turn has ended."""

from goalward.ledger.views import finished_calls
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.said import SavedTurn, ending_note
from goalward.protocol.untrusted import joined
from goalward.protocol.work import SaveTurnWork

from ..state.run_state import RunState
from .ending import result_of, standing_effects


async def save_turn(run: RunState, failure: Failure | None) -> Failure | None:
    """Save the run's turn if it is one, and return the failure with which the run ends, or None.

    A run that has succeeded fails if its turn cannot be saved, since later turns would not know of it.
    """
    if (turn := run.turn) is None:
        return failure
    result, note = result_of(run, run.reporter.status.agent, failure), None
    # What a hook has blocked may be anywhere in the turn, and input that none has passed may be as bad.
    is_left_out = run.has_unchecked_input or result.status == "blocked"
    if failure:
        undone = dict.fromkeys(undo.action for undo in run.ledger.undos.values() if not undo.error)
        unknown = list(run.unsettled) or ["its last side effect"] * (failure.kind == "unknown_outcome")
        if (standing := standing_effects(run)) or undone or unknown or not is_left_out:
            note = ending_note(result.status, standing, undone, unknown)
    given, exchanges = ((), ()) if is_left_out else (run.log.given[:1], run.exchanges.records())
    # Where a turn has failed with nothing said, its input stands in for that.
    marks = [one.untrusted for one in exchanges] or [one.untrusted for one in given if failure]
    handed_to = run.handed_to if run.briefs and not is_left_out else turn.handed_to
    unread = {steer.id for steer in run.steering.unread}
    said = SavedTurn(
        exchanges=exchanges,
        note=note,
        input=given[0].data if given else None,
        reply=result.reply,
        untrusted=joined(turn.untrusted, *marks),
        result=result.result,
        handed_to=handed_to,
        steering_ids=tuple(id for id in run.steering.ids if id not in unread),
    )
    try:
        await run.dispatcher.save_turn(
            SaveTurnWork(turn=turn, said=said, calls=finished_calls(run.ledger, run.reporter.run))
        )
    except FailureError as error:
        return failure or Failure(kind="error", message=f"its turn could not be saved: {error.failure.message}")
    return failure

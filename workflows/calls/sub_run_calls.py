"""A sub-agent's run as one of a frame's effects: whether it runs, and what its ending means for its caller."""

from goalward.core.copying import with_fields
from goalward.core.limits import MAX_DEPTH
from goalward.ledger.effects import effect_of, may_stand, owned_as
from goalward.ledger.reuse import reusable
from goalward.protocol.calls import RunAgent
from goalward.protocol.checkpoint import OpenSubRun
from goalward.protocol.failure import FailureError, failed
from goalward.protocol.ledger_entries import Asked, Effect, Entry, Outcome

from ..state.frame import Frame
from ..state.run_state import RunState
from .changed_call_check import check_for_changed_call
from .child_workflow import ChildRun
from .effect_notes import fail_as_before, prepare_effect


def entry_for(frame: Frame, root: str, owner: str, request: RunAgent) -> Entry:
    """Return the entry of a sub-run that makes its keys from `root`."""
    effect = Effect(step_key=frame.claims.step_key, identity="" if request.key is None else root)
    what = {"asked": Asked(text=request.agent), "arguments": request.input, "effect": effect}
    return Entry(kind="sub_run", key=root, frame=frame.id, call=owner, **what)


async def run_agent(run: RunState, frame: Frame, entry: Entry, request: RunAgent, peers: int) -> Outcome:
    """Return an outcome whose value is the type and data of a sub-agent's goal message, or raise FailureError.

    A sub-run that the ledger has as completed does not run again.
    """
    if run.resumed.depth >= MAX_DEPTH:
        raise failed("limit", f"sub-agents nest at most {MAX_DEPTH} deep, and {request.agent} would go deeper")
    call = entry.call.partition("/")[0]
    frame.claims.effects[entry.key].add(call)
    await frame.scope.until(lambda: entry.key not in run.running.keys)
    if failure := frame.earlier_failures.pop(entry.key, None):
        raise FailureError(failure)
    fail_as_before(run, entry)
    known = run.ledger.entries.get(entry.key)
    if (earlier := reusable(run.ledger, known)) and not earlier.failure:
        return earlier

    is_new = not (known and may_stand(run.ledger, known))
    if is_new and request.has_side_effects and (same := await check_for_changed_call(run, frame, entry)):
        return await run_agent(run, frame, _in_place_of(same, entry), request, peers)
    await frame.scope.until(lambda: entry.key not in run.running.keys)
    if (earlier := reusable(run.ledger, run.ledger.entries.get(entry.key))) and not earlier.failure:
        return earlier
    with run.running.having(entry.key):
        if request.has_side_effects:
            await prepare_effect(run, frame, entry)
        child = ChildRun(run, frame, entry, request, must_check=is_new and not request.has_side_effects)
        outcome = await child.run_to_end(peers)
    return await run_agent(run, frame, _in_place_of(child.same, entry), request, peers) if child.same else outcome


async def take_up_sub_run(run: RunState, frame: Frame, open: OpenSubRun) -> None:
    """Go on with a sub-run that an earlier execution had started, whether or not the body asks for it again."""
    try:
        with run.running.having(open.entry.key):
            await ChildRun(run, frame, open.entry, open.request, resumed=open).run_to_end(1)
    except FailureError as error:
        frame.earlier_failures[open.entry.key] = error.failure
        frame.note_failure(error.failure)


def _in_place_of(same: Entry, wanted: Entry) -> Entry:
    """Return the entry of an earlier sub-run as that of the call which repeats it."""
    return owned_as(with_fields(wanted, key=same.key, effect=effect_of(same)), wanted)

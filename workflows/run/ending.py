"""What a run says of itself when it ends."""

from goalward.derived.results import build_result
from goalward.planning import Slot
from goalward.records.failure import Failure
from goalward.records.result import Ending, Result
from goalward.records.usage import Usage
from goalward.text.display import one_line

from ..state.run_state import RunState


def result_of(run: RunState | None, agent: str, failure: Failure | None) -> Result:
    """Return the run's result. `run` is None if it failed before its agent was loaded."""
    status: Ending = "completed"
    if failure:
        status = "stuck" if failure.kind == "stuck" else "cancelled" if failure.kind == "cancelled" else "failed"
    reason = _reason(agent, failure, _left_behind(run) if run else []) if failure else None
    if run is None:
        return build_result(agent=agent, status=status, reason=reason, goal=None, steps=(), usage=Usage())
    goal, undone = run.manifest.goal, run.undos.undone_keys()
    found = run.log.fill([Slot("result", (goal.type,))]) if goal.type and not failure else ()
    return build_result(
        agent=agent,
        status=status,
        reason=reason,
        goal=goal.name,
        steps=[
            (
                step.action,
                "failed" if step.error is not None else "undone" if step.key in undone else "completed",
                step.error,
            )
            for step in run.log.steps
        ],
        usage=run.budget.spend.usage,
        output=(found[0].type, found[0].data) if found else (None, None),
    )


def _reason(agent: str, failure: Failure, left_behind: list[str]) -> str:
    message = failure.message.rstrip(".") if left_behind else failure.message
    reason = "; ".join([f"{agent}: {message}", *left_behind])
    return reason if reason.endswith((".", "?")) else f"{reason}."


def _left_behind(run: RunState) -> list[str]:
    """Return a clause for each undo that failed, and one for the side effects that have no undo."""
    undos, keys, known = run.undos.records(), {step.key for step in run.log.steps}, run.manifest.domain.action
    clauses = [f"undoing {undo.action} failed ({undo.error})" for undo in undos if undo.error and undo.key in keys]
    tried = {undo.key for undo in undos}
    done = dict.fromkeys(step.action for step in run.log.steps if step.error is None and step.key not in tried)
    if standing := [name for name in done if name in known and known[name].side_effect]:
        clauses.append(f"done and not undone: {one_line(', '.join(standing))}")
    return clauses

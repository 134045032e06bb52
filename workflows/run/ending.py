"""What a run says of itself when it ends."""

from collections import Counter
from collections.abc import Collection

from goalward.core.copying import with_fields
from goalward.ledger.effects import effect_of
from goalward.ledger.standing_steps import leading_to_goal
from goalward.ledger.views import standing_names
from goalward.planning import Slot
from goalward.protocol.build_result import build_result
from goalward.protocol.failure import STOPPED, Failure
from goalward.protocol.hook_records import blocked_text
from goalward.protocol.result import Ending, Result
from goalward.protocol.untrusted import joined
from goalward.protocol.usage import Usage

from ..state.run_state import RunState

_MOST_NAMED = 50


def result_of(run: RunState | None, agent: str, failure: Failure | None) -> Result:
    """Return the run's result. `run` is None if it failed before its agent was loaded."""
    status = _ending_of(failure)
    reason = _reason(agent, failure, _left_behind(run) if run else []) if failure else None
    if run is None:
        return build_result(agent=agent, status=status, reason=reason, goal=None, steps=(), usage=Usage())
    goal, undone = run.manifest.goal, run.undone_steps()
    found = run.log.fill([Slot("result", (goal.type,))]) if goal.type and not failure else ()
    result = build_result(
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
    if untrusted := run.untrusted_in(found) if found else joined(run.untrusted_in(run.log.given), run.ledger.untrusted):
        result = with_fields(result, untrusted=untrusted)
    if failure and status == "blocked":
        result = with_fields(result, reply=blocked_text(failure.hook_notes))
    leading = None if failure else steps_leading_to_goal(run)
    return result if leading is None else with_fields(result, left_standing=standing_effects(run, leading))


def _ending_of(failure: Failure | None) -> Ending:
    if failure is None:
        return "completed"
    if failure.kind == "cancelled":
        return "stopped" if failure.message.startswith(STOPPED.message) else "cancelled"
    return "stuck" if failure.kind == "stuck" else "blocked" if failure.kind == "blocked" else "failed"


def steps_leading_to_goal(run: RunState) -> set[int] | None:
    """Return the numbers of the steps that the goal rests on, or None if no side effect can have been in vain.

    Where an agent's own code plans or derives beliefs, any step that succeeded may have led to the goal.
    """
    manifest, steps, actions = run.manifest, run.log.steps, run.manifest.domain.action
    has_effects = any(step.action in actions and actions[step.action].side_effect for step in steps)
    if not (has_effects or run.ledger.items or standing_names(run.ledger, run.reporter.run)):
        return None
    if manifest.custom_planner or manifest.custom_beliefs:
        return {step.number for step in steps if step.error is None}
    return leading_to_goal(manifest.domain, manifest.goal, run.log.given, steps)


def _reason(agent: str, failure: Failure, left_behind: list[str]) -> str:
    if failure.kind == "changed_call" and left_behind:  # Its lines end with what to do, so the rest gets its own.
        return f"{agent}: {failure.message}\nSo far: {'; '.join(left_behind)}."
    message = failure.message.rstrip(".") if left_behind else failure.message
    reason = "; ".join([f"{agent}: {message}", *left_behind])
    return reason if reason.endswith((".", "?")) else f"{reason}."


def spares_parent(run: RunState, failure: Failure) -> bool:
    """Return whether a failure that ends this run is an ordinary one for its parent, which may catch it."""
    own, share = run.manifest.options.budget_usd, run.resumed.allowance_usd
    is_own_budget = failure.kind == "budget" and own is not None and (share is None or own <= share)
    return is_own_budget or failure.is_unanswered


def standing_effects(run: RunState, but: Collection[int] | None = None) -> tuple[str, ...]:
    """Return the names of the actions, tools and sub-runs whose side effects stand, with counts above one.

    With `but`, those of the steps with these numbers are left out.
    """
    known, ledger, numbers = run.manifest.domain.action, run.ledger, but or ()
    lists = {name for name, policy in run.manifest.policies.items() if policy.each}
    whole = [step for step in run.log.steps if step.action not in lists and step.number not in numbers]
    items = [item for item in ledger.items.values() if item.step not in numbers]
    done = (one.action for ones in (whole, items) for one in ones if one.error is None and one.key not in ledger.undone)
    left_out = set() if but is None else {"", *(step.key for step in run.log.steps if step.number in but)}
    calls = standing_names(ledger, run.reporter.run, lambda entry: effect_of(entry).step_key not in left_out)
    names = Counter([*(action for action in done if action in known and known[action].side_effect), *calls])
    listed = [name if times == 1 else f"{name} ({times} times)" for name, times in names.items()]
    return (*listed[:_MOST_NAMED], *([f"{len(listed) - _MOST_NAMED} more"] if len(listed) > _MOST_NAMED else []))


def _left_behind(run: RunState) -> list[str]:
    """Return a clause for each undo that failed, and one for the side effects that stand."""
    undos, keys = run.ledger.undos.values(), {step.key for step in run.log.steps}
    keys |= run.ledger.items.keys()
    failures = [undo for undo in undos if undo.error and undo.key in keys]
    clauses = [
        f"undoing {undo.action}{f' on item {undo.item}' if undo.item else ''} failed ({undo.error})"
        for undo in failures[:_MOST_NAMED]
    ]
    if standing := standing_effects(run):
        clauses.append(f"done and not undone: {', '.join(standing)}")
    return clauses

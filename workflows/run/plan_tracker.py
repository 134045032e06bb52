"""Orient: keeps a plan while it holds, and says why when it changes."""

from dataclasses import replace
from typing import Any

from goalward.planning import Beliefs, Plan, Task, assumptions, explain_stuck
from goalward.planning.explain import in_words
from goalward.records.events import Planned, Replanned
from goalward.records.failure import failed
from goalward.records.steps import StepRecord
from goalward.text.display import one_line

from ..state.run_state import RunState
from .route_search import search


class PlanTracker:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._domain = run.manifest.domain
        self.remaining = run.resumed.plan
        """The actions that have not ended, each with the output that is hoped for. None before the first plan."""
        self._expected: Beliefs | None = None
        """What the run should believe if the steps that ended since the last `orient` did only what was hoped."""
        self._reason_to_replan: str | None = None
        if self.remaining:
            actions = tuple(name for name, _ in self.remaining)
            cost = sum(self._domain.action[name].cost for name in actions)
            run.reporter.details.follow(Planned(**self._event_fields(actions, cost), optimal=False))

    async def orient(self, beliefs: Beliefs) -> None:
        """Keep the plan if it still holds, and search for another if not. Raises FailureError if there is none."""
        reason = self._reason_to_replan or self._contradiction(beliefs)
        self._reason_to_replan, self._expected = None, beliefs
        if not self.remaining or reason:
            await self._replan(Task(self._domain, beliefs, self._run.manifest.goal), reason)

    def advance(self, step: StepRecord) -> None:
        """Take a step that has ended off the plan, and note whether it went as hoped."""
        assert self.remaining and self._expected is not None
        if step.forgiven:
            return
        position = next(n for n, (name, _) in enumerate(self.remaining) if name == step.action)
        hoped, output = self.remaining[position][1], step.output.type if step.output else None
        self.remaining = self.remaining[:position] + self.remaining[position + 1 :]
        if step.error is not None:
            self.require_replan(f"{step.action} failed: {one_line(step.error, 120)}")
        elif output != hoped:
            self.require_replan(f"{step.action} returned {output or 'nothing'}, not {hoped or 'nothing'}")
        else:
            self._expected = self._expected.after_success(self._domain, self._domain.action[step.action], output)

    def require_replan(self, reason: str) -> None:
        self._reason_to_replan = reason

    async def _replan(self, task: Task, reason: str | None) -> None:
        run, plan = self._run, await self._search_settling_first(task)
        if plan.status == "exhausted" and not plan.steps:
            raise failed("stuck", f'the planner spent its work budget without finding a route to "{task.goal.name}"')
        if not plan.steps:
            raise failed("stuck", _stuck_reason(task, run.log.steps))
        earlier, self.remaining = self.remaining, tuple(zip(plan.steps, plan.outputs, strict=True))
        if self.remaining == earlier and all(step.error is None for step in run.log.steps[-1:]):
            return
        fields = {
            **self._event_fields(plan.steps, plan.cost),
            "optimal": plan.status == "optimal",
            "assumptions": () if run.manifest.custom_planner else assumptions(task, plan),
        }
        reason = reason or "the plan ended before the goal held"
        run.reporter.record_event(Planned(**fields) if earlier is None else Replanned(**fields, reason=reason))

    async def _search_settling_first(self, task: Task) -> Plan:
        """Search for a plan. After a retry, the action with an unknown outcome must run again first, with its key."""
        run = self._run
        name, activity_id = run.unsettled, f"{run.log.next_number}-plan"
        action = self._domain.action.get(name or "")
        if action and task.beliefs.allows(self._domain, action):
            after = task.beliefs.after_success(self._domain, action, action.outputs[0])
            rest = await search(run, Task(self._domain, after, task.goal), activity_id)
            steps, outputs = (action.name, *rest.steps), (action.outputs[0], *rest.outputs)
            return Plan("feasible", steps, outputs, action.cost + (rest.cost or 0))
        plan = await search(run, task, activity_id)
        if name and name not in plan.steps:
            mend = "if it did not happen, retry with --not-applied"
            raise failed("unknown_outcome", f"the outcome of {name} is still unknown, and no plan repeats it; {mend}")
        return plan

    def _contradiction(self, beliefs: Beliefs) -> str | None:
        """Return why the plan must be searched again, or None.

        A hope that failed matters only if the plan needs it: a plan that still holds is still the cheapest. Something
        that became true unexpectedly may have opened a cheaper route.
        """
        if not self.remaining or beliefs == self._expected:
            return None
        if self._expected and (news := sorted(beliefs.true - self._expected.true)):
            return f"{', '.join(news)} became true"
        domain, goal = self._domain, self._run.manifest.goal
        for name, output in self.remaining:
            action = domain.action[name]
            if not beliefs.allows(domain, action):
                false = [need for need in action.requires if not beliefs.holds(domain, need)]
                return f"{name} cannot run" + (f": {', '.join(false)} is false" if false else "")
            beliefs = beliefs.after_success(domain, action, output)
        false = [need for need in goal.requires if not beliefs.holds(domain, need)]
        return f"{', '.join(false)} is false" if false else None

    def _event_fields(self, actions: tuple[str, ...], cost: float | None) -> dict[str, Any]:
        run = self._run
        where = {"step": run.log.next_number, "goal": run.manifest.goal.name}
        return {**run.reporter.stamp(), **where, "actions": actions, "cost": cost}


def _stuck_reason(task: Task, steps: list[StepRecord]) -> str:
    blocked = explain_stuck(task)
    errors = {step.action: step.error for step in steps if step.error is not None}
    failures = [f"{action} failed ({one_line(error, 600)})" for action, error in list(errors.items())[-8:]]
    blocked = replace(blocked, spent=tuple(name for name in blocked.spent if name not in errors))
    return f'no plan reaches "{task.goal.name}": {in_words(blocked, failures)}'

"""Orient: keeps a plan while it holds, and says why when it changes."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from goalward.core.text.display import one_line
from goalward.planning import Beliefs, Plan, Task, assumptions, explain_stuck
from goalward.planning.explain import in_words
from goalward.protocol.events import Planned, Replanned
from goalward.protocol.failure import FailureError, failed
from goalward.protocol.steps import StepRecord

from ..state.run_state import RunState
from .replanning import PLAN_RAN_OUT, Moves, contradiction, other_output
from .route_search import search
from .scheduler import ForeseenPlan


class PlanTracker:
    """Holds the rest of the current plan, and replaces it when a step or an observation contradicts it."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._domain = run.manifest.domain
        self.remaining = run.resumed.plan
        """The actions that have not ended, each with the output that is hoped for. None before the first plan."""
        self._expected: Beliefs | None = None
        """What the run should believe if the steps that ended since the last `orient` did only what was hoped."""
        self._is_exact = run.resumed.is_plan_exact
        self._reason_to_replan: str | None = None if self._is_exact else "the run was carried over to a newer Goalward"
        self.foreseen: dict[Beliefs, Plan] = {}
        """The plans that were searched for beliefs that the run does not hold yet."""
        self._announced: set[Beliefs] = set()
        self._front: Moves = ()
        if self.remaining:
            actions = run.ledger.plan = tuple(name for name, _ in self.remaining)
            run.reporter.details.follow(Planned(**self._event_fields(actions, self._cost(actions)), optimal=False))

    async def orient(self, beliefs: Beliefs, binding: Moves) -> None:
        """Keep the plan if it still holds, and search for another if not. Raises FailureError if there is none.

        Any new plan begins with `binding`, the steps under way that must count.
        """
        goal = self._run.manifest.goal
        reason = self._reason_to_replan or contradiction(
            self._domain, goal, self.remaining or (), self._expected, beliefs
        )
        earlier, self._front = self._front, ()
        self._reason_to_replan, self._expected = None, beliefs
        if not self.remaining or reason:
            await self._replan(Task(self._domain, beliefs, goal), reason or PLAN_RAN_OUT, earlier, binding)

    def advance(self, step: StepRecord) -> None:
        """Take a step that has ended off the plan, and note whether it went as hoped."""
        assert self.remaining is not None and self._expected is not None
        if step.forgiven:
            return
        position = next((n for n, (name, _) in enumerate(self.remaining) if name == step.action), None)
        output, reason = step.output.type if step.output else None, f"{step.action} has ended"
        if position is not None:
            reason = other_output(step.action, self.remaining[position][1], output) or ""
            self.remaining = self.remaining[:position] + self.remaining[position + 1 :]
        if step.error is not None:
            self.require_replan(f"{step.action} failed: {one_line(step.error, 120)}")
        elif reason:
            self.require_replan(reason)
        else:
            self._expected = self._expected.after_success(self._domain, self._domain.action[step.action], output)

    def require_replan(self, reason: str) -> None:
        self._reason_to_replan = reason

    def keep_in_front(self, earlier: Moves) -> None:
        """Begin the next plan with the steps that were in front of one that has failed ahead of them.

        Otherwise its fallback could come first, and have a side effect before a check that was still running.
        """
        self._front = earlier

    async def foresee(self, beliefs: Beliefs) -> None:
        """Search for the plan that the run will need once it holds these beliefs."""
        run = self._run
        with contextlib.suppress(FailureError):  # The run was cancelled.
            self.foreseen[beliefs] = await search(run, Task(self._domain, beliefs, run.manifest.goal), "")

    def announce(self, foreseen: ForeseenPlan) -> None:
        """Report a foreseen plan when its first step starts, and not later, when the run comes to it."""
        if foreseen.beliefs not in self._announced:
            self._announced.add(foreseen.beliefs)
            task = Task(self._domain, foreseen.beliefs, self._run.manifest.goal)
            fields = self._event_fields(foreseen.actions, self._cost(foreseen.actions))
            fields |= self._quality_fields(task, self.foreseen[foreseen.beliefs])
            self._run.reporter.record_event(Replanned(**fields, reason=foreseen.reason))

    async def _replan(self, task: Task, reason: str, front: Moves, binding: Moves) -> None:
        """Adopt a new plan and report it if it is news. Raises FailureError if the run is stuck."""
        run, plan = self._run, await self._search_after(task, front, binding)
        if plan.status == "exhausted" and not plan.steps:
            raise failed("stuck", f'the planner spent its work budget without finding a route to "{task.goal.name}"')
        if not plan.steps:
            raise failed("stuck", _stuck_reason(task, run.log.steps))
        earlier, self.remaining = self.remaining, tuple(zip(plan.steps, plan.outputs, strict=True))
        is_same = self.remaining == earlier and all(step.error is None for step in run.log.steps[-1:])
        if not self._is_exact:
            is_same, self._is_exact = plan.steps == tuple(name for name, _ in earlier or ()), True
        is_announced = task.beliefs in self._announced
        self._announced.discard(task.beliefs)
        if not (is_same or is_announced):
            fields = self._event_fields(plan.steps, plan.cost) | self._quality_fields(task, plan)
            event = Planned(**fields) if earlier is None else Replanned(**fields, reason=reason)
            # A declared agent's step begins with an event of its own.
            run.reporter.record_event(
                event, may_wait=earlier is None and bool(run.manifest.policies[plan.steps[0]].loop)
            )

    async def _search_after(self, task: Task, front: Moves, binding: Moves) -> Plan:
        """Search for a plan that begins with `front`, the binding steps, and any action whose outcome is unknown.

        After a retry, such an action must run again first, with its key.
        """
        run, domain, beliefs = self._run, self._domain, task.beliefs
        activity_id, to_bind = f"{run.log.next_number}-plan", list(binding)
        first: list[tuple[str, str | None]] = []
        for name, output in front:
            if beliefs.allows(domain, domain.action[name]):
                first.append((name, output))
                to_bind = [move for move in to_bind if move[0] != name]
                beliefs = beliefs.after_success(domain, domain.action[name], output)
        for name, output in to_bind:
            first.append((name, output))
            beliefs = beliefs.after_success(domain, domain.action[name], output)
        for name in run.unsettled:
            action = domain.action.get(name)
            if action and name not in dict(first) and beliefs.allows(domain, action):
                first.append((name, action.outputs[0]))
                beliefs = beliefs.after_success(domain, action, action.outputs[0])
        plan = self.foreseen.pop(beliefs, None) or await search(run, replace(task, beliefs=beliefs), activity_id)
        if first and not run.unsettled and not plan.steps and not beliefs.reaches(domain, task.goal):
            # Unless another branch of one of those steps leads on, nobody should be kept waiting for them.
            unbound = await search(run, task, activity_id)
            if not unbound.steps:
                return unbound
        if first:
            steps, outputs = zip(*first, *zip(plan.steps, plan.outputs, strict=True), strict=True)
            plan = Plan("feasible", steps, outputs, self._cost(steps))
        for name in run.unsettled:
            if name not in plan.steps:
                mend = "if it did not happen, retry with --not-applied"
                message = f"the outcome of {name} is still unknown, and no plan repeats it; {mend}"
                raise failed("unknown_outcome", message)
        return plan

    def _cost(self, actions: Iterable[str]) -> float:
        return sum(self._domain.action[name].cost for name in actions)

    def _quality_fields(self, task: Task, plan: Plan) -> dict[str, Any]:
        """Return the fields of a plan's event that say whether it is optimal, and what it assumes."""
        hopes = () if self._run.manifest.custom_planner else assumptions(task, plan)
        return {"optimal": plan.status == "optimal", "assumptions": hopes}

    def _event_fields(self, actions: tuple[str, ...], cost: float | None) -> dict[str, Any]:
        run = self._run
        where = {"step": run.log.next_number, "goal": run.manifest.goal.name}
        return {**run.reporter.stamp(), **where, "actions": actions, "cost": cost}


def _stuck_reason(task: Task, steps: list[StepRecord]) -> str:
    """Return why no plan reaches the goal, with the latest errors of the actions that have failed."""
    blocked = explain_stuck(task)
    errors = {step.action: step.error for step in steps if step.error is not None}
    failures = [f"{action} failed ({one_line(error, 600)})" for action, error in list(errors.items())[-8:]]
    blocked = replace(blocked, spent=tuple(name for name in blocked.spent if name not in errors))
    return f'no plan reaches "{task.goal.name}": {in_words(blocked, failures)}'

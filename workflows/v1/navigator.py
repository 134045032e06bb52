"""Orient and decide: keep a plan while it holds, and say why when it changes."""

from dataclasses import replace
from typing import Any

from temporalio import workflow

from goalward.planning import Action, Beliefs, Plan, Task, assumptions, explain_stuck, plan_in_slices
from goalward.planning.explain import in_words
from goalward.records.events import Planned, Replanned
from goalward.records.failure import failed
from goalward.records.steps import StepRecord
from goalward.records.work import PlanResult as Proposed
from goalward.records.work import PlanWork
from goalward.text.display import choices, one_line

from .dispatch import perform
from .state import RunState


class Navigator:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._domain = run.manifest.domain
        self.plan = run.carry.plan
        """The actions that are left, each with the output that is hoped for."""
        self._expected: Beliefs | None = None
        self._surprise: str | None = None
        if self.plan:
            actions = tuple(name for name, _ in self.plan)
            cost = sum(self._domain.action[name].cost for name in actions)
            run.reporter.remember_plan(Planned(**self._about(actions, cost), optimal=False))

    async def orient(self, beliefs: Beliefs) -> None:
        reason = self._surprise or self._contradiction(beliefs)
        self._surprise = None
        if self.plan and reason is None:
            return
        task = Task(self._domain, beliefs, self._run.manifest.goal)
        plan = await self._settling_first(task)
        if not plan.steps:
            if plan.status == "exhausted":
                raise failed(
                    "stuck",
                    f'the planner spent its work budget without finding a route to "{task.goal.name}"',
                )
            raise failed("stuck", _stuck_reason(task, self._run.ledger.steps))
        reporter, earlier = self._run.reporter, self.plan
        self.plan = tuple(zip(plan.steps, plan.outputs, strict=True))
        if self.plan == earlier and all(step.error is None for step in self._run.ledger.steps[-1:]):
            return
        fields = {
            **self._about(plan.steps, plan.cost),
            "optimal": plan.status == "optimal",
            "assumptions": () if self._run.manifest.custom_planner else assumptions(task, plan),
        }
        reason = reason or "the plan ended before the goal held"
        reporter.note(Planned(**fields) if earlier is None else Replanned(**fields, reason=reason))

    def decide(self, beliefs: Beliefs) -> Action:
        assert self.plan
        action = self._domain.action[self.plan[0][0]]
        if not beliefs.allows(self._domain, action):
            allowed = [a.name for a in self._domain.actions if beliefs.allows(self._domain, a)]
            raise failed(
                "invalid",
                f"the planner chose {action.name}, which cannot run now; these can: {', '.join(allowed) or 'none'}",
            )
        return action

    def advance(self, beliefs: Beliefs, step: StepRecord) -> None:
        assert self.plan
        if step.forgiven:
            return
        hoped, output = self.plan[0][1], step.output.type if step.output else None
        self.plan = self.plan[1:]
        if step.error is not None:
            self.upset(f"{step.action} failed: {one_line(step.error, 120)}")
        elif output != hoped:
            self.upset(f"{step.action} returned {output or 'nothing'}, not {hoped or 'nothing'}")
        else:
            self._expected = beliefs.after_success(self._domain, self._domain.action[step.action], output)

    def upset(self, reason: str) -> None:
        self._surprise = reason

    async def search(self, task: Task, purpose: str) -> Plan:
        if self._run.manifest.custom_planner:
            return await self._ask_custom_planner(task, purpose)
        slices = plan_in_slices(task)
        while True:
            try:
                next(slices)
            except StopIteration as finished:
                plan: Plan = finished.value
                return plan
            # Temporal fails a task that runs 2 s without yielding, and only a timer is a yield.
            await workflow.sleep(0.001, summary="Planning")
            self._run.scope.check()

    def _about(self, actions: tuple[str, ...], cost: float | None) -> dict[str, Any]:
        run = self._run
        where = {"step": run.ledger.next_step, "goal": run.manifest.goal.name}
        return {**run.reporter.stamp(), **where, "actions": actions, "cost": cost}

    async def _settling_first(self, task: Task) -> Plan:
        """A retry does not plan around an unknown outcome either: that action runs again, with its key."""
        name = self._run.reporter.status.unsettled
        action = self._domain.action.get(name or "")
        if action and task.beliefs.allows(self._domain, action):
            after = task.beliefs.after_success(self._domain, action, action.outputs[0])
            rest = await self.search(Task(self._domain, after, task.goal), "plan")
            steps, outputs = (action.name, *rest.steps), (action.outputs[0], *rest.outputs)
            return Plan("feasible", steps, outputs, action.cost + (rest.cost or 0))
        plan = await self.search(task, "plan")
        if name and name not in plan.steps:
            mend = "if it did not happen, retry with --not-applied"
            raise failed("unknown_outcome", f"the outcome of {name} is still unknown, and no plan repeats it; {mend}")
        return plan

    def _contradiction(self, beliefs: Beliefs) -> str | None:
        """Hopes that failed matter only if the plan needs them: a plan that still holds is still cheapest."""
        if not self.plan or beliefs == self._expected:
            return None
        if self._expected and (news := sorted(beliefs.true - self._expected.true)):
            return f"{', '.join(news)} became true"
        domain, goal = self._domain, self._run.manifest.goal
        for name, output in self.plan:
            action = domain.action[name]
            if not beliefs.allows(domain, action):
                false = [need for need in action.requires if not beliefs.holds(domain, need)]
                return f"{name} cannot run" + (f": {', '.join(false)} is false" if false else "")
            beliefs = beliefs.after_success(domain, action, output)
        false = [need for need in goal.requires if not beliefs.holds(domain, need)]
        return f"{', '.join(false)} is false" if false else None

    async def _ask_custom_planner(self, task: Task, purpose: str) -> Plan:
        run, known = self._run, self._domain.action
        proposed = await perform(
            run.reporter,
            run.scope,
            PlanWork(
                domain=task.domain,
                beliefs=task.beliefs,
                goal=task.goal,
                timeout=run.manifest.options.action_timeout,
            ),
            Proposed,
            name="plan",
            activity_id=f"{run.ledger.next_step}-{purpose}",
            summary=task.goal.name,
        )
        steps = proposed.steps or ()
        for name in steps:
            if name not in known:
                raise failed(
                    "invalid",
                    f'the planner chose "{name}", which is no action. {choices(name, known, "actions")}',
                )
        outputs = tuple(known[name].outputs[0] for name in steps)
        return Plan("feasible" if steps else "unsolvable", steps, outputs, sum(known[name].cost for name in steps))


def _stuck_reason(task: Task, steps: list[StepRecord]) -> str:
    blocked = explain_stuck(task)
    errors = {step.action: step.error for step in steps if step.error is not None}
    failures = [f"{action} failed ({one_line(error, 600)})" for action, error in list(errors.items())[-8:]]
    blocked = replace(blocked, spent=tuple(name for name in blocked.spent if name not in errors))
    return f'no plan reaches "{task.goal.name}": {in_words(blocked, failures)}'

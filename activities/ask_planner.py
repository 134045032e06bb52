"""Asks an agent's own planner. The built-in one runs in workflow code."""

from goalward.activities.attempt_rules import AttemptFailed
from goalward.activities.attempts import Attempt
from goalward.activities.user_code.decisions import chosen_function, run_decision
from goalward.activities.worker_state import WorkerState
from goalward.core.text.display import preview
from goalward.planning import Plan, Task, plan
from goalward.protocol.work import PlanResult, PlanWork


async def propose_plan(worker: WorkerState, attempt: Attempt, work: PlanWork) -> PlanResult:
    """Return the action names that the run's planner chooses, or no steps if it finds no plan."""
    planner = chosen_function(worker.agent(attempt).planner, work.planner, "planner") or plan
    task = Task(work.domain, work.beliefs, work.goal)
    steps = await run_decision(lambda: planner(task), planner, work.timeout, "the planner")
    steps = steps.steps if isinstance(steps, Plan) else steps
    if steps is not None and not (isinstance(steps, list | tuple) and all(isinstance(name, str) for name in steps)):
        raise AttemptFailed("invalid", f"the planner must return action names or None, not {preview(repr(steps), 100)}")
    return PlanResult(steps=None if steps is None else tuple(steps))

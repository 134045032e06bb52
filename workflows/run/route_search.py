"""Searches for a plan: in workflow code with the built-in planner, or in an activity with the agent's own."""

from temporalio import workflow

from goalward.core.text.display import choices
from goalward.planning import Plan, Task, plan_in_slices
from goalward.protocol.failure import failed
from goalward.protocol.work import PlanResult, PlanWork

from ..state.run_state import RunState


async def search(run: RunState, task: Task, activity_id: str) -> Plan:
    """Return a plan for the task, with no steps if there is none. `activity_id` is for an agent's own planner."""
    if run.manifest.custom_planner:
        return await _ask_custom_planner(run, task, activity_id)
    slices = plan_in_slices(task)
    while True:
        try:
            next(slices)
        except StopIteration as finished:
            plan: Plan = finished.value
            return plan
        # Temporal fails a workflow task that runs for 2 s without yielding, and only a timer is a yield.
        await workflow.sleep(0.001, summary="Planning")
        run.scope.check()


async def _ask_custom_planner(run: RunState, task: Task, activity_id: str) -> Plan:
    known = task.domain.action
    options = run.manifest.options
    work = PlanWork(
        domain=task.domain,
        beliefs=task.beliefs,
        goal=task.goal,
        planner=options.planner,
        timeout=options.action_timeout,
    )
    proposed = await run.dispatcher.perform(
        run.scope, work, PlanResult, name="plan", activity_id=activity_id, summary=task.goal.name
    )
    steps = proposed.steps or ()
    for name in steps:
        if name not in known:
            raise failed(
                "invalid", f'the planner chose "{name}", which is no action. {choices(name, known, "actions")}'
            )
    outputs = tuple(known[name].outputs[0] for name in steps)
    return Plan("feasible" if steps else "unsolvable", steps, outputs, sum(known[name].cost for name in steps))

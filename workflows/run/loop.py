"""The main loop: observe, orient, decide, act."""

import asyncio

from temporalio import workflow

from goalward.derived.standing_steps import still_standing
from goalward.limits import MAX_MAILBOX_BYTES, MIB
from goalward.planning import Action, Beliefs, Plan, Task
from goalward.records.failure import Failure, FailureError, failed
from goalward.records.resume_state import ResumeState
from goalward.records.steps import StepRecord

from ..state.run_state import RunState
from ..steps.step_runner import StepRunner
from . import patience
from .observer import Observer
from .plan_tracker import PlanTracker
from .resuming import replace_steps, state_to_resume
from .route_search import search
from .scheduler import actions_to_start


class Loop:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._observer = Observer(run)
        self._plan = PlanTracker(run)
        self._steps: dict[int, tuple[Action, asyncio.Task[StepRecord | None]]] = {}
        """The steps that are under way, by number."""

    async def pursue_goal(self) -> ResumeState | None:
        """Return None once the goal holds, or the state to continue with once history is long.

        Raises FailureError for every other ending.
        """
        while True:
            try:
                return await self._loop()
            except FailureError as error:
                await patience.outwait(self._run, error.failure)
                self._plan.require_replan("the model's outage may be over")

    async def _loop(self) -> ResumeState | None:
        run, domain = self._run, self._run.manifest.domain
        while True:
            beliefs = await self._observe()
            if not self._steps and beliefs.reaches(domain, run.manifest.goal):
                return None
            run.scope.check()

            await self._plan.orient(beliefs)
            self._check_limits()
            if self._should_continue_as_new():
                return state_to_resume(run, self._plan.remaining)

            planned = [name for name, _ in self._plan.remaining or ()]
            actions = actions_to_start(domain, beliefs, planned, [action.name for action, _ in self._steps.values()])

            for action in actions:
                self._start_step(action, beliefs)
            await self._await_next_step()

    async def stop_steps(self, failure: Failure) -> None:
        """Stop the steps that are still under way, and wait for them. A side effect finishes first."""
        self._run.scope.stop(failure)
        await asyncio.gather(*(task for _, task in self._steps.values()), return_exceptions=True)

    async def _observe(self) -> Beliefs:
        """Return what the run believes now, leaving out steps that were undone before a reset."""
        while True:
            await self._forget_undone_steps()
            beliefs = await self._observer.observe()
            if not self._run.undos.has_news_from_before_reset:
                return beliefs

    async def _forget_undone_steps(self) -> None:
        """After a reset, drop the steps whose effects the abandoned execution went on to undo."""
        run, log = self._run, self._run.log
        if not run.undos.has_news_from_before_reset:
            return
        run.undos.has_news_from_before_reset = False
        kept = still_standing(log.domain, log.steps, run.undos.undone_keys())
        if len(kept) < len(log.steps):
            await replace_steps(run, kept)
            self._plan.require_replan("earlier steps were undone before the run was reset")

    def _check_limits(self) -> None:
        run = self._run
        limit, goal = run.manifest.options.max_steps, run.manifest.goal.name
        if len(run.log.steps) >= limit and sum(not step.was_outwaited for step in run.log.steps) >= limit:
            raise failed("limit", f'the step limit of {limit} came before the goal "{goal}"; raise max_steps to go on')
        if run.log.size > MAX_MAILBOX_BYTES:
            raise failed("limit", f"the mailbox is over {MAX_MAILBOX_BYTES // MIB} MiB; pass references, not contents")

    def _should_continue_as_new(self) -> bool:
        """Only between steps, and only after one has ended here, or a run could continue as new for ever."""
        run = self._run
        return not self._steps and len(run.log.steps) > len(run.resumed.steps) and run.capacity.should_continue_as_new()

    def _start_step(self, action: Action, beliefs: Beliefs) -> None:
        run, domain = self._run, self._run.manifest.domain

        async def find_other_route() -> Plan:
            task = Task(domain, beliefs.after_failure(domain, action), run.manifest.goal)
            return await search(run, task, f"{step.state.number}-other-route")

        step: StepRunner = StepRunner(run, action, find_other_route)
        run.open_steps[step.state.number] = step.state
        self._steps[step.state.number] = (action, asyncio.create_task(step.run()))

    async def _await_next_step(self) -> None:
        """Wait until a step has ended and take it off the plan, or raise the failure with which it ended the run."""
        run = self._run
        await workflow.wait_condition(lambda: any(task.done() for _, task in self._steps.values()))
        number = next(number for number, (_, task) in self._steps.items() if task.done())
        action, task = self._steps.pop(number)
        del run.open_steps[number]
        if record := task.result():
            self._plan.advance(record)
            patience.note_step(run, record)
        # After a side effect that cannot be undone, a cancel has come too late if the goal now holds.
        if not action.side_effect or run.manifest.policies[action.name].undo:
            run.scope.check()

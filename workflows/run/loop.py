"""The main loop: observe, orient, decide, act."""

from goalward._sdk.wait_condition import wait_until
from goalward.core.copying import with_fields
from goalward.core.limits import MAX_MAILBOX_BYTES, MIB
from goalward.ledger.standing_steps import still_standing
from goalward.planning import Beliefs
from goalward.protocol.checkpoint import Checkpoint
from goalward.protocol.failure import OUTAGE_MAY_BE_OVER, Failure, FailureError, failed

from ..loops.continuing import hand_over_frame
from ..state.run_state import RunState
from . import patience
from .observer import Observer
from .plan_tracker import PlanTracker
from .resuming import checkpoint_now, replace_steps
from .scheduler import Decision, Known, Scheduler, Start
from .started_steps import StartedSteps


class Loop:
    """Drives one execution towards the run's goal."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._observer = Observer(run)
        self._plan = PlanTracker(run)
        self._scheduler = Scheduler(run.manifest)
        self._steps = StartedSteps(run)

    async def pursue_goal(self) -> Checkpoint | None:
        """Return None once the goal holds, or the state to continue with once history is long.

        Raises FailureError for every other ending.
        """
        while True:
            try:
                return await self._loop()
            except FailureError as error:
                await patience.outwait(self._run, error.failure)
                self._plan.require_replan(OUTAGE_MAY_BE_OVER)

    async def stop_steps(self, failure: Failure) -> Failure:
        """Stop the steps that are under way, and return the run's failure with any doubt that they leave."""
        return await self._steps.end_run(failure)

    async def _loop(self) -> Checkpoint | None:
        run, steps = self._run, self._steps
        while True:
            beliefs = await self._observe()
            if beliefs.reaches(run.manifest.domain, run.manifest.goal):
                if not steps:
                    return None
                await steps.stop_all("the goal was reached without it")
                continue
            run.scope.check()

            await self._plan.orient(beliefs, steps.binding())
            self._check_limits()

            decision = self._decide(beliefs)

            if due := steps.due(decision):
                self._plan.keep_in_front(steps.in_front_of(due, decision))
                self._take_outcomes(due)
            elif run.should_continue_as_new and steps.can_be_handed_over:
                frames = tuple(hand_over_frame(run, one) for one in run.open_steps.values() if one.is_paused)
                return with_fields(checkpoint_now(run, self._plan.remaining, *steps.hand_over()), frames=frames)
            else:
                await self._act(decision)

    async def _observe(self) -> Beliefs:
        """Return what the run believes now, leaving out steps that were undone before a reset."""
        while True:
            await self._forget_undone_steps()
            beliefs = await self._observer.observe()
            if not self._run.has_undos_from_before_reset:
                return beliefs

    def _decide(self, beliefs: Beliefs) -> Decision:
        """Ask the scheduler which steps may start, and which started ones the plan still uses."""
        run, plan = self._run, self._plan
        left = run.manifest.options.max_steps - self._steps_taken()
        started, verdicts = self._steps.for_scheduler(), self._observer.verdicts
        return self._scheduler.decide(
            Known(
                beliefs,
                newest=run.log.newest,
                plan=plan.remaining or (),
                started=started,
                verdicts=verdicts,
                plans=plan.foreseen,
                steps_left=left,
            )
        )

    async def _act(self, decision: Decision) -> None:
        """Start what may start, and return when there is something new to decide on."""
        run, steps = self._run, self._steps
        steps.follow(decision)
        for start in decision.to_start:
            if run.slots.is_free and not run.should_continue_as_new:
                self._start(start)
        if decision.to_check:
            await self._observer.look_ahead(list(decision.to_check.values()))
        elif decision.to_plan_from:
            await self._plan.foresee(decision.to_plan_from)
        else:
            before = steps.summary()
            await wait_until(lambda: steps.summary() != before)
        if run.scope.failure:
            await steps.all_ended()
        self._take_outcomes(steps.first_if_ended())

    def _start(self, start: Start) -> None:
        if self._steps.make_way_for(start):
            if start.plan:
                self._plan.announce(start.plan)
            self._steps.start(start)

    def _take_outcomes(self, numbers: list[int]) -> None:
        """Let steps that have ended take effect, or raise the failure with which one of them ends the run."""
        run = self._run
        for number in numbers:
            record = self._steps.record(number)
            if record is None:
                continue
            self._plan.advance(record)
            patience.note_step(run, record)
            # After a side effect that cannot be undone, a cancel has come too late if the goal now holds.
            if not run.manifest.domain.action[record.action].side_effect or run.manifest.policies[record.action].undo:
                run.scope.check()

    async def _forget_undone_steps(self) -> None:
        """After a reset, drop the steps whose effects the abandoned execution went on to undo."""
        run, reason = self._run, "earlier steps were undone before the run was reset"
        if not run.has_undos_from_before_reset:
            return
        was_busy = bool(self._steps)
        await self._steps.stop_all(reason, keep_finished=True)
        run.has_undos_from_before_reset = False
        kept = still_standing(run.log.domain, run.log.steps, run.undone_steps())
        if was_busy or len(kept) < len(run.log.steps):
            for number in sorted(
                {step.number for step in run.log.steps} - {step.number for step in kept}, reverse=True
            ):
                run.sent.put_back(number)
            await replace_steps(run, kept)
            self._plan.require_replan(reason)

    def _steps_taken(self) -> int:
        """Return the steps that count towards `max_steps`, which those that failed in an outwaited outage do not."""
        return len(self._run.log.steps) - self._run.log.outwaited

    def _check_limits(self) -> None:
        run = self._run
        limit, goal = run.manifest.options.max_steps, run.manifest.goal.name
        if self._steps_taken() >= limit:
            raise failed("limit", f'the step limit of {limit} came before the goal "{goal}"; raise max_steps to go on')
        if run.log.size > MAX_MAILBOX_BYTES:
            raise failed("limit", f"the mailbox is over {MAX_MAILBOX_BYTES // MIB} MiB; pass references, not contents")

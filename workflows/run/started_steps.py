"""Act: the steps that have started and are not cleared yet. Some are under way, and some have ended early."""

import asyncio
from dataclasses import dataclass

from temporalio import workflow

from goalward._sdk.wait_condition import wait_until
from goalward.core.copying import with_fields
from goalward.planning import Action, Plan, Task
from goalward.planning.step_order import is_binding
from goalward.protocol.checkpoint import OpenStep
from goalward.protocol.events import Discarded
from goalward.protocol.failure import NOT_NEEDED, Failure, FailureError
from goalward.protocol.manifest import Message
from goalward.protocol.steps import StepRecord

from ..scope import Scope
from ..state.frame import Clearance
from ..state.run_state import RunState
from ..state.step_state import StepState
from ..steps.list_runner import ListRunner
from ..steps.step_runner import StepOutcome, StepRunner, outcome_of
from ..steps.stopping import stop_steps
from .replanning import Moves
from .route_search import search
from .scheduler import Decision, Start, Started, approval_slots, refs_of

_RUN_ENDED = Failure(kind="cancelled", message="interrupted, as the run ended")


@dataclass
class _Step:
    """A started step, and its outcome once it has ended."""

    action: Action
    hoped: str | None
    opening: StepRecord
    """Its number, key and sources."""
    state: StepState | None = None
    """None if it ended in an earlier execution."""
    outcome: StepOutcome | None = None
    is_withdrawn: bool = False

    @property
    def is_binding(self) -> bool:
        return is_binding(self.action) or bool(self.state and self.state.clearance.is_used)

    @property
    def success(self) -> StepRecord | None:
        record = self.outcome.record if self.outcome and not self.outcome.ending else None
        return record if record and record.error is None else None


def _rests_on(later: _Step, step: _Step) -> bool:
    """Return whether a later step has this one's output, or the key that follows this one's."""
    return later.action == step.action or any(source == step.opening.number for source, _ in later.opening.sources)


class StartedSteps:
    """Starts steps, holds their outcomes until they are cleared, and then records or discards each."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._steps: dict[int, _Step] = {}
        self._first: int | None = None
        self._ends = 0
        for record in run.resumed.ahead:
            self._add(_Step(self._action(record.action), None, record, outcome=StepOutcome(record)))
        outputs = (record.output for record in run.resumed.ahead if record.output)
        messages = {message.ref: message for message in (*run.log.messages, *outputs)}
        for step in run.resumed.open_steps:
            approval_inputs = step.approval_inputs or self._approval_inputs(step.step.action)
            self._begin(step, tuple(messages[ref] for ref in step.step.sources), approval_inputs)

    def __bool__(self) -> bool:
        return bool(self._steps)

    def for_scheduler(self) -> list[Started]:
        return [
            Started(number, step.action.name, step.opening.sources, step.is_binding, step.success)
            for number, step in self._steps.items()
            if not step.is_withdrawn
        ]

    def binding(self) -> Moves:
        """Return the steps that any new plan must begin with, each with its output or the one that is hoped for."""
        return tuple(
            (step.action.name, (done.output.type if done.output else None) if (done := step.success) else step.hoped)
            for step in self._steps.values()
            if step.is_binding
        )

    def summary(self) -> tuple[object, ...]:
        """Return a value that changes whenever the loop has something new to decide on."""
        run = self._run
        is_draining, has_news = run.should_continue_as_new, run.has_undos_from_before_reset
        if run.manifest.options.max_parallel == 1:
            return self._ends, is_draining, is_draining and self.can_be_handed_over, has_news
        counts = self._ends, run.requests.opened, run.slots.is_free, run.scope.failure
        return (
            *counts,
            run.is_held_up,
            self._blocking_continue_as_new(),
            is_draining,
            is_draining and self.can_be_handed_over,
            has_news,
        )

    def make_way_for(self, start: Start) -> bool:
        """Withdraw the steps that this one overtakes. Returns False while one of them still has its key."""
        for number in start.overtakes:
            self._withdraw(number)
        return not any(step.is_withdrawn and step.action.name == start.action.name for step in self._steps.values())

    def start(self, start: Start) -> None:
        """Give the step its number and key, and run it in a task of its own."""
        run, name = self._run, start.action.name
        key = run.log.key_for(name, run.ledger.undone, [step.opening.key for step in self._steps.values()])
        opening = StepRecord(number=run.log.take_number(), action=name, key=key, sources=refs_of(start.inputs))
        self._first = opening.number if start.is_first else self._first
        self._begin(OpenStep(step=opening, hoped=start.hoped), start.inputs, start.approval_inputs)

    def follow(self, decision: Decision) -> None:
        """Tell the first step that it is cleared, and withdraw the requests of steps that the plan no longer has."""
        run, in_plan, self._first = self._run, set(decision.in_plan), decision.first
        for number, step in self._steps.items():
            if step.state:
                step.state.clearance.is_due = number == decision.first or step.action.side_effect
        in_the_way = self._blocking_continue_as_new()
        for number, step in list(self._steps.items()):
            is_unplanned = decision.sees_goal and number not in in_plan and not step.is_binding
            waits = run.requests.is_for(number) or (step.state and step.state.is_held_up and not step.outcome)
            if step.is_withdrawn or (is_unplanned and waits) or number in in_the_way:
                self._withdraw(number)
        placed = [self._steps[number] for number in decision.in_plan if number in self._steps]
        run.posted_ahead = [step.success for step in placed if step.success]

    def first_if_ended(self) -> list[int]:
        """Return the number of the step that is cleared, if that has ended, as a list of one or none."""
        return [self._first] if self._first in self._steps and self._steps[self._first].outcome else []

    def due(self, decision: Decision) -> list[int]:
        """Return the steps that take effect now: the first if it has ended, or after a failure all that have.

        The run need not then wait for earlier steps in order to replan, and its new plan knows what is already done.
        """
        self._first = decision.first
        ended = [number for number in decision.in_plan if self._steps[number].outcome]
        failures = [number for number in ended if not self._steps[number].success]
        # What a step has spent or was denied ends the run even if the plan no longer has it. Its own error does not.
        failures += [
            number
            for number, step in self._steps.items()
            if number not in ended and step.outcome and (ending := step.outcome.ending)
            if ending.kind != "error" and not step.is_withdrawn
        ]
        if not failures or (self._first in ended and self._first not in failures):
            return self.first_if_ended()
        failures.sort(key=lambda number: bool((outcome := self._steps[number].outcome) and outcome.ending))
        return [*(number for number in ended if number not in failures), *failures]

    def in_front_of(self, due: list[int], decision: Decision) -> Moves:
        """Return the plan's unfinished actions that come before the last of these steps to have failed."""
        places = [decision.in_plan[n] for n in due if n in decision.in_plan and not self._steps[n].success]
        return tuple(move for n, move in enumerate(decision.unfinished[: max(places, default=0)]) if n not in places)

    def record(self, number: int) -> StepRecord | None:
        """Add an ended step to the log and return its record, or raise the failure with which it ends the run.

        Returns None if it never ran, or if its messages have been retired since it started.
        """
        step = self._steps[number]
        assert step.outcome is not None
        record, ending = step.outcome.record, step.outcome.ending
        if record and not step.is_binding and (step.is_withdrawn or not self._is_current(step)):
            for later, other in self._steps.items():
                other.is_withdrawn |= later > number and not other.is_binding and _rests_on(other, step)
            self._discard(number, "its inputs were replaced while it ran")
            record = None
        else:
            del self._steps[number]
        if record:
            self._run.log.record(record)
        if ending and ending != NOT_NEEDED:
            raise FailureError(ending)
        return record

    async def all_ended(self) -> None:
        await wait_until(lambda: all(step.outcome for step in self._steps.values()))

    async def stop_all(self, reason: str, keep_finished: bool = False) -> None:
        """Stop every step while the run goes on. One that is binding and has succeeded takes effect.

        With `keep_finished`, every body that is at work may finish, and every success takes effect.
        """
        await self._stop(NOT_NEEDED, keep_finished)
        for number, step in list(self._steps.items()):
            assert step.outcome is not None
            record = step.outcome.record
            is_doubtful = step.state is not None and step.state.in_doubt
            if record and (is_doubtful or (record.error is None and (step.is_binding or keep_finished))):
                self.record(number)
            else:
                self._discard(number, reason)

    async def end_run(self, failure: Failure) -> Failure:
        """Stop every step, add all to the log, and return the failure with any unknown outcomes that they add."""
        await self._stop(_RUN_ENDED)
        self._run.scope.stop(failure)
        for number, step in list(self._steps.items()):
            try:
                self.record(number)
            except FailureError as error:
                said = error.failure.message.removeprefix(f"{_RUN_ENDED.message}; ")
                if step.state and step.state.in_doubt and said != _RUN_ENDED.message:
                    said = said.removeprefix(f"{failure.message.partition('; ')[0]}; ")
                    failure = with_fields(failure, message=f"{failure.message.rstrip('.')}; {said}")
        return failure

    @property
    def can_be_handed_over(self) -> bool:
        """Whether each step has ended or stands where the next execution can go on, and no reply or report is due."""
        run = self._run
        if run.sent.unchecked or not (run.reporter.is_flushed and workflow.all_handlers_finished()):
            return False
        if not all(frame.is_paused for frame in run.open_steps.values() if frame.item):
            return False
        return all(
            step.outcome or (step.state and (step.state.resume_at or step.state.is_paused) and not step.is_withdrawn)
            for step in self._steps.values()
        )

    def hand_over(self) -> tuple[tuple[StepRecord, ...], tuple[OpenStep, ...]]:
        """Return the steps that have ended early, and those that are under way."""
        ahead, under_way = [], []
        for number, step in list(self._steps.items()):
            if step.success and not step.is_withdrawn:
                ahead.append(step.success)
            elif step.outcome:
                self._discard(number, "the plan no longer has it")
            elif step.state:
                at = OpenStep(
                    step=step.opening,
                    hoped=step.hoped,
                    approval_inputs=step.state.approval_inputs,
                    is_binding=step.is_binding,
                )
                under_way.append(at.model_copy(update=step.state.resume_at))
        return tuple(ahead), tuple(under_way)

    def _action(self, name: str) -> Action:
        return self._run.manifest.domain.action[name]

    def _approval_inputs(self, action: str) -> tuple[Message, ...] | None:
        """Return the messages that the action's approval predicate gets now, or None if the run lacks one."""
        log, slots = self._run.log, approval_slots(self._run.manifest, action)
        return None if log.beliefs.lacks(log.domain, slots) else log.fill(slots)

    def _add(self, step: _Step) -> None:
        self._steps[step.opening.number] = step

    def _begin(self, at: OpenStep, inputs: tuple[Message, ...], approval_inputs: tuple[Message, ...] | None) -> None:
        """Run a step that is new, or that the last execution handed over."""
        run, opening, action = self._run, at.step, self._action(at.step.action)
        domain = run.manifest.domain

        async def find_other_route() -> Plan:
            task = Task(domain, run.log.beliefs.after_failure(domain, action), run.manifest.goal)
            return await search(run, task, f"{opening.number}-other-route")

        state = StepState(
            number=opening.number,
            action=action.name,
            key=opening.key,
            inputs=inputs,
            timeout=run.manifest.timeout_of(action.name),
            outer_scope=Scope(run.scope),
            slots=run.slots,
            clearance=Clearance(is_due=opening.number == self._first or action.side_effect, is_used=at.is_binding),
            approval_inputs=approval_inputs,
            in_doubt=action.name in run.unsettled,
            resumed=run.open_frames.pop((opening.number, None, False), None),
        )
        step = _Step(action, at.hoped, opening, state)
        self._add(step)
        runner = (ListRunner if run.manifest.policies[action.name].each else StepRunner)(run, state, find_other_route)

        async def carry_out() -> None:
            step.outcome = await outcome_of(run, state, runner.run(at))
            self._ends += 1

        run.open(state)
        asyncio.create_task(carry_out())  # noqa: RUF006  (The SDK keeps every task of a workflow alive.)

    async def _stop(self, failure: Failure, spare_all: bool = False) -> None:
        await stop_steps(self._run, [step.state for step in self._steps.values() if step.state], failure, spare_all)
        await self.all_ended()

    def _blocking_continue_as_new(self) -> list[int]:
        """Return the steps that keep the run from continuing as new, and so must be withdrawn.

        They wait for a clearance that cannot come, since nothing starts until they have ended.
        """
        run = self._run
        if not run.should_continue_as_new:
            return []
        delayed = {s.number for s in run.frames if not run.delayed_sub_runs.isdisjoint(s.sub_runs)}
        return [
            number
            for number, step in self._steps.items()
            if step.state and not (step.outcome or step.is_binding or step.state.clearance.is_due)
            if step.state.clearance.waiters or number in delayed
        ]

    def _withdraw(self, number: int) -> None:
        """Stop a step that cannot count any more, with those that rest on it. Each is discarded once it has ended."""
        if (step := self._steps.get(number)) is None:
            return
        step.is_withdrawn = True
        if step.outcome:
            self._discard(number, "it could not keep its place in the plan")
        elif step.state:
            step.state.outer_scope.stop(NOT_NEEDED)
        for later, other in list(self._steps.items()):
            if later > number and _rests_on(other, step) and not (other.is_binding or other.is_withdrawn):
                self._withdraw(later)

    def _is_current(self, step: _Step) -> bool:
        """Return whether the step had the messages that it would get now."""
        return set(step.opening.sources) == set(refs_of(self._run.log.fill(step.action.inputs)))

    def _discard(self, number: int, reason: str) -> None:
        """Drop a step that does not count, give back any message that it took, and report it if it ran."""
        run, step = self._run, self._steps.pop(number)
        run.sent.put_back(number)
        run.exchanges.discard(number)
        if step.outcome and step.outcome.record:
            what = {"step": number, "action": step.action.name, "reason": reason}
            run.reporter.record_event(Discarded.model_validate(run.reporter.stamp() | what))

"""Decide: which steps start now. Pure: no Temporal calls.

A run's beliefs always advance in the order of the plan, one step at a time. With `max_parallel` above 1, later steps
start ahead of their clearance. To find them, the scheduler plays the run forward: a step that has ended gives its real
output, and any other the output that is hoped for. A step that started early is used once it is cleared only if it had
exactly the messages that it would get then. So the result is that of one step at a time, whatever ends first.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from goalward.core.limits import MAX_LOOK_AHEAD
from goalward.planning import Action, Beliefs, Condition, Plan, Slot
from goalward.planning.step_order import Access, StepOrder, is_binding
from goalward.protocol.failure import failed
from goalward.protocol.manifest import Manifest, Message
from goalward.protocol.steps import StepRecord
from goalward.protocol.work import ConditionCheck

from .replanning import PLAN_RAN_OUT, Moves, contradiction, other_output
from .situation import Situation

Refs = tuple[tuple[int, str], ...]
"""Messages, each named by the step that posted it and its class."""
Verdicts = Mapping[tuple[str, Refs], bool | None]
"""What each condition said about certain messages. None if it could not be evaluated ahead of its step."""


def refs_of(messages: Iterable[Message]) -> Refs:
    return tuple(message.ref for message in messages)


def approval_slots(manifest: Manifest, action: str) -> tuple[Slot, ...]:
    """Return what an action's approval predicate takes from the mailbox, which leaves out a list's item."""
    policy = manifest.policies[action]
    slots = policy.approval.inputs if isinstance(policy.approval, Condition) else ()
    return tuple(slot for slot in slots if not (policy.each and manifest.domain.fits(policy.each.item, slot)))


@dataclass(frozen=True)
class Started:
    """A step that has started and is not cleared yet."""

    number: int
    action: str
    sources: Refs
    is_binding: bool = False
    """Whether it must count, whatever messages it had."""
    success: StepRecord | None = None


@dataclass(frozen=True)
class ForeseenPlan:
    """The plan that the run will follow once a surprising step has taken effect."""

    beliefs: Beliefs
    """The beliefs that it was searched from."""
    reason: str
    actions: tuple[str, ...]
    """The earlier steps that have not finished, and then the plan's own."""


@dataclass(frozen=True)
class Start:
    """A step that may start now."""

    action: Action
    hoped: str | None
    inputs: tuple[Message, ...]
    approval_inputs: tuple[Message, ...] | None
    """The messages for its approval's predicate, or None if the run lacks one of them."""
    is_first: bool
    plan: ForeseenPlan | None
    overtakes: tuple[int, ...]
    """The started steps that can no longer count, since they would have to come after this one."""


@dataclass
class Decision:
    """What the scheduler has found: the steps to start, and where the started ones stand in the plan."""

    to_start: list[Start] = field(default_factory=list)
    """In the order of the plan."""
    unfinished: list[tuple[str, str | None]] = field(default_factory=list)
    """The plan's actions that have not succeeded, each with the output that is hoped for."""
    in_plan: dict[int, int] = field(default_factory=dict)
    """The started steps that the plan uses, in its order, each with how many of `unfinished` come before it."""
    first: int | None = None
    """The step that is cleared, if it has started."""
    to_check: dict[tuple[str, Refs], ConditionCheck] = field(default_factory=dict)
    """The conditions whose verdicts would let the scheduler see further."""
    to_plan_from: Beliefs | None = None
    """The beliefs from which it needs a plan in order to see further."""
    sees_goal: bool = False
    """Whether it saw all the way, so that a started step that is not `in_plan` is not needed."""


@dataclass(frozen=True)
class Known:
    """All that a decision rests on."""

    beliefs: Beliefs
    newest: Mapping[str, Message]
    """The newest message of each class."""
    plan: Moves
    started: Iterable[Started]
    verdicts: Verdicts
    plans: Mapping[Beliefs, Plan]
    steps_left: int


class Scheduler:
    """Decides which steps start. It keeps the situations of its last walk, only to save working them out again."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._order = StepOrder(manifest.domain, manifest.goal, manifest.policies, manifest.custom_beliefs)
        self._last_path: list[Situation] = []

    def decide(self, known: Known) -> Decision:
        """Walk down the plan, and return which steps may start.

        Raises FailureError if the first action cannot run, which only an agent's own planner can bring about.
        """
        manifest = self._manifest
        now = next((one for one in self._last_path if one.beliefs == known.beliefs), None)
        walk = _Walk(manifest, self._order, known, now or Situation(manifest, self._order, known.beliefs))
        depth = min(MAX_LOOK_AHEAD, known.steps_left) if manifest.options.max_parallel > 1 else 1
        while walk.visit_next() and len(walk.path) < depth and walk.go_on():
            pass
        self._last_path = walk.path
        return walk.decision


class _Walk:
    """One pass down the plan."""

    def __init__(self, manifest: Manifest, order: StepOrder, known: Known, now: Situation) -> None:
        self.decision = Decision()
        self.path: list[Situation] = []
        self._manifest, self._domain, self._order, self._known = manifest, manifest.domain, order, known
        self._now, self._plan = now, known.plan
        self._messages: dict[str, Message | None] = dict(known.newest)
        """None for a message that is only hoped for."""
        self._unplaced: dict[str, list[Started]] = {}
        for step in known.started:
            self._unplaced.setdefault(step.action, []).append(step)
        self._unfinished = Access()
        self._unobserved: set[str] = set()
        self._foreseen: ForeseenPlan | None = None
        self._success: StepRecord | None = None
        """The record of the step that was visited last, if it has succeeded."""

    def visit_next(self) -> bool:
        """Find the started step for the plan's next action, or start one if it may. Returns whether to look further."""
        name, hoped = self._plan[0]
        action, is_first = self._domain.action[name], not self.path
        self.path.append(self._now)
        inputs = self._real_messages(self._now.inputs(action))
        step = self._place(name, inputs)
        self._success = step.success if step else None
        if step:
            self.decision.in_plan[step.number] = len(self.decision.unfinished)
            self.decision.first = step.number if is_first else self.decision.first
        elif is_first or (inputs is not None and self._may_start_early(action)):
            self._check_allowed(action)
            given = inputs or (), self._approval_inputs(action)
            self.decision.to_start.append(
                Start(action, hoped, *given, is_first, self._foreseen, self._overtake(action))
            )
        return not (is_first and self._success)

    def go_on(self) -> bool:
        """Take the visited step's outcome, and replan where the run will. Returns whether there is a next action."""
        (name, hoped), self._plan = self._plan[0], self._plan[1:]
        action, output = self._domain.action[name], hoped
        message = self._success.output if self._success else None
        if self._success:
            output = message.type if message else None
        else:
            self._unfinished.add(self._now.access(action))
            self.decision.unfinished.append((name, hoped))
        if output:
            self._messages[output] = message
        expected = self._now.after(action, output)
        self._now = expected.observing(self._observe(expected))
        if self._now.reaches_goal:
            self.decision.sees_goal = True
            return False
        reason = other_output(name, hoped, output) or contradiction(
            self._domain, self._manifest.goal, self._plan, expected.beliefs, self._now.beliefs
        )
        return self._replan(reason or PLAN_RAN_OUT) if reason or not self._plan else True

    def _place(self, action: str, inputs: tuple[Message, ...] | None) -> Started | None:
        """Return the action's next started step if it fits here. Its steps must keep their order, as their keys do."""
        steps = self._unplaced.get(action)
        if steps and (steps[0].is_binding or (inputs is not None and set(steps[0].sources) == set(refs_of(inputs)))):
            return steps.pop(0)
        return None

    def _overtake(self, action: Action) -> tuple[int, ...]:
        """Take out the steps of an earlier plan that cannot come after this action."""
        overtaken: list[int] = []
        for name, steps in self._unplaced.items():
            if steps and not any(step.is_binding for step in steps) and self._excludes(action, name):
                overtaken += [step.number for step in steps]
                steps.clear()
        return tuple(overtaken)

    def _excludes(self, action: Action, name: str) -> bool:
        """Return whether a step of `name` has this action's key or message, or has changed what it needs."""
        own, other = self._now.access(action), self._now.access(self._domain.action[name])
        has_its_message = self._manifest.policies[name].awaits and other.writes & own.writes
        replaced = other.writes & own.reads & {live.type for live in self._now.beliefs.live}
        return bool(name == action.name or has_its_message or replaced or other.establishes & own.revokes)

    def _may_start_early(self, action: Action) -> bool:
        """Return whether the action may start here, while steps before it are unfinished."""
        return (
            self._unobserved.isdisjoint(action.requires)
            and not (self._foreseen and is_binding(action))  # It would change the plan that it was foreseen in.
            and not self._order.must_wait(self._unfinished, action, self._now.access(action))
            and self._now.beliefs.allows(self._domain, action)
        )

    def _check_allowed(self, action: Action) -> None:
        domain, beliefs = self._domain, self._now.beliefs
        if not beliefs.allows(domain, action):
            allowed = ", ".join(other.name for other in domain.actions if beliefs.allows(domain, other)) or "none"
            raise failed("invalid", f"the planner chose {action.name}, which cannot run now; these can: {allowed}")

    def _approval_inputs(self, action: Action) -> tuple[Message, ...] | None:
        """Return the messages for the action's approval predicate, or None if one is missing or only hoped for."""
        domain, slots = self._domain, approval_slots(self._manifest, action.name)
        return None if self._now.beliefs.lacks(domain, slots) else self._real_messages(self._now.fill(slots))

    def _observe(self, situation: Situation) -> dict[str, bool]:
        """Return the verdicts that are known, and ask for those that could be. The rest are hoped to hold."""
        verdicts: dict[str, bool] = {}
        self._unobserved = set()
        for condition in situation.conditions:
            messages = self._real_messages(situation.inputs(condition))
            key = (condition.name, refs_of(messages or ()))
            if messages is not None and (verdict := self._known.verdicts.get(key)) is not None:
                verdicts[condition.name] = verdict
                continue
            self._unobserved.add(condition.name)
            if messages is not None:
                self._unfinished.may_surprise = True
                if key not in self._known.verdicts:
                    expression = self._manifest.expressions.get(condition.name)
                    check = ConditionCheck(name=condition.name, messages=messages, expression=expression)
                    self.decision.to_check[key] = check
        return verdicts

    def _replan(self, reason: str) -> bool:
        """Go on with the plan that the run will find here, if that can be known now."""
        has_binding = any(step.is_binding for steps in self._unplaced.values() for step in steps)
        if has_binding or self._manifest.custom_planner or self._manifest.custom_beliefs or self.decision.to_check:
            return False
        plan = self._known.plans.get(self._now.beliefs)
        if plan is None:
            self.decision.to_plan_from = self._now.beliefs
            return False
        self._plan = tuple(zip(plan.steps, plan.outputs, strict=True))
        earlier = (name for name, _ in self.decision.unfinished)
        self._foreseen = ForeseenPlan(self._now.beliefs, reason, (*earlier, *plan.steps))
        return bool(self._plan)

    def _real_messages(self, classes: tuple[str, ...]) -> tuple[Message, ...] | None:
        """Return the messages of these classes, or None if any is only hoped for."""
        messages = tuple(message for name in classes if (message := self._messages[name]))
        return messages if len(messages) == len(classes) else None

"""Finds whether any route at all leads to a goal or an action.

A route is any sequence of steps that the rules allow, whether or not a planner would choose it. To make the planner
search all of them, the task is rewritten with the most permissive assumptions that a real run could meet:

- Every condition holds once its messages exist. Nothing requires a condition to be false.
- Nothing fails. A failure only spends a run of its action, so the same steps are allowed without it.
- An action returns any of its branches, or a subclass of one.
- The run starts from any of the inputs that it accepts, in any order.
- A belief deriver, where there is one, sets every flag.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from goalward.planning.algorithms.costs import Costs
from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Action, Domain, Goal
from goalward.planning.effort import DEFAULT_BUDGET
from goalward.planning.explain import Blocked, assumptions, explain_stuck
from goalward.planning.planner import plan
from goalward.planning.task import Plan, Task

NamedMove = tuple[str, str | None]
"""An action's name, and its output."""

OURS = "\0"
"""The prefix of the action and flag names that are made up for a search, to keep them apart from the agent's."""
_STARTING, _RAN = f"{OURS}starting", f"{OURS}ran"
_QUICK_BUDGET = 50_000
"""The budget of a quick first search. Any route will do, so the whole budget is spent only if this is not enough."""


class OutOfBudget(Exception):
    """The search spent its budget with neither a route nor a proof that there is none."""


@dataclass(frozen=True)
class Route:
    """A sequence of steps that a run could take, with the inputs and assumptions that it depends on."""

    given: tuple[str, ...]
    """The classes of the input messages that the run starts with."""
    steps: tuple[str, ...]
    """The names of the actions, in order."""
    outputs: tuple[str | None, ...]
    """For each step, the message class that it must return, or None for no message."""
    cost: float
    """The sum of the steps' costs."""
    assumptions: tuple[str, ...]
    """What must turn out well for a run to take these steps, such as "review returns Approval"."""

    def __str__(self) -> str:
        return " → ".join(self.steps) or "no steps"


@dataclass(frozen=True)
class Routes:
    """Searches the routes of one agent.

    Attributes:
        domain: The agent's actions and conditions.
        inputs: The classes of its declared inputs.
        optional_inputs: The classes of the further inputs that it accepts.
        derives_beliefs: Whether it has a belief deriver, which can set flags that no action establishes.
        budget: The units of work for each search.
    """

    domain: Domain
    inputs: tuple[str, ...]
    optional_inputs: tuple[str, ...] = ()
    derives_beliefs: bool = False
    budget: int = DEFAULT_BUDGET

    def task(self, goal: Goal, without: Collection[str] = ()) -> Task:
        """Return the task of an ordinary run on the declared inputs, less the actions named in `without`.

        Conditions are assumed to hold. If there is a belief deriver, so are the required flags that no action sets.
        """
        domain = self.domain
        hoped = set(domain.condition)
        if self.derives_beliefs:
            required = {name for action in domain.actions for name in action.requires}.union(goal.requires)
            hoped |= required.difference(flag for action in domain.actions for flag in action.establishes)
        kept = replace(domain, actions=tuple(action for action in domain.actions if action.name not in without))
        return Task(kept, self._given(self.inputs, hoped), goal)

    def most_permissive(self, goal: Goal, without: Collection[str] = (), *, subclasses: bool = True) -> Task:
        """Return the most permissive task, whose plans include every route that avoids the actions in `without`.

        With `subclasses`, an action may also return a subclass of a declared output. A real run can take such a route,
        but its planner never counts on one.
        """
        domain = self.domain

        def binding(requires: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name for name in requires if name in domain.condition or not self.derives_beliefs)

        def branches(outputs: tuple[str | None, ...]) -> tuple[str | None, ...]:
            below = domain.fitting(tuple(filter(None, outputs))) if subclasses else ()
            return tuple(dict.fromkeys((*outputs, *below)))

        actions = [
            replace(action, requires=binding(action.requires), outputs=branches(action.outputs))
            for action in domain.actions
            if action.name not in without
        ]
        accepted = tuple(dict.fromkeys(domain.fitting(self.inputs + self.optional_inputs)))
        start = self._given(self.inputs, domain.condition)
        if len(accepted) > 1 or accepted != self.inputs:
            # To cover every choice and order of inputs, each is posted by a made-up action. These can run only
            # before the first real action.
            start = self._given((), [*domain.condition, _STARTING])
            actions = [replace(action, revokes=(*action.revokes, _STARTING)) for action in actions]
            actions += [Action(OURS + name, outputs=(name,), requires=(_STARTING,)) for name in accepted]
        return Task(replace(domain, actions=tuple(actions)), start, replace(goal, requires=binding(goal.requires)))

    def find(self, target: Goal | Action, without: Collection[str] = (), *, subclasses: bool = True) -> Route | None:
        """Return a route that reaches the goal or ends with the action, or None if it is proved that there is none.

        The route avoids the actions in `without`, and need not be the cheapest. `subclasses` is as for
        `most_permissive`. Raises OutOfBudget if the search settles neither.
        """
        for task in self._tasks(target, without, subclasses):
            found = plan(task, min(self.budget, _QUICK_BUDGET))
            if found.status == "exhausted":
                found = plan(task, self.budget)
            if found.cost is not None:
                moves = list(zip(found.steps, found.outputs, strict=True))
                if isinstance(target, Action):
                    moves = moves[: found.steps.index(target.name) + 1]
                given = [message.type for message in task.beliefs.live]
                given += [name.removeprefix(OURS) for name, _ in moves if name.startswith(OURS)]
                return self.route(_aim(target), [move for move in moves if not move[0].startswith(OURS)], given)
        if found.status == "exhausted":
            raise OutOfBudget
        return None

    def obstacles(self, target: Goal | Action, *, subclasses: bool = True) -> Blocked:
        """Return the obstacles that explain why `find` found no route to the target."""
        *_, task = self._tasks(target, (), subclasses)
        return obstacles(task)

    def surely_runnable(self) -> set[str]:
        """Return the names of the actions that a quick forward simulation gets to run.

        These need no search to show that they can run. An action that is not among them may still be able to.
        """
        task = self.task(Goal("", None))
        domain, beliefs = task.domain, task.beliefs
        seen: set[str] = set()
        before = -1
        while len(seen) > before:
            before = len(seen)
            for action in domain.actions:
                if action.name not in seen and beliefs.allows(domain, action):
                    seen.add(action.name)
                    new = all(message.type != action.outputs[0] for message in beliefs.live)
                    if new or not beliefs.true.issuperset(action.establishes):
                        beliefs = beliefs.after_success(domain, action, action.outputs[0])
        return seen

    def route(self, goal: Goal, moves: Sequence[NamedMove], given: Sequence[str]) -> Route:
        """Build the `Route` that takes `moves` from the inputs `given`, working out its cost and its assumptions."""
        domain, hopes = self.domain, []
        start = beliefs = self._given(given, ())
        judged: set[str] = set()

        def rely_on(requires: tuple[str, ...]) -> None:
            for name in requires:
                if name in domain.condition and name not in judged:
                    hopes.append(f"{name} holds for the input")
                elif name not in beliefs.true:
                    hopes.append(f"the belief deriver sets {name}")

        for name, output in moves:
            action = domain.action[name]
            rely_on(action.requires)
            if output not in action.outputs:
                hopes.append(f"{name} returns {output}")
            judged.update(domain.readers.get(output or "", ()))
            beliefs = beliefs.after_success(domain, action, output)
        rely_on(goal.requires)
        steps, outputs = tuple(name for name, _ in moves), tuple(output for _, output in moves)
        hopes += assumptions(Task(domain, start, goal), Plan("feasible", steps, outputs))
        cost = Costs([domain.action[name].cost for name in steps]).total(range(len(steps)))
        return Route(tuple(given), steps, outputs, cost, tuple(dict.fromkeys(hopes)))

    def _tasks(self, target: Goal | Action, without: Collection[str], subclasses: bool) -> Iterator[Task]:
        """Yield the tasks to search: the ordinary one, and then the most permissive one if it differs.

        The ordinary task comes first because its routes are the easiest to find and to read.
        """
        ordinary = self.task(_aim(target), without)
        yield running(ordinary, target) if isinstance(target, Action) else ordinary
        if (most_permissive := self.most_permissive(_aim(target), without, subclasses=subclasses)) != ordinary:
            yield running(most_permissive, target) if isinstance(target, Action) else most_permissive

    def _given(self, inputs: Sequence[str], true: Collection[str]) -> Beliefs:
        beliefs = Beliefs(true=frozenset(true))
        for name in inputs:
            beliefs = beliefs.with_message(self.domain, name)
        return beliefs


def running(task: Task, target: Action) -> Task:
    """Return the task with its goal replaced by "the action `target` has succeeded"."""
    actions = tuple(
        replace(action, establishes=(*action.establishes, _RAN)) if action.name == target.name else action
        for action in task.domain.actions
    )
    return Task(replace(task.domain, actions=actions), task.beliefs, Goal(target.name, None, (_RAN,)))


def obstacles(task: Task) -> Blocked:
    """Return the result of `explain_stuck` without the names that were made up for the search."""
    blocked = explain_stuck(task)
    lists = (blocked.missing, blocked.false, blocked.spent)
    return Blocked(*(tuple(name for name in names if not name.startswith(OURS)) for names in lists))


def _aim(target: Goal | Action) -> Goal:
    return target if isinstance(target, Goal) else Goal(target.name, None)

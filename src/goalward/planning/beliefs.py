"""What a run believes, and how a step changes it. Real runs and the planner share these rules.

A new message supersedes the previous one of its class, and retires every message that was derived from that one. A
message that is neither superseded nor retired is live.

At most one message of a class is live, so a class name identifies a message here. That keeps beliefs small however long
the run is, and makes two equal situations compare equal.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from goalward.planning.domain import Action, Domain, Goal, Slot


@dataclass(frozen=True)
class Live:
    """A message that is neither superseded nor retired."""

    type: str
    derived_from: frozenset[str] = frozenset()
    """The live messages that it was derived from, directly or not. Empty for a side effect's output."""


@dataclass(frozen=True)
class Use:
    """A record that an action ran on certain messages, kept while they are live so that `max_runs` can be enforced."""

    action: str
    inputs: tuple[str | None, ...]
    """The class of the message that each slot got, or None for an optional slot that stayed empty."""
    succeeded: bool


@dataclass(frozen=True)
class Beliefs:
    """The state of a run as the planner sees it. It is immutable: a step returns new beliefs."""

    live: tuple[Live, ...] = ()
    """The live messages, oldest first."""
    true: frozenset[str] = frozenset()
    """The flags that are set, and the conditions that were observed (or, inside a plan, are assumed) to hold."""
    uses: tuple[Use, ...] = ()
    """The earlier runs of actions that still count towards `max_runs`."""
    effects: tuple[str, ...] = ()
    """The names of the side-effect actions that have succeeded, once for each success."""

    def fill(self, domain: Domain, slot: Slot) -> str | None:
        """Return the class of the newest live message that fits the slot, or None if none does.

        Args:
            domain: The agent's domain, for its class hierarchy.
            slot: The parameter to fill.
        """
        fitting = domain.fitting(slot.types)
        for message in reversed(self.live):
            if message.type in fitting:
                return message.type
        return None

    def bind(self, domain: Domain, slots: Iterable[Slot]) -> tuple[str | None, ...]:
        """Return, for each slot, the class of the message that fills it, or None if none does.

        Args:
            domain: The agent's domain, for its class hierarchy.
            slots: The parameters to fill.
        """
        return tuple(self.fill(domain, slot) for slot in slots)

    def lacks(self, domain: Domain, slots: Iterable[Slot]) -> list[Slot]:
        """Return the required slots that no live message fills.

        Args:
            domain: The agent's domain, for its class hierarchy.
            slots: The parameters to check. Optional ones are never returned.
        """
        return [slot for slot in slots if not slot.optional and self.fill(domain, slot) is None]

    def holds(self, domain: Domain, name: str) -> bool:
        """Return whether a flag or condition is true. A condition also needs its required messages to be live.

        Args:
            domain: The agent's domain, for its conditions.
            name: The name of the flag or condition.
        """
        condition = domain.condition.get(name)
        return name in self.true and not (condition and self.lacks(domain, condition.inputs))

    def spent(self, domain: Domain, action: Action) -> bool:
        """Return whether `max_runs` forbids another run of the action.

        It does if the action has run that often on the messages that it would get now, or is a side effect that has
        succeeded that often on any messages.

        Args:
            domain: The agent's domain.
            action: The action to check.
        """
        if self.effects.count(action.name) >= action.max_runs:
            return True
        earlier = [use.inputs for use in self.uses if use.action == action.name]
        return bool(earlier) and earlier.count(self.bind(domain, action.inputs)) >= action.max_runs

    def allows(self, domain: Domain, action: Action) -> bool:
        """Return whether the action can run now: its inputs exist, what it requires holds, and it is not `spent`.

        Args:
            domain: The agent's domain.
            action: The action to check.
        """
        return (
            all(self.holds(domain, name) for name in action.requires)
            and not self.lacks(domain, action.inputs)
            and not self.spent(domain, action)
        )

    def reaches(self, domain: Domain, goal: Goal) -> bool:
        """Return whether the goal holds: a message of its type, if any, is live, and all that it requires is true.

        Args:
            domain: The agent's domain.
            goal: The goal to check.
        """
        has_result = goal.type is None or self.fill(domain, Slot("result", (goal.type,))) is not None
        return has_result and all(self.holds(domain, name) for name in goal.requires)

    def after_failure(self, domain: Domain, action: Action) -> "Beliefs":
        """Return the beliefs after the action has failed. The only change is that the run counts towards `max_runs`.

        Args:
            domain: The agent's domain.
            action: The action that failed.
        """
        use = Use(action.name, self.bind(domain, action.inputs), succeeded=False)
        return replace(self, uses=(*self.uses, use))

    def after_success(self, domain: Domain, action: Action, output: str | None) -> "Beliefs":
        """Return the beliefs after the action has succeeded: its flags are applied and its output is posted.

        Every condition that reads the new message is assumed to hold, until `observing` corrects that. Revoking a flag
        also forgets the successful runs of the actions that establish it, so that they may run again.

        Args:
            domain: The agent's domain.
            action: The action that succeeded.
            output: The class of the message that it returned, or None if it returned none.
        """
        inputs = self.bind(domain, action.inputs)
        revoked = self.true.intersection(action.revokes).difference(action.establishes)
        uses = tuple(
            use
            for use in self.uses
            if not (revoked and use.succeeded and not revoked.isdisjoint(domain.action[use.action].establishes))
        )
        after = Beliefs(
            self.live,
            self.true.difference(revoked).union(action.establishes),
            (*uses, Use(action.name, inputs, succeeded=True)),
            (*self.effects, action.name) if action.side_effect else self.effects,
        )
        if output is None:
            return after
        # A side effect's output is recorded without sources, so that superseding an input never retires it.
        return after.with_message(domain, output, () if action.side_effect else inputs)

    def with_message(self, domain: Domain, type_name: str, sources: Iterable[str | None] = ()) -> "Beliefs":
        """Return the beliefs with a new message posted.

        It supersedes the live message of its class, and retires those derived from that one. Runs of actions on any of
        these stop counting towards `max_runs`. Every condition that reads the new message is assumed to hold.

        Args:
            domain: The agent's domain, for its conditions.
            type_name: The class of the new message.
            sources: The classes of the live messages that it was made from. None entries are ignored.
        """
        direct = set(sources)
        lineage = {name for m in self.live if m.type in direct for name in (m.type, *m.derived_from)}
        gone = {m.type for m in self.live if m.type == type_name or type_name in m.derived_from}
        return Beliefs(
            (*(m for m in self.live if m.type not in gone), Live(type_name, frozenset(lineage - gone))),
            self.true.union(domain.readers.get(type_name, ())),
            tuple(use for use in self.uses if gone.isdisjoint(use.inputs)),
            self.effects,
        )

    def observing(self, verdicts: Iterable[tuple[str, bool]]) -> "Beliefs":
        """Return the beliefs with observed truth values in place of the assumed ones.

        Args:
            verdicts: Pairs of a condition's or flag's name and whether it holds. Other names keep their value.
        """
        seen = dict(verdicts)
        return replace(self, true=self.true.difference(seen).union(n for n, held in seen.items() if held))

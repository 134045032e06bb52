"""What a run believes, and how a step changes it. Real runs and the planner share these rules.

At most one message of a class is live, so a class name identifies a message here. That keeps beliefs
small however long the run is, and makes two equal situations compare equal.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from goalward.planning.domain import Action, Domain, Goal, Slot


@dataclass(frozen=True)
class Live:
    """A message that is neither superseded nor retired."""

    type: str
    derived_from: frozenset[str] = frozenset()
    """The live messages that it comes from, directly or not. Empty for a side effect's output."""


@dataclass(frozen=True)
class Use:
    """One run of an action on messages that are still live."""

    action: str
    inputs: tuple[str | None, ...]
    succeeded: bool


@dataclass(frozen=True)
class Beliefs:
    live: tuple[Live, ...] = ()
    """Oldest first."""
    true: frozenset[str] = frozenset()
    """Flags that are set, and conditions observed (or, inside a plan, hoped) to hold."""
    uses: tuple[Use, ...] = ()
    effects: tuple[str, ...] = ()
    """Each success of a side-effect action."""

    def fill(self, domain: Domain, slot: Slot) -> str | None:
        """The class of the message that this slot gets."""
        fitting = domain.fitting(slot.types)
        for message in reversed(self.live):
            if message.type in fitting:
                return message.type
        return None

    def bind(self, domain: Domain, slots: Iterable[Slot]) -> tuple[str | None, ...]:
        return tuple(self.fill(domain, slot) for slot in slots)

    def lacks(self, domain: Domain, slots: Iterable[Slot]) -> list[Slot]:
        return [slot for slot in slots if not slot.optional and self.fill(domain, slot) is None]

    def holds(self, domain: Domain, name: str) -> bool:
        condition = domain.condition.get(name)
        return name in self.true and not (condition and self.lacks(domain, condition.inputs))

    def spent(self, domain: Domain, action: Action) -> bool:
        """Whether `max_runs` forbids another run on the messages that the action would get now."""
        if self.effects.count(action.name) >= action.max_runs:
            return True
        earlier = [use.inputs for use in self.uses if use.action == action.name]
        return bool(earlier) and earlier.count(self.bind(domain, action.inputs)) >= action.max_runs

    def allows(self, domain: Domain, action: Action) -> bool:
        return (
            all(self.holds(domain, name) for name in action.requires)
            and not self.lacks(domain, action.inputs)
            and not self.spent(domain, action)
        )

    def reaches(self, domain: Domain, goal: Goal) -> bool:
        has_result = goal.type is None or self.fill(domain, Slot("result", (goal.type,))) is not None
        return has_result and all(self.holds(domain, name) for name in goal.requires)

    def after_failure(self, domain: Domain, action: Action) -> "Beliefs":
        use = Use(action.name, self.bind(domain, action.inputs), succeeded=False)
        return replace(self, uses=(*self.uses, use))

    def after_success(self, domain: Domain, action: Action, output: str | None) -> "Beliefs":
        """The next beliefs, hoping for every condition that reads the new message."""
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
        # A side effect's output has no lineage, so nothing retires it.
        return after.with_message(domain, output, () if action.side_effect else inputs)

    def with_message(self, domain: Domain, type_name: str, sources: Iterable[str | None] = ()) -> "Beliefs":
        """Post a message: it supersedes the live one of its class and retires what came from that."""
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
        """Replace hopes with what was seen."""
        seen = dict(verdicts)
        return replace(self, true=self.true.difference(seen).union(n for n, held in seen.items() if held))

"""Which steps of a plan must keep their order. The scheduler and `goalward plan` both ask here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from goalward.planning import Action, Beliefs, Condition, Domain, Goal, Slot


class Policy(Protocol):
    """What the order of steps depends on, of an action's policy in the manifest."""

    @property
    def undo(self) -> object: ...

    @property
    def approval(self) -> Condition | bool | None: ...


@dataclass
class Access:
    """The messages and flags that one step, or several together, read and change."""

    reads: set[str] = field(default_factory=set)
    """The message classes that are read, and those that their live messages were derived from."""
    writes: set[str] = field(default_factory=set)
    requires: set[str] = field(default_factory=set)
    establishes: set[str] = field(default_factory=set)
    revokes: set[str] = field(default_factory=set)
    actions: set[str] = field(default_factory=set)
    may_surprise: bool = False
    """Whether the plan may change even if the step succeeds."""

    def add(self, other: "Access") -> None:
        self.reads |= other.reads
        self.writes |= other.writes
        self.requires |= other.requires
        self.establishes |= other.establishes
        self.revokes |= other.revokes
        self.actions |= other.actions
        self.may_surprise |= other.may_surprise


class StepOrder:
    """Works out what each step of an agent reads and changes, and so which steps may run at the same time."""

    def __init__(self, domain: Domain, goal: Goal, policies: Mapping[str, Policy], derives_beliefs: bool) -> None:
        self._domain, self._policies, self._derives_beliefs = domain, policies, derives_beliefs
        self._required = {name for needer in (*domain.actions, goal) for name in needer.requires}  # type: ignore[attr-defined]
        slots = [slot for action in domain.actions for slot in action.inputs]
        slots += [slot for condition in domain.conditions for slot in condition.inputs]
        self._rivals: dict[str, set[str]] = {}
        """For each class, those that compete with it for a parameter. The newest wins, so their order matters."""
        for types in {slot.types for slot in slots} | {(goal.type or "",)}:
            for name in (fitting := domain.fitting(types)):
                self._rivals.setdefault(name, set()).update(fitting)

    def access(self, action: Action, beliefs: Beliefs) -> Access:
        """Return what the action touches, when it runs on these beliefs."""
        domain = self._domain
        reads = {name for slot in self._slots_read(action) for name in domain.fitting(slot.types)}
        reads.update([source for live in beliefs.live if live.type in reads for source in live.derived_from])
        writes = set(domain.fitting(tuple(filter(None, action.outputs))))
        has_branches = len(writes) + (None in action.outputs) > 1
        is_judged = any(name in self._required for output in writes for name in domain.readers.get(output, ()))
        retires = bool(domain.conditions) and any(live.type in writes for live in beliefs.live)
        flags = set(action.requires), set(action.establishes), set(action.revokes)
        may_surprise = has_branches or is_judged or retires or self._derives_beliefs
        return Access(reads, writes, *flags, {action.name}, may_surprise)

    def must_wait(self, earlier: Access, action: Action, own: Access) -> bool:
        """Return whether a step must wait for earlier ones that have not finished."""
        if action.side_effect and not self._policies[action.name].undo:
            return True
        if earlier.may_surprise and is_binding(action):
            return True
        if self._derives_beliefs and action.requires:  # Any message may set or clear any flag.
            return True
        rivals = own.writes.union(*(self._rivals.get(name, ()) for name in own.writes))
        return bool(
            earlier.writes & (own.reads | rivals)
            or earlier.reads & own.writes
            or earlier.establishes & (own.requires | own.revokes)
            or earlier.revokes & (own.requires | own.establishes)
            or earlier.requires & own.revokes
            or earlier.actions & own.actions
        )

    def predecessors(self, beliefs: Beliefs, plan: Iterable[tuple[str, str | None]]) -> list[tuple[int, ...]]:
        """Return, for each step of a plan, the numbers of the steps that it waits for directly. They count from 1."""
        accesses: list[Access] = []
        ancestors: list[set[int]] = []
        direct: list[tuple[int, ...]] = []
        for name, output in plan:
            action = self._domain.action[name]
            own = self.access(action, beliefs)
            awaited = {n for n, earlier in enumerate(accesses) if self.must_wait(earlier, action, own)}
            implied = set().union(*(ancestors[n] for n in awaited))
            direct.append(tuple(n + 1 for n in sorted(awaited - implied)))
            accesses.append(own)
            ancestors.append(awaited | implied)
            beliefs = beliefs.after_success(self._domain, action, output)
        return direct

    def _slots_read(self, action: Action) -> list[Slot]:
        conditions = (self._policies[action.name].approval, *map(self._domain.condition.get, action.requires))
        return [*action.inputs, *(slot for one in conditions if isinstance(one, Condition) for slot in one.inputs)]


def is_binding(action: Action) -> bool:
    """Return whether a step of this action, once started, must count whatever becomes of the plan."""
    return action.side_effect or bool(action.revokes)

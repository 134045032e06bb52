"""Beliefs that a run may come to hold, with what has been worked out about them. Pure: no Temporal calls."""

from collections.abc import Mapping
from functools import cached_property

from goalward.planning import Action, Beliefs, Condition, Slot
from goalward.planning.step_order import Access, StepOrder
from goalward.protocol.manifest import Manifest


class Situation:
    """One set of beliefs, with cached answers about it and the situations that follow from it.

    The scheduler walks the whole plan after every step, and mostly finds it as it was.
    """

    def __init__(self, manifest: Manifest, order: StepOrder, beliefs: Beliefs) -> None:
        self.beliefs = beliefs
        self._manifest, self._domain, self._order = manifest, manifest.domain, order
        self._next: dict[object, Situation] = {}
        self._bound: dict[object, tuple[str, ...]] = {}
        self._access: dict[str, Access] = {}

    @cached_property
    def reaches_goal(self) -> bool:
        return self.beliefs.reaches(self._domain, self._manifest.goal)

    @cached_property
    def conditions(self) -> list[Condition]:
        """The conditions that have the messages they need."""
        return [one for one in self._domain.conditions if not self.beliefs.lacks(self._domain, one.inputs)]

    def inputs(self, reader: Action | Condition) -> tuple[str, ...]:
        """Return the classes of the messages that an action or a condition gets, oldest first."""
        key = (type(reader), reader.name)
        if key not in self._bound:
            self._bound[key] = self.fill(reader.inputs)
        return self._bound[key]

    def fill(self, slots: tuple[Slot, ...]) -> tuple[str, ...]:
        """Return the classes of the messages that these slots get, oldest first."""
        bound = set(self.beliefs.bind(self._domain, slots))
        return tuple(live.type for live in self.beliefs.live if live.type in bound)

    def access(self, action: Action) -> Access:
        if action.name not in self._access:
            self._access[action.name] = self._order.access(action, self.beliefs)
        return self._access[action.name]

    def after(self, action: Action, output: str | None) -> "Situation":
        """Return the situation once the action has succeeded with this output."""
        if (key := (action.name, output)) not in self._next:
            self._next[key] = self._with(self.beliefs.after_success(self._domain, action, output))
        return self._next[key]

    def observing(self, verdicts: Mapping[str, bool]) -> "Situation":
        """Return the situation once the conditions have given these verdicts."""
        changed = tuple((name, held) for name, held in verdicts.items() if held != (name in self.beliefs.true))
        if changed and changed not in self._next:
            self._next[changed] = self._with(self.beliefs.observing(changed))
        return self._next[changed] if changed else self

    def _with(self, beliefs: Beliefs) -> "Situation":
        return Situation(self._manifest, self._order, beliefs)

"""What each action needs and which actions can provide it: the rules of `Beliefs`, read as a graph."""

from collections import defaultdict
from typing import Literal, NamedTuple

from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Action, Domain, Goal, Slot


class Move(NamedTuple):
    """An action together with one of its outputs: the branch that the plan assumes."""

    action: Action
    output: str | None


class Need(NamedTuple):
    """Something that must hold before an action can run, or for a goal to be reached."""

    kind: Literal["message", "true", "fresh"]
    """"message" for a message of some type, "true" for a flag or condition, "fresh" for a spent action to run again."""
    names: tuple[str, ...]
    """By kind: the message types of which any will do, the one flag or condition, or the one action."""


class Graph:
    """A domain's moves, indexed by what they provide. It does not depend on beliefs.

    A move is known by its position in `moves`, which is also its rank in a tie.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.moves = [Move(action, output) for action in domain.actions for output in action.outputs]
        self.posting: dict[str, list[int]] = defaultdict(list)
        """For each message class, the moves that post exactly that class, not a subclass."""
        self.establishing: dict[str, list[int]] = defaultdict(list)
        self.revoking: dict[str, list[int]] = defaultdict(list)
        self._needs: dict[str, list[Need]] = {}
        for move, (action, output) in enumerate(self.moves):
            if output is not None:
                self.posting[output].append(move)
            for flag in action.establishes:
                self.establishing[flag].append(move)
            for flag in action.revokes:
                if flag not in action.establishes:
                    self.revoking[flag].append(move)

    def filling(self, types: tuple[str, ...]) -> list[int]:
        """Return the moves that post a message of one of these types, or of a subclass."""
        return [move for name in self.domain.fitting(types) for move in self.posting.get(name, ())]

    def action_needs(self, action: Action) -> list[Need]:
        if action.name not in self._needs:
            self._needs[action.name] = self._collect(action.inputs, action.requires)
        return self._needs[action.name]

    def goal_needs(self, goal: Goal) -> list[Need]:
        return self._collect(() if goal.type is None else (Slot("result", (goal.type,)),), goal.requires)

    def read(self, inputs: tuple[Slot, ...], requires: tuple[str, ...]) -> list[Slot]:
        """Return all the slots that an action or goal reads: `inputs`, and those of the conditions in `requires`."""
        conditions = self.domain.condition
        return [
            *inputs,
            *(slot for name in requires if name in conditions for slot in conditions[name].inputs),
        ]

    def _collect(self, inputs: tuple[Slot, ...], requires: tuple[str, ...]) -> list[Need]:
        """Return a need for each required slot that is read and for each name in `requires`, without duplicates."""
        messages = [Need("message", slot.types) for slot in self.read(inputs, requires) if not slot.optional]
        return [*dict.fromkeys(messages + [Need("true", (name,)) for name in requires])]


class Situation:
    """The graph under one set of beliefs: which needs are met, and which moves can meet or undo them."""

    def __init__(self, graph: Graph, beliefs: Beliefs) -> None:
        self.graph, self.beliefs = graph, beliefs
        self._kinds = {kind for message in beliefs.live for kind in graph.domain.kinds(message.type)}
        self._tried = {use.action for use in beliefs.uses}.union(beliefs.effects)

    def needs(self, action: Action) -> list[Need]:
        """Return the action's needs, with a "fresh" one added if `max_runs` forbids it to run now."""
        needs = self.graph.action_needs(action)
        if (action.name in self._tried or action.max_runs < 1) and self.beliefs.spent(self.graph.domain, action):
            return [*needs, Need("fresh", (action.name,))]
        return needs

    def met(self, need: Need) -> bool:
        """Return whether the beliefs meet the need. A "fresh" need is never met."""
        if need.kind == "message":
            return not self._kinds.isdisjoint(need.names)
        return need.kind == "true" and need.names[0] in self.beliefs.true

    def providers(self, need: Need) -> list[int]:
        """Return the moves that may meet the need. An unmet need stays unmet until one of them is made."""
        graph, name = self.graph, need.names[0] if need.names else ""
        if need.kind == "message":
            moves = graph.filling(need.names)
        elif need.kind == "fresh":
            moves = self._refreshers(graph.domain.action[name])
        else:
            condition = graph.domain.condition.get(name)
            moves = [move for slot in condition.inputs for move in graph.filling(slot.types)] if condition else []
            moves += graph.establishing.get(name, ())
        return sorted(set(moves))

    def spoilers(self, need: Need) -> list[int]:
        """Return the moves that undo the need: they revoke its flag, or retire every message that now meets it."""
        graph = self.graph
        if need.kind == "true":
            return graph.revoking.get(need.names[0], [])
        if need.kind == "fresh" or not self.met(need):
            return []
        fitting = graph.domain.fitting(need.names)
        lineages = [m.derived_from for m in self.beliefs.live if m.type in fitting]
        return [move for name in sorted(frozenset.intersection(*lineages)) for move in graph.posting.get(name, ())]

    def failures(self, action: Action) -> int:
        """Return how often the action has failed on the messages that it would get now."""
        inputs = self.beliefs.bind(self.graph.domain, action.inputs)
        return sum(u.action == action.name and u.inputs == inputs and not u.succeeded for u in self.beliefs.uses)

    def _refreshers(self, action: Action) -> list[int]:
        """Return the moves that may let a spent action run again, by changing its inputs or revoking its flag.

        There are none for a side effect that has succeeded `max_runs` times.
        """
        graph, beliefs = self.graph, self.beliefs
        if beliefs.effects.count(action.name) >= action.max_runs:
            return []
        moves = [move for slot in action.inputs for move in graph.filling(slot.types)]
        inputs = beliefs.bind(graph.domain, action.inputs)
        # Retiring an input changes what the action gets too: an older message, or None.
        sources = {name for m in beliefs.live if m.type in inputs for name in m.derived_from}
        moves += [move for name in sorted(sources) for move in graph.posting.get(name, ())]
        if action.establishes and self.failures(action) < action.max_runs:
            moves += [move for flag in action.establishes for move in graph.revoking.get(flag, ())]
        return moves

"""What each action needs and which actions can provide it: the rules of `Beliefs`, read as a graph."""

from collections import defaultdict
from typing import Literal, NamedTuple

from goalward.planning.beliefs import Beliefs
from goalward.planning.domain import Action, Domain, Goal, Slot


class Move(NamedTuple):
    """An action, and the branch hoped for."""

    action: Action
    output: str | None


class Need(NamedTuple):
    kind: Literal["message", "true", "fresh"]
    """A message of one of the named types; a flag or condition; or new inputs for a spent action."""
    names: tuple[str, ...]


class Graph:
    """The part that no belief changes. Moves are known by their position, which is their rank."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.moves = [Move(action, output) for action in domain.actions for output in action.outputs]
        self.posting: dict[str, list[int]] = defaultdict(list)
        """By exact class."""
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
        return [move for name in self.domain.fitting(types) for move in self.posting.get(name, ())]

    def action_needs(self, action: Action) -> list[Need]:
        if action.name not in self._needs:
            self._needs[action.name] = self._collect(action.inputs, action.requires)
        return self._needs[action.name]

    def goal_needs(self, goal: Goal) -> list[Need]:
        return self._collect(() if goal.type is None else (Slot("result", (goal.type,)),), goal.requires)

    def read(self, inputs: tuple[Slot, ...], requires: tuple[str, ...]) -> list[Slot]:
        """These slots, and those of the required conditions."""
        conditions = self.domain.condition
        return [
            *inputs,
            *(slot for name in requires if name in conditions for slot in conditions[name].inputs),
        ]

    def _collect(self, inputs: tuple[Slot, ...], requires: tuple[str, ...]) -> list[Need]:
        messages = [Need("message", slot.types) for slot in self.read(inputs, requires) if not slot.optional]
        return [*dict.fromkeys(messages + [Need("true", (name,)) for name in requires])]


class Situation:
    """The graph under one set of beliefs."""

    def __init__(self, graph: Graph, beliefs: Beliefs) -> None:
        self.graph, self.beliefs = graph, beliefs
        self._kinds = {kind for message in beliefs.live for kind in graph.domain.kinds(message.type)}
        self._tried = {use.action for use in beliefs.uses}.union(beliefs.effects)

    def needs(self, action: Action) -> list[Need]:
        needs = self.graph.action_needs(action)
        if (action.name in self._tried or action.max_runs < 1) and self.beliefs.spent(self.graph.domain, action):
            return [*needs, Need("fresh", (action.name,))]
        return needs

    def met(self, need: Need) -> bool:
        if need.kind == "message":
            return not self._kinds.isdisjoint(need.names)
        return need.kind == "true" and need.names[0] in self.beliefs.true

    def providers(self, need: Need) -> list[int]:
        """A need that is not met stays so until one of these moves is made."""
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
        """The moves that revoke this flag, or retire every message that now meets this need."""
        graph = self.graph
        if need.kind == "true":
            return graph.revoking.get(need.names[0], [])
        if need.kind == "fresh" or not self.met(need):
            return []
        fitting = graph.domain.fitting(need.names)
        lineages = [m.derived_from for m in self.beliefs.live if m.type in fitting]
        return [move for name in sorted(frozenset.intersection(*lineages)) for move in graph.posting.get(name, ())]

    def failures(self, action: Action) -> int:
        """How often the action has failed on the messages that it would get now."""
        inputs = self.beliefs.bind(self.graph.domain, action.inputs)
        return sum(u.action == action.name and u.inputs == inputs and not u.succeeded for u in self.beliefs.uses)

    def _refreshers(self, action: Action) -> list[int]:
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

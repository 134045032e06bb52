"""Which moves of an agent can affect one another.

Two moves that don't interfere can be swapped in any plan without changing what may follow, so trying only
one of their orders keeps optimality. In doubt, moves interfere.
"""

from collections import defaultdict

from goalward.planning.algorithms.needs import Graph
from goalward.planning.algorithms.strips import bits, mask
from goalward.planning.effort import Sliced, Work
from goalward.planning.task import Task


def interference(graph: Graph, task: Task, work: Work) -> Sliced[list[int]]:
    """Return, for each move, the mask of the moves that it interferes with. The relation is symmetric."""
    domain, live = task.domain, task.beliefs.live
    children: dict[str, list[str]] = defaultdict(list)
    for message in live:
        for source in sorted(message.derived_from):
            children[source].append(message.type)
    touching: dict[str, int] = defaultdict(int)
    competing: dict[str, int] = defaultdict(int)
    flagging: dict[str, int] = defaultdict(int)
    for move, (action, output) in enumerate(graph.moves):
        slots = graph.read(action.inputs, action.requires)
        for slot in slots:
            fitting = domain.fitting(slot.types)
            for name in fitting:
                touching[name] |= 1 << move
            if slot in action.inputs:
                # The newest message fills a slot, so the order in which they are posted matters.
                posters = mask(graph.filling(slot.types))
                for name in fitting:
                    competing[name] |= posters
                    if output is not None and not action.side_effect:
                        children[name].append(output)
        if output is not None:
            touching[output] |= 1 << move
        for flag in (*action.requires, *action.establishes, *action.revokes):
            flagging[flag] |= 1 << move
        if work.pause_due(20 + 25 * len(slots)):
            yield

    # Posting a message affects the moves that read or post its class, or any class that it may retire.
    disturbed: dict[str | None, int] = {None: 0}
    for name in graph.posting:
        agenda, seen, moves = [name], {name}, competing[name]
        for retired in agenda:
            moves |= touching[retired]
            for child in children[retired]:
                if child not in seen:
                    seen.add(child)
                    agenda.append(child)
        disturbed[name] = moves
        if work.pause_due(6 * len(agenda)):
            yield

    siblings: dict[str, int] = defaultdict(int)
    for move, (action, _) in enumerate(graph.moves):
        siblings[action.name] |= 1 << move
    rivals = []
    for action, output in graph.moves:
        moves = disturbed[output] | siblings[action.name]
        for flag in (*action.establishes, *action.revokes):
            moves |= flagging[flag]
        rivals.append(moves)
    for move, moves in enumerate(rivals.copy()):
        for other in bits(moves):
            rivals[other] |= 1 << move
        if work.pause_due(10 + 3 * moves.bit_count()):
            yield
    return rivals

"""Finds the retirements that are certain, such as a review's when its draft is revised.

If every way to make a Review starts from the Draft, a new Draft retires the Review whatever the plan.
Telling the relaxation so keeps optimality, because it rules out no real plan.
"""

from collections import defaultdict

from goalward.planning.algorithms.needs import Move, Situation
from goalward.planning.algorithms.strips import bits, mask
from goalward.planning.effort import Sliced, Work


def certain_retirements(situation: Situation, work: Work) -> Sliced[dict[str, set[int]]]:
    """Return, for each class, the moves that always retire its message by superseding one that it was derived from.

    A move that may be the first to post its output is left out: it seldom has anything to retire, and its deletes would
    only slow the search.
    """
    graph, live = situation.graph, situation.beliefs.live
    classes = list(dict.fromkeys([*graph.posting, *(message.type for message in live)]))
    number = {name: position for position, name in enumerate(classes)}

    # Start from "every class comes from every other", and strike out what some producer disproves.
    sources = {name: ~(1 << number[name]) for name in classes}
    for message in live:
        sources[message.type] = mask(number[name] for name in message.derived_from if name in number)

    def lineage(move: Move) -> int:
        """Return the mask of the classes that the move's inputs always are, or are always derived from."""
        found = 0
        for slot in move.action.inputs:
            if not slot.optional:
                common = -1
                for name in graph.domain.fitting(slot.types):
                    if name in number:
                        common &= sources[name] | 1 << number[name]
                found |= common
        work.done += 10 + 10 * len(move.action.inputs)
        return found

    readers: dict[str, list[Move]] = defaultdict(list)
    for move in graph.moves:
        for slot in move.action.inputs:
            for name in graph.domain.fitting(slot.types):
                readers[name].append(move)
    agenda = list(graph.moves)
    for move in agenda:
        if move.output is not None:
            narrowed = 0 if move.action.side_effect else sources[move.output] & lineage(move)
            if narrowed != sources[move.output]:
                sources[move.output] = narrowed
                agenda += readers[move.output]
        if work.pause_due(3):
            yield

    rewriters: dict[int, list[int]] = defaultdict(list)
    for position, move in enumerate(graph.moves):
        if move.output is not None and lineage(move) >> number[move.output] & 1:
            rewriters[number[move.output]].append(position)
    rewritten = mask(rewriters)
    return {
        name: {move for source in bits(sources[name] & rewritten) for move in rewriters[source]} for name in classes
    }

"""Costs as integers, so that sums are exact, and with declaration order folded in to break ties.

The tie-break keeps optimality because it lives in digits below the smallest real difference in cost.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from math import inf, lcm

# Spare bits between the real cost and the tie-break digits. No search could afford a plan so long that the sum of
# its tie-breaks would carry across them.
_HEADROOM = 32


class Costs:
    """The operators' costs, scaled to integers in `exact`. Raises ValueError if one is negative or not finite."""

    def __init__(self, costs: Sequence[float]) -> None:
        ratios = {cost: _ratio(cost) for cost in dict.fromkeys(costs)}
        self._scale = lcm(*(denominator for _, denominator in ratios.values()))
        scaled = {cost: top * self._scale // bottom for cost, (top, bottom) in ratios.items()}
        self.exact = [scaled[cost] for cost in costs]

    def total(self, steps: Iterable[int]) -> float:
        """Return the cost of these operators in the original units, or infinity if a float cannot hold it."""
        try:
            return sum(self.exact[step] for step in steps) / self._scale
        except OverflowError:
            return inf

    def ranked(self) -> list[int]:
        """Return costs that break ties: of two equally cheap plans, the one with the earliest-declared action wins.

        Each action gets a tiny discount, which outweighs those of all later ones together. A free action can't be
        discounted, so it pays a still smaller fee that grows with its rank.
        """
        width = len(self.exact)
        fee, discount = 1, 1 << width
        ranked = []
        for cost in self.exact:
            if cost:
                ranked.append((cost << width + _HEADROOM) - discount)
                discount //= 2
            else:
                ranked.append(fee)
                fee *= 2
        return ranked


def _ratio(cost: float) -> tuple[int, int]:
    """Return a cost as a numerator and a denominator."""
    if not 0 <= cost < inf:
        raise ValueError(f"A cost must be a finite number, zero or more, not {cost!r}.")
    # Fifteen digits are all that a float holds faithfully: 0.1 + 0.2 reads as 0.3.
    return (cost, 1) if isinstance(cost, int) else Decimal(f"{cost:.15g}").as_integer_ratio()

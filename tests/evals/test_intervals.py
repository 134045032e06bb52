"""How often a comparison is right, in seeded simulations of cases that score 0 or 1."""

import random

import pytest

from goalward.evals.eval_report import interval


def verdicts(chances, cases=200, trials=4000):
    """The shares of trials called worse and better. `chances(rng)` gives one case's, before and after."""
    rng, worse, better = random.Random(1), 0, 0
    for _ in range(trials):
        pairs = (chances(rng) for _ in range(cases))
        low, high = interval([(rng.random() < after) - (rng.random() < before) for before, after in pairs])
        worse, better = worse + (high < 0), better + (low > 0)
    return worse / trials, better / trials


@pytest.mark.slow
@pytest.mark.parametrize(("cases", "chance"), [(3, 0.5), (10, 0.5), (30, 0.5), (30, 0.9), (200, 0.5), (200, 0.8)])
def test_equal_variants_are_seldom_called_different(cases, chance):
    assert sum(verdicts(lambda _: (chance, chance), cases)) <= 0.06


@pytest.mark.slow
def test_drop_of_15_points_over_200_cases_is_caught():
    assert verdicts(lambda _: (0.8, 0.65))[0] >= 0.9
    assert verdicts(lambda rng: (chance := rng.uniform(0.15, 1), chance - 0.15))[0] >= 0.9


def test_two_cases_that_got_worse_are_no_proof():
    assert interval([-1, -1])[1] > 0

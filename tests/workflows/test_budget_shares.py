"""How calls share a budget, with no server."""

from random import Random

import pytest

from goalward.workflows.state.budget import next_share


def test_peers_get_equal_shares_and_one_more_waits():
    held = []
    for _ in range(4):
        held.append(next_share(1.0, held, peers=4))
    assert held == pytest.approx([0.25] * 4) and next_share(1.0, held, peers=4) is None


def test_call_that_needs_all_waits_for_the_others():
    assert (next_share(1.0, [0.1], peers=1), next_share(1.0, [], peers=1)) == (None, 1.0)


def test_call_that_knows_its_need_gets_just_that():
    assert next_share(1.0, [0.01] * 50, peers=8, wanted=0.01) == 0.01


def test_calls_together_never_exceed_the_budget_and_one_can_always_start():
    for seed in range(200):
        random, left, held = Random(seed), 1.0, []
        for _ in range(60):
            if held and random.random() < 0.4:
                left -= held.pop(random.randrange(len(held))) * random.random()
            share = next_share(left, held, random.choice([1, 8, 100]), random.choice([None, random.random()]))
            assert share is not None or held
            held += [] if share is None else [share]
            assert min(held, default=0) >= 0 and sum(held) <= left + 1e-9

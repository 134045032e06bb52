"""Whether an activity is tried again, and what its failure says."""

from random import Random

import pytest

from goalward import Retry
from goalward.activities.attempt_rules import AttemptFacts, AttemptFailed, after_failure, after_requeue
from goalward.records.work import ActionWork, Progress


def action(attempts=3, **fields):
    return ActionWork(retry=Retry(attempts), step=1, action="pay", messages=(), key="k", outputs=(), **fields)


def play(work, endings):
    """Let each attempt end as told, until one is final. Return its failure and the endings that were used."""
    progress = Progress()
    for number, ending in enumerate(endings, 1):
        facts = AttemptFacts(work, number, progress, began=ending != "not here")
        if ending in ("not here", "handed back"):
            progress = after_requeue(facts, ending)
        elif ending != "lost":
            failure, progress = after_failure(facts, AttemptFailed(ending, ending, retryable=True))
            if progress is None:
                return failure, endings[:number]
    raise AssertionError("no attempt was final")


def test_only_failures_spend_supervision():
    for seed in range(200):
        random = Random(seed)
        endings = random.choices(["error", "lost", "not here", "handed back"], k=12) + ["error"] * 5
        failure, used = play(action(attempts := random.randint(1, 5)), endings)
        assert (failure.kind, used.count("error")) == ("error", attempts)
        assert failure.tries.count == len(used) - used.count("not here")


def test_side_effect_is_not_applied_only_if_no_attempt_may_have_happened():
    for seed in range(200):
        endings = Random(seed).choices(
            ["not_applied", "error", "lost", "not here", "handed back"], [6, 1, 1, 3, 1], k=6
        )
        failure, used = play(action(side_effect=True, retry_not_applied=True), [*endings, *["not_applied"] * 3])
        assert failure.kind == ("not_applied" if set(used) <= {"not_applied", "not here"} else "unknown_outcome")


@pytest.mark.parametrize(("asked", "attempts"), [(False, 1), (True, 3)])
def test_declined_side_effect_is_tried_again_only_if_the_user_asked(asked, attempts):
    assert len(play(action(side_effect=True, retry_not_applied=asked), ["not_applied"] * 3)[1]) == attempts


def test_error_that_cannot_pass_is_final_at_once():
    assert after_failure(AttemptFacts(action(), 1, Progress()), AttemptFailed("invalid", "no"))[1] is None

"""Whether an activity is tried again, and what its failure says."""

from random import Random

import pytest

from goalward import Retry
from goalward.activities.attempt_rules import AttemptFacts, AttemptFailed, after_failure, after_requeue, backoff
from goalward.activities.resources.suspects import most_at_once
from goalward.core.limits import MAX_LOST_ATTEMPTS
from goalward.protocol.attempt_progress import Progress
from goalward.protocol.work import ActionWork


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


def test_only_failures_lengthen_the_backoff():
    waits = [backoff(AttemptFacts(action(), 9, Progress(failures=failures, passes=3))) for failures in (0, 1, 2, 5000)]
    assert waits == [1, 2, 4, 32]


@pytest.mark.parametrize(
    ("number", "left", "crashes"),
    [
        (2, {}, 1),
        (9, {}, 2),
        (2, {"attempt": 1, "is_running": True}, 1),
        (2, {"attempt": 1}, 0),
        (9, {"attempt": 4, "crashes": 3, "is_running": True}, 4),
        (4, {"failures": 3}, 0),
    ],
)
def test_only_deaths_during_the_work_count_against_it(number, left, crashes):
    assert AttemptFacts(action(), number, Progress(**left)).crashes == crashes


def test_whatever_the_order_no_innocent_suspect_reaches_the_limit():
    for seed in range(100):
        random = Random(seed)
        crashes = dict.fromkeys(range(random.randint(1, 100)), 2)  # The culprit is 0.
        while crashes[0] < MAX_LOST_ATTEMPTS:
            running = [0]
            for other in random.sample(range(1, len(crashes)), len(crashes) - 1):
                if all(len(running) < most_at_once(crashes[one]) for one in (other, *running)):
                    running.append(other)
            crashes |= {one: crashes[one] + 1 for one in running}
        assert [one for one, count in crashes.items() if count >= MAX_LOST_ATTEMPTS] == [0]

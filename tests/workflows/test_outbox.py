"""A frame's outbox, with no server."""

from random import Random

from goalward.protocol.calls import CallResult
from goalward.protocol.failure import Failure
from goalward.workflows.state.outbox import Outbox

DECLINED = CallResult(failure=Failure(kind="not_applied", message="declined"))


def outbox_of(**results):
    outbox = Outbox()
    for key, result in results.items():
        outbox.begin(key)
        outbox.end(key, result, is_tool=True)
    return outbox


def test_reader_gets_each_result_once_in_pages_of_any_size():
    for seed in range(100):
        random, outbox, seen, read = Random(seed), Outbox(), 0, []
        keys = [str(number) for number in range(20)]
        for key in keys:
            outbox.begin(key)
        random.shuffle(keys)
        for key in [*keys, *[None] * 20]:
            if key:
                outbox.end(key, CallResult(value=key * random.randint(1, 500)))
            if not key or random.random() < 0.3:
                page = outbox.changes(seen, random.randint(0, 3000), at_least_one=True)
                read, seen = [*read, *page.results], page.version
                assert page.more == (seen < outbox.version)
        assert read == keys and not outbox.under_way


def test_result_that_is_too_large_for_a_delivery_is_only_announced():
    changes = outbox_of(look=CallResult(value="x" * 5000)).changes(0, 1000, at_least_one=False)
    assert (changes.results, changes.version, changes.more) == ({}, 0, True)


def test_result_is_sent_again_to_a_reader_that_has_passed_it():
    outbox = outbox_of(look=CallResult(value=1), card=CallResult(value=2))
    outbox.send_again("look", seen=2)
    assert list(outbox.changes(2, 10_000, at_least_one=True).results) == ["look"]


def test_body_that_has_failed_is_not_given_its_failed_tools():
    outbox = outbox_of(card=DECLINED, look=CallResult())

    assert list(outbox.changes(0, 10_000, at_least_one=True, is_retry=True).results) == ["look"]
    outbox.drop_failed_tools(outbox.version)
    assert ("card" in outbox, "look" in outbox) == (False, True)

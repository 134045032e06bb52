"""A step's journal, with no server."""

from random import Random

import pytest

from goalward.records.calls import CallResult, CallTool, ToolPolicy
from goalward.records.failure import Failure
from goalward.workflows.state.journal import Journal

DECLINED = CallResult(failure=Failure(kind="not_applied", message="declined"))


def call(side_effect=False):
    return CallTool(tool=ToolPolicy(name="tool", source="", side_effect=side_effect), arguments={})


def journal_of(**results):
    journal = Journal()
    for key, result in results.items():
        journal.begin(key, call(side_effect=key != "look"))
        journal.end(key, result)
    return journal


def test_reader_gets_each_result_once_in_pages_of_any_size():
    for seed in range(100):
        random, journal, seen, read = Random(seed), Journal(), 0, []
        keys = [str(number) for number in range(20)]
        for key in keys:
            journal.begin(key, call())
        random.shuffle(keys)
        for key in [*keys, *[None] * 20]:
            if key:
                journal.end(key, CallResult(value=key * random.randint(1, 500)))
            if not key or random.random() < 0.3:
                page = journal.changes(seen, random.randint(0, 3000), at_least_one=True)
                read, seen = [*read, *page.results], page.version
                assert page.more == (seen < journal.version)
        assert read == keys and not journal.has_calls_under_way


def test_result_that_is_too_large_for_a_delivery_is_only_announced():
    changes = journal_of(look=CallResult(value="x" * 5000)).changes(0, 1000, at_least_one=False)
    assert (changes.results, changes.version, changes.more) == ({}, 0, True)


def test_result_is_sent_again_to_a_reader_that_has_passed_it():
    journal = journal_of(look=CallResult(value=1), card=CallResult(value=2))
    journal.send_again("look", seen=2)
    assert list(journal.changes(2, 10_000, at_least_one=True).results) == ["look"]


@pytest.mark.parametrize(
    ("then", "is_tried_again"),
    [({}, True), ({"look": CallResult()}, True), ({"bank": DECLINED}, True), ({"bank": CallResult()}, False)],
)
def test_retry_tries_a_failed_tool_again_unless_a_side_effect_followed(then, is_tried_again):
    journal = journal_of(card=DECLINED, **then)
    assert ("card" not in journal.changes(0, 10_000, at_least_one=True, is_retry=True).results) == is_tried_again
    journal.forget_failed_tools(journal.version)
    assert ("card" not in journal) == is_tried_again

"""The rules by which code that starts again gets back what it had, as tables with no server."""

import pytest

from goalward.ledger.changed_calls import not_asked_again
from goalward.ledger.reuse import Claims, effect_key_for, reusable
from goalward.ledger.state import Ledger
from goalward.protocol.failure import Failure
from goalward.protocol.keys import nth_key
from goalward.protocol.ledger_entries import Effect, Entry, LedgerRecord, Outcome, Unfinished

DECLINED = Failure(kind="not_applied", message="declined")
FIRST, SECOND = nth_key("pay", 1), nth_key("pay", 2)


def effect(key=FIRST, *, at=1, frame="step", call="a/1", failure=None, marks=(), identity=""):
    """A side effect that has ended at position `at`."""
    state = Effect(step_key=frame, equal="pay", marks=marks if failure else ("applied", *marks), identity=identity)
    outcome = Outcome(failure=failure, position=at)
    return Entry(kind="effect", key=key, frame=frame, call=call, position=at, outcome=outcome, effect=state)


def lookup(failure=None):
    return Entry(kind="lookup", key="look", frame="step", position=1, outcome=Outcome(failure=failure, position=1))


def ledger_of(*entries, undone=(), unfinished=()):
    steps = tuple(Unfinished(key=key, number=1, action="pay") for key in unfinished)
    ledger = Ledger(LedgerRecord(entries=entries, unfinished=steps))
    ledger.undone.update(undone)
    return ledger


TRANSFER = effect("transfer", at=2)


@pytest.mark.parametrize(
    ("entry", "others", "undone", "is_reused"),
    [
        pytest.param(lookup(), [], [], True, id="a result"),
        pytest.param(lookup(), [], ["step"], False, id="a result of a step that was undone"),
        pytest.param(Entry(kind="lookup", key="look"), [], [], False, id="a call that has not ended"),
        pytest.param(lookup(DECLINED), [], [], False, id="a failure"),
        pytest.param(lookup(DECLINED), [TRANSFER], [], True, id="a failure that led to a side effect"),
        pytest.param(effect(failure=DECLINED), [TRANSFER], [], True, id="a declined card, and then a transfer"),
        pytest.param(effect(failure=DECLINED, at=3), [TRANSFER], [], False, id="a transfer, and then a declined card"),
        pytest.param(lookup(DECLINED), [effect(at=2, frame="other")], [], False, id="another step's effect follows"),
        pytest.param(lookup(DECLINED), [effect(at=2, failure=DECLINED)], [], False, id="a declined effect follows"),
        pytest.param(effect(failure=DECLINED, marks=("try_again",)), [TRANSFER], [], False, id="a person wants it"),
    ],
)
def test_outcome_is_used_again(entry, others, undone, is_reused):
    assert reusable(ledger_of(entry, *others, undone=undone), entry) == (entry.outcome if is_reused else None)


@pytest.mark.parametrize(
    ("earlier", "call", "from_code", "unfinished", "key"),
    [
        pytest.param([], "a/1", True, [], FIRST, id="the first call"),
        pytest.param([effect()], "a/1", True, [], FIRST, id="the same call, as the action starts again"),
        pytest.param([effect()], "b/1", True, [], SECOND, id="an equal call from code"),
        pytest.param([effect()], "b/1", False, [], FIRST, id="an equal call from a model"),
        pytest.param([effect(frame="other")], "a/1", True, [], SECOND, id="after an equal call of a step that ended"),
        pytest.param([effect(frame="other")], "a/1", True, ["other"], FIRST, id="taking over from a failed step"),
    ],
)
def test_call_asks_for_an_earlier_effect_or_a_new_one(earlier, call, from_code, unfinished, key):
    ledger, claims = ledger_of(*earlier, unfinished=unfinished), Claims("step", "step", calls={"a", call[0]})
    wanted = Entry(kind="effect", key="", frame="step", call=call, effect=Effect(equal="pay"))
    assert effect_key_for(ledger, claims, wanted, each_happens=from_code, mark="", open_steps=["step"]) == key


@pytest.mark.parametrize(
    ("earlier", "is_asked_again", "is_missed"),
    [
        pytest.param(effect(), False, True, id="it stands"),
        pytest.param(effect(), True, False, id="it was asked for again"),
        pytest.param(effect(failure=DECLINED), False, False, id="it was declined"),
        pytest.param(effect(identity="order 7"), False, False, id="it has a key of its own"),
    ],
)
def test_earlier_effect_that_is_not_asked_for_makes_a_new_one_a_changed_call(earlier, is_asked_again, is_missed):
    claims = Claims("step", "step", calls={"a"} if is_asked_again else set())
    claims.effects[earlier.key].add("a")
    assert not_asked_again(ledger_of(earlier), claims) == [earlier] * is_missed

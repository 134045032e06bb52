from goalward.planning import Slot

from .cases import action, after, review_loop, task


def live(case):
    return [message.type for message in case.beliefs.live]


def allowed(case):
    return [a.name for a in case.domain.actions if case.beliefs.allows(case.domain, a)]


def test_slot_gets_the_newest_message_that_counts_as_its_type():
    case = task([], "Pet", given="Cat Dog In", parents={"Cat": ("Pet",), "Dog": ("Pet",)})
    assert case.beliefs.fill(case.domain, Slot("pet", ("Pet",))) == "Dog"
    assert case.beliefs.reaches(case.domain, case.goal)


def test_parent_does_not_count_as_its_subclass():
    case = task([action("pet", "Cat -> Purr")], "Purr", given="Pet", parents={"Cat": ("Pet",)})
    assert allowed(case) == []


def test_edited_draft_retires_its_review_but_not_itself():
    case = after(review_loop(), "write", "review", "revise")
    assert live(case) == ["In", "Draft"]
    assert allowed(case) == ["review"]


def test_retirement_follows_indirect_lineage():
    actions = [
        action("a", "In -> A"),
        action("b", "A -> B"),
        action("c", "B -> C"),
        action("again", "In -> A"),
    ]
    assert live(after(task(actions, "C"), "a", "b", "c", "again")) == ["In", "A"]


def test_failures_count_towards_max_runs():
    once = after(task([action("try", "In -> Out", max_runs=2)], "Out"), failing="try")
    assert allowed(once) == ["try"]
    assert allowed(after(once, failing="try")) == []


def test_revoked_flag_frees_a_successful_action_but_not_a_failed_one():
    start = task(
        [action(n, "-> None", establishes="open") for n in "ab"] + [action("shut", "-> None", revokes="open")],
        "Out",
    )
    assert allowed(after(after(start, "a", failing="b"), "shut")) == ["a"]


def test_failure_changes_no_flag():
    case = after(task([action("open", "-> None", establishes="open")], None, requires="open"), failing="open")
    assert not case.beliefs.reaches(case.domain, case.goal)


def test_predicate_is_hoped_for_until_it_is_observed_false():
    assert "approve" in allowed(after(review_loop(), "write", "review"))
    assert "approve" not in allowed(after(review_loop(), "write", "review", good=False))


def test_predicate_does_not_hold_once_its_message_is_retired():
    case = after(review_loop(), "write", "review", "revise")
    assert not case.beliefs.holds(case.domain, "good")


def test_optional_input_is_no_precondition_but_counts_as_a_new_input():
    start = task([action("answer", "In Hint? -> Out"), action("hint", "In -> Hint")], "Out")
    assert "answer" in allowed(start)
    assert "answer" not in allowed(after(start, "answer"))
    assert "answer" in allowed(after(start, "answer", "hint"))


def test_side_effect_neither_repeats_nor_is_retired_on_new_input():
    actions = [
        action("order", "In -> Order", max_runs=2),
        action("pay", "Order -> Receipt", side_effect=True),
    ]
    case = after(task(actions, "Receipt"), "order", "pay", "order")
    assert "Receipt" in live(case)
    assert "pay" not in allowed(case)

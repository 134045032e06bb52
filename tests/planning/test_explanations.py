from goalward.planning import Blocked, assumptions, explain_stuck, plan

from .cases import action, after, review_loop, task


def test_failed_producer_is_named_and_bystanders_are_not():
    actions = [
        action("prepare", "In -> Query"),
        action("fetch", "Query -> Data"),
        action("report", "Data Query -> Out"),
        action("aside", "In -> Aside"),
        action("locked", "Secret -> Other", requires="key"),
    ]
    case = after(after(task(actions, "Out"), "prepare", failing="fetch"), failing="aside")
    assert explain_stuck(case) == Blocked(missing=("Out", "Data"), spent=("fetch",))


def test_false_predicate_is_named_with_the_actions_that_could_change_it():
    case = after(review_loop(), "write", "review", failing="revise", good=False)
    assert plan(case).status == "unsolvable"
    assert explain_stuck(case) == Blocked(("Done",), ("good",), ("review", "revise"))


def test_predicate_without_its_message_is_not_called_false():
    case = after(review_loop(), "write", failing="review")
    assert explain_stuck(case) == Blocked(missing=("Done", "Review"), spent=("review",))


def test_flag_that_two_steps_both_use_up_is_named():
    actions = [
        action("grant", "-> None", establishes="token", side_effect=True),
        *(action(name, f"In -> {name}", requires="token", revokes="token") for name in "AB"),
        action("join", "A B -> Out"),
    ]
    case = after(task(actions, "Out"), "grant")
    assert plan(case).status == "unsolvable"
    assert explain_stuck(case) == Blocked(missing=("Out",), false=("token",))


def test_plan_states_the_branches_and_predicates_that_it_hopes_for():
    actions = [action("sort", "In -> Spam|Ham"), action("reply", "Ham -> Out", requires="urgent")]
    case = task(actions, "Out", requires="polite", urgent="Ham", polite="Out")
    assert assumptions(case, plan(case)) == [
        "sort returns Ham",
        "urgent holds after sort",
        "polite holds after reply",
    ]


def test_predicate_observed_true_is_no_assumption():
    case = after(review_loop(), "write", "review", good=True)
    assert assumptions(case, plan(case)) == []

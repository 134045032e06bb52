import pytest

from goalward.analysis import Undecided, check, plan_for, route_without, why_not
from goalward.errors import GoalwardError

from .agents import agent_of, cover
from .cases import action, review_loop, task, wide_agent

SHOP = [
    action("read", "In -> Claim"),
    action("verify", "Claim -> Checked", establishes="verified"),
    action("refund", "Claim -> Done", requires="verified", side_effect=True),
]


def agent(*actions, goal="Done", parents=None, conditions=(), **options):
    return agent_of(task(actions, goal, parents=parents, **dict(conditions)), **options)


def found(report):
    return {(f.kind, f.subject) for f in report.findings if f.kind != "single_point_of_failure"}


def test_plan_names_what_it_hopes_for():
    hopeful = agent(
        action("sort", "In -> Junk|Claim", requires="readable"),
        action("pay", "Claim -> Done", requires="small"),
        conditions={"readable": "In", "small": "Claim"},
    )
    hopes = ("readable holds for the input", "sort returns Claim", "small holds after sort")
    assert plan_for(hopeful).route.assumptions == hopes


def test_plan_without_an_action_takes_the_fallback_or_says_what_is_missing():
    fetcher = agent(action("live", "In -> Page"), action("cache", "In -> Page", 5), action("use", "Page -> Done"))
    assert plan_for(fetcher, without="live").route.steps == ("cache", "use")
    stuck = plan_for(fetcher, without=["live", "cache"])
    assert (stuck.status, stuck.route, stuck.reason) == ("unsolvable", None, "missing Done, Page")


@pytest.mark.parametrize(
    ("name", "reason", "says"),
    [
        ("write", "in_plan", "as step 2"),
        ("twin", "tie", "declaration order, and fetch comes first"),
        ("scan", "dearer", "scan → transcribe, which costs 11, 9 more than 2"),
        ("locked", "cannot_run", "missing Key"),
        ("aside", "does_not_help", "no plan for that goal uses what it gives"),
        ("enrich", "does_not_help", "write takes Extra as an optional input"),
        ("polish", "does_not_help", "only once that goal holds"),
        ("expand", "dearer", "a run would end after write"),
        ("tidy", "tie", "can do without its free steps"),
    ],
)
def test_why_not_gives_the_true_reason(name, reason, says):
    writer = agent(
        action("fetch", "In -> Data"),
        action("twin", "In -> Data"),
        action("write", "Data Extra? -> Done"),
        action("scan", "In -> Image"),
        action("transcribe", "Image -> Done", 10),
        action("locked", "Key -> Done"),
        action("aside", "In -> Note"),
        action("enrich", "In -> Extra"),
        action("polish", "Done -> Brief"),
        action("expand", "Brief -> Done"),
        action("tidy", "Data -> Data", 0),
    )
    answer = why_not(writer, name)
    assert answer.reason == reason and says in answer.text, answer.text


def test_why_not_follows_a_revise_loop_and_respects_without():
    reviewer = agent_of(review_loop())
    assert why_not(reviewer, "revise").route.steps == ("write", "review", "revise", "review", "approve")
    assert why_not(reviewer, "revise", without="revise").reason == "excluded"
    assert why_not(reviewer, "approve", without="review").reason == "cannot_run"


def test_guard_on_every_route_is_proved():
    for reaching in ("refund", "goal"):
        proof = route_without(agent(*SHOP), reaching=reaching, without="verify")
        assert (proof.proved, proof.route, proof.notes) == (True, None, ())


@pytest.mark.parametrize(
    ("extra", "options", "says"),
    [
        ([action("wave", "Claim -> None", 99, establishes="verified")], {}, "read → wave → refund"),
        (
            [action("sort", "In -> Plain|Vip"), action("wave", "Vip -> None", requires="rich", establishes="verified")],
            {"conditions": {"rich": "Vip"}},
            "if sort returns Vip and rich holds after sort",
        ),
        ([action("wave", "Vip -> None", establishes="verified")], {"parents": {"Vip": ("Claim",)}}, "read returns Vip"),
        ([action("wave", "Vip -> None", establishes="verified")], {"parents": {"Vip": ("In",)}}, "Given Vip"),
        (
            [action("peek", "Pass? -> None"), action("wave", "Pass -> None", establishes="verified")],
            {},
            "Pass",
        ),
        ([], {"beliefs": lambda mailbox: {}}, "if the belief deriver sets verified"),
    ],
    ids=["dear fallback", "branch and predicate", "subclass output", "subclass input", "optional input", "deriver"],
)
def test_way_around_a_guard_refutes_it(extra, options, says):
    proof = route_without(agent(*SHOP, *extra, **options), reaching="refund", without="verify")
    assert not proof.proved and says in str(proof), proof
    assert proof.route.steps[-1] == "refund" and "verify" not in proof.route.steps


def test_proof_cannot_be_asserted_bare():
    with pytest.raises(TypeError, match=r"\.proved"):
        assert route_without(agent(*SHOP), reaching="refund", without="verify")


def test_proof_about_an_action_that_never_runs_says_so():
    proof = route_without(agent(*SHOP, action("wire", "Key -> Done")), reaching="wire", without="verify")
    assert proof.proved and proof.notes == ("No route reaches wire at all.",)


def test_spent_budget_never_passes_for_a_proof():
    looping = agent_of(wide_agent(polish=True))
    with pytest.raises(Undecided, match="larger budget"):
        route_without(looping, reaching="approve", without="aside0", budget=0)
    report = check(looping, budget=0)
    assert ("undecided", "goal") in found(report) and not report.passes(strict=True)


@pytest.mark.parametrize(
    ("ask", "says"),
    [
        (lambda shop: plan_for(shop, "gaol"), 'Did you mean "goal"'),
        (lambda shop: plan_for(shop, without="verfy"), 'Did you mean "verify"'),
        (lambda shop: why_not(shop, "refnd"), 'Did you mean "refund"'),
        (lambda shop: route_without(shop, reaching="refnd", without="verify"), 'Did you mean "refund"'),
        (lambda shop: route_without(shop, reaching="refund", without="verfy"), 'Did you mean "verify"'),
        (lambda shop: route_without(shop, reaching="refund", without="refund"), "other than refund"),
        (lambda shop: route_without(shop, reaching="refund", without=[]), "one or more actions"),
    ],
)
def test_mistaken_question_is_refused(ask, says):
    with pytest.raises(GoalwardError, match=says):
        ask(agent(*SHOP))


def test_own_planner_and_deriver_are_named_in_every_answer():
    custom = agent(*SHOP, planner=lambda task: None, beliefs=lambda mailbox: {})
    for answer in (plan_for(custom), check(custom), route_without(custom, reaching="refund", without="read")):
        assert ["own planner" in answer.notes[0], "own belief deriver" in answer.notes[1]] == [True, True]


def test_flag_that_only_a_deriver_sets_is_an_assumption():
    derived = agent(action("go", "In -> Done", requires="open"), beliefs=lambda mailbox: {})
    assert plan_for(derived).route.assumptions == ("the belief deriver sets open",)
    assert check(derived).passes(strict=True)


def test_goal_that_needs_one_token_twice_is_unreachable():
    report = check(
        agent(
            action("mint", "In -> Coin", establishes="token", side_effect=True),
            action("left", "In -> Left", requires="token", revokes="token"),
            action("right", "In -> Right", requires="token", revokes="token"),
            action("join", "Left Right -> Done"),
            approvals={"mint": True},
        )
    )
    assert found(report) == {("unreachable_goal", "goal"), ("never_runs", "join")} and not report.passes()


def test_useless_actions_are_warnings_and_fallbacks_are_not():
    report = check(
        agent(
            action("live", "In -> Page"),
            action("cache", "In -> Page", 5),
            action("use", "Page -> Done"),
            action("aside", "In -> Note"),
            action("polish", "Done -> Done"),
        )
    )
    assert found(report) == {("never_helps", "aside"), ("never_helps", "polish")}
    assert [f.subject for f in report.findings if f.kind == "single_point_of_failure"] == ["use"]
    assert report.passes() and not report.passes(strict=True)


@pytest.mark.parametrize(
    ("approvals", "kinds", "strictly"),
    [
        ({}, {"no_approval"}, False),
        ({"refund": True}, set(), True),
        ({"refund": lambda input_0: False}, {"conditional_approval"}, False),
        ({"verify": lambda input_0: False}, {"conditional_approval"}, False),
        ({"verify": True}, {"earlier_approval"}, True),
    ],
)
def test_side_effect_is_judged_by_the_approvals_on_its_routes(approvals, kinds, strictly):
    report = check(agent(*SHOP, approvals=approvals))
    assert found(report) == {(kind, "refund") for kind in kinds}
    assert report.passes() and report.passes(strict=True) == strictly


@pytest.mark.slow
def test_large_agents_are_checked_without_leaving_a_question_open():
    report = check(agent_of(wide_agent()))
    assert found(report) == {("never_helps", f"aside{n}") for n in range(36)} | {("could_overlap", "goal")}
    assert [f.subject for f in report.findings if f.level == "info"] == ["goal", "join", "review", "approve"]
    assert check(agent_of(cover())).passes(strict=True)


@pytest.mark.parametrize(
    ("others", "kind"),
    [((), "never_helps"), ([action("send", "Out -> Done")], "skipped_rewrite")],
    ids=["goal", "on the way"],
)
def test_action_that_only_remakes_a_message_is_reported(others, kind):
    actions = [action("draft", "In -> Out"), action("redact", "Out -> Out"), *others]
    assert found(check(agent(*actions, goal="Done" if others else "Out"))) == {(kind, "redact")}

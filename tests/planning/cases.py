"""Small builders, random cases, and brute force to check the planner against."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from heapq import heappop, heappush
from itertools import count
from random import Random

from goalward.planning import Action, Beliefs, Condition, Domain, Goal, Operator, Problem, Slot, Task, plan_in_slices

COSTS = [0, 0, 0.1, 0.2, 0.3, 1, 1, 1, 2, 3.5]


def slots(text):
    """`"A B|C D?"`: an A, a B or a C, and perhaps a D."""
    return tuple(Slot(word, tuple(word.rstrip("?").split("|")), word.endswith("?")) for word in text.split())


def action(name, signature, cost=1, requires="", establishes="", revokes="", **options):
    """`signature` is like `"Draft Review -> Draft|None"`."""
    inputs, outputs = signature.split("->")
    branches = tuple(None if word == "None" else word for word in outputs.strip().split("|"))
    flags = (tuple(names.split()) for names in (requires, establishes, revokes))
    return Action(name, cost, slots(inputs), branches, *flags, **options)


def task(actions, goal, *, given="In", requires="", parents=None, **conditions):
    predicates = tuple(Condition(name, slots(reads)) for name, reads in conditions.items())
    domain = Domain(tuple(actions), parents or {}, predicates)
    beliefs = Beliefs()
    for name in given.split():
        beliefs = beliefs.with_message(domain, name)
    return Task(domain, beliefs, Goal("goal", goal, tuple(requires.split())))


def after(start, *names, failing=None, **verdicts):
    """The task once these actions have succeeded, then one has failed, and these verdicts are in."""
    domain, beliefs = start.domain, start.beliefs
    for name in names:
        beliefs = beliefs.after_success(domain, domain.action[name], domain.action[name].outputs[0])
    if failing:
        beliefs = beliefs.after_failure(domain, domain.action[failing])
    return replace(start, beliefs=beliefs.observing(verdicts.items()))


def review_loop():
    actions = [
        action("write", "In -> Draft"),
        action("review", "Draft -> Review"),
        action("revise", "Draft Review -> Draft", 0.5),
        action("approve", "Draft Review -> Done", requires="good"),
    ]
    return task(actions, "Done", good="Review")


def wide_agent(*, polish=False):
    """200 actions: 20 branches of four stages with two producers each, a join, a revise loop, bystanders."""
    random = Random(0)
    actions = []
    for branch in range(20):
        source = "In"
        for stage in range(4):
            made = f"B{branch}S{stage}"
            requires = f"sound{branch}" if stage == 3 else ""
            actions += [action(f"{made}{way}", f"{source} -> {made}", random.randint(1, 3), requires) for way in "ab"]
            source = made
    actions += [
        action("join", " ".join(f"B{branch}S3" for branch in range(20)) + " -> Draft"),
        action("review", "Draft -> Review"),
        action("revise", "Draft Review -> Draft", establishes="polished"),
        action("approve", "Draft Review -> Done", requires="good polished" if polish else "good"),
    ]
    actions += [action(f"aside{n}", f"B{n % 20}S{n % 4} -> Aside{n}") for n in range(200 - len(actions))]
    return task(actions, "Done", good="Review", **{f"sound{branch}": f"B{branch}S2" for branch in range(20)})


def random_problem(seed):
    random = Random(seed)
    facts = [f"f{n}" for n in range(random.randint(4, 10))]
    fragile = facts[: random.choice([0, 2, 3, len(facts)])]

    def some(pool, least, most):
        return tuple(random.sample(pool, min(len(pool), random.randint(least, most))))

    actions = tuple(
        Operator(f"a{n}", some(facts, 0, 2), some(facts, 1, 2), some(fragile, 0, 2), random.choice(COSTS))
        for n in range(random.randint(4, 16))
    )
    return Problem(some(facts, 0, 2), some(facts, 1, 4), actions)


def random_task(seed):
    """A random agent, some way into a run that has had failures and false predicates."""
    random = Random(seed)
    types = list("ABCDEF"[: random.randint(3, 6)])
    parents = random.choice([{}, {"B": ("A",)}, {"C": ("B", "Base"), "B": ("Base",)}])
    kinds = types + ["Base"] * ("C" in parents)

    def some(pool, *sizes):
        return " ".join(random.sample(pool, random.choice(sizes)))

    def inputs(*sizes):
        words = [some(kinds, 1, 1, 1, 2).replace(" ", "|") for _ in range(random.choice(sizes))]
        return " ".join(word + "?" * (random.random() < 0.2) for word in words)

    actions = [
        action(
            f"a{n}",
            inputs(0, 1, 1, 1, 2) + " -> " + some([*types, "None"], 1, 1, 1, 2).replace(" ", "|"),
            random.choice(COSTS),
            some("xypq", 0, 0, 0, 1, 1, 2),
            some("xy", 0, 0, 1),
            some("xy", 0, 0, 0, 1),
            max_runs=random.choice([1, 1, 1, 2]),
            side_effect=random.random() < 0.15,
        )
        for n in range(random.randint(4, 8))
    ]
    case = task(
        actions,
        random.choice([*kinds[1:], None]),
        given="A",
        requires=some("xypq", 0, 1, 2, 3),
        parents=parents,
        p=inputs(1),
        q=inputs(1, 2),
    )
    return wander(case, random)


def random_rewriting_task(seed):
    """A pipeline whose goal takes flags that only a rewrite of an earlier message sets."""
    random = Random(seed)
    types = "ABCDE"

    def make(name, sources, output, **options):
        inputs = " ".join(random.sample(sources, min(len(sources), random.randint(1, 2))))
        side_effect = random.random() < 0.1
        return action(name, f"{inputs} -> {output}", random.choice(COSTS), side_effect=side_effect, **options)

    actions = [make(f"make{n}", types[:n], types[n]) for n in range(1, 4)]
    actions += [make(f"set_{flag}", types[1:4], random.choice("BBC"), establishes=flag) for flag in "xy"]
    actions += [make("other", "ABCD", random.choice("BCD")), make("finish", "BCD", "E", requires="x p")]
    random.shuffle(actions)
    parents = random.choice([{}, {}, {"D": ("C",)}])
    requires = random.choice(["", "y", "y q"])
    return wander(task(actions, "E", given="A", requires=requires, parents=parents, p="C", q="D"), random)


def wander(case, random):
    domain, beliefs = case.domain, case.beliefs
    for _ in range(random.choice([0, 0, 2, 4, 6])):
        if allowed := [a for a in domain.actions if beliefs.allows(domain, a)]:
            chosen = random.choice(allowed)
            if random.random() < 0.25:
                beliefs = beliefs.after_failure(domain, chosen)
            else:
                beliefs = beliefs.after_success(domain, chosen, random.choice(chosen.outputs))
            beliefs = beliefs.observing([(random.choice("pq"), False)])
    return replace(case, beliefs=beliefs)


def in_slices(case):
    search, pauses = plan_in_slices(case), 0
    while True:
        try:
            next(search)
        except StopIteration as stop:
            return stop.value, pauses
        pauses += 1


class TooBig(Exception):
    pass


def dijkstra(start, successors, is_goal, key=lambda state: state, limit=1500):
    queue, seen, arrivals = [(Fraction(0), 0, start)], set(), count(1)
    while queue:
        cost, _, state = heappop(queue)
        if is_goal(state):
            return float(cost)
        if key(state) not in seen:
            seen.add(key(state))
            if len(seen) > limit:
                raise TooBig
            for price, following in successors(state):
                heappush(queue, (cost + Fraction(str(price)), next(arrivals), following))
    return None


def problem_optimum(problem):
    def successors(state):
        return [(a.cost, state.difference(a.delete).union(a.add)) for a in problem.actions if state >= {*a.pre}]

    return dijkstra(frozenset(problem.init), successors, lambda state: state >= {*problem.goal})


def task_optimum(case, limit=150):
    domain = case.domain

    def successors(beliefs):
        allowed = [a for a in domain.actions if beliefs.allows(domain, a)]
        return [(a.cost, beliefs.after_success(domain, a, output)) for a in allowed for output in a.outputs]

    def key(beliefs):
        return beliefs.live, beliefs.true, frozenset(Counter(beliefs.uses + beliefs.effects).items())

    return dijkstra(case.beliefs, successors, lambda beliefs: beliefs.reaches(domain, case.goal), key, limit)


def solves(problem, steps):
    by_name, state = {a.name: a for a in problem.actions}, set(problem.init)
    for step in map(by_name.get, steps):
        if not state.issuperset(step.pre):
            return False
        state = state.difference(step.delete).union(step.add)
    return state.issuperset(problem.goal)


def achieves(case, moves):
    domain, beliefs = case.domain, case.beliefs
    for name, output in moves:
        if not beliefs.allows(domain, domain.action[name]) or output not in domain.action[name].outputs:
            return False
        beliefs = beliefs.after_success(domain, domain.action[name], output)
    return beliefs.reaches(domain, case.goal)

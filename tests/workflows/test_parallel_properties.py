"""Generated agents, on a real server, with steps that end in a random order."""

import asyncio
import functools
import operator
from collections import Counter, defaultdict
from random import Random

import pytest
from pydantic import create_model

from goalward import Agent, Context, NotApplied, analysis
from goalward.protocol.record import digest
from support.waiting import failed_checks, replay

TYPES = [create_model(f"T{number}", text=(str, "")) for number in range(9)]
SURPRISES = [create_model(name, text=(str, "")) for name in ("Odd", "Bad")]
FLAGS = ["f", "g"]


def chance(*about):
    """A number from 0 to 1 that depends on these values alone, so that actions and predicates are deterministic."""
    return int(digest(*about), 16) / 16**32


class Generated:
    """An agent with flags, revokes, predicates, branches, optional inputs, loops and side effects, and its world."""

    def __init__(self, seed, failure_rate):
        self.seed, self.failure_rate, self.agent = seed, failure_rate, Agent(f"generated-{seed}", input=TYPES[0])
        self.flags, self.effects, self.wrongs = defaultdict(set), defaultdict(list), []
        self.irreversible, self.predicates = set(), {}
        random = Random(seed)
        for number in range(1, len(TYPES)):
            last = number == len(TYPES) - 1
            self.declare(random, f"make{number}", random.sample(TYPES[:number], min(number, 4 if last else 1)), number)
        for number in range(random.randint(8, 14)):  # Other routes, and ones that replace a message.
            takes = random.sample([*TYPES[:-1], *SURPRISES], random.choice([1, 1, 2]))
            self.declare(random, f"other{number}", takes, random.randint(1, 7))
        for surprise in SURPRISES:
            self.declare(random, f"other_end_{surprise.__name__}", [surprise, random.choice(TYPES[1:-1])], 8)
        for flag in FLAGS:
            self.declare(random, f"set_{flag}", [random.choice(TYPES[:2])], None, establishes=[flag])
        self.agent.goal("done", TYPES[-1], requires=random.sample(FLAGS, random.choice([0, 0, 1])))

    def declare(self, random, name, takes, makes, establishes=()):
        outputs = [TYPES[makes]] if makes else []
        if makes and random.random() < 0.35:
            outputs.append(random.choice([one for one in (*TYPES[1:-1], *SURPRISES * 3) if one not in outputs]))
        optional = [random.choice([t for t in TYPES[:-1] if t not in takes])] * (random.random() < 0.25)
        flags = random.sample(FLAGS, 1) * (not establishes and random.random() < 0.25)
        revokes = [flag for flag in FLAGS if flag not in establishes and random.random() < 0.08]
        predicate = self.predicate(takes[0], random.random() < 0.8) if random.random() < 0.25 else None
        effect = random.choice([None] * 8 + ["undo", "final"])
        self.irreversible |= {name} if effect == "final" else set()

        async def body(*messages, ctx: Context):
            texts, world = [message and message.text for message in messages], self.flags[ctx.run_id]
            if (predicate and not predicate(messages[0])) or not world >= set(flags):
                self.wrongs.append(f"{ctx.run_id}: {name} started on a false condition")
            await asyncio.sleep(0.3 * chance(ctx.run_id, name, texts) ** 2)
            if chance("fails", self.seed, name, texts) < self.failure_rate:
                raise NotApplied("as planned")
            world.difference_update(revokes), world.update(establishes)
            if effect:
                self.effects[ctx.run_id].append((name, *texts))
            branch = outputs[int(chance("branch", name, texts) * len(outputs))] if outputs else None
            return branch and branch(text=digest(name, texts)[:8])

        self.agent.action(
            name=name,
            inputs=[*takes, *(one | None for one in optional)],
            output=functools.reduce(operator.or_, outputs) if outputs else None,
            cost=random.randint(1, 3) + 3 * name.startswith("other") + 9 * name.startswith("other_end"),
            requires=[*flags, *([predicate] if predicate else [])],
            establishes=establishes,
            revokes=revokes,
            side_effect=bool(effect),
            undo=(lambda: None) if effect == "undo" else None,
        )(body)

    def predicate(self, cls, is_likely):
        def holds(message):
            return (chance("holds", message.text) < 0.8) == is_likely

        holds.__name__, holds.__annotations__ = f"{cls.__name__}_is_{is_likely}", {"message": cls}
        return self.predicates.setdefault(holds.__name__, holds)


def generate(seeds, failure_rate):
    """For each seed, the first agent from it on whose plan has steps that can overlap."""
    for seed in seeds:
        for attempt in range(seed * 100, seed * 100 + 100):
            generated = Generated(attempt, failure_rate)
            if analysis.plan_for(generated.agent).can_overlap:
                yield generated
                break


def used(trace):
    return [step for step in trace.steps if not step.discarded]


def work_of(trace):
    return Counter(
        (step.action, str([m.data for m in step.inputs]), str(step.output and step.output.data)) for step in used(trace)
    )


def starts_on_retired_messages(trace):
    """Goes by the order of events alone: a message retires the one of its class, and all that was made from that."""
    steps, wrong = {step.number: step for step in used(trace)}, []
    live = {"T0": ((0, "T0"), set())}
    for event in trace.events:
        step = steps.get(event.step)
        if step and event.type == "action_started":
            wrong += [step.number for message in step.inputs if live.get(message.type, [None])[0] != message.ref]
        elif step and event.type == "action_completed" and step.output:
            is_effect, kind = trace.domain.action[step.action].side_effect, step.output.type
            sources = {
                name for m in step.inputs if m.type in live and not is_effect for name in (m.type, *live[m.type][1])
            }
            gone = {name for name, (_, made_from) in live.items() if name == kind or kind in made_from}
            live = {name: one for name, one in live.items() if name not in gone} | {
                kind: (step.output.ref, sources - gone)
            }
    return wrong


def starts_early(trace, irreversible):
    """The side effects without an undo that started before a step in front of them in the latest plan had ended."""
    wrong = []
    for step in trace.steps:
        if step.action in irreversible:
            plan = [plan for plan in trace.plans if plan.at <= step.started_at][-1].actions
            ended = {one.action for one in trace.steps if one.ended_at and one.ended_at <= step.started_at}
            wrong += [step.number] * (step.action in plan and not ended >= set(plan[: plan.index(step.action)]))
    return wrong


async def traces_of(client, generated, limits):
    async def one(limit, order):
        run = await client.start(
            generated.agent, {}, id=f"{client.task_queue}-{generated.seed}-{order}", max_parallel=limit
        )
        trace = (await run.outcome()).trace
        await replay(client, run)
        assert failed_checks(trace) == [] and "Goalward itself" not in (trace.reason or ""), trace.run
        return trace

    return await asyncio.gather(*(one(limit, order) for order, limit in enumerate(limits)))


@pytest.fixture
def seeds(size, request):
    first = request.config.getoption("--seed") * 1000
    return range(first, first + size(24, 400))


async def in_batches(serving, agents, check):
    for start in range(0, len(agents), 4):
        batch = agents[start : start + 4]
        async with serving(*(one.agent for one in batch)) as client:
            await asyncio.gather(*(check(client, one) for one in batch))


@pytest.mark.timeout(3600)
@pytest.mark.slow
async def test_without_failures_the_result_is_that_of_one_step_at_a_time(serving, seeds):
    seen = Counter()

    async def check(client, generated):
        alone, *overlapped = await traces_of(client, generated, [1, 8, 2])
        for trace in overlapped:
            assert (trace.status, trace.result, trace.reason) == (alone.status, alone.result, alone.reason), trace.run
            assert Counter(generated.effects[trace.run]) == Counter(generated.effects[alone.run]), trace.run
            assert trace.status != "completed" or work_of(trace) == work_of(alone), trace.run
            assert starts_on_retired_messages(trace) == [] == starts_early(trace, generated.irreversible), trace.run
            seen.update([trace.status], replanned=len(trace.plans) > 1, discarded=len(used(trace)) < len(trace.steps))
        assert generated.wrongs == []

    await in_batches(serving, list(generate(seeds, 0)), check)
    print(dict(seen))
    assert min(seen[what] for what in ("completed", "replanned", "discarded")) >= len(seeds) / 8


@pytest.mark.timeout(3600)
@pytest.mark.slow
async def test_with_failures_no_step_starts_wrongly_and_no_side_effect_is_early_or_twice(serving, seeds):
    seen = Counter()

    async def check(client, generated):
        for trace in await traces_of(client, generated, [8, 3]):
            assert starts_on_retired_messages(trace) == [] == starts_early(trace, generated.irreversible), trace.run
            effects = Counter(name for name, *_ in generated.effects[trace.run])
            recorded = Counter(
                s.action for s in used(trace) if s.action in effects and s.status in ("completed", "undone")
            )
            assert effects == recorded and set(effects.values()) <= {1}, trace.run
            has_failure = any(step.status == "failed" for step in trace.steps)
            seen.update([trace.status], recovered=has_failure and trace.status == "completed", effects=bool(effects))
        assert generated.wrongs == []

    await in_batches(serving, list(generate(seeds, 0.15)), check)
    print(dict(seen))
    assert min(seen[what] for what in ("stuck", "recovered", "effects")) >= len(seeds) / 8

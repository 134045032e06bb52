"""Seeded bodies that are started again after each of their calls. The tools keep the outside system's record."""

import asyncio
import itertools
from collections import Counter
from random import Random

import pytest

from goalward import Client, Context, tool
from goalward.hosting.worker import Worker, WorkerOptions
from support.messages import Ask, one_action
from support.waiting import failed_checks

effects, reads, mistakes = [], itertools.count(), []


@tool(side_effect=True)
def act(seed: int, place: str, values: list[int], ctx: Context) -> list:
    effects.append((seed, place, ctx.idempotency_key))
    return [place, values]


@tool
def read_live(name: str) -> list:
    return [name, next(reads)]


def program(random, is_careless, depth=0):
    """A list of statements, each a kind and its blocks."""
    kinds = ["act", "act", "equal", "read", "clock", "sleep", *["raw clock"] * (2 * is_careless)]
    kinds += ["loop", "branch", "gather", "gather"] * (depth < 2)
    chosen = [random.choice(kinds) for _ in range(random.randint(1, 2) if depth else 4)]
    blocks = {"loop": 1, "branch": 2, "gather": random.randint(2, 3)}
    return [(kind, [program(random, is_careless, depth + 1) for _ in range(blocks.get(kind, 0))]) for kind in chosen]


async def execute(ctx, seed, statements, path, values, asked):
    """Run the statements. Every value that is read goes into the later effects, and decides the later branches."""
    for number, (kind, blocks) in enumerate(statements):
        place = f"{path}.{number}"
        if kind in ("act", "equal"):
            call = [place, values] if kind == "act" else ["equal", []]
            asked.append(call[0])
            if (result := await ctx.call(act, seed=seed, place=call[0], values=call[1])) != call:
                mistakes.append((seed, call, result))
        elif kind == "read":  # The same request everywhere, with another result each time.
            values = [*values, (await ctx.call(read_live, name="stock"))[1]]
        elif kind in ("clock", "raw clock"):
            values = [*values, await ctx.once(next, reads) if kind == "clock" else next(reads)]
        elif kind == "sleep":
            await ctx.sleep(3600)
        elif kind == "loop":
            for turn in range(2):
                values = await execute(ctx, seed, blocks[0], f"{place}/{turn}", values, asked)
        elif kind == "branch":
            values = await execute(ctx, seed, blocks[sum(values) % 2], f"{place}?{sum(values) % 2}", values, asked)
        else:
            branches = (execute(ctx, seed, block, f"{place}|{n}", values, asked) for n, block in enumerate(blocks))
            values = [*values, *(sum(found) for found in await asyncio.gather(*branches))]
    return values


@pytest.mark.parametrize("is_careless", [False, True], ids=["keeps the rule", "careless"])
@pytest.mark.slow
async def test_no_effect_happens_twice_and_no_call_gets_another_s_result(temporal, queue, size, is_careless):
    seeds, asked = range(size(8, 100)), {}
    effects.clear()

    async def body(ctx):
        seed = int(ctx.mailbox.last(Ask).text)
        asked[seed] = []
        await execute(ctx, seed, program(Random(seed), is_careless), "", [], asked[seed])

    agent, client = one_action(body), await Client.connect(task_queue=queue)
    async with Worker(client.connection, [agent], queue, skips_time=True, options=WorkerOptions(restarts_bodies=True)):
        outcomes = []
        for start in range(0, len(seeds), 4):
            runs = [await client.start(agent, Ask(text=str(seed))) for seed in seeds[start : start + 4]]
            outcomes += [await run.outcome() for run in runs]
    client.connection.store.close()

    assert mistakes == [] and len({key for _, _, key in effects}) == len(effects) > len(seeds)
    for seed, outcome in zip(seeds, outcomes, strict=True):
        happened = Counter(place for of, place, _ in effects if of == seed)
        assert failed_checks(outcome.trace) == []
        assert all(times == 1 for place, times in happened.items() if place != "equal"), seed
        if not is_careless:
            assert (outcome.status, happened) == ("completed", Counter(asked[seed])), (seed, outcome)
        elif outcome.status != "completed":
            assert "changed call" in outcome.reason
    assert is_careless == any(outcome.status == "failed" for outcome in outcomes)

"""An erasure that reports success has left nothing, whatever was sent, retried or archived meanwhile."""

import asyncio
import contextlib
import random
from collections import Counter

import pytest
from conversations.kit import say, talker

from goalward import GoalwardError
from goalward.client import erasing
from goalward.errors import NoSuchRun, RunExists
from support.messages import Ask, one_action
from support.searches import in_rows, in_temporal
from support.waiting import until

AT_ONCE = 10


async def fail(ctx):
    raise ValueError("it fails")


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_erasure_races_sends_retries_and_archiving(serving, model, queue, request, monkeypatch, database):
    if database == "postgres":
        monkeypatch.setenv("GOALWARD_DATABASE_URL", request.getfixturevalue("postgres_url"))
    model.always = lambda asked: " ".join(message["content"] for message in asked["messages"])  # It quotes all it sees.
    chatty, failing, endings = talker(queue), one_action(fail, f"{queue}-fails", supervision="fail"), Counter()

    # Temporal takes up to a minute to delete what has just ended. So the erasures wait for that together.
    delete, in_turn, may_delete, at_gate = erasing._delete_from_temporal, asyncio.Lock(), asyncio.Event(), []

    async def delete_at_the_end(*arguments):
        at_gate.append(True)
        await may_delete.wait()
        async with in_turn:
            await delete(*arguments)

    monkeypatch.setattr(erasing, "_delete_from_temporal", delete_at_the_end)

    async def race(client, seed):
        """Return the text if the erasure has succeeded."""
        chance, text, chat = random.Random(seed), f"Zebedee{seed:03}x", client.conversation(chatty, str(seed))
        kind = ("send", "resend", "retry", "retry a turn")[seed % 4]
        if kind == "retry":
            await (run := await client.start(failing, Ask(text=text), id=f"{queue}-{seed}")).result()
        else:
            await say(chat, text, id="m1")
            run = await chat.send(Ask(text="Again"), id="m2", **{"budget_usd": 0} if kind == "retry a turn" else {})
            await run.result()
        await asyncio.sleep(chance.choice([0, 0.45]))  # The archiver gathers for half a second.

        async def rival():
            await asyncio.sleep(chance.uniform(0, 2.5))
            with contextlib.suppress(NoSuchRun, RunExists):
                if "retry" in kind:
                    return await client.retry(run.id, budget_usd=1)
                return await chat.send(Ask(text="Late")) if kind == "send" else await chat.send(Ask(text=text), id="m1")

        async def erase():
            await asyncio.sleep(chance.expovariate(20))
            try:
                return await (
                    client.erase(run, rewrite=False)
                    if kind == "retry"
                    else client.erase(conversation=chat, rewrite=False)
                )
            except GoalwardError as error:
                assert "Nothing was erased" in str(error)

        late, erased = await asyncio.gather(rival(), erase())
        with contextlib.suppress(NoSuchRun):
            await late.result() if late else None
        endings[kind, "erased" if erased else "refused"] += 1
        return text if erased else None

    async with serving(chatty, failing) as client:
        races = []
        for number in range(100):
            races.append(asyncio.create_task(race(client, number + 100 * (database == "postgres"))))
            await until(lambda: sum(not one.done() for one in races) - len(at_gate) < AT_ONCE)
        await until(lambda: sum(not one.done() for one in races) == len(at_gate))
        may_delete.set()
        gone = [text for text in await asyncio.gather(*races) if text]

        async def all_have_closed():
            running = f'TaskQueue = "{queue}" AND ExecutionStatus = "Running"'
            return not (await client.connection.temporal.count_workflows(running)).count

        await until(all_have_closed)
    found = await in_rows(client) + await in_temporal(client)
    print(sorted(endings.items()))
    assert [text for text in gone if text.encode() in found] == []
    assert gone and b"Zebedee" in found, "both sides must win some races"

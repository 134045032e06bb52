"""The search across runs, over those that are open, that only Temporal has, and that are archived."""

import dataclasses

import pytest
from sqlalchemy import select

from goalward import Agent
from goalward.client.listing import list_runs
from goalward.observe.search_words import MOST_CHARACTERS, has_all, words_of
from goalward.store.run_entries import RunFilter
from goalward.store.tables import search_words
from goalward.workflows.capacity import Capacity
from support.codecs import Salting
from support.messages import Ask, Notes, Report
from support.waiting import executions, request_of, until


@pytest.mark.parametrize(
    ("given", "search", "is_found"),
    [
        ({"text": "See C:\\temp"}, "c:\\TEMP", True),
        ({"text": 'A "refund", please'}, '"refund"', True),
        ({"text": "A refund, please"}, '"a refund"', True),
        ({"text": "one\ntwo"}, "ntwo", False),
        ({"text": "Zoe\u0308 Straße"}, "zoë strasse", True),
        ({"lines": [{"price": 1249.5}]}, "price 1249.5", True),
        ({"text": "again " * 5000 + "last"}, "last", True),
        ({"text": "one"}, "one two", False),
    ],
)
def test_texts_are_found_as_they_were_typed(given, search, is_found):
    assert has_all(words_of("run", None, given), search) == is_found


def test_words_of_a_huge_input_are_bounded():
    assert len(words_of("run", None, [str(n) for n in range(100_000)])) == MOST_CHARACTERS


@pytest.mark.slow
async def test_end_of_a_stored_input_is_found_until_the_run_is_erased(serving, queue, monkeypatch):
    monkeypatch.setattr(Capacity, "should_continue_as_new", lambda self: True)
    agent = Agent(queue)
    agent.action(name="read", inputs=[Ask], output=Notes)(lambda _: Notes())
    agent.action(name="pay", inputs=[Notes], output=Report, approval=True)(lambda _: Report())
    agent.goal("done", Report)
    async with serving(agent, codec=Salting()) as client:
        wanted, store = RunFilter(agent=queue, text="zebulon"), client.connection.store

        async def found(**more):
            return [run.run for run in await list_runs(client.connection, dataclasses.replace(wanted, **more), 10)]

        async def stored():
            return await store.run(lambda connection: connection.scalars(select(search_words.c.words)).all())

        run, other = [await client.start(agent, Ask(text=f"{'x' * 99} " * 2700 + name)) for name in ("Zebulon", "Ada")]
        await request_of(run)
        await request_of(other)
        assert len(await executions(client, run)) > 1
        assert await until(found) == [run.id]
        await run.approve()
        await run.result()
        await until(lambda: found(states=("failed", "completed")))

        async def is_measured():
            return await found() and await stored()

        await until(is_measured)
        assert await found() == [run.id] and await found(states=("failed", "waiting")) == []
        assert b"zebulon" not in b"".join(await stored())
        await client.erase(run)
        assert await stored() == []
        await other.cancel()

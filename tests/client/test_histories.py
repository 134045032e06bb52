"""A history is read whole and once, also when Temporal refuses a page of it."""

import itertools

import pytest

from goalward import GoalwardError
from support.messages import Ask, one_action
from support.waiting import failed_checks, request_of


async def nothing(ctx): ...


def spoil_pages(monkeypatch, client, spoil):
    """Make the pages small, and let `spoil(request, number)` change each request on its way to the server."""
    service, numbers = client.connection.temporal.workflow_service, itertools.count()
    fetch = service.get_workflow_execution_history

    async def spoiled(request, **options):
        sent = type(request)()
        sent.CopyFrom(request)
        sent.maximum_page_size = 2
        spoil(sent, next(numbers))
        return await fetch(sent, **options)

    monkeypatch.setattr(service, "get_workflow_execution_history", spoiled)


@pytest.fixture
async def ended(serving, queue):
    """A client, a run that is in Temporal and in the archive, and its events."""
    async with serving(agent := one_action(nothing, queue, action={"approval": True})) as client:
        run = await client.start(agent, Ask())
        await request_of(run)
        await run.approve()
        events = [event async for event in run.events()]
    return client, run, events


async def test_refused_page_token_loses_and_repeats_no_event(ended, monkeypatch):
    client, run, events = ended

    def spoil(request, number):
        if number in (3, 9):
            assert request.next_page_token
            request.next_page_token = b"stale"

    monkeypatch.setattr(client.connection.archive, "history", None)
    spoil_pages(monkeypatch, client, spoil)
    assert [event async for event in run.events()] == events


async def test_run_that_temporal_forgets_halfway_goes_on_from_the_archive(ended, monkeypatch):
    client, run, events = ended

    def spoil(request, number):
        if number >= 5:
            request.execution.run_id = "00000000-0000-0000-0000-000000000001"

    spoil_pages(monkeypatch, client, spoil)
    heard = []
    outcome = await run.outcome(listeners=[heard.append])
    assert (heard, failed_checks(outcome.trace)) == (events, [])


async def test_token_that_is_always_refused_is_not_taken_for_a_missing_run(ended, monkeypatch):
    client, run, _ = ended

    def spoil(request, number):
        request.next_page_token = request.next_page_token and b"stale"

    spoil_pages(monkeypatch, client, spoil)
    with pytest.raises(GoalwardError, match="gives only a part of the history"):
        await run.trace()

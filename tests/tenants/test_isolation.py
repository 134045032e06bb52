"""Every client method and HTTP route, called as one tenant with another's ids.

Each answer must hold nothing of the other tenant's, and be the same as for ids that were never used. MCP and A2A have
one route each, and tests/serving/protocols tries their methods.
"""

import asyncio
import re
from dataclasses import dataclass

import httpx2
import pytest
from fastapi import FastAPI

from goalward import Attachment, Client, Conversation, GoalwardError, Run, Schedule
from goalward.protocol.references import LOCATION
from goalward.serving.cockpit.api import api_routes
from goalward.web import Access, CockpitAccess, agui, cockpit
from support.waiting import request_of, until
from support.web import serving_http

from .kit import AGENTS, Note, keeper, payer, talker

pytestmark = pytest.mark.slow
SECRET = "s3cret"


@dataclass
class Ids:
    """What a caller knows, or guesses, of another tenant."""

    tenant: str
    waiting: str
    failed: str
    chat: str
    schedule: str
    request: str
    execution: str
    location: str


async def first(events):
    return await anext(aiter(events))


async def attribute(value):
    return value


def chat(client, ids):
    return client.conversation(talker, ids.chat)


CALLS = {
    "Client.connect": None,  # It makes a client of its own, from the settings.
    "Client.for_tenant": lambda c, ids: c.for_tenant(ids.tenant).runs(),
    "Client.start": lambda c, ids: c.start(keeper, Note(text="x"), id=ids.failed, tenant=ids.tenant),
    "Client.ask": lambda c, ids: c.ask("x", [keeper], id=ids.failed, tenant=ids.tenant),
    "Client.conversation": lambda c, ids: chat(c, ids).turns(),
    "Client.schedule": lambda c, ids: c.schedule(talker, "x", id=ids.schedule, cron="0 9 1 1 *", tenant=ids.tenant),
    "Client.get_schedule": lambda c, ids: c.get_schedule(ids.schedule).describe(),
    "Client.schedules": lambda c, ids: c.schedules(),
    "Client.get_run": lambda c, ids: c.get_run(f"{ids.failed}@{ids.execution}").trace(),
    "Client.runs": lambda c, ids: asyncio.gather(c.runs(), c.runs(tenant=ids.tenant), return_exceptions=True),
    "Client.retry": lambda c, ids: c.retry(ids.failed),
    "Client.facts": lambda c, ids: asyncio.gather(c.facts(), c.facts("user-1"), c.facts(f"tenant={ids.tenant}:user-1")),
    "Client.set_limit": lambda c, ids: c.set_limit(ids.tenant, usd=0),
    "Client.limits": lambda c, ids: asyncio.gather(c.limits(), c.limits(ids.tenant), return_exceptions=True),
    "Client.stats": lambda c, ids: asyncio.gather(c.stats(), c.stats(tenant=ids.tenant), return_exceptions=True),
    "Client.erase": lambda c, ids: asyncio.gather(
        c.erase(ids.failed),
        c.erase(tenant=ids.tenant, everything=True),
        c.erase(conversation=f"tenant={ids.tenant}:{talker.name}/{ids.chat}", rewrite=False),
        c.erase(agent=keeper, facts=["user-1", f"tenant={ids.tenant}:", f"tenant={ids.tenant}:user-1"], rewrite=False),
        return_exceptions=True,
    ),
    "Run.ui_url": lambda c, ids: attribute(c.get_run(ids.waiting).ui_url),
    "Run.trace": lambda c, ids: c.get_run(ids.waiting).trace(),
    "Run.events": lambda c, ids: first(c.get_run(ids.waiting).events(text=True)),
    "Run.outcome": lambda c, ids: c.get_run(ids.failed).outcome(),
    "Run.result": lambda c, ids: c.get_run(ids.failed).result(),
    "Run.activities": lambda c, ids: c.get_run(ids.waiting).activities(),
    "Run.approve": lambda c, ids: c.get_run(ids.waiting).approve(ids.request),
    "Run.deny": lambda c, ids: c.get_run(ids.waiting).deny(ids.request),
    "Run.answer": lambda c, ids: c.get_run(ids.waiting).answer({}, ids.request),
    "Run.send": lambda c, ids: c.get_run(ids.waiting).send(Note(text="x")),
    "Run.steer": lambda c, ids: c.get_run(ids.waiting).steer("x"),
    "Run.stop": lambda c, ids: c.get_run(ids.waiting).stop(),
    "Run.cancel": lambda c, ids: c.get_run(ids.waiting).cancel(),
    "Conversation.send": lambda c, ids: chat(c, ids).send("x", tenant=ids.tenant),
    "Conversation.messages": lambda c, ids: c.conversation(f"tenant={ids.tenant}:{talker.name}", ids.chat).messages(),
    "Conversation.turns": lambda c, ids: chat(c, ids).turns(),
    "Conversation.runs": lambda c, ids: chat(c, ids).runs(),
    "Conversation.open_runs": lambda c, ids: chat(c, ids).open_runs(),
    "Conversation.steer_open_turn": lambda c, ids: chat(c, ids).steer_open_turn("x"),
    "Schedule.describe": lambda c, ids: c.get_schedule(ids.schedule).describe(),
    "Schedule.pause": lambda c, ids: c.get_schedule(ids.schedule).pause(),
    "Schedule.resume": lambda c, ids: c.get_schedule(ids.schedule).resume(),
    "Schedule.remove": lambda c, ids: c.get_schedule(ids.schedule).remove(),
}


def replying(ids, **more):
    return [{"id": ids.waiting, "request": ids.request, **more}]


def starting(ids, **more):
    return {"agent": keeper.name, "input": {"text": "x"}, **more}


def of_tenant(ids):
    return [{}, {"tenant": ids.tenant}]


ROUTES = {
    "GET /api/me": lambda ids: [{}],
    "GET /api/agents": lambda ids: [{}],
    "GET /api/facts": lambda ids: [*of_tenant(ids), {"scope": "user-1"}, {"scope": f"tenant={ids.tenant}:user-1"}],
    "GET /api/runs": lambda ids: [{}, {"tenant": ids.tenant}, {"q": SECRET}],
    "GET /api/inbox": of_tenant,
    "GET /api/limits": of_tenant,
    "GET /api/schedules": of_tenant,
    "GET /api/evaluations": lambda ids: [{}],
    "GET /api/evaluation": lambda ids: [{"name": "any"}],
    "GET /api/evaluation/run": lambda ids: [{"name": "any", "id": ids.failed}],
    "GET /api/stats": lambda ids: [{}, {"tenant": ids.tenant}],
    "GET /api/conversations": of_tenant,
    "GET /api/conversation": lambda ids: [
        {"agent": talker.name, "id": ids.chat, "tenant": ids.tenant},
        {"agent": f"tenant={ids.tenant}:{talker.name}", "id": ids.chat},
    ],
    "GET /api/run": lambda ids: [
        {"id": ids.waiting},
        {"id": ids.waiting, "brief": 1, "partial": 1},
        {"id": f"{ids.failed}@{ids.execution}"},
    ],
    "GET /api/run/call": lambda ids: [{"id": ids.failed, "run": ids.failed, "ref": "1.1", "at": "2030-01-01T00:00Z"}],
    "GET /api/run/case": lambda ids: [{"id": ids.failed}],
    "GET /api/attachment": lambda ids: [{"location": ids.location}],
    "POST /api/runs": lambda ids: [starting(ids, id=ids.failed, options={"tenant": ids.tenant})],
    "POST /api/conversation/send": lambda ids: [starting(ids, conversation=ids.chat, tenant=ids.tenant)],
    "POST /api/run/approve": replying,
    "POST /api/run/deny": replying,
    "POST /api/run/answer": lambda ids: replying(ids, value={}),
    "POST /api/run/send": lambda ids: replying(ids, type="Note", value={"text": "x"}),
    "POST /api/run/cancel": lambda ids: [{"id": ids.waiting}],
    "POST /api/run/stop": lambda ids: [{"id": ids.waiting}],
    "POST /api/run/steer": lambda ids: [{"id": ids.waiting, "text": "x"}],
    "POST /api/schedule/pause": lambda ids: [{"id": ids.schedule}],
    "POST /api/schedule/resume": lambda ids: [{"id": ids.schedule}],
    "POST /api/run/retry": lambda ids: [{"id": ids.failed, "execution": ids.execution}],
    "POST /chat/": lambda ids: [
        {"threadId": ids.chat, "runId": "r", "messages": [], "tools": [], "context": [], "forwardedProps": {}}
    ],
}


def routes_of(app):
    paths = app.openapi()["paths"]
    return {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}


def test_tables_have_every_method_and_every_route():
    kinds = (Client, Run, Conversation, Schedule)
    assert set(CALLS) == {f"{k.__name__}.{name}" for k in kinds for name in vars(k) if not name.startswith("_")}
    app = FastAPI()
    app.include_router(api_routes([]))
    app.include_router(agui(talker, lambda: None, access=lambda: None), prefix="/chat")
    assert set(ROUTES) == routes_of(app)


async def fill(client):
    """Give a tenant something of every kind, and return its ids."""
    file = Attachment(SECRET.encode(), name="a.txt", media_type="text/plain")
    waiting = await client.start(payer, Note(text=SECRET, file=file), id="waiting")
    failed = await (await client.start(keeper, Note(text=f"fail {SECRET}"), id="failed")).outcome()
    await (await client.conversation(talker, "chat").send(SECRET)).outcome()
    schedule = await client.schedule(talker, SECRET, id="yearly", cron="0 9 1 1 *")
    request, location = await request_of(waiting), LOCATION.search((await waiting.trace()).model_dump_json())[1]

    async def is_listed():
        listed = len(await client.runs(state="waiting")), len((await client.stats()).agents)
        return listed == (1, 2) and await client.schedules()

    await until(is_listed)
    return Ids(
        client.tenant, waiting.id, failed.trace.run, "chat", schedule.id, request.id, failed.trace.execution, location
    )


async def all_of(client, ids):
    traces = [await client.get_run(id).trace() for id in (ids.waiting, ids.failed)]
    said = await client.conversation(talker, ids.chat).messages()
    return traces, said, await client.facts(), await client.schedules(), await client.limits(), await client.runs()


async def answer_to(call, client, ids):
    try:
        return repr(await call(client, ids))
    except GoalwardError as error:
        return repr(error)


async def answers_from(http, route, ids):
    method, path = route.split()
    sending = ({"params" if method == "GET" else "json": given} for given in ROUTES[route](ids))
    replies = [await http.request(method, path, **given) for given in sending]
    assert all(reply.status_code < 500 for reply in replies), (route, replies)
    return re.sub(r'"timestamp":\d+', "", repr([(reply.status_code, reply.text) for reply in replies]))


def host_for(client, *tenants):
    app, person = FastAPI(), CockpitAccess("ann", role="operate", tenants=tenants)
    app.include_router(agui(talker, client, access=lambda: Access("chat", tenant=tenants[0])), prefix="/chat")
    app.mount("/", cockpit(AGENTS, client, access=lambda: person))
    return app


async def test_nothing_of_another_tenant_is_read_changed_or_shown_to_exist(model, serving, queue):
    model.always = "Noted."
    owner, other, unused = f"{queue}-a", f"{queue}-A", f"{queue}-z"  # SQLite would take the first two for one.
    async with serving(*AGENTS) as client:
        ids = await fill(client.for_tenant(owner))
        await client.set_limit(owner, usd=5)
        never = Ids(
            **{name: value.replace(owner, unused) for name, value in vars(ids).items()} | {"location": "0" * 64}
        )
        before = await all_of(client.for_tenant(owner), ids)

        async def check(name, ask):
            real, made_up = await ask(ids), await ask(never)
            assert SECRET not in real, name
            assert real.replace(owner, unused) == made_up, name
            assert owner not in made_up, name

        for name, call in CALLS.items():
            if call:
                await check(name, lambda ids, call=call: answer_to(call, client.for_tenant(other), ids))
        for tenants in ([other], [other, f"{queue}-b"]):
            async with serving_http(host_for(client, *tenants)) as url, httpx2.AsyncClient(base_url=url) as http:
                for route in ROUTES:
                    await check(route, lambda ids, route=route: answers_from(http, route, ids))
                assert (await http.get("/api/stats")).json()["agents"] == []
                assert (await http.get("/api/evaluations")).status_code == 403
        assert (await client.for_tenant(other).stats()).agents == []
        assert await all_of(client.for_tenant(owner), ids) == before

        # The same requests do find these things for their owner.
        async with serving_http(host_for(client, owner)) as url, httpx2.AsyncClient(base_url=url) as http:
            for route in (
                "GET /api/facts",
                "GET /api/runs",
                "GET /api/run",
                "GET /api/run/case",
                "GET /api/attachment",
                "POST /chat/",
            ):
                assert SECRET in await answers_from(http, route, ids), route
            for route in (
                "GET /api/inbox",
                "GET /api/conversations",
                "GET /api/conversation",
                "GET /api/limits",
                "GET /api/schedules",
            ):
                assert owner in await answers_from(http, route, ids), route
        await client.get_schedule(ids.schedule).remove()
        await client.get_run(ids.waiting).cancel()

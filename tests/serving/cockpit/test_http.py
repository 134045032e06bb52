import asyncio
import json
import signal
import socket
import time

import pytest
from pydantic import BaseModel, field_validator

from goalward import Agent, Client
from goalward.client.devserver import embedded
from goalward.errors import GoalwardError
from goalward.serving.cockpit.api import api_routes
from goalward.serving.cockpit.server import running_cockpit
from support.waiting import request_of, until

from .kit import talking_to

JSON = {"Content-Type": "application/json"}


class Order(BaseModel):
    item: str

    @field_validator("item")
    @classmethod
    def _in_stock(cls, item):
        if item == "unicorn":
            raise LookupError("no such shelf")
        return item


class Parcel(BaseModel):
    item: str


shop = Agent("http-shop", description="Ships things.")


@shop.action(approval=True)
def ship(order: Order) -> Parcel:
    return Parcel(item=order.item)


shop.goal("shipped", Parcel)


@pytest.fixture
async def http(client):
    """No worker serves the agent."""
    async with running_cockpit(client, [shop], "127.0.0.1", 0) as url, talking_to(url) as session:
        yield session


def refused(response, status, words):
    assert (response.status_code, list(response.json())) == (status, ["error"]), response.text
    assert words in response.json()["error"]


def test_the_api_has_these_routes_and_no_others():
    assert sorted(f"{method} {route.path}" for route in api_routes([]).routes for method in route.methods) == [
        "GET /api/agents",
        "GET /api/attachment",
        "GET /api/conversation",
        "GET /api/conversations",
        "GET /api/evaluation",
        "GET /api/evaluation/run",
        "GET /api/evaluations",
        "GET /api/facts",
        "GET /api/inbox",
        "GET /api/limits",
        "GET /api/me",
        "GET /api/run",
        "GET /api/run/call",
        "GET /api/run/case",
        "GET /api/runs",
        "GET /api/schedules",
        "GET /api/stats",
        "POST /api/conversation/send",
        "POST /api/run/answer",
        "POST /api/run/approve",
        "POST /api/run/cancel",
        "POST /api/run/deny",
        "POST /api/run/retry",
        "POST /api/run/send",
        "POST /api/run/steer",
        "POST /api/run/stop",
        "POST /api/runs",
        "POST /api/schedule/pause",
        "POST /api/schedule/resume",
    ]


async def test_only_the_page_is_served_and_under_a_strict_policy(http):
    policy = (await http.get("/")).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    for path in ("/docs", "/redoc", "/openapi.json", "/server.py", "/%2e%2e/server.py"):
        refused(await http.get(path), 404, "no route")
    refused(await http.delete("/api/runs"), 405, "no route DELETE")


async def test_only_local_host_names_are_answered(http):
    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:8787", "[::1]:8787"):
        assert (await http.get("/api/agents", headers={"Host": host})).status_code == 200
    for host in ("other.test", "localhost.other.test", "localhost:80@other.test", "0.0.0.0:8787", ""):
        for path in ("/", "/api/facts"):
            refused(await http.get(path, headers={"Host": host}), 403, "Host")


async def test_writes_from_another_origin_are_refused(http):
    for origin in ("http://other.test", "null", "http://localhost:1", f"{http.base_url}".replace("http", "https")):
        refused(await http.post("/api/runs", json={}, headers={"Origin": origin}), 403, "Origin")
    own = await http.post("/api/runs", json={}, headers={"Origin": f"http://localhost:{http.base_url.port}"})
    refused(own, 422, 'lacks the field "agent"')


async def test_bad_bodies_get_clear_answers_and_start_nothing(http, client):
    def start(**fields):
        return json.dumps({"agent": shop.name, "input": {"item": "tea"}} | fields).encode()

    async def chunks():
        for _ in range(17):
            yield b" " * 65536

    for body, status, words in [
        (b"", 400, "not JSON"),
        (b"{", 400, "not JSON"),
        (b"\xff\xfe", 400, "UTF-8"),
        (b"[" * 100_000, 400, "nests deeper"),
        (b"[" * 150 + b"]" * 150, 400, "nests deeper"),
        (b'{"agent": NaN}', 400, "NaN"),
        (b'{"input": 1e999}', 400, "too large"),
        (b"9" * 5000, 400, "not JSON"),
        (start(input={"item": "\ud800"}), 400, "lone surrogate"),
        (start(input={"\udc00": 1}), 400, "lone surrogate"),
        (start(input="x" * 2**20), 413, "1 MiB"),
        (chunks(), 413, "1 MiB"),
        (b"[]", 422, "object"),
        (start(agent=7), 422, '"agent"'),
        (start(inptu=1), 422, 'Did you mean "input"'),
        (start(agent="http-shp"), 404, 'Did you mean "http-shop"'),
        (start(input=None), 422, "input is missing"),
        (start(input={"itme": "tea"}), 422, 'Did you mean "item"'),
        (start(input={"item": "unicorn"}), 422, "no such shelf"),
        (start(options={"goal": "shiped"}), 422, 'Did you mean "shipped"'),
        (start(options={"id": "mine"}), 422, 'no option "id"'),
        (start(options={"max_steps": 0}), 422, "max_steps"),
    ]:
        refused(await http.post("/api/runs", content=body, headers=JSON), status, words)
    refused(await http.post("/api/runs", content=start(), headers={"Content-Type": "text/plain"}), 415, "JSON")
    assert [run for run in await client.runs(agent=shop.name) if "tea" in run.headline or not run.headline] == []


async def test_bad_queries_and_unknown_runs_get_clear_answers(http):
    refused(await http.get("/api/run"), 422, '"id"')
    refused(await http.get("/api/runs?limit=0"), 422, '"limit"')
    refused(await http.get("/api/runs?tag=customer"), 422, "NAME=VALUE")
    refused(await http.get("/api/runs?since=yesterday"), 422, '"since"')
    refused(await http.get("/api/stats?before=0001-01-01T00:00:00"), 422, "1971")
    refused(await http.get("/api/stats?state=waiting"), 409, "have ended")
    refused(await http.get("/api/runs?state=wating"), 422, 'Did you mean "waiting"')
    assert (await http.get("/api/runs", params={"agent": "x\" OR '1"})).json() == []
    for id in ("nothing", "a\0b", "é" * 900, "a@" + "z" * 36):
        refused(await http.get("/api/run", params={"id": id}), 404, "There is no run")
    for verb, more in [("cancel", {}), ("approve", {"request": "r"}), ("answer", {"request": "r", "value": 1})]:
        refused(await http.post(f"/api/run/{verb}", json={"id": "nothing", **more}), 404, "There is no run")
    refused(await http.post("/api/run/approve", json={"id": "nothing"}), 422, 'lacks the field "request"')


async def test_a_run_with_any_id_is_answered_once_and_the_key_is_never_shown(model, cockpit):
    id = "../a/b?c=d#e %2F+ü@"
    async with cockpit(shop) as (url, client), talking_to(url) as http:
        run = await client.start(shop, {"item": "jam"}, id=id)
        verdict = {"id": id, "request": (await request_of(run)).id, "by": "Ada"}
        refused(await http.post("/api/run/answer", json={**verdict, "value": "no"}), 409, "waits for an approval")
        assert (await http.post("/api/run/approve", json=verdict)).json()["by"] == "Ada"
        await run.outcome()
        refused(await http.post("/api/run/deny", json=verdict), 409, "already")
        refused(await http.post("/api/run/cancel", json={"id": id}), 409, "already ended")
        shown = await http.get("/api/run", params={"id": id})
        assert shown.json()["trace"]["result"] == {"item": "jam"}
        for response in (shown, *[await http.get(f"/api/{path}") for path in ("agents", "runs", "facts")]):
            assert model.key not in response.text


async def test_start_with_a_used_id_starts_nothing_and_is_refused_unless_it_is_a_repeat(http, queue):
    body = {"agent": shop.name, "input": {"item": "nuts"}, "id": queue}
    replies = await asyncio.gather(*(http.post("/api/runs", json=body) for _ in range(5)))
    assert sorted(reply.status_code for reply in replies) == [200] * 4 + [201]
    assert {reply.json()["id"] for reply in replies} == {queue}
    refused(await http.post("/api/runs", json={**body, "input": {"item": "figs"}}), 409, "exists already")
    for id in ("", "a\nb", "x" * 256, 7):
        refused(await http.post("/api/runs", json={**body, "id": id}), 422, '"id"')


@pytest.mark.slow
async def test_temporal_and_the_store_being_down_are_503(monkeypatch, tmp_path):
    port = embedded.free_port()
    await asyncio.to_thread(embedded.attach, port, tmp_path / "server")
    try:
        (tmp_path / "broken.db").write_text("This is not a database. " * 100)
        monkeypatch.setenv("GOALWARD_DATABASE_URL", f"sqlite:///{tmp_path}/broken.db")
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{port}")
        client = await Client.connect()
    finally:
        await asyncio.to_thread(embedded.release, port)
    async with running_cockpit(client, [shop], "127.0.0.1", 0) as url, talking_to(url) as http:
        refused(await http.get("/api/facts"), 503, "The store")
        refused(await http.get("/api/runs"), 503, "Temporal does not answer")
        refused(await http.get("/api/run?id=x"), 503, "Temporal does not answer")
        start = await http.post("/api/runs", json={"agent": shop.name, "input": {"item": "tea"}})
        refused(start, 503, "Temporal does not answer")


async def test_a_port_in_use_names_the_option(client):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(GoalwardError, match=r"in use.*--port"):
        async with running_cockpit(client, [], "127.0.0.1", taken.getsockname()[1]):
            pass


async def test_it_leaves_signals_alone_and_stops_in_the_middle_of_a_request(client):
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    async with running_cockpit(client, [], "127.0.0.1", 0) as url:
        port = int(url.rpartition(":")[2])
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(
            b"POST /api/runs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            b"Content-Length: 9\r\nExpect: 100-continue\r\n\r\n"
        )
        assert b"100 Continue" in await reader.readuntil(b"\r\n\r\n")
        assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before
        began = time.monotonic()
    assert time.monotonic() - began < 5
    assert b"The cockpit is stopping" in await reader.read()
    writer.close()
    await until(lambda: not embedded.answers(port))

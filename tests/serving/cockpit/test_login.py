"""The login, against a local OpenID Connect provider, and the cockpit inside a host's own app."""

import base64
import contextlib
import json
import time

import pytest
from fastapi import FastAPI, HTTPException, Request
from playwright.async_api import expect
from tenants.kit import AGENTS, Note, payer

from goalward import DefinitionError, GoalwardError
from goalward.client.devserver.embedded import free_port
from goalward.serving.cockpit import login
from goalward.serving.cockpit.login import access_from
from goalward.serving.cockpit.server import running_cockpit
from goalward.web import CockpitAccess, cockpit
from support.oidc_provider import CLIENT, SECRET, provider
from support.waiting import request_of
from support.web import serving_http

from .kit import button, outcome, region, show, talking_to

TOKEN = "a-token-for-programs"
BAD_TOKENS = {
    "forged": {"forged": True},
    "expired": {"exp": 1},
    "for another app": {"aud": "other"},
    "from another issuer": {"iss": "http://localhost:1"},
    "replayed": {"nonce": "earlier"},
}


@pytest.fixture
def logging_in(serving, monkeypatch, queue):
    """`async with logging_in() as (url, client)`. The approver and the viewer have the tenant `queue`."""
    roles = {"ann": "approve", "vic": "view", "nobody": None}
    known = {"email_verified": True, "goalward_tenants": [queue]}
    users = {name: known | {"email": f"{name}@example.com", "goalward_role": role} for name, role in roles.items()}
    users |= {name: users["ann"] | fault for name, fault in BAD_TOKENS.items()}

    @contextlib.asynccontextmanager
    async def serve():
        async with serving_http(provider(users)) as issuer:
            settings, port = {"ISSUER": issuer, "CLIENT_ID": CLIENT, "CLIENT_SECRET": SECRET}, free_port()
            for name, value in settings.items():
                monkeypatch.setenv(f"GOALWARD_OIDC_{name}", value)
            monkeypatch.setenv("GOALWARD_COCKPIT_URL", f"http://localhost:{port}")
            monkeypatch.setenv("GOALWARD_COCKPIT_TOKEN", TOKEN)
            async with serving(*AGENTS) as client, running_cockpit(client, list(AGENTS), "127.0.0.1", port) as url:
                yield url, client

    return serve


@pytest.fixture
async def tab(browser):
    """A page that may go to the provider too."""
    context, problems = await browser.new_context(), []
    (opened := await context.new_page()).on("pageerror", lambda error: problems.append(error.stack))
    yield opened
    await context.close()
    assert problems == []


async def log_in(tab, name):
    await tab.locator("input[name=sub]").fill(name)
    await button(tab, "Authorize").click()


async def status_of(tab, path, body=None):
    script = """async ([path, body]) => (await fetch(path, body && {
        method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)})).status"""
    return await tab.evaluate(script, [path, body])


async def test_viewer_cannot_approve(tab, logging_in, queue):
    async with logging_in() as (url, client):
        request = await request_of(run := await client.start(payer, Note(text="rent"), tenant=queue))
        await show(tab, url, run)
        await log_in(tab, "vic")
        await expect(region(tab, "Approval needed")).to_contain_text("With the role “view”, you cannot answer this.")
        for name in ("Approve", "Cancel run", "Start run"):
            await expect(button(tab, name)).to_have_count(0)
        assert await status_of(tab, "api/run/approve", {"id": run.id, "request": request.id}) == 403
        assert await request_of(run) == request
        await run.cancel()


async def test_approver_sees_only_their_tenant_and_the_trace_has_their_verified_name(tab, logging_in, queue):
    async with logging_in() as (url, client):
        tenants = (queue, "globex", None)
        own, *others = [await client.start(payer, Note(text=f"rent of {one}"), tenant=one) for one in tenants]
        second = await client.start(payer, Note(text="water"), tenant=queue)
        requests = {run.id: await request_of(run) for run in (own, second, *others)}
        await tab.goto(f"{url}/#view=inbox")
        await log_in(tab, "ann")
        await expect(tab.locator("#waiting")).to_have_text("2")
        await expect(tab.locator("#visitor")).to_contain_text(f"ann@example.com: approve, {queue}")
        await expect(tab.locator("main")).not_to_contain_text("globex")
        for other in others:
            await show(tab, url, other)
            await expect(tab.locator("main")).to_contain_text("There is no run")
            assert await status_of(tab, "api/run/approve", {"id": other.id, "request": requests[other.id].id}) == 404
            await other.cancel()
        await show(tab, url, own)
        await button(tab, "Approve").click()
        await expect(outcome(tab)).to_contain_text("ann@example.com")
        as_another = {"id": second.id, "request": requests[second.id].id, "by": "the boss"}
        assert await status_of(tab, "api/run/approve", as_another) == 200
        assert (await second.outcome()).result.by == "ann@example.com"
        assert await status_of(tab, "api/run/cancel", {"id": own.id}) == 403


async def test_session_that_is_forged_expired_or_logged_out_is_refused(tab, logging_in, monkeypatch):
    async with logging_in() as (url, _):
        await tab.goto(url)
        await log_in(tab, "vic")
        await expect(button(tab, "Log out")).to_be_visible()
        (real,) = [one for one in await tab.context.cookies() if one["name"].startswith("goalward-session")]
        assert real["httpOnly"]
        data, signature = real["value"].strip('"').split(".", 1)
        session = json.loads(base64.b64decode(data))
        session["person"]["role"] = "operate"
        forged = f"{base64.b64encode(json.dumps(session).encode()).decode()}.{signature}"
        for value, status in ((forged, 401), (real["value"], 200)):
            await tab.context.add_cookies([real | {"value": value}])
            assert await status_of(tab, "api/runs") == status
        with monkeypatch.context() as later:
            later.setattr(login, "time", type("Clock", (), {"time": staticmethod(lambda: time.time() + 3601)}))
            assert await status_of(tab, "api/runs") == 401
            await expect(tab.get_by_role("link", name="Log in")).to_be_visible()
        await button(tab, "Log out").click()
        await expect(tab.get_by_role("link", name="Log in")).to_be_visible()
        assert await status_of(tab, "api/runs") == 401
        await tab.get_by_role("link", name="Log in").click()
        await log_in(tab, "nobody")
        await expect(tab.locator("body")).to_contain_text('You are not let in: the claim "goalward_role"')
        async with talking_to(url) as http:
            assert (await http.get("/login/done?code=1&state=2")).status_code == 401
            assert (await http.get("/api/runs")).status_code == 401
            assert (await http.get("/api/runs", headers={"Authorization": f"Bearer {TOKEN}"})).status_code == 200


async def test_bad_id_token_logs_nobody_in(tab, logging_in):
    async with logging_in() as (url, _):
        for name in BAD_TOKENS:
            await tab.goto(url)
            await log_in(tab, name)
            await expect(tab.locator("body")).to_contain_text("the provider's answer was refused")
            assert await status_of(tab, "/api/runs") == 401


async def test_host_mounts_the_cockpit_behind_its_own_login(page, serving, queue):
    def access(request: Request):
        if "user" not in request.cookies:
            raise HTTPException(401, "Log in to the shop first.")
        return CockpitAccess(request.cookies["user"], role="operate", tenants=[f"{queue}-1", f"{queue}-2"])

    async with serving(payer) as client:
        app = FastAPI()
        app.mount("/cockpit", cockpit([payer], lambda: client, access=access))
        async with serving_http(app) as url:
            await page.goto(f"{url}/cockpit")
            await expect(page.locator("#trouble")).to_contain_text("Log in to the shop first.")
            await page.context.add_cookies([{"name": "user", "value": "olga", "url": url}])
            await page.get_by_label("Show the tenant").select_option(f"{queue}-2")
            await expect(page.get_by_label("Tenant", exact=True)).to_have_value(f"{queue}-2")
            await page.get_by_label("Show the tenant").select_option(f"{queue}-1")
            await expect(page.get_by_label("Tenant", exact=True)).to_have_value(f"{queue}-1")
            await page.get_by_label("Tenant", exact=True).select_option(f"{queue}-2")
            await region(page, "Start a run").get_by_label("Text").fill("rent")
            await button(page, "Start run").click()
            await button(page, "Approve").click()
            await expect(outcome(page)).to_contain_text("olga")
            assert f"tenant%3D{queue}-2%3A" in page.url
            free = {"agent": payer.name, "input": {"text": "a"}, "options": {"tenant": f"{queue}-1", "prices": {}}}
            assert await status_of(page, "api/runs", free) == 403


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({"r": ["view", "x", "operate"], "t": "*"}, ("7", "operate", "*")),
        ({"r": "view", "t": "acme", "email": "a@b.c", "name": "The Boss"}, ("7", "view", ("acme",))),
        ({"r": "view", "t": ["a", "b"], "email": "a@b.c", "email_verified": True}, ("a@b.c", "view", ("a", "b"))),
        ({"r": "admin", "t": "*"}, "none of view"),
        ({"r": "operate"}, "names no tenant"),
        ({"r": "operate", "t": "a b"}, "A tenant's name is"),
        ({"r": "operate", "t": [f"tenant-{n}" for n in range(300)]}, "than a cookie holds"),
    ],
)
def test_claims_give_no_more_than_they_say(claims, expected):
    if isinstance(expected, str):
        with pytest.raises(GoalwardError, match=expected):
            access_from(claims | {"sub": "7"}, "r", "t")
    else:
        assert tuple(vars(access_from(claims | {"sub": "7"}, "r", "t")).values()) == expected


async def test_cockpit_with_half_a_login_does_not_start(serving, monkeypatch):
    with pytest.raises(DefinitionError, match="access= takes"):
        cockpit([], lambda: None)
    monkeypatch.setenv("GOALWARD_OIDC_CLIENT_ID", "cockpit")
    async with serving(payer) as client:
        with pytest.raises(GoalwardError, match="all three"):
            await running_cockpit(client, [], "127.0.0.1", 0).__aenter__()

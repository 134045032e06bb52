"""On any address but the usual loopback, the cockpit needs its token."""

import re

from playwright.async_api import expect

from goalward.examples import analyzer
from goalward.serving.cockpit.server import running_cockpit

from .kit import button, outcome, talking_to

OTHER = "127.0.0.2"


async def test_printed_link_logs_in_and_nothing_else_does(page, serving, processes, queue):
    cockpit = await processes.start("cockpit", "--host", OTHER, "--port", "0", "--task-queue", queue).says("token=")
    link, url, token = re.search(r"((http://\S+)/\?token=(\S+))", cockpit.output).groups()
    async with serving(analyzer.agent), talking_to(url) as http:
        wrong = [await http.get(path) for path in ("/", "/api/runs", "/?token=x", f"/api/facts?token={token}")]
        wrong.append(
            await http.post("/api/run/approve", json={"id": "a"}, headers={"Authorization": "Bearer é".encode()})
        )
        assert {response.status_code for response in wrong} == {401}
        assert (await http.get("/api/runs", headers={"Authorization": f"Bearer {token}"})).status_code == 200
        assert (await http.get("/icon.svg")).status_code == 200
        await page.goto(link)
        await page.get_by_label("Agent").select_option("analyzer")
        await page.locator("#launcher").get_by_label("text", exact=True).fill("a b")
        await button(page, "Start run").click()
        await expect(outcome(page)).to_contain_text("Result")
        assert token not in page.url and await page.evaluate("document.cookie") == ""


async def test_token_of_the_settings_is_needed_on_loopback_too_and_is_not_printed(serving, monkeypatch):
    monkeypatch.setenv("GOALWARD_COCKPIT_TOKEN", token := "t" * 20)
    async with (
        serving(analyzer.agent) as client,
        running_cockpit(client, [], "127.0.0.1", 0) as url,
        talking_to(url) as http,
    ):
        headers = ({}, {"Authorization": f"Bearer {token}"})
        assert [(await http.get("/api/agents", headers=one)).status_code for one in headers] == [401, 200]
        assert token not in url

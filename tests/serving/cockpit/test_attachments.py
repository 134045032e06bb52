"""A file from the form to the model, and its preview, in real Chromium."""

import httpx2
from playwright.async_api import expect
from pydantic import BaseModel

from goalward import Agent, Attachment, Context
from support.files import png, times_in
from support.messages import Report, one_action

NAME = "<img src=x onerror=window.hacked=1>.jpg"


async def nothing(ctx): ...


class Claim(BaseModel):
    photo: Attachment
    more: list[Attachment] = []


async def test_file_is_given_in_the_form_and_shown_in_the_run(page, cockpit, model):
    agent, photo = Agent("claims"), png(700)

    @agent.action
    async def judge(claim: Claim, ctx: Context) -> Report:
        ctx.spend(0.25, "OCR")
        return Report(text=(await ctx.llm.chat(["Broken?", claim.photo])).text)

    agent.goal("judged", Report)
    model.say("It is broken.")
    async with cockpit(agent) as (url, _):
        await page.goto(url)
        await page.get_by_role("button", name="Start run").click()
        await expect(page.get_by_role("alert").first).to_contain_text("photo")
        await page.get_by_label("photo").set_input_files({"name": NAME, "mimeType": "image/jpeg", "buffer": photo})
        await expect(page.get_by_label("photo")).to_have_attribute("data-ready", "true")
        await page.get_by_role("button", name="Start run").click()
        await expect(page.get_by_role("region", name="Outcome")).to_contain_text("It is broken.")
        await expect(page.get_by_text("Spent $0.25: OCR")).to_be_visible()
        await page.locator(".step summary").first.click()
        await page.locator(".call.model summary").click()
        await expect(page.locator(".step figcaption")).to_have_text([f"{NAME}, image/png, 1.4 MiB"] * 2)
        await expect(page.locator(".call.model img")).to_have_js_property("naturalWidth", 700)
        await expect(page.locator("body")).not_to_contain_text("goalward_stored")
    assert times_in(model.requests, photo) == 1


async def test_only_plain_images_are_served_for_display(cockpit):
    page = Attachment(b"<script>alert(1)</script>", "text/html")
    async with cockpit(one_action(nothing)) as (url, client), httpx2.AsyncClient(trust_env=False) as http:
        location = (await client.connection.values.put(page.to_json()))["data"]["$goalward_stored"]["location"]
        for kind in ("text/html", "image/svg+xml"):
            got = await http.get(f"{url}/api/attachment", params={"location": location, "media_type": kind})
            assert (got.content, got.headers["content-type"]) == (page.data, "application/octet-stream")
        assert (await http.get(f"{url}/api/attachment", params={"location": "0" * 64})).status_code == 404

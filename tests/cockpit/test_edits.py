"""An approver changes a tool call's arguments, in real Chromium."""

from urllib.parse import quote

from playwright.async_api import expect

from goalward import tool
from support.messages import Ask, one_action


@tool(side_effect=True, approval=True, on_denial="tell_model")
def refund(amount: int) -> str:
    """Pay back."""
    return f"refunded {amount}"


async def test_edit_that_does_not_fit_is_refused_and_one_that_does_is_shown(page, cockpit, queue):
    async with cockpit(agent := one_action(lambda ctx: ctx.call(refund, amount=250), queue)) as (url, client):
        run = await client.conversation(agent, "a/b").send(Ask())
        await page.goto(f"{url}/#run={quote(run.id, safe='')}")
        card = page.get_by_role("region", name="Approval needed")
        await expect(card).to_contain_text("The model is told of a denial")
        for amount in ('"all"', "100"):
            await card.get_by_label("Changes, if you approve").fill(f'{{"amount": {amount}}}')
            await card.get_by_role("button", name="Approve").click()
            if amount != "100":
                await expect(card.get_by_role("alert")).to_contain_text("valid integer")
        await expect(page.get_by_role("region", name="Outcome")).to_contain_text("refunded 100")
        await expect(page.get_by_text('Changed: {"amount":100}')).to_be_visible()

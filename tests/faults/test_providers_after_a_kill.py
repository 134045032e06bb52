"""For each API, a run with a tool loop, thinking and attachments loses its worker in the middle, and ends right."""

import pytest

from goalward import Attachment
from support.files import pdf, png, times_in
from support.model_server import Hold, tool_call
from support.provider_servers import APIS, INPUT
from support.waiting import failed_checks, replay, until

APP = """
    from pydantic import BaseModel
    from goalward import *
    class Claim(BaseModel): photo: Attachment
    class Verdict(BaseModel): text: str
    agent = Agent("claims", supervision=Fail())
    @tool
    def policy(part: int) -> Attachment:
        "A part of the policy."
        with open("looked-up", "a") as log: log.write(str(part))
        return Attachment.from_path("policy.pdf")
    @agent.action
    async def judge(claim: Claim, ctx: Context) -> Verdict:
        await ctx.spend(1, "OCR")
        return Verdict(text=(await ctx.llm.chat(["Covered?", claim.photo], tools=[policy])).text)
    agent.goal("judged", Verdict)
"""


@pytest.mark.parametrize("api", list(APIS))
async def test_run_goes_on_with_its_signatures_and_files(client, provider, processes, tmp_path, api):
    server, photo = provider(api), Attachment(png(300), "image/png")
    (tmp_path / "policy.pdf").write_bytes(policy := pdf())
    server.say([tool_call("policy", part=1)], cut_off := Hold(), [tool_call("policy", part=2)], "Covered.")
    worker = await processes.worker(processes.write(APP))
    run = await client.start("claims", {"photo": photo}, model=server.model, budget_usd=5)
    await until(cut_off.reached.is_set, 120)
    worker.kill()
    await processes.worker("app.py")
    outcome = await run.outcome()
    assert (outcome.result, server.refusals, failed_checks(outcome.trace)) == ({"text": "Covered."}, [], [])
    assert len(server.requests) == 4
    assert [times_in(server.requests[-1], data) for data in (photo.data, policy)] == [1, 2]
    assert (tmp_path / "looked-up").read_text() == "12"
    assert outcome.usage.input_tokens == 3 * INPUT and 1 < outcome.usage.cost_usd < 1.1
    await replay(client, run)

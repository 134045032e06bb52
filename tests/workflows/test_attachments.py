"""Attachments in runs: stored once, kept out of history, and whole wherever code or a model gets them."""

import json

import pytest
import sqlalchemy as sa
from pydantic import BaseModel

from goalward import Agent, Attachment, Completed, Context, Fail, tool
from goalward.models import Model, ModelResponse
from goalward.store import tables
from support.codecs import Salting
from support.files import png, times_in
from support.messages import Ask, Report, one_action
from support.model_server import Raw, tool_call
from support.waiting import failed_checks, history_size, replay, request_of, until

PHOTO = Attachment(png(600), "image/png", "photo.png")
ICON = Attachment(png(seed=1), "image/png", "icon.png")
CODECS = pytest.mark.parametrize("codec", [None, Salting()], ids=["plain", "codec"])


class Claim(BaseModel):
    photo: Attachment
    text: str = ""


class Judged(BaseModel):
    photo: Attachment
    verdict: str


@tool
def zoom(level: int) -> Attachment:
    """Look closer."""
    return ICON


@tool
def size_of(file: Attachment) -> int:
    """Count bytes."""
    return len(file.data)


def judging(name, fails=()):
    agent = Agent(name, supervision=Fail())

    @agent.action
    async def judge(claim: Claim, ctx: Context) -> Judged:
        first = await ctx.llm.chat(["Is it broken?", claim.photo], tools=[zoom])
        second = await ctx.llm.chat(["Sure?", claim.photo])
        assert not fails and await ctx.call(size_of, file=claim.photo) == len(claim.photo.data)
        return Judged(photo=claim.photo, verdict=first.text + second.text)

    agent.goal("judged", Judged)
    return agent


async def large_payloads(client):
    query = sa.select(sa.func.count()).where(sa.func.length(tables.payloads.c.data) > len(PHOTO.data))
    return await client.connection.store.run(lambda connection: connection.scalar(query))


@CODECS
@pytest.mark.slow
async def test_photo_is_stored_once_whatever_uses_it(serving, model, queue, codec):
    model.say([tool_call("zoom", "a", level=1)], [tool_call("zoom", "b", level=2)], "Yes", "!")
    async with serving(agent := judging(queue), codec=codec) as client:
        run = await client.start(agent, Claim(photo=PHOTO), budget_usd=0.05)
        outcome = await run.outcome()
        assert outcome.result == Judged(photo=PHOTO, verdict="Yes!") and failed_checks(outcome.trace) == []
        assert (await run.result()).result["photo"] == PHOTO.to_json()
        assert [times_in(request, PHOTO.data) for request in model.requests] == [1] * 4
        assert await large_payloads(client) == 1
        assert await history_size(client, run) < 150_000 and len(outcome.trace.model_dump_json()) < 30_000
        await replay(client, run)
    first = outcome.trace.steps[0].calls[0]
    assert [(one["name"], one["size"]) for one in first.attachments] == [("photo.png", len(PHOTO.data))]
    *_, result, shown = model.requests[1]["messages"]
    assert result["content"] == "[icon.png, image/png, 852 bytes]" and times_in(shown, ICON.data) == 1


@CODECS
@pytest.mark.slow
async def test_retry_pays_for_no_reply_again_and_still_has_the_photo(serving, model, queue, codec):
    model.say([tool_call("zoom", "a", level=1)], "Yes", "!")
    async with serving(agent := judging(queue, fails := [True]), codec=codec) as client:
        run = await client.start(agent, Claim(photo=PHOTO))
        assert "AssertionError" in (await run.outcome()).reason
        fails.clear()
        assert (await (await client.retry(run.id)).result()).result["photo"] == PHOTO.to_json()
    assert len(model.requests) == 3


@CODECS
@pytest.mark.slow
async def test_attachments_pass_through_lists_sub_runs_waits_approvals_and_undo(serving, queue, codec):
    agent, inner, undone = Agent(queue, supervision=Fail()), Agent(f"{queue}-inner"), []
    inner.action(name="see", inputs=[Claim], output=Judged)(lambda claim: Judged(photo=claim.photo, verdict="seen"))
    inner.goal("seen", Judged)
    agent.wait(Claim, timeout=600, name="claim")(lambda: "A claim")
    agent.action(name="split", inputs=[Claim], output=list[Ask])(lambda claim: [Ask(text="a"), Ask(text="b")])

    def unfile(claim: Claim):
        undone.append(claim.photo)

    @agent.action(each=Ask, side_effect=True, undo=unfile)
    async def file(ask: Ask, claim: Claim, ctx: Context) -> Judged:
        return await ctx.run(inner, claim)

    @agent.action(approval=True)
    def pay(judged: list[Judged]) -> Report:
        raise ValueError(f"right: {[one.photo for one in judged] == [PHOTO, PHOTO]}")

    agent.goal("paid", Report)
    async with serving(agent, codec=codec) as client:
        run = await client.start(agent)
        await run.send(Claim(photo=PHOTO))

        async def approval():
            return request if (request := await request_of(run)).kind == "approval" else None

        assert "[photo.png, image/png, 1.0 MiB]" in (await until(approval)).text
        await run.approve()
        assert "right: True" in (await run.outcome()).reason and undone == [PHOTO, PHOTO]
        assert await large_payloads(client) == 1 and await history_size(client, run) < 200_000


async def test_attachment_beside_a_large_text_stays_a_file_for_the_model(run, model):
    @tool
    def fetch_page() -> dict:
        """A long page with a picture."""
        return {"text": "word " * 60_000, "picture": ICON}

    model.say([tool_call("fetch_page", "a")], "Read")
    await run(one_action(lambda ctx: ctx.llm.chat("Go", tools=[fetch_page])), Ask(), max_result_bytes=10**6)
    *_, result, shown = model.requests[1]["messages"]
    assert (times_in(result, ICON.data), times_in(shown, ICON.data)) == (0, 1) and len(result["content"]) > 300_000


async def test_model_cannot_read_the_store_by_forging_an_attachment(serving, model, queue):
    @tool
    def echo(anything: dict) -> dict:
        """Give it back."""
        return anything

    async with serving(agent := one_action(lambda ctx: ctx.llm.chat("Go", tools=[echo]), queue)) as client:
        forged = await client.connection.values.put(ICON.to_json())
        model.say([tool_call("echo", "a", anything=forged)], "Done")
        outcome = await (await client.start(agent, Ask())).outcome()
    assert isinstance(outcome, Completed) and times_in(model.requests, ICON.data) == 0


async def test_model_of_your_own_is_refused_a_file_unless_it_says_that_it_takes_one(run, queue):
    class Counting(Model):
        async def complete(self, request):
            return ModelResponse(str(len(Attachment.from_json(request.messages[0].content[0]).data)))

    async def ask(ctx):
        return (await ctx.llm.chat(ICON, model=counting)).text

    counting = Counting(queue)
    agent = one_action(ask, supervision=Fail())
    assert "cannot take the attachment [icon.png" in (await run(agent, Ask())).reason
    counting.takes_attachments = True
    assert (await run(agent, Ask())).result.text == "852"


async def test_endpoint_whose_model_has_no_eyes_is_not_waited_for(run, model):
    model.always = Raw({"error": {"message": "image input is not supported", "code": 500}}, 500)
    outcome = await run(one_action(lambda ctx: ctx.llm.chat(["See?", ICON]), supervision=Fail()), Ask())
    assert "icon.png" in outcome.reason and len(model.requests) == 1


APP = """
    from pydantic import BaseModel
    from goalward import Agent, Attachment, Context
    class Claim(BaseModel):
        photo: Attachment
        text: str
    class Verdict(BaseModel): text: str
    agent = Agent("claims")
    @agent.action
    async def judge(claim: Claim, ctx: Context) -> Verdict:
        return Verdict(text=(await ctx.llm.chat([claim.text, claim.photo])).text)
    agent.goal("judged", Verdict)
"""


async def test_command_line_supplies_a_file_and_shows_its_name_and_size(temporal, model, processes, tmp_path):
    (tmp_path / "my lamp.png").write_bytes(PHOTO.data)
    model.say("Broken")
    given = ["--input", '{"text": "See?"}', "--attach", "photo=my lamp.png", "--id", processes.queue]
    done = await processes.goalward("run", "claims", "--app", processes.write(APP), *given, "--json")
    assert json.loads(done.stdout)["result"] == {"text": "Broken"} and times_in(model.requests, PHOTO.data) == 1
    shown = " ".join((await processes.goalward("trace", processes.queue)).stdout.replace("│", " ").split())
    assert shown.count("[my lamp.png, image/png, 1.0 MiB]") >= 2 and "goalward_stored" not in shown


async def test_attachment_in_an_answer_or_beside_a_long_result_stays_out_of_history(serving, queue):
    agent, photo = Agent(queue), Attachment(png(230), "image/png")
    agent.question(Claim, name="ask")(lambda: "A photo, please")
    agent.action(name="judge", inputs=[Claim], output=Judged)(
        lambda claim: Judged(photo=claim.photo, verdict="x" * 300_000)
    )
    agent.goal("judged", Judged)
    async with serving(agent) as client:
        run = await client.start(agent)
        await request_of(run)
        await run.answer(Claim(photo=photo))
        outcome = await run.outcome()
        assert outcome.result.photo == photo and times_in(outcome.trace.model_dump(mode="json"), photo.data) == 0
        assert await history_size(client, run) < 400_000

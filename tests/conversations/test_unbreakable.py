"""No message, reply or change of account leaves a conversation stuck for good."""

import pytest
from pydantic import BaseModel

from goalward import Agent, Attachment, Completed, Context, Fail, tool
from support.files import png
from support.messages import Report
from support.model_server import Raw, completion, tool_call

from .kit import say, talker


class Message(BaseModel):
    text: str = ""
    files: list[Attachment] = []


def reader(name, **options):
    agent = Agent(name, supervision=Fail(), **options)

    @agent.action
    async def reply(message: Message, ctx: Context) -> Report:
        return Report(text=(await ctx.conversation.chat([message.text, *message.files])).text)

    agent.goal("answered", Report)
    return agent


@tool
def silent() -> str:
    """Say nothing."""
    return " \n"


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
@pytest.mark.slow
async def test_no_blank_text_is_sent_back(serving, provider, queue, api):
    server = provider(api)
    server.say(lambda request: server.write(request, "signed", "\n\n", [("a", "silent", {})]), "Done.", "Yes.", "Hm.")
    server.signatures.add("signed")
    async with serving(agent := talker(queue, model=server.model, tools=[silent], system=" ")) as client:
        said = [(await say(client.conversation(agent, "c"), text)).result.text for text in ("Hi", " ", "More")]
    assert (said, server.refusals) == (["Done.", "Yes.", "Hm."], [])


@pytest.mark.slow
async def test_image_with_no_text_is_taken_by_bedrock(serving, provider, queue):
    server = provider("bedrock")
    server.always = "A lamp."
    async with serving(agent := reader(queue, model=server.model)) as client:
        chat = client.conversation(agent, "c")
        for message in (Message(files=[Attachment(png(), "image/png")]), Message(text="And?")):
            assert isinstance(await (await chat.send(message)).outcome(), Completed)
    assert server.refusals == []


@pytest.mark.parametrize("api", ["responses", "anthropic", "google", "bedrock"])
@pytest.mark.slow
async def test_reasoning_of_another_account_is_left_out(serving, provider, queue, api):
    server = provider(api)
    server.say([tool_call("silent", "a")], "One.", "Two.", "Three.")
    async with serving(agent := talker(queue, model=server.model, tools=[silent])) as client:
        await say(chat := client.conversation(agent, "c"), "Hi")
        server.signatures.clear()
        server.signature_of_call.clear()
        assert [(await say(chat, "More")).result.text for _ in range(2)] == ["Two.", "Three."]
    assert set(server.refusals) == {"invalid signature"}


async def test_file_that_a_new_model_refuses_is_left_out_of_later_turns(serving, model, queue):
    model.say("A lamp.")
    model.always = lambda request: (
        Raw({"error": "image input is not supported"}, 400) if "image_url" in str(request) else "Yes."
    )
    async with serving(agent := reader(queue)) as client:
        chat = client.conversation(agent, "c")
        await (await chat.send(Message(text="See", files=[Attachment(png(), "image/png")]))).outcome()
        assert (await (await chat.send(Message(text="Still there?"))).outcome()).result.text == "Yes."


async def test_words_that_a_filter_refuses_do_not_fail_later_turns(serving, model, queue):
    model.always = lambda request: Raw(completion("", finish="content_filter")) if "rude" in str(request) else "Hello."
    async with serving(agent := talker(queue)) as client:
        assert not isinstance(await say(chat := client.conversation(agent, "c"), "Something rude"), Completed)
        assert (await say(chat, "Sorry")).result.text == "Hello."

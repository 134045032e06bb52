"""An agent that chats, and ways to read AG-UI's events."""

from pydantic import BaseModel

from goalward import Agent, Attachment, Context, Fail, tool
from support.messages import Report


class Message(BaseModel):
    text: str
    files: list[Attachment] = []


@tool(side_effect=True, approval=True, on_denial="tell_model")
def refund(amount: int) -> str:
    """Pay back."""
    return f"refunded {amount}"


def talker(name, tools=()):
    agent = Agent(name, supervision=Fail())

    @agent.action
    async def reply(message: Message, ctx: Context) -> Report:
        if message.text == "private":
            return Report(text=f"Canned, after {len((await ctx.llm.chat('classify')).text)}")
        return Report(text=(await ctx.conversation.chat([message.text, *message.files], tools=tools)).text)

    agent.goal("answered", Report)
    return agent


def kinds(events):
    return [event["type"] for event in events]


def text(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


def answer(interrupt, payload, status="resolved"):
    return {"interruptId": interrupt["id"], "status": status, "payload": payload}

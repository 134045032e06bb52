"""An agent that chats, and ways to read what its model was sent."""

from goalward import Agent, Context, Fail
from support.messages import Ask, Report


def talker(name, *, system="Be kind.", tools=(), before=None, after=None, **options):
    """`before` and `after` are awaited with the input and the context, around the one call."""
    agent = Agent(name, **{"supervision": Fail(), **options})

    @agent.action
    async def reply(ask: Ask, ctx: Context) -> Report:
        if before:
            await before(ask, ctx)
        said = await ctx.conversation.chat(ask.text, system=ctx.tags.get("system", system), tools=tools)
        if after:
            await after(ask, ctx)
        return Report(text=said.text)

    agent.goal("answered", Report)
    return agent


def echo(request):
    return f"re {request['messages'][-1]['content']}"


def texts(messages):
    return [message["content"] if isinstance(message, dict) else message.content for message in messages]


def is_valid(messages):
    """Whether a user speaks first, and each tool call has its result right after it."""
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return False
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return False
        else:
            waiting = [call["id"] for call in message.get("tool_calls", ())]
    return not waiting and next(one["role"] for one in messages if one["role"] != "system") == "user"


async def say(chat, text, **options):
    return await (await chat.send(Ask(text=text), **options)).outcome()

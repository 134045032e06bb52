"""Goalward, with default settings."""

import asyncio
import os

from pydantic import BaseModel

from goalward import Agent, Context, serve, tool


class Task(BaseModel):
    prompt: str
    calls: int = 1


class Answer(BaseModel):
    text: str


@tool
async def fetch(size: int) -> str:
    """Fetch."""
    return os.urandom(size // 2).hex()


agent = Agent("bench", model="gpt-4o-mini")


@agent.action
async def answer(task: Task, ctx: Context) -> Answer:
    return Answer(text=(await ctx.llm.chat(task.prompt, tools=[fetch])).text)


fan_out = Agent("fan-out", model="gpt-4o-mini")


@fan_out.action
async def answer_all(task: Task, ctx: Context) -> Answer:
    replies = await asyncio.gather(*(ctx.llm.chat(task.prompt) for _ in range(task.calls)))
    return Answer(text="".join(reply.text for reply in replies))


chat = Agent("chat", model="gpt-4o-mini")


@chat.action
async def reply(task: Task, ctx: Context) -> Answer:
    return Answer(text=(await ctx.conversation.chat(task.prompt, tools=[fetch])).text)


agent.goal("answered", Answer)
chat.goal("answered", Answer)
fan_out.goal("answered", Answer)

if __name__ == "__main__":
    asyncio.run(serve([agent, fan_out, chat], task_queue=os.environ["QUEUE"]))

"""Goalward, with default settings but for the limits that 100 turns need."""

import asyncio
import os

from pydantic import BaseModel

from goalward import Agent, Context, serve, tool


class Task(BaseModel):
    prompt: str


class Answer(BaseModel):
    text: str


@tool
async def fetch(size: int) -> str:
    """Fetch."""
    return os.urandom(size // 2).hex()


agent = Agent("bench", model="gpt-4o-mini", max_turns=2000, max_tool_calls=2000)


@agent.action
async def answer(task: Task, ctx: Context) -> Answer:
    return Answer(text=(await ctx.llm.chat(task.prompt, tools=[fetch])).text)


agent.goal("answered", Answer)

if __name__ == "__main__":
    asyncio.run(serve(agent, task_queue=os.environ["QUEUE"]))

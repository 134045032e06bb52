"""Goalward's declared agent, with default settings but for the limits that 10,000 turns need."""

import asyncio
import os

from with_goalward import Task, fetch

from goalward import Agent, serve

LIMITS = {"max_turns": 20_000, "max_tool_calls": 20_000}
agent = Agent("bench", system="", tools=[fetch], input=Task, model="gpt-4o-mini", **LIMITS)

if __name__ == "__main__":
    asyncio.run(serve(agent, task_queue=os.environ["QUEUE"]))

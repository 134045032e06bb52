"""The OpenAI Agents SDK on Temporal, with default settings but for the turn limit, and with tracing off."""

import asyncio
import os
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    from agents import Agent, OpenAIProvider, Runner, set_tracing_disabled
    from temporalio import openai_agents
    from temporalio.client import Client
    from temporalio.worker import Worker


@activity.defn
async def fetch(size: int) -> str:
    """Fetch."""
    return os.urandom(size // 2).hex()


@workflow.defn(name="bench")
class Bench:
    @workflow.run
    async def run(self, task: dict[str, str]) -> str:
        tools = [openai_agents.workflow.activity_as_tool(fetch, start_to_close_timeout=timedelta(seconds=60))]
        # With this version of openai, the plugin cannot carry a prompt that is a plain string.
        prompt: Any = [{"role": "user", "content": [{"type": "input_text", "text": task["prompt"]}]}]
        result = await Runner.run(Agent(name="bench", model="gpt-4o-mini", tools=tools), prompt, max_turns=2000)
        return str(result.final_output)


async def main() -> None:
    set_tracing_disabled(True)
    plugin = openai_agents.OpenAIAgentsPlugin(model_provider=OpenAIProvider(use_responses=False))
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[plugin])
    await Worker(client, task_queue=os.environ["QUEUE"], workflows=[Bench], activities=[fetch]).run()


if __name__ == "__main__":
    asyncio.run(main())

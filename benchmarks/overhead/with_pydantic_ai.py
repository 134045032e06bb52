"""pydantic-ai on Temporal, with default settings but for the request limit that 100 turns need."""

import asyncio
import os

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    # Imported first inside the workflow, these take long enough on a slow machine to count as a deadlock.
    import pydantic_ai.models.openai
    import pydantic_ai.providers.openai  # noqa: F401
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
    from temporalio.client import Client
    from temporalio.worker import Worker

agent = Agent("openai-chat:gpt-4o-mini", name="bench", capabilities=[TemporalDurability()])


@agent.tool_plain
async def fetch(size: int) -> str:
    """Fetch."""
    return os.urandom(size // 2).hex()


@workflow.defn(name="bench")
class Bench:
    @workflow.run
    async def run(self, task: dict[str, str]) -> str:
        return str((await agent.run(task["prompt"], usage_limits=UsageLimits(request_limit=2000))).output)


async def main() -> None:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[PydanticAIPlugin()])
    await Worker(client, task_queue=os.environ["QUEUE"], workflows=[Bench], plugins=[AgentPlugin(agent)]).run()


if __name__ == "__main__":
    asyncio.run(main())

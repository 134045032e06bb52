"""The yardstick: a hand-written Temporal workflow that loops over a model and a tool."""

import asyncio
import json
import os
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import openai
    from temporalio.client import Client
    from temporalio.worker import Worker

PARAMETERS = {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}
TOOLS: Any = [{"type": "function", "function": {"name": "fetch", "description": "Fetch.", "parameters": PARAMETERS}}]
TIMEOUT = timedelta(seconds=60)


class Activities:
    def __init__(self) -> None:
        self.model = openai.AsyncOpenAI(max_retries=0)

    @activity.defn
    async def chat(self, messages: list[Any]) -> dict[str, Any]:
        reply = await self.model.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
        return reply.choices[0].message.model_dump(exclude_none=True)

    @activity.defn
    async def fetch(self, size: int) -> str:
        return os.urandom(size // 2).hex()


@workflow.defn(name="bench")
class Bench:
    @workflow.run
    async def run(self, task: dict[str, str]) -> str:
        messages: list[Any] = [{"role": "user", "content": task["prompt"]}]
        while True:
            reply = await workflow.execute_activity_method(Activities.chat, messages, start_to_close_timeout=TIMEOUT)
            if not reply.get("tool_calls"):
                return str(reply["content"])
            messages.append(reply)
            for call in reply["tool_calls"]:
                size = json.loads(call["function"]["arguments"])["size"]
                result = await workflow.execute_activity_method(Activities.fetch, size, start_to_close_timeout=TIMEOUT)
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


async def main() -> None:
    client, own = await Client.connect(os.environ["TEMPORAL_ADDRESS"]), Activities()
    await Worker(client, task_queue=os.environ["QUEUE"], workflows=[Bench], activities=[own.chat, own.fetch]).run()


if __name__ == "__main__":
    asyncio.run(main())

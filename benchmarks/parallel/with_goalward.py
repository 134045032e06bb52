"""Each task graph as an agent: an action for each task, which takes the outputs of the tasks that it comes after."""

import asyncio
import json
import sys
from pathlib import Path

from pydantic import create_model

from goalward import Agent, serve

Start, Done = create_model("Start"), create_model("Done")


def agent_for(name: str, tasks: list[dict]) -> Agent:
    agent = Agent(name, max_parallel=256, max_steps=1000)
    outputs = [create_model(f"Output{position}") for position in range(len(tasks))]

    def declare(action: str, inputs: list[type], output: type, seconds: float) -> None:
        async def work(*_: object) -> object:
            await asyncio.sleep(seconds)
            return output()

        agent.action(name=action, inputs=inputs, output=output)(work)

    for position, task in enumerate(tasks):
        declare(f"task {position}", [outputs[n] for n in task["after"]] or [Start], outputs[position], task["seconds"])
    awaited = {position for task in tasks for position in task["after"]}
    declare("finish", [output for position, output in enumerate(outputs) if position not in awaited], Done, 0)
    agent.goal("done", Done)
    return agent


if __name__ == "__main__":
    graphs = json.loads(Path(sys.argv[1]).read_text())
    asyncio.run(serve([agent_for(name, tasks) for name, tasks in graphs.items()], task_queue="parallel"))

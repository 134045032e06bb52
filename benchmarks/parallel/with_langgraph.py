"""One task graph as a LangGraph graph, in process and with no checkpointer. Prints the seconds that it takes."""

import asyncio
import json
import operator
import sys
import time
from pathlib import Path
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph


class State(TypedDict):
    done: Annotated[list[int], operator.add]


async def main(tasks: list[dict]) -> None:
    graph = StateGraph(State)

    def declare(position: int, seconds: float) -> None:
        async def work(state: State) -> State:
            await asyncio.sleep(seconds)
            return {"done": [position]}

        graph.add_node(f"task {position}", work)

    for position, task in enumerate(tasks):
        declare(position, task["seconds"])
    for position, task in enumerate(tasks):
        graph.add_edge([f"task {n}" for n in task["after"]] or START, f"task {position}")
    compiled, began = graph.compile(), time.perf_counter()
    state = await compiled.ainvoke({"done": []}, {"recursion_limit": 1000})
    seconds = time.perf_counter() - began
    if sorted(state["done"]) != list(range(len(tasks))):
        raise SystemExit("LangGraph did not run each task once.")
    print(seconds)


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())[sys.argv[2]]))

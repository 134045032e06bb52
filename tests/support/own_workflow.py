"""A user's own workflow, which Temporal's sandbox imports anew for each run."""

from dataclasses import dataclass

from temporalio import workflow

from goalward.temporal import run_agent


@dataclass
class Wish:
    text: str


@dataclass
class Summary:
    text: str

    def __post_init__(self):
        if self.text.startswith("too long"):
            raise ValueError("it is too long")


@workflow.defn
class Order:
    @workflow.run
    async def run(self, agent: str, text: str) -> str:
        summary = await run_agent(agent, Wish(text), result_type=Summary, task_queue=agent, tags={"user": "ada"})
        return f"{type(summary).__name__}: {summary.text}"


@workflow.defn
class PlainOrder:
    """It gives no option that the first release lacks."""

    @workflow.run
    async def run(self, agent: str, text: str) -> str:
        return (await run_agent(agent, Wish(text), result_type=Summary, task_queue=agent)).text

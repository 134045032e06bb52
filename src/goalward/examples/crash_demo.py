"""The agent that `goalward demo` crashes. Its stand-in model keeps a log of the calls that it was paid for."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from goalward import Agent, Context
from goalward.models import Model, ModelRequest, ModelResponse, Price

CALL_LOG = Path("model-calls.log")
SECTIONS = ("opening", "middle", "ending")


class Topic(BaseModel):
    name: str


class Notes(BaseModel):
    text: str


class Report(BaseModel):
    sections: list[str]


class StandIn(Model):
    """A model that logs each call and never answers the second. The demo kills the worker while that one hangs."""

    async def complete(self, request: ModelRequest) -> ModelResponse:
        section = request.messages[-1].text.split()[2]
        with CALL_LOG.open("a") as log:
            print(section, file=log)
        if len(CALL_LOG.read_text().split()) == 2:
            await asyncio.Event().wait()
        return ModelResponse(f"The {section}.", input_tokens=12, output_tokens=3)


agent = Agent("crash-demo", model=StandIn("demo-stand-in", price=Price(input=0, output=0)))


@agent.action(cost=1)
def search_web(topic: Topic) -> Notes:
    raise ConnectionError("the search service is down")


@agent.action(cost=3)
def read_archive(topic: Topic) -> Notes:
    return Notes(text=f"Old notes on {topic.name}.")


@agent.action(cost=1)
async def write_report(notes: Notes, ctx: Context) -> Report:
    return Report(sections=[(await ctx.llm.chat(f"Write the {part} from: {notes.text}")).text for part in SECTIONS])


agent.goal("report-written", Report)

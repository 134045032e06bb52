"""Message classes that many tests share."""

from pydantic import BaseModel

from goalward import Agent, Context


class Ask(BaseModel):
    text: str = ""


class Notes(BaseModel):
    text: str = ""


class Report(BaseModel):
    text: str = ""


def one_action(body, name="single", action=None, **agent_options):
    """An agent whose one action reports what `await body(ctx)` returns."""
    agent = Agent(name, **agent_options)

    @agent.action(**action or {})
    async def work(ask: Ask, ctx: Context) -> Report:
        return Report(text=str(await body(ctx)))

    agent.goal("done", Report)
    return agent

"""Two model calls, chained by their types."""

from pydantic import BaseModel, Field

from goalward import Agent, Context


class Star(BaseModel):
    name: str = Field(examples=["Betelgeuse"])


class StarFacts(BaseModel):
    facts: list[str]


class StarSummary(BaseModel):
    text: str


agent = Agent("star-news", description="Researches a star and writes a news item. Needs a model.")


@agent.action(cost=0.5)
async def research_star(star: Star, ctx: Context) -> StarFacts:
    """Collect facts about the star."""
    return await ctx.llm.create(StarFacts, f"List facts about the star {star.name}")


@agent.action(cost=0.3)
async def write_summary(facts: StarFacts, ctx: Context) -> StarSummary:
    """Turn the facts into a news item."""
    reply = await ctx.llm.chat(f"Write a short news item from: {facts.facts}")
    return StarSummary(text=reply.text)


agent.goal("star-summary-ready", StarSummary)

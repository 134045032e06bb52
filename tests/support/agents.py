"""An agent that takes as many steps as its input says."""

from pydantic import BaseModel

from goalward import Agent


class Count(BaseModel):
    value: int = 0
    target: int


def is_reached(count: Count) -> bool:
    return count.value >= count.target


counting = Agent("count", input=Count)


@counting.action
async def add_one(count: Count) -> Count:
    return Count(value=count.value + 1, target=count.target)


counting.goal("counted", Count, requires=[is_reached])

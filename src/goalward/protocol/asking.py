"""The input and the result of the run that chooses an agent for a request in words."""

from typing import Any

from pydantic import BaseModel

CHOOSER = "goalward-ask"
"""The name of the agent that does this. Every worker has it."""


class Wish(BaseModel):
    """What somebody wants, and the agents that may be chosen for it."""

    text: str
    agents: list[str]


class Delegated(BaseModel):
    """The result of `Client.ask`.

    Attributes:
        agent: The name of the agent that was chosen, or None if none fits or the text lacks what it needs.
        goal: The name of its goal.
        reason: Why, in the model's words.
        result: The goal's message, as JSON data.
    """

    agent: str | None
    goal: str | None = None
    reason: str
    result: Any = None

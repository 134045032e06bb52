"""What `Agent(system=...)` declares: one step that is a tool loop, and its default input and output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, model_validator

from goalward.core.attachment import Attachment

STEP = "answer"
GOAL = "answered"

System = str | Callable[..., Any]
"""A system prompt, or a function that takes `ctx` or nothing and returns one."""


class UserMessage(BaseModel):
    """What a person says to the agent."""

    text: str
    attachments: list[Attachment] = []

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value


class AgentReply(BaseModel):
    """The agent's last reply."""

    text: str


@dataclass(frozen=True)
class DeclaredLoop:
    system: System
    tools: tuple[Any, ...]
    output: type


def answer(message: Any) -> Any:
    """Answer with the model and its tools."""
    raise AssertionError("the run does this step itself")
